"""Interpolating new data to the training sensors, and finding where its outputs lie."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from multiop.data.align.axes import read_as, wrong_shape
from multiop.data.align.query import Query
from multiop.data.align.with_training import in_training_order, targets_of
from multiop.data.contents import Contents
from multiop.data.geometry.per_operator import scatter_to_union
from multiop.data.operator_data import OperatorData, layout_of
from multiop.data.schema.description import SAMPLE, Variable
from multiop.data.schema.layout import Layout
from multiop.data.schema.time_names import means_time
from multiop.errors import MultiopError, argument, listing, warn

Points = dict[str, np.ndarray]


@dataclass(frozen=True)
class Matched:
    """New data, with its inputs and parameters at the training sensors in `given`."""

    data: OperatorData
    given: dict[str, np.ndarray]
    query: Query
    """Interpolates outputs from the training points to the points of the new data."""

    def rows(self, rows: np.ndarray | slice) -> "Matched":
        """Select some of the samples."""
        return replace(self, data=self.data[rows], given={name: values[rows] for name, values in self.given.items()})


def match(
    trained: Layout,
    contents: Contents,
    *,
    with_outputs: bool,
    with_points: bool = True,
    outputs: Sequence[Variable] | None = None,
    resamples_outputs: bool = False,
) -> Matched:
    """Read new data as the model's, and interpolate its inputs and parameters to the training sensors.

    `with_outputs` also reads the `outputs`, which are all by default. `with_points` also reads each sample's mesh.
    With `resamples_outputs`, the outputs are interpolated too, and are among the `given` values.
    """
    description = trained.description
    variables = list(description.with_role("input", "param"))
    if with_outputs:
        variables += outputs or description.outputs
    if with_points:
        variables += [coord for coord in description.coords if coord.per_sample]
    data, reordered = in_training_order(read_as(trained, contents, variables), trained)
    found = layout_of(data)
    new_variables = {variable.name: variable for variable in found.description.variables}
    moved: dict[str, np.ndarray] = {}
    for variable in variables:
        moved |= _moved_coordinates(variable, new_variables[variable.name], trained, found, contents.is_table)

    # A prediction comes in the order of the new data's points. Outputs to compare with took the training order.
    asked = moved if with_outputs else _as_query_points(reordered, new_variables, trained) | moved
    dims = {name: trained.point_dims(new_variables[name])[0] if name in new_variables else name for name in asked}
    training_points = {name: trained.coordinates[name].reshape(-1, *points.shape[1:]) for name, points in moved.items()}
    periodic = {
        dim: period for dim in found.coordinates if dim not in new_variables and (period := trained.axis(dim).period)
    }
    source = replace(found, description=found.description.model_copy(update={"periodic": periodic}))
    to_training = Query(source, training_points, dims)
    given = {}
    resampled = []
    for variable in variables:
        values = data.dataset[variable.name].values
        is_resampled_output = resamples_outputs and variable.role == "output"
        if variable.role in ("input", "param") or is_resampled_output:
            has_moved = {*variable.dims, *(coord.name for coord in trained.mesh_of(variable))} & set(moved)
            if has_moved and description.sensors_differ and variable.role == "input":
                values = _at_training_sensors(variable, values, moved, training_points, dims)
            elif has_moved:
                resampled.append(variable.name)
                _check_covers(variable, source, training_points)
                _check_is_no_longer_history(variable, trained, source)
                values = to_training.interpolate(new_variables[variable.name], values)
            if (variable.categories is None) != (new_variables[variable.name].categories is None):
                raise MultiopError(
                    f"'{variable.name}' must hold {'labels' if variable.categories else 'numbers'}, as it did "
                    f"in training, but holds '{values.flat[0]}'."
                )
            values = values.reshape(len(values), *variable.shape)
        if variable.role != "output" or is_resampled_output:
            given[variable.name] = values
    of_outputs = {name for v in description.outputs for name in (*v.dims, *(c.name for c in trained.mesh_of(v)))}
    query = Query(trained, {name: points for name, points in asked.items() if name in of_outputs}, dims)
    if not resamples_outputs:
        query.warn_outside()
        if resampled:
            warn(f"{listing(resampled)}: given at other points than in training, and interpolated to those.")
    return Matched(data, given, query)


def _as_query_points(points: Points, variables: dict[str, Variable], trained: Layout) -> Points:
    """Reshape each mesh to (point, component), as a query lists it."""
    return {
        name: values.reshape(-1, trained.components(variables[name])) if name in variables else values
        for name, values in points.items()
    }


def _moved_coordinates(
    variable: Variable, new: Variable, trained: Layout, found: Layout, is_table: bool
) -> dict[str, np.ndarray]:
    """Return the new data's coordinates of this variable, where they differ from those of training."""
    moved: dict[str, np.ndarray] = {}
    shape: tuple[int | str, ...] = (SAMPLE, *new.shape)
    if variable.size == new.size == 1:
        return moved
    mesh = trained.mesh_of(variable) if variable.role != "coord" else ()
    for coord in mesh:
        if coord.name in found.coordinates and not coord.per_sample:
            points, known = found.coordinates[coord.name], trained.coordinates[coord.name]
            if points.shape != known.shape or np.abs(points - known).max() > 1e-6 * np.ptp(known):
                moved |= {c.name: found.coordinates[c.name].reshape(-1, trained.components(c)) for c in mesh}
    has_mesh_per_sample = variable.role == "coord" or (variable.role == "output" and any(c.per_sample for c in mesh))
    for dim, n, expected in zip(variable.dims, new.shape, variable.shape, strict=False):
        if dim in trained.mesh_dims(variable) or variable.role == "coord":
            if n != expected and not moved and not has_mesh_per_sample:
                raise wrong_shape(variable, shape, f"Include the new mesh, {listing(c.name for c in mesh)}.")
            continue
        has_coordinate = dim in trained.description.gridded
        # With no coordinate, another length is another resolution only along an input function. Elsewhere it
        # is more likely a shorter run, or a lost column.
        is_resizable = has_coordinate or (
            not is_table and any(trained.dim_along(u, dim) for u in trained.description.inputs)
        )
        if n != expected and (trained.is_channel(dim) or not is_resizable):
            raise wrong_shape(variable, shape, "Check for missing or extra entries.")
        if has_coordinate and dim not in found.description.gridded:
            if n != expected:
                raise wrong_shape(variable, shape, f"If that is another resolution, include its coordinate '{dim}'.")
        elif not trained.axis(dim).has_points(found.coordinates[dim]):
            moved[dim] = found.coordinates[dim]
    return moved


def _at_training_sensors(
    variable: Variable, values: np.ndarray, sensors: Points, union: Points, dims: dict[str, str]
) -> np.ndarray:
    """Place one operator's sensor values among the sensors of all operators, with NaN elsewhere."""
    for axis, dim in enumerate(variable.dims, start=1):
        if names := [name for name in sensors if dims[name] == dim]:
            points = np.column_stack([sensors[name] for name in names])
            all_points = np.column_stack([union[name] for name in names])
            found = scatter_to_union(values, axis, points, all_points)
            if found is None:
                raise MultiopError(
                    f"Each operator of this model reads '{variable.name}' at its own sensors, but {listing(names)} "
                    "has other points. Interpolate it to those that its operator had in training."
                )
            values = found
    return values


def _check_covers(variable: Variable, source: Layout, needed: dict[str, np.ndarray]) -> None:
    for dim in set(variable.dims) & set(needed):
        axis = source.axis(dim)
        points = needed[dim]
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


def _check_is_no_longer_history(variable: Variable, trained: Layout, source: Layout) -> None:
    """Refuse an input that goes on past the training times, where the outputs would only be held."""
    for dim in filter(means_time, variable.dims):
        axis, last = trained.axis(dim), source.coordinates[dim].max()
        is_shared = axis.period is None and any(dim in output.dims for output in trained.description.outputs)
        if is_shared and dim in trained.description.gridded and last > axis.points.max() + 1.5 * abs(axis.spacing):
            raise MultiopError(
                f"'{variable.name}' goes on to {dim} = {last:g}, but this model reads it only up to "
                f"{axis.points.max():g}. For histories of any length, train with {argument('causal', dim)}."
            )


def _is_training_axis(trained: Layout, dim: str, contents: Contents, name: str) -> bool:
    array = contents[name]
    target = targets_of(trained).get(name)
    try:
        array = array if target is None else target.convert(array, contents.origin)
    except MultiopError:
        return False
    return trained.axis(dim).has_points(array.read(()).ravel())


def warn_of_unused_points(contents: Contents, query: Query) -> None:
    """Warn if a file of inputs also holds output points, since the model answers only at `at`."""
    trained = query.layout
    for dim in {dim for output in trained.description.outputs for dim in output.dims} - set(query.values):
        name = trained.description.gridded.get(dim, "")
        array = contents.arrays.get(name)
        is_axis = array is not None and array.dtype.kind in "fiu" and len(array.squeezed(1).shape) == 1
        if is_axis and not _is_training_axis(trained, dim, contents, name):
            warn(
                f"The answer is at the training points of '{name}', not at those of {contents.origin}. "
                f"For those, use {argument('at')}."
            )
