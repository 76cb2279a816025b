"""Headings in two rows, as merged cells make them: a group above several columns, or one heading across both rows."""

import csv
import io
from collections import Counter
from dataclasses import replace
from itertools import accumulate, pairwise

from multiop.data.formats.table import units
from multiop.data.formats.table.csv.body import SEARCHED_LINES, Body
from multiop.data.formats.table.csv.dialect import WHITESPACE, split
from multiop.data.formats.table.numbers import is_word
from multiop.data.formats.table.text_file import TextFile


def join_header_rows(file: TextFile, body: Body) -> TextFile:
    """Join two rows of headings into one, if the lower row alone would not name every column."""
    if body.separator == WHITESPACE:
        return file
    rows = (split(line, body.separator) for line in file.lines[:SEARCHED_LINES])
    for number, (upper, lower) in enumerate(pairwise(rows)):
        if body.is_data(upper):
            break
        is_plain = all(body.comment_text(line) is None for line in file.lines[number : number + 2])
        if is_plain and _are_stacked(upper[: body.width], lower[: body.width], body.width):
            line = io.StringIO()
            csv.writer(line, delimiter=body.separator, lineterminator="").writerow(_join_rows(upper, lower, body.width))
            return replace(file, lines=[*file.lines[:number], "", line.getvalue(), *file.lines[number + 2 :]])
    return file


def _are_stacked(upper: list[str], lower: list[str], width: int) -> bool:
    above, below = ([cell for cell in row if cell] for row in (upper, lower))
    if len(upper) != width or len(lower) != width or min(len(set(above)), len(set(below))) < 2:
        return False
    is_each_covered = all(a for a, b in zip(upper, lower, strict=True) if b)
    has_groups = not is_each_covered or len(set(above)) < len(above)
    is_incomplete = len(set(below)) < len(below) or any(a and not b for a, b in zip(upper, lower, strict=True))
    is_units = units.is_bracketed_row(lower) or (is_each_covered and units.is_bare_row(lower))
    return has_groups and is_incomplete and not is_units and all(map(is_word, above + below))


def _join_rows(upper: list[str], lower: list[str], width: int) -> list[str]:
    """Put its group's name before each heading that repeats, and fill each empty one from the row above."""
    groups = accumulate(upper, _group_above)
    counts = Counter(lower)
    names = []
    for group, above, below in zip(groups, upper, lower[:width], strict=False):
        is_repeated = bool(below) and counts[below] > 1
        names.append(f"{group} {below}".strip() if is_repeated else below or above)
    return names + lower[width:]


def _group_above(previous: str, cell: str) -> str:
    """Return the group above a column. A merged cell keeps its text in its first column only."""
    return cell or previous
