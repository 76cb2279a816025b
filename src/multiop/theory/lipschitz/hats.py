"""Simplicial hats on a grid: ReLU networks that sum to one, of which at most d + 1 are non-zero anywhere."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Grid:
    """The cube [−radius, radius]^dimension, with each axis cut into `intervals`."""

    dimension: int
    radius: float
    intervals: int

    @property
    def count(self) -> int:
        """Count the nodes."""
        return (self.intervals + 1) ** self.dimension

    def place(self, indices: np.ndarray) -> np.ndarray:
        """Return the coordinates of nodes from their indices."""
        return self.radius * (2 * indices / self.intervals - 1)

    def nodes(self) -> np.ndarray:
        """Return the coordinates of all nodes, as (node, dimension)."""
        return self.place(np.indices([self.intervals + 1] * self.dimension).reshape(self.dimension, -1).T)

    def active(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each point, the indices (d + 1, d) of its simplex's corners and their hats' values."""
        steps = np.clip((points / self.radius + 1) * self.intervals / 2, 0, self.intervals)
        cell = np.minimum(steps.astype(np.int64), self.intervals - 1)
        # The corners lie on a path from the cell's lowest one, which steps first along the axis of largest fraction.
        order = np.argsort(cell - steps, axis=-1)
        fractions = np.take_along_axis(steps - cell, order, axis=-1)
        has_stepped = np.argsort(order, axis=-1)[..., None, :] < np.arange(self.dimension + 1)[:, None]
        return cell[..., None, :] + has_stepped, -np.diff(fractions, axis=-1, prepend=1, append=0)

    def interpolate(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Interpolate values at the nodes linearly on each simplex, as Σ_s values[s] · q_s."""
        corners, hats = self.active(points)
        on_grid = values.reshape([self.intervals + 1] * self.dimension)
        return (on_grid[tuple(np.moveaxis(corners, -1, 0))] * hats).sum(axis=-1)


class Hats(nn.Module):
    """The hat q_s(z) = relu(1 − max(0, max_j t_j) − max(0, max_j −t_j)) of every node s, where t = (z − s)/h."""

    nodes: Tensor

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.spacing = 2 * grid.radius / grid.intervals
        self.register_buffer("nodes", torch.from_numpy(grid.nodes()))

    def forward(self, points: Tensor) -> Tensor:
        above = below = points.new_zeros(())
        for offset in ((points[..., None, :] - self.nodes) / self.spacing).unbind(dim=-1):
            above, below = above + torch.relu(offset - above), below + torch.relu(-offset - below)
        return torch.relu(1 - above - below)
