"""Mixing each channel over a grid: near by a convolution, far by its lowest modes."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

Hidden = Float[Tensor, "sample point channel"]


def low_modes(count: int, wraps: bool, highest: int) -> Float[Tensor, "point mode"]:
    """Return orthonormal Fourier modes on a periodic axis, and cosine modes on a bounded one."""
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
    padded: Tensor
    """The number of each point of the grid, with a border round its periodic axes."""

    def __init__(self, counts: Sequence[int], wraps: Sequence[bool], channels: int, highest_mode: int) -> None:
        super().__init__()
        self.counts, self.wraps = tuple(counts), tuple(wraps)
        per_axis = [low_modes(n, wrap, highest_mode) for n, wrap in zip(counts, wraps, strict=True)]
        self.register_buffer("modes", functools.reduce(torch.kron, per_axis))
        numbers = np.arange(math.prod(counts)).reshape(counts)
        padded = np.pad(numbers, [(int(wrap), int(wrap)) for wrap in wraps], mode="wrap")
        self.register_buffer("padded", torch.from_numpy(padded), persistent=False)
        taps = 3 ** len(counts)
        stencil = torch.randn(channels, taps) / taps**0.5 * 0.5
        stencil[:, taps // 2] += 1
        self.stencil = nn.Parameter(stencil)
        self.gains = nn.Parameter(0.3 * torch.randn(self.modes.shape[1], channels))

    def forward(self, hidden: Hidden) -> Hidden:
        far = self.modes @ (self.gains * (self.modes.T @ hidden))
        bordered = hidden.index_select(1, self.padded.flatten()) if any(self.wraps) else hidden
        grid = bordered.unflatten(1, self.padded.shape)
        convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[len(self.counts) - 1]
        near = convolve(
            grid.movedim(-1, 1),
            self.stencil.view(-1, 1, *[3] * len(self.counts)),
            padding=[0 if wraps else 1 for wraps in self.wraps],
            groups=len(self.stencil),
        )
        return near.movedim(1, -1).flatten(1, -2) + far
