"""A table of parameters that is given beside the runs, without a description. One of its columns names them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from multiop.data.arrays.labels import tidy_labels
from multiop.data.arrays.unit_conversion import Target, units_of
from multiop.data.build.variables import lookup
from multiop.data.contents import Contents
from multiop.data.files.run_names import namings
from multiop.data.files.run_rows import Keys, loose_spelling, rows_by_path
from multiop.data.files.toml_spec import Job, ParameterTable, expand_pattern
from multiop.data.formats import open_file
from multiop.data.formats.folders import usual_pattern
from multiop.data.formats.hierarchical.zarr_stores import is_zarr_folder
from multiop.data.formats.table import members_of_families, parquet
from multiop.data.schema.checks import as_text
from multiop.errors import MultiopError, argument, listing


class RunTable:
    """The columns of a table with a row for each run. Its key is the column that spells `run_names`, or the first."""

    def __init__(self, path: str | os.PathLike[str], run_names: Sequence[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise MultiopError(f"{argument('table')} needs the path of a table, but got {type(path).__name__}.")
        self.path = Path(path)
        self._contents = open_file(self.path)
        # A family such as w_0 … w_9 is listed ahead of the columns, and so is its coordinate.
        plain = [name for name, a in self._contents.arrays.items() if len(a.shape) == 1 and a.dims != (name,)]
        if not plain:
            raise MultiopError(f"'{path}' is no table with a row for each run. One column must name the runs.")
        self.key = self._column_that_spells(plain, run_names) or plain[0]
        self._keys = Keys(as_text(self._contents.load(self.key)).tolist(), self.key, self.path)
        repeats = members_of_families(self._contents)
        families = [name for name, a in self._contents.arrays.items() if len(a.shape) == 2 and name not in repeats]
        # A table that numbers its rows as well as naming them has no parameter in those numbers.
        names = {self.key, plain[0]} if _counts_rows(self._contents, plain[0]) else {self.key}
        self.columns = [name for name in plain if name not in names and name not in repeats]
        """The columns besides the runs' names. A long family of numbered ones counts as one."""
        self.columns += [name for name in families if any(member.startswith(name) for member in repeats)]

    def _column_that_spells(self, columns: list[str], run_names: Sequence[str]) -> str | None:
        wanted = set(map(loose_spelling, run_names))
        for name in columns:
            if self._contents.arrays[name].dtype.kind in "SUO":
                found = wanted.intersection(map(loose_spelling, as_text(self._contents.load(name)).tolist()))
                if 2 * len(found) > len(run_names):
                    return name
        return None

    def __len__(self) -> int:
        return len(self._keys.names)

    def __contains__(self, name: str) -> bool:
        return name != self.key and lookup(self._contents, name) is not None

    def units(self, name: str) -> str | None:
        """Return the units that a column's heading states."""
        column = lookup(self._contents, name)
        return None if column is None else units_of(column)

    def column(self, name: str, *, as_labels: bool = False, units: str | None = None) -> np.ndarray:
        """Return a column, as text or converted to these units if that is asked for."""
        column = lookup(self._contents, name)
        assert column is not None
        if units is not None:
            target = Target(name, units, "the training data")
            column = target.convert(column, f"'{self.path}'")
            target.report()
        try:
            return tidy_labels((column.as_labels() if as_labels else column).read(()))
        except MultiopError:
            # A word among the numbers, such as `diverged`, spoils only its own run.
            return tidy_labels(column.as_labels().read(()))

    def rows_of(self, names: Sequence[str], paths: list[Path] | None) -> list[list[int]]:
        """List the rows that name each run. Some runs may have none, or several, but not all may have none."""
        keys = self._keys
        ways = [[keys.spelling(name) for name in names]]
        if paths is not None and not all(key in keys.rows for key in ways[0]):
            try:
                return [[row] for row in rows_by_path(paths, ["run"] * len(paths), keys)]
            except MultiopError:
                ways += keys.of_each(namings(paths, self.path)).values()
                if any(_names_each_once(way, keys) for way in ways):
                    raise
        ways = [way for way in ways if len(set(way)) == len(way)] or ways
        rows = [keys.rows.get(key, []) for key in max(ways, key=lambda way: sum(key in keys.rows for key in way))]
        if not any(rows):
            raise MultiopError(
                f"'{self.path}' has no row for {listing(names[:3])}{' or any other run' if len(names) > 3 else ''}. "
                f"A column must name the runs. The one that was tried, '{self.key}', holds {listing(keys.names[:3])}."
            )
        return rows


def _counts_rows(contents: Contents, name: str) -> bool:
    return contents.arrays[name].dtype.kind in "iu" and bool((np.diff(contents.load(name)) == 1).all())


def _names_each_once(way: list[str | float], keys: Keys) -> bool:
    return len(set(way)) == len(way) and all(len(keys.rows.get(key, ())) == 1 for key in way)


def with_run_table(job: Job, table: str | os.PathLike[str] | None) -> Job:
    """Make each of the job's files one sample, whose parameters are in the table. A folder stands for its files."""
    if table is None:
        return job
    if job.table is not None:
        raise MultiopError(f"The description has a table of its own. Leave out {argument('table')}, or that one.")
    files = [file for path in job.paths for file in _files_of(path)]
    found = RunTable(table, [file.name for file in files])
    paths = [file for file in files if file.resolve() != found.path.resolve()]
    if not paths:
        raise MultiopError(f"There are no runs besides the table '{table}'. Give their files, or their folder.")
    read_spec = job.read_spec.with_changes(one_sample_per_file=True)
    return replace(job, paths=paths, read_spec=read_spec, table=ParameterTable(file=str(table), key=found.key))


def _files_of(path: Path) -> list[Path]:
    is_folder_of_files = path.is_dir() and not is_zarr_folder(path) and not parquet.is_folder(path)
    pattern = usual_pattern(path) if is_folder_of_files else None
    return [path] if pattern is None else expand_pattern(str(pattern.relative_to(path)), path)
