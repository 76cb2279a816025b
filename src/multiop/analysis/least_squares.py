"""Many small nonlinear least-squares problems at once, each with a standard normal prior."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import norm, qmc

# In prior deviations. Float32 rounding would drown a shorter difference.
DIFFERENCE, LONG_DIFFERENCE = 0.02, 0.2
STARTS, KEPT_STARTS, TRIAL_STEPS = 32, 3, 2
MOST_STEPS = 25
# A fit ends once a step is below this share of its own uncertainty.
SETTLED = 0.1

Residuals = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From problems' numbers and a point for each, to (problem, observation), zero where there is none."""
Variances = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From problems' numbers and their sums of squares, to the variance of one observation."""


@dataclass
class Solution:
    points: np.ndarray
    squares: np.ndarray
    curvatures: np.ndarray
    """JᵀJ."""

    def covariances(self, variances: np.ndarray) -> np.ndarray:
        return np.linalg.inv(self.curvatures / variances[:, None, None] + np.eye(self.points.shape[1]))

    def costs(self, variances: np.ndarray) -> np.ndarray:
        return self.squares / variances + np.square(self.points).sum(axis=1)


def solve(residuals: Residuals, variances: Variances, count: int, bounds: np.ndarray) -> Solution:
    """Levenberg–Marquardt from the best of a spread of starts. `bounds` is (2, unknown)."""
    problems, size = np.arange(count), bounds.shape[1]
    spread = norm.ppf(0.04 + 0.92 * qmc.Sobol(size, rng=0).random(STARTS)) if size else np.zeros((0, 0))
    starts = np.vstack([np.zeros((1, size)), spread]).clip(*bounds)
    squares = np.stack([_squares(residuals(problems, np.tile(start, (count, 1)))) for start in starts], axis=1)
    # The nearest start may lie in another valley than the least misfit, so a few are followed a little way.
    nearest = starts[squares.argsort(axis=1)[:, :KEPT_STARTS].T]
    trials = [_descended(residuals, variances, points, bounds, TRIAL_STEPS) for points in nearest]
    best = np.argmin([trial.squares for trial in trials], axis=0)
    points = np.array([trial.points for trial in trials])[best, problems]
    found = _descended(residuals, variances, points, bounds, MOST_STEPS)
    # A slope that a longer difference does not bear out is rounding, and that unknown has no effect.
    current = residuals(problems, found.points)
    for number, direction in enumerate(np.eye(size)):
        longer = (
            _squares(residuals(problems, found.points - LONG_DIFFERENCE * direction) - current) / LONG_DIFFERENCE**2
        )
        is_idle = found.curvatures[:, number, number] > 10 * longer
        found.points[is_idle, number] = found.curvatures[is_idle, number] = found.curvatures[is_idle, :, number] = 0
    return found


def _squares(residuals: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.square(residuals).sum(axis=1), nan=1e300, posinf=1e300)


def _descended(
    residuals: Residuals, variances: Variances, points: np.ndarray, bounds: np.ndarray, steps: int
) -> Solution:
    count, size = points.shape
    active, identity, damping = np.arange(count), np.eye(size), np.full(count, 1e-3)
    current = residuals(active, points)
    found = Solution(points.copy(), _squares(current), np.zeros((count, size, size)))
    for _ in range(steps * bool(size)):
        z, r, variance = found.points[active], current[active], variances(active, found.squares[active])
        slopes = np.nan_to_num(
            np.stack([residuals(active, z + DIFFERENCE * e) - r for e in identity], axis=1) / DIFFERENCE
        )
        found.curvatures[active] = slopes @ slopes.swapaxes(1, 2)
        hessian = found.curvatures[active] / variance[:, None, None] + identity
        gradient = (slopes @ np.nan_to_num(r)[..., None])[..., 0] / variance[:, None] + z
        # An unknown that presses on its bound stays there, and the others move without it.
        is_free = ~(((z <= bounds[0]) & (gradient > 0)) | ((z >= bounds[1]) & (gradient < 0)))
        damped = hessian * (is_free[:, None] & is_free[..., None]) + identity * (
            damping[active, None, None] * hessian + ~is_free[..., None]
        )
        tried = (z - np.linalg.solve(damped, (gradient * is_free)[..., None])[..., 0]).clip(*bounds)
        after = residuals(active, tried)
        change = (_squares(after) - found.squares[active]) / variance + (tried**2 - z**2).sum(axis=1)
        improved = active[change < 0]
        found.points[improved], current[improved] = tried[change < 0], after[change < 0]
        found.squares[improved] = _squares(current[improved])
        damping[active] = np.where(change < 0, damping[active] / 10, np.maximum(10 * damping[active], 1e-2))
        active = active[np.einsum("pi,pij,pj->p", tried - z, hessian, tried - z) > SETTLED**2]
        if not len(active):
            break
    return found
