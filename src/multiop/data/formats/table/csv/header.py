"""Reading the header of a text table: the columns' names and units, below any titles and comments."""

import re
from dataclasses import dataclass

from multiop.data.formats.table import units
from multiop.data.formats.table.csv.body import HASH, RULE, SEARCHED_LINES, Body
from multiop.data.formats.table.csv.dialect import WHITESPACE, split, without_empty_end, word_ends
from multiop.data.formats.table.numbers import is_word
from multiop.data.formats.table.text_file import MOST_LEADING_LINES, TextFile
from multiop.errors import MultiopError, warn

UNITS_CELL = re.compile(r"\[[^\[\]]*\]|\([^()]*\)(?!\S)|\S+")

# A whole heading is none of these words, and most sentences have one.
PROSE = frozenset(["of", "the", "by", "with", "for", "and", "are", "was", "this"])
LIST_OF_HEADINGS = re.compile(r"\s*(?:columns?|fields|variables|format)\s*[:=]\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """What the lines above a table's rows say of its columns."""

    names: list[str] | None
    """It is None if the table has no headings."""
    units: list[str | None]
    """It is empty unless a row of units follows the headings."""
    end: int
    """The number of the first line below it, counted from 0."""
    title: str = ""
    """The last text above a table that has no headings."""


def find_header(file: TextFile, body: Body) -> Header:
    """Read the lines down to the first row of data.

    The last of them that names every column holds the headings, and those above it are titles.
    """
    names: list[str] | None = None
    found_units: list[str | None] = []
    heading_line = -1
    # The lines since the last heading that are neither headings, units nor data.
    unmatched: list[int] = []
    for number in file.filled()[:SEARCHED_LINES]:
        if RULE.fullmatch(file.lines[number]):
            continue
        comment = body.comment_text(file.lines[number])
        text = file.lines[number] if comment is None else _without_lead(comment)
        row = split(text, body.separator)
        has_words = any(map(is_word, body.numeric_cells(row)))
        is_comment = comment is not None
        # Whether it follows the heading directly, and both or neither of them are comments.
        is_next = (
            names is not None and number == heading_line + 1 and is_comment == _is_comment(file, body, heading_line)
        )
        if names is not None and not unmatched:
            stated_units = _units_in_line(text, body, names, is_next)
            if stated_units is not None:
                found_units = stated_units
                heading_line = number
                continue
        if names is None and not is_comment and _is_numbered_title(file, body, number):
            file.warn_left_out([number], "a title, because the next line holds headings")
            continue
        if not is_comment and not has_words and (names is not None or body.is_data(row)):
            break
        could_be_heading = _could_be_heading(row, body, is_comment, names)
        if could_be_heading and (matched := _headings_in_line(text, body)):
            if is_next and not is_comment and body.separator != WHITESPACE and names and all(map(is_word, names)):
                file.warn_left_out([heading_line], "a title, because the next line holds headings too")
            names = matched
            heading_line = number
            found_units = []
            unmatched = []
        elif row and (not is_comment or names is None):
            unmatched.append(number)
    else:
        # Rows that each have a word among their numbers are rows all the same.
        if names is None or not unmatched:
            raise MultiopError(
                f"Found no row of data in {file.origin}. A table needs a row of headings and then rows of numbers, "
                f"below at most {MOST_LEADING_LINES} lines of titles."
            )
    if unmatched:
        _check_is_title(file, body, unmatched[-1], is_named=names is not None)
    if names is not None:
        _warn_of_ambiguous_heading(file, body, names, heading_line)
        return Header(names, found_units, heading_line + 1)
    short_rows = [n for n in unmatched if not any(map(is_word, split(file.lines[n], body.separator)))]
    file.warn_left_out(short_rows, "a title, because it is shorter than the rows")
    title = HASH.sub("", file.lines[unmatched[-1]], count=1) if unmatched else ""
    return Header(None, [], number, title)


def _could_be_heading(row: list[str], body: Body, is_comment: bool, earlier_names: list[str] | None) -> bool:
    """Judge a line by its cells above columns of numbers. It takes more to replace headings that were found."""
    cells = body.numeric_cells(row)
    words = [cell for cell in cells if is_word(cell)]
    has_numbers = len(words) < len(cells)
    if earlier_names is None:
        # Headings may be numbers, but not all of them.
        return bool(words) or not (is_comment or has_numbers)
    if is_comment and _is_prose(row) and not _is_prose(earlier_names):
        return False
    # A row of a failed run may say the same in every column, which headings never do.
    return bool(words) and not has_numbers and (len(set(words)) > 1 or len(words) == 1)


def _units_in_line(text: str, body: Body, names: list[str], follows_heading: bool) -> list[str | None] | None:
    """Return the units in a line, or None if it is no row of units. They are empty if they do not fit the columns."""
    is_spaced = body.separator == WHITESPACE
    cells = UNITS_CELL.findall(text) if is_spaced and '"' not in text else split(text, body.separator)
    if not _is_units_row(cells, body, follows_heading and _could_head_units(names, cells)):
        return None
    if is_spaced and len(cells) != body.width:
        return []
    return units.units_in_row(cells)


def _is_numbered_title(file: TextFile, body: Body, number: int) -> bool:
    """Tell whether a line such as `Run 5`, which looks like a row with a label, stands above the headings."""
    if body.is_numeric[0] or not body.is_data(split(file.lines[number], body.separator)):
        return False
    below = next((line for line in file.lines[number + 1 : SEARCHED_LINES] if line.strip()), "")
    names = _headings_in_line(below, body) if body.comment_text(below) is None else None
    return names is not None and all(map(is_word, names)) and len(set(names)) == len(names)


def _warn_of_ambiguous_heading(file: TextFile, body: Body, names: list[str], number: int) -> None:
    """Warn of one cell above labels and numbers, which is read as R's heading for the numbers but may be a title."""
    is_one_cell = len(names) == 2 and split(file.lines[number], body.separator) == names[1:]
    if is_one_cell and not body.is_numeric[0] and not file.lines[number].lstrip().startswith('"'):
        warn(
            f"{file.origin} has 2 columns, and {file.quote(number)} is read as the heading of the second. The first "
            "is left out as an index. If that line is a title, start it with #, or give each column a heading."
        )


def _is_comment(file: TextFile, body: Body, number: int) -> bool:
    return body.comment_text(file.lines[number]) is not None


def _without_lead(comment: str) -> str:
    """Remove the words that introduce a list of headings, as in `# Columns: x y z`."""
    lead = LIST_OF_HEADINGS.match(comment)
    return comment[lead.end() :] if lead else comment


def _is_prose(cells: list[str]) -> bool:
    return not PROSE.isdisjoint(cells)


def _could_head_units(names: list[str], units: list[str]) -> bool:
    """Tell whether these could be the headings of the units.

    Below a title such as `Date: today`, `A V` are headings.
    """
    has_unnamed = any(unit and not name for name, unit in zip(names, units, strict=False))
    return not has_unnamed and not names[0].endswith(":") and not _is_prose(names)


def _is_units_row(row: list[str], body: Body, follows_heading: bool) -> bool:
    if any(row) and units.is_bracketed_row(row):
        # Complex numbers are written in brackets too.
        return not any(re.fullmatch(r"\(.*\d[ij]\)", cell) for cell in row)
    return follows_heading and any(map(is_word, body.numeric_cells(row))) and units.is_bare_row(row)


def _headings_in_line(text: str, body: Body) -> list[str] | None:
    """Return the line's headings, or None unless it has exactly one for each column."""
    cells = split(text, body.separator)
    if body.separator == WHITESPACE:
        ways = [attach_units(cells), re.split(r"\s{2,}|\t", text.strip())]
        if all(_stands_alone(cell) for cell in cells):
            ways.append(cells)
        if "," in text:
            ways.append(split(text, ","))
            # Such as "x, y, z" above numbers that only spaces separate.
            ways.sort(key=lambda names: any(name.endswith(",") for name in names))
        names = next((names for names in ways if len(names) == body.width), None)
        if names is not None:
            return names
    elif len(cells) >= body.width:
        used = sum(any(i < len(row) and row[i] for row in body.rows) for i in range(body.width))
        is_full = sum(map(bool, cells)) >= max(min(2, used), used - 1)
        # Rows may leave their last cells out, so the count is checked again once all of them are known.
        return cells if is_full else None
    if len(cells) == body.width - 1 and all(map(is_word, cells)) and _has_row_names(text, body):
        return ["", *cells]
    return None


def attach_units(words: list[str]) -> list[str]:
    """Join each bracket to the word before it, as in `T (K)` or `k [W/m K]`."""
    names: list[list[str]] = []
    depth = 0
    for word in words:
        if names and (depth or word.startswith(("(", "["))):
            names[-1].append(word)
        else:
            names.append([word])
        depth = max(0, depth + open_brackets(word))
    return [" ".join(name) for name in names]


def open_brackets(text: str) -> int:
    """Count the brackets that a text opens and does not close."""
    return sum(map(text.count, "([")) - sum(map(text.count, ")]"))


def _stands_alone(word: str) -> bool:
    """Tell whether a word could be a whole heading, as `[1]=time` can, and `(K)` cannot."""
    is_unit = units.BRACKETED.fullmatch(word) and units.unit_in_heading(f"name {word}")
    return not is_unit and not open_brackets(word)


def _has_row_names(heading: str, body: Body) -> bool:
    """Tell whether the first column is an index that R or pandas left unnamed, by R's quotes or pandas' alignment."""
    firsts = [row[0] for row in body.rows if row]
    if len(set(firsts)) < len(firsts):
        return False
    if all(line.lstrip().startswith('"') for line in body.lines) or not body.is_numeric[0]:
        return True
    return body.separator == WHITESPACE and all(word_ends(heading) == word_ends(line)[1:] for line in body.lines)


def _check_is_title(file: TextFile, body: Body, number: int, *, is_named: bool) -> None:
    """Refuse or warn of the last text above the rows, if it looks like headings that fail to match them."""
    comment = body.comment_text(file.lines[number])
    cells = without_empty_end(split(file.lines[number] if comment is None else _without_lead(comment), body.separator))
    if len(cells) < 2 or not all(map(is_word, cells)) or (is_named and len(cells) == body.width):
        return
    if comment is None and len(cells) >= body.width - 1:
        headings = attach_units(cells) if len(cells) == body.width else cells
        raise heading_count_error(file, number, len(headings), body.width)
    if not is_named:
        warn(
            f"{file.origin} has {body.width} columns, but {len(cells)} words or headings in {file.quote(number)}. "
            "That line is taken for a title, and the columns are called column_0, column_1, …"
        )


def heading_count_error(file: TextFile, number: int, headings: int, columns: int) -> MultiopError:
    """Make the error for headings, in the line of this number, that are more or fewer than the columns."""
    return MultiopError(
        f"{file.origin} has {columns} columns, but {headings} headings in {file.quote(number)}, so they cannot be "
        "matched. Give each column one heading, in quotes if it holds a space or the separator. If that line is a "
        "title, start it with #."
    )
