"""Kernel ridge regression from a run's shape code and parameters to a field on the reference mesh."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from multiop.models.meshes.kernel_ridge import KernelRidge, fit_kernel_ridge, gram

# The principal components from each of these on share a kernel, since the later ones are rougher and noisier.
BAND_STARTS = (0, 1, 2, 4, 8, 16)
MOST_MODES = 96


def principal_components(rows: np.ndarray, most: int, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores and the orthonormal modes of centred rows, down to a share of the first mode's size."""
    variances, vectors = np.linalg.eigh(rows @ rows.T)
    kept = np.flatnonzero(variances > max(tolerance**2 * variances[-1], 0))[::-1][:most]
    sizes = np.sqrt(variances[kept])
    return vectors[:, kept] * sizes, (vectors[:, kept] / sizes).T @ rows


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
        rows = np.concatenate([gram(features[None], anchors, *kernel) for kernel in kernels])
        return self.expand(np.einsum("cr,rc->c", rows[self.band_of_column], self.weights))

    def expand(self, columns: np.ndarray) -> np.ndarray:
        """Return the flattened field that has this logarithm and these coefficients."""
        return np.exp(self.log_size + columns[0]) * (self.mean + columns[1:] @ self.modes)


def _fit_band(
    features: np.ndarray,
    columns: np.ndarray,
    starts: Sequence[np.ndarray],
    of_all: KernelRidge | None,
    must_hurry: Callable[[], bool],
) -> KernelRidge:
    """Weak modes look like noise to a search of their own, so the kernel of all modes often serves them better."""
    ridges = [fit_kernel_ridge(features, columns, starts, must_hurry)]
    if of_all is not None:
        ridges.append(KernelRidge.solve(features, columns, of_all.gains, of_all.is_gaussian))
    return min(ridges, key=lambda ridge: ridge.error)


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
        of_all = fit_kernel_ridge(features, scores, starts, must_hurry) if len(modes) else None
        bands = [_fit_band(features, group, starts, of_all, must_hurry) for group in groups]
        left_out = columns - np.hstack([band.residuals for band in bands])
        regression = FieldRegression(
            mean=mean,
            modes=modes.astype(np.float32),
            log_size=np.array(logarithms.mean()),
            weights=np.hstack([band.weights for band in bands]),
            band_of_column=np.repeat(np.arange(len(bands)), [group.shape[1] for group in groups]),
            gains=np.array([band.gains for band in bands]),
            is_gaussian=np.array([band.is_gaussian for band in bands]),
        )
        errors = [np.linalg.norm(regression.expand(row) - field) for row, field in zip(left_out, fields, strict=True)]
        return float(np.mean(errors / np.maximum(norms, 1e-300))), regression, left_out

    candidates = [fitted(norms)] if norms.min() > 0 else []
    if not candidates or not must_hurry():
        candidates.append(fitted(np.ones(len(fields))))
    return min(candidates, key=lambda candidate: candidate[0])[1:]
