"""Arrays made from others, which keep their units and whatever else their file declares of them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from multiop.data.contents import CELLS, Array, Index


def view_of(
    array: Array,
    shape: tuple[int, ...],
    dtype: np.dtype,
    read: Callable[[Index], np.ndarray],
    dims: tuple[str, ...] | None,
) -> Array:
    """Return an array that `read` computes from this one, with the same units and attributes."""
    attributes = {key: value for key, value in array.attributes.items() if key != CELLS}
    return replace(array, shape=shape, dtype=dtype, read=read, dims=dims, attributes=attributes)


def replace_values(array: Array, values: np.ndarray, dims: tuple[str, ...] | None) -> Array:
    """Return the same variable with other values."""
    return view_of(array, values.shape, values.dtype, Array.of(values).read, dims)


def map_values(array: Array, change: Callable[[np.ndarray], np.ndarray], dtype: np.dtype) -> Array:
    """Return a view in which each value is changed as it is read."""
    return view_of(array, array.shape, dtype, lambda index: change(array.read(index)), array.dims)


def scatter_along(array: Array, dim: str, places: np.ndarray, length: int) -> Array:
    """Return a view in which entry i along `dim` stands at `places[i]`. Places left empty are NaN."""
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

    return view_of(array, shape, dtype, read, array.dims)
