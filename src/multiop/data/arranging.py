"""Making one sample axis where a file has several, or none."""

from dataclasses import replace

import numpy as np
import xarray as xr

from multiop.data.contents import Array, Contents, Index, check_fits
from multiop.data.deriving import explicit
from multiop.data.description import SAMPLE
from multiop.data.naming import with_dims
from multiop.data.recipe import Recipe
from multiop.data.roles import Roles, split_spec
from multiop.data.rows import POINT, grouped, is_by_rows
from multiop.errors import MultiopError, listing, unknown

TRAJECTORY = "trajectory"


def arranged(contents: Contents, recipe: Recipe, own_points: bool | None = None) -> tuple[Contents, Roles]:
    """`own_points` says whether rows must become samples with their own points. By default the data decides."""
    roles = recipe.roles
    if not (recipe.one_sample_per_file or recipe.sample_dims or recipe.pairs):
        if is_by_rows(contents, recipe):
            contents, roles = grouped(contents, recipe, own_points)
            return contents, explicit(contents, roles)
        return contents, roles
    named = {}
    for spec in roles.specs:
        name, dims = split_spec(spec, contents.arrays)
        named[name] = contents[name] if dims is None else with_dims(name, contents[name], dims)
    contents, roles = contents.adding(named), roles.rewritten(lambda spec: split_spec(spec, named)[0])
    if recipe.sample_dims or recipe.pairs:
        contents, roles = _stacked(contents, roles, recipe)
    else:
        contents = contents.adding({name: _as_one_sample(contents, name, name in roles.coords) for name in named})
    return contents, explicit(contents, roles)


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


def _stacked(contents: Contents, roles: Roles, recipe: Recipe) -> tuple[Contents, Roles]:
    """Samples over several dimensions, and pairs of consecutive times, as one axis in row-major order."""
    variables = {}
    for name in roles.specs:
        dims = contents[name].dims
        if dims is None:
            raise MultiopError(f"'{name}' needs dims = […], because sample_dims and pairs find axes by name.")
        variables[name] = xr.Variable(dims, contents.load(name))
    sizes = {str(dim): n for variable in variables.values() for dim, n in variable.sizes.items()}
    over = list(dict.fromkeys([*[SAMPLE] * (SAMPLE in sizes), *recipe.sample_dims, *filter(None, [recipe.pairs])]))
    for dim in set(over) - set(sizes):
        raise unknown("dimension", dim, sizes, f" in {contents.origin} to take samples from")
    if roles.group in over and roles.group not in contents.arrays:
        variables[roles.group] = xr.Variable(roles.group, np.arange(sizes[roles.group]))
    elif roles.group is not None and roles.group not in variables:
        stored = contents[roles.group]
        variables[roles.group] = xr.Variable(stored.dims or over[: len(stored.shape)], contents.load(roles.group))

    if time := recipe.pairs:
        if sizes[time] < 2 or any(time not in variables[name].dims for name in roles.outputs):
            raise MultiopError(f"pairs = '{time}' needs two times or more in each of {listing(roles.outputs)}.")
        sizes[time] -= 1
        for name, variable in variables.items():
            part = slice(1, None) if name in roles.outputs else slice(-1)
            variables[name] = variable.isel({time: part}, missing_dims="ignore")
        if roles.group is None:
            runs = [sizes[dim] for dim in over if dim != time]
            variables[TRAJECTORY] = xr.Variable(
                [d for d in over if d != time], np.arange(np.prod(runs, dtype=int)).reshape(runs)
            )
            roles = roles.model_copy(update={"group": TRAJECTORY if np.prod(runs) > 1 else None})

    arrays = {}
    for name, variable in variables.items():
        rest = {str(dim): n for dim, n in variable.sizes.items() if dim not in over}
        if name in roles.coords and len(rest) == variable.ndim:
            continue
        spread = variable.set_dims({dim: sizes[dim] for dim in over} | rest)
        check_fits(f"'{name}', repeated for every sample,", spread.size * spread.dtype.itemsize)
        units = contents.arrays[name].units if name in contents.arrays else None
        arrays[name] = Array.of(spread.values.reshape(-1, *rest.values()), (SAMPLE, *rest), units)
    return contents.adding(arrays), roles
