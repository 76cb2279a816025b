"""Fluent's report files, XY plots and profiles. Its ASCII export is an ordinary table."""

import math
import re

import numpy as np

from multiop.data.contents import Array
from multiop.data.formats.table.blocks import Block, combine_blocks
from multiop.data.formats.table.csv.body import Body
from multiop.data.formats.table.csv.columns import parse_columns
from multiop.data.formats.table.csv.rows import changed_headings_error, data_rows
from multiop.data.formats.table.numbers import is_word, to_number
from multiop.data.formats.table.text_file import TextFile
from multiop.data.formats.table.variables import Variables, name_columns, number_repeats, with_families
from multiop.errors import MultiopError, warn

QUOTED = re.compile(r'"([^"]*)"')
REPORT_HEADINGS = re.compile(r'\s*\((?:\s*"[^"]*")+\s*\)\s*')
COUNTERS = ("Time Step", "Iteration")
CURVE = re.compile(r'\s*\(\(xy/key/label\s+"([^"]*)"')
PROFILE = re.compile(
    r'\(\s*\(\s*"?([^\s()"]+)"?\s+(?:(point|line|radial|axial|mesh|transient)\s+)?(\d+)(?:\s+(\d+))?\s*\)'
)
PROFILE_FIELD = re.compile(r"\(\s*([^\s()]+)([^()]*)\)")


def recognises(file: TextFile) -> bool:
    """Tell Fluent's three kinds of file by the bracketed lists at their top."""
    head = file.head
    return _is_report(head) or _is_plot(head) or _is_profile(head)


def read(file: TextFile) -> Variables:
    """Read a report as one table, or all the curves of a plot, or all the profiles in a file."""
    head = file.head
    if _is_plot(head):
        return _read_plot(file)
    return _read_report(file) if _is_report(head) else _read_profiles(file)


def _is_report(head: list[str]) -> bool:
    return any(REPORT_HEADINGS.fullmatch(line) for line in head[:5])


def _is_plot(head: list[str]) -> bool:
    return any(CURVE.match(line) for line in head[:5])


def _is_profile(head: list[str]) -> bool:
    return bool(PROFILE.match(" ".join(head[:3]).lstrip()))


def _read_report(file: TextFile) -> Variables:
    """Take the headings from the line in brackets. The one above it holds only the labels of a plot's axes."""
    first, *later = [number for number, line in enumerate(file.lines) if REPORT_HEADINGS.fullmatch(line)]
    headings = QUOTED.findall(file.lines[first])
    for number in later:
        if QUOTED.findall(file.lines[number]) != headings:
            raise changed_headings_error(file, number)
    names = number_repeats(headings, file.origin)
    rows = data_rows(file, Body.of_numbers(len(names)), first + 1, names)
    columns = parse_columns(file, rows, names)
    if names[0] in COUNTERS:
        restarts = np.flatnonzero(np.diff(columns[0].read(())) < 0)
        if len(restarts):
            warn(
                f"'{names[0]}' goes back in {file.origin}, as after a restart: {file.quote(rows[restarts[0] + 1])}. "
                "All rows are read. Remove any that the restart replaced."
            )
    return with_families(name_columns(names, columns, file.origin))


def _read_plot(file: TextFile) -> Variables:
    names = ["x", "y"]
    curves: list[tuple[str, list[int]]] = []
    is_open = False
    for number in file.filled():
        line = file.lines[number].strip()
        if line.startswith("(labels"):
            labels = number_repeats(QUOTED.findall(line), file.origin)
            if curves and labels != names:
                raise changed_headings_error(file, number)
            if len(labels) >= 2 and all(labels):
                names = labels
        elif curve := CURVE.match(line):
            curves.append((curve[1], []))
            is_open = True
        elif line == ")":
            is_open = False
        elif curves and not line.startswith("("):
            curves[-1][1].append(number)
    if is_open:
        warn(f"The curve '{curves[-1][0]}' of {file.origin} is never closed, so the file may have been cut short.")
    blocks = [
        Block(label, name_columns(names, parse_columns(file, rows, names), file.origin))
        for label, rows in curves
        if rows
    ]
    if not blocks:
        raise MultiopError(f"The curves in {file.origin} have no points. Write the plot again.")
    return combine_blocks(blocks, "curve")


def _read_profiles(file: TextFile) -> Variables:
    text = "\n".join(file.lines)
    starts = list(PROFILE.finditer(text))
    blocks = []
    for start, end in zip(starts, [*(later.start() for later in starts[1:]), len(text)], strict=True):
        title, kind, *sizes = start.groups()
        # A transient profile's second number says whether it is periodic.
        lengths = sizes if kind == "mesh" else sizes[:1]
        count = math.prod(int(length) for length in lengths if length)
        fields = text[start.end() : end]
        columns = {}
        for name, values in PROFILE_FIELD.findall(fields):
            cells = values.split()
            if len(cells) != count or any(map(is_word, cells)):
                raise MultiopError(
                    f"The profile '{title}' in {file.origin} declares {count} points, but its field '{name}' has "
                    f"{sum(not is_word(cell) for cell in cells)} numbers in {len(cells)} entries. Write it again."
                )
            columns[name] = Array.of(np.array([to_number(cell) for cell in cells]))
        if not columns or fields.count("(") >= fields.count(")"):
            raise MultiopError(f"{file.origin} ends within the profile '{title}'. Write or copy it again.")
        blocks.append(Block(title, columns))
    return combine_blocks(blocks, "profile")
