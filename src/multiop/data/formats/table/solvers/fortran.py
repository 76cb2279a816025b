"""Fortran's formatted and list-directed output, rewritten so that spaces separate the values of each row."""

import re

import numpy as np

from multiop.data.contents import check_fits
from multiop.data.formats.limits import check_column_count
from multiop.data.formats.table.csv.dialect import cut_at, word_ends
from multiop.data.formats.table.numbers import BARE_EXPONENT, OVERFLOW, to_number

NUMERIC_LINE = re.compile(r"(?=.*[\d*])(?:[ \d.*+-]|(?<=[\d.])[EeDd]|NaN|Infinity)++")
REAL = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[EeDd][+-]?\d+)?"
FIELD = re.compile(rf"{REAL}|{BARE_EXPONENT.pattern}|{OVERFLOW.pattern}|NaN|[+-]?Infinity")
# Where one field surely ends and the next begins: before a sign, after an exponent, and around asterisks.
JOINT = re.compile(r"(?<=[\d.])(?=[+-]\d*\.\d|\*\*)|(?<=[EeDd][+-]\d\d)(?=\d\.\d)|(?<=\*\*)(?=[\d.+-])")
# Each of these starts with a fixed character, so that a large ordinary file is searched quickly.
SIGNS_OF_TOUCHING = (r"-(?<=[\d.]-)\d*\.", r"\+(?<=[\d.]\+)\d*\.", r"\.\d*+(?:[EeDd][+-]\d++)?\.", r"\*\*")
COMPLEX_PAIR = re.compile(rf"\( *({REAL}) *, *({REAL}) *\)")
REPEAT = re.compile(rf"(?<![^\s,])(\d{{1,18}})\*({REAL})(?![^\s,])")
SHORTEST_WRAPPED_LINE = 48


def as_plain_rows(lines: list[str], origin: str) -> list[str]:
    """Expand repeats, part numbers that touch, and join wrapped records.

    Lines of any other kind are left as they are, and every line keeps its number.
    """
    text = "\n".join(lines)
    if "*" in text:
        repeats = [REPEAT.findall(line) for line in lines if "*" in line and NUMERIC_LINE.fullmatch(line)]
        longest = max((sum(int(count) for count, _ in row) for row in repeats), default=0)
        check_column_count(origin, longest)
        expanded_bytes = sum(int(count) * 8 * (len(value) + 1) for row in repeats for count, value in row)
        check_fits(f"Parsing {origin}", expanded_bytes)
    if "(" in text or "*" in text:
        lines = [_expand_list_directed(line) for line in lines]
    if any(re.search(sign, text) for sign in SIGNS_OF_TOUCHING) or _is_fixed_but_uneven(lines):
        lines = _separate_fields(lines)
    return _join_wrapped_records(lines)


def _expand_list_directed(line: str) -> str:
    """Expand list-directed output, which writes a complex number as `(1.0,2.0)` and three zeros as `3*0.0`."""
    if "(" in line and line.startswith(" ") and NUMERIC_LINE.fullmatch(COMPLEX_PAIR.sub("0", line)):
        return COMPLEX_PAIR.sub(lambda pair: f" {complex(to_number(pair[1]), to_number(pair[2]))} ", line)
    if "*" in line and NUMERIC_LINE.fullmatch(line):
        return REPEAT.sub(lambda repeat: " ".join([repeat[2]] * int(repeat[1])), line)
    return line


def _is_fixed_but_uneven(lines: list[str]) -> bool:
    """Tell whether rows of one length differ in their number of words, as they do where a whole number touches."""
    last = next((line for line in reversed(lines) if line.strip()), "")
    if not NUMERIC_LINE.fullmatch(last):
        return False
    return len({len(line.split()) for line in lines if len(line) == len(last)}) > 1


def _are_fields(cells: list[str]) -> bool:
    return all(FIELD.fullmatch(cell) for cell in cells)


def _separate_fields(lines: list[str]) -> list[str]:
    """Put spaces between numbers that touch, such as `1.0-2.5`."""
    rows = {number: line.rstrip() for number, line in enumerate(lines) if NUMERIC_LINE.fullmatch(line)}
    if not rows or _holds_ranges(lines, rows):
        return lines
    fields = {number: JOINT.sub(" ", line).split() for number, line in rows.items()}
    fields = {number: cells for number, cells in fields.items() if _are_fields(cells)}
    width = max(map(len, fields.values()), default=0)
    full = [number for number, cells in fields.items() if len(cells) == width]
    layouts = {_field_ends(rows[number], fields[number]) for number in full} or _even_fields(list(rows.values()))
    is_padded = not full or any(rows[number] != " ".join(fields[number]) for number in full)
    if len(layouts) == 1 and is_padded:
        # The format is fixed, so it also tells where numbers meet without a sign between them.
        ends = list(layouts.pop())
        for number in rows.keys() - full:
            line = rows[number]
            is_aligned = len(line) == ends[-1] and all(line[end - 1] != " " for end in ends)
            cells = cut_at(line, ends)
            if is_aligned and _are_fields(cells):
                fields[number] = cells
    return [
        " ".join(fields[number]) if number in fields and fields[number] != line.split() else line
        for number, line in enumerate(lines)
    ]


def _holds_ranges(lines: list[str], rows: dict[int, str]) -> bool:
    """Tell whether cells such as `0.5-1.0` are labels, which shows in headings that match the rows as they stand."""
    heading = next((line for line in reversed(lines[: min(rows)]) if line.strip()), "")
    return {len(line.split()) for line in rows.values()} == {len(heading.lstrip("# ").split())}


def _field_ends(line: str, cells: list[str]) -> tuple[int, ...]:
    ends = [0]
    for cell in cells:
        ends.append(line.index(cell, ends[-1]) + len(cell))
    return tuple(ends[1:])


def _even_fields(rows: list[str]) -> set[tuple[int, ...]]:
    """Find the fields of a format such as 4F7.3 that its numbers always fill, from their decimal points."""
    points = [point.start() for point in re.finditer(r"\.", rows[0])]
    steps = set(np.diff(points).tolist())
    if len(steps) != 1 or word_ends(rows[0])[-1] != len(points) * min(steps):
        return set()
    return {tuple(min(steps) * (field + 1) for field in range(len(points)))}


def _join_wrapped_records(lines: list[str]) -> list[str]:
    """Join records that continue over several lines, which shows in a pattern of long lines and a shorter last one."""
    start = next((number for number, line in enumerate(lines) if NUMERIC_LINE.fullmatch(line)), None)
    if start is None or len(lines[start]) < SHORTEST_WRAPPED_LINE:
        return lines
    rows = [number for number in range(start, len(lines)) if lines[number].strip()]
    first = len(lines[start].split())
    counts = [len(lines[number].split()) for number in rows[:1000]]
    period = next((i for i in range(2, len(counts)) if counts[i] == first and counts[i - 1] < first), None)
    if period is None or len(rows) < 2 * period:
        return lines
    if any(len(lines[number].split()) != counts[i % period] for i, number in enumerate(rows[:-1])):
        return lines
    joined = lines[:start] + [""] * (len(lines) - start)
    for i in range(0, len(rows), period):
        joined[rows[i]] = " ".join(lines[number] for number in rows[i : i + period])
    return joined
