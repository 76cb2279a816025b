"""What a file holds, before any roles are given: named arrays that load on demand."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from multiop.data.schema.checks import as_text
from multiop.data.schema.roles import Roles
from multiop.errors import MultiopError, unknown
from multiop.memory import memory_limit

Index = tuple[int | slice, ...]
CELLS = "cells as text"


@dataclass(frozen=True)
class SampleOrigin:
    """Where a sample came from. Data that was made in memory has none of these."""

    file: str | None = None
    place: int | None = None
    """Its index in the file, if that holds several samples."""
    name: str | None = None
    """Such as `case = run117`, where one column of a long table tells the samples apart."""


@dataclass(frozen=True)
class Array:
    """A variable of a file, whose shape and type are known and whose values are read on demand."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], np.ndarray]
    """Reads the values at an index, which has one entry for each leading axis. Slices never run backwards."""
    dims: tuple[str, ...] | None = None
    """The names of its axes, or None where the format has none."""
    units: str | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    is_vector: bool = False
    """Whether the file declares its channels to be the components of one vector or tensor."""

    @classmethod
    def of(cls, values: np.ndarray, dims: tuple[str, ...] | None = None, units: str | None = None) -> "Array":
        """Wrap values that are already in memory."""
        return cls(values.shape, values.dtype, lambda index: np.asarray(values[index]), dims, units)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each axis by name. It is empty where the axes have no names."""
        return dict(zip(self.dims or (), self.shape, strict=False))

    def named(self, *dims: str) -> "Array":
        """Return the same array with these names for its axes."""
        return replace(self, dims=dims)

    def __getitem__(self, index: int | slice | Index) -> "Array":
        """Return a view, without reading any values."""
        picks = _apply_index([range(n) for n in self.shape], index if isinstance(index, tuple) else (index,))
        kept = [axis for axis, pick in enumerate(picks) if isinstance(pick, range)]
        ranges = [pick for pick in picks if isinstance(pick, range)]

        def read(inner: Index) -> np.ndarray:
            narrowed = dict(zip(kept, _apply_index(ranges, inner), strict=True))
            final = [narrowed.get(axis, pick) for axis, pick in enumerate(picks)]
            return self.read(tuple(slice(p.start, p.stop, p.step) if isinstance(p, range) else p for p in final))

        dims = None if self.dims is None else tuple(self.dims[axis] for axis in kept)
        return replace(self, shape=tuple(map(len, ranges)), read=read, dims=dims)

    def squeezed(self, rank: int) -> "Array":
        """Drop axes of length 1, last first, down to `rank`: MATLAB stores a vector as (n, 1)."""
        excess = len(self.shape) - rank
        if excess <= 0 or 1 not in self.shape:
            return self
        dropped = [axis for axis, n in enumerate(self.shape) if n == 1][-excess:]
        return self[tuple(0 if axis in dropped else slice(None) for axis in range(len(self.shape)))]

    def as_labels(self) -> "Array":
        """Read the values as text. A table's column gives its cells as they were written."""
        return Array.of(as_text(self.attributes[CELLS] if CELLS in self.attributes else self.read(())), self.dims)


def _apply_index(ranges: list[range], index: Index) -> list[int | range]:
    padded = (*index, *[slice(None)] * (len(ranges) - len(index)))
    return [whole[pick] for whole, pick in zip(ranges, padded, strict=True)]


@dataclass(frozen=True)
class Contents:
    """The arrays and attributes of a file, or of a dict, by name. `origin` names it in messages."""

    arrays: dict[str, Array]
    origin: str = "the data"
    attributes: dict[str, Any] = field(default_factory=dict)
    roles: Roles | None = None
    """The roles that the file states, if it describes itself or follows a known `convention`."""
    convention: str | None = None
    is_table: bool = False
    tags: tuple[str, ...] = ()
    """Variables that tell the samples apart, which are written beside their predictions."""

    def __getitem__(self, name: str) -> Array:
        if name not in self.arrays:
            raise unknown("variable", name, self.arrays, f" in {self.origin}")
        return self.arrays[name]

    def adding(self, arrays: Mapping[str, Array], **changes: Any) -> "Contents":
        """Return a copy with these arrays added or replaced, and with any other fields changed."""
        return replace(self, arrays={**self.arrays, **arrays}, **changes)

    def load(self, name: str) -> np.ndarray:
        """Read all of a variable's values, unless they would not fit in memory."""
        array = self[name]
        check_fits(f"'{name}' in {self.origin}", array.size * array.dtype.itemsize)
        return array.read(())


Part = tuple[Contents, dict[str, Array]]
"""One of several files, and its variables that have roles, with every axis named."""


def check_fits(what: str, size_in_bytes: int, fix: str = "Use fewer samples or points.") -> None:
    """Refuse, before it is allocated, an array larger than the memory of this machine, container or job."""
    if size_in_bytes > (limit := memory_limit()):
        raise MultiopError(
            f"{what} needs {size_in_bytes / 1e9:,.1f} GB, but this machine has {limit / 1e9:.1f} GB of memory for "
            f"this process. {fix}"
        )


def from_memory(source: xr.Dataset | Mapping[str, Any] | Contents) -> Contents:
    """Wrap a Dataset, or a dict of arrays, tensors, lists and DataArrays, as if it were a file."""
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
        value = np.ma.filled(value.astype(np.float64), np.nan)
    try:
        return Array.of(np.asarray(value))
    except ValueError as error:
        raise MultiopError(f"The rows of '{name}' differ in length. Pad them with NaN.") from error
