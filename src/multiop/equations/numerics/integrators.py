"""Time stepping for equations that are stiff only in their linear part."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from multiop.equations.families.equation import INTERVAL, TIMES, Field, Spectrum, to_field


class ExponentialRK4:
    """Integrates û' = linear·û + nonlinear(û, t) by the fourth-order scheme of Cox and Matthews (2002)."""

    def __init__(self, linear: Tensor, dt: float, dtype: torch.dtype) -> None:
        z = dt * linear.to(torch.complex128)
        phi1, phi2, phi3 = _phi_functions(z)
        weights = (
            _flush_to_zero(z.exp()),
            _flush_to_zero((z / 2).exp()),
            dt / 2 * _phi_functions(z / 2)[0],
            dt * (phi1 - 3 * phi2 + 4 * phi3),
            dt * (2 * phi2 - 4 * phi3),
            dt * (4 * phi3 - phi2),
        )
        self.dt = dt
        self.weights = [weight.to(dtype) for weight in weights]

    def step(self, spectrum: Tensor, nonlinear: Callable[[Tensor, float], Tensor], time: float = 0.0) -> Tensor:
        """Advance the spectrum from `time` to `time + dt`."""
        whole, half, stage, first, middle, last = self.weights
        at_start = nonlinear(spectrum, time)
        halfway = half * spectrum
        a = halfway + stage * at_start
        at_a = nonlinear(a, time + self.dt / 2)
        at_b = nonlinear(halfway + stage * at_a, time + self.dt / 2)
        at_c = nonlinear(half * a + stage * (2 * at_b - at_start), time + self.dt)
        return whole * spectrum + first * at_start + middle * (at_a + at_b) + last * at_c


def exponential_rk4(
    spectrum: Spectrum, linear: Tensor, nonlinear: Callable[[Spectrum], Spectrum], steps: int
) -> Iterator[Field]:
    """Yield the solution at each stored time of the families on an interval, with `steps` steps between two."""
    scheme = ExponentialRK4(linear, INTERVAL / steps, spectrum.dtype)
    for _ in TIMES:
        for _ in range(steps):
            spectrum = scheme.step(spectrum, lambda state, _: nonlinear(state))
        yield to_field(spectrum)


def _phi_functions(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return φ_j(z) = Σ zⁿ/(n+j)! for j = 1, 2, 3. Near 0 the closed form cancels, so the series is used."""
    small = z.abs() < 0.02
    safe = torch.where(small, 1, z)
    closed = (((safe.exp() - 1) / safe - 1) / safe - 1 / 2) / safe
    series = 1 / 6 + z * (1 / 24 + z * (1 / 120 + z * (1 / 720 + z / 5040)))
    phi3 = torch.where(small, series, closed)
    phi2 = torch.where(small, 1 / 2 + z * phi3, ((safe.exp() - 1) / safe - 1) / safe)
    phi1 = torch.where(small, 1 + z * phi2, (safe.exp() - 1) / safe)
    return phi1, phi2, phi3


def _flush_to_zero(decay: Tensor) -> Tensor:
    # Denormal numbers are many times slower to multiply.
    return torch.where(decay.abs() < 1e-20, 0, decay)
