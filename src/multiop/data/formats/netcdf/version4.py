"""NetCDF-4, from the HDF5 that it is stored as, by appendix B of the NetCDF User's Guide.

The NetCDF library is not used for this. It follows links to other files, and it crashes the process on a file with
text that the user's program also has open, and on types that other writers use, such as half-precision numbers.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from multiop.data.contents import Array, Contents
from multiop.data.formats.hierarchical import cf
from multiop.data.formats.hierarchical.hdf5 import SCALES, decode_if_bytes
from multiop.data.formats.lazy_arrays import pad_array

BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
# A variable that is named like a dimension, without being its coordinate, is stored behind this.
NOT_A_COORDINATE = "_nc4_non_coord_"
FILE_ATTRIBUTES = ("_NCProperties", "_nc3_strict")
VARIABLE_ATTRIBUTES = ("_Netcdf4Dimid", "_Netcdf4Coordinates")


def is_netcdf(tree: Contents, *, has_netcdf_suffix: bool) -> bool:
    """Tell whether an HDF5 file is NetCDF-4, by the attributes that the NetCDF library writes.

    Any HDF5 file may have dimension scales, so they are enough only with packed values or a NetCDF extension.
    """
    keys = {key for array in tree.arrays.values() for key in array.attributes}
    if any(key in tree.attributes for key in FILE_ATTRIBUTES) or keys & set(VARIABLE_ATTRIBUTES):
        return True
    return SCALES in keys and (has_netcdf_suffix or bool(keys & set(cf.PACKING)))


def from_tree(tree: Contents) -> Contents:
    """Give the raw variables with their dimensions."""
    scales = {name: array for name, array in tree.arrays.items() if array.attributes.get("CLASS") == "DIMENSION_SCALE"}
    numbered = {
        _unwrap(scale.attributes["_Netcdf4Dimid"]): name
        for name, scale in scales.items()
        if "_Netcdf4Dimid" in scale.attributes
    }
    variables = {
        name: array
        for name, array in tree.arrays.items()
        if not str(array.attributes.get("NAME")).startswith(BARE_DIMENSION)
    }
    dimensions = {name: _dimensions(name, array, name in scales, numbered) for name, array in variables.items()}

    # Along an unlimited dimension, each variable is stored only as far as it was written.
    lengths: dict[str, int] = {}
    for name, array in variables.items():
        for dimension, length in zip(dimensions[name] or (), array.shape, strict=False):
            lengths[dimension] = max(length, lengths.get(dimension, 0))

    arrays = {}
    for name, array in variables.items():
        array = replace(array, attributes=_attributes(array.attributes))
        if (paths := dimensions[name]) is not None:
            array = pad_array(array, tuple(lengths[dimension] for dimension in paths), _fill_value(array))
            array = array.named(*(dimension.rpartition("/")[2] for dimension in paths))
        arrays[name.replace(NOT_A_COORDINATE, "")] = array
    return Contents(arrays, attributes=_attributes(tree.attributes))


def _dimensions(name: str, array: Array, is_scale: bool, numbered: dict[int, str]) -> list[str] | None:
    """Give the path of the dimension on each axis, or None if some axis has no name."""
    if is_scale:
        # One scale cannot be attached to another, so a coordinate with several axes lists the others by number.
        others = np.ravel(array.attributes.get("_Netcdf4Coordinates", ()))[1:]
        paths = [name, *(numbered.get(int(number)) for number in others)]
    else:
        paths = array.attributes.get(SCALES, [])
    named = [path for path in paths if path is not None]
    return named if len(named) == len(array.shape) else None


def _fill_value(array: Array) -> Any:
    if array.dtype.kind in "SO":
        return b""
    if array.dtype.kind == "c":
        return np.nan
    return array.attributes.get("_FillValue", cf.default_fill(array.dtype) or 0)


def _attributes(stored: Mapping[str, Any]) -> dict[str, Any]:
    hidden = (*FILE_ATTRIBUTES, *VARIABLE_ATTRIBUTES, SCALES, "CLASS", "NAME")
    return {name: _unwrap(value) for name, value in stored.items() if name not in hidden}


def _unwrap(value: Any) -> Any:
    """Unwrap an attribute, since NetCDF stores a single number or text as a list of one."""
    if isinstance(value, h5py.Empty):
        return ""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    return decode_if_bytes(value)
