"""Arrays made from others, which keep their units and whatever else their file declares of them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from multiop.data.contents import CELLS, Array, Index


def derived_from(
    array: Array,
    shape: tuple[int, ...],
    dtype: np.dtype,
    read: Callable[[Index], np.ndarray],
    dims: tuple[str, ...] | None,
) -> Array:
    attributes = {key: value for key, value in array.attributes.items() if key != CELLS}
    return replace(array, shape=shape, dtype=dtype, read=read, dims=dims, attributes=attributes)


def holding(array: Array, values: np.ndarray, dims: tuple[str, ...] | None) -> Array:
    """The same variable with other values."""
    return derived_from(array, values.shape, values.dtype, Array.of(values).read, dims)


def mapped(array: Array, change: Callable[[np.ndarray], np.ndarray], dtype: np.dtype) -> Array:
    """A view in which each value is changed as it is read."""
    return derived_from(array, array.shape, dtype, lambda index: change(array.read(index)), array.dims)


def placed_along(array: Array, dim: str, places: np.ndarray, length: int) -> Array:
    """A view in which entry i along `dim` stands at `places[i]`. Places that nothing fills are NaN."""
    axis = list(array.sizes).index(dim)
    shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
    has_gaps = len(places) < length
    dtype = np.result_type(array.dtype, np.float32) if has_gaps else array.dtype
    sources = np.zeros(length, dtype=int)
    sources[places] = np.arange(len(places))
    is_gap = np.ones(length, dtype=bool)
    is_gap[places] = False

    def read(index: Index) -> np.ndarray:
        before, rest = index[:axis], index[axis:]
        kept = sum(isinstance(pick, slice) for pick in before) + axis - len(before)
        values = array.read(before).take(sources, kept)
        if has_gaps:
            values = values.astype(dtype, copy=False)
            np.moveaxis(values, kept, 0)[is_gap] = np.nan
        within: Index = (slice(None),) * kept + rest
        return np.asarray(values[within])

    return derived_from(array, shape, dtype, read, array.dims)
