"""A small network that stands in for a surrogate where principal components fail, as for a shock that moves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiop.analysis.explore.interpolant import packed
from multiop.models.layers.blocks import GATE_BOUND, ResidualNetwork
from multiop.training.objective import seeded
from multiop.training.optim.schedules import WARM_UP_STEPS
from multiop.training.optim.soap import Soap

# A browser takes about 20 µs for each value.
WIDTH, DEPTH, MOST_NETWORK_VALUES = 32, 3, 20_000
BATCH, RATE, STEPS_PER_BASIS = 1024, 1e-2, 30
# The widths of an interval count for this share of the values.
WEIGHT_OF_WIDTHS = 0.2


class PointNetwork:
    """Maps the sliders' positions and one value's place to that value, and to the widths of its interval."""

    def __init__(self, centres: np.ndarray, places: np.ndarray, parts: Mapping[str, np.ndarray], steps: int) -> None:
        """Train on the (centre, value) `parts`, of which the first is the value. `places` is (value, feature)."""
        self.parts, self.places = list(parts), torch.from_numpy(places).float()
        values = np.stack(list(parts.values()), axis=-1)
        self.is_known = np.isfinite(values).all(axis=(0, 2))
        known = values[:, self.is_known]
        self.mean, self.scale = known.mean(axis=(0, 1)), known[..., 0].std() or 1.0
        targets = torch.from_numpy((known - self.mean) / self.scale).float()
        weights = torch.tensor([1.0] + [WEIGHT_OF_WIDTHS] * (len(parts) - 1))
        positions, known_places = torch.from_numpy(centres).float(), self.places[self.is_known]
        with seeded(0), torch.enable_grad():
            self.network = ResidualNetwork(centres.shape[1] + places.shape[1], len(parts), width=WIDTH, depth=DEPTH)
            optimiser = Soap(self.network.parameters(), steps_per_basis=STEPS_PER_BASIS)
            for step in range(steps):
                rows, columns = (torch.randint(count, (BATCH,)) for count in targets.shape[:2])
                errors = self._at(positions[rows], known_places[columns]) - targets[rows, columns]
                # This power is between the robust loss, which blurs no front, and the error that is measured.
                (errors.abs().pow(1.5) @ weights).mean().backward()
                optimiser.step(RATE * min(1, (step + 1) / WARM_UP_STEPS) * (1 - step / steps))

    def _at(self, positions: Tensor, places: Tensor) -> Tensor:
        return self.network(torch.cat([4 * positions - 2, places], dim=1))

    @torch.no_grad()
    def error(self, points: np.ndarray, values: np.ndarray) -> float:
        """Return the root mean square difference from these values, averaged over the points."""
        places = self.places[self.is_known]
        found = [self._at(point.expand(len(places), -1), places)[:, 0] for point in torch.from_numpy(points).float()]
        misfit = self.mean[0] + self.scale * torch.stack(found).double().numpy() - values[:, self.is_known]
        return float(np.sqrt((misfit**2).mean(axis=1)).mean())

    def for_page(self, units: np.ndarray) -> dict[str, Any]:
        """Return what the page evaluates, which gives the values times their `units`."""
        blocks = [layer for block in self.network.blocks for layer in block.children()]
        layers = [self.network.first, *blocks, self.network.last]
        return {
            "parts": self.parts,
            "layers": [[packed(tensor.detach().numpy(), "<f4") for tensor in one.parameters()] for one in layers],
            "gate_bound": GATE_BOUND,
            "places": packed(self.places.numpy(), "<f4"),
            "mean": self.mean.tolist(),
            "scale": float(self.scale),
            "units": packed(np.where(self.is_known, units, np.nan), "<f8"),
        }
