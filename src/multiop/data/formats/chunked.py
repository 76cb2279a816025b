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


def _sampled(part: xr.Dataset) -> dict[str, xr.Variable]:
    return {str(name): variable for name, variable in part.variables.items() if SAMPLE in variable.dims}


def _size(first: xr.Dataset, count: int) -> int:
    return sum(variable.nbytes for variable in _sampled(first).values()) // first.sizes[SAMPLE] * count


def joined_parts(parts: Iterator[xr.Dataset], count: int) -> xr.Dataset:
    """Without holding the samples twice."""
    first, start = next(parts), 0
    if first.sizes[SAMPLE] == count:
        return first
    check_fits(f"A set of {count:,} samples", _size(first, count), "Use fewer, or save them to a .nc file.")
    sampled = _sampled(first)
    # A later label may be longer than any in the first part.
    wholes = {
        n: np.empty((count, *v.shape[1:]), object if v.dtype.kind == "U" else v.dtype) for n, v in sampled.items()
    }
    for part in itertools.chain([first], parts):
        for name, whole in wholes.items():
            whole[start : start + part.sizes[SAMPLE]] = part[name].values
        start += part.sizes[SAMPLE]
    variables = {
        name: xr.Variable(v.dims, wholes[name].astype(str) if v.dtype.kind == "U" else wholes[name], v.attrs)
        for name, v in sampled.items()
    }
    everything = {name: variables.get(str(name), variable) for name, variable in first.variables.items()}
    return xr.Dataset({name: everything[name] for name in first.data_vars}, {n: everything[n] for n in first.coords})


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
    """Only NetCDF is written as the parts arrive. Gives the sizes of each variable."""
    check_output(path)
    remove_leftovers(path)
    first = next(parts)
    parts = itertools.chain([first], parts)
    if path.suffix.lower() != ".nc" or first.sizes[SAMPLE] == count:
        write_file(joined_parts(parts, count), path, roles_of(first))
    else:
        if (size := _size(first, count)) > (free := shutil.disk_usage(path.resolve().parent).free):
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
