"""Long data, with a row for each point, grouped into samples."""

import math
import re
from dataclasses import replace

import numpy as np

from multiop.data.arrays.labels import letter_case_warning
from multiop.data.arrays.views import replace_values
from multiop.data.contents import Array, Contents, check_fits
from multiop.data.schema import checks
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import ParsedRoles
from multiop.errors import MultiopError, argument, in_callers_terms, listing, warn

POINT = "point"
# Samples share one set of points, with gaps masked, if that set is at most this much larger than theirs.
MOST_GAPS = 1.25
FEWEST_IN_A_COLUMN = 4
RUN_HEADING = re.compile(r"(?:sample|run|case)(?:[ _]?(?:id|no\.?|number))?|id", re.IGNORECASE)


def run_column(contents: Contents) -> str | None:
    """Find the column that only numbers a table's samples, and so is no parameter."""
    if not contents.is_table:
        return None
    columns = [name for name, array in contents.arrays.items() if len(array.shape) == 1 and array.dims is None]
    if SAMPLE in columns:
        return SAMPLE
    candidates = [name for name in columns if RUN_HEADING.fullmatch(name) and contents[name].dtype.kind in "iu"]
    return candidates[0] if candidates and len(columns) > 2 else None


def is_long_table(contents: Contents, roles: ParsedRoles) -> bool:
    """Return whether the variables are the columns of a long table, in which each row is one point."""
    if not roles.names("coord"):
        return False
    if any(dims is not None or name not in contents.arrays for _, name, dims in roles.entries):
        return False
    arrays = [contents[name] for name in roles.names() if contents[name].shape]
    is_aligned = len({array.shape[0] for array in arrays}) == 1 and all(len(array.shape) <= 2 for array in arrays)
    is_unnamed = all(array.dims is None for array in arrays) or contents.is_table
    outputs = roles.names("output")
    if not outputs:
        return is_aligned and is_unnamed and (contents.is_table or contents.convention is not None)
    return is_aligned and is_unnamed and all(contents[name].shape[1:] in ((), (1,)) for name in outputs)


def number_rows(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows in order of appearance, and give the first row of each."""
    # Adding zero makes -0.0 the same bytes as 0.0.
    columns = [column + 0.0 if column.dtype.kind == "f" else column for column in columns]
    count = len(columns[0])
    changes = np.zeros(count, dtype=bool)
    changes[0] = True
    for column in columns:
        changes[1:] |= (column[1:] != column[:-1]).reshape(count - 1, column[0].size).any(axis=1)
    # Only the first row of each run of equal rows is looked up.
    starts = np.flatnonzero(changes)
    seen: dict[tuple[bytes, ...], int] = {}
    runs = np.array([seen.setdefault(tuple(c[row : row + 1].tobytes() for c in columns), len(seen)) for row in starts])
    return runs[changes.cumsum() - 1], starts[np.unique(runs, return_index=True)[1]]


def _as_numbers(name: str, values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind == "c" else checks.as_numbers(name, values)


def group_rows(
    contents: Contents, roles: ParsedRoles, sample_id: str | None, per_sample_points: bool | None
) -> Contents:
    """Group rows into samples by the column `sample_id`, or else by the variables that are fixed within one.

    With `per_sample_points`, each sample keeps its points, padded with NaN to the longest. Without, all share one
    grid or mesh. None lets the data decide.
    """
    inputs, params, coords = roles.names("input"), roles.names("param"), roles.names("coord")
    columns = _load_columns(contents, roles)
    fixed = [n for n in columns if n in params or n == roles.group or (n in inputs and columns[n].ndim > 1)]
    varying = [name for name in roles.names("input", "output") if name in columns and name not in fixed]
    if sample_id is not None:
        ids = contents.load(sample_id)
        keys = [checks.as_text(ids) if ids.dtype == object else ids]
    else:
        keys = [columns[name] for name in fixed] or [np.zeros(len(columns[coords[0]]))]
    samples, firsts = number_rows(keys)
    for name, key in zip([sample_id] if sample_id else fixed, keys, strict=False):
        if key.dtype.kind == "U" and (message := letter_case_warning(name, np.unique(key[firsts]).tolist())):
            warn(message)
    arrays = {}
    for name in fixed:
        values = columns[name][firsts]
        differs = (columns[name] != values[samples]).reshape(len(samples), -1).any(axis=1)
        if differs.any():
            fix = in_callers_terms(command="make it an --input or a --coord", python="name it in inputs= or coords=")
            raise MultiopError(
                f"'{name}' changes within one '{sample_id}', at data row {differs.argmax() + 1} of "
                f"{contents.origin}. If it varies from point to point, {fix}."
            )
        arrays[name] = Array.of(values, (SAMPLE, f"{name}_entry")[: values.ndim])

    tags = [name for name in fixed if columns[name].ndim == 1]
    if sample_id is not None and sample_id != SAMPLE:
        arrays[sample_id] = Array.of(keys[0][firsts].ravel(), (SAMPLE,))
        tags = [sample_id]
    elif sample_id is not None and not np.array_equal(keys[0][firsts], np.arange(len(firsts))):
        # Results number their samples from 0 under the name `sample`, so other numbers need another name.
        arrays["sample_id"] = Array.of(keys[0][firsts].ravel(), (SAMPLE,))
        tags = ["sample_id", *tags]

    positions = np.column_stack([columns[name] for name in coords])
    points, slots = np.unique(positions, axis=0, return_inverse=True)
    slots = slots.ravel()
    has_repeats = len(np.unique(samples * len(points) + slots)) < len(samples)
    if has_repeats and sample_id is None and (set(varying) & set(inputs) or per_sample_points is False):
        raise MultiopError(
            f"Rows of {contents.origin} with equal parameters repeat the same {listing(coords)}, so they are "
            f"several samples. Name the column that tells them apart with {argument('sample_id')}, or for a trained "
            "model call it 'sample'. Average repeated readings of one sample."
        )
    if per_sample_points is None:
        per_sample_points = has_repeats or len(points) * len(firsts) > MOST_GAPS * len(samples)
    if per_sample_points:
        order = _node_order(samples, positions)
        slots[order] = np.arange(len(order)) - np.searchsorted(samples[order], samples[order])
        grid = {POINT: int(slots.max()) + 1}
        varying += coords
    else:
        grid, shared = _shared_points(points, {name: columns[name] for name in coords})
        arrays |= shared
    for name in varying:
        values = _as_numbers(name, columns[name])
        shape = (len(firsts), math.prod(grid.values()), *values.shape[1:])
        check_fits(f"'{name}', padded to its longest sample,", 8 * math.prod(shape))
        padded = np.full(shape, np.nan, values.dtype)
        padded[samples, slots] = values
        dims = (SAMPLE, *grid, f"{name}_component")[: len(grid) + values.ndim]
        arrays[name] = Array.of(padded.reshape(len(firsts), *grid.values(), *values.shape[1:]), dims)
    stored = {name: contents[sample_id or name] if name == "sample_id" else contents[name] for name in arrays}
    arrays = {name: replace_values(stored[name], array.read(()), array.dims) for name, array in arrays.items()}
    # A column that numbers the points would pass for the coordinate of their dimension.
    others = {name: array for name, array in contents.arrays.items() if name != POINT or name in columns}
    return replace(contents, arrays=others | arrays, tags=tuple(tags))


def _load_columns(contents: Contents, roles: ParsedRoles) -> dict[str, np.ndarray]:
    """Read the columns that have roles, and the group. Only outputs may have missing values."""
    names = [name for name in (*roles.names(), roles.group) if name is not None and contents[name].shape]
    columns = {name: contents.load(name) for name in names}
    columns = {name: values[:, 0] if values.shape[1:] == (1,) else values for name, values in columns.items()}
    outputs = roles.names("output")
    for name in (*roles.names("coord"), *outputs):
        columns[name] = _as_numbers(name, columns[name])
    for name, values in columns.items():
        if name not in outputs and values.dtype.kind == "f" and not np.isfinite(values).all():
            row = np.argwhere(~np.isfinite(values))[0, 0]
            raise MultiopError(
                f"'{name}' is missing or infinite in data row {row + 1} of {contents.origin}. "
                "Fill it in, or remove the row."
            )
    return columns


def _node_order(samples: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the order of rows most likely to number one deforming mesh alike in every sample.

    That is the file's order, unless the nodes stand in columns, which sorting numbers however they were saved.
    """
    columns = np.round(positions[:, 0] / (np.ptp(positions[:, 0]) or 1.0), 6)
    # A complex number holds each pair of a sample and a column.
    distinct = len(np.unique(samples + 1j * columns))
    is_structured = positions.shape[1] > 1 and FEWEST_IN_A_COLUMN * distinct <= len(samples)
    if not is_structured:
        return np.lexsort((samples,))
    # The last key counts most: by sample, then by column, then by the other coordinates in turn.
    return np.lexsort((*positions.T[:0:-1], columns, samples))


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
