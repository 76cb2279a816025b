"""Making one sample axis where a file has several, or none."""

import math
from dataclasses import replace

import numpy as np

from multiop.data.arrays.views import view_of
from multiop.data.build.axis_names import with_dims
from multiop.data.build.history_axes import arrange_histories
from multiop.data.build.long_table import POINT, group_rows, is_long_table
from multiop.data.contents import Array, Contents, Index
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import ParsedRoles
from multiop.errors import MultiopError, argument, in_callers_terms, listing, unknown

TRAJECTORY = "trajectory"


def arrange_samples(
    contents: Contents, read_spec: ReadSpec, per_sample_points: bool | None = None
) -> tuple[Contents, ParsedRoles]:
    """Give the variables one sample axis, and return them with their roles parsed.

    `per_sample_points` says whether each sample of a long table keeps its points. By default the data decides.
    """
    roles = read_spec.roles.parse(contents.arrays)
    if read_spec.causal and not (read_spec.sample_dims or read_spec.pairs):
        return arrange_histories(contents, roles, read_spec.causal, read_spec.sample_id, own_times=per_sample_points)
    if not (read_spec.one_sample_per_file or read_spec.sample_dims or read_spec.pairs):
        if (sweep := _with_solutions_as_samples(contents, roles)) is not None:
            return sweep, roles
        if is_long_table(contents, roles):
            contents = group_rows(contents, roles, read_spec.sample_id, per_sample_points)
            return contents, with_dims_of_arrays(roles, contents)
        if read_spec.sample_id is not None:
            coord = in_callers_terms(command="--coord", python="variable in coords=")
            raise MultiopError(
                f"{argument('sample_id')} groups the rows of a long table, but {contents.origin} is not read as one: "
                f"that needs a {coord}, and one value of each output in a row. To keep samples together in "
                f"validation, use {argument('group')}."
            )
        return contents, roles
    named = {}
    for _, name, dims in roles.entries:
        if dims is not None:
            named[name] = with_dims(name, contents[name], dims)
        elif contents.is_table and read_spec.one_sample_per_file:
            named[name] = _with_rows_as_points(contents[name])
        else:
            named[name] = contents[name]
    contents = contents.adding(named)
    if read_spec.sample_dims or read_spec.pairs:
        contents, roles = _stack_samples(contents, roles, read_spec)
    else:
        coords = roles.names("coord")
        contents = contents.adding({name: _as_one_sample(contents, name, name in coords) for name in named})
    return contents, with_dims_of_arrays(roles, contents)


def with_dims_of_arrays(roles: ParsedRoles, contents: Contents) -> ParsedRoles:
    """State each variable's dimensions as its array names them, so that nothing later has to guess them."""
    return roles.with_dims(lambda name: contents[name].dims)


def _with_solutions_as_samples(contents: Contents, roles: ParsedRoles) -> Contents | None:
    """Where a table's parameters lie along its columns, as in COMSOL's sweeps, take those for the samples."""
    if not contents.is_table or roles.names("input"):
        return None
    arrays = {name: contents[name] for name in roles.names() if name in contents.arrays}
    param_dims = {arrays[name].dims for name in roles.names("param") if name in arrays}
    dims = param_dims.pop() if len(param_dims) == 1 else None
    if dims is None or len(dims) != 1 or dims == (SAMPLE,):
        return None
    if any(arrays[name].dims != (SAMPLE, *dims) for name in roles.names("output") if name in arrays):
        return None
    new_dims: dict[tuple[str, ...] | None, tuple[str, ...]]
    new_dims = {None: (POINT,), dims: (SAMPLE,), (SAMPLE, *dims): (POINT, SAMPLE)}
    if any(len(new_dims.get(array.dims, ())) != len(array.shape) for array in arrays.values()):
        return None
    return contents.adding({name: array.named(*new_dims[array.dims]) for name, array in arrays.items()})


def _with_rows_as_points(array: Array) -> Array:
    """A family of numbered columns takes rows for samples, but where the table is one sample they are its points."""
    if array.sizes.get(SAMPLE, 1) == 1:
        return array
    return array.named(*(POINT if dim == SAMPLE else dim for dim in array.sizes))


def _as_one_sample(contents: Contents, name: str, is_coord: bool) -> Array:
    array = contents[name]
    dims = array.dims
    if dims is None and contents.is_table and array.shape:
        dims = (POINT, f"{name}_component")[: len(array.shape)]
    if SAMPLE in (dims or ()) or (is_coord and dims in (None, (name,))):
        return array

    def read(index: Index) -> np.ndarray:
        return np.asarray(array.read(index[1:]))[None][index[:1]]

    return replace(array, shape=(1, *array.shape), read=read, dims=None if dims is None else (SAMPLE, *dims))


def _stack_samples(contents: Contents, roles: ParsedRoles, read_spec: ReadSpec) -> tuple[Contents, ParsedRoles]:
    """Flatten samples over several dimensions, and pairs of consecutive times, to one axis in row-major order."""
    arrays = {name: contents[name] for name in roles.names()}
    for name, array in arrays.items():
        if array.dims is None:
            raise MultiopError(f"'{name}' needs dims = […], because sample_dims and pairs find axes by name.")
    sizes = {dim: n for array in arrays.values() for dim, n in array.sizes.items()}
    sample_dims = list(read_spec.sample_dims)
    if SAMPLE in sizes:
        sample_dims.insert(0, SAMPLE)
    if read_spec.pairs:
        sample_dims.append(read_spec.pairs)
    sample_dims = list(dict.fromkeys(sample_dims))
    for dim in sample_dims:
        if dim not in sizes:
            raise unknown("dimension", dim, sizes, f" in {contents.origin} to take samples from")
    for name, array in arrays.items():
        if any(sizes[dim] != n for dim, n in array.sizes.items() if dim in sample_dims):
            raise MultiopError(f"'{name}' has the sizes {array.sizes}, but other variables have {sizes}. Check them.")
    tags = [dim for dim in sample_dims if dim != SAMPLE]
    for dim in set(tags) - set(arrays):
        is_stored = dim in contents.arrays and contents[dim].shape == (sizes[dim],)
        arrays[dim] = (contents[dim] if is_stored else Array.of(np.arange(sizes[dim]))).named(dim)
    if roles.group is not None and roles.group not in arrays:
        stored = contents[roles.group]
        arrays[roles.group] = stored.named(*(stored.dims or sample_dims[: len(stored.shape)]))

    # With no outputs to pair them with, every time is an input to forecast from.
    outputs = roles.names("output")
    if read_spec.pairs and outputs:
        time = read_spec.pairs
        if sizes[time] < 2 or any(time not in arrays[name].sizes for name in outputs):
            raise MultiopError(f"pairs = '{time}' needs two times or more in each of {listing(outputs)}.")
        sizes[time] -= 1
        for name, array in arrays.items():
            part = slice(1, None) if name in outputs else slice(-1)
            arrays[name] = array[tuple(part if dim == time else slice(None) for dim in array.sizes)]
        runs = {dim: sizes[dim] for dim in sample_dims if dim != time}
        if roles.group is None and math.prod(runs.values()) > 1:
            arrays[TRAJECTORY] = Array.of(np.arange(math.prod(runs.values())).reshape(*runs.values()), tuple(runs))
            roles = replace(roles, group=TRAJECTORY)

    counts = {dim: sizes[dim] for dim in sample_dims}
    shared = {name for name in roles.names("coord") if not set(arrays[name].sizes) & set(sample_dims)}
    stacked = {name: _over_samples(array, counts) for name, array in arrays.items() if name not in shared}
    return contents.adding(stacked, tags=tuple(tags)), roles


def _over_samples(array: Array, counts: dict[str, int]) -> Array:
    """Return a view with the `counts` dimensions as one. It reads only the box around the samples wanted."""
    rest = {dim: n for dim, n in array.sizes.items() if dim not in counts}
    shape = (math.prod(counts.values()), *rest.values())

    def read(index: Index) -> np.ndarray:
        rows = np.asarray(range(shape[0])[index[0] if index else slice(None)])
        places = dict(zip(counts, np.unravel_index(rows.ravel(), tuple(counts.values())), strict=True))
        box = [
            slice(int(places[d].min()), int(places[d].max()) + 1) if d in counts else slice(None) for d in array.sizes
        ]
        present = [dim for dim in counts if dim in array.sizes]
        values = array[tuple(box)].read(()).transpose([list(array.sizes).index(dim) for dim in (*present, *rest)])
        picked = values[None][(np.zeros(rows.size, dtype=int), *(places[dim] - places[dim].min() for dim in present))]
        return picked[(slice(None) if rows.ndim else 0, *index[1:])]

    return view_of(array, shape, array.dtype, read, (SAMPLE, *rest))
