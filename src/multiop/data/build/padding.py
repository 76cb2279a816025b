"""Histories of different lengths, held in one array with NaN after each one's end."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from multiop.data.contents import Array, Contents, check_fits
from multiop.data.geometry.per_operator import with_operator_differences
from multiop.data.schema.description import SAMPLE, Description
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError

CELL = re.compile(r"(.+)\[(\d+)\]")


def with_cells_padded(contents: Contents, names: Collection[str] | None, time: str | None) -> Contents:
    """Stack the cells `u[0]`, `u[1]`, … as `u`, if they differ only in the length of one axis.

    Only these `names` are stacked, or all for None. With `time`, that axis is given this name.
    """
    families: dict[str, dict[int, str]] = {}
    for key in contents.arrays:
        if (cell := CELL.fullmatch(key)) and cell[1] not in contents.arrays and (names is None or cell[1] in names):
            families.setdefault(cell[1], {})[int(cell[2])] = key
    stacked = {}
    for name, keys in families.items():
        cells = [contents[keys[number]] for number in sorted(keys)]
        if sorted(keys) == list(range(len(keys))) and (array := _padded(name, cells, time)) is not None:
            stacked[name] = array
    return contents.adding(stacked) if stacked else contents


def _padded(name: str, cells: list[Array], time: str | None) -> Array | None:
    if len({len(cell.shape) for cell in cells}) > 1 or any(cell.dtype.kind not in "biuf" for cell in cells):
        return None
    shapes = np.array([cell.shape for cell in cells], dtype=int)
    ragged = np.flatnonzero((shapes != shapes[0]).any(axis=0))
    if len(ragged) != 1:
        return None
    longest = shapes.max(axis=0)
    check_fits(f"'{name}', padded to its longest cell,", 8 * len(cells) * int(longest.prod()))
    values = np.full((len(cells), *longest), np.nan)
    for row, cell in zip(values, cells, strict=True):
        row[tuple(map(slice, cell.shape))] = cell.read(())
    axes = [axis for axis, n in enumerate(longest) if n > 1 or axis == ragged[0]]
    values = values.reshape(len(cells), *longest[axes])
    if time is None:
        return Array.of(values)
    return Array.of(values, (SAMPLE, *(time if axis == ragged[0] else f"{name}_{axis}" for axis in axes)))


def with_differences_or_padding(
    layout: Layout, arrays: Mapping[str, np.ndarray], has_failed: np.ndarray, *, allows_padding: bool
) -> Description:
    """Check the gaps in inputs as for any data, and accept those that only pad histories of different lengths."""
    try:
        return with_operator_differences(layout, arrays, has_failed)
    except MultiopError:
        description = layout.description
        dims = [dim for output in description.outputs[:1] for dim in output.dims] if allows_padding else []
        padded = next((dim for dim in dims if _is_padded(description, arrays, dim, ~has_failed)), None)
        if padded is None:
            raise
        return description.model_copy(update={"padded": padded})


def _is_padded(description: Description, arrays: Mapping[str, np.ndarray], dim: str, rows: np.ndarray) -> bool:
    """Tell whether the inputs and outputs of each sample end together along `dim`, and the inputs lack nothing else."""
    lengths = None
    for variable in description.with_role("input", "param", "output"):
        if variable.categories:
            continue
        missing = np.isnan(arrays[variable.name][rows])
        if dim not in variable.dims:
            if variable.role != "output" and (missing != missing[:1]).any():
                return False
            continue
        missing = np.moveaxis(missing, variable.dims.index(dim) + 1, 1)
        has_values = ~missing.reshape(*missing.shape[:2], -1).all(axis=2)
        if lengths is None and variable.role != "output":
            lengths = has_values.sum(axis=1)
        if lengths is None:
            return False
        is_within = np.arange(has_values.shape[1]) < lengths[:, None]
        if (has_values & ~is_within if variable.role == "output" else has_values != is_within).any():
            return False
    return lengths is not None and bool(np.ptp(lengths))
