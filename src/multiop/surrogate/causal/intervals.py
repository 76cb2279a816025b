"""Intervals that widen along a rollout, calibrated on the errors of the validation rollouts."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from multiop.errors import MultiopError, argument

QUANTILES = np.linspace(0, 1, 1001)
FEWEST_ERRORS_IN_A_BIN = 30
# The error is taken to grow with at least the first of these powers of the steps, and with at most the second.
SLOWEST_GROWTH, FASTEST_GROWTH = 0.05, 1.0


def checked_share(interval: object) -> float:
    """Return the share of the true values that an interval should hold."""
    if isinstance(interval, bool) or not isinstance(interval, float | int | np.floating) or not 0 < interval < 1:
        raise MultiopError(f"{argument('interval')} is a share between 0 and 1, such as 0.9, but is {interval!r}.")
    return float(interval)


@dataclass(frozen=True)
class GrowingIntervals:
    """A half width is the product of the entry's usual error, a growth with the steps taken, and a quantile."""

    usual: Tensor
    """The root mean square error of each entry of the outputs."""
    knots: Tensor
    """The logarithms of some numbers of steps and of the growth there, as (2, knot)."""
    quantiles: Tensor
    """Those of the errors over their usual size and growth, as (entry's output, quantile)."""
    outputs: Tensor
    """The number of each entry's output."""

    @classmethod
    def calibrated(cls, errors: np.ndarray, ahead: np.ndarray, columns: list[slice], variation: np.ndarray) -> Self:
        """Measure (row, entry) errors, which may be NaN. `ahead` counts each row's steps since a known state."""
        is_known = np.isfinite(errors)
        squares = np.where(is_known, errors, 0.0) ** 2
        counts = is_known.sum(axis=0)
        usual = np.where(counts > 0, np.sqrt(squares.sum(axis=0) / counts.clip(min=1)), variation)
        usual = np.maximum(usual, 1e-12 * variation + 1e-150)
        knots = _growth(ahead, (squares / usual**2).sum(axis=1), is_known.sum(axis=1))
        scores = np.sqrt(squares) / usual / _growth_at(knots, ahead)[:, None]
        known_scores = [scores[:, at][is_known[:, at]] for at in columns]
        quantiles = np.stack([np.quantile(known if known.size else [1.0], QUANTILES) for known in known_scores])
        outputs = np.concatenate([np.full(at.stop - at.start, number) for number, at in enumerate(columns)])
        return cls(*map(torch.from_numpy, (usual, knots, quantiles, outputs)))

    def half_widths(self, share: float, ahead: np.ndarray) -> Tensor:
        """Return how far the interval reaches on each side, with an axis of entries after those of `ahead`."""
        factors = self.quantiles[self.outputs, math.ceil(share * (len(QUANTILES) - 1))]
        return torch.from_numpy(_growth_at(self.knots.numpy(), ahead.clip(min=1)))[..., None] * self.usual * factors


def _growth(ahead: np.ndarray, squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Pool the errors in bins that double in length, and return knots along which they never shrink."""
    from scipy.optimize import isotonic_regression

    ahead, squares, counts = (values[counts > 0] for values in (ahead, squares, counts))
    if not len(ahead):
        return np.zeros((2, 1))
    first_end = np.sort(ahead)[min(FEWEST_ERRORS_IN_A_BIN, len(ahead)) - 1]
    bins = np.unique(np.ceil(np.log2(ahead / first_end)).clip(min=0), return_inverse=True)[1]
    weights = np.bincount(bins, counts)
    steps = np.log(np.bincount(bins, ahead * counts) / weights)
    growth = 0.5 * np.log(isotonic_regression(np.bincount(bins, squares) / weights, weights=weights).x + 1e-6)
    return np.stack([steps, np.maximum.accumulate(growth - SLOWEST_GROWTH * steps) + SLOWEST_GROWTH * steps])


def _growth_at(knots: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    """Interpolate the growth, and continue it past the last knot as a power of the steps."""
    steps, growth = knots
    power = (growth[-1] - growth[-2]) / (steps[-1] - steps[-2]) if len(steps) > 1 else 0.5
    beyond = (np.log(ahead) - steps[-1]).clip(min=0) * np.clip(power, SLOWEST_GROWTH, FASTEST_GROWTH)
    return np.exp(np.interp(np.log(ahead), steps, growth) + beyond)
