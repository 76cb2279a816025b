"""Abaqus/CAE's field output reports and XY data reports."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

import numpy as np

from multiop.data.formats.table.blocks import Block, combine_blocks
from multiop.data.formats.table.csv.body import Body
from multiop.data.formats.table.csv.columns import parse_columns
from multiop.data.formats.table.csv.dialect import cut_at, word_ends
from multiop.data.formats.table.csv.rows import without_footer
from multiop.data.formats.table.numbers import is_word, starts_with_number, to_number
from multiop.data.formats.table.text_file import TextFile
from multiop.data.formats.table.variables import Variables, name_columns, number_repeats, vector_of, with_families
from multiop.errors import MultiopError

FIELD_REPORT = re.compile(r"\s*(?:Field Output Report|Field Output reported at|Probe Values Report)")
RULE = re.compile(r"\s*-{12,}\s*")
X_HEADING = re.compile(r" {4,}X {2,}\S")
REGION = re.compile(r"\s*Field Output reported .* for (?:part|region): *(.*\S)")
STEP = re.compile(r"\s*Step: *(.*\S)")
FRAME = re.compile(r"\s*Frame: *(.*\S)")
STEP_TIME = re.compile(r"Step Time *= *(\S+)")
SUMMARY = re.compile(r"\s*(?:minimum|maximum|total)\b", re.IGNORECASE)
LOCATION = re.compile(r" ?@Loc \d+")
FRAGMENT = re.compile(r"\S+(?: \S+)*")
# A heading that fills its column, such as S.Max. Principal, stands one space from the one before it.
FIELD_FRAGMENT = re.compile(r"\S+(?: (?![A-Z]+\.[A-Z]|@Loc)\S+)*")
COMPONENT = re.compile(r"([A-Z]+)\.(?:\1|COOR)[123]{1,2}")
# An XY report breaks a long name after this many characters, even within a word.
XY_HEADING_WIDTH = 17
MOST_HEADING_LINES = 20


@dataclass
class _Table:
    """Where one table of a report lies, by the numbers of its lines, and what the text above it says."""

    heading_lines: list[int]
    region: str
    tags: dict[str, str | float]
    rows: list[int] = field(default_factory=list)


def recognises(file: TextFile) -> bool:
    """Tell whether a file is a field output report, a report of probed values or an XY data report."""
    return _is_field_report(file) or _is_xy_report(file)


def _is_field_report(file: TextFile) -> bool:
    return any(FIELD_REPORT.match(line) for line in file.head)


def _is_xy_report(file: TextFile) -> bool:
    """Tell an XY report by its first column, X, and the blank line between its headings and its rows."""
    top = file.lines[:MOST_HEADING_LINES]
    first_row = next((n for n in range(1, len(top)) if not top[n - 1].strip() and starts_with_number(top[n])), 0)
    has_x = any(X_HEADING.match(line) for line in top[:first_row])
    return has_x and not any(starts_with_number(line[:XY_HEADING_WIDTH]) for line in top[:first_row])


def read(file: TextFile) -> Variables:
    """Read every table of a report, and join those that have the same columns."""
    is_field = _is_field_report(file)
    file = replace(file, lines=[line.replace("NoValue", "    NaN") for line in file.lines])
    tables = _field_tables(file) if is_field else _xy_tables(file)
    tables = [table for table in tables if table.rows]
    if not tables:
        raise MultiopError(f"The Abaqus report {file.origin} has no table of values. Write it with its tabular data.")
    blocks = []
    for table in tables:
        names = _headings(file, table, is_field)
        rows = without_footer(file, Body.of_numbers(len(names)), table.rows)
        columns = name_columns(names, parse_columns(file, rows, names), file.origin)
        blocks.append(Block(table.region, columns, table.tags))
    if is_field:
        return _with_vectors(combine_blocks(blocks, "part"))
    return with_families(combine_blocks(_with_wrapped_columns_joined(blocks, file.origin), "table"))


def _paragraph_above(file: TextFile, end: int) -> list[int]:
    start = end
    while start > max(0, end - MOST_HEADING_LINES) and file.lines[start - 1].strip():
        if REGION.match(file.lines[start - 1]):
            break
        start -= 1
    return list(range(start, end))


def _field_tables(file: TextFile) -> list[_Table]:
    """Find the tables, whose rows follow a rule. Their summaries, and the text above the next, start with words."""
    tables: list[_Table] = []
    region = "table"
    tags: dict[str, str | float] = {}
    is_in_table = False
    for number, line in enumerate(file.lines):
        if RULE.fullmatch(line):
            tables.append(_Table(_paragraph_above(file, number), region, dict(tags)))
            is_in_table = True
        elif not line.strip() or re.match(r"\s*(?:Minimum|Maximum|Total|\*{20})", line):
            is_in_table = False
        elif match := REGION.match(line):
            region = match[1]
            is_in_table = False
        elif tables and (is_in_table or starts_with_number(line)):
            tables[-1].rows.append(number)
        elif match := STEP.match(line):
            tags["step"] = match[1]
        elif match := FRAME.match(line):
            tags["frame"] = " ".join(match[1].split())
            tags.pop("step_time", None)
            if time := STEP_TIME.search(line):
                tags["step_time"] = to_number(time[1]).real
    return tables


def _xy_tables(file: TextFile) -> list[_Table]:
    tables: list[_Table] = []
    runs = groupby(range(len(file.lines)), key=lambda number: bool(file.lines[number].strip()))
    paragraphs = [list(numbers) for is_filled, numbers in runs if is_filled]
    for paragraph, following in pairwise([*paragraphs, []]):
        has_x = any(X_HEADING.match(file.lines[n]) for n in paragraph)
        if has_x or (tables and _heads_further_columns(file, paragraph, following)):
            tables.append(_Table(paragraph, f"table {len(tables) + 1}", {}))
        elif tables:
            rows = [n for n in paragraph if starts_with_number(file.lines[n])]
            others = [n for n in paragraph if not starts_with_number(file.lines[n])]
            file.warn_left_out(others, "a summary")
            tables[-1].rows += rows
    return tables


def _heads_further_columns(file: TextFile, paragraph: list[int], following: list[int]) -> bool:
    def is_row(number: int) -> bool:
        return not any(map(is_word, file.lines[number].split()))

    if not following or not is_row(following[0]) or SUMMARY.match(file.lines[paragraph[0]]):
        return False
    return not any(map(is_row, paragraph))


def _with_wrapped_columns_joined(blocks: list[Block], origin: str) -> list[Block]:
    """Rejoin the columns past the page's width, which follow in a further block that may repeat X."""
    joined: list[Block] = []
    for block in blocks:
        if joined and _continues(block.columns, joined[-1].columns):
            joined[-1].columns.update(block.columns)
        elif joined and "X" not in block.columns:
            raise MultiopError(
                f"The columns from '{next(iter(block.columns))}' on in {origin} have no X, and do not fit the rows "
                "above them. Write the report again, with no limit on its page width."
            )
        else:
            joined.append(block)
    return joined


def _continues(later: Variables, earlier: Variables) -> bool:
    if "X" not in earlier or any(name in earlier for name in later if name != "X"):
        return False
    if "X" in later:
        return np.array_equal(later["X"].read(()), earlier["X"].read(()))
    return all(column.shape == earlier["X"].shape for column in later.values())


def _headings(file: TextFile, table: _Table, is_field: bool) -> list[str]:
    """Assemble headings that run over several lines. Each piece belongs to the column that it stands above."""
    row = max((file.lines[number] for number in table.rows[:200]), key=lambda line: len(line.split()))
    pieces: list[list[str]] = [[] for _ in row.split()]
    for number in table.heading_lines:
        cells = _above_columns(file.lines[number], row, is_field)
        if cells is None:
            pieces = [[]]
            break
        for column_pieces, cell in zip(pieces, cells, strict=True):
            if cell:
                column_pieces.append(cell)
    names = [" ".join(column_pieces) if is_field else _join_wrapped_name(column_pieces) for column_pieces in pieces]
    short_names = [LOCATION.sub("", name) for name in names]
    if not all(short_names):
        raise MultiopError(
            f"The headings of {file.origin} do not stand above the {len(row.split())} columns of "
            f"{file.quote(table.rows[0])}, so they cannot be matched. Write the report again, with no limit on "
            "its page width."
        )
    counts = Counter(short_names)
    names = [short if counts[short] == 1 else name for name, short in zip(names, short_names, strict=True)]
    return number_repeats(names, file.origin)


def _above_columns(line: str, row: str, is_right_aligned: bool) -> list[str] | None:
    """Return the text of a line that stands above each column of a row, or None if that is unclear."""
    ends = word_ends(row)
    fragments = list(FRAGMENT.finditer(line))
    if len(fragments) == len(ends):
        return [fragment[0] for fragment in fragments]
    if is_right_aligned and len(cells := FIELD_FRAGMENT.findall(line)) == len(ends):
        return cells
    if is_right_aligned and {fragment.end() for fragment in fragments} <= set(ends):
        cells = cut_at(line, ends)
        if " ".join(cells).split() == line.split():
            return cells
    centres = [(cell.start() + cell.end()) / 2 for cell in re.finditer(r"\S+", row)]
    borders = [(left + right) / 2 for left, right in pairwise(centres)]
    cells = [""] * len(ends)
    for fragment in fragments:
        nearest = bisect_left(borders, (fragment.start() + fragment.end()) / 2)
        covered = bisect_right(centres, fragment.end()) - bisect_left(centres, fragment.start())
        if cells[nearest] or covered > 1:
            return None
        cells[nearest] = fragment[0]
    return cells


def _join_wrapped_name(pieces: list[str]) -> str:
    """Join the pieces of a name, with a space wherever the break was between words."""
    name = ""
    for piece, following in pairwise([*pieces, ""]):
        is_between_words = piece.endswith(":") or re.match(r"(?:PI|N|E|IP|SP):", following)
        is_cut = piece.endswith(("-", "_")) or (len(piece) == XY_HEADING_WIDTH and not is_between_words)
        name += piece if is_cut else f"{piece} "
    return name.strip()


def _with_vectors(columns: Variables) -> Variables:
    """Add the vector `U` for `U.U1` and `U.U2`, and the tensor `S` for `S.S11`, `S.S22`, …, in the report's order."""
    components: dict[str, list[str]] = {}
    for name in columns:
        if match := COMPONENT.fullmatch(name):
            components.setdefault(match[1], []).append(name)
    return columns | {
        stem: vector_of(columns[name] for name in names)
        for stem, names in components.items()
        if len(names) > 1 and stem not in columns and len({columns[name].shape for name in names}) == 1
    }
