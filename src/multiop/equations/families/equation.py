"""The five families of the paper, on one periodic interval, and the grids that they share."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xarray as xr
from jaxtyping import Complex, Float
from torch import Tensor

from multiop.data.schema.description import SAMPLE
from multiop.equations.families.random_functions import FINE_POINTS, InitialConditions
from multiop.equations.family import Arrays, Family

PERIOD = 2.0
SENSORS = (np.arange(64) + 0.5) / 32
INTERVAL = 1 / 16
TIMES = INTERVAL * np.arange(1, 33)

Field = Float[Tensor, "sample point"]
Spectrum = Complex[Tensor, "sample mode"]
Alpha = Float[Tensor, "sample parameter"]


@dataclass(frozen=True)
class Resolution:
    """The grid and the time step of a solve."""

    points: int
    """The number of grid points, which is a multiple of the number of sensors."""
    steps: int
    """The number of steps between two stored times."""


NEEDS_UNIT_RANGE = "Its reaction term is undefined or blows up for negative u."


class Equation(Family):
    """A family G[α][u₀](t, x) on the periodic interval [0, 2)."""

    alpha_dim = "component"
    alpha_sensors: np.ndarray | None = None
    """Where α is sampled, if it is a function."""
    alpha_along: str | None = None
    """The coordinate that α is a function of: `x` or `t`."""
    periods = {"x": PERIOD}
    unscaled_unsupported_reason: str | None = None

    @abstractmethod
    def draw_alpha(self, random: np.random.Generator, count: int, *, ood: bool) -> np.ndarray:
        """Draw `count` rows of α, from a wider range if `ood`."""

    @abstractmethod
    def resolution(self, amplitude: int) -> Resolution:
        """Return a resolution that keeps the solver's error within tolerance where |u₀| ≤ amplitude."""

    @abstractmethod
    def evolve(self, u0: Field, alpha: Alpha, resolution: Resolution) -> Iterator[Field]:
        """Yield the solution on the solver's grid at each stored time. `u0` may be on a finer grid."""

    def solve(self, u0: Field, alpha: Alpha, resolution: Resolution) -> Float[Tensor, "sample time sensor"]:
        """Return the solution at the sensors, for all stored times."""
        stride = resolution.points // len(SENSORS)
        return torch.stack([u[:, ::stride] for u in self.evolve(u0, alpha, resolution)], dim=1)

    @property
    def roles(self) -> dict[str, Any]:
        along = {self.alpha_dim: "x"} if self.alpha_along == "x" else None
        return {
            "inputs": ["u0"],
            "params": ["alpha"],
            "outputs": ["solution"],
            "periodic": self.periods,
            "along": along,
        }

    def symbols(self, dataset: xr.Dataset) -> dict[str, xr.DataArray]:
        """Give the solution the name u, and α the name a if it is a function, or else a1, a2 and so on."""
        alpha = dataset["alpha"]
        u = {"u": dataset["solution"]}
        if self.alpha_along is None:
            return u | {f"a{number + 1}": alpha[:, number] for number in range(alpha.shape[1])}
        return u | {"a": alpha.interp({alpha.dims[1]: dataset[self.alpha_along]}, method="cubic")}

    def draw_params(self, random: np.random.Generator, count: int, *, ood: bool) -> Arrays:
        return {"alpha": self.draw_alpha(random, count, ood=ood).astype(np.float32)}

    def solved(self, params: Arrays, random: np.random.Generator, *, scaled: bool, device: torch.device) -> xr.Dataset:
        alpha = torch.from_numpy(params["alpha"]).to(device)
        fine = InitialConditions.draw(random, len(alpha)).at(grid(FINE_POINTS), scaled=scaled, device=device).float()
        solution = fine.new_empty(len(alpha), len(TIMES), len(SENSORS))
        amplitudes = fine.abs().amax(dim=1).ceil().clamp_min(1)
        for amplitude in amplitudes.unique():
            rows = amplitudes == amplitude
            solution[rows] = self.solve(fine[rows], alpha[rows], self.resolution(int(amplitude)))
        arrays = {
            "u0": ((SAMPLE, "x"), fine[:, :: FINE_POINTS // len(SENSORS)].contiguous().cpu().numpy()),
            "alpha": ((SAMPLE, self.alpha_dim), params["alpha"]),
            "solution": ((SAMPLE, "t", "x"), solution.cpu().numpy()),
        }
        sensors = {} if self.alpha_sensors is None else {self.alpha_dim: self.alpha_sensors}
        return xr.Dataset(arrays, {"t": TIMES, "x": SENSORS} | sensors)


def grid(points: int) -> np.ndarray:
    """Return evenly spaced points round the period, shifted so that they pass through the sensors."""
    return SENSORS[0] + PERIOD * np.arange(points) / points


def wavenumbers(points: int, like: Tensor) -> Float[Tensor, " mode"]:
    """Return the wavenumbers of a real transform of `points` values, with the type and device of `like`."""
    return 2 * torch.pi / PERIOD * torch.arange(points // 2 + 1, dtype=like.dtype, device=like.device)


def to_spectrum(u: Field, points: int | None = None) -> Spectrum:
    """Return the Fourier coefficients that a grid of `points` holds. At a kink, dropping the rest beats aliasing."""
    return torch.fft.rfft(u, norm="forward")[:, : (points or u.shape[1]) // 2 + 1]


def to_field(spectrum: Spectrum) -> Field:
    """Return the values on the grid that has exactly these Fourier coefficients."""
    return torch.fft.irfft(spectrum, norm="forward")


def draw_around(random: np.random.Generator, count: int, centre: list[float], spread: float) -> np.ndarray:
    """Draw `count` rows whose entries are uniform within the fraction `spread` of those of `centre`."""
    return np.array(centre) * random.uniform(1 - spread, 1 + spread, (count, len(centre)))
