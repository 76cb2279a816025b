"""What every reader returns, and how that becomes a `Mesh`."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyvista as pv

from multiop.data.contents import check_fits
from multiop.data.meshes.mesh import Mesh, MeshField
from multiop.errors import MultiopError, warn

BOOKKEEPING = re.compile(
    r"vtk[A-Z].*|(Global|Pedigree|Implicit)(Node|Element)Id|SourceElement(Id|Side)|original_\w+_ids|gmsh:.*|ispatch"
    r"|_PYVISTA.*|TimeValue|CasePath"
)
MOST_NUMBERS_OF_A_RUN = 256


@dataclass(frozen=True)
class Snapshot:
    """A mesh at one time. Its fields are the arrays of these grids."""

    body: pv.UnstructuredGrid
    boundaries: dict[str, pv.UnstructuredGrid] = field(default_factory=dict)


@dataclass(frozen=True)
class Series:
    """The times of a file, and a function that reads the snapshot of an index. Without times, the index is 0."""

    times: tuple[float, ...]
    read: Callable[[int], Snapshot]


def stack(series: Series, name: str, origin: str, chosen: slice, wanted: Collection[str] | None) -> Mesh:
    """Read the chosen times onto the geometry of the first of them. A field is NaN at the times that lack it."""
    indices = list(range(max(1, len(series.times))))[chosen]
    mesh = None
    steps: list[dict[str, MeshField]] = []
    for index in indices:
        snapshot = series.read(index)
        if not snapshot.body.n_points:
            raise MultiopError(f"{origin} is empty: it has no points. Check that the solver finished writing it.")
        if mesh is None or _sizes(snapshot.body) != _sizes(mesh.grid):
            mesh, steps = _geometry(snapshot, name, origin), []
        steps.append({key: found for key, found in _fields(snapshot) if wanted is None or key in wanted})
        check_fits(f"Every time of {origin}", len(indices) * sum(f.values.nbytes for f in steps[-1].values()))
    assert mesh is not None
    times = series.times[chosen][-len(steps) :]
    if len(steps) < len(indices):
        warn(f"The mesh of {origin} is made anew at the time {times[0]:g}, so its earlier times are left out.")
    return replace(mesh, fields=_over_time(steps), times=times)


def bare(grid: pv.UnstructuredGrid) -> pv.UnstructuredGrid:
    """Return the same points and cells without any arrays."""
    structure = pv.UnstructuredGrid()
    structure.CopyStructure(grid)
    structure.GetPointData().Initialize()
    structure.GetCellData().Initialize()
    return structure


def _sizes(grid: pv.UnstructuredGrid) -> tuple[int, int]:
    return grid.n_points, grid.n_cells


def _geometry(snapshot: Snapshot, name: str, origin: str) -> Mesh:
    body = snapshot.body
    if not np.isfinite(body.points).all():
        raise MultiopError(f"{origin} has points whose positions are not finite. Make the mesh again.")
    corners = body.cell_connectivity if body.n_cells else ()
    if len(corners) and not 0 <= np.min(corners) <= np.max(corners) < body.n_points:
        raise MultiopError(f"{origin} has cells with points that it does not list. Make the mesh again.")
    grid = bare(body)
    numbers = body.GetFieldData()
    for array in map(numbers.GetAbstractArray, range(numbers.GetNumberOfArrays())):
        if _is_named(array) and 0 < array.GetNumberOfValues() <= MOST_NUMBERS_OF_A_RUN:
            grid.GetFieldData().AddArray(array)
    return Mesh(name, grid, {key: bare(part) for key, part in snapshot.boundaries.items() if part.n_points})


def _is_named(array: pv.DataObject) -> bool:
    return bool(array.GetName()) and not BOOKKEEPING.fullmatch(array.GetName())


def _fields(snapshot: Snapshot) -> Iterator[tuple[str, MeshField]]:
    yield from _arrays(snapshot.body).items()
    for boundary, part in snapshot.boundaries.items():
        for name, found in _arrays(part).items():
            yield f"{boundary}/{name}", replace(found, boundary=boundary)


def _arrays(grid: pv.UnstructuredGrid) -> dict[str, MeshField]:
    """Cells come first: where a name is on both, a finite-volume code has interpolated it to the points."""
    fields: dict[str, MeshField] = {}
    for is_cells, data, count in (
        (True, grid.GetCellData(), grid.n_cells),
        (False, grid.GetPointData(), grid.n_points),
    ):
        for array in map(data.GetArray, range(data.GetNumberOfArrays())):
            if array is None or not _is_named(array) or not count or array.GetNumberOfTuples() != count:
                continue
            values = np.asarray(pv.convert_array(array))
            # A reader may use its arrays again for the next time, and a user may change theirs.
            values = values.astype(values.dtype if values.dtype.kind == "f" else np.float64).reshape(1, count, -1)
            name = array.GetName() + ("_points" if array.GetName() in fields else "")
            fields[name] = MeshField(values, "cells" if is_cells else "points")
    return fields


def _over_time(steps: list[dict[str, MeshField]]) -> dict[str, MeshField]:
    if len(steps) == 1:
        return steps[0]
    fields = {}
    for name, last in {name: found for step in steps for name, found in step.items()}.items():
        values = np.full((len(steps), *last.values.shape[1:]), np.nan, last.values.dtype)
        for row, step in zip(values, steps, strict=True):
            if name in step and step[name].values.shape == last.values.shape:
                row[:] = step.pop(name).values[0]
        fields[name] = replace(last, values=values)
    return fields
