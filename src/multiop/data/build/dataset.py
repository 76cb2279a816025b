"""From a file's arrays and their roles to a checked Dataset, samples first, and its description."""

from dataclasses import replace

import numpy as np
import xarray as xr

from multiop.data.arrays.unit_conversion import units_of
from multiop.data.build.axis_names import NamedVariable, name_axes
from multiop.data.build.complex_parts import with_parts
from multiop.data.build.padding import with_differences_or_padding
from multiop.data.contents import Contents, check_fits
from multiop.data.schema import checks
from multiop.data.schema.axis import SPACING_TOLERANCE, Axis
from multiop.data.schema.description import SAMPLE, Description, Variable
from multiop.data.schema.layout import MOST_DISPLACEMENT, Layout, displacement
from multiop.data.schema.roles import ParsedRoles, role_arguments
from multiop.errors import MultiopError, argument, in_callers_terms, listing, unknown


def assemble(contents: Contents, roles: ParsedRoles, *, allows_padding: bool = False) -> tuple[xr.Dataset, Description]:
    """Load the variables that have roles, check them, and return them with their description."""
    contents, named = with_parts(contents, name_axes(contents, roles), roles.log)
    fields = [variable for variable in named if variable.role != "coord"]
    sizes = {dim: n for variable in fields for dim, n in variable.sizes.items() if dim != SAMPLE}
    count = max(variable.sizes.get(SAMPLE, 1) for variable in named)
    check_fits(contents.origin, sum(contents[v.name].size * 4 for v in named))
    if contents.is_table:
        spellings = {variable.name.casefold(): variable.name for variable in named}
        roles = replace(roles, log=tuple(spellings.get(name.casefold(), name) for name in roles.log))
    _check_labels_and_logs(roles)

    variables, arrays = [], {}
    for stored in named:
        variable, arrays[stored.name] = _load_variable(contents, stored, sizes, count, roles)
        variables.append(variable)
    has_failed = checks.have_failed([arrays[v.name].values for v in variables if v.role == "output"], count)
    for variable in variables:
        if variable.role != "output" and variable.per_sample and not variable.categories:
            _check_sound_runs(variable, arrays[variable.name].values, has_failed)
    grid, labels = _grid(contents, sizes, {variable.name for variable in fields})
    gridded = {dim: dim for dim in grid}
    for coord in [v for v in variables if v.role == "coord" and _is_grid_axis(v, arrays[v.name].values)]:
        variables.remove(coord)
        gridded[coord.dims[0]] = coord.name
        grid[coord.dims[0]] = arrays.pop(coord.name).values.ravel().astype(np.float64)
    if roles.group is not None and roles.group not in arrays:
        arrays[roles.group] = _group(contents, roles.group, count)

    along = _along(roles.along, sizes, grid)
    points = {dim: grid.get(dim, np.arange(n) / n) for dim, n in sizes.items()}
    meshes = [arrays[v.name].values for v in variables if v.role == "coord" and v.per_sample]
    description = Description(
        variables=tuple(variables),
        periodic=_periods(roles.periodic, points, along),
        along=along,
        labels=labels,
        gridded=gridded,
        grid_units={dim: known for dim, name in gridded.items() if (known := units_of(contents[name]))},
        deforms=bool(meshes) and all(displacement(m, m.mean(axis=0)) < MOST_DISPLACEMENT for m in meshes),
        group=roles.group,
        vectors=_vectors(contents, fields, roles),
    )
    values = {name: array.values for name, array in arrays.items()}
    layout = Layout(description, values | points)
    description = with_differences_or_padding(layout, values, has_failed, allows_padding=allows_padding)
    units = {dim: contents[name].units for dim, name in gridded.items() if contents[name].units}
    coords = {dim: (dim, grid[dim], {"units": units[dim]} if dim in units else {}) for dim in grid}
    dataset = xr.Dataset(arrays, coords={**coords, **{dim: list(names) for dim, names in labels.items()}})
    return dataset, description


def _check_labels_and_logs(roles: ParsedRoles) -> None:
    for name in roles.labels:
        if name not in roles.names("param"):
            raise unknown("parameter", name, roles.names("param"), " to read as labels")
    for name in roles.log:
        if name not in roles.names():
            raise unknown("variable", name, roles.names(), " to put on a log scale")


def _load_variable(
    contents: Contents, named: NamedVariable, sizes: dict[str, int], count: int, roles: ParsedRoles
) -> tuple[Variable, xr.Variable]:
    """Return a variable's description, and its values with the samples first."""
    values = contents.load(named.name).reshape(named.shape)
    log = named.name in roles.log
    dims = [dim for dim in named.dims if dim != SAMPLE]
    # Data to predict for has each sample's points, but no output to attach them to.
    if named.role == "coord" and (roles.names("output") or SAMPLE not in named.dims):
        dims = _coord_dims(named, dims, sizes)
    per_sample = named.role != "coord" or SAMPLE in named.dims
    leading = [named.dims.index(SAMPLE)] if SAMPLE in named.dims else []
    values = values.transpose(leading + [named.dims.index(dim) for dim in dims])
    values = values if leading else values[None]

    categories = None
    if named.role == "param" and values[0].size == 1 and checks.is_text(values):
        values = checks.as_text(values)
        categories = _categories(named.name, values, is_declared=named.name in roles.labels)
    else:
        values = checks.as_numbers(named.name, values)
        if not per_sample:
            _check_shared_coordinate(named.name, values, log=log)
    units = contents[named.name].units
    file_dims = contents[named.name].dims
    stored_sample = None
    if leading and file_dims and len(file_dims) == len(named.dims):
        stored_sample = file_dims[leading[0]]
    variable = Variable(
        name=named.name,
        role=named.role,
        dims=tuple(dims),
        shape=values.shape[1:],
        stored_dims=named.dims,
        stored_sample=stored_sample,
        bounds=_bounds(values, dims, sizes) if named.role == "coord" else (),
        per_sample=per_sample,
        units=units,
        categories=categories,
        log=log,
        knee=_knee(values) if log and named.role == "coord" else None,
    )
    attrs = {"units": units} if units else {}
    if not per_sample:
        return variable, xr.Variable(dims, values[0], attrs)
    if len(values) < count:
        values = np.broadcast_to(values, (count, *values.shape[1:]))
    return variable, xr.Variable([SAMPLE, *dims], values, attrs)


def _check_shared_coordinate(name: str, values: np.ndarray, *, log: bool) -> None:
    checks.check_finite(name, values)
    if np.isnan(values).any():
        raise MultiopError(f"The coordinate '{name}' has missing values (NaN). Fill them in.")
    if log:
        checks.check_not_negative(name, values)


def _check_sound_runs(variable: Variable, values: np.ndarray, has_failed: np.ndarray) -> None:
    """Check a variable that is no output, except in failed runs, which training and evaluation leave out."""
    if has_failed.any():
        values = np.where(has_failed.reshape(-1, *[1] * (values.ndim - 1)), 1, values)
    checks.check_finite(variable.name, values)
    if variable.log:
        checks.check_not_negative(variable.name, values)


def _vectors(contents: Contents, fields: list[NamedVariable], roles: ParsedRoles) -> tuple[tuple[str, ...], ...]:
    """List the vectors and tensors that the user declares, and then those that only the file does."""
    role_of = {variable.name: variable.role for variable in fields}
    vectors: list[tuple[str, ...]] = []
    for entry in dict.fromkeys(roles.vectors):
        names = (entry,) if entry in role_of else tuple(name.strip() for name in entry.split(","))
        for name in names:
            if name not in role_of:
                raise unknown("variable", name, role_of, " to read as a vector")
            if any(name in other for other in vectors):
                raise MultiopError(f"'{name}' is a component of two vectors. Name it in one.")
        if len({(role_of[name], name in roles.log) for name in names}) > 1:
            raise MultiopError(
                f"The components of a vector need one role and one kind of scale, but {listing(names)} differ. "
                "Declare one vector for each role."
            )
        vectors.append(names)
    declared = {name for names in vectors for name in names}
    return (*vectors, *((name,) for name in role_of if contents[name].is_vector and name not in declared))


def _knee(values: np.ndarray) -> float | None:
    """Return the least positive value of a coordinate on a log scale, if it also takes the value zero."""
    if not (values == 0).any():
        return None
    return float(values[values > 0].min()) if (values > 0).any() else 1.0


def _bounds(values: np.ndarray, dims: list[str], sizes: dict[str, int]) -> tuple[tuple[float, float], ...]:
    has_components = len(dims) > 1 and dims[-1] not in sizes and dims[0] in sizes
    components = values.reshape(-1, values.shape[-1] if has_components else 1).T
    return tuple((float(np.nanmin(component)), float(np.nanmax(component))) for component in components)


def _categories(name: str, words: np.ndarray, *, is_declared: bool) -> tuple[str, ...]:
    distinct = np.unique(words).tolist()
    strays = [word for word in distinct if not checks.reads_as_number(word)]
    if "" in distinct:
        raise MultiopError(
            f"The label '{name}' is missing in sample {np.flatnonzero(words == '')[0]}. Fill it in. In a table, "
            "NA and N/A count as missing."
        )
    if 0 < len(strays) < len(distinct) / 2 and not is_declared:
        raise MultiopError(
            f"'{name}' mixes numbers with text, such as '{strays[0]}' in sample "
            f"{np.flatnonzero(words == strays[0])[0]}. A parameter holds either numbers or labels: repair it, "
            f"or pass {argument('labels', name)}."
        )
    return tuple(distinct)


def _coord_dims(coord: NamedVariable, dims: list[str], sizes: dict[str, int]) -> list[str]:
    """Order a coordinate's dimensions: those of its points, then at most one of components."""
    components = [dim for dim in dims if dim not in sizes]
    if len(components) > 1 or len(components) == len(dims):
        example = role_arguments(("output", "NAME:sample,node"), ("coord", f"{coord.name}:node,xy"))
        raise MultiopError(
            f"The coordinate '{coord.name}' has the dimensions {listing(dims)}, but the variables have "
            f"{listing(sizes)}. Name the same dimension in both, as in {example}."
        )
    return [dim for dim in dims if dim in sizes] + components


def _is_grid_axis(coord: Variable, values: np.ndarray) -> bool:
    is_one_axis = not coord.per_sample and coord.size == coord.shape[0]
    return is_one_axis and (coord.name == coord.dims[0] or (not coord.log and _is_ordered(values.ravel())))


def _is_ordered(points: np.ndarray) -> bool:
    return bool((np.diff(points) > 0).all() or (np.diff(points) < 0).all())


def _grid(
    contents: Contents, sizes: dict[str, int], fields: set[str]
) -> tuple[dict[str, np.ndarray], dict[str, tuple[str, ...]]]:
    """Find the coordinates and labels of dimensions, in one-dimensional variables of the same names."""
    grid, labels = {}, {}
    for dim, n in sizes.items():
        if dim not in contents.arrays or dim in fields:
            continue
        array = contents[dim]
        if array.size != max(array.shape, default=0):
            continue
        if array.size != n:
            raise MultiopError(
                f"The dimension '{dim}' has {n} points, but the variable '{dim}' that would be its "
                f"coordinate has {array.size}. Check the order of the dimensions, or use another name."
            )
        points = contents.load(dim).ravel()
        if checks.is_text(points):
            labels[dim] = tuple(checks.as_text(points).tolist())
            continue
        grid[dim] = checks.as_numbers(dim, points).astype(np.float64)
        if not np.isfinite(grid[dim]).all() or len(np.unique(grid[dim])) < n:
            raise MultiopError(
                f"The coordinate '{dim}' has repeated, missing or infinite values. Give each point its own."
            )
    return grid, labels


def _group(contents: Contents, name: str, count: int) -> xr.Variable:
    values = contents.load(name)
    if values.size != count:
        raise MultiopError(
            f"The group '{name}' has the shape {values.shape}, but there are {count} samples. "
            "It needs one value for each."
        )
    return xr.Variable(SAMPLE, (checks.as_text(values) if checks.is_text(values) else values).ravel())


def _along(along: dict[str, str], sizes: dict[str, int], grid: dict[str, np.ndarray]) -> dict[str, str]:
    for dim, target in along.items():
        for name in (dim, target):
            if name not in sizes:
                raise unknown("dimension", name, sizes, f" for {in_callers_terms(command='--along', python='`along`')}")
        stated = in_callers_terms(command=f"--along {dim}={target}", python=f"along={{{dim!r}: {target!r}}}")
        if target in along:
            raise MultiopError(f"{stated} points at a dimension that is itself along another.")
        if (dim in grid) != (target in grid):
            has, lacks = (dim, target) if dim in grid else (target, dim)
            raise MultiopError(
                f"{stated} needs to know where both lie, but '{has}' has a coordinate and '{lacks}' has none. "
                f"Store one named '{lacks}', or name it with {argument('coords', f'NAME:{lacks}')}."
            )
    return along


def _periods(
    periodic: dict[str, float | None], points: dict[str, np.ndarray], along: dict[str, str]
) -> dict[str, float]:
    periods = {}
    # A dimension that lies along another takes that one's period, so it goes first.
    for dim in sorted(periodic, key=lambda dim: dim not in along):
        if dim not in points:
            keyword = in_callers_terms(command="--periodic", python="`periodic`")
            error = unknown("dimension", dim, points, f" for {keyword}")
            raise MultiopError(f"{error} To name an axis, write {argument('inputs', f'NAME:sample,{dim}')}.")
        axis = Axis(points[dim], periodic[dim])
        if axis.period is None:
            if not axis.is_even:
                fix = in_callers_terms(command=f"--periodic {dim}=PERIOD", python=f"periodic={{{dim!r}: PERIOD}}")
                raise MultiopError(f"'{dim}' is not evenly spaced, so its period is unknown. Pass {fix}.")
            axis = replace(axis, period=len(axis) * abs(axis.spacing))
        assert axis.period is not None
        if (span := np.ptp(axis.points)) > axis.period + SPACING_TOLERANCE * abs(axis.spacing):
            raise MultiopError(f"'{dim}' spans {span:g}, more than its period of {axis.period:g}. Check it.")
        periods[along.get(dim, dim)] = axis.period
    return periods
