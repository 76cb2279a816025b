"""Outputs that a run has once, such as its drag, from an ordinary surrogate of a few figures for each design."""

import warnings
from dataclasses import dataclass

import numpy as np

from multiop.surrogate.inference.predictor import LOWER, UPPER
from multiop.surrogate.meshes.design import Trait
from multiop.surrogate.surrogate import Surrogate

# The names within an inner surrogate, where a user's could clash or be read as dimensions.
FIGURES, OUTPUT = "figures", "output"


def plain_figures(params: np.ndarray, traits: dict[str, Trait], code: np.ndarray) -> np.ndarray:
    """List all that is known of a design as a whole."""
    return np.concatenate([params, [trait.value for trait in traits.values()], code])


@dataclass(frozen=True)
class NumberModel:
    """For each output, a surrogate of some of a design's `plain_figures` and of its code's principal components."""

    surrogates: list[Surrogate]
    projection: np.ndarray
    """From the plain figures to those that the surrogate reads."""

    def predict(self, figures: np.ndarray, share: float | None) -> list[list[np.ndarray]]:
        """Return each output's values, and with a `share` its lower and upper bounds, each as (1, channel)."""
        # The design's own warning is clearer than one about principal components.
        with warnings.catch_warnings(action="ignore"):
            given = {FIGURES: (figures @ self.projection)[None]}
            predictions = [surrogate.predict(given, interval=share) for surrogate in self.surrogates]
        suffixes = ("",) if share is None else ("", LOWER, UPPER)
        return [[one[OUTPUT + suffix].values.reshape(1, -1) for suffix in suffixes] for one in predictions]
