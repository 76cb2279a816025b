"""NetCDF, classic and 4, through xarray, which applies fill values, scales and offsets."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from multiop.data.contents import Array, Contents, Index, from_memory
from multiop.data.formats import hdf5
from multiop.data.formats.limits import ROLES_KEY
from multiop.data.roles import Roles
from multiop.errors import MultiopError

# What the NetCDF library leaves in cells that were never written, with no attribute to say so.
DEFAULT_FILL = 9.969209968386869e36


def _open(path: Path, group: str | None = None) -> xr.Dataset:
    with path.open("rb") as stream:
        is_classic = stream.read(3) == b"CDF"
    options: dict = {"engine": "scipy"} if is_classic else {"engine": "h5netcdf", "group": group}
    # Times stay numbers in the file's own units, and no coordinate is read until it is needed.
    return xr.open_dataset(path, decode_times=False, decode_timedelta=False, create_default_indexes=False, **options)


def read(path: Path) -> Contents:
    groups: list[str | None] = [None]
    if hdf5.is_hdf5(path):
        plain = hdf5.read(path)
        if not any("DIMENSION_LIST" in array.attributes for array in plain.arrays.values()):
            # xarray would join its unnamed axes by their lengths.
            return plain
        groups += sorted({name.rpartition("/")[0] for name in plain.arrays} - {""})

    def reopening(group: str | None, name: str, array: Array) -> Array:
        def read_slice(index: Index) -> np.ndarray:
            with _open(path, group) as dataset:
                values = np.array(dataset.variables[name][index].values, copy=None)
            is_unwritten = values.dtype.kind == "f" and values.dtype.itemsize > 2 and values == DEFAULT_FILL
            return np.where(is_unwritten, np.nan, values) if np.any(is_unwritten) else values

        return replace(array, read=read_slice)

    arrays: dict[str, Array] = {}
    attributes: dict[str, Any] = {}
    for group in groups:
        with _open(path, group) as dataset:
            prefix = f"{group}/" if group else ""
            arrays |= {prefix + name: reopening(group, name, a) for name, a in from_memory(dataset).arrays.items()}
            attributes |= {f"{prefix}{name}": value for name, value in dataset.attrs.items()}
    stored = attributes.pop(ROLES_KEY, None)
    return Contents(arrays, attributes=attributes, roles=None if stored is None else Roles.model_validate_json(stored))


def write(dataset: xr.Dataset, path: Path, roles: Roles | None) -> None:
    for name in map(str, [*dataset.variables, *dataset.dims]):
        if "/" in name:
            raise MultiopError(f"NetCDF cannot store the name '{name}', which has a '/'. Write .npz or .csv instead.")
    if roles is not None:
        dataset = dataset.assign_attrs({ROLES_KEY: roles.model_dump_json()})
    dataset.to_netcdf(path, engine="h5netcdf")
