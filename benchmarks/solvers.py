"""Error of the stored solutions against a converged solve, in the benchmark's measure.

python benchmarks/solvers.py
"""

import time

import numpy as np
import torch

from multiop.equations import FAMILIES
from multiop.equations.families.equation import Equation, Resolution, grid
from multiop.equations.families.random_functions import FINE_POINTS, InitialConditions
from multiop.equations.numerics.periodic_grid import PeriodicGrid

SAMPLES = 256

for name, equation in FAMILIES.items():
    if not isinstance(equation, Equation):
        continue
    for scaled in (True,) if equation.unscaled_unsupported_reason else (True, False):
        random = np.random.default_rng(0)
        alpha = torch.from_numpy(equation.draw_alpha(random, SAMPLES, ood=equation.has_ood))
        u0 = InitialConditions.draw(random, SAMPLES).at(grid(FINE_POINTS), scaled=scaled)
        amplitudes = u0.abs().amax(dim=1).ceil()
        errors, seconds = [], 0.0
        for amplitude in amplitudes.unique():
            chosen = amplitudes == amplitude
            used = equation.resolution(int(amplitude))
            start = time.perf_counter()
            stored = equation.solve(u0[chosen].float(), alpha[chosen].float(), used)
            seconds += time.perf_counter() - start
            converged = equation.solve(u0[chosen], alpha[chosen], Resolution(4 * used.points, 4 * used.steps))
            errors.append((stored - converged).flatten(1).norm(dim=1) / converged.flatten(1).norm(dim=1))
        error = torch.cat(errors)
        print(
            f"{name:30}{'scaled' if scaled else 'unscaled':10}mean {error.mean():.4%}  worst {error.max():.3%}"
            f"  {1e3 * seconds / SAMPLES:.2f} ms a solve"
        )

family, random = FAMILIES["navier-stokes"], np.random.default_rng(0)
u0, viscosity = family.draw_vorticity(random, 16), torch.from_numpy(family.draw_params(random, 16, ood=False)["alpha"])
start = time.perf_counter()
stored = torch.stack(list(family.evolve(u0.float(), viscosity)), dim=1)
seconds, fine = time.perf_counter() - start, PeriodicGrid(family.periods, (128, 128)).interpolate(u0)
converged = torch.stack(list(family.evolve(fine, viscosity.double())), dim=1)[..., ::2, ::2]
error = (stored - converged).flatten(1).norm(dim=1) / converged.flatten(1).norm(dim=1)
print(f"{'navier-stokes':40}mean {error.mean():.4%}  worst {error.max():.3%}  {1e3 * seconds / 16:.0f} ms a solve")
