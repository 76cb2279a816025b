"""Kernel ridge regression from a few features of each run, with a gain for each feature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

# The search starts with gains of this length together, for standardised features.
FIRST_GAIN = 0.4
SEARCH_RUNS, SEARCH_STEPS = 256, 40
PENALTIES = 10.0 ** np.arange(-13, 1.1, 0.5)
LOG_GAIN_RANGE, LOG_PENALTY_RANGE = (-9.0, 3.0), (np.log(1e-12), np.log(10.0))
# The gains' logarithms have a normal prior this wide about where the search starts.
PRIOR_WIDTH = 2.0


def _kernel(squares: np.ndarray, is_gaussian: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a Gaussian or a Matérn 5/2 kernel of squared distances, and its derivative in them."""
    if is_gaussian:
        values = np.exp(-squares / 2)
        return values, -values / 2
    r = np.sqrt(5 * squares)
    decay = np.exp(-r)
    return (1 + r + r * r / 3) * decay, -5 / 6 * (1 + r) * decay


def gram(first: np.ndarray, second: np.ndarray, gains: np.ndarray, is_gaussian: bool) -> np.ndarray:
    """Return the kernel between two sets of rows. Its constant stands for the unknown mean."""
    return 1 + _kernel(cdist(first * gains, second * gains, "sqeuclidean"), is_gaussian)[0]


def _tune_gains(
    features: np.ndarray, targets: np.ndarray, start: np.ndarray, is_gaussian: bool, must_hurry: Callable[[], bool]
) -> np.ndarray:
    """Find the gain of each feature by the marginal likelihood, which overfits less than the left-out error does."""
    is_used = start > 0
    if not is_used.any() or not targets.any():
        return start
    features, targets = features[:SEARCH_RUNS, is_used], targets[:SEARCH_RUNS] / np.abs(targets).max()
    count, prior = len(features), np.log(start[is_used])

    def cost(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
        scaled, penalty = features * np.exp(logarithms[:-1]), np.exp(logarithms[-1])
        values, slopes = _kernel(cdist(scaled, scaled, "sqeuclidean"), is_gaussian)
        factor, failed = dpotrf(1 + values + penalty * np.eye(count), lower=True)
        if failed:
            return 1e3, np.zeros_like(logarithms)
        inverse = dpotri(factor, lower=True)[0]
        inverse += np.tril(inverse, -1).T
        solved = inverse @ targets
        fit = (solved * targets).sum() + 1e-300
        # The gradient in the kernel matrix, with the signal's variance maximised out.
        pull = (inverse - count * (solved @ solved.T) / fit) / 2
        weighed = pull * slopes
        in_gains = 4 * (weighed.sum(axis=1) @ scaled**2 - (scaled * (weighed @ scaled)).sum(axis=0))
        strays = (logarithms[:-1] - prior) / PRIOR_WIDTH
        total = count / 2 * np.log(fit) + np.log(factor.diagonal()).sum() + strays @ strays / 2
        return total / count, np.r_[in_gains + strays / PRIOR_WIDTH, penalty * pull.trace()] / count

    def stop_if_late(_: np.ndarray) -> None:
        if must_hurry():
            raise StopIteration

    bounds = [LOG_GAIN_RANGE] * len(prior) + [LOG_PENALTY_RANGE]
    options = {"maxfun": SEARCH_STEPS, "ftol": 1e-4}
    found = minimize(
        cost, np.r_[prior, -9.0], jac=True, method="L-BFGS-B", bounds=bounds, options=options, callback=stop_if_late
    )
    gains = np.zeros_like(start)
    gains[is_used] = np.exp(found.x[:-1])
    return gains


@dataclass(frozen=True)
class KernelRidge:
    """One kernel, and the ridge regression with it of a few columns."""

    gains: np.ndarray
    is_gaussian: bool
    weights: np.ndarray
    residuals: np.ndarray
    """Those of each run when it is left out."""

    @property
    def error(self) -> float:
        """The mean size of a left-out run's residual."""
        return float(np.linalg.norm(self.residuals, axis=1).mean())

    @classmethod
    def solve(cls, features: np.ndarray, targets: np.ndarray, gains: np.ndarray, is_gaussian: bool) -> Self:
        """Take the penalty with the least error when each run is left out in turn."""
        variances, vectors = np.linalg.eigh(gram(features, features, gains, is_gaussian))
        inverses = 1 / (variances.clip(0) + PENALTIES[:, None])
        weights = vectors @ (inverses[:, :, None] * (vectors.T @ targets))
        residuals = weights / (inverses @ (vectors**2).T)[:, :, None]
        best = np.linalg.norm(residuals, axis=2).sum(axis=1).argmin()
        return cls(gains, is_gaussian, weights[best], residuals[best])


def fit_kernel_ridge(
    features: np.ndarray, targets: np.ndarray, starts: Sequence[np.ndarray], must_hurry: Callable[[], bool]
) -> KernelRidge:
    """Choose among the sets of features with a Matérn kernel, and then try a Gaussian on the best."""

    def tuned(start: np.ndarray, is_gaussian: bool) -> KernelRidge:
        gains = start if must_hurry() else _tune_gains(features, targets, start, is_gaussian, must_hurry)
        return KernelRidge.solve(features, targets, gains, is_gaussian)

    best = min((tuned(start, False) for start in starts), key=lambda band: band.error)
    return best if must_hurry() else min(best, tuned(best.gains, True), key=lambda band: band.error)
