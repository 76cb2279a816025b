"""Kernel ridge regression from a run's shape code and parameters to a field on the reference mesh."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

# The principal components from each of these on share a kernel, since the later ones are rougher and noisier.
BAND_STARTS = (0, 1, 2, 4, 8, 16)
MOST_MODES = 96
SEARCH_RUNS, SEARCH_STEPS = 256, 40
PENALTIES = 10.0 ** np.arange(-13, 1.1, 0.5)
LOG_GAIN_RANGE, LOG_PENALTY_RANGE = (-9.0, 3.0), (np.log(1e-12), np.log(10.0))
# The gains' logarithms have a normal prior this wide about where the search starts.
PRIOR_WIDTH = 2.0


def principal_components(rows: np.ndarray, most: int, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores and the orthonormal modes of centred rows, down to a share of the first mode's size."""
    variances, vectors = np.linalg.eigh(rows @ rows.T)
    kept = np.flatnonzero(variances > max(tolerance**2 * variances[-1], 0))[::-1][:most]
    sizes = np.sqrt(variances[kept])
    return vectors[:, kept] * sizes, (vectors[:, kept] / sizes).T @ rows


def _kernel(squares: np.ndarray, is_gaussian: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a Gaussian or a Matérn 5/2 kernel of squared distances, and its derivative in them."""
    if is_gaussian:
        values = np.exp(-squares / 2)
        return values, -values / 2
    r = np.sqrt(5 * squares)
    decay = np.exp(-r)
    return (1 + r + r * r / 3) * decay, -5 / 6 * (1 + r) * decay


def _gram(first: np.ndarray, second: np.ndarray, gains: np.ndarray, is_gaussian: bool) -> np.ndarray:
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
class _Band:
    """One kernel, and the ridge regression with it of a few columns."""

    gains: np.ndarray
    is_gaussian: bool
    weights: np.ndarray
    residuals: np.ndarray
    """Those of each run when it is left out."""

    @property
    def error(self) -> float:
        return float(np.linalg.norm(self.residuals, axis=1).mean())

    @classmethod
    def solve(cls, features: np.ndarray, targets: np.ndarray, gains: np.ndarray, is_gaussian: bool) -> Self:
        """Give each column the penalty with the least error when each run is left out in turn."""
        variances, vectors = np.linalg.eigh(_gram(features, features, gains, is_gaussian))
        inverses = 1 / (variances.clip(0) + PENALTIES[:, None])
        weights = vectors @ (inverses[:, :, None] * (vectors.T @ targets))
        residuals = weights / (inverses @ (vectors**2).T)[:, :, None]
        best, columns = np.abs(residuals).sum(axis=1).argmin(axis=0), np.arange(targets.shape[1])
        return cls(gains, is_gaussian, weights[best, :, columns].T, residuals[best, :, columns].T)


def _fit_band(
    features: np.ndarray, targets: np.ndarray, starts: Sequence[np.ndarray], must_hurry: Callable[[], bool]
) -> _Band:
    """Choose among the sets of features with a Matérn kernel, and then try a Gaussian on the best."""

    def tuned(start: np.ndarray, is_gaussian: bool) -> _Band:
        gains = start if must_hurry() else _tune_gains(features, targets, start, is_gaussian, must_hurry)
        return _Band.solve(features, targets, gains, is_gaussian)

    best = min((tuned(start, False) for start in starts), key=lambda band: band.error)
    return best if must_hurry() else min(best, tuned(best.gains, True), key=lambda band: band.error)


@dataclass(frozen=True)
class FieldRegression:
    """A field as exp(a) (mean + Σ c mode), where the coefficients c and the logarithm a are sums of kernels."""

    mean: np.ndarray
    modes: np.ndarray
    log_size: np.ndarray
    """The mean of a."""
    weights: np.ndarray
    """They are (run, column). The first column is for a, and the others are for the modes."""
    band_of_column: np.ndarray
    gains: np.ndarray
    is_gaussian: np.ndarray

    def predict(self, anchors: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the flattened field for one run's features, given those of the training runs."""
        kernels = zip(self.gains, self.is_gaussian, strict=True)
        rows = np.concatenate([_gram(features[None], anchors, *kernel) for kernel in kernels])
        return self.expand(np.einsum("cr,rc->c", rows[self.band_of_column], self.weights))

    def expand(self, columns: np.ndarray) -> np.ndarray:
        """Return the flattened field that has this logarithm and these coefficients."""
        return np.exp(self.log_size + columns[0]) * (self.mean + columns[1:] @ self.modes)


def fit_field(
    features: np.ndarray, fields: np.ndarray, starts: Sequence[np.ndarray], must_hurry: Callable[[], bool]
) -> tuple[FieldRegression, np.ndarray]:
    """Fit (run, value) fields, and also return the columns that each run is predicted to have when it is left out.

    Each of `starts` has a first gain for every feature, or zero for those that it leaves out. A field's size is
    learned apart from its pattern, in logarithms, if that lowers the error.
    """
    norms = np.linalg.norm(fields, axis=1)

    def fitted(sizes: np.ndarray) -> tuple[float, FieldRegression, np.ndarray]:
        patterns, logarithms = fields / sizes[:, None], np.log(sizes)
        mean = patterns.mean(axis=0)
        patterns -= mean
        scores, modes = principal_components(patterns, MOST_MODES, 1e-7)
        columns = np.c_[logarithms - logarithms.mean(), scores]
        groups = np.split(columns, [1 + start for start in BAND_STARTS if start < len(modes)], axis=1)
        bands = [_fit_band(features, group, starts, must_hurry) for group in groups]
        left_out = columns - np.hstack([band.residuals for band in bands])
        # A mode that cannot be predicted only adds noise.
        is_kept = np.square(columns - left_out).sum(axis=0) < np.square(columns).sum(axis=0)
        is_kept[0] = True
        regression = FieldRegression(
            mean=mean,
            modes=modes[is_kept[1:]].astype(np.float32),
            log_size=np.array(logarithms.mean()),
            weights=np.hstack([band.weights for band in bands])[:, is_kept],
            band_of_column=np.repeat(np.arange(len(bands)), [group.shape[1] for group in groups])[is_kept],
            gains=np.array([band.gains for band in bands]),
            is_gaussian=np.array([band.is_gaussian for band in bands]),
        )
        left_out = left_out[:, is_kept]
        errors = [np.linalg.norm(regression.expand(row) - field) for row, field in zip(left_out, fields, strict=True)]
        return float(np.mean(errors / np.maximum(norms, 1e-300))), regression, left_out

    candidates = [fitted(norms)] if norms.min() > 0 else []
    if not candidates or not must_hurry():
        candidates.append(fitted(np.ones(len(fields))))
    return min(candidates, key=lambda candidate: candidate[0])[1:]
