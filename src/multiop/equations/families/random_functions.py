"""The benchmark's random initial conditions and coefficient functions."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

WAVES = 4
CORRELATION_LENGTH = 0.5
WINDOW_EDGE = 0.1
FINE_POINTS = 2048


@dataclass(frozen=True)
class InitialConditions:
    """Random sums of four sines, of which a tenth are folded by |u|, half are negated and a tenth are windowed."""

    draws: np.ndarray
    """One row of uniform numbers for each function, so that more samples only add rows."""

    @classmethod
    def draw(cls, random: np.random.Generator, count: int) -> "InitialConditions":
        """Draw `count` functions, which `at` can then evaluate on any grid."""
        return cls(random.random((count, 3 * WAVES + 5)))

    def at(self, points: np.ndarray, *, scaled: bool, device: torch.device | str = "cpu") -> Tensor:
        """Evaluate the functions.

        The points must cover the period finely, because they also set the range to scale by.
        """
        draws = torch.from_numpy(self.draws).to(device)
        modes, amplitudes, phases = draws[:, : 3 * WAVES].split(WAVES, dim=1)
        folded, negated, windowed, start, end = draws[:, 3 * WAVES :].T
        x = torch.from_numpy(points).to(device)

        coefficients = torch.zeros(len(draws), WAVES, dtype=torch.complex128, device=device)
        for mode, wave in zip((WAVES * modes).long().T, torch.polar(amplitudes, 2 * torch.pi * phases).T, strict=True):
            coefficients[torch.arange(len(draws), device=device), mode] += wave
        angles = torch.pi * torch.arange(1, WAVES + 1, device=device)[:, None].double() * x
        u = coefficients.real @ angles.sin() + coefficients.imag @ angles.cos()

        u[folded < 0.1] = u[folded < 0.1].abs()
        u[negated < 0.5] *= -1
        is_windowed = windowed < 0.1
        a, b = 0.2 + 0.7 * start[is_windowed, None], 1.1 + 0.7 * end[is_windowed, None]
        u[is_windowed] *= sum(
            (torch.tanh((x + shift - a) / WINDOW_EDGE) - torch.tanh((x + shift - b) / WINDOW_EDGE)) / 2
            for shift in (-2, 0, 2)
        )
        if scaled:
            u -= u.amin(dim=1, keepdim=True)
            u /= u.amax(dim=1, keepdim=True)
        return u


def gaussian_process(random: np.random.Generator, count: int, distances: np.ndarray) -> np.ndarray:
    """Draw from a Gaussian process with the kernel exp(−d²/(2·0.5²)), and scale each draw to span [0, 1]."""
    variances, modes = np.linalg.eigh(np.exp(-(distances**2) / (2 * CORRELATION_LENGTH**2)))
    # The symmetric root is unique, so a seed gives the same draws whichever signs LAPACK chooses.
    root = (modes * np.sqrt(np.where(variances > 1e-11, variances, 0))) @ modes.T
    draws = random.standard_normal((count, len(distances))) @ root
    return (draws - draws.min(axis=1, keepdims=True)) / np.ptp(draws, axis=1, keepdims=True)
