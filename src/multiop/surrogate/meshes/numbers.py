"""Outputs that a run has once, such as its drag, from an ordinary surrogate of a few figures for each design."""

import warnings
from dataclasses import dataclass

import numpy as np

from multiop.surrogate.inference.predictor import LOWER, UPPER
from multiop.surrogate.meshes.design import Trait
from multiop.surrogate.surrogate import Surrogate

FIGURES = "figures"


def stored_name(number: int) -> str:
    """Name an output within the inner surrogate, where a user's name could clash or be read as dimensions."""
    return f"output_{number}"


def plain_figures(params: np.ndarray, traits: dict[str, Trait], code: np.ndarray) -> np.ndarray:
    """List all that is known of a design as a whole."""
    return np.concatenate([params, [trait.value for trait in traits.values()], code])


@dataclass(frozen=True)
class NumberModel:
    """A surrogate of some of a design's `plain_figures`, and of the principal components of its code."""

    surrogate: Surrogate
    projection: np.ndarray
    """From the plain figures to those that the surrogate reads."""

    def predict(self, figures: np.ndarray, share: float | None) -> list[list[np.ndarray]]:
        """Return each output's values, and with a `share` its lower and upper bounds, each as (1, channel)."""
        # The design's own warning is clearer than one about principal components.
        with warnings.catch_warnings(action="ignore"):
            predicted = self.surrogate.predict({FIGURES: (figures @ self.projection)[None]}, interval=share)
        suffixes = ("",) if share is None else ("", LOWER, UPPER)
        names = map(stored_name, range(len(predicted.data_vars) // len(suffixes)))
        return [[predicted[name + suffix].values.reshape(1, -1) for suffix in suffixes] for name in names]
