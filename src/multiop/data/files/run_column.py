"""Which column of a table names the runs, and which rows those names give."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from multiop.data.files.run_names import namings
from multiop.data.files.run_rows import Keys, rows_by_path
from multiop.errors import MultiopError, listing

# Numbers under these headings identify a run or a row, and are no parameter.
RUN_HEADING = re.compile(r"(?:sample|run|case)(?:[ _]?(?:id|no\.?|number))?", re.IGNORECASE)
ROW_HEADING = re.compile(r"#|id|index|no\.?|nr\.?|number|row", re.IGNORECASE)


def column_of_runs(
    candidates: Mapping[str, Keys], of_text: set[str], names: Sequence[str], paths: list[Path] | None
) -> str:
    """Choose the column that names most runs. Among equals text wins, then a heading such as `run`, then the first."""
    first = next(iter(candidates))
    if len(candidates) == 1:
        return first
    rows: dict[str, list[list[int]]] = {}
    for column, keys in candidates.items():
        try:
            rows[column] = rows_of_runs(keys, names, paths)
        except MultiopError:
            rows[column] = []
    named = {column: sum(len(own) == 1 for own in found) for column, found in rows.items()}
    best = max(rows, key=lambda column: (named[column], column in of_text, bool(RUN_HEADING.fullmatch(column))))
    if 2 * named[best] < min(len(names), len(candidates[best].names)):
        return first
    for other in filter(RUN_HEADING.fullmatch, rows):
        if named[other] == named[best] and rows[other] != rows[best]:
            raise MultiopError(
                f"The columns '{other}' and '{best}' of '{candidates[best].table}' both name the runs, but in "
                "different rows. Remove the one that does not say which run a row belongs to."
            )
    return best


def rows_of_runs(keys: Keys, names: Sequence[str], paths: list[Path] | None) -> list[list[int]]:
    """List the rows that name each run. Some runs may have none, or several, but not all may have none."""
    ways = [[keys.spelling(name) for name in names]]
    if paths is not None and not all(key in keys.rows for key in ways[0]):
        try:
            return [[row] for row in rows_by_path(paths, ["run"] * len(paths), keys)]
        except MultiopError:
            ways += keys.of_each(namings(paths, keys.table)).values()
            if any(_names_each_once(way, keys) for way in ways):
                raise
    ways = [way for way in ways if len(set(way)) == len(way)] or ways
    rows = [keys.rows.get(key, []) for key in max(ways, key=lambda way: sum(key in keys.rows for key in way))]
    if not any(rows):
        raise MultiopError(
            f"'{keys.table}' has no row for {listing(names[:3])}{' or any other run' if len(names) > 3 else ''}. "
            f"A column must name the runs. The one that was tried, '{keys.column}', holds {listing(keys.names[:3])}."
        )
    return rows


def _names_each_once(way: list[str | float], keys: Keys) -> bool:
    return len(set(way)) == len(way) and all(len(keys.rows.get(key, ())) == 1 for key in way)
