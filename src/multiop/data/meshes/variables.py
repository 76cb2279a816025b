"""Settling a study's task: where each named variable lives, judged by a few of its runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from multiop.data.arrays.labels import tidy
from multiop.data.files.run_table import RunTable
from multiop.data.meshes.lookup import field_of, numbers_of, stored_names, times_present
from multiop.data.meshes.mesh import Mesh, MeshField
from multiop.data.meshes.runs import RunReader, RunSource, UnusableRunError, holds_initial_values
from multiop.data.meshes.task import MeshTask, MeshVariable
from multiop.data.schema.checks import as_text, reads_as_number
from multiop.data.schema.roles import Roles, split_spec
from multiop.errors import MultiopError, argument, listing, unknown

PROBED_RUNS = 8
RUNS_THAT_SETTLE_TIMES = 3
TIME_AXES = (("t",), ("time",))

Role = Literal["input", "param", "output"]


class _LackingError(MultiopError):
    """A run lacks a variable, which may be the run's fault or a slip in the name."""


@dataclass(frozen=True)
class Request:
    """What the user asked for, with the table and the values that they gave for each run."""

    roles: Roles
    over_time: bool
    table: RunTable | None
    columns: Mapping[str, np.ndarray]
    """The values for all runs, by name, that need no mesh to be opened."""


def is_label(cells: np.ndarray) -> bool:
    """Tell labels from a column of numbers in which some failed runs have a word."""
    if cells.dtype.kind not in "USO":
        return False
    words = [word for word in as_text(cells).ravel().tolist() if word]
    return 2 * sum(map(reads_as_number, words)) <= len(words)


def settle_task(request: Request, sources: Sequence[RunSource]) -> MeshTask:
    """Describe the variables by the first run that has them all. The first few may be runs that failed."""
    errors: list[MultiopError] = []
    tasks = []
    for source in _probes(sources):
        try:
            tasks.append(_task_of(request, RunReader(source), sources))
        except (UnusableRunError, _LackingError) as error:
            errors.append(error)
        if tasks and (not tasks[0].times or len(tasks) == RUNS_THAT_SETTLE_TIMES):
            break
    if not tasks:
        raise next((error for error in errors if isinstance(error, _LackingError)), errors[0])
    # Neither a run that stopped early nor one that ran on should set the times for the rest.
    return sorted(tasks, key=lambda task: task.times[::-1])[len(tasks) // 2]


def _probes(sources: Sequence[RunSource]) -> Iterator[RunSource]:
    for index in np.unique(np.linspace(0, len(sources) - 1, PROBED_RUNS).round().astype(int)):
        yield sources[index]


def _task_of(request: Request, reader: RunReader, sources: Sequence[RunSource]) -> MeshTask:
    mesh, roles = reader.mesh("last"), request.roles
    known = {*mesh.fields, *numbers_of(mesh), *request.columns}
    outputs = [split_spec(spec, known) if field_of(mesh, spec) is None else (spec, None) for spec in roles.outputs]
    for spec, (_, dims) in zip(roles.outputs, outputs, strict=True):
        if dims is not None and dims not in TIME_AXES:
            raise _lacking(spec, request, mesh, " A field of a mesh needs no dimensions, except `:t` for its times.")
    over_time = request.over_time or any(dims for _, dims in outputs)
    named: list[tuple[Role, str]] = [("input", name) for name in roles.inputs]
    named += [("param", name) for name in roles.params]
    named += [("output", name) for name, _ in outputs]
    names = [name for _, name in named]
    for name in names:
        if names.count(name) > 1:
            raise MultiopError(f"'{name}' is named twice. A field's first time, as an input, is '{name}[0]'.")
    for name in (*roles.log, *roles.labels):
        if name not in names:
            raise unknown("variable", name, names, " among the inputs, parameters and outputs")
    variables = []
    for role, name in named:
        is_given = name in request.columns and (role == "param" or field_of(mesh, name) is None)
        found = None
        if not is_given and name not in numbers_of(mesh):
            found = field_of(mesh, name) if role == "output" else reader.input(name, is_steady=not over_time)
            if found is None:
                raise _lacking(name, request, mesh)
        if found is None:
            variables.append(_of_run(role, name, request, mesh, sources))
        else:
            variables.append(_of_mesh(role, name, found, roles, mesh))
    return MeshTask(variables=tuple(variables), times=_times(variables, reader) if over_time else ())


def _lacking(name: str, request: Request, mesh: Mesh, advice: str = "") -> MultiopError:
    table = request.table
    if table is not None and name == table.key:
        return MultiopError(f"The column '{name}' of '{table.path}' names the runs, and is no variable.")
    choices = [*(key for key, own in mesh.fields.items() if own.boundary is None), *numbers_of(mesh)]
    choices += [*(table.columns if table else ()), *(key for key, own in mesh.fields.items() if own.boundary)]
    where = f" in the run '{mesh.name}'" + (f" or in '{table.path}'" if table else "")
    if table is None and name in request.roles.params:
        advice = f" Parameters usually come from a table, as in {argument('table', 'runs.csv')}."
    return _LackingError(f"{unknown('variable', name, choices, where)}{advice}")


def _of_mesh(role: Role, name: str, found: MeshField, roles: Roles, mesh: Mesh) -> MeshVariable:
    if name in roles.labels:
        raise MultiopError(f"'{name}' is a field, but only a parameter of the whole run can be a label.")
    if role == "output" and holds_initial_values(mesh, found):
        raise UnusableRunError(
            mesh.name, f"it was not solved: its only time is 0, where '{name}' is the same everywhere"
        )
    if role == "output" and not found.values.any():
        walls = [f"{wall}/{name}" for wall in mesh.boundaries]
        if walls := [key for key in walls if key in mesh.fields and mesh.fields[key].values.any()]:
            raise _LackingError(f"'{name}' is zero inside the mesh. Learn it on a boundary instead: {listing(walls)}.")
    return MeshVariable(
        name=name,
        role="output" if role == "output" else "input",
        location=found.location,
        components=found.values.shape[2],
        boundary=found.boundary,
        units=found.units,
        log=name in roles.log,
    )


def _of_run(role: Role, name: str, request: Request, mesh: Mesh, sources: Sequence[RunSource]) -> MeshVariable:
    cells = request.columns[name] if name in request.columns else numbers_of(mesh)[name][None]
    categories: tuple[str, ...] = ()
    if name in request.roles.labels or is_label(cells):
        if role == "output" or name in request.roles.log:
            raise MultiopError(f"'{name}' holds labels, which can be neither an output nor on a log scale.")
        words = as_text(cells).ravel().tolist() if name in request.columns else _stored_labels(name, sources)
        categories = tuple(sorted(set(map(tidy, words)) - {""}))
    return MeshVariable(
        name=name,
        role="output" if role == "output" else "param",
        location="run",
        components=1 if categories else cells[0].size,
        categories=categories,
        units=request.table.units(name) if request.table and not categories else None,
        log=name in request.roles.log,
    )


def _stored_labels(name: str, sources: Sequence[RunSource]) -> list[str]:
    """A label that the meshes hold themselves is known only once every one has been opened."""
    words: list[str] = []
    for source in sources:
        try:
            words += as_text(numbers_of(source.open("last", set())).get(name, np.zeros(0))).tolist()
        except UnusableRunError:
            continue
    return words


def _times(variables: list[MeshVariable], reader: RunReader) -> tuple[float, ...]:
    names = [variable.name for variable in variables if variable.role == "output" and variable.location != "run"]
    mesh = reader.mesh("all", {stored for name in names for stored in stored_names(name)})
    present = np.full(len(mesh.times), bool(names))
    for found in filter(None, (field_of(mesh, name) for name in names)):
        present &= times_present(found)
    times = np.array(mesh.times)[present]
    if len(times) < 2:
        raise _LackingError(
            f"The run '{mesh.name}' has no output field at several times, so time cannot be an axis. Name the outputs "
            "without `:t`, or give results with several times, such as .pvd series."
        )
    if (np.diff(times) <= 0).any():
        raise _LackingError(f"The times of the run '{mesh.name}' do not increase, so they cannot be an axis.")
    return tuple(times.tolist())
