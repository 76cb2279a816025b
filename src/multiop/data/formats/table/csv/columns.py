"""Parsing rows of text into columns of numbers or of labels."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from multiop.data.contents import CELLS, Array, Index
from multiop.data.formats.limits import check_column_count
from multiop.data.formats.table.csv.dialect import WHITESPACE, Dialect, cut_at, split, word_ends
from multiop.data.formats.table.numbers import MISSING, NUMBER, OVERFLOW, SHORT_EXPONENT, SPREADSHEET_ERROR, to_number
from multiop.data.formats.table.text_file import TextFile
from multiop.errors import MultiopError, argument, warn

# Text that a spreadsheet would run is written behind an apostrophe.
APOSTROPHE = re.compile(r"^'(?=[=+@-])")
SPACES = Dialect()


def parse_columns(
    file: TextFile, rows: list[int], names: list[str], dialect: Dialect = SPACES, *, may_be_ragged: bool = False
) -> list[Array]:
    """Parse the lines whose numbers are `rows` into one column for each of `names`.

    With `may_be_ragged`, NaN fills the end of a short row that spaces separate.
    """
    check_column_count(file.origin, len(names))
    lines = [file.lines[number] for number in rows]
    frame = _parse_frame(file, rows, lines, len(names), dialect)
    if dialect.separator == WHITESPACE:
        gaps = np.flatnonzero(frame[len(names) - 1].isna())
        short = [int(row) for row in gaps if len(split(lines[row], WHITESPACE)) < len(names)]
        if short and may_be_ragged:
            warn(f"{file.origin} has {len(short)} short row(s), such as {file.quote(rows[short[0]])}. NaN fills them.")
        elif short:
            _fill_blank_fields(file, rows, lines, short, len(names))
            frame = _parse_frame(file, rows, lines, len(names), dialect)
    cells = _parse_frame(file, rows, lines, len(names), dialect, as_text=True) if file.keeps_cells else None
    columns = []
    for name, (position, values) in zip(names, frame.items(), strict=False):
        if values.dtype.kind not in "biuf":
            columns.append(column_of_cells(values, dialect, f"Column '{name}' of {file.origin}", rows))
            continue
        column = Array.of(values.to_numpy())
        if cells is not None and column.dtype.kind != "b":
            plain = _with_decimal_points(cells[position].fillna("").str.strip(), dialect)
            column = replace(column, attributes={CELLS: plain.to_numpy(dtype=str)})
        columns.append(column)
    return columns


def _parse_frame(
    file: TextFile, rows: list[int], lines: list[str], width: int, dialect: Dialect, *, as_text: bool = False
) -> pd.DataFrame:
    """Parse the lines with pandas, and point at any that has too many cells or an open quote."""

    def overflow(row: int) -> MultiopError:
        return MultiopError(
            f"{file.origin} has {width} columns, but this row has more: {file.quote(rows[row])}. Repair it, and "
            "quote any value that holds the separator."
        )

    # The parser takes the width from the first row, and would drop its further cells.
    first = split(lines[0], dialect.separator)
    if any(first[width:]):
        raise overflow(0)
    try:
        frame = pd.read_csv(
            io.BytesIO("\n".join(lines).encode()),
            sep=dialect.separator,
            decimal=dialect.decimal,
            thousands=dialect.thousands,
            header=None,
            # One more than there are headings, to see a row that overflows them.
            names=range(max(width + 1, len(first))),
            index_col=False,
            dtype=str if as_text else None,
            na_values=MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError:
        frame = None
    if frame is None or len(frame) != len(lines):
        for row, line in enumerate(lines):
            if line.count('"') % 2:
                raise MultiopError(f"A quote is never closed in {file.origin}: {file.quote(rows[row])}. Close it.")
        raise overflow(int(np.argmax([len(split(line, dialect.separator)) for line in lines])))
    overflows = np.any([pd.notna(frame[position].to_numpy()) for position in range(width, frame.shape[1])], axis=0)
    if overflows.any():
        raise overflow(int(overflows.argmax()))
    return frame


def _fill_blank_fields(file: TextFile, rows: list[int], lines: list[str], short: list[int], width: int) -> None:
    """Write NaN into the gaps of short rows. Where spaces separate the cells, only alignment shows where those are."""
    full = next((line for line in lines if len(line.split()) == width), "")
    ends = word_ends(full)
    for row in short:
        if "  " not in full or not set(word_ends(lines[row])) <= set(ends):
            raise MultiopError(
                f"{file.origin} has {width} columns, but {len(split(lines[row], WHITESPACE))} values in "
                f"{file.quote(rows[row])}, so they cannot be matched. Write NaN for a missing value, or remove the row."
            )
        lines[row] = " ".join(cell or "NaN" for cell in cut_at(lines[row], ends))


def _with_decimal_points(cells: pd.Series, dialect: Dialect) -> pd.Series:
    if dialect.thousands:
        cells = cells.str.replace(dialect.thousands, "")
    return cells.str.replace(dialect.decimal, ".")


def column_of_cells(cells: pd.Series, dialect: Dialect, where: str, line_numbers: Sequence[int]) -> Array:
    """Read cells as numbers if most are, in any spelling, and otherwise as labels.

    `where` and `line_numbers` let a message point at a faulty cell.
    """
    words = cells.fillna("").astype(str).str.strip().str.replace(APOSTROPHE, "", regex=True)
    codes, distinct = pd.factorize(words)
    is_missing = np.asarray(distinct.isin(MISSING))[codes]

    def matches(form: re.Pattern[str]) -> np.ndarray:
        return np.array([bool(form.fullmatch(word)) for word in distinct.tolist()], dtype=bool)[codes]

    is_number = matches(NUMBER)
    is_ambiguous = matches(SHORT_EXPONENT)
    is_overflow = matches(OVERFLOW)
    is_error = matches(SPREADSHEET_ERROR)
    is_label = ~(is_number | is_missing | is_overflow | is_error)
    if is_number.any() and is_ambiguous[is_label].all():
        # Among numbers and nothing else, a cell such as 1D0 is a number too.
        is_number = is_number | is_ambiguous
        is_label = np.zeros_like(is_label)
    if is_number.sum() <= is_label.sum() and (is_label.any() or is_missing.all()):
        return Array.of(words.to_numpy(dtype=str))
    plain = _with_decimal_points(pd.Series(distinct), dialect)
    numbers = np.array([to_number(word) for word in plain.tolist()])[codes]
    is_unread = np.isnan(numbers) & ~is_missing & ~is_overflow
    if numbers.dtype.kind == "c":
        # A complex number may spell out a part that is NaN.
        is_unread &= ~is_number

    problem = notice = None
    if is_unread.any():
        row = int(is_unread.argmax())
        problem = (
            f"{where} holds numbers, but line {line_numbers[row] + 1} has '{words.iloc[row][:80]}'. "
            f"Repair or remove that line. If the column holds labels, pass {argument('labels', 'NAME')}."
        )
    if is_overflow.any():
        notice = (
            f"{where} has asterisks for {is_overflow.sum()} number(s) too long for their field, first in line "
            f"{line_numbers[int(is_overflow.argmax())] + 1}. They are read as missing. Write them with a wider format."
        )

    def read_numbers(index: Index) -> np.ndarray:
        # A faulty column matters only once it is used.
        if problem:
            raise MultiopError(problem)
        if notice:
            warn(notice)
        return np.asarray(numbers[index])

    attributes = {CELLS: words.to_numpy(dtype=str)} if problem or is_ambiguous.any() else {}
    return Array(numbers.shape, numbers.dtype, read_numbers, attributes=attributes)
