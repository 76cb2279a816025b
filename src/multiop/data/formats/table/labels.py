"""Columns of numbers as labels, where `1.1` and `1.10` differ. Their cells are read again only if that is asked for."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from multiop.data.contents import CELLS, Array, Contents
from multiop.data.schema.checks import as_text
from multiop.errors import MultiopWarning, warn

# A program chose these spellings, so `2.0`, `2.000000` and `2e+00` are all the label `2`.
FORMATTED = re.compile(r"[+-]?\d*(?:\.0*|\.\d{4,}|\.?\d*[eE][+-]\d+)")


class _WithCells(Mapping[str, Any]):
    """A column's attributes, among which its cells are computed on demand. Listing the attributes omits them."""

    def __init__(self, attributes: Mapping[str, Any], cells: Callable[[], np.ndarray]) -> None:
        self._attributes = attributes
        self._cells = cells

    def __getitem__(self, key: str) -> Any:
        return self._cells() if key == CELLS else self._attributes[key]

    def __contains__(self, key: object) -> bool:
        return key == CELLS or key in self._attributes

    def __iter__(self) -> Iterator[str]:
        return iter(self._attributes)

    def __len__(self) -> int:
        return len(self._attributes)


def with_cells_on_demand(contents: Contents, read_with_cells: Callable[[], Contents]) -> Contents:
    """Let each column of numbers give its cells as they were written, by calling `read_with_cells` when asked."""

    def cells_of(name: str) -> np.ndarray:
        with warnings.catch_warnings():
            # The first reading gave these warnings already.
            warnings.simplefilter("ignore", MultiopWarning)
            column = read_with_cells()[name]
        return _labels(name, column) if CELLS in column.attributes else column.read(())

    columns = {
        name: replace(array, attributes=_WithCells(array.attributes, partial(cells_of, name)))
        for name, array in contents.arrays.items()
        if len(array.shape) == 1 and array.dtype.kind in "iuf" and CELLS not in array.attributes
    }
    return contents.adding(columns)


def _labels(name: str, column: Array) -> np.ndarray:
    cells, firsts, codes = np.unique(column.attributes[CELLS], return_index=True, return_inverse=True)
    numbers = as_text(column.read(())[firsts])
    labels = [number if FORMATTED.fullmatch(cell) else cell for cell, number in zip(cells, numbers, strict=True)]
    spelling: dict[str, str] = {}
    for cell, label in zip(cells, labels, strict=True):
        if spelling.setdefault(label, cell) != cell:
            warn(f"'{spelling[label]}' and '{cell}' in the column '{name}' are one label. If they differ, rename one.")
            break
    return np.array(labels, dtype=str)[codes]
