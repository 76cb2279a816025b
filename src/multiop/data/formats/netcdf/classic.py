"""The classic NetCDF formats CDF-1, CDF-2 and CDF-5, through netCDF4."""

import math
import os
from pathlib import Path
from typing import IO, Any

import numpy as np

from multiop.data.contents import Array, Contents, Index
from multiop.data.formats.hierarchical.open_files import opened
from multiop.data.formats.lazy_arrays import index_ranges
from multiop.data.formats.limits import check_entry_count

# The bytes in a value, by the number of its type.
TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}
VALUES_PER_BLOCK = 2**20


def is_classic(path: Path) -> bool:
    """Tell a classic NetCDF file from a NetCDF-4 one, by its first bytes."""
    with path.open("rb") as stream:
        return stream.read(3) == b"CDF"


def _open(path: Path) -> Any:
    import netCDF4

    # The library fetches any name that looks like a URL, which a resolved path cannot.
    file = netCDF4.Dataset(path.resolve())
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    return file


def read(path: Path) -> Contents:
    """Give the raw variables with their dimensions."""
    # The library reads zeros where a file is cut short.
    with path.open("rb") as stream:
        declared = _Header(stream, path).size_of_file()
    if (found := path.stat().st_size) < declared:
        raise EOFError(f"it has {found:,} of its {declared:,} bytes")
    with opened(path, _open) as file:
        arrays = {name: _variable(path, name, variable) for name, variable in file.variables.items()}
        return Contents(arrays, attributes=_attributes(file))


def _attributes(item: Any) -> dict[str, Any]:
    return {name: item.getncattr(name) for name in item.ncattrs()}


def _variable(path: Path, name: str, variable: Any) -> Array:
    def read_slice(index: Index) -> np.ndarray:
        with opened(path, _open) as file:
            return _read_slice(file.variables[name], index)

    return Array(variable.shape, variable.dtype, read_slice, variable.dimensions, attributes=_attributes(variable))


def _read_slice(variable: Any, index: Index) -> np.ndarray:
    """Read a slice. The library takes a stride one value at a time, so whole blocks are read and then thinned."""
    ranges, shape = index_ranges(index, variable.shape)
    if all(pick.step == 1 for pick in ranges) or 0 in shape:
        return np.asarray(variable[index or ...]).reshape(shape)
    rows, *others = ranges
    box = [slice(pick.start, pick[-1] + 1) for pick in others]
    steps = tuple(slice(None, None, pick.step) for pick in ranges)
    per_block = max(1, VALUES_PER_BLOCK // (rows.step * math.prod(side.stop - side.start for side in box)))
    values = np.empty([len(pick) for pick in ranges], variable.dtype)
    for start in range(0, len(rows), per_block):
        block = rows[start : start + per_block]
        values[start : start + per_block] = variable[(slice(block.start, block[-1] + 1), *box)][steps]
    return values.reshape(shape)


def _with_padding(size: int) -> int:
    """Round a size up to the multiple of four bytes that it takes in the file."""
    return size + -size % 4


class _Header:
    """A walk through a header, as the NetCDF format specification lays it out, to find where the data must end."""

    def __init__(self, stream: IO[bytes], path: Path) -> None:
        self._stream = stream
        self._path = path
        version = self._number(4) % 256
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 4 if version == 1 else 8

    def size_of_file(self) -> int:
        """Read the rest of the header, and return how many bytes a complete file has."""
        records = self._count()
        lengths = []
        for _ in self._entries():
            self._skip(self._count())
            lengths.append(self._count())
        self._skip_attributes()
        ends = [0]
        in_records = []
        for _ in self._entries():
            self._skip(self._count())
            shape = [lengths[self._count()] for _ in range(self._count())]
            self._skip_attributes()
            size = TYPE_SIZES[self._number(4)] * math.prod(length for length in shape if length)
            self._count()  # The stated size overflows for large variables.
            start = self._number(self._offset_bytes)
            if 0 in shape:
                in_records.append((start, size))
            else:
                ends.append(start + size)
        # A file that was streamed leaves its number of records unstated, with every bit set.
        if 0 < records < 256**self._count_bytes - 1:
            sizes = [size for _, size in in_records]
            # The records of a single variable are not padded.
            stride = sizes[0] if len(sizes) == 1 else sum(map(_with_padding, sizes))
            ends += [start + (records - 1) * stride + size for start, size in in_records]
        return max(ends)

    def _number(self, size: int) -> int:
        if len(content := self._stream.read(size)) < size:
            raise EOFError("it ends within its header")
        return int.from_bytes(content, "big")

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _skip(self, size: int) -> None:
        self._stream.seek(_with_padding(size), os.SEEK_CUR)

    def _entries(self) -> range:
        self._number(4)
        if (count := self._count()) > self._path.stat().st_size:
            raise EOFError("its header lists more than it can hold")
        check_entry_count(self._path, count)
        return range(count)

    def _skip_attributes(self) -> None:
        for _ in self._entries():
            self._skip(self._count())
            self._skip(TYPE_SIZES[self._number(4)] * self._count())
