"""Telling what a file is from its first bytes, whatever it is called."""

import re
import zipfile
from pathlib import Path

import h5py

from multiop.data.formats.hierarchical import zarr_stores
from multiop.errors import MultiopError

HEAD_BYTES = 512
SUFFIXES = {
    rb"CDF[\x01\x02\x05]": ".nc",
    rb"\x93NUMPY": ".npy",
    rb"(?s)MATLAB .{117}(\x00[\x01\x02]IM|[\x01\x02]\x00MI)": ".mat",
    rb"MATLAB 7\.3 MAT-file": ".mat",
    rb"(?s)\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": ".pt",
}
# A safetensors file starts with the length of its JSON header, and then that header.
SAFETENSORS = rb'(?s).{4}\x00{4}\{"'
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
FOREIGN = {
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "a compressed archive. Unpack it first",
    rb"\x0e\x03\x13\x01": "an HDF4 file. Convert it with h4toh5",
    rb"\xcd\xf3\x00\x01|\xcd\xf2\x60\x02": "in NASA's CDF, which is not NetCDF. Convert it to NetCDF",
    rb"GRIB": "a GRIB file. Convert it to NetCDF",
    rb"PAR1": "a Parquet file. Give it the extension .parquet",
    rb"\x80[\x02-\x05]": "a pickle, which could run code when loaded. Save its arrays with np.savez",
    rb"(?i)\s*<(!doctype html|html)": "a web page, such as a failed download leaves. Download the file again",
    rb"# Created by Octave|Octave-1-": "in Octave's own format. Save it in Octave with `save -v7`",
    rb"netcdf \S+ \{": "the text that ncdump prints. Make a NetCDF file of it with ncgen",
    SAFETENSORS: "a safetensors file, such as a surrogate. Give the model first, then the data",
}


def _head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(HEAD_BYTES)


def true_suffix(path: Path) -> str | None:
    """Give the usual extension of the binary format that the file is in, or None if it is in none of them."""
    head = _head(path)
    for signature, suffix in SUFFIXES.items():
        if re.match(signature, head):
            return suffix
    if head.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = [name.rpartition("/")[2] for name in archive.namelist()]
        if "data.pkl" in names:
            return ".pt"
        if set(names) & set(zarr_stores.METADATA):
            return ".zarr"
        return ".npz" if any(name.endswith(".npy") for name in names) else None
    return ".h5" if h5py.is_hdf5(path) else None


def may_be_surrogate(path: Path) -> bool:
    """Tell whether a file has a surrogate's extension or first bytes. Models and data may both have any extension."""
    if path.suffix.lower() == ".safetensors":
        return True
    try:
        return path.is_file() and re.match(SAFETENSORS, _head(path)) is not None
    except OSError:
        return False


def check_not_pointer(path: Path) -> None:
    """Refuse the small text file that Git LFS leaves in place of one that it has not fetched."""
    if _head(path).startswith(LFS_POINTER):
        raise MultiopError(f"'{path}' is only a Git LFS pointer to the file. Fetch the file with `git lfs pull`.")


def check_not_foreign(path: Path) -> None:
    """Refuse a sound file of some other kind, which only has a binary format's extension."""
    head = _head(path)
    # Old versions of PyTorch, and its other protocols, write a bare pickle.
    is_pytorch_pickle = head.startswith(b"\x80") and path.suffix.lower() in (".pt", ".pth")
    for signature, advice in FOREIGN.items():
        if re.match(signature, head) and not is_pytorch_pickle:
            raise MultiopError(f"'{path}' is {advice}.")
    if head.startswith(b"PK") and zipfile.is_zipfile(path):
        raise MultiopError(
            f"'{path}' is a zip archive with no arrays in it. Unpack it, or if it is a workbook, give it the "
            "extension .xlsx."
        )
    is_text = head.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(rb"[\x00-\x08\x0e-\x19]", head)
    if is_text and b"\n" in head and not head.startswith((b"MATLAB", b"\x89HDF")):
        raise MultiopError(
            f"'{path}' holds text, which a {path.suffix} file does not. If it is a table, give it the extension .txt."
        )
