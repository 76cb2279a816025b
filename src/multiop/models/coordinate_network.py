"""The adapter that trains a plain module of (u, α, x) as a model."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Geometry, Layout
from multiop.models.base import FEW_SAMPLES, Draw, ErrorEstimator, Network, TrainConfig
from multiop.models.batch import Batch, Inputs, Outputs, Params, Points, Samples, require_dense
from multiop.models.draws import row_draw
from multiop.models.published.modules.separable import Coordinates

SHARED_POINTS_PER_BATCH = 256
VARYING_POINTS_PER_BATCH = 1024
SAMPLES_FOR_LEVELS, VALUES_FOR_LEVELS = 1024, 16_000_000
VALUES_PER_PART, FEWEST_POINTS_PER_PART = 250_000, 256
# A user's module may hold a value for every sample, point and neuron.
UNKNOWN_WIDTH = 64


class DrawnPoints(NamedTuple):
    """A minibatch of samples at some of their points, with the numbers of those points for each output."""

    rows: Tensor
    points: list[Tensor]


class Frame(nn.Module):
    """Maps an output's coordinates to [−1, 1]. `levels` holds that output's mean and spread, to rescale by."""

    centre: Tensor
    radius: Tensor
    periodic: Tensor
    levels: Tensor

    def __init__(self, periods: list[float | None], levels: int) -> None:
        super().__init__()
        self.periods = periods
        self.register_buffer("centre", torch.zeros(len(periods), dtype=torch.float64))
        self.register_buffer("radius", torch.ones(len(periods), dtype=torch.float64))
        self.register_buffer("periodic", torch.tensor([p is not None for p in periods], dtype=torch.bool))
        self.register_buffer("levels", torch.tensor([[0.0, 1.0]] * levels))

    def init_from(self, points: Tensor) -> None:
        """Take the centre and radius from the training points. A periodic coordinate spans its period."""
        if self.periods:
            lowest, highest = points.flatten(0, -2).aminmax(dim=0)
            spans = (highest - lowest).tolist()
            extents = [period or span or 1.0 for period, span in zip(self.periods, spans, strict=True)]
            self.centre.copy_((lowest + highest) / 2)
            self.radius.copy_(torch.tensor(extents, dtype=torch.float64) / 2)

    def forward(self, points: Tensor) -> Coordinates:
        """Return the points in [−1, 1], with periodic coordinates wrapped into it."""
        unit = (points - self.centre) / self.radius
        return torch.where(self.periodic & (unit.abs() > 1), (unit + 1) % 2 - 1, unit).to(self.levels.dtype)


class CoordinateNetwork(Network):
    """A model with one module for each output, which gives its values at any points."""

    geometries = (Geometry.FIXED, Geometry.DEFORMING, Geometry.SCATTERED)
    mesh_free = True

    def __init__(self, layout: Layout, settings: Any, modules: list[nn.Module], *, levels: int = 1) -> None:
        """With several `levels`, α is a one-hot row that picks one."""
        super().__init__(layout, settings)
        self.operators = nn.ModuleList(modules)
        self.frames = nn.ModuleList(Frame(layout.periods(output), levels) for output in layout.description.outputs)

    @property
    def parts(self) -> list[tuple[Variable, nn.Module, Frame]]:
        """Each output with its module and its frame."""
        frames = [frame for frame in self.frames if isinstance(frame, Frame)]
        return list(zip(self.layout.description.outputs, self.operators, frames, strict=True))

    def init_frames(self, samples: Samples, gain: float = 1.0) -> None:
        """Fit each frame to the samples' points and values. `gain` multiplies the spread."""
        sizes = [output.size for output in self.layout.description.outputs]
        count = int(np.clip(VALUES_FOR_LEVELS // samples.values_per_sample, 8, SAMPLES_FOR_LEVELS))
        for index, ((_, _, frame), points) in enumerate(
            zip(self.parts, self.output_points(samples.points), strict=True)
        ):
            frame.init_from(points)
            for number, level in enumerate(frame.levels):
                rows = samples.alpha[:, number] > 0 if len(frame.levels) > 1 else torch.ones(len(samples))
                some = rows.nonzero()[:count, 0]
                values = samples.y.split(sizes, dim=1)[index][some]
                if samples.mask is not None:
                    values = values[samples.mask.split(sizes, dim=1)[index][some]]
                if values.numel():
                    level.copy_(torch.stack([values.mean(), gain * values.std(correction=0)]))

    def recipe(self, sample_count: int) -> TrainConfig:
        recipe = super().recipe(sample_count)
        if not self.layout.geometry.varies:
            return recipe
        # The trunk then runs on the points of every sample, so a batch costs more.
        return replace(recipe, batch_size=min(recipe.batch_size, 32 if sample_count < FEW_SAMPLES else 64))

    def values_per_point(self) -> int:
        """Estimate how many numbers a module holds at once for each sample and point."""
        return UNKNOWN_WIDTH

    def values_per_sample(self) -> int:
        return super().values_per_sample() * self.values_per_point()

    def output_points(self, points: Points | None) -> Points:
        """Return the given points of each output, or else those of the layout."""
        if points:
            return points
        device = self.parts[0][2].centre.device
        outputs = self.layout.description.outputs
        return tuple(torch.from_numpy(self.layout.points(output)).to(device) for output in outputs)

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        outputs = []
        for (_, operator, frame), at in zip(self.parts, self.output_points(points), strict=True):
            levels = frame.levels if len(frame.levels) == 1 else alpha @ frame.levels
            outputs.append(torch.addcmul(levels[:, :1], levels[:, 1:], self._in_parts(operator, frame, u, alpha, at)))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)

    def _in_parts(self, operator: nn.Module, frame: Frame, u: Inputs, alpha: Params, at: Tensor) -> Tensor:
        """Run a module on a part of the points at a time, where no graph is recorded that would hold all parts."""
        if torch.is_grad_enabled() or torch.compiler.is_exporting() or torch.jit.is_tracing():
            return operator(u, alpha, frame(at))
        meshes = len(u) if at.ndim == 3 else 1
        # Besides what mixes samples and points, a trunk holds its neurons at each point of each mesh.
        values_per_point = max(len(u) * self.values_per_point(), meshes * UNKNOWN_WIDTH, 1)
        step = max(FEWEST_POINTS_PER_PART, VALUES_PER_PART // values_per_point)
        if at.shape[-2] <= step:
            return operator(u, alpha, frame(at))
        # A list of small results would pin the freed memory between them.
        whole = frame.levels.new_empty(len(u), at.shape[-2])
        for some, values in zip(at.split(step, dim=-2), whole.split(step, dim=1), strict=True):
            values.copy_(operator(u, alpha, frame(some)))
        return whole

    def error_estimator(self, batch: Batch, recipe: TrainConfig) -> ErrorEstimator[Any]:
        samples = require_dense(batch)
        points = self.output_points(samples.points)
        most = self._points_per_batch(recipe)
        if any(at.shape[-2] > most for at in points):
            return self._estimator_at_some_points(samples, points, row_draw(samples, recipe), most)

        def errors(rows: Tensor) -> Tensor:
            minibatch = samples[rows]
            return minibatch.errors(self(minibatch.u.float(), minibatch.alpha.float(), minibatch.points or points))

        return ErrorEstimator(row_draw(samples, recipe), errors)

    def _points_per_batch(self, recipe: TrainConfig) -> int:
        if recipe.points_per_batch:
            return recipe.points_per_batch
        if self.layout.geometry.varies:
            return max(8, VARYING_POINTS_PER_BATCH // recipe.batch_size)
        return SHARED_POINTS_PER_BATCH

    def _estimator_at_some_points(
        self, samples: Samples, points: Points, draw_rows: Callable[[Draw], Tensor], most: int
    ) -> ErrorEstimator[DrawnPoints]:
        sizes = [at.shape[-2] for at in points]
        starts = np.cumsum([0, *sizes[:-1]]).tolist()
        # Each drawn point stands for several, so that the error estimates the whole.
        weights = torch.cat([torch.full((min(n, most),), math.sqrt(n / min(n, most))) for n in sizes])
        weights = weights.to(samples.device)

        def draw_points(draw: Draw) -> DrawnPoints:
            rows = draw_rows(draw)
            return DrawnPoints(
                rows, [draw(n, most) if n > most else torch.arange(n, device=rows.device) for n in sizes]
            )

        def errors(minibatch: DrawnPoints) -> Tensor:
            rows, drawn = minibatch
            positions = tuple(
                at[numbers] if at.ndim == 2 else at[rows[:, None], numbers]
                for at, numbers in zip(points, drawn, strict=True)
            )
            columns = torch.cat([start + numbers for start, numbers in zip(starts, drawn, strict=True)])
            cells = rows[:, None] * samples.values_per_sample + columns
            predicted = self(samples.u[rows].float(), samples.alpha[rows].float(), positions)
            difference = (predicted - samples.y.take(cells).float()) * weights
            if samples.mask is not None:
                difference = difference * samples.mask.take(cells)
            return difference.norm(dim=1) / samples.norms[rows]

        return ErrorEstimator(draw_points, errors)
