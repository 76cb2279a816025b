"""One zone of a Tecplot file: its header, and the values and connectivity that follow it."""

import math
import re
from dataclasses import dataclass

import numpy as np

from multiop.data.contents import check_fits
from multiop.data.formats.table.numbers import NUMBER, is_word, to_number
from multiop.data.formats.table.text_file import TextFile
from multiop.errors import MultiopError

OPTION = re.compile(r'\b(\w+)\s*=\s*("(?:\\.|[^"\\])*"|\([^)]*\)|\[[^\]]*\]|[^\s,]+)')
VARIABLE_SET = re.compile(r"\[([^\]]*)\](?:\s*=\s*(\w+))?")
CORNERS = {"LINESEG": 2, "TRIANGLE": 3, "QUADRILATERAL": 4, "TETRAHEDRON": 4, "BRICK": 8}


@dataclass(frozen=True)
class Zone:
    """The values of one zone, and how its nodes are connected."""

    title: str
    time: str | None
    values: list[np.ndarray]
    """One flat array for each variable."""
    centred: set[int]
    """The variables that have a value for each cell, counted from 0."""
    shape: tuple[int, ...] | None
    """I, J and K, if the zone is ordered."""
    corners: np.ndarray | None
    """The nodes of each finite element, counted from 0."""
    element: str
    """The kind of finite element, such as TRIANGLE."""


def read_zone(file: TextFile, header: str, rows: list[int], count: int, earlier: list[Zone]) -> Zone:
    """Read a zone of `count` variables, which may share some with the `earlier` zones."""
    header = re.sub(r"(?i)AUXDATA\s+", "AUX_", header)
    options = {key.upper(): value.strip('"') for key, value in OPTION.findall(header)}
    title = options.get("T", "").strip() or f"zone {len(earlier) + 1}"
    where = f"The zone '{title}' of {file.origin}"
    numbers, line_ends = _numbers(file, rows)
    centred = _cell_centred_variables(options.get("VARLOCATION", ""), count)
    shared = _shared_values(options, count, earlier, where)
    passive = _variables(options.get("PASSIVEVARLIST", ""), count)
    stored = [variable for variable in range(count) if variable not in shared and variable not in passive]

    nodes = _size(options, where, "NODES", "N")
    cells = _size(options, where, "ELEMENTS", "E")
    shape = None
    if cells is None and {"I", "J", "K"} & set(options):
        shape = tuple(_size(options, where, axis) or 1 for axis in "IJK")
        nodes = math.prod(shape)
        cells = math.prod(max(1, length - 1) for length in shape)
    is_counted = nodes is not None
    if nodes is None:
        nodes = len(numbers) // max(1, len(stored))
    lengths = [(cells or 0) if variable in centred else nodes for variable in range(count)]
    check_fits(where, 8 * sum(lengths))
    needed = sum(lengths[variable] for variable in stored)

    element = options.get("ET", options.get("ZONETYPE", "")).upper().removeprefix("FE")
    shares_corners = "CONNECTIVITYSHAREZONE" in options or "FECONNECT" in options.get("D", "").upper()
    # A finite-element zone ends with the nodes of each element.
    listed = 0
    if shape is None and not shares_corners:
        listed = (cells or 0) * CORNERS.get(element, 0)
    # Polygons, polyhedra and lists of neighbours add numbers that no variable needs.
    may_have_more = (shape is None and cells and element not in CORNERS) or "FACENEIGHBORCONNECTIONS" in options
    if len(numbers) < needed + listed or (len(numbers) > needed + listed and not may_have_more) or not nodes:
        raise MultiopError(
            f"{where} has {len(numbers):,} numbers, but {len(stored)} variables at {nodes:,} points"
            f"{', with their elements,' if listed else ''} need {needed + listed:,}. Check its VARIABLES and its "
            "size, and that the file is complete."
        )

    block_ends = np.cumsum([lengths[variable] for variable in stored], dtype=int)
    packing = options.get("DATAPACKING", options.get("F", "")).upper()
    if centred or len(stored) < 2 or _is_by_variable(packing, line_ends, block_ends, is_counted, where):
        stored_values = np.split(numbers[:needed], block_ends[:-1])
    else:
        stored_values = list(numbers[:needed].reshape(nodes, len(stored)).T)
    values = shared | dict(zip(stored, stored_values, strict=False))
    values |= {variable: np.full(lengths[variable], np.nan) for variable in passive}
    if any(len(values[variable]) != lengths[variable] for variable in shared):
        raise MultiopError(f"{where} shares variables with a zone of another size. Write it again.")

    corners = None
    if listed:
        corners = numbers[needed : needed + listed].reshape(-1, CORNERS[element]) - 1
        if not ((corners >= 0) & (corners < nodes) & (corners == np.round(corners))).all():
            raise MultiopError(f"{where} does not end in its elements' nodes. Check its VARIABLES and its size.")
        corners = corners.astype(int)
    elif shares_corners:
        corners = _earlier_zone(options.get("CONNECTIVITYSHAREZONE", ""), earlier, where).corners
    return Zone(title, options.get("SOLUTIONTIME"), [values[v] for v in range(count)], centred, shape, corners, element)


def _numbers(file: TextFile, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return all of a zone's numbers, and how many have been given by the end of each line."""
    pieces, counts = [np.zeros(0)], []
    for number in rows:
        cells = file.lines[number].replace(",", " ").split()
        try:
            line = [np.array(cells, dtype=float)]
        except ValueError:
            line = [_values(file, number, cell) for cell in cells]
        pieces += line
        counts.append(sum(map(len, line)))
    check_fits(f"Reading {file.origin}", 8 * sum(counts))
    return np.concatenate(pieces), np.cumsum(counts, dtype=int)


def _values(file: TextFile, number: int, cell: str) -> np.ndarray:
    """Parse one of Fortran's spellings, or a repeat such as `12*0.0`."""
    repeats, _, value = cell.rpartition("*")
    is_number = bool(value) and not is_word(value) and not (NUMBER.fullmatch(value) and value.endswith(("i", "j")))
    if not is_number or not re.fullmatch(r"\d{0,12}", repeats):
        raise MultiopError(f"Expected a number in {file.origin}, but found '{cell[:40]}' in line {number + 1}.")
    return np.broadcast_to(to_number(value), int(repeats or 1))


def _size(options: dict[str, str], where: str, *keys: str) -> int | None:
    for key in keys:
        if key in options:
            if not re.fullmatch(r"\d{1,15}", options[key]):
                raise MultiopError(f"{where} has {key}={options[key][:40]}, which is no count. Repair its header.")
            return int(options[key])
    return None


def _variables(text: str, count: int) -> set[int]:
    """Return the variables of a list such as `1,3-5`, counted from 0."""
    ranges = re.findall(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", text)
    variables: set[int] = set()
    for first, last in ranges:
        variables.update(range(max(0, int(first) - 1), min(count, int(last or first))))
    return variables


def _cell_centred_variables(text: str, count: int) -> set[int]:
    if "[" not in text:
        places = re.findall(r"[A-Z]+", text.upper())[:count]
        return {variable for variable, place in enumerate(places) if place == "CELLCENTERED"}
    lists = [listed for listed, place in VARIABLE_SET.findall(text) if place.upper() == "CELLCENTERED"]
    return _variables(",".join(lists), count)


def _shared_values(options: dict[str, str], count: int, earlier: list[Zone], where: str) -> dict[int, np.ndarray]:
    lists = VARIABLE_SET.findall(options.get("VARSHARELIST", ""))
    if "D" in options:
        lists.append((options["D"], ""))
    return {
        variable: _earlier_zone(zone, earlier, where).values[variable]
        for listed, zone in lists
        for variable in _variables(listed, count)
    }


def _earlier_zone(number: str, earlier: list[Zone], where: str) -> Zone:
    """Return the zone of this number, or else the one before."""
    index = int(number[:9]) if number.isdecimal() else len(earlier)
    if not 1 <= index <= len(earlier):
        raise MultiopError(f"{where} shares data with a zone that does not come before it. Write it again.")
    return earlier[index - 1]


def _is_by_variable(packing: str, line_ends: np.ndarray, block_ends: np.ndarray, is_counted: bool, where: str) -> bool:
    """Tell whether the packing is BLOCK. Where the header does not settle that, the lines' ends must."""
    if "BLOCK" in packing or ("POINT" in packing and is_counted):
        return "BLOCK" in packing
    point_ends = np.arange(len(block_ends), block_ends[-1] + 1, len(block_ends))
    fits_points = np.isin(point_ends, line_ends).all()
    fits_blocks = is_counted and np.isin(block_ends, line_ends).all()
    if np.array_equal(line_ends[: len(point_ends)], point_ends) or (fits_points and is_counted and not fits_blocks):
        return False
    if fits_blocks and not fits_points:
        return True
    raise MultiopError(
        f"{where} does not have one line of {len(block_ends)} numbers for each point, so they cannot be matched with "
        "its variables. Give its size and its packing in its header, as in ZONE I=100, DATAPACKING=BLOCK."
    )
