"""Which lines below the headings are rows of data. Any that could be one, and is left out, is announced."""

import re

from multiop.data.formats.table.csv.body import RULE, Body
from multiop.data.formats.table.csv.dialect import WHITESPACE, split, without_empty_end
from multiop.data.formats.table.numbers import is_word
from multiop.data.formats.table.text_file import TextFile
from multiop.errors import MultiopError, warn

TOTALS = r"(?:grand )?(?:total|sum|average|mean)s?"
TOTAL_ROW = re.compile(rf'[\s,;|"]*{TOTALS}:?[\s"]*[,;|\t ]', re.IGNORECASE)
STATISTICS_ROW = re.compile(
    rf'[\s,;|"]*(?:{TOTALS}|avg|min(?:imum)?|max(?:imum)?|median|count|std?\.? ?(?:dev)?)\.?:?[\s"]*[,;|\t ]',
    re.IGNORECASE,
)
NUMBERED_LABEL = re.compile(r"#(?:\d|[\da-fA-F]{6}\b|N/A|[A-Z/0]+[!?])")
EXPONENT_FORM = re.compile(r"\.\d+[eEdD][+-]\d\d$")
UNFINISHED_EXPONENT_FORM = re.compile(r"[+-]?\d\.\d*(?:[eEdD][+-]?\d?)?")
COMPARED_ROWS = 200


def data_rows(file: TextFile, body: Body, start: int, names: list[str] | None) -> list[int]:
    """Return the numbers of the lines from `start` on that hold data. `names` are the headings, if there are any."""
    above = {line.strip() for line in file.lines[:start]}
    rows, repeated, commented, marked = [], [], [], []
    for number in file.filled(start):
        line = file.lines[number].strip()
        if line.removeprefix("-")[:1].isdigit() and line not in above:
            rows.append(number)
        elif (comment := body.comment_text(file.lines[number])) is not None:
            cells = split(comment, body.separator)
            _check_same_order(file, number, cells, names)
            if body.is_data(cells):
                commented.append(number)
            elif cells == names:
                repeated.append(number)
        elif RULE.fullmatch(line):
            continue
        elif line in above:
            repeated.append(number)
        else:
            rows.append(number)
            if file.lines[number][0] == "#" and not NUMBERED_LABEL.match(line):
                marked.append(number)
    file.warn_left_out(commented, "a comment")
    file.warn_left_out(repeated, "a repeat of the headings")
    if marked:
        warn(
            f"{file.origin} has {len(marked)} row(s) whose label starts with #, such as {file.quote(marked[0])}. "
            "They are read as data. To make one a comment, put a space after the #."
        )
    if not rows:
        raise MultiopError(f"Found no row of data below the headings of {file.origin}. Export it again.")
    return without_footer(file, body, rows)


def _check_same_order(file: TextFile, number: int, cells: list[str], names: list[str] | None) -> None:
    """Refuse a new commented heading with other columns, as a solver may append when it restarts."""
    if names and len(cells) == len(names) > 1 and cells != names:
        is_reordered = sorted(cells) == sorted(names)
        if is_reordered or (cells[0] == names[0] and all(map(is_word, cells))):
            raise changed_headings_error(file, number)


def changed_headings_error(file: TextFile, number: int) -> MultiopError:
    """Make the error for a file whose headings change in the line of this number."""
    return MultiopError(f"The headings of {file.origin} change in {file.quote(number)}. Split the file there.")


def without_footer(file: TextFile, body: Body, rows: list[int]) -> list[int]:
    """Leave out the notes and summaries below a table, and a last row that was cut short."""

    def cells(number: int) -> list[str]:
        return split(file.lines[number], body.separator)

    end = len(rows)
    while end > 1 and _is_note(cells(rows[end - 1]), body):
        end -= 1
    file.warn_left_out(rows[end:], "a note below the table")
    rows = rows[:end]

    # In a column of labels, "min" and "max" could be the names of runs.
    summary = STATISTICS_ROW if body.is_numeric[0] else TOTAL_ROW
    while end > 1 and summary.match(file.lines[rows[end - 1]]) and (body.is_numeric[0] or end == len(rows)):
        end -= 1
    if end < len(rows) and not any(summary.match(file.lines[number]) for number in rows[:end]):
        file.warn_left_out(rows[end:], "a summary")
        return rows[:end]

    earlier = [without_empty_end(cells(number)) for number in rows[-COMPARED_ROWS:-1]]
    is_unfinished = rows[-1] == len(file.lines) - 1
    if earlier and _is_cut_short(cells(rows[-1]), earlier, is_unfinished):
        file.warn_left_out(rows[-1:], "a last row that was cut short")
        return rows[:-1]
    return rows


def _is_note(row: list[str], body: Body) -> bool:
    row = without_empty_end(row)
    if not row or not is_word(row[0]) or not any(body.is_numeric) or STATISTICS_ROW.match(f"{row[0]} "):
        return False
    if body.separator == WHITESPACE:
        return body.is_numeric[0] and len(row) != body.width and sum(map(is_word, row)) > len(row) / 2
    return body.is_numeric[0] and len(row) < body.width and all(is_word(cell) for cell in row if cell)


def _is_cut_short(last: list[str], earlier: list[list[str]], is_unfinished: bool) -> bool:
    """Tell whether the last row lacks cells that every other has, or the file ends within a number's exponent form."""
    if len(last) < min(map(len, earlier)):
        return True
    endings = [EXPONENT_FORM.search(row[-1]) if row else None for row in earlier]
    if not is_unfinished or len(earlier) < 3 or not all(endings):
        return False
    is_one_format = len({len(ending[0]) for ending in endings if ending}) == 1
    return is_one_format and bool(UNFINISHED_EXPONENT_FORM.fullmatch(last[-1])) and last[-1] != "0.0"
