"""What the groups of an HDF5, NetCDF or Zarr file mean: numbered ones are samples, and any may hold coordinates."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from multiop.data.contents import Array, Contents, Index
from multiop.data.formats.hierarchical.open_files import kept_open
from multiop.data.formats.lazy_arrays import stack_arrays
from multiop.data.schema.description import SAMPLE
from multiop.errors import argument, listing, warn

SPLIT = "the split that it belongs to"
"""The attribute of `train/NAME`, `validation/NAME` and `test/NAME`, where a file's groups divide its samples."""
NUMBERED = re.compile(r"([^/\d]*\d+)/(.+)")
NUMBERED_WITHIN = re.compile(r"([^/\d]+/[^/\d]*\d+)/(.+)")
SPLIT_WORDS = {
    "test": re.compile(r"(?<![a-z])(test|(hold|held)[_ -]?out|unseen)", re.IGNORECASE),
    "validation": re.compile(r"(?<![a-z])(valid|(val|eval|evaluation|dev|ood)(?![a-z]))", re.IGNORECASE),
}

MOST_GRIDS_COMPARED = 4

Members = dict[str, dict[str, Array]]
"""For each group, its arrays by their names within it."""


def with_groups_as_samples(contents: Contents) -> Contents:
    """Read numbered groups with equal members, such as 0000/data and 0001/data, as the samples of `data`.

    Groups such as test_0 are never joined with train_0. Each split then has separate variables, marked by `SPLIT`.
    """
    members = _numbered_groups(contents, NUMBERED) or _numbered_within_groups(contents)
    splits: dict[str, Members] = defaultdict(dict)
    for group in sorted(members, key=lambda group: (len(group), group)):
        splits[_split_of(group)][group] = members[group]
    if len(members) < 2 or not all(map(_are_alike, splits.values())):
        return contents
    # The members of groups within groups keep their paths too, since they are often parts of one sample.
    if _are_alike(members) and not any("/" in group for group in members):
        arrays = {name: array for name, array in contents.arrays.items() if name.partition("/")[0] not in members}
        attributes = {name: v for name, v in contents.attributes.items() if name.partition("/")[0] not in members}
    elif len(members) > len(splits):
        arrays, attributes = dict(contents.arrays), contents.attributes
    else:
        return contents
    for split, groups in splits.items():
        _warn_of_mixed_names(groups)
        for name, array in _stack_groups(groups, contents.attributes).items():
            if len(splits) > 1:
                arrays[f"{split}/{name}"] = replace(array, attributes={**array.attributes, SPLIT: split})
            elif name not in arrays or name in next(iter(groups.values())):
                arrays[name] = array
    return replace(contents, arrays=arrays, attributes=attributes)


def _numbered_groups(contents: Contents, pattern: re.Pattern[str]) -> Members:
    members: Members = defaultdict(dict)
    for name, array in contents.arrays.items():
        if numbered := pattern.fullmatch(name):
            members[numbered[1]][numbered[2]] = array
    return members


def _numbered_within_groups(contents: Contents) -> Members:
    """Find groups such as runs/run1 or train/0, if each split has one parent and their members' names are free."""
    members = _numbered_groups(contents, NUMBERED_WITHIN)
    parents = {group.partition("/")[0] for group in members}
    is_taken = any(
        name in contents.arrays and not is_coordinate_variable(name, array)
        for group_arrays in members.values()
        for name, array in group_arrays.items()
    )
    parents_share_a_split = len(set(map(_split_of, parents))) < len(parents)
    return {} if is_taken or parents_share_a_split else members


def _warn_of_mixed_names(groups: Members) -> None:
    kinds = {group.rstrip("0123456789"): group for group in reversed(groups)}
    if len(kinds) > 1:
        warn(
            f"The groups {listing(sorted(kinds.values()))}, … are read as the samples of one set. To keep some out of "
            "training, start their names with 'test'."
        )


def _split_of(group: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", group)
    return next((split for split, pattern in SPLIT_WORDS.items() if pattern.search(words)), "train")


def _are_alike(groups: Members) -> bool:
    return (
        len(
            {frozenset((name, array.shape) for name, array in group_arrays.items()) for group_arrays in groups.values()}
        )
        == 1
    )


def _stack_groups(groups: Members, attributes: dict[str, Any]) -> dict[str, Array]:
    """Stack each member of the groups, and each attribute that all of them have, along a sample axis."""
    first_group, first = next(iter(groups.items()))
    parts = {name: [group_arrays[name] for group_arrays in groups.values()] for name in first}
    for key in [name.removeprefix(f"{first_group}/") for name in attributes if name.startswith(f"{first_group}/")]:
        values: list[Any] = [attributes.get(f"{group}/{key}") for group in groups]
        if key not in parts and all(value is not None and np.shape(value) == np.shape(values[0]) for value in values):
            has_dims = np.ndim(values[0]) == 0 and any(array.dims for array in first.values())
            joined = np.array(values)
            parts[key] = [Array.of(joined[row, ...], () if has_dims else None) for row in range(len(groups))]
    count = max(array.sizes.get(SAMPLE, 1) for array in first.values())
    arrays = {}
    for name, series in parts.items():
        if not is_coordinate_variable(name, series[0]) or series[0].dims == (SAMPLE,):
            arrays[name] = _concatenate_samples(series, count)
        elif all(_are_equal(series[0], other) for other in series[1:]):
            arrays[name] = series[0]
        else:
            arrays[f"{name}_points"] = _concatenate_samples(series, count)
            warn(
                f"The coordinate '{name}' differs between the groups {listing(list(groups)[:2])}, …, so it is no grid. "
                f"To give each sample its own points, pass {argument('coords', f'{name}_points')}."
            )
    return arrays


def _concatenate_samples(parts: list[Array], count: int) -> Array:
    """Join the groups' arrays. Each group holds `count` samples, and an array with no sample axis serves them all."""
    dims = parts[0].dims
    if dims is not None and SAMPLE in dims:
        leading = (slice(None),) * dims.index(SAMPLE)
        whole = stack_arrays([part[(*leading, row)] for part in parts for row in range(count)])
    else:
        whole = stack_arrays([part for part in parts for _ in range(count)])

    def read(index: Index) -> np.ndarray:
        with kept_open():
            return whole.read(index)

    return replace(whole, read=read, dims=None if dims is None else (SAMPLE, *(dim for dim in dims if dim != SAMPLE)))


def is_coordinate_variable(name: str, array: Array) -> bool:
    """Tell whether an array is a coordinate in NetCDF's sense: it is named like its only dimension."""
    return array.dims == (name.rpartition("/")[2],)


def _are_equal(first: Array, other: Array) -> bool:
    if first is other:
        return True
    return first.shape == other.shape and first.units == other.units and np.array_equal(first.read(()), other.read(()))


def with_group_coordinates(contents: Contents) -> Contents:
    """Let each dimension find its coordinate, which by the CF conventions is in the nearest group that has one.

    `grid/x` is also given as `x`. Where groups disagree about `x`, their dimension is called by its path instead.
    """
    arrays = dict(contents.arrays)
    coordinates = {
        name: array for name, array in arrays.items() if is_coordinate_variable(name, array) and array.dims != (SAMPLE,)
    }
    distinct: dict[str, list[str]] = defaultdict(list)
    dims = {}
    for name, coordinate in coordinates.items():
        dim = name.rpartition("/")[2]
        arrays.setdefault(dim, coordinate)
        earlier = [dim, *distinct[dim][-MOST_GRIDS_COMPARED:]]
        dims[name] = next((other for other in earlier if _are_equal(arrays[other], coordinate)), name)
        if dims[name] == name:
            distinct[dim].append(name)

    def dim_of(name: str, dim: str, length: int) -> str:
        group = name
        while group := group.rpartition("/")[0]:
            if f"{group}/{dim}" in coordinates:
                return dims[f"{group}/{dim}"]
        is_another = dim in distinct and arrays[dim].shape != (length,)
        return f"{name.rpartition('/')[0] or name}/{dim}" if is_another else dim

    for name, array in contents.arrays.items():
        if array.dims:
            arrays[name] = array.named(*(dim_of(name, dim, n) for dim, n in zip(array.dims, array.shape, strict=True)))
    return replace(contents, arrays=arrays)
