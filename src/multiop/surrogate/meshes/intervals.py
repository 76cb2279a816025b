"""Intervals for fields on any mesh: a width that follows the features, times a quantile of left-out errors."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

LEVELS = 1000
RIDGE, FOLDS = 0.03, 8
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

    def calibrate(self, name: str, rows: Tensor, errors: Tensor, runs: Tensor) -> None:
        """Fit an output's intervals to its errors (point, channel) at points of `runs` that the model had not seen.

        A regression learns the few runs' own errors by heart, so each run is ranked by a regression on the others.
        """
        sizes = errors.double().square().mean(dim=1).sqrt()
        logarithms = (sizes + ERROR_FLOOR * sizes.median() + torch.finfo(torch.float32).tiny).log()
        logarithms, folds = logarithms - logarithms.mean(), runs % FOLDS
        parts = [(_terms(rows[folds == fold]).double(), folds == fold) for fold in folds.unique()]
        sums = [(terms.T @ terms, terms.T @ logarithms[own]) for terms, own in parts]
        squares, moments = (torch.stack(of_folds).sum(dim=0) for of_folds in zip(*sums, strict=True))
        penalty = RIDGE * len(rows) * torch.eye(len(squares), dtype=squares.dtype, device=squares.device)
        self.coefficients[self._number(name)] = torch.linalg.solve(squares + penalty, moments)
        ratios = [
            errors[own].abs() / _width(terms @ torch.linalg.solve(squares - square + penalty, moments - moment))
            for (terms, own), (square, moment) in zip(parts, sums, strict=True)
        ]
        ranked = torch.cat(ratios).sort(dim=0).values
        ranks = torch.linspace(0, len(ranked) - 1, LEVELS + 1).ceil().long().clamp_max(len(ranked) - 1)
        self.quantiles[:, self._channels[name]] = ranked[ranks]

    def half_widths(self, name: str, rows: Tensor, share: float) -> Tensor:
        """Return how far, as (point, channel), the truth lies from the prediction at most, at this share of points."""
        widths = _width(_terms(rows) @ self.coefficients[self._number(name)])
        return widths * self.quantiles[round(share * LEVELS), self._channels[name]]

    def _number(self, name: str) -> int:
        return list(self._channels).index(name)


def _width(logarithms: Tensor) -> Tensor:
    return logarithms.clamp(-WIDEST_LOG, WIDEST_LOG).exp()[:, None]


def _terms(rows: Tensor) -> Tensor:
    """Errors are large where features are unusual in either direction, so their sizes are terms too."""
    return functional.pad(torch.cat([rows, rows.abs().log1p()], dim=1), (0, 1), value=1.0)
