"""NumPy's .npy and .npz. Object arrays load through an unpickler that can only build arrays."""

import math
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import xarray as xr
from numpy.lib import format as npy

from multiop.data.contents import Array, Contents, Index, check_fits
from multiop.data.formats.limits import ROLES_KEY
from multiop.data.formats.nesting import leaves
from multiop.data.roles import Roles
from multiop.errors import MultiopError


def _empty_array(*_: Any) -> np.ndarray:
    """Stands for `_reconstruct`: the array's state, which follows in the pickle, gives its shape and data."""
    return np.empty(0, dtype=np.int8)


class ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "_reconstruct":
            return _empty_array
        if module == "numpy" and name in ("ndarray", "dtype"):
            # `ndarray` is only ever an argument of `_reconstruct`. Called, it could view any memory.
            return np.dtype if name == "dtype" else None
        raise MultiopError(
            f"The file holds a pickle that names {module}.{name}. Loading it could run code, so only NumPy "
            "arrays are accepted. Save each array on its own, with np.savez(file, u=u, y=y)."
        )


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = npy.read_magic(stream) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(stream)


def _unpickled(name: str, stream: IO[bytes], path: Path) -> dict[str, Array]:
    def children(value: Any) -> Any:
        if isinstance(value, dict):
            return [(str(key), item) for key, item in value.items()]
        if isinstance(value, np.ndarray) and value.dtype == object and value.size:
            first = value.flat[0]
            if value.ndim == 0 and isinstance(first, dict):
                return children(first)
            return enumerate(value.flat) if isinstance(first, np.ndarray) else None
        return None

    found = leaves(name, ArrayUnpickler(stream).load(), children, origin=path)
    arrays = {}
    for leaf, value in found:
        if isinstance(value, np.ndarray | int | float | str):
            values = np.asarray(value)
            is_boxed = values.dtype == object and all(isinstance(item, int | float) for item in values.flat)
            arrays[leaf] = Array.of(values.astype(np.float64) if is_boxed else values)
    return arrays


def _mapped(path: Path, offset: int, header: tuple[tuple[int, ...], bool, np.dtype]) -> Array:
    """Reads only the pages that an index touches."""
    shape, is_fortran, dtype = header
    if offset + math.prod(shape) * dtype.itemsize > path.stat().st_size:
        raise EOFError(f"it is too short for an array of shape {shape}")

    def read(index: Index) -> np.ndarray:
        flat = np.memmap(path, dtype, "r", offset, (math.prod(shape),))
        if index:
            return np.array(flat.reshape(shape, order="F" if is_fortran else "C")[index])
        return np.fromfile(path, dtype, len(flat), offset=offset).reshape(shape, order="F" if is_fortran else "C")

    return Array(shape, dtype, read)


def read_npy(path: Path) -> Contents:
    with path.open("rb") as stream:
        header = _header(stream)
        if header[2].hasobject:
            return Contents(_unpickled(path.stem, stream, path))
        return Contents({path.stem: _mapped(path, stream.tell(), header)})


def _member(path: Path, entry: zipfile.ZipInfo, header: tuple[tuple[int, ...], bool, np.dtype]) -> Array:
    shape, is_fortran, dtype = header
    row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def read(index: Index) -> np.ndarray:
        with zipfile.ZipFile(path) as archive, archive.open(entry) as stream:
            rows = range(shape[0])[index[0]] if index else None
            if is_fortran or not isinstance(rows, range) or index == tuple(slice(0, n, 1) for n in shape):
                check_fits(f"'{entry.filename}' in '{path}'", entry.file_size)
                values = npy.read_array(stream)
                return np.array(values[index]) if values[index].size < values.size else values[index]
            # An archive cannot be mapped, so a slice is taken one row at a time.
            _header(stream)
            start, within = stream.tell(), index[1:]
            values = np.empty((len(rows), *np.broadcast_to(0, shape[1:])[within].shape), dtype)
            for position, row in enumerate(rows):
                stream.seek(start + row * row_bytes)
                values[position] = np.frombuffer(stream.read(row_bytes), dtype).reshape(shape[1:])[within]
            return values

    return Array(shape, dtype, read)


def read_npz(path: Path) -> Contents:
    arrays: dict[str, Array] = {}
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                continue
            with archive.open(entry) as stream:
                name, header = entry.filename.removesuffix(".npy"), _header(stream)
                if header[2].hasobject:
                    check_fits(f"'{name}' in '{path}'", entry.file_size)
                    arrays |= _unpickled(name, stream, path)
                else:
                    arrays[name] = _member(path, entry, header)
    return with_stored_roles(Contents(arrays))


def with_stored_roles(contents: Contents) -> Contents:
    """For formats without attributes, which hold the description as one more variable."""
    if ROLES_KEY not in contents.arrays:
        return contents
    roles = Roles.model_validate_json(str(contents.load(ROLES_KEY).item()))
    return replace(contents, arrays={n: a for n, a in contents.arrays.items() if n != ROLES_KEY}, roles=roles)


def plain_arrays(dataset: xr.Dataset, roles: Roles | None) -> dict[str, np.ndarray]:
    arrays = {str(name): variable.values for name, variable in dataset.variables.items()}
    arrays = {name: values.astype(str) if values.dtype == object else values for name, values in arrays.items()}
    return arrays if roles is None else arrays | {ROLES_KEY: np.array(roles.model_dump_json())}


def write_npz(dataset: xr.Dataset, path: Path, roles: Roles | None) -> None:
    # np.savez takes names as keywords, so it could not store a variable called `file`.
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in plain_arrays(dataset, roles).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                npy.write_array(stream, values, allow_pickle=False)
