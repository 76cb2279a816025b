"""The samples of several files, end to end."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from multiop.data.arrays.points import PointSet
from multiop.data.arrays.views import replace_values
from multiop.data.contents import Array, Contents, Part, check_fits
from multiop.data.files.side_by_side import different_points
from multiop.data.schema import checks
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError


def sample_count(part: Part) -> int:
    """Count the samples of one file, which is 1 if no variable has a sample axis."""
    return max((array.sizes.get(SAMPLE, 1) for array in part[1].values()), default=1)


def concatenate_parts(
    parts: list[Part], rows: list[np.ndarray], coords: Collection[str], per_sample_coords: Collection[str]
) -> Contents:
    """Read these rows of each part, and set them end to end.

    A coordinate that is equal in all of them becomes shared, unless it is among `per_sample_coords`.
    """
    first, variables = parts[0]
    shared = {name for name in coords if SAMPLE not in variables[name].sizes}
    padded_dims = {dim for name in coords if name not in shared for dim in variables[name].sizes}
    grids = {dim for array in variables.values() for dim in array.dims or () if dim in first.arrays and dim != SAMPLE}
    used = [parts[0], *(part for part, picks in zip(parts[1:], rows[1:], strict=True) if len(picks))]
    if len(used) > 1:
        for name in shared | (grids - set(variables) - padded_dims):
            _check_same_points(name, used)
    arrays = {}
    for name in variables.keys() - shared:
        arrays[name] = _concatenate_variable(name, parts, rows, padded_dims)
    for name in set(coords) - shared - set(per_sample_coords):
        values = arrays[name].read(())
        dims = arrays[name].dims or ()
        one = values.take([0], dims.index(SAMPLE))
        if values.size > one.size and (values == one).all():
            arrays[name] = arrays[name][tuple(0 if dim == SAMPLE else slice(None) for dim in dims)]
    origin = first.origin if len(parts) == 1 else f"{first.origin} and the {len(parts) - 1} after it"
    return first.adding({name: variables[name] for name in shared} | arrays, origin=origin, roles=None)


def _check_same_points(name: str, parts: list[Part]) -> None:
    def points(part: Part) -> np.ndarray:
        """A mesh has its components last, and a curved grid lists its points."""
        values = np.squeeze(part[1][name].read(()) if name in part[1] else part[0].load(name))
        is_mesh = values.ndim == 2 and min(values.shape) <= 3
        if not is_mesh:
            return values.ravel()
        return values if values.shape[0] > 3 else values.T

    expected = PointSet(points(parts[0]))
    # Files that were aligned hold one and the same array.
    arrays = [variables[name] if name in variables else file[name] for file, variables in parts]
    for part, array in zip(parts, arrays, strict=True):
        if array is not arrays[0] and not expected.is_same(points(part)):
            raise different_points(name, parts[0][0], part[0])


def _different_shapes(name: str, parts: list[Part], padded_dims: set[str]) -> MultiopError:
    """Make the error that names a file whose shape is unlike that of most."""
    shapes = [
        tuple(
            sorted((dim, 0 if dim in padded_dims else n) for dim, n in variables[name].sizes.items() if dim != SAMPLE)
        )
        for _, variables in parts
    ]
    usual = Counter(shapes).most_common(1)[0][0]
    usual_file, usual_arrays = parts[shapes.index(usual)]
    odd_file, odd_arrays = next(part for part, shape in zip(parts, shapes, strict=True) if shape != usual)
    return MultiopError(
        f"'{name}' has the shape {usual_arrays[name].shape} in {usual_file.origin} but {odd_arrays[name].shape} in "
        f"{odd_file.origin}. Files may differ only in their number of samples. If a run stopped early, leave it out, "
        "or name the coordinate that says which of its values are missing."
    )


def _concatenate_variable(name: str, parts: list[Part], rows: list[np.ndarray], padded_dims: set[str]) -> Array:
    first = parts[0][1][name]
    dims = first.dims if first.dims and SAMPLE in first.dims else (SAMPLE, *(first.dims or ()))
    sizes = first.sizes
    for _, variables in parts:
        file_sizes = variables[name].sizes
        if file_sizes.keys() - {SAMPLE} != sizes.keys() - {SAMPLE} or any(
            file_sizes[d] != sizes[d] for d in file_sizes.keys() - padded_dims - {SAMPLE}
        ):
            raise _different_shapes(name, parts, padded_dims)
        sizes = {dim: max(n, file_sizes.get(dim, 0)) for dim, n in sizes.items()}
    rest = [dim for dim in dims if dim != SAMPLE]
    shape = (sum(map(len, rows)), *(sizes[dim] for dim in rest))
    check_fits(f"'{name}'", int(np.prod(shape, dtype=float)) * min(first.dtype.itemsize, 8))

    blocks = (
        _rows_of(file, name, variables[name], picks, rest)
        for (file, variables), picks in zip(parts, rows, strict=True)
        if len(picks)
    )
    if len(parts) == 1:
        values = next(blocks)
    elif any(variables[name].dtype.kind in "USO" for _, variables in parts):
        values = np.concatenate([checks.as_text(block) for block in blocks])
    else:
        dtype = np.result_type(*{variables[name].dtype for _, variables in parts})
        values = (
            np.full(shape, np.nan, np.result_type(dtype, np.float32))
            if padded_dims & set(rest)
            else np.empty(shape, dtype)
        )
        start = 0
        for block in blocks:
            values[(slice(start, start + len(block)), *map(slice, block.shape[1:]))] = block
            start += len(block)
    return replace_values(first, np.moveaxis(values, 0, dims.index(SAMPLE)), dims)


def _rows_of(file: Contents, name: str, array: Array, rows: np.ndarray, rest: list[str]) -> np.ndarray:
    """Read these rows, with the samples first. A variable with no sample axis, or one entry on it, serves all."""

    def load(view: Array) -> np.ndarray:
        return replace(file, arrays={name: view}).load(name)

    dims = array.dims or ()
    if SAMPLE not in dims:
        values = load(array)[None].transpose(0, *(dims.index(dim) + 1 for dim in rest))
    else:
        axis = dims.index(SAMPLE)
        runs = [slice(0, 1)] if array.shape[axis] == 1 else _covering_slices(rows)
        pieces = [load(array[(*[slice(None)] * axis, run)]) for run in runs]
        values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis)
        if len(runs) == 1 and values.shape[axis] > len(rows):
            values = values.take(rows - rows[0], axis)
        values = values.transpose(axis, *map(dims.index, rest))
    return values if len(values) == len(rows) else np.broadcast_to(values, (len(rows), *values.shape[1:]))


def _covering_slices(rows: np.ndarray) -> list[slice]:
    """Cover ascending rows with few slices. Where the rows are dense, one slice takes the gaps too."""
    steps = np.unique(np.diff(rows))
    if len(steps) <= 1 or 2 * len(rows) > rows[-1] - rows[0]:
        return [slice(int(rows[0]), int(rows[-1]) + 1, int(steps[0]) if len(steps) == 1 else 1)]
    return [slice(int(run[0]), int(run[-1]) + 1) for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)]
