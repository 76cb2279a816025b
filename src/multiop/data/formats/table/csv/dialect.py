"""How a table's rows were saved: their separator and their decimal mark."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from multiop.data.formats.table.numbers import COMPLEX, PLAIN
from multiop.errors import MultiopError

WHITESPACE = r"\s+"
COMMAS_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
POINTS_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?")
SAMPLED_CHARACTERS = 2_000_000
LINES_FOR_SEPARATOR = 200


@dataclass(frozen=True)
class Dialect:
    """The marks between a table's cells, before its decimals and between its thousands."""

    separator: str = WHITESPACE
    decimal: str = "."
    thousands: str | None = None


def split(line: str, separator: str) -> list[str]:
    """Split a line into its cells, with their quotes and the spaces round them removed."""
    if '"' not in line:
        return line.split() if separator == WHITESPACE else [cell.strip() for cell in line.split(separator)]
    if separator == WHITESPACE:
        line, separator = line.strip().replace("\t", " "), " "
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        # With the wrong separator, a wide row is one cell that is too long for the parser.
        return [line]


def without_empty_end(cells: list[str]) -> list[str]:
    """Drop the empty cells that trailing separators leave."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def sample_lines(lines: list[str]) -> list[str]:
    """Pick evenly spaced lines, few enough to be split one by one."""
    return lines[:: 1 + sum(map(len, lines)) // SAMPLED_CHARACTERS]


def find_separator(lines: list[str]) -> tuple[str, int]:
    """Return the separator of these rows, and their usual number of cells.

    Commas are tried late, as they may mark decimals.
    """
    lines = lines[:LINES_FOR_SEPARATOR]
    text = "".join(lines)
    for separator in (*(mark for mark in "\t;|," if mark in text), WHITESPACE):
        width, count = Counter(len(split(line, separator)) for line in lines).most_common(1)[0]
        if width > 1 and 2 * count >= len(lines):
            return separator, width
    return ",", 1


def find_dialect(lines: list[str], separator: str, origin: str) -> Dialect:
    """Tell decimal marks from thousands separators, by the numbers that can be read in only one way."""
    lines = sample_lines(lines)
    # Where commas separate the cells, a number can hold one only within quotes.
    if not any("," in line and (separator != "," or '"' in line) for line in lines):
        return Dialect(separator)
    cells = [cell for line in lines for cell in split(line, separator)]
    numbers = [cell for cell in cells if PLAIN.fullmatch(cell) or COMPLEX.fullmatch(cell)]
    with_comma = [number for number in numbers if "," in number]
    with_point = [number for number in numbers if "." in number]
    if not with_comma:
        return Dialect(separator)
    comma = next((number for number in with_comma if not COMMAS_GROUP.fullmatch(number)), None)
    point = next((number for number in with_point if not POINTS_GROUP.fullmatch(number)), None)
    if comma and not point:
        return Dialect(separator, ",", "." if with_point else None)
    if point and not comma:
        return Dialect(separator, ".", ",")
    if comma:
        cause = f"mixes decimal commas ({comma}) with decimal points ({point})"
    else:
        cause = f"has numbers such as {with_comma[0]}, whose comma could mark decimals or thousands"
    raise MultiopError(f"{origin} {cause}. Save it with decimal points and no thousands separators.")


def word_ends(line: str) -> list[int]:
    """Return the position just after each word, by which right-aligned columns are found."""
    return [word.end() for word in re.finditer(r"\S+", line)]


def cut_at(line: str, ends: list[int]) -> list[str]:
    """Cut a line of fixed width into the fields that stop at `ends`."""
    return [line[start:end].strip() for start, end in zip([0, *ends], ends, strict=False)]
