"""NumPy's .npy and .npz. Object arrays load through an unpickler that can only build arrays."""

import math
import re
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.lib import format as npy

from multiop.data.contents import Array, Contents, Index, check_fits
from multiop.data.formats.failures import UNREADABLE, unreadable
from multiop.data.formats.lazy_arrays import fields_of
from multiop.data.formats.nesting import leaves, plain_array
from multiop.data.formats.python.pickles import ArrayUnpickler, ForbiddenNameError
from multiop.data.formats.self_description import description_texts, substitute_names, with_stored_description
from multiop.data.schema.roles import Roles
from multiop.errors import MultiopError

# NumPy's default refuses the header of a structured array with a few hundred fields.
LONGEST_HEADER = 1_000_000


class _Header(NamedTuple):
    """What the start of a .npy file says of its array."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype


def _read_header(stream: IO[bytes]) -> _Header:
    version = npy.read_magic(stream)
    if version == (1, 0):
        return _Header(*npy.read_array_header_1_0(stream, max_header_size=LONGEST_HEADER))
    shape, is_fortran, dtype = npy.read_array_header_2_0(stream, max_header_size=LONGEST_HEADER)
    if version == (3, 0) and dtype.names:  # This version differs only in spelling the names of fields in UTF-8.
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    return _Header(shape, is_fortran, dtype)


def _as_samples(entries: list[Any]) -> Any:
    """Join the entries under one key of a list of dicts into one array, if they are alike."""
    arrays = [plain_array(entry) for entry in entries]
    if any(array is None for array in arrays):
        return entries
    kinds = {(array.shape, array.dtype.kind in "biufc", array.dtype.kind == "U") for array in arrays if array}
    return np.array(entries) if len(kinds) == 1 else entries


def _unpickle_arrays(name: str, stream: IO[bytes], path: Path) -> dict[str, Array]:
    """Unpickle an object array, and list the arrays that are nested in it."""

    def children(value: Any) -> Any:
        if isinstance(value, dict):
            return [(str(key), item) for key, item in value.items()]
        if isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
            return enumerate(value)
        if isinstance(value, np.ndarray) and value.dtype == object and value.size:
            first = value.flat[0]
            if value.ndim == 0 and isinstance(first, dict):
                return children(first)
            if value.ndim == 1 and all(isinstance(item, dict) and item.keys() == first.keys() for item in value):
                return [(str(key), _as_samples([item[key] for item in value])) for key in first]
            return enumerate(value.flat) if isinstance(first, np.ndarray) else None
        return None

    try:
        root = ArrayUnpickler(stream).load()
    except ForbiddenNameError as error:
        reason = (
            f"'{name}' in '{path}' is a pickle that names {error}. Loading it could run code, so only NumPy "
            "arrays are accepted. Save each array on its own, with np.savez(file, u=u, y=y)."
        )
        return {name: unreadable(reason)}
    arrays: dict[str, Array] = {}
    for leaf, value in leaves(name, root, children, origin=path):
        if (array := plain_array(value)) is not None:
            arrays |= fields_of(leaf, array)
    return arrays


def _contents(arrays: dict[str, Array]) -> Contents:
    reasons = [array.attributes[UNREADABLE] for array in arrays.values() if UNREADABLE in array.attributes]
    if reasons and len(reasons) == len(arrays):
        raise MultiopError(reasons[0])
    return with_stored_description(Contents(arrays))


def _memory_mapped_array(path: Path, offset: int, header: _Header) -> Array:
    """Map the array of a .npy file, so that only the pages that an index touches are read."""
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
    """Read one array, which is named after the file. Records and dicts give a variable for each field."""
    with path.open("rb") as stream:
        header = _read_header(stream)
        if header.dtype.hasobject:
            arrays = _unpickle_arrays(path.stem, stream, path)
        else:
            arrays = fields_of(path.stem, _memory_mapped_array(path, stream.tell(), header))
    if header.dtype.names:
        # Without the file's name in front, the fields' names are the same in every file.
        arrays = {name.removeprefix(f"{path.stem}/"): array for name, array in arrays.items()}
    return _contents(arrays)


def _archived_array(path: Path, entry: zipfile.ZipInfo, header: _Header) -> Array:
    shape, is_fortran, dtype = header
    row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def read(index: Index) -> np.ndarray:
        with zipfile.ZipFile(path) as archive, archive.open(entry) as stream:
            rows = range(shape[0])[index[0]] if index else None
            if is_fortran or not isinstance(rows, range) or index == tuple(slice(0, n, 1) for n in shape):
                check_fits(f"'{entry.filename}' in '{path}'", entry.file_size)
                values = npy.read_array(stream, max_header_size=LONGEST_HEADER)
                return np.array(values[index]) if values[index].size < values.size else values[index]
            # An archive cannot be mapped, so a slice is taken one row at a time.
            _read_header(stream)
            start = stream.tell()
            within = index[1:]
            values = np.empty((len(rows), *np.broadcast_to(0, shape[1:])[within].shape), dtype)
            for position, row in enumerate(rows):
                stream.seek(start + row * row_bytes)
                values[position] = np.frombuffer(stream.read(row_bytes), dtype).reshape(shape[1:])[within]
            return values

    return Array(shape, dtype, read)


def read_npz(path: Path) -> Contents:
    """List the arrays of an archive from their headers, without unpacking their values."""
    arrays: dict[str, Array] = {}
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                continue
            with archive.open(entry) as stream:
                name = entry.filename.removesuffix(".npy")
                header = _read_header(stream)
                if header.dtype.hasobject:
                    check_fits(f"'{name}' in '{path}'", entry.file_size)
                    arrays |= _unpickle_arrays(name, stream, path)
                else:
                    arrays |= fields_of(name, _archived_array(path, entry, header))
    return _contents(arrays)


def plain_arrays(dataset: xr.Dataset, roles: Roles | None, stored_names: dict[str, str]) -> dict[str, np.ndarray]:
    """Give the arrays for a format without attributes, which holds its description as further variables."""
    arrays = {stored_names.get(str(name), str(name)): variable.values for name, variable in dataset.variables.items()}
    arrays = {name: values.astype(str) if values.dtype == object else values for name, values in arrays.items()}
    return arrays | {key: np.array(text) for key, text in description_texts(roles, stored_names).items()}


def write_npz(dataset: xr.Dataset, path: Path, roles: Roles | None) -> None:
    """Write each variable as one array of an uncompressed archive, and the roles as a further one."""
    # An archive ends a name at a null, and on Windows turns a backslash into a slash.
    stored_names = substitute_names(map(str, dataset.variables), lambda name: re.sub(r"[\0\\]", "_", name))
    # np.savez takes names as keywords, so it could not store a variable called `file`.
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in plain_arrays(dataset, roles, stored_names).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                npy.write_array(stream, values, allow_pickle=False)
