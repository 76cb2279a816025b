"""Intervals for fields on any mesh: a width that follows the features, times a quantile of left-out errors."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

LEVELS = 1000
RIDGE = 0.03
# Errors below this share of the typical one say nothing more about where the model is good.
ERROR_FLOOR = 0.2
# No interval is narrower or wider than the typical one by more than e to this power.
WIDEST_LOG = 3.0


class FieldIntervals(nn.Module):
    """For each output, a regression of the error's logarithm, and each channel's quantiles of error over width."""

    coefficients: Tensor
    quantiles: Tensor

    def __init__(self, features: int, channels: Mapping[str, slice]) -> None:
        super().__init__()
        self._channels = dict(channels)
        self.register_buffer("coefficients", torch.zeros(len(channels), 2 * features + 1))
        self.register_buffer("quantiles", torch.zeros(LEVELS + 1, max(part.stop for part in channels.values())))

    def calibrate(self, name: str, rows: Tensor, errors: Tensor) -> None:
        """Fit an output's intervals to its errors (point, channel) at points of runs that the model had not seen."""
        sizes = errors.double().square().mean(dim=1).sqrt()
        logarithms = (sizes + ERROR_FLOOR * sizes.median() + torch.finfo(torch.float32).tiny).log()
        terms = _terms(rows).double()
        penalty = RIDGE * torch.eye(terms.shape[1], dtype=terms.dtype, device=terms.device)
        moments = terms.T @ (logarithms - logarithms.mean()) / len(terms)
        self.coefficients[self._number(name)] = torch.linalg.solve(terms.T @ terms / len(terms) + penalty, moments)
        ranked = (errors.abs() / self._widths(name, rows)).sort(dim=0).values
        ranks = torch.linspace(0, len(ranked) - 1, LEVELS + 1).ceil().long().clamp_max(len(ranked) - 1)
        self.quantiles[:, self._channels[name]] = ranked[ranks]

    def half_widths(self, name: str, rows: Tensor, share: float) -> Tensor:
        """Return how far, as (point, channel), the truth lies from the prediction at most, at this share of points."""
        return self._widths(name, rows) * self.quantiles[round(share * LEVELS), self._channels[name]]

    def _widths(self, name: str, rows: Tensor) -> Tensor:
        logarithms = _terms(rows) @ self.coefficients[self._number(name)]
        return logarithms.clamp(-WIDEST_LOG, WIDEST_LOG).exp()[:, None]

    def _number(self, name: str) -> int:
        return list(self._channels).index(name)


def _terms(rows: Tensor) -> Tensor:
    """Errors are large where features are unusual in either direction, so their sizes are terms too."""
    return functional.pad(torch.cat([rows, rows.abs().log1p()], dim=1), (0, 1), value=1.0)
