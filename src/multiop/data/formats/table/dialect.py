"""How a table was saved: its separator, its decimal mark, and where its header and its data start."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from multiop.errors import MultiopError

WHITESPACE = r"\s+"
MISSING = ("", "NaN", "nan", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "-")
NUMBER = re.compile(r"[+-]?((\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?|[iI]nf(inity)?)")
UNITS = re.compile(r"\[.*\]|\(.*\)|-?")
COMMAS_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
POINTS_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?")
SAMPLED_CHARACTERS = 2_000_000
MOST_LEADING_LINES = 200


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal: str
    thousands: str | None
    header: list[str] | None
    units: list[str] | None
    first_line: int
    """Of the data, counted from 0."""
    width: int


def split(line: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        line, separator = line.strip().replace("\t", " "), " "
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _is_text(cell: str) -> bool:
    return cell not in MISSING and not NUMBER.fullmatch(cell)


def sniff(lines: list[str], path: Path) -> Dialect:
    filled = [number for number, line in enumerate(lines) if line.strip(" \t,;|")]
    if not filled:
        raise MultiopError(f"The table '{path}' has no rows. Create or copy it again.")
    body = [number for number in filled[len(filled) // 2 :] if not lines[number].startswith("#")] or filled
    stride = 1 + sum(len(lines[number]) for number in body) // SAMPLED_CHARACTERS
    separator, width = _separator([lines[number] for number in body[::stride][:200]])
    sample = [split(lines[number], separator) for number in body[::stride]]
    is_numeric = [
        sum(_is_text(row[i]) for row in sample if i < len(row)) <= (len(sample) - 1) // 2 for i in range(width)
    ]
    used = sum(any(i < len(row) and row[i] for row in sample) for i in range(width))

    header = units = None
    for number in filled[:MOST_LEADING_LINES]:
        is_comment = lines[number].startswith("#")
        row = split(re.sub(r"^#+ *", "", lines[number]), separator)
        # R leaves the cell above its row names out.
        row = ["", *row] if len(row) == width - 1 and row[-1] and header is None and all(map(_is_text, row)) else row
        cells = [cell for cell, numeric in zip(row, is_numeric, strict=False) if numeric and cell not in MISSING]
        has_numbers, has_words = not all(map(_is_text, cells)), any(map(_is_text, cells))
        is_full = len(row) >= width and sum(map(bool, row)) >= max(min(2, used), used - 1)
        if header is None:
            # Headings may be numbers, but not all of them. Anything shorter than a row is a title.
            if is_full and (has_words or not (has_numbers or is_comment)):
                header = row
            elif len(row) >= width and has_numbers and not (has_words or is_comment):
                break
        elif all(map(UNITS.fullmatch, row)):
            units = [cell.strip("[]()-") for cell in row]
        elif is_full and has_words and not has_numbers:
            header = row
        elif not is_comment:
            break
    else:
        raise MultiopError(
            f"Found no row of data in the first {MOST_LEADING_LINES} lines of '{path}'. A table needs a header "
            "row, then rows of numbers."
        )
    if header is None:
        _check_is_no_grid(row, path)
    sample += [split(lines[n], separator) for n in filled[: len(filled) // 2 : stride] if n >= number]
    return Dialect(separator, *_decimal_marks(sample, path), header, units, number, width)


def _separator(lines: list[str]) -> tuple[str, int]:
    """Commas come late, because they may be decimal marks."""
    for separator in ("\t", ";", "|", ",", WHITESPACE):
        width, count = Counter(len(split(line, separator)) for line in lines).most_common(1)[0]
        if width > 1 and 2 * count >= len(lines):
            return separator, width
    return ",", 1


def _decimal_marks(rows: list[list[str]], path: Path) -> tuple[str, str | None]:
    numbers = [cell for row in rows for cell in row if NUMBER.fullmatch(cell)]
    with_comma, with_point = [n for n in numbers if "," in n], [n for n in numbers if "." in n]
    if not with_comma:
        return ".", None
    comma = next((n for n in with_comma if not COMMAS_GROUP.fullmatch(n)), None)
    point = next((n for n in with_point if not POINTS_GROUP.fullmatch(n)), None)
    if comma and not point:
        return ",", "." if with_point else None
    if point and not comma:
        return ".", ","
    cause = (
        f"mixes decimal commas ({comma}) with decimal points ({point})"
        if comma
        else (f"has numbers such as {with_comma[0]}, whose comma could mark decimals or thousands")
    )
    raise MultiopError(f"'{path}' {cause}. Save it with decimal points and no thousands separators.")


def _check_is_no_grid(row: list[str], path: Path) -> None:
    steps = np.diff([float(cell) for cell in row if re.fullmatch(r"-?\d+\.?\d*", cell)])
    if len(steps) >= max(3, len(row) - 2) and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-2):
        raise MultiopError(
            f"The first row of '{path}' is evenly spaced numbers, which could be a header of coordinates or a "
            "row of data. Give the columns names, such as y_0.1, y_0.2, …"
        )
