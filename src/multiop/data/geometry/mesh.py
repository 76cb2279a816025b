"""Interpolation between the nodes of a mesh, and which points lie off it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.spatial import KDTree

from multiop.data.geometry.cells import Cells
from multiop.data.geometry.frame import frame_of
from multiop.data.geometry.manifold import is_curved_manifold, off_manifold
from multiop.data.geometry.rounding import NEGLIGIBLE, are_same_points

# A curved boundary bulges beyond its facets by at most this share of a cell's size.
BULGE = 0.25
# Triangulating takes too long in more dimensions to do it only for a warning.
MOST_DIMENSIONS_FOR_GAPS = 3
# Nodes are at one place if they are closer than this share of the mesh's extent.
COINCIDENT = 1e-10
# Such nodes lie across a crack if their values differ by this share of the range.
SMALLEST_JUMP = 0.02


@dataclass(frozen=True)
class Stencils:
    """The nodes from which each of some points is interpolated, and their weights."""

    corners: np.ndarray
    """These are the (point, corner) numbers of the nodes."""
    weights: np.ndarray
    """These are (point, corner) too, and each point's sum to 1."""
    is_outside: np.ndarray
    """A point outside the mesh takes the nearest node's value."""


class Mesh:
    """A mesh that is known only by the (node, component) positions of its nodes, and is triangulated on demand.

    `widths` counts the components of each coordinate variable.
    """

    def __init__(self, nodes: np.ndarray, widths: tuple[int, ...]) -> None:
        self.nodes = nodes
        self.frame = frame_of(nodes, widths)
        self._tree = KDTree(self.frame(nodes))
        self._extent = float(np.ptp(self._tree.data, axis=0).max())

    @cached_property
    def _cells(self) -> Cells:
        return Cells(self._tree.data)

    @cached_property
    def _manifold(self) -> KDTree | None:
        distinct = np.unique(self._tree.data, axis=0)
        return KDTree(distinct) if is_curved_manifold(distinct) else None

    @cached_property
    def twins(self) -> np.ndarray:
        """A node's twin is another at the same place, as across a crack, or else the node itself."""
        distances, numbers = self._tree.query(self._tree.data, 2)
        itself = np.arange(len(self.nodes))
        others = np.where(numbers[:, 0] == itself, numbers[:, 1], numbers[:, 0])
        return np.where(distances[:, 1] <= COINCIDENT * self._extent, others, itself)

    def stencils(self, points: np.ndarray, *, skips_nodes: bool = False) -> Stencils:
        """Find linear weights on the simplex round each point.

        With `skips_nodes`, a point on a node has that one alone.
        """
        places = self.frame(points)
        distances, nearest = self._tree.query(places)
        is_on_node = (distances <= NEGLIGIBLE * self._extent) | (self._extent == 0)
        is_settled = is_on_node & skips_nodes
        if are_same_points(self.nodes, points):
            # Only their order tells coincident nodes apart.
            nearest = np.arange(len(points))
            is_on_node = np.full(len(points), True)
            is_settled = (self.twins != nearest) | skips_nodes
        corners = np.repeat(nearest[:, None], places.shape[1] + 1, axis=1)
        weights = np.zeros(corners.shape)
        weights[:, 0] = 1
        if is_settled.all() or not self._extent:
            return Stencils(corners, weights, ~is_on_node)

        numbers, barycentric = self._cells.locate(places)
        is_inside = ~is_settled & (numbers >= 0)
        corners[is_inside] = self._cells.corners[numbers[is_inside]]
        weights[is_inside] = barycentric[is_inside]
        is_outside = ~is_inside & ~is_on_node
        for row, bulge in self._bulges(places, np.flatnonzero(is_outside)):
            facet, facet_weights, distance = self._project_on_boundary(places[row])
            if distance <= bulge:
                corners[row] = facet
                weights[row] = facet_weights
                is_outside[row] = False
        return Stencils(corners, weights, is_outside)

    def _bulges(self, places: np.ndarray, rows: np.ndarray) -> list[tuple[int, float]]:
        """Find the rows outside all simplices that may yet lie on a curved boundary, and how far out that could be."""
        if not len(rows) or places.shape[1] == 1:
            return []
        if self._manifold is not None:
            return [(row, np.inf) for row in rows[~off_manifold(self._manifold, places[rows])]]
        distances, nearest = self._tree.query(places[rows])
        sizes = self._cells.sizes_at_nodes[nearest]
        is_near = distances < 2 * sizes
        return list(zip(rows[is_near], BULGE * sizes[is_near], strict=True))

    def _project_on_boundary(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the corners and weights of the closest point on the boundary, and its distance."""
        from scipy.optimize import nnls

        count = len(place) + 1
        near = self._cells.with_neighbours(self._tree.query(place, count)[1])
        offsets = self._tree.data[near] - place
        # The solution is a multiple of the convex weights that give the shortest sum of offsets.
        weights, _ = nnls(np.vstack([offsets.T / np.abs(offsets).max(), np.ones(len(near))]), np.eye(count)[-1])
        weights /= weights.sum()
        used = np.argsort(-weights)[:count]
        corners = np.where(weights[used] > 0, near[used], near[used[0]])
        return corners, weights[used], float(np.linalg.norm(weights @ offsets))

    def beside_cracks(self, points: np.ndarray, stencils: Stencils, values: np.ndarray) -> np.ndarray:
        """Tell which points draw on a node whose twin has other `values`. Those have the nodes on their first axes."""
        doubled = np.flatnonzero(self.twins != np.arange(len(self.nodes)))
        if not len(doubled) or are_same_points(self.nodes, points):
            return np.full(len(points), False)
        values = np.nan_to_num(values.reshape(len(self.nodes), -1))
        jumps = np.abs(values[doubled] - values[self.twins[doubled]])
        on_crack = doubled[(jumps > SMALLEST_JUMP * np.ptp(values, axis=0)).any(axis=1)]
        return np.asarray((np.isin(stencils.corners, on_crack) & (stencils.weights > SMALLEST_JUMP)).any(axis=1))

    def slopes(self, corners: np.ndarray) -> np.ndarray:
        """Return the (point, component, corner) derivatives of the weights. They are zero if all corners are one."""
        edges = self._tree.data[corners[:, 1:]] - self._tree.data[corners[:, :1]]
        slopes = self.frame.metric @ self.frame.basis @ np.linalg.pinv(edges)
        return np.concatenate([-slopes.sum(axis=2, keepdims=True), slopes], axis=2)

    def in_gaps(self, points: np.ndarray) -> np.ndarray:
        """Tell which points lie in a hole or a notch, well outside the boundary, or off a surface or a curve."""
        if not self._extent or are_same_points(self.nodes, points):
            return np.full(len(points), False)
        places = self.frame(points)
        distances, nearest = self._tree.query(places)
        # A node of a grid has two neighbours in each dimension, and the search also finds the node itself.
        last_neighbour = min(2 * self._tree.m + 1, len(self.nodes))
        spacings = self._tree.query(self._tree.data[nearest], [last_neighbour])[0][:, 0]
        is_off = self.frame.height(points) > np.maximum(BULGE * spacings, 2 * self.frame.height(self.nodes).max())
        rows = np.flatnonzero(distances > np.maximum(0.1 * spacings, NEGLIGIBLE * self._extent))
        if len(rows) and self._manifold is not None:
            is_off[rows] |= off_manifold(self._manifold, places[rows])
        elif self._tree.m <= MOST_DIMENSIONS_FOR_GAPS:
            # Points among their nearest node's neighbours need no triangulation.
            rows = rows[distances[rows] > 0.5 * spacings[rows]]
            if len(rows):
                is_off[rows] |= distances[rows] > self._cells.farthest_in_domain(places[rows], nearest[rows])
        return is_off


def mesh_of_nodes(nodes: np.ndarray, widths: tuple[int, ...]) -> Mesh:
    """Return a `Mesh`. The last few are cached, so that each batch of samples need not triangulate again."""
    return _mesh_of_bytes(np.asarray(nodes, dtype=np.float64).tobytes(), widths)


@lru_cache(maxsize=2)
def _mesh_of_bytes(nodes: bytes, widths: tuple[int, ...]) -> Mesh:
    return Mesh(np.frombuffer(nodes).reshape(-1, sum(widths)), widths)
