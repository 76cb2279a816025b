"""NetCDF: the classic formats, and version 4, which is HDF5."""

from pathlib import Path

from multiop.data.contents import Contents
from multiop.data.formats.hierarchical import cf, hdf5
from multiop.data.formats.hierarchical.open_files import kept_open
from multiop.data.formats.netcdf import classic, version4
from multiop.data.formats.netcdf.writer import write, write_parts

__all__ = ["SUFFIXES", "kept_open", "read", "write", "write_parts"]

SUFFIXES = (".nc", ".nc4", ".cdf")


def read(path: Path) -> Contents:
    """Read a NetCDF file, or an HDF5 file that may be one."""
    if classic.is_classic(path):
        return cf.decode_variables(classic.read(path))
    tree = hdf5.read_tree(path)
    if version4.is_netcdf(tree, has_netcdf_suffix=path.suffix.lower() in SUFFIXES):
        return cf.decode_variables(version4.from_tree(tree))
    return hdf5.from_tree(tree)
