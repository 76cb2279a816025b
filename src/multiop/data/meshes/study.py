"""A study with a mesh for each run. It holds only where the runs are, and reads one when that is asked for."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from multiop.data.files.run_folder import SECONDS, STATUS
from multiop.data.files.run_table import RunTable
from multiop.data.meshes.files.library import require_pyvista
from multiop.data.meshes.runs import RunReader, RunSource, UnusableRunError
from multiop.data.meshes.sources import Table, find_runs, with_folder_of_runs
from multiop.data.meshes.task import MeshTask, MeshVariable, Run
from multiop.data.meshes.variables import Request, is_label, settle_task
from multiop.data.operator_data import OperatorData, variable_line
from multiop.data.schema.checks import as_text
from multiop.data.schema.roles import Names, Roles
from multiop.errors import MultiopError, argument, listing, unknown

__all__ = ["MeshData", "UnusableRunError", "meshes_for", "read_meshes"]

Rows = int | slice | Sequence[int] | np.ndarray


class MeshData(OperatorData):
    """Runs that each have their own mesh. `run(i)` reads one, and `data[:100]` selects some without reading them."""

    def __init__(self, task: MeshTask, sources: Sequence[RunSource], *, with_outputs: bool = True) -> None:
        self.task = task
        self.with_outputs = with_outputs
        self._sources = list(sources)

    @property
    def names(self) -> list[str]:
        """The name of each run, which is unique and usually that of its file or folder."""
        return [source.name for source in self._sources]

    @property
    def paths(self) -> list[Path | None]:
        """The file or folder of each run, or None for one that is in memory."""
        return [source.path for source in self._sources]

    def __len__(self) -> int:
        return len(self._sources)

    def run(self, index: int) -> Run:
        """Read one run, or raise `UnusableRunError` with the reason why it cannot be used."""
        return RunReader(self._sources[index]).read(self.task, with_outputs=self.with_outputs)

    def subset(self, indices: Rows) -> "MeshData":
        """Return these runs as a study with the same task."""
        rows = np.atleast_1d(np.arange(len(self))[list(indices) if isinstance(indices, Sequence) else indices])
        return MeshData(self.task, [self._sources[row] for row in rows], with_outputs=self.with_outputs)

    def __getitem__(self, samples: Rows) -> "MeshData":
        return self.subset(samples)

    def __repr__(self) -> str:
        lines = [f"OperatorData of {len(self)} samples, each with its own mesh"]
        lines += [_line(variable) for variable in self.task.variables]
        if times := self.task.times:
            lines.append(f"  at {len(times)} times from {times[0]:g} to {times[-1]:g}")
        return "\n".join(lines)

    def _refuse(self, *_: object) -> NoReturn:
        raise MultiopError(
            "These runs each have their own mesh, so they are no arrays of one shape, and this cannot be done with "
            "them. In Python, `data.run(i)` gives the mesh and the values of one run."
        )

    dataset = _description = _read_spec = _overview = _bytes_per_sample = property(_refuse)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Refuse, since no one file of arrays holds these runs."""
        self._refuse()


def read_meshes(
    sources: Any,
    *,
    inputs: Names = (),
    params: Names | Mapping[str, Any] = (),
    outputs: Names = (),
    table: Table = None,
    log: Names = (),
    labels: Names = (),
    times: bool = False,
) -> MeshData:
    """Find the runs of a study, and settle its task from a few of them.

    Args:
        sources: Paths, patterns, a folder of runs, or PyVista datasets in a list or in a dict by name.
        inputs: Fields on the points or cells. `NAME[0]` is a field's first time.
        params: Columns of the table or field data of the meshes, or a dict from each name to its value in every run.
            If the table is given and none of its columns is named, they are all parameters.
        outputs: Fields, fields of one boundary as `BOUNDARY/FIELD`, columns of the table, or field data.
        table: A table with a column that names the runs.
        log: The variables whose logarithm the model sees. `Run.values` holds them as they are.
        labels: The parameters to read as categories, even if they are numbers.
        times: Whether the times are an axis of the output fields, as `NAME:t` also asks. Otherwise the last counts.
    """
    require_pyvista()
    values = dict(params) if isinstance(params, Mapping) else {}
    roles = Roles.given(inputs=inputs, params=list(values) or params or (), outputs=outputs, log=log, labels=labels)
    sources, table = with_folder_of_runs(sources, table)
    runs = [RunSource(name, source) for name, source in find_runs(sources, table).items()]
    if not roles.outputs:
        first = runs[0].open("last")
        raise MultiopError(
            f"No output is named. Name at least one with {argument('outputs')}. The fields of the run '{first.name}' "
            f"are: {listing(first.fields)}."
        )
    run_table = None if table is None else table_of(runs, table)
    columns = {name: _for_each_run(name, value, len(runs)) for name, value in values.items()}
    rows: list[list[int]] = []
    if run_table is not None:
        if not roles.params and not any(name in run_table for name in roles.specs):
            roles = roles.model_copy(update={"params": tuple(parameter_columns(run_table))})
        rows = _rows(run_table, runs)
        listed = [own[0] for own in rows if own]
        wanted = [name for name in roles.specs if name in run_table and name not in values]
        columns |= {name: run_table.column(name, as_labels=name in roles.labels)[listed] for name in wanted}
    task = settle_task(Request(roles, times, run_table, columns), runs)
    return MeshData(task, _with_values(runs, task.variables, run_table, rows, values))


def meshes_for(
    task: MeshTask, sources: Any, *, table: Table = None, params: Mapping[str, Any] | None = None, with_outputs: bool
) -> MeshData:
    """Find runs to evaluate on or, without outputs, meshes to predict for.

    Args:
        task: The task of a trained model.
        sources: As for `read_meshes`, or a study that it returned.
        table: A table with a column that names the runs.
        params: One value, or one for each mesh, by name. These overrule the table, and that the meshes' field data.
        with_outputs: Whether the runs must hold the outputs. Otherwise `Run.values` lacks them.
    """
    require_pyvista()
    parameters = [variable.name for variable in task.with_role("param")]
    for name in params or ():
        if name not in parameters:
            raise unknown("parameter", name, parameters)
    if isinstance(sources, MeshData):
        runs = sources._sources
    else:
        sources, table = with_folder_of_runs(sources, table)
        runs = [RunSource(name, source) for name, source in find_runs(sources, table).items()]
    variables = [variable for variable in task.variables if with_outputs or variable.role != "output"]
    run_table = None if table is None else table_of(runs, table)
    needs_rows = run_table is not None and any(v.name in run_table and v.name not in (params or ()) for v in variables)
    rows = _rows(run_table, runs) if run_table is not None and needs_rows else []
    return MeshData(task, _with_values(runs, variables, run_table, rows, params or {}), with_outputs=with_outputs)


def parameter_columns(table: RunTable) -> list[str]:
    """List the columns that can be parameters: not those that never vary, nor remarks that differ in every row."""
    names = []
    for name in (name for name in table.columns if name not in (STATUS, SECONDS)):
        cells = table.column(name)
        distinct = len(np.unique(as_text(cells), axis=0))
        if (distinct > 1 or len(table) == 1) and not (is_label(cells) and distinct == len(table) > 3):
            names.append(name)
    return names


def table_of(runs: Sequence[RunSource], path: str | os.PathLike[str]) -> RunTable:
    """Read the table of these runs."""
    paths = [run.path for run in runs if run.path is not None]
    return RunTable(path, [run.name for run in runs], paths if len(paths) == len(runs) else None)


def _rows(table: RunTable, runs: Sequence[RunSource]) -> list[list[int]]:
    paths = [run.path for run in runs if run.path is not None]
    is_unnamed = not paths and all(run.name in ("mesh", f"mesh_{number}") for number, run in enumerate(runs))
    if is_unnamed and len(table) == len(runs):
        return [[row] for row in range(len(runs))]
    return table.rows()


def _with_values(
    runs: Sequence[RunSource],
    variables: Sequence[MeshVariable],
    table: RunTable | None,
    rows: list[list[int]],
    values: Mapping[str, Any],
) -> list[RunSource]:
    """Give each run its values from the caller and from its row, or the reason why it has no row."""
    of_run = [variable for variable in variables if variable.location == "run"]
    given = {v.name: _for_each_run(v.name, values[v.name], len(runs), v.components) for v in of_run if v.name in values}
    columns = {
        v.name: table.column(v.name, as_labels=bool(v.categories), units=v.units)
        for v in of_run
        if table is not None and v.name in table and v.name not in values
    }
    completed = []
    for index, run in enumerate(runs):
        own, problem = {name: cells[index] for name, cells in given.items()}, run.problem
        if columns and table is not None:
            count = len(rows[index])
            problem = None if count == 1 else f"it has {f'{count} rows' if count else 'no row'} in '{table.path}'"
            own |= {name: np.ravel(cells[row]) for name, cells in columns.items() for row in rows[index]}
        completed.append(replace(run, given={**run.given, **own}, problem=problem))
    return completed


def _for_each_run(name: str, value: Any, count: int, components: int | None = None) -> np.ndarray:
    """Return one value, or one for each run, as (run, component)."""
    try:
        cells = np.asarray(value)
    except ValueError as error:
        raise MultiopError(f"The values of '{name}' differ in length from run to run.") from error
    if cells.size == (components or 1):
        return np.broadcast_to(cells.reshape(1, -1), (count, cells.size))
    if cells.ndim == 0 or len(cells) != count or not cells.size:
        raise MultiopError(f"'{name}' has {cells.size:,} values. Give one, or one for each of the {count:,} meshes.")
    return cells.reshape(count, -1)


def _line(variable: MeshVariable) -> str:
    places = "sample" if variable.location == "run" else f"sample, {variable.location}"
    components = f", component {variable.components}" if variable.components > 1 else ""
    return variable_line(variable, places + components)
