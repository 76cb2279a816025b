"""One reader or writer for each format. A new one is a file and a line in `FORMATS`."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr

from multiop.atomic import check_writable, replacing
from multiop.data.contents import Array, Contents, Index
from multiop.data.formats import hdf5, matlab, netcdf, numpy_files, pytorch, table
from multiop.data.roles import Roles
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
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), Format("HDF5", hdf5.read, reads_slices=True)),
    **dict.fromkeys((".pt", ".pth"), Format("PyTorch", pytorch.read)),
}


def check_readable(path: Path) -> None:
    if not os.path.exists(path):  # noqa: PTH110 - unlike Path.exists, it never raises
        raise MultiopError(f"The file '{path}' does not exist. Check the name and the folder.")
    if not path.is_file():
        raise MultiopError(f"'{path}' is not a file. For the files in a folder, write '{path / '*.nc'}'.")
    if not os.access(path, os.R_OK):
        raise MultiopError(f"'{path}' cannot be read: permission denied. Check its permissions.")
    if path.stat().st_size == 0:
        raise MultiopError(f"The file '{path}' is empty. Create or copy it again.")


@contextmanager
def _blaming(path: Path, kind: Format) -> Iterator[None]:
    """Each format's library fails on a damaged file in its own ways, from KeyError to zlib.error."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"(torch|xarray|scipy|h5netcdf|numpy)\b")
            yield
    except MultiopError:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:160]
        raise MultiopError(
            f"'{path}' is truncated, damaged or not a {kind.name} file ({cause}). Create or copy it again."
        ) from error


def format_of(path: Path) -> Format:
    """Solvers write their tables under any extension, or none."""
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        raise MultiopError(f"'{path}' has a surrogate's extension: give the model first, then the data.")
    return FORMATS.get(suffix, TABLE)


def open_file(path: Path) -> Contents:
    check_readable(path)
    kind = format_of(path)

    def guarded(array: Array) -> Array:
        def read(index: Index) -> np.ndarray:
            with _blaming(path, kind):
                return array.read(index)

        return replace(array, read=read)

    with _blaming(path, kind):
        contents = kind.read(path)
    return replace(contents, arrays={name: guarded(a) for name, a in contents.arrays.items()}, origin=f"'{path}'")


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
