"""The zones of a Tecplot text file as a mesh. The reader of tables parses them."""

from pathlib import Path

import numpy as np
import pyvista as pv

from multiop.data.contents import check_fits
from multiop.data.formats.table.numbers import to_number
from multiop.data.formats.table.solvers import tecplot
from multiop.data.formats.table.solvers.tecplot_zone import Zone
from multiop.data.formats.table.text_file import TextFile
from multiop.data.formats.text_encoding import read_text
from multiop.data.meshes.files.blocks import snapshot_of, unstructured
from multiop.data.meshes.files.cells import grid_of
from multiop.data.meshes.files.series import Series, Snapshot
from multiop.errors import MultiopError

DIMENSIONS = {"LINESEG": 1, "TRIANGLE": 2, "QUADRILATERAL": 2, "TETRAHEDRON": 3, "BRICK": 3}


def read(path: Path) -> Series:
    """Read ordered and finite-element zones. One without a time belongs to every time."""
    check_fits(f"Parsing '{path}'", 4 * path.stat().st_size)
    names, zones = tecplot.read_zones(TextFile(read_text(path).split("\n"), f"'{path}'", path.stem, path.suffix))
    axes = [index for index, name in enumerate(names) if tecplot.COORDINATE.fullmatch(name)][:3]
    if len(axes) < 2:
        raise MultiopError(f"'{path}' has no coordinates. Call them X, Y and Z in its VARIABLES.")
    own_times = [None if zone.time is None else to_number(zone.time).real for zone in zones]
    times = tuple(sorted({time for time in own_times if time is not None}))

    def read_time(index: int) -> Snapshot:
        present = [zone for zone, time in zip(zones, own_times, strict=True) if time is None or time == times[index]]
        return snapshot_of((zone.title, _grid(zone, names, axes, path)) for zone in present)

    return Series(times, read_time)


def _grid(zone: Zone, names: list[str], axes: list[int], path: Path) -> pv.UnstructuredGrid:
    points = np.column_stack([zone.values[axis] for axis in axes])
    if zone.shape is not None:
        ordered = pv.StructuredGrid()
        ordered.points, ordered.dimensions = np.pad(points, ((0, 0), (0, 3 - len(axes)))), zone.shape
        grid = unstructured(ordered)
    elif zone.corners is not None and zone.element in DIMENSIONS:
        grid = grid_of(points, [(DIMENSIONS[zone.element], zone.corners)])
    else:
        raise MultiopError(f"The zone '{zone.title}' of '{path}' has polygons or polyhedra. Save it as CGNS or .vtu.")
    for index, (name, values) in enumerate(zip(names, zone.values, strict=True)):
        if index not in axes:
            (grid.cell_data if index in zone.centred else grid.point_data).set_array(np.array(values), name)
    return grid
