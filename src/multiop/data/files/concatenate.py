"""The samples of several files, end to end."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from multiop.data.align.between_files import Part
from multiop.data.align.points import PointSet
from multiop.data.build.views import holding
from multiop.data.contents import Array, Contents, check_fits
from multiop.data.files.side_by_side import different_points
from multiop.data.schema import checks as checks
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError


def sample_count(part: Part) -> int:
    return max((array.sizes.get(SAMPLE, 1) for array in part[1].values()), default=1)


def joined(parts: list[Part], rows: list[np.ndarray], coords: Collection[str], own_points: Collection[str]) -> Contents:
    """The chosen rows of each part, end to end. Only those rows are read.

    A coordinate that is equal in all of them becomes shared, unless it is among `own_points`.
    """
    (first, chosen), arrays = parts[0], {}
    padded_dims = {d for name in coords if SAMPLE in (dims := chosen[name].dims or ()) for d in dims}
    grids = {dim for array in chosen.values() for dim in array.dims or () if dim in first.arrays and dim != SAMPLE}
    shared = {name for name in coords if SAMPLE not in (chosen[name].dims or ())}
    used = [parts[0], *(part for part, picks in zip(parts[1:], rows[1:], strict=True) if len(picks))]
    for name in (shared | grids - set(chosen) - padded_dims) if len(used) > 1 else ():
        _check_same_points(name, used)
    for name in chosen.keys() - shared:
        arrays[name] = _concatenated(name, parts, rows, padded_dims)
    for name in set(coords) - shared - set(own_points):
        values, dims = arrays[name].read(()), arrays[name].dims or ()
        one = values.take([0], dims.index(SAMPLE))
        if values.size > one.size and (values == one).all():
            arrays[name] = arrays[name][tuple(0 if dim == SAMPLE else slice(None) for dim in dims)]
    origin = first.origin if len(parts) == 1 else f"{first.origin} and the {len(parts) - 1} after it"
    return first.adding({name: chosen[name] for name in shared} | arrays, origin=origin, roles=None)


def _check_same_points(name: str, parts: list[Part]) -> None:
    def points(part: Part) -> np.ndarray:
        """A mesh has its components last, and a curved grid lists its points."""
        values = np.squeeze(part[1][name].read(()) if name in part[1] else part[0].load(name))
        is_mesh = values.ndim == 2 and min(values.shape) <= 3
        return (values if values.shape[0] > 3 else values.T) if is_mesh else values.ravel()

    expected = PointSet(points(parts[0]))
    # Files that were aligned hold one and the same array.
    arrays = [chosen[name] if name in chosen else file[name] for file, chosen in parts]
    for part, array in zip(parts, arrays, strict=True):
        if array is not arrays[0] and not expected.is_same(points(part)):
            raise different_points(name, parts[0][0], part[0])


def _different_shapes(name: str, parts: list[Part], padded_dims: set[str]) -> MultiopError:
    """Names the file that is unlike most."""
    shapes = [
        tuple(sorted((dim, 0 if dim in padded_dims else n) for dim, n in chosen[name].sizes.items() if dim != SAMPLE))
        for _, chosen in parts
    ]
    usual = Counter(shapes).most_common(1)[0][0]
    usual_file, usual_arrays = parts[shapes.index(usual)]
    odd_file, odd_arrays = next(part for part, shape in zip(parts, shapes, strict=True) if shape != usual)
    return MultiopError(
        f"'{name}' has the shape {usual_arrays[name].shape} in {usual_file.origin} but {odd_arrays[name].shape} in "
        f"{odd_file.origin}. Files may differ only in their number of samples. If a run stopped early, leave it out, "
        "or name the coordinate that says which of its values are missing."
    )


def _concatenated(name: str, parts: list[Part], rows: list[np.ndarray], padded_dims: set[str]) -> Array:
    first = parts[0][1][name]
    dims = first.dims if first.dims and SAMPLE in first.dims else (SAMPLE, *(first.dims or ()))
    sizes = first.sizes
    for _, chosen in parts:
        own = chosen[name].sizes
        if own.keys() - {SAMPLE} != sizes.keys() - {SAMPLE} or any(
            own[d] != sizes[d] for d in own.keys() - padded_dims - {SAMPLE}
        ):
            raise _different_shapes(name, parts, padded_dims)
        sizes = {dim: max(n, own.get(dim, 0)) for dim, n in sizes.items()}
    rest = [dim for dim in dims if dim != SAMPLE]
    shape = (sum(map(len, rows)), *(sizes[dim] for dim in rest))
    check_fits(f"'{name}'", int(np.prod(shape, dtype=float)) * min(first.dtype.itemsize, 8))

    blocks = (
        _rows_of(file, name, chosen[name], picks, rest)
        for (file, chosen), picks in zip(parts, rows, strict=True)
        if len(picks)
    )
    if len(parts) == 1:
        values = next(blocks)
    elif any(chosen[name].dtype.kind in "USO" for _, chosen in parts):
        values = np.concatenate([checks.as_text(block) for block in blocks])
    else:
        dtype = np.result_type(*{chosen[name].dtype for _, chosen in parts})
        values = (
            np.full(shape, np.nan, np.result_type(dtype, np.float32))
            if padded_dims & set(rest)
            else np.empty(shape, dtype)
        )
        start = 0
        for block in blocks:
            values[(slice(start, start + len(block)), *map(slice, block.shape[1:]))] = block
            start += len(block)
    return holding(first, np.moveaxis(values, 0, dims.index(SAMPLE)), dims)


def _rows_of(file: Contents, name: str, array: Array, rows: np.ndarray, rest: list[str]) -> np.ndarray:
    """Samples first. A variable with no sample axis, or a single entry on it, serves every row."""
    dims = array.dims or ()
    load: Callable[[Array], np.ndarray] = lambda view: replace(file, arrays={name: view}).load(name)  # noqa: E731
    if SAMPLE not in dims:
        values = load(array)[None].transpose(0, *(dims.index(dim) + 1 for dim in rest))
    else:
        axis = dims.index(SAMPLE)
        runs = [slice(0, 1)] if array.shape[axis] == 1 else _runs(rows)
        pieces = [load(array[(*[slice(None)] * axis, run)]) for run in runs]
        values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis)
        if len(runs) == 1 and values.shape[axis] > len(rows):
            values = values.take(rows - rows[0], axis)
        values = values.transpose(axis, *map(dims.index, rest))
    return values if len(values) == len(rows) else np.broadcast_to(values, (len(rows), *values.shape[1:]))


def _runs(rows: np.ndarray) -> list[slice]:
    """Few slices that cover ascending rows. Where the rows are dense, one slice that takes the gaps too."""
    steps = np.unique(np.diff(rows))
    if len(steps) <= 1 or 2 * len(rows) > rows[-1] - rows[0]:
        return [slice(int(rows[0]), int(rows[-1]) + 1, int(steps[0]) if len(steps) == 1 else 1)]
    return [slice(int(run[0]), int(run[-1]) + 1) for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)]
