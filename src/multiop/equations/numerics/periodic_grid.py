"""Fourier transforms and derivatives on a periodic grid in one or two dimensions."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


class PeriodicGrid:
    """An evenly spaced periodic grid, which takes up the last axes of every tensor.

    `numbers` holds each axis's whole mode numbers, in the shape of a spectrum. Multiplying a spectrum by `laplacian`,
    `inverse_laplacian` or `derivative(…)` applies that operator.
    """

    def __init__(self, periods: Mapping[str, float], shape: Sequence[int], device: torch.device | str = "cpu") -> None:
        self.periods = periods
        self.shape = tuple(shape)
        self.device = device
        self.axes = tuple(range(-len(shape), 0))
        last = len(shape) - 1
        numbers = [
            (torch.fft.rfftfreq if axis == last else torch.fft.fftfreq)(n, 1 / n, dtype=torch.float64).round()
            for axis, n in enumerate(shape)
        ]
        self.numbers = dict(zip(periods, (n.to(device) for n in torch.meshgrid(*numbers, indexing="ij")), strict=True))
        self._derivatives: dict[str, Tensor] = {}
        self.laplacian = sum((self.derivative(2 * axis).real for axis in periods), torch.zeros((), device=device))
        self.inverse_laplacian = torch.where(self.laplacian == 0, 0, 1 / self.laplacian)

    def refined(self, factor: int) -> "PeriodicGrid":
        """Return the grid with `factor` times as many points along each axis."""
        return PeriodicGrid(self.periods, [factor * n for n in self.shape], self.device)

    def derivative(self, axes: str) -> Tensor:
        """Return the Fourier multiplier of a derivative such as `xxy`. An odd one of the Nyquist mode is 0."""
        if axes not in self._derivatives:
            factor = torch.ones((), dtype=torch.complex128, device=self.device)
            for (axis, number), n in zip(self.numbers.items(), self.shape, strict=True):
                order = axes.count(axis)
                k = 2 * math.pi / self.periods[axis] * number
                power = k**order
                if order % 2:
                    is_nyquist = 2 * number.abs() == n
                    power = torch.where(is_nyquist, 0, power)
                factor = factor * 1j**order * power
            self._derivatives[axes] = factor
        return self._derivatives[axes]

    def spectrum(self, field: Tensor) -> Tensor:
        """Return the Fourier coefficients of a real field, or of anything that broadcasts to the grid."""
        field = field.expand(torch.broadcast_shapes(field.shape, self.shape))
        return torch.fft.rfftn(field, dim=self.axes, norm="forward")

    def field(self, spectrum: Tensor) -> Tensor:
        """Return the values on the grid that have these Fourier coefficients."""
        return torch.fft.irfftn(spectrum, self.shape, dim=self.axes, norm="forward")

    def interpolate(self, field: Tensor) -> Tensor:
        """Move a field from a coarser grid to this one, by its trigonometric interpolant."""
        for axis, n in zip(self.axes, self.shape, strict=True):
            coarse_size = field.shape[axis]
            if coarse_size not in (1, n):
                spectrum = torch.fft.rfft(field, dim=axis, norm="forward")
                if coarse_size % 2 == 0:
                    # The Nyquist mode of an even grid becomes a conjugate pair on a finer one.
                    spectrum.select(axis, -1).mul_(0.5)
                field = torch.fft.irfft(spectrum, n, dim=axis, norm="forward")
        return field

    def positions(self, starts: Mapping[str, float]) -> dict[str, Tensor]:
        """Return each coordinate at every point, given where each axis starts."""
        lines = (
            starts[axis] + period * torch.arange(n, dtype=torch.float64, device=self.device) / n
            for (axis, period), n in zip(self.periods.items(), self.shape, strict=True)
        )
        return dict(zip(self.periods, torch.meshgrid(*lines, indexing="ij"), strict=True))
