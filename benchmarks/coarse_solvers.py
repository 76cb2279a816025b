"""What the project's own solvers cost and err by when they get only the stored sensors and little resolution."""

import itertools
import time

import torch

from multiop.equations import FAMILIES
from multiop.equations.families.equation import Equation, Resolution
from multiop.equations.numerics.periodic_grid import PeriodicGrid


def _resampled(field, shape):
    """By its Fourier modes, on the last axes."""
    for axis, n in enumerate(shape, start=-len(shape)):
        if field.shape[axis] > n:
            field = torch.fft.irfft(torch.fft.rfft(field, dim=axis, norm="forward"), n, dim=axis, norm="forward")
    return PeriodicGrid(dict.fromkeys("xy"[: len(shape)], 1.0), shape).interpolate(field)


def frontier(name, dataset):
    """(error, milliseconds for a sample, how) for a ladder of resolutions."""
    family = FAMILIES[name]
    is_line = isinstance(family, Equation)
    rows = slice(None, None, 8 if is_line else 16)
    u0, alpha, true = (torch.from_numpy(dataset[key].values[rows]) for key in ("u0", "alpha", "solution"))
    found = []
    for points, steps in (
        itertools.product((16, 24, 32, 48, 64, 96, 128), (1, 2, 4))
        if is_line
        else zip((16, 24, 32, 48, 64), [0] * 5, strict=True)
    ):
        costs = []
        for _ in range(2):
            started, start = time.perf_counter(), _resampled(u0, [points] * (u0.ndim - 1))
            states = family.evolve(start, alpha, *[Resolution(points, steps)] * is_line)
            solution = _resampled(torch.stack(list(states), dim=1), u0.shape[1:])
            costs.append(1e3 * (time.perf_counter() - started) / len(u0))
        error = ((solution - true).flatten(1).norm(dim=1) / true.flatten(1).norm(dim=1)).mean().nan_to_num(1e9)
        found.append((float(error), min(costs), f"{points} points" + f", {steps} steps a time" * is_line))
    return found
