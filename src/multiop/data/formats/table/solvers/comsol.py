"""COMSOL's spreadsheet and table exports, whose description and headings all stand behind %."""

import re
from dataclasses import replace

import numpy as np

from multiop.data.contents import Array
from multiop.data.formats.table.csv.body import Body
from multiop.data.formats.table.csv.columns import parse_columns
from multiop.data.formats.table.csv.dialect import WHITESPACE, cut_at, find_dialect, split, without_empty_end
from multiop.data.formats.table.csv.header import attach_units, open_brackets
from multiop.data.formats.table.csv.rows import data_rows
from multiop.data.formats.table.numbers import to_number
from multiop.data.formats.table.text_file import TextFile
from multiop.data.formats.table.units import unit_in_heading
from multiop.data.formats.table.variables import (
    MOST_LISTED_MEMBERS,
    Variables,
    as_unlisted,
    name_columns,
    number_repeats,
    stack_columns,
    with_families,
)
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError, warn

COMMENT_START = re.compile(r'("?)% *')
FACT = re.compile(r'"?% *(Model|Version|Date|Table|Dimension|Nodes|Expressions|Description|Length unit)"?[:,;\t](.*)')
SECTION = re.compile(r"% *(Coordinates|Grid|Elements.*|Data(?: \(.*)?)[\s,;]*")
SETTING = re.compile(r"([^\s=,;]+)=([^\s,;]+)")
# The expression and unit that stand before each @.
BEFORE_SOLUTION = re.compile(r"\s+(?=[^\s(]\S*(?: \(\S*\))? @ )")
HEADING_END = re.compile(r"(?:\)|Point: \d+|=[^\s,;]+)$")
# Spaces pad a shorter heading, so that at least two follow it.
SHORTEST_UNPADDED_HEADING = 22
SOLUTION = "solution"


def recognises(file: TextFile) -> bool:
    """Tell a COMSOL export by lines such as `% Model:` and `% Version:` at its top."""
    return sum(bool(FACT.match(line)) for line in file.head[:10]) >= 2


def read(file: TextFile) -> Variables:
    """Read an export. The columns of one expression at several times or settings also become one variable."""
    filled = file.filled()
    commented = [number for number in filled if COMMENT_START.match(file.lines[number])]
    matches = (FACT.match(file.lines[number]) for number in commented)
    facts = {match[1]: match[2].strip(' \t,;"') for match in matches if match}
    if any(SECTION.fullmatch(file.lines[number]) for number in commented):
        raise MultiopError(
            f"{file.origin} is in COMSOL's sectionwise or grid format, which keeps the points apart from their "
            "values. Export it again with Data format set to Spreadsheet."
        )
    above = next((i for i, number in enumerate(filled) if not COMMENT_START.match(file.lines[number])), None)
    if above is None:
        raise MultiopError(f"The COMSOL export {file.origin} has no rows. Evaluate its table, and export it again.")
    if commented[-1] > filled[above]:
        later = next(number for number in commented if number > filled[above])
        raise MultiopError(
            f"A second export starts within {file.origin}, in {file.quote(later)}. Split the file there."
        )

    body = Body.of([file.lines[number] for number in filled[above:]], file.origin)
    headings = _headings(file, filled[above - 1], body)
    rows = data_rows(file, body, filled[above], None)
    if facts.get("Nodes", "").isdecimal() and int(facts["Nodes"]) > len(rows):
        warn(f"{file.origin} declares {facts['Nodes']} nodes, but has {len(rows)} rows. It may have been cut short.")
    dialect = find_dialect(body.lines, body.separator, file.origin)
    names = number_repeats(headings, file.origin)
    units = [unit_in_heading(re.split(r" @ |, Point", name)[0], is_certain=True) for name in headings]
    if facts.get("Dimension") in ("1", "2", "3"):
        for axis in range(min(int(facts["Dimension"]), len(units))):
            units[axis] = units[axis] or facts.get("Length unit") or None
    columns = name_columns(names, parse_columns(file, rows, names, dialect), file.origin, units)

    variables = _with_solutions(with_families(columns, dialect.decimal), names)
    if body.separator != WHITESPACE:
        # A surrogate may know the first column by its whole cell.
        variables[f"% {names[0]}"] = as_unlisted(columns[names[0]])
    return variables


def _headings(file: TextFile, number: int, body: Body) -> list[str]:
    """Split headings that hold spaces and commas, in the first of several ways that gives one to each column."""
    line = file.lines[number]
    text = COMMENT_START.sub(r"\1", line, count=1).strip()
    if FACT.match(line):
        ways = []
    elif body.width == 1:
        ways = [[text.strip('"')]]
    elif body.separator != WHITESPACE:
        cells = without_empty_end(split(text, body.separator))
        ways = [cells, _rejoin_headings(cells, body.separator)]
        if body.separator == "\t":
            ways.append(re.split(r"\s{2,}", text))
    else:
        coordinates, *solutions = BEFORE_SOLUTION.split(text)
        expressions = attach_units(coordinates.split()) + solutions
        ways = [re.split(r"\s{2,}", text)]
        # Single spaces may part the words of a description, so they are trusted only between expressions.
        has_expressions = solutions or any(fact.startswith("% Dimension") for fact in file.head)
        if has_expressions and not any("  " in expression for expression in expressions):
            ways.append(expressions)
        ways += [_split_by_alignment(line, body), _split_after_units(text)]
    for headings in ways:
        if len(headings) == body.width:
            return headings
    raise MultiopError(
        f"{file.origin} has {body.width} columns, which cannot be matched with the headings in {file.quote(number)}. "
        "Export it from COMSOL as a .csv file, with its header."
    )


def _rejoin_headings(cells: list[str], separator: str) -> list[str]:
    """Mend headings that hold the separator without quotes, as `d(u,x)` and `T (K) @ t=0, a=1` do."""
    headings: list[str] = []
    for cell in cells:
        if headings and open_brackets(headings[-1]) > 0:
            headings[-1] += f"{separator}{cell}"
        elif headings and (cell.startswith("Point:") or ("@" in headings[-1] and "@" not in cell and "=" in cell)):
            headings[-1] += f"{separator} {cell}"
        else:
            headings.append(cell)
    return headings


def _split_by_alignment(line: str, body: Body) -> list[str]:
    """Split the headings of a table export, in which each starts directly above its numbers."""
    starts = {tuple(cell.start() for cell in re.finditer(r"\S+", row))[1:] for row in body.lines}
    if len(starts) > 1 or not all(re.match(r" [^\s(@]", line[start - 1 : start + 1]) for start in min(starts)):
        return []
    return cut_at(line.replace("%", " ", 1), [*min(starts), len(line)])


def _split_after_units(text: str) -> list[str]:
    """Split after a unit, a point or a setting, since only one space follows a heading that fills its field."""
    headings: list[list[str]] = []
    for piece in re.split(r"\s{2,}", text):
        headings.append([])
        length, has_settings = 0, False
        for word in attach_units(piece.split()):
            is_continued = word == "@" or (has_settings and word.endswith(","))
            is_whole = length > SHORTEST_UNPADDED_HEADING and HEADING_END.search(" ".join(headings[-1][-2:]))
            if is_whole and not is_continued:
                headings.append([])
                length, has_settings = 0, False
            headings[-1].append(word)
            length += len(word) + 1
            has_settings = has_settings or word == "@"
    return [" ".join(words) for words in headings]


def _with_solutions(variables: Variables, names: list[str]) -> Variables:
    """Gather `T (K) @ t=0`, `T (K) @ t=0.1`, … into `T (K)`, with a variable for each setting that varies."""
    solutions: dict[str, dict[str, dict[str, float | complex]]] = {}
    for name in names:
        expression, at, suffix = name.partition(" @ ")
        if at and expression not in variables:
            stated = {key: to_number(value) for key, value in SETTING.findall(suffix)}
            solutions.setdefault(expression, {})[name] = stated
    all_settings = [list(members.values()) for members in solutions.values()]
    if not solutions or any(settings != all_settings[0] for settings in all_settings):
        return variables
    settings = all_settings[0]
    values = {key: np.array([one.get(key, np.nan) for one in settings]) for key in settings[0] if key not in names}
    varying = {key: column for key, column in values.items() if len(np.unique(column)) > 1}
    is_axis = len(varying) == 1 and all(column.dtype.kind == "f" for column in varying.values())
    dim = f"{next(iter(varying))}_at" if is_axis else SOLUTION

    gathered = {name: array if name in names else as_unlisted(array) for name, array in variables.items()}
    for expression, members in solutions.items():
        columns = [variables[name] for name in members]
        if len(columns) == 1:
            gathered[expression] = replace(columns[0], attributes={})
        else:
            gathered[expression] = stack_columns(columns).named(SAMPLE, dim)
        if len(columns) == 1 or len(columns) > MOST_LISTED_MEMBERS:
            gathered |= {name: as_unlisted(variables[name]) for name in members}
    for key, column in varying.items():
        setting = Array.of(column, (dim,))
        if is_axis:
            gathered[key] = as_unlisted(setting)
            gathered[dim] = setting
        else:
            gathered[key] = setting
    return gathered
