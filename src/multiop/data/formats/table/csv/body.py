"""The body of a text table: which of its columns hold numbers, and so which lines are rows and which comments."""

import re
from dataclasses import dataclass

from multiop.data.formats.limits import check_column_count
from multiop.data.formats.table.csv.dialect import WHITESPACE, find_separator, sample_lines, split, without_empty_end
from multiop.data.formats.table.numbers import MISSING, SPREADSHEET_ERROR, is_word, starts_with_number
from multiop.data.formats.table.text_file import MOST_LEADING_LINES, TextFile
from multiop.errors import MultiopError

# Beside the lines above a table, these are its headings, its units, a rule and its first row.
SEARCHED_LINES = MOST_LEADING_LINES + 4
MOST_FOOTER_LINES = 12
RULE = re.compile(r"[\s|+:,;]*[-=_]{3}[-=_\s|+:,;]*")
HASH = re.compile(r" *#+ *")
# In a CSV file these could start a heading, such as "% solids".
OTHER_COMMENT_MARKS = re.compile(r"\s*(?:%+|!+|//)\s*")


@dataclass(frozen=True)
class Body:
    """What the later rows of a table, which are surely data, say of its columns."""

    separator: str
    is_numeric: list[bool]
    lines: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, lines: list[str], origin: str, separator: str | None = None) -> "Body":
        """Judge the columns from some rows of data, and find their separator unless it is given."""
        lines = sample_lines(lines)
        if separator is None:
            separator, width = find_separator(lines)
        else:
            width = len(split(lines[0], separator))
        check_column_count(origin, width - 1)
        rows = [without_empty_end(split(line, separator)) for line in lines]
        width = max(1, min(width, max(map(len, rows))))
        word_counts = [sum(is_word(row[i]) for row in rows if i < len(row)) for i in range(width)]
        is_numeric = [count < len(rows) / 2 for count in word_counts]
        return cls(separator, is_numeric, lines, rows)

    @classmethod
    def of_numbers(cls, width: int) -> "Body":
        """Describe a solver's table, which is known to be numbers that spaces separate."""
        return cls(WHITESPACE, [True] * width, [], [])

    @property
    def width(self) -> int:
        """Count the columns."""
        return len(self.is_numeric)

    def numeric_cells(self, row: list[str]) -> list[str]:
        """Return the filled cells of a row that lie in columns of numbers."""
        return [cell for cell, numeric in zip(row, self.is_numeric, strict=False) if numeric and cell not in MISSING]

    def is_data(self, row: list[str]) -> bool:
        """Tell whether a row reaches every column, and has numbers and no words where numbers belong."""
        cells = self.numeric_cells(row)
        return len(row) >= self.width and bool(cells) and not any(map(is_word, cells))

    def comment_text(self, line: str) -> str | None:
        """Return the text of a comment, or None for any other line, such as a row that starts with `#1` or `#N/A`."""
        if self.separator == WHITESPACE:
            line = line.lstrip()
        mark = HASH.match(line)
        if mark is None:
            mark = OTHER_COMMENT_MARKS.match(line) if self.separator == WHITESPACE else None
            return line[mark.end() :] if mark else None
        row = split(line, self.separator)
        if row[0] in MISSING or SPREADSHEET_ERROR.fullmatch(row[0]):
            return None
        is_label = not self.is_numeric[0] and re.match(r"#[^\s#]", row[0]) and self.is_data(row)
        return None if is_label else line[mark.end() :]


def later_rows(file: TextFile) -> list[str]:
    """Return the second half of a table, without comments, and without titles, which can fill most of a short file."""
    filled = [file.lines[number] for number in file.filled()]
    if not filled:
        raise MultiopError(f"The table {file.origin} has no rows. Create or copy it again.")
    # Summaries and notes below rows of numbers would make their first column look like one of labels.
    for end in range(len(filled) - 1, max(1, len(filled) - MOST_FOOTER_LINES), -1):
        if starts_with_number(filled[end]):
            if starts_with_number(filled[end - 1]):
                filled = filled[: end + 1]
            break
    half = filled[len(filled) // 2 :]
    half = [line for line in half if not line.lstrip(" ").startswith("#")] or half
    if len(filled) > 2 * SEARCHED_LINES:
        return half
    shares = [_share_of_numbers(line) for line in half]
    # One row may have more numbers than the others, but the headings above a single row have far fewer.
    most = max(shares)
    second_most = min(sorted(shares)[-2:])
    usual = second_most if 2 * second_most > most else most
    first_row = next(i for i, share in enumerate(shares) if share >= 0.8 * usual)
    return half[first_row:]


def _share_of_numbers(line: str) -> float:
    """Estimate the share of a line's cells that are not words, before its separator is known."""
    cells = re.split(r"[\s,;|]+", line[:200].replace('"', "").strip())
    return 1 - sum(map(is_word, cells)) / len(cells)
