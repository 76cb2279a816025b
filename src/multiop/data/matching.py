"""Reading new data by a description that a surrogate remembers."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from multiop.data.assembly import assemble
from multiop.data.contents import Array, Contents
from multiop.data.description import SAMPLE, Variable
from multiop.data.layout import Layout
from multiop.data.naming import with_dims
from multiop.data.operator_data import OperatorData, described, layout_of
from multiop.data.queries import Query
from multiop.data.roles import Roles, spelled, split_spec
from multiop.errors import MultiopError, listing


def read_as(trained: Layout, contents: Contents, variables: list[Variable]) -> OperatorData:
    """Those variables of `contents`, under the dimension names of the training data."""
    description = trained.description
    arrays = {}
    for variable in variables:
        if variable.name not in contents.arrays:
            fix = f"Add it, or supply it with --set {variable.name}=VALUES." if variable.role != "output" else "Add it."
            raise MultiopError(
                f"The model needs the {variable.role} '{variable.name}', but {contents.origin} has only "
                f"{listing(contents.arrays)}. {fix}"
            )
    shared = [c for c in description.coords if not c.per_sample and c.name in contents.arrays]
    used = {dim for variable in variables for dim in variable.dims}
    shared = [coord for coord in shared if set(trained.point_dims(coord)) <= used]
    specs: dict[str, list[str]] = {role: [] for role in ("input", "param", "output", "coord")}
    for variable in [*variables, *shared]:
        own, dims = _own_dims(contents, variable.name), dims_for(variable, contents)
        order = [dim for dim in (SAMPLE, *variable.dims) if dim in dims]
        array = with_dims(variable.name, contents[variable.name], dims)
        values = contents.load(variable.name).reshape(array.shape).transpose([dims.index(dim) for dim in order])
        arrays[variable.name] = Array.of(values, units=array.units)
        specs[variable.role].append(spelled(variable.name, order))
        theirs = dict(zip(dims, own, strict=True)) if own and len(own) == len(dims) else {}
        for dim in set(variable.dims) & {*description.gridded, *description.labels}:
            for name in (theirs.get(dim), description.gridded.get(dim), dim):
                if name in contents.arrays and len(contents[name].shape) <= 2:
                    arrays.setdefault(dim, contents[name])
    group = description.group if description.group in contents.arrays else None
    if group is not None:
        arrays.setdefault(group, contents[group])
    roles = Roles.given(
        **{f"{role}s": names for role, names in specs.items()},
        group=group if specs["output"] else None,
        log=[v.name for v in [*variables, *shared] if v.log and v.role != "output"],
    )
    return described(*assemble(replace(contents, arrays=arrays), roles))


def _own_dims(contents: Contents, name: str) -> tuple[str, ...] | None:
    """The names that the file itself gives to a variable's axes."""
    if contents[name].dims is None and contents.roles is not None:
        for spec in contents.roles.specs:
            if (parts := split_spec(spec, contents.arrays))[0] == name:
                return parts[1]
    return contents[name].dims


def dims_for(variable: Variable, contents: Contents) -> tuple[str, ...]:
    own, shape = _own_dims(contents, variable.name), contents[variable.name].shape
    if own is not None and set(variable.dims) <= set(own) and len(own) <= len(variable.dims) + variable.per_sample:
        return tuple(dim if dim in variable.dims else SAMPLE for dim in own)
    if own is not None and SAMPLE in own and len(own) == len(variable.dims) + 1:
        others = iter(variable.dims)
        return tuple(dim if dim == SAMPLE else next(others) for dim in own)

    sizes = dict(zip(variable.dims, variable.shape, strict=True))
    # As in the training file, then with samples first, then one value for every sample.
    orders = [variable.stored_dims, (SAMPLE,) * variable.per_sample + variable.dims, variable.dims]
    if variable.size == 1 and variable.per_sample:
        orders += [(SAMPLE,), ()]
    long = tuple(n for n in shape if n > 1)
    for lengths in (shape, long):
        for order in orders:
            if len(order) == len(lengths) and all(sizes.get(d, n) == n for d, n in zip(order, lengths, strict=True)):
                return order
    # Otherwise it may be the same function at another resolution.
    for order in orders:
        if len(order) in (len(shape), len(long)):
            return order
    raise _wrong_shape(variable, shape)


def _wrong_shape(variable: Variable, shape: tuple[int | str, ...], fix: str = "Check the file.") -> MultiopError:
    expected = ", ".join([SAMPLE] * variable.per_sample + [str(n) for n in variable.shape])
    return MultiopError(
        f"'{variable.name}' has the shape ({', '.join(map(str, shape))}), but the model was trained on "
        f"({expected}). {fix}"
    )


@dataclass(frozen=True)
class Matched:
    """New data, with its inputs and parameters carried to the training sensors."""

    data: OperatorData
    given: dict[str, np.ndarray]
    resampled: tuple[str, ...]
    query: Query
    """From the training points to the data's own."""

    def rows(self, rows: np.ndarray) -> "Matched":
        return replace(self, data=self.data[rows], given={name: values[rows] for name, values in self.given.items()})


def match(trained: Layout, contents: Contents, *, with_outputs: bool, with_points: bool = True) -> Matched:
    description = trained.description
    variables = list(description.with_role("input", "param")) + list(description.outputs) * with_outputs
    variables += [coord for coord in description.coords if coord.per_sample and with_points]
    data = _in_label_order(read_as(trained, contents, variables), trained)
    found = layout_of(data)
    own = {variable.name: variable for variable in found.description.variables}
    moved: dict[str, np.ndarray] = {}
    for variable in variables:
        moved |= _moved_coordinates(variable, own[variable.name], trained, found)

    dims = {name: trained.point_dims(own[name])[0] if name in own else name for name in moved}
    back = {name: trained.coordinates[name].reshape(-1, *points.shape[1:]) for name, points in moved.items()}
    periodic = {dim: period for dim in found.coordinates if dim not in own and (period := trained.axis(dim).period)}
    source = replace(found, description=found.description.model_copy(update={"periodic": periodic}))
    to_training = Query(source, back, dims)
    given, resampled = {}, []
    for variable in variables:
        values = data.dataset[variable.name].values
        if variable.role in ("input", "param"):
            if {*variable.dims, *(coord.name for coord in trained.mesh_of(variable))} & set(moved):
                resampled.append(variable.name)
                _check_covers(variable, source, back)
                values = to_training.carry(own[variable.name], values)
            if (variable.categories is None) != (own[variable.name].categories is None):
                raise MultiopError(
                    f"'{variable.name}' must hold {'labels' if variable.categories else 'numbers'}, as it did "
                    f"in training, but holds '{values.flat[0]}'."
                )
            values = values.reshape(len(values), *variable.shape)
        if variable.role != "output":
            given[variable.name] = values
    of_outputs = {name for v in description.outputs for name in (*v.dims, *(c.name for c in trained.mesh_of(v)))}
    query = Query(trained, {name: points for name, points in moved.items() if name in of_outputs}, dims)
    return Matched(data, given, tuple(resampled), query)


def _moved_coordinates(variable: Variable, own: Variable, trained: Layout, found: Layout) -> dict[str, np.ndarray]:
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
                raise _wrong_shape(variable, shape, f"Include the new mesh, {listing(c.name for c in mesh)}.")
            continue
        is_placed = dim in trained.description.gridded
        if n != expected and (
            trained.is_channel(dim)
            or (variable.role == "param" and not is_placed and not trained.is_function(variable))
        ):
            raise _wrong_shape(variable, shape)
        if is_placed and dim not in found.description.gridded:
            if n != expected:
                raise _wrong_shape(variable, shape, f"If that is another resolution, include its coordinate '{dim}'.")
        elif not trained.axis(dim).has_points(found.coordinates[dim]):
            moved[dim] = found.coordinates[dim]
    return moved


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


def _in_label_order(data: OperatorData, trained: Layout) -> OperatorData:
    dataset: xr.Dataset = data.dataset
    description = layout_of(data).description
    for dim, labels in description.labels.items():
        expected = trained.description.labels.get(dim, ())
        if sorted(labels) != sorted(expected):
            raise MultiopError(f"'{dim}' has the labels {listing(labels)}, but the model knows {listing(expected)}.")
        if labels != expected:
            dataset = dataset.sel({dim: list(expected)})
    return described(dataset, description)
