"""The nonlinear Klein–Gordon equation."""

from collections.abc import Iterator

import numpy as np
import torch

from multiop.equations.families.equation import (
    INTERVAL,
    TIMES,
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


class KleinGordon(Equation):
    """u_tt = α₁²u_xx − α₂²α₁⁴u − α₃u³ from rest, with α near (1, 1, 1).

    Its waves disperse and conserve energy. It is solved by second-order splitting around the exact linear flow.
    """

    has_ood = True
    text = ("u_tt = a1^2*u_xx - a2^2*a1^4*u - a3*u^3",)

    def draw_alpha(self, random: np.random.Generator, count: int, *, ood: bool) -> np.ndarray:
        return draw_around(random, count, [1, 1, 1], 0.15 if ood else 0.1)

    def resolution(self, amplitude: int) -> Resolution:
        return Resolution(points=512, steps=4 * amplitude)

    def evolve(self, u0: Field, alpha: Alpha, resolution: Resolution) -> Iterator[Field]:
        return (to_field(u) for u, _ in self.states(u0, alpha, resolution))

    def states(self, u0: Field, alpha: Alpha, resolution: Resolution) -> Iterator[tuple[Spectrum, Spectrum]]:
        """Yield the spectra of u and u_t at each stored time."""
        speed, mass, coupling = alpha.T[..., None]
        dt = INTERVAL / resolution.steps
        frequency = speed * (wavenumbers(resolution.points, u0) ** 2 + (mass * speed) ** 2).sqrt()
        u = to_spectrum(u0, resolution.points)
        velocity = torch.zeros_like(u)
        angle = frequency * dt / 2
        cos, forward, back = (
            weight.to(u.dtype)
            for weight in (angle.cos(), dt / 2 * torch.sinc(angle / torch.pi), frequency * angle.sin())
        )
        for _ in TIMES:
            for _ in range(resolution.steps):
                u, velocity = cos * u + forward * velocity, cos * velocity - back * u
                velocity = velocity - to_spectrum(dt * coupling * to_field(u) ** 3)
                u, velocity = cos * u + forward * velocity, cos * velocity - back * u
            yield u, velocity
