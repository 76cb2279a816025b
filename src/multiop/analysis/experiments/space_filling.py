"""Designs that spread evenly over the parameters' ranges, for a study that has no model yet."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from scipy.stats import qmc

from multiop.analysis.questions.distributions import Variation
from multiop.errors import unknown

METHODS = ("latin-hypercube", "sobol", "halton", "random")
# A larger Latin hypercube is even enough as it comes, and slow to improve.
MOST_TO_OPTIMISE = 500
DIGITS = 6


def unit_design(method: str, count: int, width: int, seed: int | np.random.Generator) -> np.ndarray:
    """Return (design, parameter) numbers between 0 and 1."""
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method == "random":
        return np.random.default_rng(seed).random((count, width))
    if method == "latin-hypercube":
        optimization = "random-cd" if 2 < count <= MOST_TO_OPTIMISE and width > 1 else None
        return qmc.LatinHypercube(width, optimization=optimization, rng=seed).random(count)
    with warnings.catch_warnings():
        # Sobol's sequence is most even at powers of two, but any count will do.
        warnings.simplefilter("ignore", UserWarning)
        return (qmc.Sobol if method == "sobol" else qmc.Halton)(width, rng=seed).random(count)


def designs_at(variations: Sequence[Variation], shares: np.ndarray) -> dict[str, np.ndarray]:
    """Turn (design, parameter) numbers between 0 and 1 into each parameter's values."""
    return {one.name: _rounded(one, one.ppf(column)) for one, column in zip(variations, shares.T, strict=True)}


def _rounded(variation: Variation, values: np.ndarray) -> np.ndarray:
    """Keep six digits of the variation, since people and input decks read these numbers."""
    if variation.labels:
        return values
    lowest, lower, upper, highest = variation.ppf(np.array([0, 0.1, 0.9, 1]))
    digits = DIGITS + max(0, math.floor(math.log10(max(abs(lower), abs(upper)) / (upper - lower))))
    return np.array([float(f"{value:.{digits}g}") for value in values]).clip(lowest, highest)
