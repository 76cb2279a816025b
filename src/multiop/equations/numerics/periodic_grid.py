"""Fourier transforms and derivatives on a periodic grid in one or two dimensions."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


class PeriodicGrid:
    """The grid takes the last axes of every tensor."""

    def __init__(self, periods: Mapping[str, float], shape: Sequence[int], device: torch.device | str = "cpu") -> None:
        self.periods, self.shape, self.device = periods, tuple(shape), device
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
        return PeriodicGrid(self.periods, [factor * n for n in self.shape], self.device)

    def derivative(self, axes: str) -> Tensor:
        """What multiplies a spectrum for a derivative such as `xxy`. An odd one of the shortest wave is 0."""
        if axes not in self._derivatives:
            factor = torch.ones((), dtype=torch.complex128, device=self.device)
            for (axis, number), n in zip(self.numbers.items(), self.shape, strict=True):
                order = axes.count(axis)
                k = 2 * math.pi / self.periods[axis] * number
                factor = factor * 1j**order * torch.where((2 * number.abs() == n) & bool(order % 2), 0, k**order)
            self._derivatives[axes] = factor
        return self._derivatives[axes]

    def spectrum(self, field: Tensor) -> Tensor:
        field = field.expand(torch.broadcast_shapes(field.shape, self.shape))
        return torch.fft.rfftn(field, dim=self.axes, norm="forward")

    def field(self, spectrum: Tensor) -> Tensor:
        return torch.fft.irfftn(spectrum, self.shape, dim=self.axes, norm="forward")

    def interpolated(self, field: Tensor) -> Tensor:
        """A field of a coarser grid on this one, by its trigonometric interpolant."""
        for axis, n in zip(self.axes, self.shape, strict=True):
            if (own := field.shape[axis]) not in (1, n):
                spectrum = torch.fft.rfft(field, dim=axis, norm="forward")
                # The shortest wave of an even grid becomes a pair on a finer one.
                spectrum.select(axis, -1).mul_(1.0 if own % 2 else 0.5)
                field = torch.fft.irfft(spectrum, n, dim=axis, norm="forward")
        return field

    def positions(self, starts: Mapping[str, float]) -> dict[str, Tensor]:
        lines = (
            starts[axis] + period * torch.arange(n, dtype=torch.float64, device=self.device) / n
            for (axis, period), n in zip(self.periods.items(), self.shape, strict=True)
        )
        return dict(zip(self.periods, torch.meshgrid(*lines, indexing="ij"), strict=True))
