"""MATLAB's classes as arrays, in the same way for every version of its files."""

from pathlib import Path
from typing import Any

import numpy as np

from multiop.data.contents import Array, Index
from multiop.data.formats.failures import UNREADABLE, unreadable
from multiop.data.formats.lazy_arrays import full_index, stacked

CONVERSIONS = {
    "string": "cellstr",
    "categorical": "cellstr",
    "datetime": "posixtime",
    "duration": "seconds",
    "table": "table2array or writetable",
    "timetable": "table2array or writetimetable",
}


def from_values(values: np.ndarray) -> Array:
    # MATLAB pads the rows of a char matrix with spaces.
    return Array.of(np.strings.rstrip(values) if values.dtype.kind == "U" else values)


def from_object(name: str, class_name: str, path: Path) -> Array:
    """An object is stored as a handle to MATLAB's private data, which looks like a few large integers."""
    conversion = f" with {CONVERSIONS[class_name]}" if class_name in CONVERSIONS else " to numbers or a cell of text"
    return unreadable(
        f"'{name}' in '{path}' is a MATLAB {class_name}, whose storage is not documented. Convert it{conversion} in "
        "MATLAB, and save it again."
    )


def from_sparse(matrix: Any) -> Array:
    """Only the part that is sliced becomes dense."""
    rows = matrix.tocsr()

    def read(index: Index) -> np.ndarray:
        picks = [range(n)[pick] for n, pick in zip(rows.shape, full_index(index, 2), strict=True)]
        box = tuple(slice(p.start, p.stop, p.step) if isinstance(p, range) else slice(p, p + 1) for p in picks)
        return rows[box].toarray().reshape([len(pick) for pick in picks if isinstance(pick, range)])

    return Array(rows.shape, rows.dtype, read)


def from_cells(name: str, cells: list[Array | None], path: Path) -> dict[str, Array]:
    """Equal cells, or one field of a struct array, are the samples of one variable. None stands for a container."""
    if not cells:
        return {}
    arrays = [cell for cell in cells if cell is not None]
    if len(arrays) < len(cells):
        reason = f"'{name}' in '{path}' holds further cells or structs. Save what is in them as separate arrays."
        return {name: unreadable(reason)}
    if all(UNREADABLE in cell.attributes for cell in arrays):
        return {name: arrays[0]}
    if len({(cell.shape, cell.dtype.kind == "U") for cell in arrays}) == 1:
        return {name: stacked(arrays)}
    return {f"{name}[{number}]": cell for number, cell in enumerate(arrays)}
