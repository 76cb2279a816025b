"""Tables: text in its many dialects, and solvers' exports."""

from multiop.data.formats.table.reader import members_of_families, read
from multiop.data.formats.table.writer import write

__all__ = ["SUFFIXES", "members_of_families", "read", "write"]

SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
