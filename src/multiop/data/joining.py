"""Several files as one set: more variables side by side, and more samples end to end."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from multiop.data import values as checks
from multiop.data.build.views import holding
from multiop.data.contents import Array, Contents, check_fits
from multiop.data.description import SAMPLE
from multiop.data.own_spaces import Part
from multiop.errors import MultiopError


def bundled(
    files: list[Contents], names: Collection[str], shared_names: Collection[str], *, is_strict: bool
) -> list[Contents]:
    """Files that hold different variables of the same samples become one. The nth holders of each go together.

    `shared_names` are coordinates, which any number of the files may repeat. Unless `is_strict`, a file
    may hold nothing that is needed.
    """
    holders = {name: [file for file in files if name in file.arrays] for name in names}
    holders = {name: found for name, found in holders.items() if found}
    most = max(holders, key=lambda name: (name not in shared_names, len(holders[name])), default=None)
    count = len(holders[most]) if most and most not in shared_names else 1
    repeated = {id(file) for found in holders.values() if len(found) == count > 1 for file in found}
    for name, found in holders.items():
        serves_all = len(found) == 1 and id(found[0]) not in repeated
        if len(found) != count and name not in shared_names and not serves_all:
            lacking = next(file for file in holders[most or name] if name not in file.arrays)
            raise MultiopError(
                f"{lacking.origin} has '{most}' but no '{name}', which {found[0].origin} has. Files that add "
                "samples need the same variables."
            )
    used = {id(file) for found in holders.values() for file in found}
    extras = [file for file in files if id(file) not in used]
    for file in extras:
        if (
            is_strict
            and holders
            and any(len(array.shape) > 1 and min(array.shape) > 3 for array in file.arrays.values())
        ):
            raise MultiopError(
                f"{file.origin} has none of the variables that were named, such as '{most}'. Leave it out."
            )
    _check_numbers_agree([found for found in holders.values() if len(found) == count > 1])
    return [_merged([*extras, *(found[min(i, len(found) - 1)] for found in holders.values())]) for i in range(count)]


def _check_numbers_agree(series: list[list[Contents]]) -> None:
    """in_2 must not be paired with out_3 because a file is missing from each series."""
    numbers = [[re.findall(r"\d+", file.origin.rpartition(".")[0])[-1:] for file in files] for files in series]
    for files, own in zip(series[1:], numbers[1:], strict=True):
        if any(a and a == b for a, b in zip(numbers[0], own, strict=True)) and len({*map(tuple, own)}) > 1:
            for first, file, a, b in zip(series[0], files, numbers[0], own, strict=True):
                if a != b:
                    raise MultiopError(f"{first.origin} would be paired with {file.origin}. Look for missing files.")


def _merged(files: list[Contents]) -> Contents:
    files = list({id(file): file for file in files}.values())
    arrays: dict[str, Array] = {}
    for file in files:
        for name, array in file.arrays.items():
            if name in arrays and array.dims == arrays[name].dims == (name,):
                _check_same(name, arrays[name].read(()), array.read(()), files[0], file)
            arrays[name] = array
    origin = " and ".join(file.origin for file in files)
    return replace(files[-1], arrays=arrays, origin=origin)


def _check_same(name: str, first: np.ndarray, other: np.ndarray, first_file: Contents, file: Contents) -> None:
    first, other = np.squeeze(first), np.squeeze(other)
    if first.shape != other.shape or not (
        np.allclose(first, other, rtol=1e-6, atol=0)
        if first.dtype.kind == other.dtype.kind == "f"
        else np.array_equal(first, other)
    ):
        raise MultiopError(
            f"The coordinate '{name}' differs between {first_file.origin} and {file.origin}. Files that are read "
            "together need the same points: interpolate them first, with xarray. If each file is one sample on its own "
            f"mesh, name the dimensions of the outputs and of '{name}', as in {name}:node,xy. If each is another "
            "operator, give each a label."
        )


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
    for name in (shared | grids - set(chosen) - padded_dims) if len(parts) > 1 else ():
        expected = first.load(name)
        for (file, _), picks in zip(parts[1:], rows[1:], strict=True):
            if len(picks):
                _check_same(name, expected, file.load(name), first, file)
    for name in chosen.keys() - shared:
        arrays[name] = _concatenated(name, parts, rows, padded_dims)
    for name in set(coords) - shared - set(own_points):
        values, dims = arrays[name].read(()), arrays[name].dims or ()
        one = values.take([0], dims.index(SAMPLE))
        if values.size > one.size and (values == one).all():
            arrays[name] = arrays[name][tuple(0 if dim == SAMPLE else slice(None) for dim in dims)]
    origin = first.origin if len(parts) == 1 else f"{first.origin} and the {len(parts) - 1} after it"
    return first.adding({name: chosen[name] for name in shared} | arrays, origin=origin, roles=None)


def _concatenated(name: str, parts: list[Part], rows: list[np.ndarray], padded_dims: set[str]) -> Array:
    first = parts[0][1][name]
    dims = first.dims if first.dims and SAMPLE in first.dims else (SAMPLE, *(first.dims or ()))
    sizes = first.sizes
    for file, chosen in parts:
        own = chosen[name].sizes
        if own.keys() - {SAMPLE} != sizes.keys() - {SAMPLE} or any(
            own[d] != sizes[d] for d in own.keys() - padded_dims - {SAMPLE}
        ):
            raise MultiopError(
                f"'{name}' has the shape {first.shape} in {parts[0][0].origin} but {chosen[name].shape} in "
                f"{file.origin}. Files may differ only in their number of samples."
            )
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
