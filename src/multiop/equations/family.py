"""What `generate` and `evaluate` may ask of a family of equations."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
import xarray as xr

Arrays = dict[str, np.ndarray]


class Family(ABC):
    """A parametrised equation that can draw its parameters and initial conditions, and solve from them."""

    training_samples = 51_200
    test_samples, test_per_operator = 4_000, 50
    samples_per_chunk = 1024
    has_ood = False
    unscaled_unsupported_reason: str | None = "It has no step that scales them."
    """Why `generate` cannot leave the initial conditions unscaled, or None if it can."""

    text: tuple[str, ...] = ()
    """The equations in the language of `custom/expression.py`, from which their residual is computed."""
    periods: dict[str, float]
    residual_unsupported_reason: str | None = None
    """Why `evaluate` cannot take the residual of that text, or None if it can."""

    @property
    @abstractmethod
    def roles(self) -> dict[str, Any]:
        """Return the keywords that make an `OperatorData` of the dataset from `solved`."""

    @abstractmethod
    def draw_params(self, random: np.random.Generator, count: int, *, ood: bool) -> Arrays:
        """Draw `count` rows of parameters. Two calls must give the same rows as one call for both would."""

    @abstractmethod
    def solved(self, params: Arrays, random: np.random.Generator, *, scaled: bool, device: torch.device) -> xr.Dataset:
        """Draw an initial condition for each row of `params`, and solve from it.

        `params["sample"]` numbers the rows.
        """

    @abstractmethod
    def symbols(self, dataset: xr.Dataset) -> dict[str, xr.DataArray]:
        """Return the value in `dataset` of each name that `text` uses."""
