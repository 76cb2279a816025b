"""Remarks at the end of a row, as in `1.0 2.0  # converged`."""

import re
from dataclasses import replace

from multiop.data.formats.table.csv.body import SEARCHED_LINES, later_rows
from multiop.data.formats.table.csv.dialect import WHITESPACE, find_separator, split
from multiop.data.formats.table.csv.rows import NUMBERED_LABEL
from multiop.data.formats.table.numbers import is_word
from multiop.data.formats.table.text_file import TextFile

# Text in quotes is matched only to be passed over.
MARK_OR_QUOTED = re.compile(r'"[^"]*"|((?<=[\s\d.])[#!]|(?<=[,;])[#!] )')


def without_remarks(file: TextFile) -> TextFile:
    """Cut off the remarks. A # or ! starts one only after a whole row, because a label may hold these signs too."""
    before_marks = {number: _before_mark(line) for number, line in enumerate(file.lines) if "#" in line or "!" in line}
    rows = {number: row for number, row in before_marks.items() if row}
    if not rows:
        return file
    shortened = replace(file, lines=[rows.get(number, line) for number, line in enumerate(file.lines)])
    separator, width = find_separator(later_rows(shortened))
    if _has_heading_for_marks(file, list(rows), separator, width):
        return file
    whole = {number: row for number, row in rows.items() if _is_whole(split(row, separator), separator, width)}
    return replace(file, lines=[whole.get(number, line) for number, line in enumerate(file.lines)])


def _before_mark(line: str) -> str:
    """Return the text before a # or !. It is empty for a line with neither, and for one that is all comment."""
    if line.lstrip().startswith(("#", "!", "%")):
        return ""
    marks = (match.start() for match in MARK_OR_QUOTED.finditer(line) if match[1])
    start = next((start for start in marks if not NUMBERED_LABEL.match(line, start)), 0)
    return line[:start].rstrip(" \t,;")


def _is_whole(cells: list[str], separator: str, width: int) -> bool:
    """Tell whether these cells are a whole row. Unless spaces separate them, a sign after a word is part of it."""
    deciding = cells if separator == WHITESPACE else cells[-1:]
    return len(cells) >= width and not all(map(is_word, deciding))


def _has_heading_for_marks(file: TextFile, marked: list[int], separator: str, width: int) -> bool:
    """Tell whether the signs start the cells of a further column, as `#fine` does below the heading `tag`."""
    above = (split(line.lstrip("# "), separator) for line in reversed(file.lines[: min(marked[0], SEARCHED_LINES)]))
    heading = next((cells for cells in above if any(cells) and all(map(is_word, cells))), [])
    rows = [split(file.lines[number], separator) for number in marked]
    is_spaced = separator == WHITESPACE and any(mark in row for row in rows for mark in "#!")
    return len(heading) > width and not is_spaced and all(len(row) == len(heading) for row in rows)
