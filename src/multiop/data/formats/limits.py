"""Limits on what a file may declare, set above what users bring. docs/formats.md lists them."""

from pathlib import Path

from multiop.errors import MultiopError

DEEPEST_NESTING = 32
MOST_ENTRIES = 1_000_000
MOST_COLUMNS = 100_000
LARGEST_DESCRIPTION = 1_000_000
MOST_FILES = 200_000


def check_limit(what: str, found: int, limit: int) -> None:
    """Refuse a count that is past its limit. `what` names the count, and starts the message."""
    if found > limit:
        raise MultiopError(f"{what} is past the limit of {limit:,}. Save what you need in a simpler file.")


def check_depth(path: Path, depth: int) -> None:
    """Refuse a file whose groups or containers nest too deeply, as they do in a cycle."""
    check_limit(f"The depth of nesting in '{path}'", depth, DEEPEST_NESTING)


def check_entry_count(path: Path, count: int) -> None:
    """Refuse a file with too many variables, groups or attributes."""
    check_limit(f"The number of entries in '{path}'", count, MOST_ENTRIES)


def check_column_count(origin: str, count: int) -> None:
    """Refuse a table with too many columns. `origin` is what messages call it."""
    check_limit(f"The number of columns in {origin}", count, MOST_COLUMNS)
