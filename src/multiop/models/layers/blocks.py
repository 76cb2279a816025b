"""The networks that the architectures are assembled from."""

import warnings

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

Features = Float[Tensor, "... _feature"]

CONDITION_WIDTH = 32
GATE_BOUND = 3.0


def linear(inputs: int, outputs: int, *, gain: float = 1.0, bias: bool = True) -> nn.Linear:
    """Make a linear layer with its first weights times `gain`. Either size may be 0, as for data with no parameter."""
    with warnings.catch_warnings(action="ignore"):
        layer = nn.Linear(inputs, outputs, bias=bias)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(gain)
    return layer


class ResidualNetwork(nn.Module):
    """A network that applies h ← h + Gate(h), `depth` times, between two linear maps."""

    def __init__(self, inputs: int, outputs: int, *, width: int, depth: int, gain: float = 1.0) -> None:
        super().__init__()
        self.first = linear(inputs, width)
        self.blocks = nn.ModuleList(Gate(width) for _ in range(depth))
        self.last = linear(width, outputs, gain=gain)

    def forward(self, features: Features) -> Features:
        hidden = self.first(features)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(hidden)


class Gate(nn.Module):
    """The block down(silu(a) · b), with (a, b) linear in the features plus a shift that α supplies.

    Products suit the quadratic terms of physics. b is bounded, so that an unusual input cannot be squared
    again in every block.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.value = linear(width, width)
        self.gate = linear(width, width)
        self.down = linear(width, width)

    def forward(self, hidden: Features, shift: Features | None = None) -> Features:
        value, gate = self.value(hidden), self.gate(hidden)
        if shift is not None:
            value_shift, gate_shift = shift.chunk(2, dim=-1)
            value, gate = value + value_shift, gate + gate_shift
        return self.down(functional.silu(value) * functional.hardtanh(gate, -GATE_BOUND, GATE_BOUND))


class ParameterNetwork(nn.Module):
    """Maps α to a code for the branch to read, and to the weights l_p of its P heads. With no α there is one head."""

    def __init__(self, parameters: int, heads: int) -> None:
        super().__init__()
        self.code_width = CONDITION_WIDTH if parameters else 0
        self.heads = heads if parameters else 1
        self.first = linear(parameters, self.code_width, gain=2.0)
        self.second = linear(self.code_width, self.code_width, gain=2.0)
        self.weights = linear(self.code_width, self.heads - 1)

    def forward(self, alpha: Features) -> tuple[Features, Features]:
        code = self.first(alpha)
        code = code + self.second(functional.silu(code))
        return code, functional.pad(self.weights(code), (1, 0), value=1.0)


def mix_heads(heads: Features, weights: Features) -> Features:
    """Return Σ_p l_p b_pk, for b flattened as (p, k)."""
    count = weights.shape[-1]
    return (heads.unflatten(-1, (count, heads.shape[-1] // count)) * weights[..., None]).sum(dim=-2)


class ConditionedBranch(nn.Module):
    """Gives the coefficients Σ_p l_p(α) b_pk(u, α), plus a linear map of u. Rows may share their α by broadcasting."""

    def __init__(self, inputs: int, parameters: int, outputs: int, *, width: int, depth: int, heads: int) -> None:
        super().__init__()
        self.parameter_network = ParameterNetwork(parameters, heads)
        self.first = linear(inputs + self.parameter_network.code_width, width, gain=2.0)
        self.blocks = nn.ModuleList(Gate(width) for _ in range(depth))
        self.last = linear(width, self.parameter_network.heads * outputs, gain=0.1)
        self.skip = linear(inputs, outputs, gain=0.0, bias=False)

    def forward(self, u: Features, alpha: Features) -> Features:
        code, weights = self.parameter_network(alpha)
        hidden = self.first(torch.cat([u, code.expand(*u.shape[:-1], -1)], dim=-1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return mix_heads(self.last(hidden), weights) + self.skip(u)


def harmonics(turns: Features, count: int) -> Features:
    """Return the sine and cosine of 2πj times each coordinate, for j = 1…count."""
    angles = (2 * torch.pi * turns[..., None] * torch.arange(1, count + 1, device=turns.device)).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], dim=-1)
