"""A family in three dimensions: phases that separate in a uniform flow, on the periodic unit cube.

    u_t + c u_x = ν Δu + ρ (u − u³)

The initial state is a Gaussian random field with some hundreds of active modes. The cubic term drives it towards ±1, so
the solution is far from linear in it. The parameters (ν, ρ, c) set the fronts' width, growth and drift.
"""

import numpy as np
import torch

import multiop
from multiop.equations.numerics.periodic_grid import PeriodicGrid

POINTS = 32
TIMES = np.linspace(0.25, 1.0, 4)
STEPS_PER_TIME = 5
# The ranges of ν, ρ and c. The thinnest front, of width √(2ν/ρ), spans just over one cell.
LOWEST, HIGHEST = torch.tensor([3e-3, 2.0, 0.1]), torch.tensor([8e-3, 5.0, 0.3])
INITIAL_SPREAD, TYPICAL_MODE = 0.5, 2.0


def cube(points=POINTS):
    """Return the grid with so many points on each side."""
    return PeriodicGrid(dict.fromkeys("xyz", 1.0), [points] * 3)


def initial_state(grid, random):
    """Draw a field whose Fourier amplitudes fall as a Gaussian."""
    squared_mode = sum(number**2 for number in grid.numbers.values())
    noise = grid.spectrum(torch.randn(grid.shape, generator=random))
    field = grid.field(noise * torch.exp(-squared_mode / (2 * TYPICAL_MODE**2)).float())
    return INITIAL_SPREAD * field / field.std()


def solve(grid, state, alpha, steps_per_time=STEPS_PER_TIME):
    """Return the states at `TIMES`, by Strang splitting. The transport and the reaction are each solved exactly."""
    diffusivity, growth, speed = alpha
    step = TIMES[0] / steps_per_time
    transport = torch.exp(step * (diffusivity * grid.laplacian - speed * grid.derivative("x"))).cfloat()
    gain = torch.exp(growth * step / 2)

    def half_reaction(u):
        return gain * u * torch.rsqrt(1 + (gain**2 - 1) * u**2)

    states = []
    for _ in TIMES:
        for _ in range(steps_per_time):
            state = half_reaction(grid.field(transport * grid.spectrum(half_reaction(state))))
        states.append(state)
    return torch.stack(states)


def generate(count, seed):
    """Solve so many random cases, and give the variables the names of the built-in families'."""
    grid, random = cube(), torch.Generator().manual_seed(seed)
    alpha = torch.lerp(LOWEST, HIGHEST, torch.rand(count, len(LOWEST), generator=random))
    u0 = torch.stack([initial_state(grid, random) for _ in range(count)])
    solution = torch.stack([solve(grid, *case) for case in zip(u0, alpha, strict=True)])
    arrays = {"u0": u0.numpy(), "alpha": alpha.numpy(), "solution": solution.numpy(), "t": TIMES}
    arrays |= dict.fromkeys("xyz", np.arange(POINTS) / POINTS)
    return multiop.OperatorData(
        arrays, inputs="u0:sample,x,y,z", params="alpha", outputs="solution:sample,t,x,y,z", periodic=list("xyz")
    )
