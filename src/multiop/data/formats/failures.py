"""Why a file, or one variable in it, cannot be read. Only a damaged file is called damaged."""

import errno
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from multiop.data.contents import Array, Contents, Index
from multiop.errors import MultiopError, in_callers_terms

UNREADABLE = "why it cannot be read"
"""The attribute under which an `unreadable` variable keeps its reason."""
# HDF5, NetCDF and PyTorch report these causes in words alone.
OUT_OF_MEMORY = re.compile(r"allocat\w+ (memory|failed)|(not enough|out of) memory|failed to allocate", re.IGNORECASE)
LOCKED = re.compile(r"unable to lock file|already open for write|sharing violation|used by another process")
UNSUPPORTED = re.compile(r"not supported|unsupported|is encrypted|no conversion path|maximum supported", re.IGNORECASE)
SYSTEM_ERRORS = (errno.ENOENT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ESTALE, errno.ETIMEDOUT, errno.ENOLCK)


class DamagedFileError(MultiopError):
    """A file is cut short or corrupt, so that nothing in it can be trusted."""


def unreadable(reason: str) -> Array:
    """Make a placeholder for a variable, which is listed with `reason` and refused only when it is asked for."""

    def read(index: Index) -> np.ndarray:
        raise MultiopError(reason)

    return Array((), np.dtype(object), read, attributes={UNREADABLE: reason})


class FileContents(Contents):
    """Contents that refuse an `unreadable` variable with its reason, before its shape can be questioned."""

    def __getitem__(self, name: str) -> Array:
        array = super().__getitem__(name)
        if UNREADABLE in array.attributes:
            raise MultiopError(array.attributes[UNREADABLE])
        return array


@contextmanager
def explaining_failures(path: Path, format_name: str, *, is_binary: bool = True) -> Iterator[None]:
    """Turn whatever a format's library raises, from KeyError to zlib.error, into its cause and a fix."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"(torch|xarray|scipy|numpy|zarr|numcodecs)\b")
            yield
    except MultiopError:
        raise
    except Exception as error:
        raise _explanation(error, path, format_name, is_binary) from error


def _explanation(error: Exception, path: Path, format_name: str, is_binary: bool) -> MultiopError:
    # The file's own name must not be mistaken for the library's words.
    message = str(error).replace(str(path), "…").strip()
    cause = (message.splitlines() or [type(error).__name__])[0][:160]
    code = error.errno if isinstance(error, OSError) else None
    if isinstance(error, MemoryError) or code == errno.ENOMEM or OUT_OF_MEMORY.search(message):
        streaming = in_callers_terms(command="--memory", python="read(paths, stream=True)")
        return MultiopError(
            f"There is not enough memory to read '{path}' ({cause}). Use fewer samples or points, stream them with "
            f"{streaming}, or raise the job's limit on memory."
        )
    if code in SYSTEM_ERRORS:
        return MultiopError(f"The system cannot read '{path}': {os.strerror(code)}. Check the file and its disk.")
    if isinstance(error, BlockingIOError) or LOCKED.search(message):
        return MultiopError(
            f"'{path}' is locked by a program that has it open for writing. Let that finish or close the file, or read "
            "a copy. If its writer was killed, `h5clear -s` frees an HDF5 file."
        )
    if isinstance(error, PermissionError):
        return MultiopError(f"'{path}' cannot be read: permission denied. Check its permissions.")
    if isinstance(error, ValidationError):
        return MultiopError(
            f"The description that '{path}' holds of itself was edited, or written by a later multiop. Upgrade "
            "multiop, or save the data again."
        )
    is_cut_short = isinstance(error, EOFError | zipfile.BadZipFile | zlib.error)
    if not is_cut_short and (isinstance(error, NotImplementedError | ImportError) or UNSUPPORTED.search(message)):
        return MultiopError(
            f"'{path}' uses a feature that cannot be read ({cause}). Save its arrays again with the default options."
        )
    if not is_cut_short and not is_binary:
        return MultiopError(f"'{path}' cannot be read as a table ({cause}). Save it as plain CSV.")
    return DamagedFileError(
        f"'{path}' is truncated, damaged or not a {format_name} file ({cause}). Create or copy it again."
    )
