"""Carrying values from one set of scattered points to another, by moving least squares."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

NEIGHBOURS = {2: 10, 3: 18}
POINTS_PER_BLOCK = 1024
# The penalties on the slopes and on the curvatures. A later pair is used only where the one before is unstable.
PENALTIES = ((1e-9, 1e-4), (1e-6, 3e-3), (1e-4, 1e-1), (1e-1, 1e2), (1e3, 1e3))
MOST_AMPLIFICATION = 6.0


def transfer_matrix(sources: np.ndarray, targets: np.ndarray) -> csr_array:
    """Return the (target, source) weights of a quadratic through each target's neighbours.

    It keeps the value at a source, and falls back to a plane or a mean where the neighbours lie badly.
    """
    count = min(NEIGHBOURS[sources.shape[1]], len(sources))
    tree = KDTree(sources, balanced_tree=False)
    columns, weights = np.empty((len(targets), count), dtype=np.int32), np.empty((len(targets), count))
    for start in range(0, len(targets), POINTS_PER_BLOCK):
        rows = slice(start, start + POINTS_PER_BLOCK)
        distances, columns[rows] = tree.query(targets[rows], np.arange(1, count + 1))
        reach = np.maximum(distances[:, -1:], 1e-300)
        offsets = (sources.T[:, columns[rows]] - targets[rows].T[:, :, None]) / reach
        weights[rows] = _weights(offsets, distances / reach)
    starts = count * np.arange(len(targets) + 1)
    return csr_array((weights.ravel(), columns.ravel(), starts), shape=(len(targets), len(sources)))


def _weights(offsets: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The offsets are (axis, target, neighbour), in units of each target's farthest neighbour."""
    axes = len(offsets)
    products = [offsets[i] * offsets[j] for i in range(axes) for j in range(i + 1)]
    # The weight vanishes towards the farthest neighbour, so that it hardly matters which of several that is.
    roots = (1.05 - distances) / (distances**2 + 1e-5)
    basis = np.stack([np.ones_like(distances), *offsets, *products], axis=1) * roots[:, None]
    moments = basis @ basis.transpose(0, 2, 1)
    at_target = np.eye(basis.shape[1], 1)
    weights = np.empty_like(distances)
    rows: slice | np.ndarray = slice(None)
    for on_slopes, on_curvatures in PENALTIES:
        penalty = np.diag([0.0] + [on_slopes] * axes + [on_curvatures] * len(products))
        coefficients = np.linalg.solve(moments[rows] + penalty, at_target)
        weights[rows] = (coefficients.transpose(0, 2, 1) @ basis[rows])[:, 0] * roots[rows]
        rows = np.flatnonzero(np.abs(weights).sum(axis=1) > MOST_AMPLIFICATION)
        if not len(rows):
            break
    return weights
