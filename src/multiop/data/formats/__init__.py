"""One reader or writer for each format. A new one is a file and a line in `FORMATS`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr

from multiop.atomic import check_writable, replacing
from multiop.data.contents import Array, Contents, Index
from multiop.data.formats import matlab, netcdf, signatures, table
from multiop.data.formats.failures import FileContents, blaming
from multiop.data.formats.folders import usual_pattern
from multiop.data.formats.hierarchical import zarr_stores
from multiop.data.formats.hierarchical.open_files import kept_open
from multiop.data.formats.python import numpy_files, pytorch
from multiop.data.formats.table import parquet
from multiop.data.schema.roles import Roles
from multiop.errors import MultiopError, listing


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[[Path], Contents]
    write: Callable[[xr.Dataset, Path, Roles | None], None] | None = None
    reads_slices: bool = False
    """Whether part of a variable can be read without the rest."""


TABLE = Format("table", table.read)
FORMATS = {
    ".nc": Format("NetCDF", netcdf.read, netcdf.write, reads_slices=True),
    ".npz": Format("NumPy .npz", numpy_files.read_npz, numpy_files.write_npz),
    ".npy": Format("NumPy .npy", numpy_files.read_npy),
    ".mat": Format("MATLAB", matlab.read, matlab.write),
    **dict.fromkeys(table.SUFFIXES, TABLE),
    ".csv": Format("CSV", table.read, table.write),
    **dict.fromkeys((".nc4", ".cdf"), Format("NetCDF", netcdf.read, reads_slices=True)),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), Format("HDF5", netcdf.read, reads_slices=True)),
    **dict.fromkeys((".pt", ".pth"), Format("PyTorch", pytorch.read)),
    ".zarr": Format("Zarr", zarr_stores.read, reads_slices=True),
}


def check_readable(path: Path) -> None:
    if not os.path.exists(path):  # noqa: PTH110 - unlike Path.exists, it never raises
        raise MultiopError(f"The file '{path}' does not exist. Check the name and the folder.")
    if not path.is_file():
        pattern = usual_pattern(path)
        fix = f"For the files in this folder, write '{pattern}'" if pattern else "It holds no files either"
        raise MultiopError(f"'{path}' is not a file. {fix}.")
    if not os.access(path, os.R_OK):
        raise MultiopError(f"'{path}' cannot be read: permission denied. Check its permissions.")
    if path.stat().st_size == 0:
        raise MultiopError(f"The file '{path}' is empty. Create or copy it again.")
    with blaming(path, "data"):
        signatures.check_not_pointer(path)


def format_of(path: Path) -> Format:
    """What a file holds decides, and then its extension. Solvers write their tables under any extension, or none."""
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        raise MultiopError(f"'{path}' has a surrogate's extension: give the model first, then the data.")
    if zarr_stores.is_zarr_folder(path):
        return FORMATS[".zarr"]
    named = FORMATS.get(suffix, TABLE)
    if not os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it never raises
        return named
    with blaming(path, named.name):
        found = signatures.true_suffix(path)
        if found is None and named.read is not table.read:
            signatures.check_not_foreign(path)
    # NetCDF-4 and MATLAB's v7.3 are kinds of HDF5.
    is_kind_of_hdf5 = found == ".h5" and named.read in (netcdf.read, matlab.read)
    return named if found is None or is_kind_of_hdf5 else FORMATS[found]


def open_file(path: Path) -> Contents:
    is_store = zarr_stores.is_zarr_folder(path) or (path.suffix.lower() == ".zarr" and os.path.isdir(path))  # noqa: PTH112
    if not (is_store or parquet.is_folder(path)):
        check_readable(path)
    kind = format_of(path)
    is_binary = kind.read is not table.read

    def guarded(array: Array) -> Array:
        def read(index: Index) -> np.ndarray:
            with blaming(path, kind.name, is_binary=is_binary):
                return array.read(index)

        return replace(array, read=read)

    with blaming(path, kind.name, is_binary=is_binary), kept_open():
        contents = kind.read(path)
    arrays = {name: guarded(array) for name, array in contents.arrays.items()}
    return FileContents(**vars(replace(contents, arrays=arrays, origin=f"'{path}'")))


def check_output(path: Path) -> Callable[[xr.Dataset, Path, Roles | None], None]:
    writers = {suffix: kind.write for suffix, kind in FORMATS.items() if kind.write}
    if path.suffix.lower() not in writers:
        raise MultiopError(f"Cannot write '{path}': its extension must be one of {listing(writers)}.")
    check_writable(path)
    return writers[path.suffix.lower()]


def write_file(dataset: xr.Dataset, path: Path, roles: Roles | None = None) -> None:
    write = check_output(path)
    with replacing(path) as scratch:
        write(dataset, scratch, roles)
