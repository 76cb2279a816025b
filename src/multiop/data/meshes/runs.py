"""Reading one run of a study, and saying why it cannot be used."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from multiop.data.arrays.labels import tidy
from multiop.data.meshes.files import Times, as_mesh
from multiop.data.meshes.files.library import MissingLibraryError
from multiop.data.meshes.lookup import INITIAL, field_of, numbers_of, stored_names, times_present
from multiop.data.meshes.mesh import Mesh, MeshField
from multiop.data.meshes.task import MeshTask, MeshVariable, Run
from multiop.data.schema.checks import as_text
from multiop.errors import MultiopError, argument, in_callers_terms, listing

TIME_TOLERANCE = 1e-5


class UnusableRunError(MultiopError):
    """One run cannot be used, though the others may be. It has the run's `name`, and the `cause`."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name, self.cause = name, cause

    def __str__(self) -> str:
        return f"The run '{self.name}' cannot be used: {self.cause.removesuffix('.')}."


@dataclass(frozen=True)
class RunSource:
    """Where a run's mesh is, and the values that a table or the caller gives for it."""

    name: str
    source: Any
    """A path, a PyVista dataset or a `Mesh`."""
    given: Mapping[str, np.ndarray] = field(default_factory=dict)
    problem: str | None = None
    """Why it cannot be used, if that is known without opening it."""

    @property
    def path(self) -> Path | None:
        """The run's file or folder, unless it is in memory."""
        return self.source if isinstance(self.source, Path) else None

    def open(self, times: Times, fields: set[str] | None = None) -> Mesh:
        """Read the mesh under the run's name."""
        try:
            mesh = as_mesh(self.source, self.name, times=times, fields=fields)
        except MissingLibraryError:
            raise
        except MultiopError as error:
            raise UnusableRunError(self.name, str(error)) from error
        return Mesh(self.name, mesh.grid, mesh.boundaries, mesh.fields, mesh.times)


class RunReader:
    """Reads those times of one run that a task needs, each once."""

    def __init__(self, source: RunSource) -> None:
        self.source = source
        self._meshes: dict[Times, Mesh] = {}

    def mesh(self, times: Times, fields: set[str] | None = None) -> Mesh:
        """Return the mesh with its first, its last or all its times."""
        if times not in self._meshes:
            self._meshes[times] = self.source.open(times, fields)
        return self._meshes[times]

    def input(self, name: str, *, is_steady: bool) -> MeshField | None:
        """Find an input at the time of the result, or at the start of a series, and otherwise at the other end."""
        order: list[Times] = ["last", "first"] if is_steady else ["first", "last"]
        for times in order:
            found = field_of(self.mesh(times), name)
            if found is not None and times_present(found).any():
                return found
        return field_of(self.mesh("first"), name.removesuffix(INITIAL)) if name.endswith(INITIAL) else None

    def read(self, task: MeshTask, *, with_outputs: bool) -> Run:
        """Return the values of the task's variables, after checking each."""
        if self.source.problem is not None:
            raise self._unusable(self.source.problem)
        if task.times and with_outputs:
            mesh = self.mesh("all", {name for output in task.with_role("output") for name in stored_names(output.name)})
        else:
            mesh = self.mesh("first" if task.times else "last")
        values = {}
        for variable in task.variables:
            if variable.boundary is not None and variable.boundary not in mesh.boundaries:
                raise self._unusable(f"it has no boundary '{variable.boundary}', but only {listing(mesh.boundaries)}")
            if variable.role == "output" and not with_outputs:
                continue
            found = self._of_run(variable, task) if variable.location == "run" else self._of_mesh(variable, task, mesh)
            values[variable.name] = self._checked(variable, found)
        return Run(self.source.name, mesh, values)

    def _unusable(self, cause: str) -> UnusableRunError:
        return UnusableRunError(self.source.name, cause)

    def _of_run(self, variable: MeshVariable, task: MeshTask) -> np.ndarray:
        name = variable.name
        cells = self.source.given.get(name)
        if cells is None:
            at_start = task.times and variable.role != "output"
            cells = numbers_of(self.mesh("first" if at_start else "last")).get(name)
        if cells is None:
            cause = f"it has no value of '{name}'. Give a {argument('table')} with that column"
            for_all = in_callers_terms(command=f"--set {name}=VALUE", python="params=")
            raise self._unusable(cause if variable.role == "output" else f"{cause}, or to predict, {for_all}")
        words = [tidy(word) for word in as_text(cells).tolist()]
        if "" in words:
            raise self._unusable(f"its value of '{name}' is blank")
        if variable.categories:
            if len(words) != 1 or words[0] not in variable.categories:
                raise self._unusable(f"its '{name}' is {listing(words)}, and not any of {listing(variable.categories)}")
            return np.full((1, 1, 1), float(variable.categories.index(words[0])))
        try:
            return cells.astype(np.float64).reshape(1, 1, -1)
        except (ValueError, TypeError):
            raise self._unusable(f"its '{name}' is {listing(words)}, which is no number") from None

    def _of_mesh(self, variable: MeshVariable, task: MeshTask, mesh: Mesh) -> np.ndarray:
        name, is_output = variable.name, variable.role == "output"
        found = field_of(mesh, name) if is_output else self.input(name, is_steady=not task.times)
        if found is None:
            others = [other for other, own in self.mesh("last").fields.items() if own.boundary == variable.boundary]
            has = f"but only {listing(others)}" if others else "nor any other"
            raise self._unusable(f"it has no field '{name}', {has}")
        if found.location != variable.location:
            raise self._unusable(f"its '{name}' is on the {found.location}, and not on the {variable.location}")
        grid = mesh.grid if variable.boundary is None else mesh.boundaries[variable.boundary]
        if found.values.shape[1] != (grid.n_points if found.location == "points" else grid.n_cells):
            raise self._unusable(f"its '{name}' belongs to another mesh than its result does")
        if not is_output:
            return found.values
        if holds_initial_values(mesh, found):
            raise self._unusable(f"it was not solved: its only time is 0, where '{name}' is the same everywhere")
        return self._at_times(name, found, mesh.times, np.array(task.times)) if task.times else found.values

    def _at_times(self, name: str, found: MeshField, times: tuple[float, ...], wanted: np.ndarray) -> np.ndarray:
        """Interpolate linearly where a run wrote other times, as a solver with an adaptive step does."""
        if not times:
            raise self._unusable(f"it states no times, but '{name}' is learned at {len(wanted)}")
        present = times_present(found)
        own, values = np.array(times)[present], found.values if present.all() else found.values[present]
        slack = TIME_TOLERANCE * np.ptp(wanted)
        if not len(own) or own[0] > wanted[0] + slack or own[-1] < wanted[-1] - slack:
            span = f"runs from the time {own[0]:g} to {own[-1]:g}" if len(own) else "holds no numbers"
            raise self._unusable(f"its '{name}' {span}, but is needed from {wanted[0]:g} to {wanted[-1]:g}")
        if len(own) == len(wanted) and np.allclose(own, wanted, rtol=0, atol=slack):
            return values
        places = np.interp(wanted, own, np.arange(len(own)))
        shares = (places % 1).astype(values.dtype)[:, None, None]
        return (1 - shares) * values[np.floor(places).astype(int)] + shares * values[np.ceil(places).astype(int)]

    def _checked(self, variable: MeshVariable, values: np.ndarray) -> np.ndarray:
        name = variable.name
        if values.shape[2] != variable.components:
            raise self._unusable(f"its '{name}' has {values.shape[2]} components, and not {variable.components}")
        if count := values.size - np.count_nonzero(np.isfinite(values)):
            raise self._unusable(f"{count:,} of the {values.size:,} values of its '{name}' are not finite")
        if variable.log and values.min() <= 0:
            raise self._unusable(f"its '{name}' falls to {values.min():g}, which has no logarithm")
        return values


def holds_initial_values(mesh: Mesh, found: MeshField) -> bool:
    """Tell whether a field is only what a case starts from, as in an OpenFOAM case whose solver never wrote."""
    return mesh.times == (0.0,) and bool((found.values == found.values[:, :1]).all())
