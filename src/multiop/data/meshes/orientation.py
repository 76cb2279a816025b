"""Segments and triangles turned into facets that face out of the body, from their positions alone."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from multiop.data.meshes.shape import Facets

# Points this close, as a share of the size, are one. A wall-resolved cell in a far field can be 10⁻⁸ thick.
WELD_TOLERANCE = 1e-11
# A sheet whose mean normal is this long is too shallow to have an inside.
SHALLOW_SHEET = 0.7
MOST_ENCLOSING_SHEETS = 32
# How near two facets must be to touch, as a share of the larger one's size, and how many neighbours are tried.
CONTACT_TOLERANCE, CONTACT_NEIGHBOURS = 1e-3, 6


def weld(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct points in order of position, and which of them each given point is."""
    step = WELD_TOLERANCE * float(np.ptp(points, axis=0).max()) or 1.0
    keys = np.rint((points - points.min(axis=0)) / step)
    order, is_first = _sort_rows(keys)
    numbers = np.empty(len(points), dtype=np.int64)
    numbers[order] = np.cumsum(is_first) - 1
    return points[order[is_first]], numbers


def _sort_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order of the rows, and whether each in that order differs from the one before."""
    order = np.lexsort(rows.T[::-1])
    is_first = np.ones(len(rows), dtype=bool)
    is_first[1:] = (np.diff(rows[order], axis=0) != 0).any(axis=1)
    return order, is_first


def canonical(corners: np.ndarray, *, cancel_twins: bool) -> tuple[np.ndarray, np.ndarray]:
    """Sort simplices and their corners, without those that have collapsed. Also return the row that each came from.

    Of simplices that coincide, one is kept. With `cancel_twins` a pair leaves none, as between two cells.
    """
    corners = np.sort(corners, axis=1)
    rows = np.flatnonzero((np.diff(corners, axis=1) > 0).all(axis=1))
    order, is_first = _sort_rows(corners[rows])
    starts = np.flatnonzero(is_first)
    if cancel_twins:
        starts = starts[np.diff(starts, append=len(order)) % 2 == 1]
    return corners[rows[order[starts]]], rows[order[starts]]


def sides(corners: np.ndarray) -> np.ndarray:
    """Return the side opposite each corner, as (corner, simplex, corner of the side)."""
    return np.stack([np.delete(corners, corner, axis=1) for corner in range(corners.shape[1])])


def area_vectors(corners: np.ndarray) -> np.ndarray:
    """Return the normal times the measure of segments in a plane, or of triangles in space."""
    first = corners[:, 1] - corners[:, 0]
    if corners.shape[1] == 2:
        return first[:, ::-1] * [1, -1]
    return np.cross(first, corners[:, 2] - corners[:, 0]) / 2


def facets_of(corners: np.ndarray, signs: np.ndarray | None = None) -> Facets:
    """Make facets of the simplices that have a size, reversing those of negative sign.

    Vertices, and segments in space, have no side to face, and get normals of zero.
    """
    count, width, axes = corners.shape
    if width < axes:
        measures = np.ones(count) if width == 1 else np.linalg.norm(corners[:, 1] - corners[:, 0], axis=1)
        return Facets(corners, np.zeros((count, axes)), measures)
    if signs is not None:
        corners = np.where(signs[:, None, None] < 0, corners[:, ::-1], corners)
    vectors = area_vectors(corners)
    measures = np.linalg.norm(vectors, axis=1)
    has_size = measures > 1e-12 * np.ptp(corners, axis=1).max(axis=1) ** (axes - 1)
    return Facets(corners[has_size], vectors[has_size] / measures[has_size, None], measures[has_size])


def _components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    graph = coo_array((np.ones(len(first), dtype=bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def pieces_of_points(count: int, corners: np.ndarray) -> np.ndarray:
    """Number the connected pieces that simplices make of so many points, and return the piece of each point."""
    return _components(count, corners[:, :-1].ravel(), corners[:, 1:].ravel())


@dataclass(frozen=True)
class Sheets:
    """Simplices that join in pairs along their sides, and the signs that make those of one sheet face the same way."""

    labels: np.ndarray
    signs: np.ndarray
    has_free_side: np.ndarray
    """Whether each simplex has a side that no other shares, or that several others do."""

    def total(self, values: np.ndarray) -> np.ndarray:
        """Give each simplex the sum of the values over its sheet."""
        if values.ndim == 2:
            return np.column_stack([self.total(column) for column in values.T])
        return np.bincount(self.labels, values)[self.labels]


def find_sheets(corners: np.ndarray) -> Sheets:
    """Join simplices whose corners are sorted."""
    count, width = corners.shape
    order, is_first = _sort_rows(sides(corners).reshape(-1, width - 1))
    starts = np.flatnonzero(is_first)
    pairs = starts[np.diff(starts, append=len(order)) == 2]
    (left_corner, left), (right_corner, right) = np.divmod(order[pairs], count), np.divmod(order[pairs + 1], count)
    # Each simplex has two faces. Neighbours face the same way if they run along their shared side in opposite senses.
    crossing = count * ((left_corner + right_corner) % 2 == 0)
    faces = _components(2 * count, np.r_[left, left + count], np.r_[right + crossing, right + count - crossing])
    front, back = faces[:count], faces[count:]
    joins = np.bincount(np.r_[left, right], minlength=count)
    return Sheets(np.minimum(front, back), np.where(front <= back, 1, -1), joins < width)


def split_boundary(points: np.ndarray, corners: np.ndarray, inside: np.ndarray) -> tuple[Facets, Facets]:
    """Return the outer boundary of a body and that of its holes. `inside` has a point behind each simplex."""
    sheets = find_sheets(corners)
    positions = points[corners]
    vectors, centres = area_vectors(positions), positions.mean(axis=1)
    # A vote, because the centre of a thin curved cell can lie outside it.
    votes = np.sign(np.einsum("fa,fa->f", vectors, centres - inside))
    signs = sheets.signs * np.where(sheets.total(votes * sheets.signs) < 0, -1, 1)
    if sheets.has_free_side.any() or np.ptp(sheets.labels):
        is_exposed = ~_are_covered(positions, vectors * votes[:, None])
        corners, positions, vectors, centres, signs = (
            array[is_exposed] for array in (corners, positions, vectors, centres, signs)
        )
    pieces = pieces_of_points(len(points), corners)[corners[:, 0]]
    origins = np.zeros((pieces.max(initial=0) + 1, points.shape[1]))
    origins[pieces] = centres
    enclosed = np.bincount(pieces, signs * np.einsum("fa,fa->f", vectors, centres - origins[pieces]))
    is_hole = enclosed[pieces] < 0
    return facets_of(positions[~is_hole], signs[~is_hole]), facets_of(positions[is_hole], signs[is_hole])


def _are_covered(corners: np.ndarray, outward: np.ndarray) -> np.ndarray:
    """Find the facets whose centres lie on one that faces them, as at hanging nodes and between tied parts."""
    centres = corners.mean(axis=1)
    normals = outward / np.maximum(np.linalg.norm(outward, axis=1, keepdims=True), 1e-300)
    neighbours = KDTree(centres).query(centres, np.arange(1, min(CONTACT_NEIGHBOURS, len(centres)) + 1))[1]
    facet, rank = np.nonzero(np.einsum("fa,fna->fn", normals, normals[neighbours]) < -1 + CONTACT_TOLERANCE**2)
    other = neighbours[facet, rank]
    edges, offsets = corners[other, 1:] - corners[other, :1], centres[facet] - corners[other, 0]
    weights = np.einsum("fae,fa->fe", np.linalg.pinv(edges), offsets)
    gaps = np.abs(np.einsum("fa,fa->f", offsets, normals[other]))
    is_within = (weights.min(axis=1) > -CONTACT_TOLERANCE) & (weights.sum(axis=1) < 1 + CONTACT_TOLERANCE)
    is_covered = np.zeros(len(corners), dtype=bool)
    is_covered[facet[is_within & (gaps < CONTACT_TOLERANCE * np.linalg.norm(edges, axis=2).min(axis=1))]] = True
    return is_covered


def orient_surface(points: np.ndarray, corners: np.ndarray) -> Facets:
    """Face a curve or a surface away from what it encloses. A shallow sheet faces along the axis that it best can."""
    positions = points[corners]
    if corners.shape[1] < points.shape[1]:
        return facets_of(positions)
    sheets = find_sheets(corners)
    vectors, centres = area_vectors(positions) * sheets.signs[:, None], positions.mean(axis=1)
    measures = np.linalg.norm(vectors, axis=1, keepdims=True)
    areas = np.maximum(sheets.total(measures), 1e-300)
    enclosed = sheets.total(np.einsum("fa,fa->f", vectors, centres - sheets.total(measures * centres) / areas))
    mean_normals = sheets.total(vectors) / areas
    leading = np.take_along_axis(mean_normals, np.abs(mean_normals).argmax(axis=1)[:, None], axis=1)[:, 0]
    is_shallow = np.linalg.norm(mean_normals, axis=1) > SHALLOW_SHEET
    signs = sheets.signs * np.where(np.where(is_shallow, leading, enclosed) < 0, -1, 1)
    return facets_of(positions, signs * np.where(_are_cavities(positions, sheets, np.abs(enclosed)), -1, 1))


def _are_cavities(corners: np.ndarray, sheets: Sheets, volumes: np.ndarray) -> np.ndarray:
    """Find the simplices of closed sheets that lie wholly within an odd number of others."""
    closed = np.flatnonzero(sheets.total(sheets.has_free_side) == 0)
    closed = closed[np.argsort(sheets.labels[closed], kind="stable")]
    groups = np.split(closed, np.flatnonzero(np.diff(sheets.labels[closed])) + 1)
    is_cavity = np.zeros(len(corners), dtype=bool)
    if len(groups) < 2:
        return is_cavity
    groups.sort(key=lambda rows: -volumes[rows[0]])
    clouds = (corners[rows].reshape(-1, corners.shape[2]) for rows in groups)
    extremes = np.array([cloud[np.r_[cloud.argmin(axis=0), cloud.argmax(axis=0)]] for cloud in clouds])
    low, high = extremes.min(axis=1), extremes.max(axis=1)
    for outer, rows in enumerate(groups[:MOST_ENCLOSING_SHEETS]):
        for inner in np.flatnonzero((low > low[outer]).all(axis=1) & (high < high[outer]).all(axis=1)):
            if all(abs(_turns(corners[rows] - point) @ sheets.signs[rows]) > 0.5 for point in extremes[inner]):
                is_cavity[groups[inner]] ^= True
    return is_cavity


def _turns(corners: np.ndarray) -> np.ndarray:
    """Return the share of a full angle or solid angle that each simplex subtends at the origin, with its sign."""
    rays = corners / np.maximum(np.linalg.norm(corners, axis=2, keepdims=True), 1e-300)
    cosines = np.einsum("fca,fca->fc", rays, np.roll(rays, 1, axis=1))
    # In space this is the formula of Van Oosterom and Strackee (1983).
    return np.arctan2(np.linalg.det(rays), cosines[:, 0] if rays.shape[1] == 2 else 1 + cosines.sum(axis=1)) / (
        2 * np.pi
    )
