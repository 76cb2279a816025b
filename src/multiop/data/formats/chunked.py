"""Samples that arrive in parts: joined in memory, or written to a file one part at a time."""

import itertools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import xarray as xr

from multiop import signals
from multiop.atomic import remove_leftovers, replacing
from multiop.data.contents import check_fits
from multiop.data.formats import check_output, netcdf, write_file
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import Roles
from multiop.errors import MultiopError


def _per_sample_variables(part: xr.Dataset) -> dict[str, xr.Variable]:
    return {str(name): variable for name, variable in part.variables.items() if SAMPLE in variable.dims}


def _total_bytes(first: xr.Dataset, count: int) -> int:
    """Estimate the size of `count` samples from the first part."""
    return sum(variable.nbytes for variable in _per_sample_variables(first).values()) // first.sizes[SAMPLE] * count


def join_parts(parts: Iterator[xr.Dataset], count: int) -> xr.Dataset:
    """Join parts that hold `count` samples in all into one dataset, without holding the samples twice."""
    first = next(parts)
    if first.sizes[SAMPLE] == count:
        return first
    check_fits(f"A set of {count:,} samples", _total_bytes(first, count), "Use fewer, or save them to a .nc file.")
    sampled = _per_sample_variables(first)
    wholes = {}
    for name, variable in sampled.items():
        # A later label may be longer than any in the first part.
        dtype = object if variable.dtype.kind == "U" else variable.dtype
        wholes[name] = np.empty((count, *variable.shape[1:]), dtype)
    start = 0
    for part in itertools.chain([first], parts):
        for name, whole in wholes.items():
            whole[start : start + part.sizes[SAMPLE]] = part[name].values
        start += part.sizes[SAMPLE]
    joined = dict(first.variables)
    for name, variable in sampled.items():
        values = wholes[name].astype(str) if variable.dtype.kind == "U" else wholes[name]
        joined[name] = xr.Variable(variable.dims, values, variable.attrs)
    return xr.Dataset({name: joined[name] for name in first.data_vars}, {name: joined[name] for name in first.coords})


def _interruptible(parts: Iterator[xr.Dataset]) -> Iterator[xr.Dataset]:
    """Let signals stop a long write while its next part is computed, when HDF5 is at rest."""
    while True:
        with signals.released():
            part = next(parts, None)
        if part is None:
            return
        yield part


def write_parts(
    parts: Iterator[xr.Dataset],
    count: int,
    path: Path,
    roles_of: Callable[[xr.Dataset], Roles | None] = lambda first: None,
) -> dict[str, dict[str, int]]:
    """Save parts that hold `count` samples in all, and return the sizes of each variable's dimensions.

    Only NetCDF is written as the parts arrive. For other formats they are joined in memory first. `roles_of` gives the
    roles to store, from the first part.
    """
    check_output(path)
    remove_leftovers(path)
    first = next(parts)
    parts = itertools.chain([first], parts)
    if path.suffix.lower() != ".nc" or first.sizes[SAMPLE] == count:
        write_file(join_parts(parts, count), path, roles_of(first))
    else:
        size = _total_bytes(first, count)
        free = shutil.disk_usage(path.resolve().parent).free
        if size > free:
            raise MultiopError(
                f"'{path}' needs {size / 1e9:,.1f} GB for {count:,} samples, but its disk has {free / 1e9:,.1f} GB "
                "free. Use fewer samples, or another disk."
            )
        with replacing(path) as scratch:
            netcdf.write_parts(_interruptible(parts), scratch, roles_of(first))
    return {
        str(name): {str(dim): n for dim, n in variable.sizes.items()} | {SAMPLE: count}
        for name, variable in first.data_vars.items()
    }
