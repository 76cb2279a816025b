"""MATLAB's classes as arrays, in the same way for every version of its files."""

from pathlib import Path
from typing import Any

import numpy as np

from multiop.data.contents import Array, Index
from multiop.data.formats.failures import UNREADABLE, unreadable
from multiop.data.formats.lazy_arrays import index_ranges, stack_arrays

CONVERSIONS = {
    "string": "cellstr",
    "categorical": "cellstr",
    "datetime": "posixtime",
    "duration": "seconds",
    "table": "table2array or writetable",
    "timetable": "table2array or writetimetable",
}


def from_values(values: np.ndarray) -> Array:
    """Wrap numbers or text, without the spaces by which MATLAB pads the rows of a char matrix."""
    return Array.of(np.strings.rstrip(values) if values.dtype.kind == "U" else values)


def from_object(name: str, class_name: str, path: Path) -> Array:
    """Make an unreadable variable of an object, which is stored only as a handle to MATLAB's private data."""
    conversion = f" with {CONVERSIONS[class_name]}" if class_name in CONVERSIONS else " to numbers or a cell of text"
    return unreadable(
        f"'{name}' in '{path}' is a MATLAB {class_name}, whose storage is not documented. Convert it{conversion} in "
        "MATLAB, and save it again."
    )


def from_sparse(matrix: Any) -> Array:
    """Wrap a sparse matrix, so that only the part that is sliced becomes dense."""
    rows = matrix.tocsr()

    def read(index: Index) -> np.ndarray:
        ranges, shape = index_ranges(index, rows.shape)
        box = tuple(slice(pick.start, pick.stop, pick.step) for pick in ranges)
        return rows[box].toarray().reshape(shape)

    return Array(rows.shape, rows.dtype, read)


def from_cells(name: str, cells: list[Array | None], path: Path) -> dict[str, Array]:
    """Stack equal cells, or one field of a struct array, as the samples of one variable.

    Unequal cells become `name[0]`, `name[1]` and so on. None stands for a cell that is itself a container.
    """
    if not cells:
        return {}
    arrays = [cell for cell in cells if cell is not None]
    if len(arrays) < len(cells):
        reason = f"'{name}' in '{path}' holds further cells or structs. Save what is in them as separate arrays."
        return {name: unreadable(reason)}
    if all(UNREADABLE in cell.attributes for cell in arrays):
        return {name: arrays[0]}
    if len({(cell.shape, cell.dtype.kind == "U") for cell in arrays}) == 1:
        return {name: stack_arrays(arrays)}
    return {f"{name}[{number}]": cell for number, cell in enumerate(arrays)}
