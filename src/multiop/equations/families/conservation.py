"""A viscous conservation law with a cubic flux."""

from collections.abc import Iterator

import numpy as np

from multiop.equations.families.equation import (
    Alpha,
    Equation,
    Field,
    Resolution,
    Spectrum,
    draw_around,
    to_field,
    to_spectrum,
    wavenumbers,
)
from multiop.equations.numerics.integrators import exponential_rk4


class Conservation(Equation):
    """u_t + (α₁u + α₂u² + α₃u³)_x = α₄u_xx, with α near (1, 1, 1, 0.1).

    Fronts steepen, travel right and diffuse away. The mean of u is conserved.
    """

    has_ood = True
    text = ("u_t + (a1*u + a2*u^2 + a3*u^3)_x = a4*u_xx",)

    def draw_alpha(self, random: np.random.Generator, count: int, *, ood: bool) -> np.ndarray:
        return draw_around(random, count, [1, 1, 1, 0.1], 0.2 if ood else 0.1)

    def resolution(self, amplitude: int) -> Resolution:
        # The speed grows as u², and the fronts narrow with it.
        return Resolution(points=64 * (amplitude + 1), steps=4 if amplitude == 1 else 8 * amplitude**2)

    def evolve(self, u0: Field, alpha: Alpha, resolution: Resolution) -> Iterator[Field]:
        first, second, third, viscosity = alpha.T[..., None]
        k = wavenumbers(resolution.points, u0)
        derivative = -1j * k
        # Transport at the speed of the mean state is solved exactly, which allows longer steps.
        mean = u0.mean(dim=1, keepdim=True)
        extra_speed = mean * (2 * second + 3 * third * mean)

        def remaining_flux(spectrum: Spectrum) -> Spectrum:
            u = to_field(spectrum)
            return derivative * to_spectrum(u * (u * (second + third * u) - extra_speed))

        linear = derivative * (first + extra_speed) - viscosity * k**2
        return exponential_rk4(to_spectrum(u0, resolution.points), linear, remaining_flux, resolution.steps)
