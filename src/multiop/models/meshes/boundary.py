"""One group of a boundary, cut finely enough that what a point sees of it does not depend on the mesh."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from multiop.data.meshes.shape import Facets

MOST_FACETS = 200_000
# The distance to a group that a design lacks, such as holes, in units of the study's size.
FAR = 1.0


class Boundary:
    """Facets in units of the study's size, none of them much longer than `longest_side`."""

    def __init__(self, facets: Facets, origin: np.ndarray, size: float, longest_side: float) -> None:
        corners = (facets.corners - origin) / size
        self.facet_dimension = corners.shape[1] - 1
        measures = facets.measures / size**self.facet_dimension
        corners, parents, shares = _refined(corners, longest_side)
        self.centres = corners.mean(axis=1)
        self.normals = facets.normals[parents]
        self.measures = measures[parents] * shares
        self._radii = np.linalg.norm(corners - self.centres[:, None], axis=2).max(axis=1)
        self._tree = KDTree(self.centres, leafsize=32, compact_nodes=False, balanced_tree=False)

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Return each point's distance, taking the nearest facet for a disc. A point on the boundary gets 0."""
        if not len(self.centres):
            return np.full(len(points), FAR)
        to_centre, nearest = self._tree.query(points)
        across = np.einsum("pa,pa->p", points - self.centres[nearest], self.normals[nearest])
        along = np.sqrt(np.maximum(to_centre**2 - across**2, 0))
        return np.hypot(across, np.maximum(along - self._radii[nearest], 0))


def normal_weights(normals: np.ndarray) -> np.ndarray:
    """Return 1, n and n⊗n for each facet, less the last entry of n⊗n, which the others determine."""
    i, j = np.triu_indices(normals.shape[1])
    return np.hstack([np.ones((len(normals), 1)), normals, normals[:, i[:-1]] * normals[:, j[:-1]]])


def no_facets(axes: int) -> Facets:
    """Return the boundary group of a design that lacks it."""
    return Facets(np.zeros((0, 1, axes)), np.zeros((0, axes)), np.zeros(0))


def count_pieces(facets: Facets) -> int:
    """Count the connected pieces of a boundary."""
    count, corners, axes = facets.corners.shape
    if not count:
        return 0
    vertices = np.unique(facets.corners.reshape(-1, axes), axis=0, return_inverse=True)[1].reshape(count, corners)
    first = np.repeat(vertices[:, 0], corners)
    links = coo_array((np.ones(len(first)), (first, vertices.ravel())), shape=(vertices.max() + 1,) * 2)
    return int(connected_components(links, directed=False)[0])


def _refined(corners: np.ndarray, longest_side: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Halve the sides of long facets. Return the pieces, the facet that each came from, and its share of that."""
    parents, shares = np.arange(len(corners)), np.ones(len(corners))
    while corners.shape[1] > 1:
        is_long = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max(axis=1) > longest_side
        pieces = _halved(corners[is_long])
        if not is_long.any() or len(corners) + len(pieces) * is_long.sum() > MOST_FACETS:
            break
        corners = np.concatenate([corners[~is_long], *pieces])
        parents = np.concatenate([parents[~is_long], np.tile(parents[is_long], len(pieces))])
        shares = np.concatenate([shares[~is_long], np.tile(shares[is_long] / len(pieces), len(pieces))])
    return corners, parents, shares


def _halved(corners: np.ndarray) -> list[np.ndarray]:
    """Cut segments in two, or triangles in four: one piece at each corner, and one in the middle."""
    at_corners = [(corners + corners[:, [corner]]) / 2 for corner in range(corners.shape[1])]
    if corners.shape[1] == 2:
        return at_corners
    return [*at_corners, (corners + np.roll(corners, 1, axis=1)) / 2]
