"""Tecplot's ASCII data files. The nodes of all zones are the rows of one table, and their cells those of another."""

import re
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile

import numpy as np

from multiop.data.contents import Array, check_fits
from multiop.data.formats.limits import MOST_COLUMNS, MOST_ENTRIES, check_limit
from multiop.data.formats.table.blocks import Block, concatenate_blocks
from multiop.data.formats.table.csv.header import attach_units
from multiop.data.formats.table.numbers import starts_with_number, to_number
from multiop.data.formats.table.solvers.tecplot_zone import Zone, read_zone
from multiop.data.formats.table.text_file import TextFile
from multiop.data.formats.table.variables import Variables, name_columns, number_repeats, with_families
from multiop.errors import MultiopError

KEYWORD = re.compile(
    r"\s*(TITLE|VARIABLES|FILETYPE|ZONE|TEXT|GEOMETRY|CUSTOMLABELS|DATASETAUXDATA|VARAUXDATA)\b", re.IGNORECASE
)
SIGNATURE = re.compile(r"\s*(?:(?:TITLE\s*=.*)?VARIABLES\s*=|ZONE\b.*\b(?:I|N|NODES)\s*=\s*\d)", re.IGNORECASE)
LATER_KEYWORD = re.compile(r'"[^"]*"|(?<=[\s,])(?=VARIABLES\s*=|ZONE\s+\w+\s*=)', re.IGNORECASE)
NAME = re.compile(r""""((?:\\.|[^"\\])*)"|'([^']*)'|([^\s,\\]+)""")
# These records draw on the plot, and their numbers are no data.
ANNOTATIONS = ("TEXT", "GEOMETRY")
DATA_LINE = re.compile(r"\s*[+-]?\.?\d")
COORDINATE = re.compile(r"(?:Coordinate)?[XYZ](?:\W.*)?", re.IGNORECASE)


@dataclass
class _Record:
    """A keyword such as ZONE, the pieces of text that follow it, and the numbers of its lines of data."""

    keyword: str
    parts: list[str]
    rows: list[int] = field(default_factory=list)

    @property
    def header(self) -> str:
        """Join the text after the keyword, which may run over several lines."""
        return " ".join(self.parts)


def recognises(file: TextFile) -> bool:
    """Tell a Tecplot file by its VARIABLES or ZONE record.

    A mere title such as `Zone 2, N=40` is followed by a row of headings, and Tecplot's records never are.
    """
    header = [line for line in takewhile(lambda line: not starts_with_number(line), file.head) if line[0] != "#"]
    return any(map(SIGNATURE.match, header)) and bool(KEYWORD.match(header[-1]) or re.search(r'[="]', header[-1]))


def read_zones(file: TextFile) -> tuple[list[str], list[Zone]]:
    """Return the names of the variables, and the zones."""
    records = _records(file)
    # Numbers directly below the variables are a zone without a header.
    with_data = [
        record for record in records if record.keyword == "ZONE" or (record.rows and record.keyword not in ANNOTATIONS)
    ]
    if not any(record.rows for record in with_data):
        raise MultiopError(f"The Tecplot file {file.origin} has no zone with data. Write it again.")
    names = _names(file, records, with_data[0])
    check_limit(f"The number of variables in all zones of {file.origin}", len(names) * len(with_data), MOST_ENTRIES)
    zones: list[Zone] = []
    for record in with_data:
        header = record.header if record.keyword == "ZONE" else ""
        zones.append(read_zone(file, header, record.rows, len(names), zones))
        if zones[-1].centred != zones[0].centred:
            raise MultiopError(
                f"The zones '{zones[0].title}' and '{zones[-1].title}' of {file.origin} keep different variables at "
                "their cells' centres. Write them to separate files."
            )
    check_fits(f"Reading {file.origin}", sum(values.nbytes for zone in zones for values in zone.values))
    return names, zones


def read(file: TextFile) -> Variables:
    """Read all zones. Cell-centred variables get coordinates such as `cell_X`."""
    names, zones = read_zones(file)
    at_nodes, at_cells = [], []
    for zone in zones:
        tags: dict[str, str | float] = {} if zone.time is None else {"solution_time": to_number(zone.time).real}
        columns = name_columns(names, [Array.of(values) for values in zone.values], file.origin)
        cells = {names[variable]: columns.pop(names[variable]) for variable in sorted(zone.centred)}
        at_nodes.append(Block(zone.title, columns, tags))
        cell_tags = {f"cell_{name}": value for name, value in tags.items()}
        at_cells.append(Block(zone.title, cells | _cell_centres(zone, columns), cell_tags))
    variables = with_families(concatenate_blocks(at_nodes, "zone")) if at_nodes[0].columns else {}
    if zones[0].centred:
        shared = set.intersection(*(set(block.columns) for block in at_cells))
        at_cells = [
            replace(block, columns={name: column for name, column in block.columns.items() if name in shared})
            for block in at_cells
        ]
        variables |= with_families(concatenate_blocks(at_cells, "cell_zone"))
    return variables


def _records(file: TextFile) -> list[_Record]:
    records = [_Record("", [""])]
    for number in file.filled():
        line = file.lines[number]
        if line.lstrip().startswith("#"):
            continue
        is_continued = not records[-1].rows and records[-1].parts[-1].rstrip().endswith("=")
        if not is_continued and (DATA_LINE.match(line) or starts_with_number(line)):
            records[-1].rows.append(number)
            continue
        starts = [0, *(match.start() for match in LATER_KEYWORD.finditer(line) if not match[0]), len(line)]
        for part in (line[start:end] for start, end in pairwise(starts)):
            if keyword := KEYWORD.match(part):
                records.append(_Record(keyword[1].upper(), [part[keyword.end() :]]))
            elif records[-1].rows and records[-1].keyword not in ANNOTATIONS:
                raise MultiopError(f"Expected numbers or a new ZONE in {file.origin}, but found {file.quote(number)}.")
            else:
                records[-1].parts.append(part)
    return records


def _names(file: TextFile, records: list[_Record], first_zone: _Record) -> list[str]:
    lists = []
    for header in (record.header.lstrip(" \t=") for record in records if record.keyword == "VARIABLES"):
        names = [next(filter(None, parts), "").replace('\\"', '"').strip() for parts in NAME.findall(header)]
        lists.append(names if '"' in header else attach_units(names))
    if any(names != lists[0] for names in lists):
        raise MultiopError(f"{file.origin} has several VARIABLES lines that differ. Split the file at them.")
    if not lists and first_zone.rows and "BLOCK" not in first_zone.header.upper():
        count = len(file.lines[first_zone.rows[0]].replace(",", " ").split())
        lists = [[f"V{number + 1}" for number in range(count)]]
    if not lists or not lists[0]:
        raise MultiopError(f'{file.origin} does not name its variables. Add a line such as VARIABLES = "X", "P".')
    check_limit(f"The number of variables in {file.origin}", len(lists[0]), MOST_COLUMNS)
    return number_repeats([name or f"V{number + 1}" for number, name in enumerate(lists[0])], file.origin)


def _cell_centres(zone: Zone, nodal: Variables) -> Variables:
    """Return the mean of each cell's corners, which gives cell-centred variables their coordinates."""
    if not zone.centred:
        return {}
    centres: Variables = {}
    for name in filter(COORDINATE.fullmatch, nodal):
        values = nodal[name].read(())
        if zone.shape is not None:
            values = values.reshape(zone.shape[::-1])
            for axis in np.flatnonzero(np.array(values.shape) > 1):
                values = (np.delete(values, 0, axis) + np.delete(values, -1, axis)) / 2
            centres[f"cell_{name}"] = Array.of(values.ravel(), units=nodal[name].units)
        elif zone.corners is not None:
            centres[f"cell_{name}"] = Array.of(values[zone.corners].mean(axis=1), units=nodal[name].units)
    return centres
