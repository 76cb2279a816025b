"""Carrying new data to the training sensors, and finding where its outputs lie."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from multiop.data.align.axes import read_as, wrong_shape
from multiop.data.align.query import Query
from multiop.data.align.with_training import in_training_order, targets_of
from multiop.data.contents import Contents
from multiop.data.geometry.per_operator import placed
from multiop.data.operator_data import OperatorData, layout_of
from multiop.data.schema.description import SAMPLE, Variable
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError, listing, warn

Points = dict[str, np.ndarray]


@dataclass(frozen=True)
class Matched:
    """New data, with its inputs and parameters carried to the training sensors."""

    data: OperatorData
    given: dict[str, np.ndarray]
    query: Query
    """From the training points to the data's own."""

    def rows(self, rows: np.ndarray) -> "Matched":
        return replace(self, data=self.data[rows], given={name: values[rows] for name, values in self.given.items()})


def match(
    trained: Layout,
    contents: Contents,
    *,
    with_outputs: bool,
    with_points: bool = True,
    outputs: Sequence[Variable] | None = None,
) -> Matched:
    """`outputs` are those to read, if not all."""
    description = trained.description
    variables = list(description.with_role("input", "param")) + list(outputs or description.outputs) * with_outputs
    variables += [coord for coord in description.coords if coord.per_sample and with_points]
    data, reordered = in_training_order(read_as(trained, contents, variables), trained)
    found = layout_of(data)
    own = {variable.name: variable for variable in found.description.variables}
    moved: dict[str, np.ndarray] = {}
    for variable in variables:
        moved |= _moved_coordinates(variable, own[variable.name], trained, found, contents.is_table)

    # A prediction comes in the order of the data's own points. Outputs to compare with took the training order.
    asked = moved if with_outputs else _as_queried(reordered, own, trained) | moved
    dims = {name: trained.point_dims(own[name])[0] if name in own else name for name in asked}
    back = {name: trained.coordinates[name].reshape(-1, *points.shape[1:]) for name, points in moved.items()}
    periodic = {dim: period for dim in found.coordinates if dim not in own and (period := trained.axis(dim).period)}
    source = replace(found, description=found.description.model_copy(update={"periodic": periodic}))
    to_training = Query(source, back, dims)
    given, resampled = {}, []
    for variable in variables:
        values = data.dataset[variable.name].values
        if variable.role in ("input", "param"):
            has_moved = {*variable.dims, *(coord.name for coord in trained.mesh_of(variable))} & set(moved)
            if has_moved and description.sensors_differ and variable.role == "input":
                values = _at_training_sensors(variable, values, moved, back, dims)
            elif has_moved:
                resampled.append(variable.name)
                _check_covers(variable, source, back)
                values = to_training.interpolate(own[variable.name], values)
            if (variable.categories is None) != (own[variable.name].categories is None):
                raise MultiopError(
                    f"'{variable.name}' must hold {'labels' if variable.categories else 'numbers'}, as it did "
                    f"in training, but holds '{values.flat[0]}'."
                )
            values = values.reshape(len(values), *variable.shape)
        if variable.role != "output":
            given[variable.name] = values
    of_outputs = {name for v in description.outputs for name in (*v.dims, *(c.name for c in trained.mesh_of(v)))}
    query = Query(trained, {name: points for name, points in asked.items() if name in of_outputs}, dims)
    query.warn_outside()
    if resampled:
        warn(f"{listing(resampled)}: given at other points than in training, and interpolated to those.")
    return Matched(data, given, query)


def _as_queried(points: Points, variables: dict[str, Variable], trained: Layout) -> Points:
    """A query lists a mesh as (point, component)."""
    return {
        name: values.reshape(-1, trained.components(variables[name])) if name in variables else values
        for name, values in points.items()
    }


def _moved_coordinates(
    variable: Variable, own: Variable, trained: Layout, found: Layout, is_table: bool
) -> dict[str, np.ndarray]:
    """The data's coordinates of this variable, where they differ from the training data's."""
    moved: dict[str, np.ndarray] = {}
    shape: tuple[int | str, ...] = (SAMPLE, *own.shape)
    if variable.size == own.size == 1:
        return moved
    mesh = trained.mesh_of(variable) if variable.role != "coord" else ()
    for coord in mesh:
        if coord.name in found.coordinates and not coord.per_sample:
            points, known = found.coordinates[coord.name], trained.coordinates[coord.name]
            if points.shape != known.shape or np.abs(points - known).max() > 1e-6 * np.ptp(known):
                moved |= {c.name: found.coordinates[c.name].reshape(-1, trained.components(c)) for c in mesh}
    is_own_mesh = variable.role == "coord" or (variable.role == "output" and any(c.per_sample for c in mesh))
    for dim, n, expected in zip(variable.dims, own.shape, variable.shape, strict=False):
        if dim in trained.mesh_dims(variable) or variable.role == "coord":
            if n != expected and not moved and not is_own_mesh:
                raise wrong_shape(variable, shape, f"Include the new mesh, {listing(c.name for c in mesh)}.")
            continue
        is_placed = dim in trained.description.gridded
        # With no coordinate, another length is another resolution only along an input function. Elsewhere it
        # is more likely a shorter run, or a lost column.
        is_resizable = is_placed or (
            not is_table and any(trained.dim_along(u, dim) for u in trained.description.inputs)
        )
        if n != expected and (trained.is_channel(dim) or not is_resizable):
            raise wrong_shape(variable, shape, "Check for missing or extra entries.")
        if is_placed and dim not in found.description.gridded:
            if n != expected:
                raise wrong_shape(variable, shape, f"If that is another resolution, include its coordinate '{dim}'.")
        elif not trained.axis(dim).has_points(found.coordinates[dim]):
            moved[dim] = found.coordinates[dim]
    return moved


def _at_training_sensors(
    variable: Variable, values: np.ndarray, own: Points, union: Points, dims: dict[str, str]
) -> np.ndarray:
    for axis, dim in enumerate(variable.dims, start=1):
        if names := [name for name in own if dims[name] == dim]:
            found = placed(values, axis, *(np.column_stack([of[name] for name in names]) for of in (own, union)))
            if found is None:
                raise MultiopError(
                    f"Each operator of this model reads '{variable.name}' at its own sensors, but {listing(names)} "
                    "has other points. Interpolate it to those that its operator had in training."
                )
            values = found
    return values


def _check_covers(variable: Variable, source: Layout, needed: dict[str, np.ndarray]) -> None:
    for dim in set(variable.dims) & set(needed):
        axis, points = source.axis(dim), needed[dim]
        reach = 1.5 * abs(axis.spacing)
        lowest, highest = axis.points.min(), axis.points.max()
        if axis.period is None:
            covers = len(axis) > 1 and lowest - reach <= points.min() and points.max() <= highest + reach
        else:
            covers = len(axis) > 1 and abs(highest - lowest - axis.period) <= 2 * reach
        if not covers:
            raise MultiopError(
                f"'{variable.name}' is given for '{dim}' from {lowest:g} to {highest:g}, but the model reads it "
                f"from {points.min():g} to {points.max():g}. Give it over that range, in the same units."
            )


def _is_training_axis(trained: Layout, dim: str, contents: Contents, name: str) -> bool:
    array, target = contents[name], targets_of(trained).get(name)
    try:
        array = array if target is None else target.converted(array, contents.origin)
    except MultiopError:
        return False
    return trained.axis(dim).has_points(array.read(()).ravel())


def warn_of_unused_points(contents: Contents, query: Query) -> None:
    """A file of inputs may also hold output points, which only --at makes the model answer at."""
    trained = query.layout
    for dim in {dim for output in trained.description.outputs for dim in output.dims} - set(query.values):
        name = trained.description.gridded.get(dim, "")
        array = contents.arrays.get(name)
        is_axis = array is not None and array.dtype.kind in "fiu" and len(array.squeezed(1).shape) == 1
        if is_axis and not _is_training_axis(trained, dim, contents, name):
            warn(
                f"The answer is at the training points of '{name}', not at those of {contents.origin}. "
                "For those, use --at."
            )
