"""The NetCDF and CF conventions for missing values, packing and text, which xarray's Zarr stores share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from multiop.data.contents import Array, Contents
from multiop.data.formats.hierarchical.groups import (
    is_coordinate_variable,
    with_group_coordinates,
    with_groups_as_samples,
)
from multiop.data.formats.lazy_arrays import as_words, fields_of, holds_text, map_values, with_last_axes
from multiop.data.formats.self_description import with_stored_description
from multiop.errors import MultiopError

PACKING = ("scale_factor", "add_offset")
# Smaller arrays of integers are read on opening, so that they stay integers if none is missing.
MOST_INTEGERS_PROBED = 2**22


def default_fill(dtype: np.dtype) -> Any:
    """Give what NetCDF leaves in cells that were never written. Bytes have no value to spare, and give None."""
    from netCDF4 import default_fillvals

    return default_fillvals.get(dtype.str[1:]) if dtype.itemsize > 1 else None


def decode_variables(stored: Contents) -> Contents:
    """Give the variables that a file's raw arrays, with their dimensions and attributes, stand for."""
    axes = {dim for array in stored.arrays.values() for dim in _axes_of_values(array)}
    arrays: dict[str, Array] = {}
    for name, array in stored.arrays.items():
        units = array.attributes.get("units")
        array = replace(array, units=None if units is None else str(units))
        if array.dtype == "S1" and array.dims and array.dims[-1] not in axes:
            array = _joined_characters(array)
        if holds_text(array.dtype):
            arrays[name] = as_words(array, str(array.attributes.get("_Encoding", "utf-8")))
        elif array.dtype.kind in "iuf":
            arrays[name] = decode_numbers(array, is_coordinate=is_coordinate_variable(name, array))
        else:
            arrays |= fields_of(name, array)
    described = with_stored_description(replace(stored, arrays=arrays))
    return with_group_coordinates(described if described.roles else with_groups_as_samples(described))


def _axes_of_values(array: Array) -> tuple[str, ...]:
    """Return the dimensions, without the last of an array of characters, which may run along its words."""
    dims = array.dims or ()
    return dims[:-1] if array.dtype == "S1" else dims


def _joined_characters(array: Array) -> Array:
    *shape, length = array.shape
    dtype = np.dtype(f"S{length}")
    words = with_last_axes(array, len(shape), (), lambda letters: np.ascontiguousarray(letters).view(dtype)[..., 0])
    return replace(words, dtype=dtype, dims=_axes_of_values(array))


def is_packed(array: Array) -> bool:
    """Tell whether the stored numbers must be scaled or shifted to give the true values."""
    return max(len(_numeric_attribute(array.attributes, key)) for key in PACKING) == 1


def decode_numbers(array: Array, *, is_coordinate: bool) -> Array:
    """Unpack the values, and mask those that are missing."""
    attributes = array.attributes
    if str(attributes.get("dtype")) == "bool":  # This is how xarray stores booleans.
        return map_values(array, lambda values: values.astype(bool), np.dtype(bool))
    stored_type = array.dtype.newbyteorder("=")
    is_unsigned = str(attributes.get("_Unsigned")).lower() == "true" and stored_type.kind == "i"
    raw_type = np.dtype(f"u{stored_type.itemsize}") if is_unsigned else stored_type
    packing = {key: attributes[key] for key in PACKING if len(_numeric_attribute(attributes, key))}
    markers = _missing_markers(attributes, stored_type).view(raw_type)
    # A coordinate has no gaps, though longitudes often run past their stated range.
    bounds = (None, None) if is_coordinate else _valid_range(attributes, stored_type, raw_type)
    bounds_unpacked = bool(packing) and _is_unpacked_range(bounds, raw_type, packing)

    def unpack(raw: np.ndarray) -> np.ndarray:
        if not packing:
            return raw.astype(np.result_type(raw_type, np.float32), copy=False)
        values = xr.decode_cf(xr.Dataset({"values": ("cell", raw.ravel(), packing)}))["values"].values
        return values.astype(np.result_type(values, np.float32), copy=False).reshape(raw.shape)

    def decode(stored: np.ndarray) -> np.ndarray:
        raw = stored.astype(stored_type, copy=False).view(raw_type)
        values = unpack(raw)
        missing = [raw == marker for marker in markers]
        for bound, is_past in zip(bounds, (np.less, np.greater), strict=True):
            if bound is not None:
                missing.append(is_past(values if bounds_unpacked else raw, bound))
        for mask in missing:
            if mask.any():
                values = np.where(mask, np.nan, values)
        return values

    floats = map_values(array, decode, unpack(np.zeros(1, raw_type)).dtype)
    if raw_type.kind == "f" or packing or "_FillValue" in attributes or "missing_value" in attributes:
        return floats
    can_be_missing = len(markers) > 0 or bounds != (None, None)
    if can_be_missing and _may_have_gaps(floats):
        return floats
    return map_values(array, lambda stored: stored.astype(stored_type, copy=False).view(raw_type), raw_type)


def _may_have_gaps(array: Array) -> bool:
    try:
        return array.size > MOST_INTEGERS_PROBED or bool(np.isnan(array.read(())).any())
    except MultiopError:  # The reason is given if the variable is ever asked for.
        return True


def _numeric_attribute(attributes: Mapping[str, Any], key: str) -> np.ndarray:
    """Give an attribute's numbers, or none if it is absent or holds text."""
    values = np.ravel(attributes.get(key, ()))
    return values if values.dtype.kind in "iuf" else np.zeros(0)


def _missing_markers(attributes: Mapping[str, Any], dtype: np.dtype) -> np.ndarray:
    """Return the stored numbers that stand for a missing value."""
    stated = [value for key in ("_FillValue", "missing_value") for value in _numeric_attribute(attributes, key)]
    # Rewriting a file with xarray declares NaN as the fill value, but keeps the default one in the cells.
    if (fill := default_fill(dtype)) is not None and (dtype.kind == "f" or "_FillValue" not in attributes):
        stated.append(fill)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array([value for value in stated if not np.isnan(value)], np.float64).astype(dtype)
    # A marker may be given as signed or unsigned, so its bits are what counts.
    span = 2 ** (8 * dtype.itemsize)
    whole = [int(value) % span for value in stated if -span // 2 <= float(value) <= span and value == int(value)]
    return np.array(whole, f"u{dtype.itemsize}").view(dtype)


def _valid_range(attributes: Mapping[str, Any], stored_type: np.dtype, raw_type: np.dtype) -> tuple[Any, Any]:
    """Return the least and the greatest valid value. Either is None if the attributes do not state it."""

    def bound(values: np.ndarray) -> Any:
        if not len(values):
            return None
        with np.errstate(over="ignore"):
            has_same_type = raw_type.kind == "f" or values.dtype.newbyteorder("=") == stored_type
            return values.astype(raw_type)[0] if has_same_type else values[0]

    if len(both := _numeric_attribute(attributes, "valid_range")) == 2:
        return bound(both[:1]), bound(both[1:])
    return bound(_numeric_attribute(attributes, "valid_min")), bound(_numeric_attribute(attributes, "valid_max"))


def _is_unpacked_range(bounds: tuple[Any, Any], raw_type: np.dtype, packing: Mapping[str, Any]) -> bool:
    """The conventions want the range of packed integers as integers, but many files give it in physical units."""
    stated = [bound for bound in bounds if isinstance(bound, np.floating)]
    if raw_type.kind == "f" or not stated:
        return False
    scale = float(packing.get("scale_factor", 1))
    offset = float(packing.get("add_offset", 0))
    limits = np.iinfo(raw_type)
    middle = offset + scale * (limits.min + limits.max) / 2
    width = abs(scale) * (limits.max - limits.min)
    return all(abs(bound - middle) <= width for bound in stated)
