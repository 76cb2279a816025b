"""Each run's mean value from its parameters, for outputs whose level varies far more than their pattern does."""

import numpy as np
import torch
from torch import Tensor, nn

from multiop.models.meshes.kernel_ridge import FIRST_GAIN, fit_kernel_ridge, gram

# A regression of the level must leave at most this share of its spread, when each run is left out.
MOST_UNEXPLAINED = 0.5


class RunLevels(nn.Module):
    """A kernel ridge regression, whose weights are zero for the channels that it does not serve.

    A network would tell such runs apart by any detail of their shapes, and so learn their levels by heart.
    """

    anchors: Tensor
    gains: Tensor
    is_gaussian: Tensor
    weights: Tensor

    def __init__(self, runs: int, params: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("anchors", torch.zeros(runs, params, dtype=torch.float64))
        self.register_buffer("gains", torch.zeros(params, dtype=torch.float64))
        self.register_buffer("is_gaussian", torch.tensor(False))
        self.register_buffer("weights", torch.zeros(runs, channels, dtype=torch.float64))
        self.left_out: np.ndarray | None = None
        """Each training run's (run, channel) levels from the others alone. They are not saved."""

    def fit(self, params: np.ndarray, levels: np.ndarray) -> None:
        """Learn the centred (run, channel) levels, unless the standardised parameters do not explain them."""
        spreads = np.where(levels.any(axis=0), levels.std(axis=0), 1)
        start = np.full(params.shape[1], FIRST_GAIN / np.sqrt(params.shape[1]))
        ridge = fit_kernel_ridge(params, levels / spreads, [start], lambda: False)
        factors = spreads * (ridge.residuals.std(axis=0) <= MOST_UNEXPLAINED)
        self.anchors.copy_(torch.from_numpy(params))
        self.gains.copy_(torch.from_numpy(ridge.gains))
        self.is_gaussian.fill_(ridge.is_gaussian)
        self.weights.copy_(torch.from_numpy(ridge.weights * factors))
        self.left_out = (levels / spreads - ridge.residuals) * factors

    def at(self, params: Tensor) -> np.ndarray:
        """Return each channel's level for one design's standardised parameters."""
        own, anchors, gains, weights = (t.cpu().numpy() for t in (params, self.anchors, self.gains, self.weights))
        return gram(own[None], anchors, gains, bool(self.is_gaussian))[0] @ weights
