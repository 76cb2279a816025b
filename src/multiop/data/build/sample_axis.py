"""Making one sample axis where a file has several, or none."""

import math
from dataclasses import replace

import numpy as np

from multiop.data.build.axis_names import with_dims
from multiop.data.build.long_table import POINT, grouped, is_by_rows
from multiop.data.build.variables import explicit
from multiop.data.build.views import derived_from
from multiop.data.contents import Array, Contents, Index
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import Roles, names_in, split_spec
from multiop.errors import MultiopError, listing, unknown

TRAJECTORY = "trajectory"


def arranged(contents: Contents, recipe: ReadSpec, own_points: bool | None = None) -> tuple[Contents, Roles]:
    """`own_points` says whether rows must become samples with their own points. By default the data decides."""
    roles = recipe.roles
    if not (recipe.one_sample_per_file or recipe.sample_dims or recipe.pairs):
        if (sweep := _with_solutions_as_samples(contents, roles)) is not None:
            return sweep, roles
        if is_by_rows(contents, recipe):
            contents, roles = grouped(contents, recipe, own_points)
            return contents, explicit(contents, roles)
        if recipe.sample_id is not None:
            raise MultiopError(
                f"--sample-id groups the rows of a long table, but {contents.origin} is not read as one: that needs a "
                "--coord, and one value of each output in a row. To keep samples together in validation, use --group."
            )
        return contents, roles
    named = {}
    for spec in roles.specs:
        name, dims = split_spec(spec, contents.arrays)
        if dims is not None:
            named[name] = with_dims(name, contents[name], dims)
        elif contents.is_table and recipe.one_sample_per_file:
            named[name] = _with_rows_as_points(contents[name])
        else:
            named[name] = contents[name]
    contents, roles = contents.adding(named), roles.rewritten(lambda spec: split_spec(spec, named)[0])
    if recipe.sample_dims or recipe.pairs:
        contents, roles = _stacked(contents, roles, recipe)
    else:
        contents = contents.adding({name: _as_one_sample(contents, name, name in roles.coords) for name in named})
    return contents, explicit(contents, roles)


def _with_solutions_as_samples(contents: Contents, roles: Roles) -> Contents | None:
    """Where a table's parameters lie along its columns, as in COMSOL's sweeps, those are the samples."""
    arrays = {name: contents[name] for name in names_in(roles.specs, contents.arrays) if name in contents.arrays}
    along = {arrays[name].dims for name in names_in(roles.params, contents.arrays) if name in arrays}
    dims = along.pop() if contents.is_table and len(along) == 1 and not roles.inputs else None
    if dims is None or len(dims) != 1 or dims == (SAMPLE,):
        return None
    if any(arrays[name].dims != (SAMPLE, *dims) for name in names_in(roles.outputs, contents.arrays) if name in arrays):
        return None
    turned: dict[tuple[str, ...] | None, tuple[str, ...]]
    turned = {None: (POINT,), dims: (SAMPLE,), (SAMPLE, *dims): (POINT, SAMPLE)}
    if any(len(turned.get(array.dims, ())) != len(array.shape) for array in arrays.values()):
        return None
    return contents.adding({name: array.named(*turned[array.dims]) for name, array in arrays.items()})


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


def _stacked(contents: Contents, roles: Roles, recipe: ReadSpec) -> tuple[Contents, Roles]:
    """Samples over several dimensions, and pairs of consecutive times, as one axis in row-major order."""
    arrays = {name: contents[name] for name in roles.specs}
    for name in [name for name, array in arrays.items() if array.dims is None]:
        raise MultiopError(f"'{name}' needs dims = […], because sample_dims and pairs find axes by name.")
    sizes = {dim: n for array in arrays.values() for dim, n in array.sizes.items()}
    over = list(dict.fromkeys([*[SAMPLE] * (SAMPLE in sizes), *recipe.sample_dims, *filter(None, [recipe.pairs])]))
    for dim in set(over) - set(sizes):
        raise unknown("dimension", dim, sizes, f" in {contents.origin} to take samples from")
    for name, array in arrays.items():
        if any(sizes[dim] != n for dim, n in array.sizes.items() if dim in over):
            raise MultiopError(f"'{name}' has the sizes {array.sizes}, but other variables have {sizes}. Check them.")
    tags = [dim for dim in over if dim != SAMPLE]
    for dim in set(tags) - set(arrays):
        is_stored = dim in contents.arrays and contents[dim].shape == (sizes[dim],)
        arrays[dim] = (contents[dim] if is_stored else Array.of(np.arange(sizes[dim]))).named(dim)
    if roles.group is not None and roles.group not in arrays:
        stored = contents[roles.group]
        arrays[roles.group] = stored.named(*(stored.dims or over[: len(stored.shape)]))

    # With no outputs to pair them with, every time is an input to forecast from.
    if (time := recipe.pairs) and roles.outputs:
        if sizes[time] < 2 or any(time not in arrays[name].sizes for name in roles.outputs):
            raise MultiopError(f"pairs = '{time}' needs two times or more in each of {listing(roles.outputs)}.")
        sizes[time] -= 1
        for name, array in arrays.items():
            part = slice(1, None) if name in roles.outputs else slice(-1)
            arrays[name] = array[tuple(part if dim == time else slice(None) for dim in array.sizes)]
        runs = {dim: sizes[dim] for dim in over if dim != time}
        if roles.group is None and math.prod(runs.values()) > 1:
            arrays[TRAJECTORY] = Array.of(np.arange(math.prod(runs.values())).reshape(*runs.values()), tuple(runs))
            roles = roles.model_copy(update={"group": TRAJECTORY})

    counts = {dim: sizes[dim] for dim in over}
    is_shared = {name for name in roles.coords if not set(arrays[name].sizes) & set(over)}
    stacked = {name: _over_samples(array, counts) for name, array in arrays.items() if name not in is_shared}
    return contents.adding(stacked, tags=tuple(tags)), roles


def _over_samples(array: Array, counts: dict[str, int]) -> Array:
    """Reads only the box of the array that holds the samples asked for."""
    rest = {dim: n for dim, n in array.sizes.items() if dim not in counts}
    shape = (math.prod(counts.values()), *rest.values())

    def read(index: Index) -> np.ndarray:
        rows = np.asarray(range(shape[0])[index[0] if index else slice(None)])
        places = dict(zip(counts, np.unravel_index(rows.ravel(), tuple(counts.values())), strict=True))
        box = [
            slice(int(places[d].min()), int(places[d].max()) + 1) if d in counts else slice(None) for d in array.sizes
        ]
        own = [dim for dim in counts if dim in array.sizes]
        values = array[tuple(box)].read(()).transpose([list(array.sizes).index(dim) for dim in (*own, *rest)])
        picked = values[None][(np.zeros(rows.size, dtype=int), *(places[dim] - places[dim].min() for dim in own))]
        return picked[(slice(None) if rows.ndim else 0, *index[1:])]

    return derived_from(array, shape, array.dtype, read, (SAMPLE, *rest))
