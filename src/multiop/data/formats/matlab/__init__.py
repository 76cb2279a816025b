"""MATLAB files: v5 through SciPy, and v7.3, which is HDF5 with every axis reversed."""

from pathlib import Path

import h5py

from multiop.data.contents import Contents
from multiop.data.formats.matlab import v5, v73
from multiop.data.formats.matlab.v5 import write
from multiop.data.formats.self_description import with_stored_description

__all__ = ["read", "write"]


def read(path: Path) -> Contents:
    """Read a .mat file of any version, and restore its roles if multiop wrote it."""
    return with_stored_description(Contents(v73.read(path) if h5py.is_hdf5(path) else v5.read(path)))
