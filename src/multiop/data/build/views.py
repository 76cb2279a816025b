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
