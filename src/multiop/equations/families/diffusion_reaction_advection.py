"""Diffusion, advection and a reaction with variable exponents."""

from collections.abc import Iterator

import numpy as np

from multiop.equations.families.equation import (
    NEEDS_UNIT_RANGE,
    Alpha,
    Equation,
    Field,
    Resolution,
    Spectrum,
    to_field,
    to_spectrum,
    wavenumbers,
)
from multiop.equations.numerics.integrators import exponential_rk4


class DiffusionReactionAdvection(Equation):
    """u_t = α₁u_xx + α₂u_x + α₃u^α₄(1 − u^α₅), with α₁..α₃ near (0.01, 1, 1) and α₄, α₅ in [1, 3].

    The profile drifts left while it grows towards 1.
    """

    has_ood = True
    unscaled_unsupported_reason = NEEDS_UNIT_RANGE
    text = ("u_t = a1*u_xx + a2*u_x + a3*max(u, 0)^a4*(1 - max(u, 0)^a5)",)

    def draw_alpha(self, random: np.random.Generator, count: int, *, ood: bool) -> np.ndarray:
        centre = np.array([0.01, 1, 1])
        spread = 0.2 if ood else 0.1
        lowest = [*(centre * (1 - spread)), 1, 1]
        highest = [*(centre * (1 + spread)), 3, 3]
        return random.uniform(lowest, highest, (count, 5))

    def resolution(self, amplitude: int) -> Resolution:
        return Resolution(points=128, steps=2)

    def evolve(self, u0: Field, alpha: Alpha, resolution: Resolution) -> Iterator[Field]:
        diffusivity, velocity, rate, growth_power, limit_power = alpha.T[..., None]
        k = wavenumbers(resolution.points, u0)

        def reaction(spectrum: Spectrum) -> Spectrum:
            # Ripples beside a kink dip just below zero, where the powers are undefined.
            log_u = to_field(spectrum).clamp_min(1e-10).log()
            return to_spectrum(rate * (growth_power * log_u).exp() * (1 - (limit_power * log_u).exp()))

        linear = 1j * velocity * k - diffusivity * k**2
        return exponential_rk4(to_spectrum(u0, resolution.points), linear, reaction, resolution.steps)
