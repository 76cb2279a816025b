"""What every family provides, and the grids that the benchmark's families share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float
from torch import Tensor

PERIOD = 2.0
SENSORS = (np.arange(64) + 0.5) / 32
INTERVAL = 1 / 16
TIMES = INTERVAL * np.arange(1, 33)

Field = Float[Tensor, "sample point"]
Spectrum = Complex[Tensor, "sample mode"]
Alpha = Float[Tensor, "sample parameter"]


@dataclass(frozen=True)
class Resolution:
    points: int
    """A multiple of the number of sensors."""
    steps: int
    """Between two stored times."""


class Equation(ABC):
    """A family G[α][u₀](t, x) on the periodic interval [0, 2)."""

    alpha_dim = "component"
    alpha_sensors: np.ndarray | None = None
    alpha_along: str | None = None
    has_ood = False
    needs_unit_range = False
    """True where a reaction term is undefined, or blows up, for negative u."""

    @abstractmethod
    def draw_alpha(self, random: np.random.Generator, count: int, *, ood: bool) -> np.ndarray: ...

    @abstractmethod
    def resolution(self, amplitude: int) -> Resolution:
        """What keeps the solver's error within tolerance where |u₀| ≤ amplitude."""

    @abstractmethod
    def evolve(self, u0: Field, alpha: Alpha, resolution: Resolution) -> Iterator[Field]:
        """The solution on the solver's grid at each stored time. `u0` may be on a finer grid."""

    def solve(self, u0: Field, alpha: Alpha, resolution: Resolution) -> Float[Tensor, "sample time sensor"]:
        stride = resolution.points // len(SENSORS)
        return torch.stack([u[:, ::stride] for u in self.evolve(u0, alpha, resolution)], dim=1)


def grid(points: int) -> np.ndarray:
    """Shifted so that it passes through the sensors."""
    return SENSORS[0] + PERIOD * np.arange(points) / points


def wavenumbers(points: int, like: Tensor) -> Float[Tensor, " mode"]:
    return 2 * torch.pi / PERIOD * torch.arange(points // 2 + 1, dtype=like.dtype, device=like.device)


def to_spectrum(u: Field, points: int | None = None) -> Spectrum:
    """Fourier coefficients, cut to those of a grid of `points`: dropping beats aliasing at a kink."""
    return torch.fft.rfft(u, norm="forward")[:, : (points or u.shape[1]) // 2 + 1]


def to_field(spectrum: Spectrum) -> Field:
    return torch.fft.irfft(spectrum, norm="forward")


def around(random: np.random.Generator, count: int, centre: list[float], spread: float) -> np.ndarray:
    """Uniform within ±spread of each entry of `centre`, relatively."""
    return np.array(centre) * random.uniform(1 - spread, 1 + spread, (count, len(centre)))
