"""Gmsh's meshes, with their physical groups as boundaries."""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np

from multiop.data.meshes.files.blocks import cells_of
from multiop.data.meshes.files.cells import Elements, grid_of
from multiop.data.meshes.files.library import require
from multiop.data.meshes.files.series import Series, Snapshot

PHYSICAL = "gmsh:physical"


def read(path: Path) -> Series:
    """Read the elements of the highest dimension as the body. A group without a name is called by its number."""
    meshio = require("meshio")
    with redirect_stderr(io.StringIO()) as log:
        stored = meshio.gmsh.read(path)
    if "not closed" in log.getvalue():
        raise EOFError("a section has no end")
    top = max((block.dim for block in stored.cells), default=0)
    rows = {index: _first_copies(block.data) for index, block in enumerate(stored.cells) if block.dim == top}
    body = grid_of(stored.points, [(top, stored.cells[index].data[kept]) for index, kept in rows.items()])
    for name, values in stored.point_data.items():
        body.point_data.set_array(values, name)
    for name, blocks in stored.cell_data.items():
        body.cell_data.set_array(np.concatenate([blocks[index][kept] for index, kept in rows.items()]), name)
    groups: dict[str, list[Elements]] = {}
    for name, nodes in _grouped_elements(stored, top - 1):
        groups.setdefault(name, []).append((top - 1, nodes))
    parts = {name: grid_of(stored.points, blocks) for name, blocks in groups.items()}
    snapshot = Snapshot(body, {name: cells_of(part, np.arange(part.n_cells)) for name, part in parts.items()})
    return Series((), lambda _: snapshot)


def _first_copies(nodes: np.ndarray) -> np.ndarray:
    """Version 2 of the format lists an element once for each of its groups."""
    return np.sort(np.unique(nodes, axis=0, return_index=True)[1])


def _grouped_elements(stored: Any, dimension: int) -> Iterator[tuple[str, np.ndarray]]:
    names = {int(tag): name for name, (tag, own_dimension) in stored.field_data.items() if own_dimension == dimension}
    for index, block in enumerate(stored.cells):
        if block.dim != dimension or PHYSICAL not in stored.cell_data:
            continue
        tags = stored.cell_data[PHYSICAL][index]
        members = {names.get(tag, str(tag)): np.flatnonzero(tags == tag) for tag in np.unique(tags).tolist() if tag}
        # Only the sets of version 4 know of an element's further groups.
        members |= {name: stored.cell_sets[name][index] for name in names.values() if name in stored.cell_sets}
        yield from ((name, block.data[rows]) for name, rows in members.items() if len(rows))
