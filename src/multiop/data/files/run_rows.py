"""Which row of a table of parameters names each run. One rule must fit all runs and tell them apart."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from multiop.data.arrays.labels import tidy
from multiop.data.build.variables import NUMBER
from multiop.data.files.run_names import WORD, Naming, namings, shortened_namings
from multiop.errors import MultiopError

Key = str | float


def _exact(name: str) -> Key:
    text = tidy(name)
    return float(text) if re.fullmatch(NUMBER, text) else posixpath.normpath(text.replace("\\", "/"))


def _loose(name: str) -> Key:
    """Normalise a name so that `DP 3`, `dp3` and `dp_3.cas.h5` are alike."""
    key = _exact(name)
    if isinstance(key, float):
        return key
    return re.sub(r"(?<=[^\W\d_])[ _](?=\d)", "", re.sub(r"(?:\.[a-z][a-z\d]{0,4}){1,2}$", "", key.casefold()))


@dataclass(frozen=True)
class Keys:
    """The table's column that names the runs."""

    names: list[str]
    column: str
    table: Path
    spelling: Callable[[str], Key] = _exact

    @cached_property
    def rows(self) -> dict[Key, list[int]]:
        """The rows that hold each key."""
        rows: dict[Key, list[int]] = {}
        for row, name in enumerate(self.names):
            rows.setdefault(self.spelling(name), []).append(row)
        return rows

    def of_each(self, ways: Iterable[Naming]) -> dict[Naming, list[Key]]:
        """Return the key of every file under each naming."""
        spelling = cache(self.spelling)
        return {naming: [spelling(name) for name in naming.names] for naming in dict.fromkeys(ways)}


def rows_by_name(names: Sequence[str], paths: list[Path], keys: Keys) -> list[int]:
    """Return the row that holds each name. Each must have exactly one."""
    found = [keys.rows.get(keys.spelling(name), []) for name in names]
    for name, path, rows in zip(names, paths, found, strict=True):
        if len(rows) != 1:
            raise MultiopError(
                f"'{keys.table}' has {len(rows)} rows for '{path}' in its column '{keys.column}', but needs exactly "
                f"one, such as '{name}'."
            )
    return [rows[0] for rows in found]


def rows_by_path(paths: list[Path], kinds: list[str | None], keys: Keys) -> list[int]:
    """Return the row of each file's run, by a naming that fits all the paths.

    A run may have several files, of different `kinds`. Names are compared loosely only if no exact rule fits.
    """
    exact = keys.of_each(namings(paths, keys.table))
    if naming := _best_naming(exact, paths, kinds, keys):
        return rows_by_name(naming.names, paths, keys)
    loosely = replace(keys, spelling=_loose)
    loose = loosely.of_each([*(naming for naming in exact if naming.is_whole), *shortened_namings(paths)])
    loose = {naming: file_keys for naming, file_keys in loose.items() if all(isinstance(key, str) for key in file_keys)}
    if naming := _best_naming(loose, paths, kinds, loosely):
        return rows_by_name(naming.names, paths, loosely)

    distinguishing = [
        naming for naming, file_keys in exact.items() if _is_distinct(file_keys) or _groups_by_run(file_keys, kinds)
    ]
    for naming, file_keys in exact.items():
        if all(isinstance(key, str) and key in keys.rows for key in file_keys) or not distinguishing:
            _refuse_shared_name(naming, paths, kinds)
    nearest = max(distinguishing or exact, key=lambda naming: sum(key in keys.rows for key in exact[naming]))
    return rows_by_name(nearest.names, paths, keys)


def _best_naming(
    ways: dict[Naming, list[Key]], paths: list[Path], kinds: list[str | None], keys: Keys
) -> Naming | None:
    listed = {naming: file_keys for naming, file_keys in ways.items() if all(key in keys.rows for key in file_keys)}
    fitting = [naming for naming, file_keys in listed.items() if _is_distinct(file_keys)]
    fitting = fitting or [naming for naming, file_keys in listed.items() if _groups_by_run(file_keys, kinds)]
    return _break_tie(fitting, ways, paths, keys) if fitting else None


def _is_distinct(keys: list[Key]) -> bool:
    return len(set(keys)) == len(keys)


def _groups_by_run(keys: list[Key], kinds: list[str | None]) -> bool:
    """Return whether no run then has two files of one kind, and most have one of each."""
    files = [(key, kind) for key, kind in zip(keys, kinds, strict=True) if kind is not None]
    return len(set(files)) == len(files) and 2 * len(files) > len(set(keys)) * len(set(kinds) - {None})


def _refuse_shared_name(naming: Naming, paths: list[Path], kinds: list[str | None]) -> None:
    """Refuse two files of one kind for one run, as where a solver wrote a line at several times."""
    firsts: dict[tuple[str, str | None], Path] = {}
    for name, kind, path in zip(naming.names, kinds, paths, strict=True):
        if kind is not None and (name, kind) in firsts:
            raise MultiopError(f"'{firsts[name, kind]}' and '{path}' are both the run '{name}'. Keep one of them.")
        firsts[name, kind] = path


def _break_tie(fitting: list[Naming], ways: dict[Naming, list[Key]], paths: list[Path], keys: Keys) -> Naming:
    """Prefer a whole name, then a number that follows the key column's name. Refuse a tie that matters."""
    by_name = [naming for naming in fitting if naming.is_whole and isinstance(ways[naming][0], str)]
    words = WORD.findall(keys.column.casefold())
    first, *others = by_name or [naming for naming in fitting if naming.word in words] or fitting
    for other in others:
        for number, (key, other_key) in enumerate(zip(ways[first], ways[other], strict=True)):
            if key != other_key:
                raise MultiopError(
                    f"'{paths[number]}' could be '{first.names[number]}' or '{other.names[number]}' in the column "
                    f"'{keys.column}' of '{keys.table}'. Write the names of the files, or of their folders, in that "
                    "column."
                )
    return first
