"""Logistic reaction with a diffusivity that varies in space."""

from collections.abc import Iterator

import numpy as np
import torch

from multiop.equations.families.equation import (
    NEEDS_UNIT_RANGE,
    PERIOD,
    SENSORS,
    Alpha,
    Equation,
    Field,
    Resolution,
    Spectrum,
    to_field,
    to_spectrum,
    wavenumbers,
)
from multiop.equations.families.random_functions import gaussian_process
from multiop.equations.numerics.integrators import exponential_rk4

ALPHA_SENSORS = np.linspace(0, PERIOD, 129)
GREATEST_DIFFUSIVITY = 0.01


class DiffusionReaction(Equation):
    """u_t = (α(x)u_x)_x + u(1 − u), with α a smooth periodic function spanning [0, 0.01].

    The growth is logistic, and is smoothed only where the medium diffuses.
    """

    alpha_dim = "xa"
    alpha_sensors = ALPHA_SENSORS
    alpha_along = "x"
    unscaled_unsupported_reason = NEEDS_UNIT_RANGE
    text = ("u_t = (a*u_x)_x + u*(1 - u)",)

    def draw_alpha(self, random: np.random.Generator, count: int, *, ood: bool) -> np.ndarray:
        x = ALPHA_SENSORS[:-1]
        # Measuring distance along the chord of a circle makes the draws periodic.
        chords = 2 / np.pi * np.sin(np.pi * (x[:, None] - x) / 2)
        draws = gaussian_process(random, count, chords)
        return GREATEST_DIFFUSIVITY * np.column_stack([draws, draws[:, 0]])

    def resolution(self, amplitude: int) -> Resolution:
        return Resolution(points=192, steps=2)

    def evolve(self, u0: Field, alpha: Alpha, resolution: Resolution) -> Iterator[Field]:
        k = wavenumbers(resolution.points, u0)
        derivative = 1j * k
        shift = torch.exp(1j * wavenumbers(alpha.shape[1] - 1, u0) * SENSORS[0])
        diffusivity = torch.fft.irfft(to_spectrum(alpha[:, :-1]) * shift, resolution.points, norm="forward")
        # The explicit remainder is stable because it never exceeds the constant part, solved exactly.
        constant = diffusivity.amax(dim=1, keepdim=True) / 2
        remainder = diffusivity - constant

        def explicit_part(spectrum: Spectrum) -> Spectrum:
            u = to_field(spectrum)
            flux = remainder * to_field(derivative * spectrum)
            return derivative * to_spectrum(flux) + to_spectrum(u * (1 - u))

        start = to_spectrum(u0, resolution.points)
        return exponential_rk4(start, -constant * k**2, explicit_part, resolution.steps)
