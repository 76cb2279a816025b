"""Tables: CSV and other text, solvers' exports, workbooks and Parquet.

`reader` tells these apart. Each kind gives its columns to `variables`, which names them and gathers numbered ones.
"""

from multiop.data.formats.table.csv.writer import write
from multiop.data.formats.table.reader import SUFFIXES, read
from multiop.data.formats.table.units import split_brackets
from multiop.data.formats.table.variables import members_of_families

__all__ = ["SUFFIXES", "members_of_families", "read", "split_brackets", "write"]
