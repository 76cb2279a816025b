"""What a file holds, before any roles are given: named arrays that load on demand."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from multiop.data.roles import Roles
from multiop.errors import MultiopError, unknown

Index = tuple[int | slice, ...]


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], np.ndarray]
    dims: tuple[str, ...] | None = None
    """None where the format has no names for axes."""
    units: str | None = None

    @classmethod
    def of(cls, values: np.ndarray, dims: tuple[str, ...] | None = None, units: str | None = None) -> "Array":
        return cls(values.shape, values.dtype, lambda index: np.asarray(values[index]), dims, units)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Contents:
    arrays: dict[str, Array]
    origin: str = "the data"
    attributes: dict[str, Any] = field(default_factory=dict)
    roles: Roles | None = None
    """Set where the file describes itself."""

    def __getitem__(self, name: str) -> Array:
        if name not in self.arrays:
            raise unknown("variable", name, self.arrays, f" in {self.origin}")
        return self.arrays[name]

    def load(self, name: str) -> np.ndarray:
        array = self[name]
        check_fits(f"'{name}' in {self.origin}", array.size * array.dtype.itemsize)
        return array.read(())


def check_fits(what: str, size_in_bytes: int) -> None:
    """Refuse, before it is allocated, an array larger than this machine's memory."""
    if not hasattr(os, "sysconf"):
        return
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if size_in_bytes > memory:
        raise MultiopError(
            f"{what} needs {size_in_bytes / 1e9:,.1f} GB, but this machine has {memory / 1e9:.1f} GB "
            "of memory. Use fewer samples or points."
        )


def from_memory(source: xr.Dataset | Mapping[str, Any] | Contents) -> Contents:
    """Take a Dataset, or a dict of arrays, tensors, lists and DataArrays."""
    if isinstance(source, Contents):
        return source
    if not isinstance(source, Mapping):
        raise MultiopError(
            f"Expected an xarray.Dataset or a dict of arrays, but got {type(source).__name__}. "
            "To open a file, use multiop.read."
        )
    items: dict[Any, Any] = dict(source.variables if isinstance(source, xr.Dataset) else source)
    for value in list(items.values()):
        if isinstance(value, xr.DataArray):
            items = {**value.coords, **items}
    return Contents({str(name): _array(str(name), value) for name, value in items.items()})


def _array(name: str, value: Any) -> Array:
    if isinstance(value, xr.DataArray | xr.Variable):
        units = value.attrs.get("units")
        return Array(
            value.shape,
            value.dtype if isinstance(value.dtype, np.dtype) else np.dtype(object),
            lambda index: np.asarray(value[index].values),
            tuple(map(str, value.dims)),
            None if units is None else str(units),
        )
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    if np.ma.isMaskedArray(value):
        value = value.astype(np.float64).filled(np.nan)
    try:
        return Array.of(np.asarray(value))
    except ValueError as error:
        raise MultiopError(f"The rows of '{name}' differ in length. Pad them with NaN.") from error
