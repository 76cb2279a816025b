"""A table of designs, with a row for each run and a column for each parameter."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiop.data.contents import CELLS, Contents
from multiop.data.files.run_folder import FOLDER, SECONDS, STATUS, read_rows, write_rows
from multiop.data.formats import check_readable, open_file
from multiop.data.formats.table import members_of_families
from multiop.data.formats.table.numbers import MISSING, SPREADSHEET_ERROR
from multiop.data.schema.checks import reads_as_number
from multiop.errors import MultiopError

Columns = Mapping[str, Sequence[Any] | np.ndarray]
Designs = Columns | str | os.PathLike[str]

# Spreadsheets write decimal commas, or commas between thousands, which no solver reads.
WITH_COMMA = re.compile(r"[-+\u2212]?(\d+,\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3})+\.\d+)")
ZERO_PADDED = re.compile(r"0\d+")


def spelled(value: Any) -> str:
    """Write a value as the solver is given it. A number keeps all its digits."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def design_rows(designs: Designs) -> list[dict[str, str]]:
    """Return each design of a file or a dict of columns, with its values as text."""
    origin = "the designs"
    if isinstance(designs, str | os.PathLike):
        origin, designs = f"'{designs}'", _read_columns(Path(designs))
    columns = {str(name): _cells(str(name), designs[name]) for name in designs.keys()}  # noqa: SIM118 - or a DataFrame
    if STATUS in columns:
        # The table of an earlier study serves as the designs of a new one.
        columns = {name: cells for name, cells in columns.items() if name not in (FOLDER, STATUS, SECONDS)}
    if taken := columns.keys() & {FOLDER, SECONDS}:
        raise MultiopError(f"The column '{taken.pop()}' of {origin} has a name that the runs need. Rename it.")
    lengths = {name: len(cells) for name, cells in columns.items()}
    if len(set(lengths.values())) > 1:
        raise MultiopError(f"The columns of {origin} differ in length: {lengths}. Give each a value for every design.")
    if not any(lengths.values()):
        raise MultiopError(f"There is no design in {origin}. It needs a heading for each parameter, and a row per run.")
    for name, cells in columns.items():
        has_numbers = any(map(reads_as_number, cells))
        for number, cell in enumerate(cells, start=1):
            if _is_no_value(cell, has_numbers):
                raise MultiopError(f"Design {number} of {origin} has {cell!r} for '{name}'. Give it a value.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _is_no_value(cell: str, among_numbers: bool) -> bool:
    if reads_as_number(cell):
        return not math.isfinite(float(cell))
    is_gap = not cell.strip() or (among_numbers and cell in MISSING)
    return is_gap or "\0" in cell or bool(SPREADSHEET_ERROR.fullmatch(cell))


def _cells(name: str, column: Any) -> list[str]:
    if np.ndim(column) != 1:
        raise MultiopError(
            f"A design has one number or label for each parameter, but '{name}' has the shape {np.shape(column)}. "
            f"Give a list of values, and a column to each entry of a vector, as {name}_0 and {name}_1."
        )
    return [spelled(value) for value in column]


def _read_columns(path: Path) -> Columns:
    """A standard CSV file is read cell by cell, so that the solver gets each value as it was written."""
    check_readable(path)
    headings, *rows = (read_rows(path) if path.suffix.lower() == ".csv" else []) or [[]]
    names = [heading.strip() for heading in headings]
    are_names = all(name and not reads_as_number(name) and not set(name) & set(";\t#") for name in names)
    rows = [[cell.strip() for cell in row] for row in rows]
    if not (names and are_names and all(len(row) == len(names) for row in rows)):
        return _parsed_columns(path)
    if len(set(names)) < len(names):
        raise MultiopError(f"'{path}' has two columns with one heading. Give each its own.")
    written = {name: [_with_plain_minus(row[place]) for row in rows] for place, name in enumerate(names)}
    if not (with_commas := [name for name, cells in written.items() if any(map(WITH_COMMA.fullmatch, cells))]):
        return written
    parsed = _parsed_columns(path)
    return written | {name: parsed[name] for name in with_commas} if parsed.keys() >= {*with_commas} else parsed


def _with_plain_minus(cell: str) -> str:
    return plain if reads_as_number(plain := cell.replace("\u2212", "-")) else cell


def _parsed_columns(path: Path) -> dict[str, Any]:
    contents = open_file(path)
    columns: dict[str, np.ndarray] = {}
    repeats = members_of_families(contents)
    for name, array in contents.arrays.items():
        if contents.is_table and (len(array.shape) != 1 or array.dims == (name,)):
            continue
        if len(array.shape) == 2 and name not in repeats:
            columns |= {f"{name}_{entry}": column for entry, column in enumerate(contents.load(name).T)}
        elif array.shape:
            columns[name] = _column(contents, name)
    return {name: _whole_if_possible(values) for name, values in columns.items()}


def _column(contents: Contents, name: str) -> np.ndarray:
    """A number such as 007 names a case or a file, so the solver must get its zeros."""
    values, attributes = contents.load(name), contents.arrays[name].attributes
    if values.dtype.kind not in "iu" or CELLS not in attributes:
        return values
    cells = attributes[CELLS]
    return cells if any(ZERO_PADDED.fullmatch(spelled(cell)) for cell in cells) else values


def _whole_if_possible(values: np.ndarray) -> np.ndarray:
    """Readers of tables give floats, but a solver that counts cells cannot take 20.0."""
    are_whole = values.dtype.kind == "f" and bool((np.abs(values) < 2**53).all() and (values == values.round()).all())
    return values.astype(np.int64) if are_whole else values


def write_designs(designs: Columns, path: Path) -> None:
    """Write the designs as a CSV file that `run` reads."""
    write_rows(path, [list(designs), *zip(*(map(spelled, column) for column in designs.values()), strict=True)])
