"""The model `field-net`: a small network of the parameters and the coordinates, trained on single points."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from multiop.data.schema.description import Record, Variable
from multiop.data.schema.layout import Layout, total_width, width
from multiop.models.base import FEW_SAMPLES, Count, Depth, Draw, ErrorEstimator, Proposal, Size, TrainConfig
from multiop.models.batch import Batch, Inputs, Outputs, Params, Points, Samples, require_dense
from multiop.models.coordinate_network import CoordinateNetwork
from multiop.models.layers.blocks import ResidualNetwork, harmonics
from multiop.models.layers.pca import Encoder, principal_components, side_by_side

COMPONENTS = 16
HARMONICS = 2
# A front is this many times as steep as its level function, so small weights give a sharp one.
STEEPNESS = 20.0
FIRST_JUMPS = 0.1
POINTS_AT_ONCE = 16_384
# `auto` tries it if the input functions' first unused component is this much weaker than their strongest.
UNUSED_DEVIATION = 0.05
SAMPLES_FOR_RANK, SENSORS_FOR_RANK = 256, 512
# Past this many values in a sample, validating it would take most of a minute's budget.
MOST_VALUES_FOR_AUTO = 250_000
# A small mark keeps the fine solution near the coarse one, unless the runs insist.
COARSE_MARK = 0.3


class FieldOptions(Record):
    """The size of each output's network, and the number of `fronts` that it can place."""

    width: Size = 32
    depth: Depth = 2
    fronts: Size = 4


class FieldSettings(FieldOptions):
    """The options, and how many components the training data turned out to have."""

    input_components: Count
    param_components: Count
    with_coarse_runs: bool = False
    """Whether it has one more input, which marks a coarse run in training and is otherwise 0."""


class SinglePoints(NamedTuple):
    """A minibatch in which each row is one point of one sample, with that point's number for each output."""

    rows: Tensor
    points: list[Tensor]


class PositionFeatures(nn.Module):
    """Passes a bounded coordinate on as it is, a periodic one as harmonics, and a channel as a one-hot row."""

    bounded: Tensor
    periodic: Tensor
    channel_columns: Tensor
    channel_places: Tensor

    def __init__(self, layout: Layout, output: Variable) -> None:
        super().__init__()
        dims, periods = layout.plain_dims(output), layout.periods(output)
        channels = {column: dim for column, dim in enumerate(dims) if layout.is_channel(dim)}
        others = [column for column in range(len(periods)) if column not in channels]
        places = [(column, place) for column, dim in channels.items() for place in _unit_places(layout, dim)]
        buffers = {
            "bounded": torch.tensor([column for column in others if periods[column] is None], dtype=torch.long),
            "periodic": torch.tensor([column for column in others if periods[column] is not None], dtype=torch.long),
            "channel_columns": torch.tensor([column for column, _ in places], dtype=torch.long),
            "channel_places": torch.tensor([place for _, place in places], dtype=torch.float32),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)
        self.width = len(self.bounded) + 2 * HARMONICS * len(self.periodic) + len(places)

    def forward(self, x: Tensor) -> Tensor:
        if len(self.bounded) == x.shape[-1]:
            return x
        features = [x[..., self.bounded]]
        if len(self.periodic):
            features.append(harmonics(x[..., self.periodic] / 2, HARMONICS))
        if len(self.channel_columns):
            is_channel = (x[..., self.channel_columns] - self.channel_places).abs() < 1e-4
            features.append(2 * is_channel.to(x.dtype))
        return torch.cat(features, dim=-1)


def _unit_places(layout: Layout, dim: str) -> list[float]:
    """Return the channels' coordinates as a `Frame` maps them, to [−1, 1]."""
    points = np.asarray(layout.coordinates[dim], dtype=float)
    return ((2 * points - points.min() - points.max()) / (np.ptp(points) or 1.0)).tolist()


class Field(nn.Module):
    """One output's values a + Σ_j b_j tanh(s φ_j), where a network of the features and the position gives a, b and φ.

    A front lies where a level function φ_j is zero. It can move with the parameters while a, b and φ stay smooth.
    """

    def __init__(self, features: int, position: PositionFeatures, settings: FieldOptions) -> None:
        super().__init__()
        self.position = position
        self.sizes = [1, settings.fronts, settings.fronts]
        inputs = features + position.width
        self.network = ResidualNetwork(inputs, sum(self.sizes), width=settings.width, depth=settings.depth)
        # The first fronts lie at random, so their jumps start small.
        with torch.no_grad():
            for parameter in self.network.last.parameters():
                parameter[: 1 + settings.fronts] *= FIRST_JUMPS

    def at_pairs(self, features: Tensor, x: Tensor) -> Tensor:
        """Return the value for each row of features, at the position in the same row."""
        smooth, jumps, levels = self.network(torch.cat([features, self.position(x)], dim=-1)).split(self.sizes, dim=-1)
        return smooth[..., 0] + (jumps * torch.tanh(STEEPNESS * levels)).sum(dim=-1)

    def forward(self, u: Tensor, alpha: Tensor, x: Tensor) -> Tensor:
        features = torch.cat([u, alpha], dim=1)[:, None]
        x = x.expand(features.shape[0], -1, -1)
        parts = [self.at_pairs(features.expand(-1, part.shape[1], -1), part) for part in _in_parts(x)]
        return torch.cat(parts, dim=1)


def _in_parts(x: Tensor) -> Iterator[Tensor]:
    """Yield few enough points at a time to stay in the cache. An exported graph cannot loop over unknown sizes."""
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        yield x
    else:
        yield from x.split(math.ceil(POINTS_AT_ONCE / max(1, x.shape[0])), dim=1)


class FieldNet(CoordinateNetwork):
    """G[α][u](x) = a + Σ_j b_j tanh(s φ_j), with a, b and φ from one network of (u, α, x).

    It is no sum of modes, so a few dozen runs can teach it a front that moves. It takes any grid or mesh, and sees
    only the first few principal components of an input function.
    """

    Options, Settings = FieldOptions, FieldSettings

    def __init__(self, layout: Layout, settings: FieldSettings) -> None:
        described = layout.description
        features = settings.input_components + settings.param_components + settings.with_coarse_runs
        fields = [Field(features, PositionFeatures(layout, output), settings) for output in described.outputs]
        super().__init__(layout, settings, list(fields))
        self.fields = fields
        self.encode_u = Encoder(total_width(described.inputs), settings.input_components)
        self.encode_alpha = Encoder(total_width(described.params), settings.param_components)

    @classmethod
    def proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        # With many samples of an input function, the models that read all of it do better.
        has_many_inputs = samples.u.shape[1] > 0 and len(samples) >= FEW_SAMPLES
        if has_many_inputs or samples.values_per_sample > MOST_VALUES_FOR_AUTO or not _has_few_components(samples):
            return []
        return [Proposal("a few numbers describe each sample")]

    @classmethod
    def build(cls, layout: Layout, samples: Samples, with_coarse_runs: bool = False, **options: Any) -> Self:
        chosen = FieldOptions(**options)
        described = layout.description
        u = side_by_side(samples.u, list(map(width, described.inputs)), COMPONENTS)
        alpha = side_by_side(samples.alpha, list(map(width, described.params)), 4 * COMPONENTS)
        sizes = {"input_components": len(u), "param_components": len(alpha)}
        model = cls(layout, FieldSettings(**chosen.model_dump(), **sizes, with_coarse_runs=with_coarse_runs))
        model.encode_u.init_from(u)
        model.encode_alpha.init_from(alpha)
        model.to(samples.device).init_frames(samples)
        return model

    def recipe(self, sample_count: int) -> TrainConfig:
        # The coarse runs get a batch of their own.
        batch_size = 512 if self.settings.with_coarse_runs else 1024
        return TrainConfig(learning_rate=1e-2, batch_size=batch_size, weight_decay=0.03)

    def values_per_point(self) -> int:
        return self.settings.width

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        return super().forward(self.encode_u(u), self._encoded_params(alpha, are_coarse=False), points)

    def _encoded_params(self, alpha: Params, are_coarse: bool) -> Tensor:
        encoded = self.encode_alpha(alpha)
        mark = COARSE_MARK if are_coarse else 0.0
        return nn.functional.pad(encoded, (0, 1), value=mark) if self.settings.with_coarse_runs else encoded

    def error_estimator(self, batch: Batch, recipe: TrainConfig, are_coarse: bool = False) -> ErrorEstimator[Any]:
        """Each output has one row, which estimates its error from single points of random samples."""
        samples = require_dense(batch)
        features = torch.cat([self.encode_u(samples.u), self._encoded_params(samples.alpha, are_coarse)], dim=1)
        frames = [frame for _, _, frame in self.parts]
        positions = [frame(at) for frame, at in zip(frames, self.output_points(samples.points), strict=True)]
        sizes = [at.shape[-2] for at in positions]
        starts = np.cumsum([0, *sizes[:-1]]).tolist()
        weights = (math.sqrt(samples.values_per_sample / recipe.batch_size) / samples.norms).float()

        def draw_points(draw: Draw) -> SinglePoints:
            rows = draw(len(samples), recipe.batch_size)
            return SinglePoints(rows, [draw(size, recipe.batch_size) for size in sizes])

        def errors(minibatch: SinglePoints) -> Tensor:
            rows, drawn = minibatch
            by_output = []
            for field, frame, at, start, numbers in zip(self.fields, frames, positions, starts, drawn, strict=True):
                mean, spread = frame.levels[0]
                values = field.at_pairs(features[rows], at[numbers] if at.ndim == 2 else at[rows, numbers])
                difference = torch.addcmul(mean - samples.y[rows, start + numbers].float(), spread, values)
                if samples.mask is not None:
                    difference = difference * samples.mask[rows, start + numbers]
                by_output.append((difference * weights[rows]).norm())
            return torch.stack(by_output)

        return ErrorEstimator(draw_points, errors)


def _has_few_components(samples: Samples) -> bool:
    """Tell whether the components that the network reads hold nearly all of the input functions."""
    stride = max(1, samples.u.shape[1] // SENSORS_FOR_RANK)
    deviations = principal_components(samples.u[:SAMPLES_FOR_RANK, ::stride], COMPONENTS + 1).deviations
    return len(deviations) <= COMPONENTS or bool(deviations[-1] < UNUSED_DEVIATION * deviations[0])
