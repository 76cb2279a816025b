"""Forced incompressible flow in two dimensions, in vorticity form."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import xarray as xr
from jaxtyping import Float
from torch import Tensor

from multiop.data.schema.description import SAMPLE
from multiop.equations.family import Arrays, Family
from multiop.equations.numerics.integrators import ExponentialRK4
from multiop.equations.numerics.periodic_grid import PeriodicGrid

POINTS = 64
INTERVAL = 2.0
LEAST_VISCOSITY, MOST_VISCOSITY = 1e-4, 1e-3
# The share of a cell that the fastest fluid crosses in one step, summed over both axes.
COURANT = 1.25
LONGEST_STEP = 0.2
# A batch that stays in the processor's cache.
SAMPLES_PER_CPU_BATCH = 16

Vorticity = Float[Tensor, "sample x y"]


class NavierStokes(Family):
    """ω_t + v·∇ω = νΔω + 0.1 (sin 2π(x+y) + cos 2π(x+y)) on the unit torus, with ν log-uniform in [1e-4, 1e-3].

    The forcing and initial conditions are those of Li et al. (2021). Eddies shear into filaments along the
    forced diagonal bands. The solver is pseudo-spectral, with the 2/3 rule and steps set by the fastest speed.
    """

    training_samples = 2048
    test_samples, test_per_operator = 256, 1
    samples_per_chunk = 128
    periods = {"x": 1.0, "y": 1.0}
    text = (
        "psi = -invlap(w)",
        "w_t + psi_y*w_x - psi_x*w_y = nu*lap(w) + 0.1*(sin(2*pi*(x + y)) + cos(2*pi*(x + y)))",
    )

    def __init__(self, snapshots: int = 6) -> None:
        self.times = INTERVAL * np.arange(1, snapshots + 1)

    @property
    def roles(self) -> dict[str, Any]:
        return {"inputs": ["u0"], "params": ["alpha"], "outputs": ["solution"], "periodic": self.periods}

    def symbols(self, dataset: xr.Dataset) -> dict[str, xr.DataArray]:
        return {"w": dataset["solution"], "nu": dataset["alpha"]}

    def draw_params(self, random: np.random.Generator, count: int, *, ood: bool) -> Arrays:
        log_viscosity = random.uniform(math.log(LEAST_VISCOSITY), math.log(MOST_VISCOSITY), (count, 1))
        return {"alpha": np.exp(log_viscosity).astype(np.float32)}

    def draw_vorticity(self, random: np.random.Generator, count: int) -> Vorticity:
        """Draw Gaussian random fields of zero mean, whose covariance is proportional to (49 − Δ)^−2.5."""
        grid = PeriodicGrid(self.periods, (POINTS, POINTS))
        k = (-grid.laplacian).sqrt() / (2 * math.pi)
        is_resolved = (k > 0) & (k < POINTS / 2 - 1e-6)
        variance = torch.where(is_resolved, 2 * 7**3 * (49 - grid.laplacian) ** -2.5, 0)
        noise = torch.from_numpy(random.standard_normal((count, POINTS, POINTS)))
        return grid.field(POINTS * variance.sqrt() * grid.spectrum(noise))

    def solved(self, params: Arrays, random: np.random.Generator, *, scaled: bool, device: torch.device) -> xr.Dataset:
        viscosity = torch.from_numpy(params["alpha"]).to(device)
        u0 = self.draw_vorticity(random, len(viscosity)).float()
        size = SAMPLES_PER_CPU_BATCH if device.type == "cpu" else len(u0)
        batches = zip(u0.to(device).split(size), viscosity.split(size), strict=True)
        solution = torch.cat([torch.stack(list(self.evolve(*batch)), dim=1) for batch in batches])
        arrays = {
            "u0": ((SAMPLE, "x", "y"), u0.numpy()),
            "alpha": ((SAMPLE, "component"), params["alpha"]),
            "solution": ((SAMPLE, "t", "x", "y"), solution.cpu().numpy()),
        }
        return xr.Dataset(arrays, {"t": self.times} | dict.fromkeys(self.periods, np.arange(POINTS) / POINTS))

    def evolve(self, u0: Vorticity, viscosity: Float[Tensor, "sample 1"]) -> Iterator[Vorticity]:
        """Yield the vorticity at each stored time, on the grid of `u0` and in its precision."""
        grid = PeriodicGrid(self.periods, u0.shape[1:], u0.device)
        points = u0.shape[1]
        spectrum = grid.spectrum(u0)
        x, y = grid.positions({"x": 0, "y": 0}).values()
        forcing = grid.spectrum(0.1 * ((2 * math.pi * (x + y)).sin() + (2 * math.pi * (x + y)).cos())).to(spectrum)
        dealiasing_mask = (3 * grid.numbers["x"].abs() < points) & (3 * grid.numbers["y"] < points)
        to_velocity = torch.stack([-grid.derivative("y"), grid.derivative("x")]) * grid.inverse_laplacian
        # Basdevant's form of v·∇ω takes four transforms where the plain one takes five.
        of_stresses = dealiasing_mask * -torch.stack(
            [grid.derivative("xx") - grid.derivative("yy"), grid.derivative("xy")]
        )
        to_velocity, of_stresses = (factor.to(spectrum)[:, None] for factor in (to_velocity, of_stresses))

        def transport(state: Tensor, _: float) -> Tensor:
            u, v = grid.field(to_velocity * state)
            shear, stretch = of_stresses * grid.spectrum(torch.stack([u * v, (v - u) * (v + u)]))
            return forcing + shear + stretch

        for _ in self.times:
            # The forcing may speed the flow up by this much before the next stored time.
            speed = float(grid.field(to_velocity * spectrum).abs().sum(dim=0).max()) + 0.025 * INTERVAL
            steps = math.ceil(INTERVAL * max(speed * points / COURANT, points / POINTS / LONGEST_STEP))
            scheme = ExponentialRK4(viscosity[..., None] * grid.laplacian, INTERVAL / steps, spectrum.dtype)
            for _ in range(steps):
                spectrum = scheme.step(spectrum, transport)
            yield grid.field(spectrum)
