"""The simplices between a mesh's nodes, and which of them only bridge a hole or a notch."""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import Delaunay, KDTree, QhullError

SEGMENTS_BESIDE = 8
# No point of a regular mesh is farther from a node than the size of its cells. A point is in a gap if it is this many
# times as far, and more by the second figure for each unit of scatter in the logarithms of the sizes.
GAP_RATIO = 1.3
GAP_RATIO_PER_SCATTER = 5.0


class Cells:
    """The Delaunay simplices between (node, component) positions, or in one dimension the segments between them."""

    def __init__(self, nodes: np.ndarray) -> None:
        self.nodes = nodes
        self._triangulation = _triangulate(nodes) if nodes.shape[1] > 1 else None
        self.corners = _segments(nodes) if self._triangulation is None else self._triangulation.simplices

    def locate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of each point's simplex, which is −1 outside them all, and its barycentric weights."""
        if self._triangulation is None:
            starts, ends = self.nodes[self.corners, 0].T
            numbers = (np.searchsorted(starts, points[:, 0]) - 1).clip(0)
            shares = (points[:, 0] - starts[numbers]) / (ends - starts)[numbers]
            return np.where((shares >= 0) & (shares <= 1), numbers, -1), np.column_stack([1 - shares, shares])
        # Each search walks on from where the last ended, so neighbours are looked for one after another.
        order = KDTree(points).indices
        numbers = np.empty(len(points), dtype=np.intp)
        numbers[order] = self._triangulation.find_simplex(points[order], tol=1e-6)
        transform = self._triangulation.transform[numbers]
        partial = np.einsum("qij,qj->qi", transform[:, :-1], points - transform[:, -1])
        return numbers, np.column_stack([partial, 1 - partial.sum(axis=1)])

    def with_neighbours(self, numbers: np.ndarray) -> np.ndarray:
        """Return these nodes, and all that an edge joins to them. The mesh must have two dimensions or more."""
        assert self._triangulation is not None
        starts, neighbours = self._triangulation.vertex_neighbor_vertices
        return np.unique(np.concatenate([numbers, *(neighbours[starts[n] : starts[n + 1]] for n in numbers)]))

    @cached_property
    def sizes(self) -> np.ndarray:
        """The size of each simplex is the radius of the ball through its corners."""
        mesh = self._triangulation
        first = self.nodes[self.corners[:, 0]]
        if mesh is None:
            return (self.nodes[self.corners[:, 1]] - first)[:, 0] / 2
        # The facets of Qhull's paraboloid give the balls, even of simplices that have no volume.
        with np.errstate(divide="ignore", invalid="ignore"):
            centres = mesh.equations[:, :-2] / (-2 * mesh.paraboloid_scale * mesh.equations[:, -2:-1])
        return np.nan_to_num(np.linalg.norm(centres - first, axis=1), nan=np.inf).clip(1e-30, 1e30)

    @cached_property
    def _smallest(self) -> np.ndarray:
        """This is the size of the smallest simplex at each node, which is a true cell even at the rim of a hole."""
        smallest = np.full(len(self.nodes), np.inf)
        np.minimum.at(smallest, self.corners, self.sizes[:, None])
        return smallest

    @cached_property
    def sizes_at_nodes(self) -> np.ndarray:
        """The size at a node is typical of the true cells round it, and ignores simplices that bridge a hole."""
        found = np.zeros(len(self.nodes))
        if self._triangulation is None:
            windows = sliding_window_view(np.pad(self.sizes, SEGMENTS_BESIDE, mode="reflect"), SEGMENTS_BESIDE)
            medians = np.median(windows, axis=1)
            order = np.append(self.corners[:, 0], self.corners[-1, 1])
            found[order] = np.maximum(medians[: len(order)], medians[-len(order) :])
            return found
        np.add.at(found, self.corners, np.log(self._smallest[self.corners]).mean(axis=1, keepdims=True))
        counts = np.bincount(self.corners.ravel(), minlength=len(found))
        found = np.maximum(np.exp(found / counts.clip(1)), self._smallest)
        # Qhull leaves out all but one of the nodes that coincide.
        found[self._triangulation.coplanar[:, 0]] = found[self._triangulation.coplanar[:, 2]]
        return found

    @cached_property
    def _gap_ratio(self) -> float:
        """A point is in a gap if it is this many cell sizes from any node.

        Random nodes leave larger gaps by chance than a mesh generator does, and the more so along a line.
        """
        ratios = np.log(self.sizes / self.sizes_at_nodes[self.corners].max(axis=1))
        upper_quartile, lower_quartile = np.quantile(ratios, [0.75, 0.25])
        scatter = upper_quartile - lower_quartile
        return float(GAP_RATIO + GAP_RATIO_PER_SCATTER * scatter * 2.0 ** (2 - self.nodes.shape[1]))

    def farthest_in_domain(self, points: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """Return how far from its `nearest` node each point could lie if it were in no gap."""
        numbers, _ = self.locate(points)
        sizes = self.sizes_at_nodes[np.where(numbers[:, None] >= 0, self.corners[numbers], nearest[:, None])]
        # Where fine cells meet coarse ones the coarsest corner counts, but one stray node must not hide a hole.
        farthest = np.maximum(min(self._gap_ratio, 2) * sizes.max(axis=1), self._gap_ratio * sizes.mean(axis=1))
        if self._triangulation is None:
            return farthest
        # At the rim of a refined patch, the first node of the coarse size may belong to the next simplex.
        beside = np.where(numbers[:, None] >= 0, self._triangulation.neighbors[numbers], -1)
        coarsest = np.where(beside >= 0, self.sizes_at_nodes[self.corners[beside]].max(axis=2), 0).max(axis=1)
        return np.maximum(farthest, coarsest)


def _triangulate(nodes: np.ndarray) -> Delaunay:
    try:
        return Delaunay(nodes)
    except QhullError:
        return Delaunay(nodes, qhull_options="QJ")


def _segments(nodes: np.ndarray) -> np.ndarray:
    _, order = np.unique(nodes[:, 0], return_index=True)
    return np.column_stack([order[:-1], order[1:]])
