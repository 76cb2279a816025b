"""Reading CSV and other text tables that follow no solver's layout."""

import re
from dataclasses import replace

import numpy as np

from multiop.data.formats.table.csv import two_row_header
from multiop.data.formats.table.csv.body import Body, later_rows
from multiop.data.formats.table.csv.columns import APOSTROPHE, parse_columns
from multiop.data.formats.table.csv.dialect import WHITESPACE, Dialect, find_dialect, split, without_empty_end
from multiop.data.formats.table.csv.header import Header, attach_units, find_header, heading_count_error
from multiop.data.formats.table.csv.remarks import without_remarks
from multiop.data.formats.table.csv.rows import data_rows
from multiop.data.formats.table.numbers import is_word, to_number
from multiop.data.formats.table.solvers import fortran
from multiop.data.formats.table.text_file import TextFile
from multiop.data.formats.table.variables import (
    Variables,
    as_unlisted,
    name_columns,
    stack_columns,
    with_families,
)
from multiop.errors import MultiopError, warn

# A whole cell such as 1 200,5. The separators around it rule out a table that spaces separate.
SPACED = r"-?[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?"
SPACED_THOUSANDS = re.compile(rf'(?<=[;,"\t]){SPACED}(?=[;,"\t]|$)|^{SPACED}(?=[;,\t])', re.MULTILINE)
CELL_WITH_LINE_BREAK = re.compile(r'(?:^|(?<=[,;\t|])) *"(?:[^"]|"")*+"(?= *(?:[,;\t|]|$))', re.MULTILINE)
WITH_DECIMAL_COMMA = re.compile(r"-?\d+(?:,\d+)?(?:[eE][+-]?\d+)?")
MOST_LINES_IN_A_CELL = 20


def read(file: TextFile, separator: str | None = None) -> Variables:
    """Read a text table as variables. Its separator is found from its rows, unless it is given."""
    if separator is None:
        file = without_remarks(file)
    file = replace(file, lines=_tidy_lines(file.lines))
    if separator is None:
        file = replace(file, lines=fortran.as_plain_rows(file.lines, file.origin))
        if _is_one_column_with_decimal_commas(file):
            separator = ";"
    body = Body.of(later_rows(file), file.origin, separator)
    file = two_row_header.join_header_rows(file, body)
    header = find_header(file, body)
    if header.names is None and (numbers := _numbers_beside_empty_corner(file, header.end, body)):
        header = Header(["column_0", *numbers], [], header.end + 1)
    rows = data_rows(file, body, header.end, header.names)
    lines = [file.lines[number] for number in rows]
    dialect = find_dialect(lines, body.separator, file.origin)

    if header.names is None:
        return _read_without_headings(file, rows, body, dialect, header.title)

    names = [APOSTROPHE.sub("", name) for name in header.names]
    named = len(without_empty_end(names))
    if named > body.width and not any(len(split(line, body.separator)) >= named for line in lines):
        heading_line = header.end - 2 if header.units else header.end - 1
        raise heading_count_error(file, heading_line, named, body.width)
    columns = parse_columns(file, rows, names, dialect)
    for position, name in enumerate(names):
        # An unnamed first column is an index, which needs no warning.
        if position > 0 and not name and any(position < len(row) and row[position] for row in body.rows):
            warn(f"Column {position + 1} of {file.origin} has no heading, and is left out.")
    variables = with_families(name_columns(names, columns, file.origin, header.units), dialect.decimal)
    if file.lines[header.end - 1].startswith(f"%{names[0]}") and names[0] in variables:
        # The mark may also be part of the first heading, as in %error.
        variables.setdefault(f"%{names[0]}", as_unlisted(variables[names[0]]))
    return variables


def _numbers_beside_empty_corner(file: TextFile, number: int, body: Body) -> list[str] | None:
    """Return the headings if they are rising numbers above all columns but the first, as pandas writes them."""
    corner, *cells = split(file.lines[number], body.separator)
    if corner or len(cells) != body.width - 1 or len(cells) < 3:
        return None
    is_rising = (np.diff([to_number(cell.replace(",", ".")).real for cell in cells]) > 0).all()
    others = (split(file.lines[later], body.separator) for later in file.filled(number + 1))
    return cells if is_rising and all(row[0] for row in others) else None


def _is_one_column_with_decimal_commas(file: TextFile) -> bool:
    """Tell whether one heading stands above `1,5` and `2,25`, which makes them single numbers and not pairs."""
    heading, *rows = file.head or [""]
    is_one_name = is_word(heading) and not re.search(r"[,;\t|#]", heading)
    return is_one_name and any("," in row for row in rows) and all(map(WITH_DECIMAL_COMMA.fullmatch, rows))


def _read_without_headings(file: TextFile, rows: list[int], body: Body, dialect: Dialect, title: str) -> Variables:
    """Call the columns column_0, column_1, …, and give all of them together the file's name."""
    _check_is_no_grid(split(file.lines[rows[0]], body.separator), file.origin)
    _warn_of_ambiguous_first_row(file, rows, body)
    width = body.width
    if len(split(body.lines[0], body.separator)) > width and body.separator != WHITESPACE:
        # The later rows end in empty cells, which the earlier ones may fill.
        width = max(len(without_empty_end(split(file.lines[number], body.separator))) for number in rows)
    names = [f"column_{number}" for number in range(width)]
    columns = parse_columns(file, rows, names, dialect, may_be_ragged=True)
    variables = {file.stem: stack_columns(columns).squeezed(1), **dict(zip(names, columns, strict=True))}
    # Scripts often put spaces between the headings and tabs between the numbers.
    words = attach_units(split(title, WHITESPACE))
    if body.separator == "\t" and len(set(words)) == len(words) == width > 1 and all(map(is_word, words)):
        variables = {name: as_unlisted(array) for name, array in variables.items()}
        return variables | name_columns(words, columns, file.origin)
    return variables


def _tidy_lines(lines: list[str]) -> list[str]:
    """Close the gaps in numbers such as 1 200, and put each row on one line. Every line keeps its number."""
    text = "\n".join(lines)
    if re.search(r" \d{3}\b", text):
        text = SPACED_THOUSANDS.sub(lambda number: number[0].replace(" ", ""), text)
    lines = text.split("\n")
    if '"' not in text:
        return lines
    for number, line in enumerate(lines):
        if line.count('"') % 2 and not line.startswith("#"):
            _join_quoted_lines(lines, number)
    return lines


def _join_quoted_lines(lines: list[str], start: int) -> None:
    quotes = 0
    for end in range(start, min(len(lines), start + MOST_LINES_IN_A_CELL)):
        quotes += lines[end].count('"')
        if quotes % 2 == 0:
            row = "\n".join(lines[start : end + 1])
            joined = CELL_WITH_LINE_BREAK.sub(lambda cell: " ".join(map(str.strip, cell[0].split("\n"))), row)
            if "\n" not in joined:
                lines[start : end + 1] = [""] * (end - start) + [joined]
            return


def _check_is_no_grid(row: list[str], origin: str) -> None:
    """Refuse a first row of evenly spaced numbers, which could as well be coordinates as data."""
    steps = np.diff([float(cell) for cell in row if re.fullmatch(r"-?\d+\.?\d*", cell)])
    if len(steps) >= max(3, len(row) - 2) and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-2):
        raise MultiopError(
            f"The first row of {origin} is evenly spaced numbers, which could be a header of coordinates or a "
            "row of data. Give the columns names, such as y_0.1, y_0.2, …"
        )


def _warn_of_ambiguous_first_row(file: TextFile, rows: list[int], body: Body) -> None:
    """Warn of a first row such as `speed,100,200,400` or `Run 5`, which may be no data though it is read as such."""
    first = split(file.lines[rows[0]], body.separator)
    numbers = [to_number(cell.replace(",", ".")).real for cell in body.numeric_cells(first)]
    if body.is_numeric[0] or not is_word(first[0]) or not numbers:
        return
    steps = np.diff(numbers)
    is_ordered = (steps > 0).all() or (len(steps) > 1 and (steps < 0).all())
    label, *others = (re.sub(r"\d+", "0", split(file.lines[number], body.separator)[0]) for number in rows)
    if is_ordered and others and label not in others:
        warn(
            f"{file.origin} seems to have no headings, so {file.quote(rows[0])} is read as a row of data. If it is a "
            "title, start it with #. If it holds headings, write them as words, such as y_100. If it is data, put "
            "headings above it."
        )
