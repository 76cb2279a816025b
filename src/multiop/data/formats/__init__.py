"""The file formats: `open_file` reads any of them as `Contents`, and `write_file` writes a dataset.

To add a format, write one module in this folder, such as `toy.py`:

    import json
    from pathlib import Path

    import numpy as np

    from multiop.data.contents import Array, Contents

    def read(path: Path) -> Contents:
        stored = json.loads(path.read_text())
        return Contents({name: Array.of(np.array(values)) for name, values in stored.items()})

Then import it below, and give its extension a line in `FORMATS`:

    ".toy": Format("Toy", toy.read),

`multiop.read` and every command now take `.toy` files. A reader only lists the file's arrays, with the names of
their axes and their units where the file has them. The later steps of reading find the sample axis and the roles.
It need not catch errors: `open_file` checks that the file exists, and explains whatever a reader raises. For large
files, return `Array(shape, dtype, read)`, whose `read(index)` loads one slice, and set `reads_slices`.

The formats are in `netcdf/`, `hierarchical/` (HDF5 and Zarr), `matlab/`, `python/` (NumPy and PyTorch) and `table/`
(CSV, solvers' text exports, workbooks and Parquet). A new reader or writer may want these shared modules:

- `lazy_arrays` stacks, pads and converts arrays without reading them.
- `nesting` flattens dicts, lists and structs into names such as `group/field`.
- `text_encoding` reads text in whichever encoding it was saved.
- `failures.unreadable` stands for one variable that cannot be read, so that the others still can be.
- `limits` refuses a file that declares absurd sizes.
- `self_description` stores the roles in a file that multiop writes, and restores them.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr

from multiop.atomic import check_writable, replacing
from multiop.data.contents import Array, Contents, Index
from multiop.data.formats import matlab, netcdf, signatures, table
from multiop.data.formats.failures import FileContents, explaining_failures
from multiop.data.formats.folders import usual_pattern
from multiop.data.formats.hierarchical import zarr_stores
from multiop.data.formats.hierarchical.open_files import kept_open
from multiop.data.formats.python import numpy_files, pytorch
from multiop.data.formats.table import parquet
from multiop.data.schema.roles import Roles
from multiop.errors import MultiopError, listing

Writer = Callable[[xr.Dataset, Path, Roles | None], None]


@dataclass(frozen=True)
class Format:
    """How the files of one format are read and written."""

    name: str
    """What messages call the format."""
    read: Callable[[Path], Contents]
    """Lists the arrays in a file."""
    write: Writer | None = None
    """Saves a dataset, and its roles if it has any. The path is a scratch file, which `write_file` then renames."""
    reads_slices: bool = False
    """Whether part of a variable can be read without the rest, so that a large file can be streamed."""
    has_signature: bool = False
    """Whether `signatures` knows the format's first bytes, and so can find a misnamed file. A new format need not."""

    @property
    def is_table(self) -> bool:
        """Whether the reader of tables, which tells their kinds apart itself, reads this format."""
        return self.read is table.read


TABLE = Format("table", table.read)
NETCDF = Format("NetCDF", netcdf.read, reads_slices=True, has_signature=True)
HDF5 = Format("HDF5", netcdf.read, reads_slices=True, has_signature=True)
FORMATS = {
    ".nc": replace(NETCDF, write=netcdf.write),
    ".npz": Format("NumPy .npz", numpy_files.read_npz, numpy_files.write_npz, has_signature=True),
    ".npy": Format("NumPy .npy", numpy_files.read_npy, has_signature=True),
    ".mat": Format("MATLAB", matlab.read, matlab.write, has_signature=True),
    **dict.fromkeys(table.SUFFIXES, TABLE),
    ".csv": Format("CSV", table.read, table.write),
    **dict.fromkeys((".nc4", ".cdf"), NETCDF),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), HDF5),
    **dict.fromkeys((".pt", ".pth"), Format("PyTorch", pytorch.read, has_signature=True)),
    ".zarr": Format("Zarr", zarr_stores.read, reads_slices=True, has_signature=True),
}
"""The format of each extension, which is in lower case. A file with any other extension is tried as a table."""


def check_readable(path: Path) -> None:
    """Refuse a file that is missing, empty, forbidden or only a Git LFS pointer, and say how to mend that."""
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
    with explaining_failures(path, "data"):
        signatures.check_not_pointer(path)


def format_of(path: Path) -> Format:
    """Tell a file's format from its first bytes, or failing that from its extension.

    Solvers write their tables under any extension, or none, so an unknown one means a table.
    """
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        raise MultiopError(f"'{path}' has a surrogate's extension: give the model first, then the data.")
    if zarr_stores.is_zarr_folder(path):
        return FORMATS[".zarr"]
    by_extension = FORMATS.get(suffix, TABLE)
    if not (by_extension.has_signature or by_extension.is_table):
        return by_extension
    if not os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it never raises
        return by_extension
    with explaining_failures(path, by_extension.name):
        found = signatures.true_suffix(path)
        if found is None and by_extension.has_signature:
            signatures.check_not_foreign(path)
    # NetCDF-4 and MATLAB's v7.3 are kinds of HDF5.
    is_kind_of_hdf5 = found == ".h5" and by_extension.read in (netcdf.read, matlab.read)
    return by_extension if found is None or is_kind_of_hdf5 else FORMATS[found]


def open_file(path: Path) -> Contents:
    """List the arrays in a file of any format. Any failure, now or when they are read, becomes a `MultiopError`."""
    is_store = zarr_stores.is_zarr_folder(path) or (path.suffix.lower() == ".zarr" and os.path.isdir(path))  # noqa: PTH112
    if not (is_store or parquet.is_folder(path)):
        check_readable(path)
    file_format = format_of(path)
    is_binary = not file_format.is_table

    def with_failures_explained(array: Array) -> Array:
        def read(index: Index) -> np.ndarray:
            with explaining_failures(path, file_format.name, is_binary=is_binary):
                return array.read(index)

        return replace(array, read=read)

    with explaining_failures(path, file_format.name, is_binary=is_binary), kept_open():
        contents = file_format.read(path)
    arrays = {name: with_failures_explained(array) for name, array in contents.arrays.items()}
    return FileContents(**vars(replace(contents, arrays=arrays, origin=f"'{path}'")))


def check_output(path: Path) -> Writer:
    """Refuse a path that cannot be written, before any work is spent on it, and return its format's writer."""
    writers = {suffix: file_format.write for suffix, file_format in FORMATS.items() if file_format.write}
    if path.suffix.lower() not in writers:
        raise MultiopError(f"Cannot write '{path}': its extension must be one of {listing(writers)}.")
    check_writable(path)
    return writers[path.suffix.lower()]


def write_file(dataset: xr.Dataset, path: Path, roles: Roles | None = None) -> None:
    """Save a dataset in the format of the path's extension. A failed write leaves any earlier file as it was."""
    write = check_output(path)
    with replacing(path) as scratch:
        write(dataset, scratch, roles)
