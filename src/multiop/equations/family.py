"""What `generate` and `evaluate` may ask of a family of equations."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
import xarray as xr

Arrays = dict[str, np.ndarray]


class Family(ABC):
    training_samples = 51_200
    test_samples, test_per_operator = 4_000, 50
    samples_per_chunk = 1024
    has_ood = False
    unscaled_obstacle: str | None = "It has no step that scales them."
    """Why --unscaled does not apply, if it does not."""

    text: tuple[str, ...] = ()
    """The equations in the language of `expression`, for their residual."""
    periods: dict[str, float]

    @property
    @abstractmethod
    def roles(self) -> dict[str, Any]:
        """The arguments of `OperatorData` for what `solved` gives."""

    @abstractmethod
    def draw_params(self, random: np.random.Generator, count: int, *, ood: bool) -> Arrays:
        """Two calls give the rows that one call for both would."""

    @abstractmethod
    def solved(self, params: Arrays, random: np.random.Generator, *, scaled: bool, device: torch.device) -> xr.Dataset:
        """Draw an initial condition for each row of the parameters, and solve from it. `sample` numbers the rows."""

    @abstractmethod
    def symbols(self, dataset: xr.Dataset) -> dict[str, xr.DataArray]:
        """The value of each name in `text`."""
