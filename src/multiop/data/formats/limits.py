"""Limits on what a file may declare, set above what users bring. docs/formats.md lists them."""

from multiop.errors import MultiopError

DEEPEST_NESTING = 32
MOST_ENTRIES = 1_000_000
MOST_COLUMNS = 100_000
LARGEST_DESCRIPTION = 1_000_000
MOST_FILES = 200_000

ROLES_KEY = "multiop_description"
"""The attribute or variable under which a file describes itself, as JSON."""


def check_limit(what: str, found: int, limit: int) -> None:
    if found > limit:
        raise MultiopError(f"{what} is past the limit of {limit:,}. Save what you need in a simpler file.")
