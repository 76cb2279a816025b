"""The part of a solver's nodal values that comes from the cells round each node, and not from the geometry."""

import torch
from torch import Tensor, nn

from multiop.models.layers.blocks import ResidualNetwork
from multiop.models.meshes.network import FARTHEST_FEATURE, inverse_deviations

WIDTH, DEPTH = 64, 2
# Cells larger than this many times the typical one get no larger correction.
MOST_GROWTH = 4.0


class Speckle(nn.Module):
    """A small network of a node's features and its stencil, times the size of its cells.

    It learns only what `mesh-mno` leaves over, and fades as a mesh is refined, so no mesh moves the answer by much.
    """

    stencil_mean: Tensor
    stencil_factor: Tensor
    typical_length: Tensor
    scales: Tensor
    """The size of each channel's correction, which is 0 where it gets none."""

    def __init__(self, features: int, stencil_figures: int, channels: int) -> None:
        super().__init__()
        self.network = ResidualNetwork(features + stencil_figures - 1, channels, width=WIDTH, depth=DEPTH, gain=0.1)
        self.register_buffer("stencil_mean", torch.zeros(stencil_figures - 1))
        self.register_buffer("stencil_factor", torch.ones(stencil_figures - 1))
        self.register_buffer("typical_length", torch.tensor(1.0))
        self.register_buffer("scales", torch.zeros(channels))

    def measure(self, stencils: Tensor) -> None:
        """Take the statistics of these stencils."""
        self.stencil_mean, self.stencil_factor = stencils[:, :-1].mean(dim=0), inverse_deviations(stencils[:, :-1])
        self.typical_length = stencils[:, -1].median().clamp_min(torch.finfo(torch.float32).tiny)

    def forward(self, rows: Tensor, stencils: Tensor) -> Tensor:
        """Return the (node, channel) correction, in the units of `mesh-mno`'s outputs."""
        standard = ((stencils[:, :-1] - self.stencil_mean) * self.stencil_factor).clamp(
            -FARTHEST_FEATURE, FARTHEST_FEATURE
        )
        growth = (stencils[:, -1:] / self.typical_length).clamp_max(MOST_GROWTH)
        return self.network(torch.cat([rows, standard], dim=1)) * growth * self.scales
