"""MATLAB files: v5 through SciPy, and v7.3, which is HDF5 with every axis reversed."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import xarray as xr

from multiop.data.contents import Array, Contents, Index, check_fits
from multiop.data.formats import hdf5
from multiop.data.formats.nesting import leaves
from multiop.data.formats.numpy_files import plain_arrays, with_stored_roles
from multiop.data.roles import Roles
from multiop.errors import MultiopError

LARGEST_V5_VARIABLE = 2**31


def read(path: Path) -> Contents:
    return with_stored_roles(_read_v73(path) if hdf5.is_hdf5(path) else _read_v5(path))


def _read_v5(path: Path) -> Contents:
    check_fits(
        f"'{path}'",
        sum(8 * math.prod(shape) for _, shape, kind in scipy.io.whosmat(path) if kind != "sparse"),
    )

    def children(value: Any) -> Any:
        if isinstance(value, dict):
            return [(name, item) for name, item in value.items() if not name.startswith("__")]
        if value.dtype.names:
            return [(name, value[name].item() if value.size == 1 else value[name]) for name in value.dtype.names]
        return None

    arrays: dict[str, Array] = {}
    for name, value in leaves("", scipy.io.loadmat(path), children, origin=path):
        if isinstance(value, np.ndarray):
            arrays |= _cells(name, list(value.ravel(order="F"))) if value.dtype == object else {name: _plain(value)}
    return Contents(arrays)


def _plain(values: np.ndarray) -> Array:
    # MATLAB pads the rows of a char matrix with spaces.
    return Array.of(np.char.rstrip(values) if values.dtype.kind == "U" else values)


def _cells(name: str, cells: list[Any]) -> dict[str, Array]:
    """Equal cells, or one field of a struct array, are the samples of one variable."""
    if not cells or not all(isinstance(cell, np.ndarray) and not cell.dtype.hasobject for cell in cells):
        return {}
    if len({cell.shape for cell in cells}) == 1:
        return {name: _plain(np.stack(cells))}
    return {f"{name}[{number}]": _plain(cell) for number, cell in enumerate(cells)}


def _read_v73(path: Path) -> Contents:
    stored = hdf5.read_tree(path).arrays
    arrays: dict[str, Array] = {}
    for name, array in stored.items():
        if name.startswith("#"):
            continue
        if h5py.check_ref_dtype(array.dtype):
            check_fits(f"'{name}' in '{path}'", 1000 * array.size)
            with h5py.File(path, "r") as file:
                targets = [stored.get(file[reference].name.lstrip("/")) for reference in file[name][()].ravel()]
            if all(target is not None for target in targets):
                check_fits(f"'{name}' in '{path}'", sum(8 * target.size for target in targets if target))
                arrays |= _cells(name, [_as_matlab(target).read(()) for target in targets if target])
        else:
            arrays[name] = _as_matlab(array)
    return Contents(arrays)


def _as_matlab(array: Array) -> Array:
    if array.attributes.get("MATLAB_empty"):
        return Array.of(np.zeros((0, 0)))
    if array.attributes.get("MATLAB_class") == "char" and len(array.shape) == 2:
        check_fits("A text", 4 * array.size)
        return _plain(np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in array.read(()).T]))
    is_complex = array.dtype.names == ("real", "imag")

    def read_reversed(index: Index) -> np.ndarray:
        values = array.read((*index, *[slice(None)] * (len(array.shape) - len(index)))[::-1]).T
        return values["real"] + 1j * values["imag"] if is_complex else values

    return replace(
        array,
        shape=array.shape[::-1],
        dtype=np.dtype(complex) if is_complex else array.dtype,
        read=read_reversed,
    )


def write(dataset: xr.Dataset, path: Path, roles: Roles | None) -> None:
    arrays = plain_arrays(dataset, roles)
    for name, values in arrays.items():
        if not re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII):
            raise MultiopError(f"MATLAB cannot name a variable '{name}'. Write .nc, .npz or .csv instead.")
        if values.nbytes >= LARGEST_V5_VARIABLE:
            raise MultiopError(f"'{name}' is over 2 GB, too large for a .mat file. Write .nc or .npz instead.")
    scipy.io.savemat(path, arrays, oned_as="column")
