"""Many small nonlinear least-squares problems at once, each with a standard normal prior."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import norm, qmc

# The steps of finite differences are in prior deviations. Float32 rounding would drown a shorter one.
DIFFERENCE, LONG_DIFFERENCE = 0.02, 0.2
STARTS = 32
KEPT_STARTS = 3
TRIAL_STEPS = 2
MOST_STEPS = 25
# A fit ends once a step is below this share of its own uncertainty.
SETTLED = 0.1

Residuals = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""It maps problems' numbers and a point for each to (problem, observation), with zero where nothing is observed."""
Variances = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""It maps problems' numbers and their residuals to the variance of each observation."""
Threshold = Callable[[np.ndarray], np.ndarray]
"""It maps each problem's point to thresholds. A change with Σ change² / threshold < 1 may be the model's own error."""


@dataclass
class Solution:
    """The best point found for each problem, with the residuals and the observations' variances there."""

    points: np.ndarray
    residuals: np.ndarray
    variances: np.ndarray
    curvatures: np.ndarray
    """Each problem's JᵀJ, with each observation divided by its deviation."""

    @property
    def covariances(self) -> np.ndarray:
        """Return each problem's posterior covariance, by the Gauss–Newton approximation."""
        return np.linalg.inv(self.curvatures + np.eye(self.points.shape[1]))


def _costs(residuals: np.ndarray, variances: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return twice the negative log posterior of each problem, up to a constant."""
    return np.nan_to_num((residuals**2 / variances).sum(axis=1), nan=1e300, posinf=1e300) + (points**2).sum(axis=1)


def compare(solutions: Sequence[Solution]) -> np.ndarray:
    """Return the costs as (solution, problem). All use the variances of the best fit, so that they are comparable."""
    variances = np.min([solution.variances for solution in solutions], axis=0)
    return np.array([_costs(solution.residuals, variances, solution.points) for solution in solutions])


def solve(
    residuals: Residuals, variances: Variances, threshold_at: Threshold, count: int, bounds: np.ndarray
) -> Solution:
    """Solve `count` problems by Levenberg–Marquardt from the best of a spread of starts. `bounds` is (2, unknown)."""
    problems = np.arange(count)
    size = bounds.shape[1]
    spread = norm.ppf(0.04 + 0.92 * qmc.Sobol(size, rng=0).random(STARTS)) if size else np.zeros((0, 0))
    starts = np.vstack([np.zeros((1, size)), spread]).clip(*bounds)
    centre = np.zeros((count, size))
    at_centre = variances(problems, residuals(problems, centre))
    # Starts are ranked by their misfit alone, so the prior is charged as at the centre.
    misfits = np.stack(
        [_costs(residuals(problems, np.tile(start, (count, 1))), at_centre, centre) for start in starts], axis=1
    )
    # The nearest start may lie in another valley than the least misfit, so a few are followed a little way.
    nearest = starts[misfits.argsort(axis=1)[:, :KEPT_STARTS].T]
    trials = [_descend(residuals, variances, points, bounds, TRIAL_STEPS) for points in nearest]
    points = np.array([trial.points for trial in trials])[compare(trials).argmin(axis=0), problems]
    found = _descend(residuals, variances, points, bounds, MOST_STEPS)

    # An unknown has no effect if a longer difference does not bear its slope out, or if the model's error could be all
    # that it changes across the prior.
    has_no_effect = np.zeros((count, size), dtype=bool)
    threshold = threshold_at(found.points)
    for number, direction in enumerate(np.eye(size)):
        slopes = (residuals(problems, found.points - LONG_DIFFERENCE * direction) - found.residuals) / LONG_DIFFERENCE
        has_no_effect[:, number] = found.curvatures[:, number, number] > 10 * (slopes**2 / found.variances).sum(axis=1)
        low, middle, high = (residuals(problems, np.where(direction, z, found.points)) for z in (-1.0, 0.0, 1.0))
        has_no_effect[:, number] |= (((low - middle) ** 2 + (high - middle) ** 2) / (2 * threshold)).sum(axis=1) < 1
    # Such an unknown keeps its prior, and the others the uncertainty that they have while it is free.
    covariances = np.where(has_no_effect[:, None] | has_no_effect[..., None], np.eye(size), found.covariances)
    points = np.where(has_no_effect, 0, found.points)
    curvatures = np.linalg.inv(covariances) - np.eye(size)
    return Solution(points, residuals(problems, points), found.variances, curvatures)


def _descend(
    residuals: Residuals, variances: Variances, points: np.ndarray, bounds: np.ndarray, steps: int
) -> Solution:
    """Take up to `steps` Levenberg–Marquardt steps within the bounds. A problem drops out once it has settled."""
    count, size = points.shape
    active = np.arange(count)
    identity = np.eye(size)
    damping = np.full(count, 1e-3)
    first = residuals(active, points)
    found = Solution(points.copy(), first, variances(active, first), np.zeros((count, size, size)))
    if not size:
        return found
    for _ in range(steps):
        z, r, variance = found.points[active], found.residuals[active], found.variances[active]
        changes = np.stack([residuals(active, z + DIFFERENCE * direction) - r for direction in identity], axis=1)
        slopes = np.nan_to_num(changes / (DIFFERENCE * np.sqrt(variance)[:, None]))
        found.curvatures[active] = slopes @ slopes.swapaxes(1, 2)
        hessian = found.curvatures[active] + identity
        gradient = (slopes @ np.nan_to_num(r / np.sqrt(variance))[..., None])[..., 0] + z
        # An unknown that presses on its bound stays there, and the others move without it.
        is_free = ~(((z <= bounds[0]) & (gradient > 0)) | ((z >= bounds[1]) & (gradient < 0)))
        diagonal = identity * (damping[active, None, None] * hessian + ~is_free[..., None])
        damped = hessian * (is_free[:, None] & is_free[..., None]) + diagonal
        tried = (z - np.linalg.solve(damped, (gradient * is_free)[..., None])[..., 0]).clip(*bounds)
        after = residuals(active, tried)
        is_better = _costs(after, variance, tried) < _costs(r, variance, z)
        improved = active[is_better]
        found.points[improved], found.residuals[improved] = tried[is_better], after[is_better]
        found.variances[improved] = variances(improved, after[is_better])
        damping[active] = np.where(is_better, damping[active] / 10, np.maximum(10 * damping[active], 1e-2))
        active = active[np.einsum("pi,pij,pj->p", tried - z, hessian, tried - z) > SETTLED**2]
        if not len(active):
            break
    return found
