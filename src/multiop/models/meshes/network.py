"""`mesh-mno`: small networks of the geometry as each point sees it, trained side by side and averaged."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from multiop.data.schema.description import Record
from multiop.models.layers.blocks import GATE_BOUND, linear

NAME = "mesh-mno"
# A feature that varies by less than this does so by rounding, or too little to learn from.
SMALLEST_DEVIATION = 1e-4
FARTHEST_FEATURE = 12.0


class NetworkOptions(Record):
    """The sizes that a user may set."""

    width: int = Field(default=64, ge=4, le=1024)
    depth: int = Field(default=4, ge=1, le=32)
    members: int = Field(default=2, ge=1, le=16)
    """The number of networks that are averaged. Each leaves out other runs."""
    components: int = Field(default=96, ge=1, le=1024)
    """The most principal components of the moments that are kept."""


class Whitening(nn.Module):
    """Standardises the direct features, and half-whitens the moments: a component's variance becomes its root."""

    direct_mean: Tensor
    direct_factor: Tensor
    moment_mean: Tensor
    projection: Tensor

    def __init__(self, direct: int, moments: int, components: int) -> None:
        super().__init__()
        self.register_buffer("direct_mean", torch.zeros(direct))
        self.register_buffer("direct_factor", torch.ones(direct))
        self.register_buffer("moment_mean", torch.zeros(moments))
        self.register_buffer("projection", torch.zeros(moments, min(components, moments)))
        self.width = direct + min(components, moments)

    def measure(self, direct: Tensor, moments: Tensor) -> None:
        """Take the statistics of these rows."""
        self.direct_mean, self.direct_factor = direct.mean(dim=0), inverse_deviations(direct)
        self.moment_mean, factors = moments.mean(dim=0), inverse_deviations(moments)
        standard = ((moments - self.moment_mean) * factors).double()
        variances, directions = torch.linalg.eigh(standard.T @ standard / len(standard))
        kept = self.projection.shape[1]
        variances, directions = variances[-kept:].clamp_min(SMALLEST_DEVIATION), directions[:, -kept:]
        gains = variances**-0.25 / variances.sqrt().mean().sqrt()
        self.projection = factors[:, None] * (directions * gains).float()

    def forward(self, direct: Tensor, moments: Tensor) -> Tensor:
        parts = [(direct - self.direct_mean) * self.direct_factor, (moments - self.moment_mean) @ self.projection]
        return torch.cat(parts, dim=1).clamp_(-FARTHEST_FEATURE, FARTHEST_FEATURE)


def inverse_deviations(rows: Tensor) -> Tensor:
    """Return the factor that standardises each feature. One that is constant in training is ignored."""
    deviations = rows.std(dim=0, correction=0)
    return torch.where(deviations > SMALLEST_DEVIATION, 1 / deviations, 0.0)


class MemberLinear(nn.Module):
    """One linear layer for each member, applied in one batched product."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        layers = [linear(inputs, outputs, gain=gain) for _ in range(members)]
        # Each matrix is a parameter of its own, since SOAP preconditions matrix by matrix.
        self.weights = nn.ParameterList(layer.weight for layer in layers)
        self.bias = nn.Parameter(torch.cat([layer.bias.detach() for layer in layers]))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.view(len(rows), 1, -1), rows, torch.stack(list(self.weights)).mT)


class MeshMNO(nn.Module):
    """Each member is a `ResidualNetwork` of one point's features."""

    def __init__(self, inputs: int, outputs: int, options: NetworkOptions) -> None:
        super().__init__()
        self.options = options
        members, width = options.members, options.width
        self.first = MemberLinear(members, inputs, width)
        self.values, self.gates, self.downs = (
            nn.ModuleList(MemberLinear(members, width, width) for _ in range(options.depth)) for _ in range(3)
        )
        self.last = MemberLinear(members, width, outputs, gain=0.1)

    def forward(self, rows: Tensor) -> Tensor:
        """Map (member, row, feature) to (member, row, channel)."""
        hidden = self.first(rows)
        for value, gate, down in zip(self.values, self.gates, self.downs, strict=True):
            gated = functional.silu(value(hidden)) * functional.hardtanh(gate(hidden), -GATE_BOUND, GATE_BOUND)
            hidden = hidden + down(gated)
        return self.last(hidden)

    @torch.no_grad()
    def by_member(self, rows: Tensor) -> Tensor:
        """Give every member the same (row, feature), and return (member, row, channel)."""
        return torch.cat([self(part.expand(self.options.members, -1, -1)) for part in rows.split(2048)], dim=1)
