"""The mesh of a CalculiX or Abaqus input deck, with its sets of nodes and its surfaces as boundaries."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyvista as pv

from multiop.data.formats.limits import check_depth
from multiop.data.meshes.files.cells import Elements, faces_within, grid_of
from multiop.data.meshes.files.library import require
from multiop.data.meshes.files.series import Series, Snapshot, bare
from multiop.errors import MultiopError, warn

# Each pattern captures the number of nodes. Springs, masses and the like have no shape, and match none.
FAMILIES = {
    3: re.compile(r"(?:DC|C|F|AC)3D(\d+)[A-Z]*"),
    2: re.compile(r"(?:CPS|CPE|CAX|DCAX|DC2D|M3D|DS|S)(\d)[A-Z]*\d?"),
    1: re.compile(r"T[23]D([23])"),
}
BEAM = re.compile(r"B[23]([12])[A-Z]*")

Card = tuple[str, dict[str, str], list[str]]
"""A keyword, its options and its lines of data."""


def read(path: Path) -> Series:
    """Read the nodes that belong to elements, in the deck's order. Those are the nodes of its result."""
    cards = _cards(path)
    placed = [lines for keyword, _, lines in cards if keyword == "*INSTANCE"]
    if len(placed) > 1 or any(placed):
        raise MultiopError(f"'{path}' assembles or moves parts. Write the deck without parts and assemblies.")
    rows = [_numbers(line) for keyword, _, lines in cards if keyword == "*NODE" for line in lines]
    nodes = np.array([[*row, "0", "0"][:4] for row in rows], dtype=float).reshape(-1, 4)
    found = [_elements(options, lines) for keyword, options, lines in cards if keyword == "*ELEMENT" and lines]
    blocks = [block for block in found if block is not None]
    if not blocks or not len(nodes):
        raise MultiopError(f"The deck '{path}' has no nodes, or no solid, shell, plane or beam elements.")
    # Gmsh also writes the edges and faces of a body as elements.
    top = max(dimension for dimension, _ in blocks)
    tables = [table for dimension, table in blocks if dimension == top]
    used = np.unique(np.concatenate([table[:, 1:].ravel() for table in tables]))
    nodes = nodes[np.isin(nodes[:, 0], used)]
    numbers = nodes[:, 0].astype(np.int64)
    if not np.array_equal(np.sort(numbers), used):
        raise MultiopError(f"The deck '{path}' defines a node twice, or has an element with a node that it lacks.")
    order = np.argsort(numbers)
    grid = grid_of(nodes[:, 1:], [(top, order[np.searchsorted(used, table[:, 1:])]) for table in tables])
    grid.point_data.set_array(numbers, "original_node_ids")
    grid.cell_data.set_array(np.concatenate([table[:, 0] for table in tables]), "original_element_ids")
    has_sets = any(keyword in ("*NSET", "*SURFACE") for keyword, _, _ in cards) and not placed
    snapshot = Snapshot(grid, _boundaries(path, grid) if has_sets else {})
    return Series((), lambda _: snapshot)


def _cards(path: Path) -> list[Card]:
    cards: list[Card] = [("", {}, [])]
    for line in _lines(path, path.parent, 0):
        if line.startswith("*"):
            cards.append((*_keyword(line), []))
        else:
            cards[-1][2].append(line)
    return cards


def _keyword(line: str) -> tuple[str, dict[str, str]]:
    keyword, *options = line.split(",")
    pairs = (option.partition("=") for option in options)
    return keyword.strip().upper(), {key.strip().upper(): value.strip().strip('"') for key, _, value in pairs}


def _lines(path: Path, folder: Path, depth: int) -> Iterator[str]:
    check_depth(path, depth)
    for line in map(str.strip, path.read_text("utf-8-sig", errors="replace").splitlines()):
        if line[:8].upper() == "*INCLUDE":
            included = folder / _keyword(line)[1].get("INPUT", "")
            if not included.is_file():
                raise MultiopError(f"The deck '{path}' includes '{included}', which does not exist. Copy it too.")
            yield from _lines(included, folder, depth + 1)
        elif line and not line.startswith("**"):
            yield line


def _numbers(text: str) -> list[str]:
    """Split at commas. Fortran may write an exponent with a D."""
    return text.replace(",", " ").upper().replace("D", "E").split()


def _elements(options: dict[str, str], lines: list[str]) -> Elements | None:
    """Return the dimension, and a row for each element: its number, and then its nodes in VTK's order."""
    kind = options.get("TYPE", "").upper()
    sizes = [(dimension, int(match[1])) for dimension, family in FAMILIES.items() if (match := family.fullmatch(kind))]
    if beam := BEAM.fullmatch(kind):
        sizes = [(1, int(beam[1]) + 1)]
    if not sizes:
        return None
    ((dimension, count),) = sizes
    table = np.array(_numbers(" ".join(lines)), dtype=np.int64).reshape(-1, 1 + count)
    return dimension, table[:, [0, 1, 3, 2]] if (dimension, count) == (1, 3) else table


def _boundaries(path: Path, grid: pv.UnstructuredGrid) -> dict[str, pv.UnstructuredGrid]:
    read_sets, extract_surface = require("pyvista_frd").read_sets, require("pyvista_frd.surfaces").extract_surface
    try:
        sets = read_sets(path)
        node_sets = sets.node_sets | {name: s.node_ids for name, s in sets.surfaces.items() if s.kind == "NODE"}
        numbers = grid.point_data["original_node_ids"]
        boundaries = faces_within(grid, {name: np.isin(numbers, members) for name, members in node_sets.items()})
        for name, surface in sets.surfaces.items():
            if surface.kind != "NODE":
                boundaries[name] = bare(extract_surface(grid, surface, sets.element_types))
    except ValueError as error:
        warn(f"The named sets of '{path}' are left out: {error}.")
        return {}
    return boundaries
