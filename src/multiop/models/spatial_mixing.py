"""Mixing each channel over a grid: near by a convolution, far by its lowest modes."""

import functools
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

Hidden = Float[Tensor, "sample point channel"]


def low_modes(count: int, wraps: bool, highest: int) -> Float[Tensor, "point mode"]:
    """Orthonormal Fourier modes on a periodic axis, and cosine modes on a bounded one."""
    x = (torch.arange(count)[:, None] + 0.5) / count
    if wraps:
        angles = 2 * torch.pi * x * torch.arange(1, min(highest, (count - 1) // 2) + 1)
        modes = torch.cat([torch.ones_like(x), angles.cos(), angles.sin()], dim=1)
    else:
        modes = (torch.pi * x * torch.arange(min(2 * highest, count))).cos()
    return modes / modes.norm(dim=0)


class SpatialMixing(nn.Module):
    """A depthwise convolution of width 3, plus a gain for each channel on each low mode."""

    modes: Tensor

    def __init__(self, counts: Sequence[int], wraps: Sequence[bool], channels: int, highest_mode: int) -> None:
        super().__init__()
        self.counts, self.wraps = tuple(counts), tuple(wraps)
        per_axis = [low_modes(n, wrap, highest_mode) for n, wrap in zip(counts, wraps, strict=True)]
        self.register_buffer("modes", functools.reduce(torch.kron, per_axis))
        taps = 3 ** len(counts)
        stencil = torch.randn(channels, taps) / taps**0.5 * 0.5
        stencil[:, taps // 2] += 1
        self.stencil = nn.Parameter(stencil)
        self.gains = nn.Parameter(0.3 * torch.randn(self.modes.shape[1], channels))

    def forward(self, hidden: Hidden) -> Hidden:
        far = self.modes @ (self.gains * (self.modes.T @ hidden))
        grid = hidden.unflatten(1, self.counts)
        for axis, wraps in enumerate(self.wraps, start=1):
            if wraps:
                grid = torch.cat([grid.narrow(axis, -1, 1), grid, grid.narrow(axis, 0, 1)], dim=axis)
        convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[len(self.counts) - 1]
        near = convolve(
            grid.movedim(-1, 1),
            self.stencil.view(-1, 1, *[3] * len(self.counts)),
            padding=[0 if wraps else 1 for wraps in self.wraps],
            groups=len(self.stencil),
        )
        return near.movedim(1, -1).flatten(1, -2) + far
