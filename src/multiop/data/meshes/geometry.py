"""The shape of a mesh: its dimensions, its measures, and a boundary that depends on no numbering."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from multiop.data.meshes import orientation
from multiop.data.meshes.mesh import Mesh
from multiop.data.meshes.shape import HOLES, OUTER, Facets, Shape
from multiop.data.meshes.simplices import Cells
from multiop.errors import MultiopError, unknown

# Coordinates that differ by less than this share of the mesh's size are the same, as in a file of single precision.
FLATNESS = 1e-6
# The two sides of a slab may stray by this share of its thickness, as in a text file of six digits.
SLAB_TOLERANCE = 1e-4


def shape_of(mesh: Mesh) -> Shape:
    """Describe a mesh by plain arrays, in as many dimensions as it spans."""
    cells = Cells(mesh.grid)
    if not len(cells.points):
        raise MultiopError(f"The mesh '{mesh.name}' has no points.")
    if not np.isfinite(cells.points).all():
        raise MultiopError(f"The mesh '{mesh.name}' has coordinates that are not finite. Write it again.")
    axes = spanned_axes(cells)
    dimension = min(cells.dimension, len(axes))
    point_measures, cell_measures = _measures(cells, axes)
    if not point_measures.any():
        raise MultiopError(f"The cells of the mesh '{mesh.name}' have no size. Check its coordinates.")
    surface = _surface(cells, axes)
    named = {name: _named_facets(Cells(grid), cells, axes, surface) for name, grid in mesh.boundaries.items()}
    return Shape(
        axes=axes,
        cell_dimension=dimension,
        points=cells.points[:, axes],
        cell_centres=cells.centres[:, axes],
        point_measures=point_measures,
        cell_measures=cell_measures,
        surface=surface,
        named={name: facets for name, facets in named.items() if facets is not None and len(facets.measures)},
    )


def places(
    shape: Shape, mesh: Mesh, location: Literal["points", "cells"], boundary: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates and the measures of the points or cells of a mesh, or of one of its named boundaries."""
    if boundary is None:
        if location == "points":
            return shape.points, shape.point_measures
        return shape.cell_centres, shape.cell_measures
    if boundary not in mesh.boundaries:
        raise unknown("boundary", boundary, mesh.boundaries, f" in '{mesh.name}'")
    cells = Cells(mesh.boundaries[boundary])
    point_measures, cell_measures = _measures(cells, shape.axes)
    if location == "points":
        return cells.points[:, shape.axes], point_measures
    return cells.centres[:, shape.axes], cell_measures


def spanned_axes(cells: Cells) -> tuple[int, ...]:
    """Return all three axes, or the two along which a flat mesh or a single layer of cells extends."""
    extents = np.ptp(cells.body_points, axis=0)
    for axis in (2, 1, 0):
        if _is_slab(cells, axis) if cells.dimension == 3 else extents[axis] <= FLATNESS * extents.max():
            return tuple(other for other in range(3) if other != axis)
    return 0, 1, 2


def _is_slab(cells: Cells, axis: int) -> bool:
    """Say whether the body is a plane region swept along an axis, with each cell reaching from side to side."""
    levels = cells.body_points[:, axis]
    low, thickness = levels.min(), np.ptp(levels)
    if np.minimum(levels - low, low + thickness - levels).max() > SLAB_TOLERANCE * thickness:
        return False
    is_high = cells.points[:, axis] > low + thickness / 2
    if (cells.means(is_high)[cells.is_body] != 0.5).any():
        return False
    sides = np.where(is_high, 1.0, -1.0)
    leans = [cells.means(sides * column)[cells.is_body] for column in np.delete(cells.points, axis, axis=1).T]
    return bool(np.abs(leans).max() <= SLAB_TOLERANCE * np.ptp(cells.body_points, axis=0).max())


def _heights(points: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Return the coordinate along the axis that a flat shape leaves out."""
    return points[:, 3 - sum(axes)]


def _measures(cells: Cells, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the measures of the points and of the cells, for each unit of a slab's thickness."""
    sizes = cells.sizes()
    if cells.dimension == 0:
        return np.ones(len(cells.points)), sizes
    if len(axes) == 2:
        heights = _heights(cells.body_points, axes)
        thickness = np.ptp(heights)
        if thickness > FLATNESS * np.ptp(cells.body_points, axis=0).max():
            is_across = np.abs(_heights(cells.centres, axes) - heights.min() - thickness / 2) < thickness / 4
            sizes = np.where(is_across, sizes / thickness, sizes)
    return cells.shares(sizes), sizes


def _are_on_lower_side(points: np.ndarray, slab: Cells, axes: tuple[int, ...]) -> np.ndarray:
    heights = _heights(slab.body_points, axes)
    return _heights(points, axes) < heights.min() + np.ptp(heights) / 2


def _surface(cells: Cells, axes: tuple[int, ...]) -> dict[str, Facets]:
    simplices = cells.simplices()
    corners, cell_ids = simplices.corners, simplices.cell_ids
    if cells.dimension > len(axes):
        is_lower = _are_on_lower_side(simplices.points, cells, axes)[corners].all(axis=1)
        corners = corners[is_lower]
    # Blocks, processors' pieces and the triangles of an STL file each have their own copies of the points they share.
    points, numbers = orientation.weld(simplices.points[:, axes])
    if cells.dimension < len(axes):
        corners, _ = orientation.canonical(numbers[corners], cancel_twins=False)
        return {OUTER: orientation.orient_surface(points, corners)}
    if len(axes) == 3:
        corners, rows = orientation.canonical(numbers[corners], cancel_twins=True)
        inside = cells.centres[cell_ids[rows]]
    else:
        triangles, _ = orientation.canonical(numbers[corners], cancel_twins=False)
        corners, rows = orientation.canonical(orientation.sides(triangles).reshape(-1, 2), cancel_twins=True)
        inside = points[triangles[rows % len(triangles)]].mean(axis=1)
    outer, holes = orientation.split_boundary(points, corners, inside)
    return {OUTER: outer, HOLES: holes} if len(holes.measures) else {OUTER: outer}


def _named_facets(part: Cells, body: Cells, axes: tuple[int, ...], surface: Mapping[str, Facets]) -> Facets | None:
    """Return a named boundary's facets, facing as the nearest of the surface does, or None if it names a region."""
    if not len(part.points) or part.dimension == 3 or part.dimension == body.dimension == len(axes):
        return None
    simplices = part.simplices()
    corners = simplices.corners
    if body.dimension > len(axes) and part.dimension:
        is_lower = _are_on_lower_side(simplices.points, body, axes)
        if part.dimension == 2:
            corners = np.concatenate(orientation.sides(corners[~is_lower[corners].all(axis=1)]))
        corners = corners[is_lower[corners].all(axis=1)]
    points, numbers = orientation.weld(simplices.points[:, axes])
    positions = points[orientation.canonical(numbers[corners], cancel_twins=False)[0]]
    all_corners = np.concatenate([facets.corners for facets in surface.values()])
    if part.dimension == 0:
        # A set of nodes names the facets between them, if there are any.
        tolerance = FLATNESS * np.ptp(all_corners, axis=(0, 1)).max()
        is_named = (KDTree(points).query(all_corners, distance_upper_bound=tolerance)[0] <= tolerance).all(axis=1)
        return orientation.facets_of(all_corners[is_named] if is_named.any() else positions)
    if positions.shape[1] < len(axes) or not len(positions):
        return orientation.facets_of(positions)
    nearest = KDTree(all_corners.mean(axis=1)).query(positions.mean(axis=1))[1]
    outward = orientation.area_vectors(all_corners[nearest])
    return orientation.facets_of(positions, np.einsum("fa,fa->f", orientation.area_vectors(positions), outward))
