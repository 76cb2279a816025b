"""The relative L2 error, ‖prediction − truth‖₂ / (‖truth‖₂ + ε), wherever it is reported."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

# A sample whose norm is this share of the median one is zero, and no error can be relative to it.
ZERO_NORM = 1e-12


@dataclass(frozen=True)
class RelativeL2:
    """The sums of squares of each sample, from which its relative L2 error follows.

    ε depends on all the samples, so join the batches and outputs first and then ask for the error.
    """

    squared_errors: np.ndarray
    squared_norms: np.ndarray

    @classmethod
    def of(cls, predicted: np.ndarray, true: np.ndarray, known: np.ndarray) -> "RelativeL2":
        """Sum over the `known` entries of arrays that broadcast to (sample, entry), in physical units."""
        return cls(_sum_of_squares(predicted - true, known), _sum_of_squares(true, known))

    @classmethod
    def join_batches(cls, batches: Iterable["RelativeL2"]) -> "RelativeL2":
        """List the samples of one batch after another."""
        return cls(*np.concatenate([[batch.squared_errors, batch.squared_norms] for batch in batches], axis=1))

    @classmethod
    def join_outputs(cls, outputs: Iterable["RelativeL2"]) -> "RelativeL2":
        """Treat several outputs of the same samples as one vector for each sample."""
        return cls(*np.sum([[output.squared_errors, output.squared_norms] for output in outputs], axis=0))

    @property
    def by_sample(self) -> np.ndarray:
        """The error of each sample."""
        norms = np.sqrt(self.squared_norms)
        # ε is the benchmark's 1e-5, reduced for outputs so small in their units that it would hide their error.
        epsilon = min(1e-5, 1e-3 * float(norms.mean())) or 1e-5
        return np.sqrt(self.squared_errors) / (norms + epsilon)

    @property
    def is_defined(self) -> np.ndarray:
        """For each sample, whether its error counts. That of a zero sample does not, unless all are zero."""
        if not self.squared_norms.any():
            return np.ones(len(self.squared_norms), dtype=bool)
        median = np.median(self.squared_norms[self.squared_norms != 0])
        is_zero = self.squared_norms <= ZERO_NORM**2 * median
        return ~is_zero

    @property
    def mean(self) -> float:
        """The mean error of the samples whose errors count."""
        return float(self.by_sample[self.is_defined].mean())


def _sum_of_squares(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    values = values if is_complete(known) and values.shape == known.shape else np.where(known, values, 0)
    values = values.astype(np.float64, copy=False)
    return np.einsum("se,se->s", values, values)


def is_complete(known: np.ndarray) -> bool:
    """Whether a mask is true everywhere. One that repeats a single value is not searched."""
    return bool(known.all() if any(known.strides) else known.flat[:1].all())
