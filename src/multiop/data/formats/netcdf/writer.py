"""Writing NetCDF-4, through netCDF4, which never calls back into Python while it writes."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xarray as xr

from multiop.data.formats.self_description import description_texts, substitute_names
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import Roles

BYTES_PER_CHUNK = 2**16
LONGEST_NAME = 240
GROUP_PATH = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)+", re.ASCII)


def _legal_name(name: str) -> str:
    name = re.sub(r"[/\x00-\x1f\x7f]| $", "_", unicodedata.normalize("NFC", name))
    name = name.encode()[:LONGEST_NAME].decode(errors="ignore")
    return name if re.match(r"\w|[^\x00-\x7f]", name) else f"_{name}"


def _stored_names(dataset: xr.Dataset) -> dict[str, str]:
    """Choose a substitute for each name that NetCDF forbids. One such as `results/u` goes into a group instead."""
    names = [str(name) for name in (*dataset.variables, *dataset.dims)]
    taken = set(names)

    def respell(name: str) -> str:
        *groups, leaf = name.split("/")
        parents = {"/".join(groups[: depth + 1]) for depth in range(len(groups))}
        is_free = not parents & taken and not {*groups, leaf} & set(dataset.dims)
        return name if name in dataset.data_vars and GROUP_PATH.fullmatch(name) and is_free else _legal_name(name)

    return substitute_names(names, respell)


@contextmanager
def _naming_the_cause(path: Path) -> Iterator[None]:
    """The library reports a full disk as an HDF error or a lack of permission. Writing a little more tells which."""
    try:
        yield
    except (RuntimeError, PermissionError):
        try:
            with path.open("ab") as stream:
                stream.write(bytes(16 * BYTES_PER_CHUNK))
        finally:
            # The library cannot close the file now, so deleting it would not free its space.
            os.truncate(path, 0)
        raise


def _chunk_shape(variable: xr.Variable) -> tuple[int, ...]:
    samples = max(1, BYTES_PER_CHUNK // variable[0].nbytes)
    return samples, *variable.shape[1:]


def _write_groups(dataset: xr.Dataset, path: Path, roles: Roles | None, *, can_grow: bool) -> dict[str, str]:
    """Write the dataset, and return its substitute names. With `can_grow`, samples can be appended later."""
    stored_names = _stored_names(dataset)
    dataset = dataset.rename(stored_names).assign_attrs(description_texts(roles, stored_names))
    # The library stores garbage where one file has complex numbers of both precisions.
    if any(variable.dtype == np.complex128 for variable in dataset.variables.values()):
        singles = {name: variable for name, variable in dataset.variables.items() if variable.dtype == np.complex64}
        dataset = dataset.assign({name: variable.astype(complex) for name, variable in singles.items()})
    # NetCDF lists a variable's coordinates with spaces between them, so one with a space is stored as plain data.
    dataset = dataset.reset_coords([n for n in dataset.coords if " " in str(n) and n not in dataset.dims])
    nested = [str(name) for name in dataset.data_vars if "/" in str(name)]
    groups = {"": dataset.drop_vars(nested)}
    for name in nested:
        group, _, leaf = name.rpartition("/")
        variable = dataset.variables[name]
        grid = {dim: dataset.variables[dim] for dim in variable.dims if dim in dataset.coords and dim != SAMPLE}
        groups[group] = groups.get(group, xr.Dataset()).assign({leaf: variable}).assign_coords(grid)
    for group, members in groups.items():
        chunks = {
            name: {"chunksizes": _chunk_shape(variable)}
            for name, variable in members.variables.items()
            if can_grow and SAMPLE in variable.dims
        }
        members.to_netcdf(
            path.resolve(),
            mode="a" if group else "w",
            group=group or None,
            engine="netcdf4",
            encoding=chunks,
            unlimited_dims=[SAMPLE] if chunks else None,
            auto_complex=True,
        )
    return stored_names


def write(dataset: xr.Dataset, path: Path, roles: Roles | None) -> None:
    """Write a whole dataset, with its roles as an attribute."""
    with _naming_the_cause(path):
        _write_groups(dataset, path, roles, can_grow=False)


def write_parts(parts: Iterator[xr.Dataset], path: Path, roles: Roles | None) -> None:
    """Write samples as they arrive, holding one part at a time."""
    import netCDF4

    first = next(parts)
    sampled = [str(name) for name, variable in first.variables.items() if SAMPLE in variable.dims]
    has_complex = any(first[name].dtype.kind == "c" for name in sampled)
    start = first.sizes[SAMPLE]
    with _naming_the_cause(path):
        stored_names = _write_groups(first, path, roles, can_grow=True)
        with netCDF4.Dataset(path.resolve(), "a", auto_complex=has_complex) as file:
            variables = {name: file[stored_names.get(name, name)] for name in sampled}
            for variable in variables.values():
                variable.set_var_chunk_cache(size=16 * BYTES_PER_CHUNK)
            for part in parts:
                stop = start + part.sizes[SAMPLE]
                for name, variable in variables.items():
                    values = part[name].values
                    stored_type = {"U": object, "b": np.int8}.get(values.dtype.kind, values.dtype)
                    variable[start:stop] = values.astype(stored_type, copy=False)
                start = stop
