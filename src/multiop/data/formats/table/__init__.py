"""Tables: text in its many dialects, solvers' exports, workbooks and Parquet."""

from multiop.data.formats.table.reader import SUFFIXES, read
from multiop.data.formats.table.units import split_brackets
from multiop.data.formats.table.variables import members_of_families
from multiop.data.formats.table.writer import write

__all__ = ["SUFFIXES", "members_of_families", "read", "split_brackets", "write"]
