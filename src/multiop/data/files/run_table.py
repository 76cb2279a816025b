"""A table of parameters that is given beside the runs, without a description. One of its columns names them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from multiop.data.arrays.labels import tidy_labels
from multiop.data.arrays.unit_conversion import Target, units_of
from multiop.data.build.variables import lookup
from multiop.data.files.run_column import ROW_HEADING, RUN_HEADING, column_of_runs, rows_of_runs
from multiop.data.files.run_rows import Keys
from multiop.data.files.toml_spec import Job, ParameterTable, expand_pattern
from multiop.data.formats import open_file
from multiop.data.formats.folders import usual_pattern
from multiop.data.formats.hierarchical.zarr_stores import is_zarr_folder
from multiop.data.formats.table import members_of_families, parquet
from multiop.data.schema.checks import as_text
from multiop.errors import MultiopError, argument


class RunTable:
    """The columns of a table with a row for each run. The runs have these names, and perhaps paths."""

    def __init__(self, path: str | os.PathLike[str], names: Sequence[str], paths: list[Path] | None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise MultiopError(f"{argument('table')} needs the path of a table, but got {type(path).__name__}.")
        self.path = Path(path)
        self._contents = open_file(self.path)
        # A family such as w_0 … w_9 is listed ahead of the columns, and so is its coordinate.
        plain = [name for name, a in self._contents.arrays.items() if len(a.shape) == 1 and a.dims != (name,)]
        if not plain:
            raise MultiopError(f"'{path}' is no table with a row for each run. One column must name the runs.")
        self._runs = names, paths
        self._keys = self._find_keys(plain)
        self.key = self._keys.column
        repeats = members_of_families(self._contents)
        families = [name for name, a in self._contents.arrays.items() if len(a.shape) == 2 and name not in repeats]
        counts_rows = RUN_HEADING.fullmatch(plain[0]) or ROW_HEADING.fullmatch(plain[0])
        self.columns = [name for name in plain[bool(counts_rows) :] if name != self.key and name not in repeats]
        """The columns besides the runs' names. A long family of numbered ones counts as one."""
        self.columns += [name for name in families if any(member.startswith(name) for member in repeats)]

    def _keys_in(self, name: str) -> Keys:
        return Keys(as_text(self._contents.load(name)).tolist(), name, self.path)

    def _find_keys(self, columns: list[str]) -> Keys:
        """Besides the first column, try any of text or headed like `run` whose cells all differ."""
        of_text = {name for name in columns if self._contents.arrays[name].dtype.kind in "SUO"}
        later = (self._keys_in(name) for name in columns[1:] if name in of_text or RUN_HEADING.fullmatch(name))
        candidates = {columns[0]: self._keys_in(columns[0])}
        candidates |= {keys.column: keys for keys in later if len(keys.rows) == len(keys.names)}
        return candidates[column_of_runs(candidates, of_text, *self._runs)]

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

    def rows(self) -> list[list[int]]:
        """List the rows that name each run. Some runs may have none, or several, but not all may have none."""
        return rows_of_runs(self._keys, *self._runs)


def with_run_table(job: Job, table: str | os.PathLike[str] | None) -> Job:
    """Make each of the job's files one sample, whose parameters are in the table. A folder stands for its files."""
    if table is None:
        return job
    if job.table is not None:
        raise MultiopError(f"The description has a table of its own. Leave out {argument('table')}, or that one.")
    own = Path(table).resolve() if isinstance(table, str | os.PathLike) else None
    paths = [file for path in job.paths for file in _files_of(path) if file.resolve() != own]
    if not paths:
        raise MultiopError(f"There are no runs besides the table '{table}'. Give their files, or their folder.")
    found = RunTable(table, [path.stem for path in paths], paths)
    read_spec = job.read_spec.with_changes(one_sample_per_file=True)
    return replace(job, paths=paths, read_spec=read_spec, table=ParameterTable(file=str(table), key=found.key))


def _files_of(path: Path) -> list[Path]:
    is_folder_of_files = path.is_dir() and not is_zarr_folder(path) and not parquet.is_folder(path)
    pattern = usual_pattern(path) if is_folder_of_files else None
    return [path] if pattern is None else expand_pattern(str(pattern.relative_to(path)), path)
