"""Arrays that rearrange or convert other arrays, and like them read nothing until they are sliced."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from multiop.data.contents import Array, Index

COMPLEX_PARTS = {("r", "i"), ("re", "im"), ("real", "imag")}


def full_index(index: Index, rank: int) -> Index:
    """Extend an index with whole slices, until it has an entry for each of `rank` axes."""
    return (*index, *[slice(None)] * (rank - len(index)))


def index_ranges(index: Index, shape: tuple[int, ...]) -> tuple[list[range], list[int]]:
    """Return the range that an index picks on each axis, and the shape of the result, where integers drop theirs."""
    picks = [range(length)[pick] for length, pick in zip(shape, full_index(index, len(shape)), strict=True)]
    ranges = [pick if isinstance(pick, range) else range(pick, pick + 1) for pick in picks]
    return ranges, [len(pick) for pick in picks if isinstance(pick, range)]


def map_values(array: Array, convert: Callable[[np.ndarray], Any], dtype: np.dtype) -> Array:
    """Apply a function that works on each value separately."""
    return replace(array, dtype=dtype, read=lambda index: np.asarray(convert(array.read(index))))


def as_words(array: Array, encoding: str = "utf-8") -> Array:
    """Give text of any type as NumPy's, without the padding of Fortran's spaces or of what follows C's null."""

    def word(value: Any) -> str:
        text = value.partition(b"\0")[0].decode(encoding, "replace") if isinstance(value, bytes) else str(value)
        return text.rstrip(" ")

    def decode(values: np.ndarray) -> np.ndarray:
        return np.array([word(value) for value in values.flat], dtype=str).reshape(values.shape)

    return map_values(array, decode, np.dtype(str))


def holds_text(dtype: np.dtype) -> bool:
    """Tell whether a type is one of NumPy's or HDF5's strings."""
    return dtype.kind in "SUT" or h5py.check_string_dtype(dtype) is not None


def stack_arrays(parts: Sequence[Array]) -> Array:
    """Stack arrays of one shape along a new first axis."""
    dtype = np.result_type(*{part.dtype for part in parts})

    def read(index: Index) -> np.ndarray:
        selected = parts[index[0]] if index else parts
        if isinstance(selected, Array):
            return selected.read(index[1:])
        if dtype.kind == "U" and selected:  # The length of the longest text is not known until it is read.
            return np.stack([part.read(index[1:]) for part in selected])
        values = np.empty((len(selected), *parts[0][index[1:]].shape), dtype)
        for position, part in enumerate(selected):
            values[position, ...] = part.read(index[1:])
        return values

    return replace(parts[0], shape=(len(parts), *parts[0].shape), dtype=dtype, read=read, dims=None)


def pad_array(array: Array, shape: tuple[int, ...], fill: Any) -> Array:
    """Extend each axis at its end with `fill`, up to `shape`."""
    if shape == array.shape:
        return array

    def read(index: Index) -> np.ndarray:
        ranges, result_shape = index_ranges(index, shape)
        values = np.full([len(pick) for pick in ranges], fill, array.dtype)
        stored = array[tuple(slice(pick.start, pick.stop, pick.step) for pick in ranges)]
        if stored.size:
            values[tuple(map(slice, stored.shape))] = stored.read(())
        return values.reshape(result_shape)

    return replace(array, shape=shape, read=read)


def with_last_axes(array: Array, rank: int, tail: tuple[int, ...], convert: Callable[[np.ndarray], Any]) -> Array:
    """Replace the axes after the first `rank` by those of shape `tail`, which `convert` makes from them."""

    def read(index: Index) -> np.ndarray:
        values = np.asarray(convert(array.read(index[:rank])))
        return np.asarray(values[(..., *full_index(index[rank:], len(tail)))])

    return replace(array, shape=(*array.shape[:rank], *tail), read=read, dims=None)


def fields_of(name: str, array: Array) -> dict[str, Array]:
    """Split records into one array for each field, named `name/field`. Any other array stays whole.

    A type that is itself an array adds its axes, and a real part with an imaginary one is a complex number.
    """
    dtype = array.dtype
    if dtype.subdtype is not None:
        base, tail = dtype.subdtype
        expanded = with_last_axes(array, len(array.shape), tail, np.asarray)
        dims = None if array.dims is None else (*array.dims, *(f"{name}_{axis}" for axis in range(len(tail))))
        return fields_of(name, replace(expanded, dtype=base, dims=dims))
    if dtype.names is None:
        return {name: array}
    if tuple(field.lower() for field in dtype.names) in COMPLEX_PARTS and dtype[0].kind in "iuf":
        real, imaginary = dtype.names
        complex_type = np.result_type(dtype[0], dtype[1], np.complex64)
        return {name: map_values(array, lambda z: (z[real] + 1j * z[imaginary]).astype(complex_type), complex_type)}

    def field_of(field: str) -> Array:
        return map_values(array, lambda records: np.array(records[field]), dtype[field])

    arrays: dict[str, Array] = {}
    for field in dtype.names:
        arrays |= fields_of(f"{name}/{field}".lstrip("/"), field_of(field))
    return arrays
