"""Where a surrogate errs, and which further runs would lower that most.

A Gaussian process through the runs tells how far each design is from them, in the parameters that matter. Its errors
when each run is left out tell where the response is harder to predict than elsewhere.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

NUGGET = 1e-6
MOST_FITTED_RUNS = 300
# The logarithm of each length has a normal prior, which keeps a few runs from dismissing a parameter.
TYPICAL_LENGTH, LENGTH_SPREAD = 1.0, 1.0
# The difficulty at a design is an average over the runs, whose weights fall with this power of their distance.
DISTANCE_POWER = 6
# No region counts as easier than this share of the average, so that none is abandoned.
LEAST_DIFFICULTY = 0.1


def matern(distances: np.ndarray) -> np.ndarray:
    """Return the Matérn 5/2 correlation at these distances."""
    r = np.sqrt(5) * distances
    return (1 + r + r**2 / 3) * np.exp(-r)


@dataclass(frozen=True)
class ErrorModel:
    """The expected size of the error at any design. Designs are rows, with each parameter scaled to about 0…1."""

    runs: np.ndarray
    lengths: np.ndarray
    factor: np.ndarray
    """The lower Cholesky factor of the runs' covariance."""
    surprises: np.ndarray
    """Each run's error when it is left out, over the deviation that the process expects there."""

    @classmethod
    def fitted(cls, runs: np.ndarray, results: np.ndarray) -> Self:
        """Fit the process to the (run, value) results."""
        centred = results - results.mean(axis=0)
        lengths = likeliest_lengths(runs[:MOST_FITTED_RUNS], centred[:MOST_FITTED_RUNS])
        factor = linalg.cholesky(_covariance(runs, runs, lengths) + NUGGET * np.eye(len(runs)), lower=True)
        inverse = linalg.cho_solve((factor, True), np.eye(len(runs)))
        surprises = np.linalg.norm(inverse @ centred, axis=1) / np.sqrt(inverse.diagonal())
        return cls(runs, lengths, factor, surprises if surprises.any() else np.ones(len(runs)))

    def difficulty(self, designs: np.ndarray) -> np.ndarray:
        """Return the typical surprise of the runs near each design."""
        distances = cdist(designs / self.lengths, self.runs / self.lengths) + 1e-12
        # Up to the second nearest run all count alike, as the error between two runs shows at both.
        weights = np.minimum(1, np.partition(distances, 1, axis=1)[:, 1:2] / distances) ** DISTANCE_POWER
        return weights @ self.surprises / weights.sum(axis=1) + LEAST_DIFFICULTY * self.surprises.mean()

    def expected_errors(self, designs: np.ndarray) -> np.ndarray:
        """Return the size that the error is expected to have at each design."""
        return self.difficulty(designs) * np.sqrt(self._variances(self._whitened(designs)))

    def _whitened(self, designs: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self.factor, _covariance(self.runs, designs, self.lengths), lower=True)

    @staticmethod
    def _variances(whitened: np.ndarray) -> np.ndarray:
        return np.maximum(2 - (whitened**2).sum(axis=0), 0)

    def best_first(self, candidates: np.ndarray, judges: np.ndarray, importance: np.ndarray) -> Iterator[int]:
        """Yield the candidate that most lowers the expected error at the `judges`, weighted by their importance.

        Each choice takes the earlier ones as already run, so that a batch spreads out.
        """
        of_candidates, of_judges = self._whitened(candidates), self._whitened(judges)
        cross = _covariance(candidates, judges, self.lengths) - of_candidates.T @ of_judges
        own, variances = self._variances(of_candidates) + NUGGET, self._variances(of_judges)
        weights = importance * self.difficulty(judges)
        chosen: list[int] = []
        for _ in range(len(candidates)):
            remaining = np.sqrt(np.maximum(variances - cross**2 / own[:, None], 0)) @ weights
            remaining[chosen] = np.inf
            best = int(remaining.argmin())
            chosen.append(best)
            yield best
            with_best = _covariance(candidates, candidates[[best]], self.lengths)[:, 0]
            to_candidates = (with_best - of_candidates.T @ of_candidates[:, best]) / np.sqrt(own[best])
            to_judges = cross[best] / np.sqrt(own[best])
            of_candidates = np.vstack([of_candidates, to_candidates])
            cross -= np.outer(to_candidates, to_judges)
            own, variances = np.maximum(own - to_candidates**2, NUGGET), np.maximum(variances - to_judges**2, 0)


def _covariance(a: np.ndarray, b: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The constant stands for the unknown mean."""
    return 1 + matern(cdist(a / lengths, b / lengths))


def likeliest_lengths(runs: np.ndarray, results: np.ndarray) -> np.ndarray:
    """Find each parameter's correlation length, by the likelihood of results that share one variance."""
    count, width = runs.shape
    products = results @ results.T
    typical = np.full(width, np.log(TYPICAL_LENGTH))
    if not products.any():
        return np.exp(typical)
    # A field's values move together, so they count as this many independent ones.
    independent = np.trace(products) ** 2 / (products**2).sum()
    squares = (runs[:, None] - runs) ** 2

    def cost(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = squares * np.exp(-2 * logarithms)
        distances = np.sqrt(scaled.sum(axis=2))
        factor = linalg.cho_factor(1 + matern(distances) + NUGGET * np.eye(count))
        inverse = linalg.cho_solve(factor, np.eye(count))
        misfit = (inverse * products).sum()
        value = independent * (count / 2 * np.log(misfit) + np.log(factor[0].diagonal()).sum())
        by_covariance = independent / 2 * (inverse - count / misfit * inverse @ products @ inverse)
        r = np.sqrt(5) * distances
        gradient = np.einsum("ij,ijk->k", by_covariance * 5 / 3 * (1 + r) * np.exp(-r), scaled)
        departures = (logarithms - typical) / LENGTH_SPREAD
        return value + departures @ departures / 2, gradient + departures / LENGTH_SPREAD

    return np.exp(optimize.minimize(cost, typical - 1, jac=True, method="L-BFGS-B", bounds=[(-4, 4)] * width).x)
