"""Nested containers as flat names: `group/field` and `list[0]`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from multiop.data.formats.limits import DEEPEST_NESTING, MOST_ENTRIES, check_limit

Children = Callable[[Any], Iterable[tuple[str | int, Any]] | None]


def leaves(name: str, root: Any, children: Children, *, origin: object) -> Iterator[tuple[str, Any]]:
    """`children` gives a container's entries, or None for a leaf. The limits also end any cycle."""
    pending, visited = [(name, root, 0)], 0
    while pending:
        name, value, depth = pending.pop()
        entries = children(value)
        if entries is None:
            yield name, value
            continue
        check_limit(f"The depth of nesting in '{origin}'", depth + 1, DEEPEST_NESTING)
        nested = [
            (f"{name}[{k}]" if isinstance(k, int) else f"{name}/{k}".lstrip("/"), v, depth + 1) for k, v in entries
        ]
        visited += len(nested)
        check_limit(f"The number of entries in '{origin}'", visited, MOST_ENTRIES)
        pending += reversed(nested)
