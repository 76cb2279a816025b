"""The model `grid-mno`, which works on patches of a grid in one to three dimensions."""

import math
from typing import Any, NamedTuple, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from multiop.data.schema.description import Record
from multiop.data.schema.layout import Layout
from multiop.models.base import (
    FEW_SAMPLES,
    Count,
    Depth,
    ErrorEstimator,
    Network,
    Proposal,
    Size,
    TrainConfig,
    uniform_rows,
)
from multiop.models.batch import Batch, Inputs, Outputs, Params, Points, Samples, require_dense
from multiop.models.layers.blocks import Gate, ParameterNetwork, linear, mix_heads
from multiop.models.layers.grid_view import NO_SHARED_GRID, GridView, OnGrid
from multiop.models.layers.pca import Decoder, Encoder, principal_components, side_by_side
from multiop.models.layers.spatial_mixing import SpatialMixing

Tokens = Float[Tensor, "sample *patch _channel"]


class Sizing(NamedTuple):
    """How the default sizes follow from the grid."""

    patches: dict[int, int]
    """The number to aim for on each axis, by the grid's number of axes."""
    width: int
    """The greatest width that is chosen by default."""


SIZING = Sizing({1: 16, 2: 16, 3: 6}, 96)
HIGHEST_MODE = {1: 4, 2: 3, 3: 2}
COMPONENTS = 96
TOKENS_PER_BATCH = 2048


class GridOptions(Record):
    """The sizes that a user may choose for `grid-mno` and `stepping-mno`."""

    width: Size | None = None
    """By default 24 to 96, growing with the number of values in a patch."""
    depth: Depth = 4
    heads: Size = 2
    patch: Size | None = None
    """Points on each side of a patch. By default, what leaves about 16 patches (6 in 3-D) on each axis."""


class GridSettings(Record):
    """The options with their defaults resolved, and how many components the training data turned out to have."""

    width: Size
    depth: Depth
    heads: Size
    patch: tuple[Size, ...]
    highest_mode: Size
    patch_components: Count
    constant_components: Count
    output_components: Count


def to_patches(fields: OnGrid, patch: tuple[int, ...]) -> Tokens:
    """Cut the grid, padded with zeros to whole patches, into tokens that each list a patch channel by channel."""
    # `pad` takes the amounts before and after each axis from the last, which is that of the channels.
    padding = [0, 0]
    for length, size in zip(reversed(fields.shape[1:-1]), reversed(patch), strict=True):
        padding += [0, -length % size]
    tokens = functional.pad(fields, padding)
    for axis, size in enumerate(patch, start=1):
        tokens = tokens.unfold(axis, size, size)
    return tokens.flatten(len(patch) + 1)


def from_patches(tokens: Tokens, patch: tuple[int, ...], shape: tuple[int, ...]) -> OnGrid:
    """Join tokens to a grid of this shape, which undoes `to_patches`."""
    rank = len(patch)
    interleaved = [i for axis in range(1, rank + 1) for i in (axis, axis + rank + 1)]
    fields = tokens.unflatten(-1, (-1, *patch)).permute(0, *interleaved, rank + 1)
    padded = [count * size for count, size in zip(tokens.shape[1:-1], patch, strict=True)]
    without_padding = (slice(None), *(slice(length) for length in shape))
    return fields.reshape(tokens.shape[0], *padded, -1)[without_padding]


class GridMNO(Network):
    """Patches of the grid, mixed by convolution and low modes, then Σ_p l_p(α) b_pk on each patch's POD modes.

    Every patch has a learned position, so a fixed forcing or medium can be learned. An extension of the MNO
    for inputs and outputs on a common grid in one to three dimensions, periodic or bounded.
    """

    Options, Settings = GridOptions, GridSettings

    def __init__(self, layout: Layout, settings: GridSettings) -> None:
        super().__init__(layout, settings)
        self.view = view = GridView(layout)
        width = settings.width
        points = math.prod(settings.patch)
        counts = [math.ceil(n / p) for n, p in zip(view.shape, settings.patch, strict=True)]
        wraps = [axis.ring == count * p for axis, count, p in zip(view.axes, counts, settings.patch, strict=True)]
        self.encode_patch = Encoder(points * sum(view.channels), settings.patch_components)
        self.encode_constants = Encoder(sum(view.constants), settings.constant_components)
        self.parameter_network = ParameterNetwork(settings.constant_components, settings.heads)
        self.first = linear(settings.patch_components, width)
        self.positions = nn.Parameter(torch.zeros(math.prod(counts), width))
        self.shifts = linear(self.parameter_network.code_width, 2 * width * settings.depth, bias=False)
        self.mixers = nn.ModuleList(
            SpatialMixing(counts, wraps, width, settings.highest_mode) for _ in range(settings.depth)
        )
        self.gates = nn.ModuleList(Gate(width) for _ in range(settings.depth))
        self.last = linear(width, self.parameter_network.heads * settings.output_components, gain=0.1)
        self.skip = linear(settings.patch_components, settings.output_components, gain=0.0, bias=False)
        self.decode = Decoder(settings.output_components, points * sum(view.output_channels))

    @classmethod
    def unsupported_reason(cls, layout: Layout) -> str | None:
        shared = layout.shared_grid()
        if len(shared) > 3:
            return f"inputs and outputs share {len(shared)} grid axes, and it takes at most three"
        return super().unsupported_reason(layout) or (None if shared else NO_SHARED_GRID)

    @classmethod
    def proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        rank = len(layout.shared_grid())
        return [Proposal(f"inputs and outputs share a {rank}-D grid", is_fallback=rank == 1)]

    @classmethod
    def build(cls, layout: Layout, samples: Samples, sizing: Sizing = SIZING, **options: Any) -> Self:
        chosen = GridOptions(**options)
        view = GridView(layout)
        rank = len(view.shape)
        patch = tuple(min(chosen.patch or _patch_side(n, sizing.patches[rank]), n) for n in view.shape)
        some = samples[: max(8, 8192 * math.prod(patch) // math.prod(view.shape))]
        fields, _ = view.to(some.u.device)(some.u, some.alpha)
        widths = [channels * math.prod(patch) for channels in view.channels]
        u = side_by_side(to_patches(fields, patch).flatten(0, -2), widths, COMPONENTS)
        alpha = side_by_side(view(samples.u[:1024], samples.alpha[:1024])[1], view.constants, COMPONENTS)
        patches = to_patches(view.to_grid(some.filled()), patch).flatten(0, -2)
        y = principal_components(patches, COMPONENTS, floor=1e-5)
        settings = GridSettings(
            width=chosen.width or min(sizing.width, 24 + 8 * (max(len(u), len(y)) // 8)),
            depth=chosen.depth,
            heads=chosen.heads,
            patch=patch,
            highest_mode=HIGHEST_MODE[rank],
            patch_components=len(u),
            constant_components=len(alpha),
            output_components=len(y),
        )
        model = cls(layout, settings)
        model.encode_patch.init_from(u)
        model.encode_constants.init_from(alpha)
        model.decode.init_from(y)
        return model

    def recipe(self, sample_count: int) -> TrainConfig:
        batch_size = min(32, max(8, TOKENS_PER_BATCH // len(self.positions)))
        return TrainConfig(
            learning_rate=1e-2, batch_size=batch_size, weight_decay=0.1 if sample_count < FEW_SAMPLES else 0.0
        )

    def values_per_sample(self) -> int:
        return super().values_per_sample() + 2 * self.positions.numel()

    def _encode(self, u: Inputs, alpha: Params) -> tuple[Tokens, Tensor]:
        fields, constants = self.view(u.float(), alpha.float())
        return self.encode_patch(to_patches(fields, self.settings.patch)), self.encode_constants(constants)

    def _coefficients(self, tokens: Tokens, constants: Tensor) -> Tokens:
        code, weights = self.parameter_network(constants[:, None])
        flat = tokens.flatten(1, -2)
        hidden = self.first(flat) + self.positions
        shifts = self.shifts(code).chunk(len(self.gates), dim=-1)
        for mixer, gate, shift in zip(self.mixers, self.gates, shifts, strict=True):
            hidden = hidden + gate(mixer(hidden), shift if code.shape[-1] else None)
        return (mix_heads(self.last(hidden), weights) + self.skip(flat)).unflatten(1, tokens.shape[1:-1])

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        patches = self.decode(self._coefficients(*self._encode(u, alpha)))
        return self.view.from_grid(from_patches(patches, self.settings.patch, self.view.shape))

    def _has_whole_patches(self, samples: Samples) -> bool:
        is_padded = any(n % p for n, p in zip(self.view.shape, self.settings.patch, strict=True))
        return samples.mask is None and not is_padded

    def _targets(self, samples: Samples) -> tuple[Tokens, Tensor]:
        return self.decode.targets(samples.y, lambda y: to_patches(self.view.to_grid(y), self.settings.patch))

    def closest_outputs(self, batch: Batch) -> Outputs | None:
        samples = require_dense(batch)
        if not self._has_whole_patches(samples):
            return None
        patches = self.decode(self._targets(samples)[0] / self.decode.scales)
        return self.view.from_grid(from_patches(patches, self.settings.patch, self.view.shape))

    def error_estimator(self, batch: Batch, recipe: TrainConfig) -> ErrorEstimator[Any]:
        samples = require_dense(batch)
        if not self._has_whole_patches(samples):
            return super().error_estimator(samples, recipe)
        tokens, constants = self._encode(samples.u, samples.alpha)
        targets, residuals = self._targets(samples)

        def errors(rows: Tensor) -> Tensor:
            predicted = self._coefficients(tokens[rows], constants[rows])
            squared = self.decode.squared_error(predicted, targets[rows], residuals[rows])
            return squared.flatten(1).sum(dim=1).sqrt() / samples.norms[rows]

        return ErrorEstimator(uniform_rows(samples, recipe), errors)


def _patch_side(points: int, patches: int) -> int:
    """A divisor near the ideal keeps a periodic axis periodic."""
    ideal = math.ceil(points / patches)
    divisors = [side for side in range(math.ceil(0.75 * ideal), 2 * ideal + 1) if points % side == 0]
    return min(divisors, key=lambda side: abs(side - ideal), default=ideal)
