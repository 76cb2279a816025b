"""HDF5, through h5py. Variables are named by their paths, and read only as far as they are sliced."""

import bisect
import posixpath
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from multiop.data.contents import Array, Contents, Index
from multiop.data.formats.failures import unreadable
from multiop.data.formats.hierarchical import cf
from multiop.data.formats.hierarchical.groups import with_groups_as_samples
from multiop.data.formats.hierarchical.open_files import opened
from multiop.data.formats.lazy_arrays import as_words, fields_of, holds_text, map_values
from multiop.data.formats.limits import DEEPEST_NESTING, check_depth, check_entry_count
from multiop.errors import MultiopError

SCALES = "DIMENSION_LIST"
"""The attribute that gives the path of the dimension scale on each axis of a dataset, or None for an axis with none."""
# Filters with lower numbers are part of HDF5 itself.
FIRST_PLUGIN = 256
# HDF5 itself follows no longer a chain.
MOST_LINKS = 16
NESTED_LINKS = 2


def open_for_reading(path: Path) -> h5py.File:
    """Open a file read-only, in the form that `opened` takes."""
    return h5py.File(path, "r")


def attributes_of(item: h5py.HLObject) -> dict[str, Any]:
    """Return the attributes of a group or dataset, without those whose types NumPy lacks."""
    attributes = {}
    stored = item.attrs
    # Most items have no attributes, and counting them is quicker than listing them.
    if not len(stored):
        return {}
    for name in stored:
        if name == "REFERENCE_LIST":
            continue
        try:
            value = stored[name]
        except (TypeError, OSError):  # NumPy has no equivalent of some types.
            continue
        attributes[decode_if_bytes(name)] = decode_if_bytes(value)
    return attributes


def decode_if_bytes(value: Any) -> Any:
    """Turn bytes into text, and leave any other value as it is."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _check_filters(dataset: h5py.Dataset, what: str) -> None:
    """Load the compression plugins if the dataset needs one, and refuse it if that one is not among them."""
    properties = dataset.id.get_create_plist()
    for position in range(properties.get_nfilters()):
        code, _, _, label = properties.get_filter(position)
        if code >= FIRST_PLUGIN and code != h5py.h5z.FILTER_LZF:
            import hdf5plugin  # noqa: F401 - importing it registers the filters
        if not h5py.h5z.filter_avail(code):
            raise MultiopError(
                f"{what} is compressed with HDF5 filter {code} ({label.decode(errors='replace') or 'unnamed'}), which "
                "is not installed. Set HDF5_PLUGIN_PATH to its plugin's folder, or save the file with gzip."
            )


def check_is_local(dataset: h5py.Dataset, what: str) -> None:
    """Refuse a virtual or external dataset, which would read other files than the one that was given."""
    if dataset.is_virtual or dataset.external:
        raise MultiopError(f"{what} takes its values from other files or datasets. Give those instead.")


def _dataset(path: Path, name: str, dataset: h5py.Dataset, attributes: dict[str, Any]) -> Array:
    what = f"'{name}' in '{path}'"

    def read(index: Index) -> np.ndarray:
        with opened(path, open_for_reading) as file:
            stored = file[name]
            check_is_local(stored, what)
            return np.asarray(stored[index])

    try:
        check_is_local(dataset, what)
        _check_filters(dataset, what)
        dtype = dataset.dtype
    except MultiopError as error:
        return unreadable(str(error))
    except (TypeError, ValueError):
        return unreadable(f"{what} has an HDF5 type that NumPy lacks. Save it as ordinary numbers.")
    units = attributes.get("units")
    return Array(dataset.shape, dtype, read, units=units if isinstance(units, str) else None, attributes=attributes)


def read_tree(path: Path) -> Contents:
    """Give every dataset as it is stored. Links within the file are followed, and those to other files are not."""
    arrays: dict[str, Array] = {}
    links: dict[str, str] = {}
    with opened(path, open_for_reading) as file:
        attributes = attributes_of(file)
        pending = [("", file["/"])]
        # The first path at which each object was met. Any later one is a link to it.
        paths = {hash(file["/"].id): ""}
        count = 0
        while pending:
            prefix, group = pending.pop()
            check_depth(path, prefix.count("/"))
            count += len(group)
            check_entry_count(path, count)
            for member in group:
                if isinstance(member, bytes):
                    name = prefix + decode_if_bytes(member)
                    arrays[name] = unreadable(f"The name of '{name}' in '{path}' is not in UTF-8. Rename it.")
                    continue
                name = prefix + member
                link = group.get(member, getlink=True)
                if isinstance(link, h5py.ExternalLink):
                    arrays[name] = unreadable(
                        f"'{name}' in '{path}' is a link to the file '{link.filename}', and such links are not "
                        "followed. Give that file instead."
                    )
                if isinstance(link, h5py.SoftLink):
                    links[name] = posixpath.normpath(posixpath.join(f"/{prefix}", link.path)).strip("/")
                if not isinstance(link, h5py.HardLink):
                    continue
                item = group[member]
                first_name = paths.setdefault(hash(item.id), name)
                if isinstance(item, h5py.Group) and first_name != name:
                    links[name] = first_name
                elif isinstance(item, h5py.Group):
                    pending.append((f"{name}/", item))
                    attributes |= {f"{name}/{key}": value for key, value in attributes_of(item).items()}
                elif isinstance(item, h5py.Dataset) and item.shape is not None:
                    arrays[name] = _dataset(path, name, item, attributes_of(item))
        for name, array in arrays.items():
            if SCALES in array.attributes:
                scales = [_scale_path(file, references, paths) for references in array.attributes[SCALES]]
                arrays[name] = replace(array, attributes={**array.attributes, SCALES: scales})
    targets = {name: _follow_links(target, links) for name, target in links.items()}
    return Contents(_with_links(arrays, targets, path), attributes=_with_links(attributes, targets, path))


def _scale_path(file: h5py.File, references: Any, paths: dict[int, str]) -> str | None:
    try:
        return paths.get(hash(file[references[-1]].id))
    except (IndexError, KeyError, TypeError, ValueError):  # Copying a dataset between files leaves these dangling.
        return None


def _follow_links(target: str, links: dict[str, str]) -> str:
    """Follow the soft links in a path, to the object that it ends at."""
    for _ in range(MOST_LINKS):
        parts = target.split("/", DEEPEST_NESTING + 1)
        heads = ("/".join(parts[: length + 1]) for length in range(len(parts)))
        head = next((head for head in heads if head in links), None)
        if head is None:
            break
        target = (links[head] + target.removeprefix(head)).lstrip("/")
    return target


def _with_links(entries: dict[str, Any], targets: dict[str, str], path: Path) -> dict[str, Any]:
    """Add the entries under their links' names. Links to groups nest only so deep, so loops end."""
    entries = entries | {name: entries[target] for name, target in targets.items() if target in entries}
    onward = {link: target for link, target in targets.items() if not link.startswith(f"{target}/")}
    if not onward:
        return entries
    for _ in range(NESTED_LINKS):
        names = sorted(entries)
        for link, target in onward.items():
            # "0" is the character after "/".
            members = names[bisect.bisect_left(names, f"{target}/") : bisect.bisect_left(names, f"{target}0")]
            entries |= {link + member.removeprefix(target): entries[member] for member in members}
            check_entry_count(path, len(entries))
    return entries


def from_tree(tree: Contents) -> Contents:
    """Give the variables of a file that follows no convention."""
    arrays: dict[str, Array] = {}
    for name, stored in tree.arrays.items():
        arrays |= {field: _decode_values(array) for field, array in fields_of(name, stored).items()}
    return with_groups_as_samples(replace(tree, arrays=arrays))


def _decode_values(array: Array) -> Array:
    """Decode text, packed numbers and fill values, which plain HDF5 files borrow from NetCDF."""
    if holds_text(array.dtype):
        return as_words(array)
    if array.dtype.kind in "iuf" and cf.is_packed(array):
        return cf.decode_numbers(array, is_coordinate=False)
    if array.dtype.kind == "f" and "_FillValue" in array.attributes:
        fill = np.asarray(array.attributes["_FillValue"], array.dtype)
        return map_values(array, lambda values: np.where(np.isin(values, fill), np.nan, values), array.dtype)
    return array
