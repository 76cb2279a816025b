"""What the project's own solvers cost and err by when they get only the stored sensors and little resolution."""

import itertools
import time

import torch

from multiop.equations import FAMILIES
from multiop.equations.families.equation import Equation, Resolution
from multiop.equations.numerics.periodic_grid import PeriodicGrid


def _resample(field, shape):
    """Move a field to another grid on its last axes, by its Fourier modes."""
    for axis, n in enumerate(shape, start=-len(shape)):
        if field.shape[axis] > n:
            field = torch.fft.irfft(torch.fft.rfft(field, dim=axis, norm="forward"), n, dim=axis, norm="forward")
    return PeriodicGrid(dict.fromkeys("xy"[: len(shape)], 1.0), shape).interpolate(field)


def frontier(name, dataset):
    """Return (error, milliseconds for a sample, description) for each of a ladder of resolutions."""
    family = FAMILIES[name]
    is_line = isinstance(family, Equation)
    rows = slice(None, None, 8 if is_line else 16)
    u0, alpha, true = (torch.from_numpy(dataset[key].values[rows]) for key in ("u0", "alpha", "solution"))
    if is_line:
        sizes = itertools.product((16, 24, 32, 48, 64, 96, 128), (1, 2, 4))
        ladder = [(n, [Resolution(n, steps)], f"{n} points, {steps} steps a time") for n, steps in sizes]
    else:
        # This solver takes no resolution, because it chooses its own steps.
        ladder = [(n, [], f"{n} points") for n in (16, 24, 32, 48, 64)]
    found = []
    for points, arguments, description in ladder:
        costs = []
        for _ in range(2):
            started = time.perf_counter()
            start = _resample(u0, [points] * (u0.ndim - 1))
            states = family.evolve(start, alpha, *arguments)
            solution = _resample(torch.stack(list(states), dim=1), u0.shape[1:])
            costs.append(1e3 * (time.perf_counter() - started) / len(u0))
        error = ((solution - true).flatten(1).norm(dim=1) / true.flatten(1).norm(dim=1)).mean().nan_to_num(1e9)
        found.append((float(error), min(costs), description))
    return found
