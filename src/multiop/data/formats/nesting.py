"""Nested containers as flat names: `group/field` and `list[0]`."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from multiop.data.contents import Array
from multiop.data.formats.limits import check_depth, check_entry_count

Children = Callable[[Any], Iterable[tuple[str | int | None, Any]] | None]


def leaves(name: str, root: Any, children: Children, *, origin: Path) -> Iterator[tuple[str, Any]]:
    """Give each leaf with its name. The limits also end any cycle.

    `children` gives a container's entries, or None for a leaf. An entry whose key is None has the container's name.
    """
    pending = [(name, root, 0)]
    visited = 0
    while pending:
        name, value, depth = pending.pop()
        entries = children(value)
        if entries is None:
            yield name, value
            continue
        check_depth(origin, depth + 1)
        nested = [(_name_of(key, name), item, depth + 1) for key, item in entries]
        visited += len(nested)
        check_entry_count(origin, visited)
        pending += reversed(nested)


def _name_of(key: str | int | None, container: str) -> str:
    if key is None:
        return container
    return f"{container}[{key}]" if isinstance(key, int) else f"{container}/{key}".lstrip("/")


def plain_array(value: Any) -> Array | None:
    """Give an unpickled array, number, text or flat list as an array, and anything else as None."""
    is_flat_list = isinstance(value, list | tuple) and all(map(np.isscalar, value))
    if not (is_flat_list or isinstance(value, np.ndarray) or np.isscalar(value)):
        return None
    values = np.asarray(value)
    if values.dtype == object and all(isinstance(item, int | float | complex | np.number) for item in values.flat):
        values = values.astype(complex if any(map(np.iscomplexobj, values.flat)) else float)
    return Array.of(values)
