"""The options of the published architectures, and the subnetworks that they describe for some data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from multiop.data.schema.description import Record, Variable
from multiop.data.schema.layout import Layout, total_width
from multiop.models.base import Depth, Size
from multiop.models.layers.blocks import Features, harmonics, linear
from multiop.models.layers.pca import Components, Encoder
from multiop.models.published.modules.separable import Coordinates
from multiop.models.published.modules.subnetworks import MLP, Activation, SummedLinear

Harmonics = Annotated[int, Field(ge=0, le=256)]


class DeepOptions(Record):
    """The options that every architecture with deep subnetworks has."""

    width: Size = 128
    depth: Depth = 3
    trunk_width: Size | None = None
    trunk_depth: Depth | None = None
    parameter_width: Size | None = None
    """These three follow `width` and `depth` unless given."""
    terms: Size = 256
    activation: Activation = "silu"
    residual: bool = True
    whiten: bool = True
    """Branches read half-whitened principal components."""
    harmonics: Harmonics = 6
    """The trunk sees this many of each coordinate. One with few points gets fewer, which it can resolve."""
    skip: bool = True
    """Whether a linear path leads from u to the branch's outputs."""


class Whitening(Encoder):
    """Encodes each variable by its principal components, side by side, so that none hides another."""

    def __init__(self, variables: Sequence[Variable], counts: dict[str, int]) -> None:
        self.counts = {variable.name: counts[variable.name] for variable in variables}
        super().__init__(total_width(variables), sum(self.counts.values()))

    def init_from_each(self, components: dict[str, Components]) -> None:
        """Fill the buffers from the components of each variable, padded with zeros where it has too few."""
        parts = [(components[name], count) for name, count in self.counts.items()]
        blocks = [nn.functional.pad(part.modes / part.half_scales, (0, count - len(part))) for part, count in parts]
        self.mean.copy_(torch.cat([part.mean for part, _ in parts]))
        self.weights.copy_(torch.block_diag(*blocks))


class WithSkip(nn.Module):
    """The sum of a network and a second, usually linear, map of the same features."""

    def __init__(self, network: nn.Module, skip: nn.Module) -> None:
        super().__init__()
        self.network, self.skip = network, skip

    def forward(self, features: Features) -> Features:
        return self.network(features) + self.skip(features)


class CoordinateFeatures(nn.Module):
    """Gives coordinates in [−1, 1] and their harmonics. A periodic one is seen through its harmonics alone."""

    bounded: Tensor

    def __init__(self, periods: list[float | None], counts: list[int]) -> None:
        super().__init__()
        self.counts = counts
        self.register_buffer("bounded", torch.tensor([period is None for period in periods]).float())

    def forward(self, x: Coordinates) -> Features:
        # A bounded axis takes half a turn, so that its two ends stay apart.
        turns = x * (0.5 - self.bounded / 4)
        waves = [harmonics(turns[..., axis, None], count) for axis, count in enumerate(self.counts)]
        return torch.cat([2 * x * self.bounded, *waves], dim=-1)


@dataclass(frozen=True)
class Factors:
    """Makes the networks for one output."""

    layout: Layout
    output: Variable
    settings: Any

    def branch(self, variables: Sequence[Variable], outputs: int, copies: int = 1) -> nn.Module:
        """Make a network of these variables. Each of its outputs is the sum of so many `copies`."""
        whitening, inputs = self._whitening(variables)
        network: nn.Module = self._mlp(
            inputs, outputs, self.settings.width, self.settings.depth, gain=0.3, copies=copies
        )
        if self.settings.skip:
            network = WithSkip(network, linear(inputs, outputs, gain=0.3, bias=False))
        return nn.Sequential(*whitening, network)

    def parameter_network(self, outputs: int) -> nn.Module:
        """Make the network of α, which is a learned constant if there is no parameter."""
        whitening, inputs = self._whitening(self.layout.description.params)
        if not inputs:
            return nn.Sequential(*whitening, self._start_at_one(linear(0, outputs)))
        network = self._mlp(inputs, outputs, self.settings.parameter_width, self.settings.depth)
        return nn.Sequential(*whitening, self._start_at_one(network) if self.settings.residual else network)

    def further_branch(self, variable: Variable, outputs: int) -> nn.Module:
        """Make a branch that multiplies another, and so starts near 1."""
        branch = self.branch([variable], outputs)
        return self._start_at_one(branch) if self.settings.residual else branch

    def trunk(self, outputs: int) -> nn.Module:
        """Make the network of the output's coordinates."""
        periods, counts = self.layout.periods(self.output), self._harmonic_counts()
        network = self._mlp(
            len(periods) + 2 * sum(counts), outputs, self.settings.trunk_width, self.settings.trunk_depth
        )
        return nn.Sequential(CoordinateFeatures(periods, counts), network) if any(counts) else network

    def _harmonic_counts(self) -> list[int]:
        layout, output = self.layout, self.output
        lengths = [len(layout.axis(dim)) for dim in layout.plain_dims(output)]
        resolved = [n // 4 for n in lengths]
        mesh_components = len(layout.periods(output)) - len(lengths)
        if mesh_components:
            nodes_per_side = (output.size / math.prod(lengths)) ** (1 / mesh_components)
            resolved += [int(nodes_per_side / 5)] * mesh_components
        return [min(self.settings.harmonics, max(1, count)) for count in resolved]

    def _whitening(self, variables: Sequence[Variable]) -> tuple[list[nn.Module], int]:
        if not (self.settings.whiten and variables):
            return [], total_width(variables)
        whitening = Whitening(variables, self.settings.components)
        return [whitening], whitening.weights.shape[1]

    def _mlp(self, inputs: int, outputs: int, width: int, depth: int, gain: float = 1.0, copies: int = 1) -> MLP:
        settings = self.settings
        network = MLP(
            inputs, outputs, width=width, depth=depth, activation=settings.activation, residual=settings.residual
        )
        gain = gain if settings.residual else 0.1
        network[-1] = (
            SummedLinear(width, outputs, copies, gain=gain) if copies > 1 else linear(width, outputs, gain=gain)
        )
        return network

    @staticmethod
    def _start_at_one(network: nn.Module) -> nn.Module:
        """A product learns slowly while several of its factors are near zero."""
        last = [layer for layer in network.modules() if isinstance(layer, nn.Linear) and layer.bias is not None][-1]
        nn.init.ones_(last.bias)
        return network
