"""Building a grid from lists of elements, and finding the faces that a set of nodes covers."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyvista as pv
from vtkmodules.vtkFiltersGeometry import vtkUnstructuredGridGeometryFilter

from multiop.data.meshes.files.blocks import cells_of, dimension_of, unstructured
from multiop.data.meshes.files.series import bare

Kind = pv.CellType
CELL_TYPES = {
    0: {1: Kind.VERTEX},
    1: {2: Kind.LINE, 3: Kind.QUADRATIC_EDGE},
    2: {3: Kind.TRIANGLE, 4: Kind.QUAD, 6: Kind.QUADRATIC_TRIANGLE, 8: Kind.QUADRATIC_QUAD, 9: Kind.BIQUADRATIC_QUAD},
    3: {
        4: Kind.TETRA,
        5: Kind.PYRAMID,
        6: Kind.WEDGE,
        8: Kind.HEXAHEDRON,
        10: Kind.QUADRATIC_TETRA,
        13: Kind.QUADRATIC_PYRAMID,
        15: Kind.QUADRATIC_WEDGE,
        20: Kind.QUADRATIC_HEXAHEDRON,
        27: Kind.TRIQUADRATIC_HEXAHEDRON,
    },
}
"""The type of a cell, by its dimension and its number of nodes."""
NODE = "vtkNodeIndex"

Elements = tuple[int, np.ndarray]
"""A dimension, and the indices of the points of some elements as (element, node)."""


def grid_of(points: np.ndarray, blocks: Sequence[Elements]) -> pv.UnstructuredGrid:
    """Build a grid with these blocks of elements end to end."""
    cells, kinds = [], []
    for dimension, nodes in blocks:
        kind = CELL_TYPES[dimension].get(nodes.shape[1])
        if kind is None:
            raise NotImplementedError(f"elements of {nodes.shape[1]} nodes in {dimension} dimensions")
        cells.append(np.column_stack([np.full(len(nodes), nodes.shape[1]), nodes]).ravel())
        kinds.append(np.full(len(nodes), kind, np.uint8))
    points = np.pad(np.asarray(points, np.float64), ((0, 0), (0, 3 - points.shape[1])))
    if not cells:
        return unstructured(pv.PolyData(points))
    return pv.UnstructuredGrid(np.concatenate(cells).astype(np.int64), np.concatenate(kinds), points)


def faces_within(grid: pv.UnstructuredGrid, node_sets: Mapping[str, np.ndarray]) -> dict[str, pv.UnstructuredGrid]:
    """Return the outer faces that lie within each mask of points. A set of all nodes, or of no face, is no boundary."""
    node_sets = {name: mask for name, mask in node_sets.items() if not mask.all()}
    if not node_sets or dimension_of(grid) < 2:
        return {}
    outer = _outer_faces(grid)
    if not outer.n_cells:
        return {}
    nodes = np.asarray(outer.point_data[NODE])[outer.cell_connectivity]
    boundaries = {}
    for name, mask in node_sets.items():
        faces = np.flatnonzero(np.logical_and.reduceat(mask[nodes], outer.cell_offsets[:-1]))
        if len(faces):
            boundaries[name] = bare(cells_of(outer, faces))
    return boundaries


def _outer_faces(grid: pv.UnstructuredGrid) -> pv.UnstructuredGrid:
    numbered = bare(grid)
    numbered.point_data.set_array(np.arange(grid.n_points), NODE)
    if dimension_of(grid) == 2:
        edges = numbered.extract_feature_edges(feature_edges=False, manifold_edges=False, non_manifold_edges=False)
        return unstructured(edges)
    # Unlike the other filters of surfaces, this one keeps quadratic faces as they are.
    surface = vtkUnstructuredGridGeometryFilter()
    surface.MergingOff()
    surface.SetInputData(numbered)
    surface.Update()
    return unstructured(surface.GetOutput())
