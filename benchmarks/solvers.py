"""Error of the stored solutions against a converged solve, in the benchmark's measure.

python benchmarks/solvers.py
"""

import time

import numpy as np
import torch

from multiop.equations import FAMILIES
from multiop.equations.equation import Resolution
from multiop.equations.random_functions import InitialConditions

SAMPLES = 256

for name, equation in FAMILIES.items():
    for scaled in (True,) if equation.needs_unit_range else (True, False):
        random = np.random.default_rng(0)
        alpha = torch.from_numpy(equation.draw_alpha(random, SAMPLES, ood=equation.has_ood))
        u0 = InitialConditions.draw(random, SAMPLES).on_fine_grid(slice(None), scaled=scaled)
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
