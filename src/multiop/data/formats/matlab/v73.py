"""MATLAB's v7.3 files, which are HDF5 with every axis reversed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse

from multiop.data.contents import Array, Contents, Index, check_fits
from multiop.data.formats.hierarchical import hdf5
from multiop.data.formats.hierarchical.open_files import opened
from multiop.data.formats.lazy_arrays import fields_of, full_index
from multiop.data.formats.matlab.classes import from_cells, from_object, from_sparse, from_values

PLAIN_CLASSES = {
    *("double", "single", "logical", "char", "cell", "struct", "canonical empty"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
# Under MATLAB_object_decode, this marks the classes from before classdef, which are stored like structs.
OLD_STYLE_OBJECT = 2


def read(path: Path) -> dict[str, Array]:
    """List every variable, with the axes in MATLAB's order. Groups that start with # are MATLAB's bookkeeping."""
    tree = hdf5.read_tree(path)
    groups: dict[str, dict[str, Any]] = {}
    for key, value in tree.attributes.items():
        group, _, attribute = key.rpartition("/")
        groups.setdefault(group, {})[attribute] = value

    # Sparse matrices and some objects are groups, whose members are no variables.
    wholes = {}
    for name, attributes in groups.items():
        if not name or name.startswith("#"):
            continue
        if (whole := _from_group(name, attributes, tree, path)) is not None:
            wholes[name] = whole
    arrays = {name: array for name, array in wholes.items() if not _is_within(name, wholes)}
    for name, array in tree.arrays.items():
        if name.startswith("#") or _is_within(name, wholes):
            continue
        if (class_name := _object_class(array.attributes)) is not None:
            arrays[name] = from_object(name, class_name, path)
        elif h5py.check_ref_dtype(array.dtype) and not array.attributes.get("MATLAB_empty"):
            check_fits(f"'{name}' in '{path}'", 1000 * array.size)
            arrays |= from_cells(name, _cells(name, path), path)
        else:
            arrays |= fields_of(name, _as_matlab(array))
    return arrays


def _is_within(name: str, groups: dict[str, Array]) -> bool:
    while name := name.rpartition("/")[0]:
        if name in groups:
            return True
    return False


def _object_class(attributes: Any) -> str | None:
    """Return the class of an object, or None for numbers, text, cells and structs."""
    class_name = str(attributes.get("MATLAB_class", "double"))
    is_plain = class_name in PLAIN_CLASSES or np.any(attributes.get("MATLAB_object_decode") == OLD_STYLE_OBJECT)
    return None if is_plain else class_name.replace("_", " ")


def _from_group(name: str, attributes: dict[str, Any], tree: Contents, path: Path) -> Array | None:
    """Read a group that is one sparse matrix or object, and return None for any other."""
    if (class_name := _object_class(attributes)) is not None:
        return from_object(name, class_name, path)
    if "MATLAB_sparse" not in attributes:
        return None
    starts = tree.load(f"{name}/jc").ravel().astype(np.int64)
    shape = (int(np.ravel(attributes["MATLAB_sparse"])[0]), len(starts) - 1)
    check_fits(f"'{name}' in '{path}'", 8 * shape[0])
    if f"{name}/data" not in tree.arrays:  # A matrix of zeros stores no values.
        return from_sparse(scipy.sparse.csc_array(shape))
    values = Contents(fields_of(name, tree[f"{name}/data"]), f"'{path}'").load(name).ravel()
    matrix = scipy.sparse.csc_array((values, tree.load(f"{name}/ir").ravel().astype(np.int64), starts), shape)
    matrix.check_format()
    return from_sparse(matrix)


def _cells(name: str, path: Path) -> list[Array | None]:
    what = f"'{name}' in '{path}'"
    cells: list[Array | None] = []
    size = 0
    with opened(path, hdf5.open_for_reading) as file:
        hdf5.check_is_local(file[name], what)
        for reference in np.ravel(file[name][()]):
            item = file[reference]
            attributes = hdf5.attributes_of(item)
            if (class_name := _object_class(attributes)) is not None:
                cells.append(from_object(name, class_name, path))
            elif isinstance(item, h5py.Dataset) and not h5py.check_ref_dtype(item.dtype):
                hdf5.check_is_local(item, what)
                size += item.nbytes
                check_fits(what, size)
                stored = replace(Array.of(np.asarray(item[()])), attributes=attributes)
                cells.append(fields_of(name, _as_matlab(stored)).get(name))
            else:
                cells.append(None)
    return cells


def _as_matlab(array: Array) -> Array:
    """Undo the way in which MATLAB stores an array: its axes reversed, and its text in UTF-16."""
    if array.attributes.get("MATLAB_empty"):
        return Array.of(np.zeros((0, 0)))
    if array.attributes.get("MATLAB_class") == "char" and len(array.shape) == 2:
        check_fits("A text", 4 * array.size)
        rows = array.read(()).T
        return from_values(np.array([row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in rows]))

    def read_reversed(index: Index) -> np.ndarray:
        return array.read(full_index(index, len(array.shape))[::-1]).T

    return replace(array, shape=array.shape[::-1], read=read_reversed)
