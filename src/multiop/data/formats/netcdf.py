"""NetCDF, classic and 4, through xarray, which applies fill values, scales and offsets."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from multiop.data.contents import Array, Contents, Index, from_memory
from multiop.data.description import SAMPLE
from multiop.data.formats import hdf5
from multiop.data.formats.limits import ROLES_KEY
from multiop.data.roles import Roles
from multiop.errors import MultiopError

# What the NetCDF library leaves in cells that were never written, with no attribute to say so.
DEFAULT_FILL = 9.969209968386869e36
BYTES_PER_CHUNK = 2**16


def _open(path: Path, group: str | None = None) -> xr.Dataset:
    with path.open("rb") as stream:
        is_classic = stream.read(3) == b"CDF"
    options: dict = {"engine": "scipy"} if is_classic else {"engine": "h5netcdf", "group": group}
    # Times stay numbers in the file's own units, and no coordinate is read until it is needed.
    return xr.open_dataset(path, decode_times=False, decode_timedelta=False, create_default_indexes=False, **options)


_open_files: ContextVar[dict[tuple[Path, str | None], xr.Dataset] | None] = ContextVar("open_files", default=None)


@contextmanager
def kept_open() -> Iterator[None]:
    """Within this, the file last read stays open. Opening it costs far more than reading a few samples."""
    files: dict[tuple[Path, str | None], xr.Dataset] = {}
    token = _open_files.set(files)
    try:
        yield
    finally:
        _open_files.reset(token)
        for dataset in files.values():
            dataset.close()


def _opened(path: Path, group: str | None) -> AbstractContextManager[xr.Dataset]:
    if (files := _open_files.get()) is None:
        return _open(path, group)
    if (path, group) not in files:
        while files:
            files.popitem()[1].close()
        files[path, group] = _open(path, group)
    return nullcontext(files[path, group])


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
            with _opened(path, group) as dataset:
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


class _Sink(io.FileIO):
    """Keeps a failure to write until HDF5 has let go: on a full disk that library crashes as it closes the file."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        size = len(rest)
        try:
            while len(rest) and self.failure is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        if self.failure is not None:
            raise self.failure


def write(dataset: xr.Dataset, path: Path, roles: Roles | None, **options: Any) -> None:
    for name in map(str, [*dataset.variables, *dataset.dims]):
        if "/" in name:
            raise MultiopError(f"NetCDF cannot store the name '{name}', which has a '/'. Write .npz or .csv instead.")
    if roles is not None:
        dataset = dataset.assign_attrs({ROLES_KEY: roles.model_dump_json()})
    with _Sink(path, "w+") as sink:
        dataset.to_netcdf(sink, engine="h5netcdf", **options)


def write_parts(parts: Iterator[xr.Dataset], path: Path, roles: Roles | None) -> None:
    first = next(parts)
    sampled = {str(name): variable for name, variable in first.variables.items() if SAMPLE in variable.dims}
    chunks = {
        name: {"chunksizes": (max(1, BYTES_PER_CHUNK // v[0].nbytes), *v.shape[1:])} for name, v in sampled.items()
    }
    write(first, path, roles, unlimited_dims=[SAMPLE], encoding=chunks)
    with _Sink(path, "r+") as sink, h5netcdf.File(sink, "a") as file:
        for part in parts:
            if sink.failure is not None:
                break
            start = file.dimensions[SAMPLE].size
            file.resize_dimension(SAMPLE, start + part.sizes[SAMPLE])
            for name in sampled:
                values = part[name].values
                file[name][start:] = values.astype({"U": object, "b": np.int8}.get(values.dtype.kind, values.dtype))
