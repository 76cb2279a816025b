"""Sums over a boundary or a field as a query point sees them, at one length scale h.

Each source y has some weights m. The moments at x are Σ K(|y − x| / h) · m ⊗ p((y − x) / h), where K(r) = (1 + r²)⁻²
and p lists the monomials up to some order. They come from two matrix products, however many weights there are.
"""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

# Sources within one voxel of this side, as a share of the scale, are merged.
VOXEL_SIDE = 0.25
MOST_SOURCES = 4096
# Flat walls often lie at round coordinates, which rounding would put on either side of a voxel's face.
VOXEL_SHIFT = 0.3819660112501051
# So many values of the kernel are held at once, which keeps them in the processor's cache.
KERNEL_VALUES = 2**17


class Moments:
    """The sources of one scale, merged into clusters, ready for any query points."""

    def __init__(self, positions: np.ndarray, measures: np.ndarray, weights: np.ndarray, scale: float, order: int):
        """`positions` is (source, axis) and `weights` is (source, weight). `order` is 1 or 2."""
        self.scale, self.order = scale, order
        self._weight_count = weights.shape[1]
        positions = positions / scale
        clusters = _clusters(positions, measures)
        sums = [clusters @ (weights * term[:, None]) for term in monomials(positions, order)]
        centres = clusters @ positions / clusters.sum(axis=1)[:, None]
        self._sums = torch.from_numpy(np.hstack(sums)).float()
        # Its product with (x, 1 + |x|², 1) is 1 + |y − x|².
        factors = [-2 * centres, np.ones((len(centres), 1)), np.square(centres).sum(axis=1, keepdims=True)]
        self._factors = torch.from_numpy(np.hstack(factors).T.copy()).float()

    def at(self, queries: Tensor) -> Tensor:
        """Return the moments as (query, monomial, weight). The monomials are 1, the offsets, and their products."""
        x = queries / self.scale
        lifted = torch.cat([x, 1 + x.square().sum(dim=1, keepdim=True), torch.ones_like(x[:, :1])], dim=1)
        sums = x.new_empty(len(x), self._sums.shape[1])
        rows = max(64, KERNEL_VALUES // max(1, len(self._sums)))
        for part, out in zip(lifted.split(rows), sums.split(rows), strict=True):
            kernel = (part @ self._factors).clamp_min_(1).square_().reciprocal_()
            torch.mm(kernel, self._sums, out=out)
        return self._about(x, sums.unflatten(1, (-1, self._weight_count)))

    def _about(self, x: Tensor, sums: Tensor) -> Tensor:
        """Turn sums of the monomials of y into sums of those of y − x."""
        axes = x.shape[1]
        x = x[:, :, None]
        total, first = sums[:, :1], sums[:, 1 : 1 + axes]
        offsets = first - x * total
        if self.order == 1:
            return torch.cat([total, offsets], dim=1)
        i, j = torch.triu_indices(axes, axes)
        products = sums[:, 1 + axes :] - x[:, i] * first[:, j] - x[:, j] * offsets[:, i]
        return torch.cat([total, offsets, products], dim=1)


def monomials(positions: np.ndarray, order: int) -> list[np.ndarray]:
    """Return 1, each coordinate, and for order 2 each product of two."""
    terms = [np.ones(len(positions)), *positions.T]
    if order == 2:
        terms += [positions[:, i] * positions[:, j] for i, j in zip(*np.triu_indices(positions.shape[1]), strict=True)]
    return terms


def _clusters(positions: np.ndarray, measures: np.ndarray) -> csr_array:
    """Return a (cluster, source) matrix that holds each source's measure in the row of its voxel."""
    side = VOXEL_SIDE
    while True:
        cluster = _voxel_numbers(positions / side)
        count = int(cluster.max(initial=-1)) + 1
        if count <= MOST_SOURCES:
            break
        side *= max(1.2, (count / MOST_SOURCES) ** (1 / positions.shape[1]))
    measures = np.maximum(measures, np.finfo(np.float32).tiny)
    return csr_array((measures, (cluster, np.arange(len(cluster)))), shape=(count, len(cluster)))


def _voxel_numbers(positions: np.ndarray) -> np.ndarray:
    """Number the occupied voxels of a unit grid, and return that of each position."""
    numbers = np.zeros(len(positions), dtype=np.int64)
    for along_axis in np.floor(positions + VOXEL_SHIFT).T:
        levels, level = np.unique(along_axis, return_inverse=True)
        numbers = numbers * len(levels) + level
    return np.unique(numbers, return_inverse=True)[1]
