"""Long data, with a row for each point, grouped into samples."""

import math
from dataclasses import replace

import numpy as np

from multiop.data.build.labels import doubt_of_spellings
from multiop.data.build.views import holding
from multiop.data.contents import Array, Contents, check_fits
from multiop.data.schema import checks as checks
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import Roles
from multiop.errors import MultiopError, listing, warn

POINT = "point"
# Samples share one set of points, with gaps masked, if that set is at most this much larger than theirs.
MOST_GAPS = 1.25
FEWEST_IN_A_COLUMN = 4


def is_by_rows(contents: Contents, recipe: ReadSpec) -> bool:
    roles = recipe.roles
    if not roles.coords or not set(roles.specs) <= set(contents.arrays):
        return False
    arrays = [contents[name] for name in roles.specs if contents[name].shape]
    is_aligned = len({array.shape[0] for array in arrays}) == 1 and all(len(array.shape) <= 2 for array in arrays)
    is_unnamed = all(array.dims is None for array in arrays) or contents.is_table
    if not roles.outputs:
        return is_aligned and is_unnamed and (contents.is_table or contents.convention is not None)
    return is_aligned and is_unnamed and all(contents[name].shape[1:] in ((), (1,)) for name in roles.outputs)


def numbered(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows in order of appearance, and give the first row of each."""
    # Adding zero makes -0.0 the same bytes as 0.0.
    columns = [column + 0.0 if column.dtype.kind == "f" else column for column in columns]
    count = len(columns[0])
    changes = np.zeros(count, dtype=bool)
    changes[0] = True
    for column in columns:
        changes[1:] |= (column[1:] != column[:-1]).reshape(count - 1, column[0].size).any(axis=1)
    starts, seen = np.flatnonzero(changes), dict[tuple[bytes, ...], int]()
    runs = np.array([seen.setdefault(tuple(c[row : row + 1].tobytes() for c in columns), len(seen)) for row in starts])
    return runs[changes.cumsum() - 1], starts[np.unique(runs, return_index=True)[1]]


def _as_numbers(name: str, values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind == "c" else checks.as_numbers(name, values)


def grouped(contents: Contents, recipe: ReadSpec, own_points: bool | None) -> tuple[Contents, Roles]:
    roles = recipe.roles
    names = [name for name in (*roles.specs, roles.group) if name is not None and contents[name].shape]
    columns = {name: contents.load(name) for name in names}
    columns = {name: values[:, 0] if values.shape[1:] == (1,) else values for name, values in columns.items()}
    for name in (*roles.coords, *roles.outputs):
        columns[name] = _as_numbers(name, columns[name])
    for name in set(columns) - set(roles.outputs):
        if columns[name].dtype.kind == "f" and not np.isfinite(columns[name]).all():
            row = np.argwhere(~np.isfinite(columns[name]))[0, 0]
            raise MultiopError(
                f"'{name}' is missing or infinite in data row {row + 1} of {contents.origin}. "
                "Fill it in, or remove the row."
            )
    fixed = [n for n in columns if n in roles.params or n == roles.group or (n in roles.inputs and columns[n].ndim > 1)]
    varying = [name for name in (*roles.inputs, *roles.outputs) if name in columns and name not in fixed]
    if recipe.sample_id is not None:
        ids = contents.load(recipe.sample_id)
        keys = [checks.as_text(ids) if ids.dtype == object else ids]
    else:
        keys = [columns[name] for name in fixed] or [np.zeros(len(columns[roles.coords[0]]))]
    samples, firsts = numbered(keys)
    for name, key in zip([recipe.sample_id] if recipe.sample_id else fixed, keys, strict=False):
        if key.dtype.kind == "U" and (doubt := doubt_of_spellings(name, np.unique(key[firsts]).tolist())):
            warn(doubt)
    arrays = {}
    for name in fixed:
        if (differs := (columns[name] != columns[name][firsts][samples]).reshape(len(samples), -1).any(axis=1)).any():
            raise MultiopError(
                f"'{name}' changes within one '{recipe.sample_id}', at data row {differs.argmax() + 1} of "
                f"{contents.origin}. If it varies from point to point, make it an --input or a --coord."
            )
        arrays[name] = Array.of(columns[name][firsts], (SAMPLE, f"{name}_entry")[: columns[name].ndim])

    tags = [name for name in fixed if columns[name].ndim == 1]
    if recipe.sample_id is not None and recipe.sample_id != SAMPLE:
        arrays[recipe.sample_id], tags = Array.of(keys[0][firsts].ravel(), (SAMPLE,)), [recipe.sample_id]
    elif recipe.sample_id is not None and not np.array_equal(keys[0][firsts], np.arange(len(firsts))):
        # Results number their samples from 0 under that name.
        arrays["sample_id"], tags = Array.of(keys[0][firsts].ravel(), (SAMPLE,)), ["sample_id", *tags]

    where = np.column_stack([columns[name] for name in roles.coords])
    points, slots = np.unique(where, axis=0, return_inverse=True)
    slots = slots.ravel()
    has_repeats = len(np.unique(samples * len(points) + slots)) < len(samples)
    if has_repeats and recipe.sample_id is None and (set(varying) & set(roles.inputs) or own_points is False):
        raise MultiopError(
            f"Rows of {contents.origin} with equal parameters repeat the same {listing(roles.coords)}, so they are "
            "several samples. Name the column that tells them apart with --sample-id, or for a trained model call it "
            "'sample'. Average repeated readings of one sample."
        )
    if own_points is None:
        own_points = has_repeats or len(points) * len(firsts) > MOST_GAPS * len(samples)
    if own_points:
        order = _node_order(samples, where)
        slots[order] = np.arange(len(order)) - np.searchsorted(samples[order], samples[order])
        grid, varying = {POINT: int(slots.max()) + 1}, [*varying, *roles.coords]
    else:
        grid, shared = _shared_points(points, {name: columns[name] for name in roles.coords})
        arrays |= shared
    for name in varying:
        values = _as_numbers(name, columns[name])
        shape = (len(firsts), math.prod(grid.values()), *values.shape[1:])
        check_fits(f"'{name}', padded to its longest sample,", 8 * math.prod(shape))
        padded = np.full(shape, np.nan, values.dtype)
        padded[samples, slots] = values
        dims = (SAMPLE, *grid, f"{name}_component")[: len(grid) + values.ndim]
        arrays[name] = Array.of(padded.reshape(len(firsts), *grid.values(), *values.shape[1:]), dims)
    stored = {name: contents[recipe.sample_id or name] if name == "sample_id" else contents[name] for name in arrays}
    arrays = {name: holding(stored[name], array.read(()), array.dims) for name, array in arrays.items()}
    # A column that numbers the points would pass for the coordinate of their dimension.
    others = {name: array for name, array in contents.arrays.items() if name != POINT or name in columns}
    return replace(contents, arrays=others | arrays, tags=tuple(tags)), roles


def _node_order(samples: np.ndarray, where: np.ndarray) -> np.ndarray:
    """The order most likely to number one deforming mesh alike in every sample.

    That is the file's own, unless the nodes stand in columns, which sorting numbers however they were saved.
    """
    columns = np.round(where[:, 0] / (np.ptp(where[:, 0]) or 1.0), 6)
    distinct = len(np.unique(samples + 1j * columns))
    is_structured = where.shape[1] > 1 and FEWEST_IN_A_COLUMN * distinct <= len(samples)
    return np.lexsort((*where.T[:0:-1], columns, samples) if is_structured else (samples,))


def _shared_points(points: np.ndarray, coords: dict[str, np.ndarray]) -> tuple[dict[str, int], dict[str, Array]]:
    """Sorted points that fill a product of their coordinates are a grid, and any others a mesh."""
    axes = [np.unique(column) for column in points.T]
    if len(axes) == len(coords) and math.prod(map(len, axes)) == len(points):
        arrays = {name: Array.of(axis, (name,)) for name, axis in zip(coords, axes, strict=True)}
        return {name: array.size for name, array in arrays.items()}, arrays
    parts = np.split(points, np.cumsum([values[0].size for values in coords.values()])[:-1], axis=1)
    return {POINT: len(points)}, {
        name: Array.of(part, (POINT, f"{name}_component")).squeezed(coords[name].ndim)
        for name, part in zip(coords, parts, strict=True)
    }
