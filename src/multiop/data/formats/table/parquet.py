"""Parquet files, which give the variables that the same table gives as CSV."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from multiop.data.contents import CELLS, Array, check_fits
from multiop.data.formats.folders import natural_order
from multiop.data.formats.limits import DEEPEST_NESTING, check_column_count, check_limit
from multiop.data.formats.table.csv.columns import column_of_cells
from multiop.data.formats.table.csv.dialect import Dialect
from multiop.data.formats.table.variables import Variables, name_columns, with_families
from multiop.errors import MultiopError, listing, warn

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

SUFFIXES = (".parquet", ".pq")
SIGNATURE = b"PAR1"
UNNAMED_INDEX = "__index_level_"


def is_folder(path: Path) -> bool:
    """Tell whether a path is a folder of Parquet files, as Spark, Dask and pandas write a large table."""
    return path.suffix.lower() in SUFFIXES and os.path.isdir(path)  # noqa: PTH112 - unlike Path.is_dir, it never raises


def read(path: Path) -> Variables:
    """Read a whole Parquet file or folder. A column of lists gives a variable with further axes."""
    table = _flatten_structs(_load(path), path)
    if not table.num_rows:
        raise MultiopError(f"The table '{path}' has no rows. Create or copy it again.")
    names, columns, skipped = [], [], []
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        # pandas stores an evenly spaced index as its range alone.
        if isinstance(index, dict) and index.get("name") and index["name"] not in table.column_names:
            steps = range(index["start"], index["stop"], index["step"])
            if len(steps) == table.num_rows:
                names.append(str(index["name"]))
                columns.append(Array.of(np.asarray(steps)))
    for field, values in zip(table.schema, table.columns, strict=True):
        if field.name.startswith(UNNAMED_INDEX):
            continue
        column = _column(values.combine_chunks(), f"Column '{field.name}' of '{path}'")
        if column is None:
            skipped.append(field.name)
            continue
        metadata = field.metadata or {}
        units = metadata.get(b"units", metadata.get(b"unit", b"")).decode()
        names.append(field.name.strip())
        columns.append(replace(column, units=units or None))
    if skipped:
        warn(f"The columns {listing(skipped)} of '{path}' hold neither numbers nor text, and are left out.")
    return with_families(name_columns(names, columns, f"'{path}'"))


def _load(path: Path) -> "pa.Table":
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if is_folder(path):
            return _load_parts(path)
        with pq.ParquetFile(path) as file:
            _check_size(path, [file.metadata])
            return file.read()
    except pa.ArrowNotImplementedError as error:
        raise MultiopError(f"'{path}' uses a part of Parquet that cannot be read ({error}). Save it again.") from error
    except (pa.ArrowInvalid, OSError) as error:
        cause = str(error).strip().partition("\n")[0][:160]
        raise MultiopError(
            f"'{path}' is truncated, damaged or not a Parquet file ({cause}). Create or copy it again."
        ) from error


def _check_size(path: Path, parts: list["pq.FileMetaData"]) -> None:
    check_column_count(f"'{path}'", max(part.num_columns for part in parts))
    groups = [part.row_group(number) for part in parts for number in range(part.num_row_groups)]
    values = sum(group.column(number).num_values for group in groups for number in range(group.num_columns))
    check_fits(f"Reading '{path}'", max(16 * values, 2 * sum(group.total_byte_size for group in groups)))


def _load_parts(folder: Path) -> "pa.Table":
    """Join the files of a folder in natural order. Subfolders such as `speed=10` give a column."""
    import pyarrow as pa
    import pyarrow.dataset as ds

    dataset = ds.dataset(folder.resolve(), format="parquet", partitioning="hive")
    parts = sorted(dataset.get_fragments(), key=lambda part: natural_order(part.path))
    if not parts:
        raise MultiopError(f"The folder '{folder}' holds no Parquet files. Create or copy it again.")
    _check_size(folder, [part.metadata for part in parts])
    for part in parts:
        if differing := set(part.physical_schema.names) ^ set(parts[0].physical_schema.names):
            raise MultiopError(
                f"'{parts[0].path}' and '{part.path}' are parts of one table, but only one of them has "
                f"{listing(sorted(differing))}. Write the folder again."
            )
    # A column may hold whole numbers, or nothing, in one part alone.
    schema = pa.unify_schemas([dataset.schema, *(part.physical_schema for part in parts)], promote_options="permissive")
    return ds.FileSystemDataset(parts, schema, dataset.format, dataset.filesystem).to_table()


def _flatten_structs(table: "pa.Table", path: Path) -> "pa.Table":
    """Turn the field `a` of each struct `s` into the column `s.a`."""
    import pyarrow as pa

    depth = 0
    while any(pa.types.is_struct(field.type) for field in table.schema):
        depth += 1
        check_limit(f"The nesting of structs in '{path}'", depth, DEEPEST_NESTING)
        table = table.flatten()
    return table


def _column(values: "pa.Array", where: str) -> Array | None:
    import pyarrow as pa

    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.type in (pa.string(), pa.large_string(), pa.string_view()):
        cells = values.to_pandas()
        column = column_of_cells(cells, Dialect(), where, range(len(cells)))
        if column.dtype.kind == "U":
            return column
        return replace(column, attributes={CELLS: cells.fillna("").to_numpy(dtype=str)})
    if pa.types.is_temporal(values.type):
        return Array.of(values.to_pandas().astype(str).fillna("").to_numpy(dtype=str))
    numbers = _numbers(values, where)
    return None if numbers is None else Array.of(numbers)


def _numbers(values: "pa.Array", where: str) -> np.ndarray | None:
    """Convert a column to numbers, or return None. Each level of lists adds an axis, and NaN pads short lists."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(values, pa.FixedShapeTensorArray):
        return values.to_numpy_ndarray()
    if isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        entries = None if isinstance(values, pa.MapArray) else _numbers(values.flatten(), where)
        if entries is None:
            return None
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        shape = (len(values), int(lengths.max(initial=0)), *entries.shape[1:])
        if (lengths == shape[1]).all():
            return entries.reshape(shape)
        check_fits(f"{where}, padded to its longest list,", 8 * int(np.prod(shape, dtype=float)))
        padded = np.full(shape, np.nan)
        padded[np.arange(shape[1]) < lengths[:, None]] = entries
        return padded
    kind = values.type
    is_plain = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    if is_plain and not values.null_count:
        return values.to_numpy(zero_copy_only=False, writable=True)
    if is_plain or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)
    return None
