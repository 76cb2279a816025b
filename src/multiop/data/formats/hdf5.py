"""Plain HDF5, through h5py. Variables are named by their paths, and read only as far as they are sliced."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from multiop.data.contents import Array, Contents, Index
from multiop.data.formats.limits import DEEPEST_NESTING, MOST_ENTRIES, check_limit
from multiop.errors import MultiopError

is_hdf5 = h5py.is_hdf5


def _items(file: h5py.File, path: Path) -> Iterator[tuple[str, Any]]:
    """Each object once. Links to other files are not followed."""
    pending, seen = [("", file)], {file["/"].id}
    while pending:
        prefix, group = pending.pop()
        check_limit(f"The depth of nesting in '{path}'", prefix.count("/"), DEEPEST_NESTING)
        for name in group:
            if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                continue
            item = group[name]
            if isinstance(item, h5py.Group):
                if item.id in seen:
                    continue
                seen.add(item.id)
                pending.append((f"{prefix}{name}/", item))
            yield prefix + name, item


def _attributes(item: Any) -> dict[str, Any]:
    # References, such as NetCDF's links to dimensions, mean nothing once the file is closed.
    values = {name: None if name.endswith("_LIST") else item.attrs[name] for name in item.attrs}
    return {name: v.decode(errors="replace") if isinstance(v, bytes) else v for name, v in values.items()}


def _dataset(path: Path, name: str, dataset: h5py.Dataset) -> Array:
    attributes = _attributes(dataset)
    lies_elsewhere = dataset.is_virtual or bool(dataset.external)

    def read(index: Index) -> np.ndarray:
        if lies_elsewhere:
            raise MultiopError(f"'{name}' in '{path}' takes its values from other files. Give those files instead.")
        with h5py.File(path, "r") as file:
            values = np.asarray(file[name][index])
        if "_FillValue" in attributes and values.dtype.kind == "f":
            values[values == np.asarray(attributes["_FillValue"], values.dtype)] = np.nan
        return values

    units = attributes.get("units")
    return Array(
        dataset.shape,
        dataset.dtype,
        read,
        units=units if isinstance(units, str) else None,
        attributes=attributes,
    )


def read_tree(path: Path) -> Contents:
    arrays = {}
    with h5py.File(path, "r") as file:
        attributes = _attributes(file)
        for count, (name, item) in enumerate(_items(file, path)):
            check_limit(f"The number of entries in '{path}'", count, MOST_ENTRIES)
            if isinstance(item, h5py.Group):
                attributes |= {f"{name}/{key}": value for key, value in _attributes(item).items()}
            elif isinstance(item, h5py.Dataset) and item.shape is not None:
                arrays[name] = _dataset(path, name, item)
    return Contents(arrays, attributes=attributes)


def read(path: Path) -> Contents:
    """Numbered groups with equal members, such as 0000/data and 0001/data, are the samples of `data`."""
    contents = read_tree(path)
    members: dict[str, dict[str, Array]] = {}
    for name, array in contents.arrays.items():
        if numbered := re.fullmatch(r"([^/\d]*\d+)/(.+)", name):
            members.setdefault(numbered[1], {})[numbered[2]] = array
    groups = sorted(members, key=lambda group: (len(group), group))
    shapes = {tuple(sorted((name, a.shape) for name, a in members[group].items())) for group in groups}
    if len(groups) < 2 or len(shapes) > 1:
        return contents
    arrays = {name: array for name, array in contents.arrays.items() if name.partition("/")[0] not in members}
    arrays |= {name: _stacked([members[group][name] for group in groups]) for name in members[groups[0]]}
    first = f"{groups[0]}/"
    for key in [name.removeprefix(first) for name in contents.attributes if name.startswith(first)]:
        values: list[Any] = [contents.attributes.get(f"{group}/{key}") for group in groups]
        if all(value is not None and np.shape(value) == np.shape(values[0]) for value in values):
            arrays.setdefault(key, Array.of(np.array(values)))
    attributes = {name: v for name, v in contents.attributes.items() if name.partition("/")[0] not in members}
    return replace(contents, arrays=arrays, attributes=attributes)


def _stacked(parts: list[Array]) -> Array:
    def read(index: Index) -> np.ndarray:
        chosen = parts[index[0]] if index else parts
        return chosen.read(index[1:]) if isinstance(chosen, Array) else np.stack([p.read(index[1:]) for p in chosen])

    return replace(parts[0], shape=(len(parts), *parts[0].shape), read=read)
