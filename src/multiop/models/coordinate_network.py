"""Training a plain module of (u, α, x) as a model."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout
from multiop.models.base import BatchErrors, Draw, Network, Proposal, TrainConfig
from multiop.models.batch import Inputs, Outputs, Params, Points, Samples
from multiop.models.draws import row_draw
from multiop.models.published.modules.separable import Coordinates

SHARED_POINTS_PER_BATCH = 256
OWN_POINTS_PER_BATCH = 1024
SAMPLES_FOR_LEVELS = 1024
# A user's module may hold a value for every sample, point and neuron.
UNKNOWN_WIDTH = 64


class Frame(nn.Module):
    """Maps an output's coordinates to [−1, 1], and values of size 1 to that output's mean and spread."""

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
        if self.periods:
            lowest, highest = points.flatten(0, -2).aminmax(dim=0)
            extents = [p or float(extent) or 1.0 for p, extent in zip(self.periods, highest - lowest, strict=True)]
            self.centre.copy_((lowest + highest) / 2)
            self.radius.copy_(torch.tensor(extents, dtype=torch.float64) / 2)

    def forward(self, points: Tensor) -> Coordinates:
        unit = (points - self.centre) / self.radius
        return torch.where(self.periodic & (unit.abs() > 1), (unit + 1) % 2 - 1, unit).to(self.levels.dtype)


class CoordinateNetwork(Network):
    """One module for each output, which gives its values at any points."""

    mesh_free = True

    def __init__(self, layout: Layout, settings: Any, modules: list[nn.Module], *, levels: int = 1) -> None:
        """With several `levels`, α is a one-hot row that picks one."""
        super().__init__(layout, settings)
        self.operators = nn.ModuleList(modules)
        self.frames = nn.ModuleList(Frame(layout.periods(output), levels) for output in layout.description.outputs)

    @classmethod
    def proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        return []

    @property
    def parts(self) -> list[tuple[Variable, nn.Module, Frame]]:
        frames = [frame for frame in self.frames if isinstance(frame, Frame)]
        return list(zip(self.layout.description.outputs, self.operators, frames, strict=True))

    def adopt_frames(self, samples: Samples, gain: float = 1.0) -> None:
        sizes = [output.size for output in self.layout.description.outputs]
        for index, ((_, _, frame), points) in enumerate(zip(self.parts, self._points(samples.points), strict=True)):
            frame.init_from(points)
            for number, level in enumerate(frame.levels):
                rows = samples.alpha[:, number] > 0 if len(frame.levels) > 1 else torch.ones(len(samples))
                some = samples[rows.nonzero()[:SAMPLES_FOR_LEVELS, 0]]
                values = some.y.split(sizes, dim=1)[index]
                values = values if some.mask is None else values[some.mask.split(sizes, dim=1)[index]]
                if values.numel():
                    level.copy_(torch.stack([values.mean(), gain * values.std(correction=0)]))

    def recipe(self, sample_count: int) -> TrainConfig:
        is_ragged, is_small = self.layout.geometry.varies, sample_count < 4096
        most = (32 if is_ragged else 128) if is_small else (64 if is_ragged else 512)
        return TrainConfig(5e-3 if is_small else 1e-2, min(most, 2 * sample_count), weight_decay=0.03 * is_small)

    def values_per_point(self) -> int:
        return UNKNOWN_WIDTH

    def values_per_sample(self) -> int:
        return super().values_per_sample() * self.values_per_point()

    def _points(self, points: Points | None) -> Points:
        device, outputs = self.parts[0][2].centre.device, self.layout.description.outputs
        return points or tuple(torch.from_numpy(self.layout.points(output)).to(device) for output in outputs)

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        outputs = []
        for (_, operator, frame), at in zip(self.parts, self._points(points), strict=True):
            levels = frame.levels if len(frame.levels) == 1 else alpha @ frame.levels
            outputs.append(torch.addcmul(levels[:, :1], levels[:, 1:], operator(u, alpha, frame(at))))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)

    def batch_errors(self, samples: Samples, recipe: TrainConfig) -> BatchErrors:
        points, draw_rows = self._points(samples.points), row_draw(samples, recipe)
        sizes = [at.shape[-2] for at in points]
        most = recipe.points_per_batch or (
            max(8, OWN_POINTS_PER_BATCH // recipe.batch_size)
            if self.layout.geometry.varies
            else SHARED_POINTS_PER_BATCH
        )

        def at_all_points(draw: Draw) -> Tensor:
            batch = samples[draw_rows(draw)]
            return batch.errors(self(batch.u.float(), batch.alpha.float(), batch.points or points))

        if max(sizes) <= most:
            return at_all_points
        starts = np.cumsum([0, *sizes[:-1]]).tolist()
        # Each drawn point stands for this many, so that the error estimates the whole.
        weights = torch.cat([torch.full((min(n, most),), math.sqrt(n / min(n, most))) for n in sizes])
        weights = weights.to(samples.y.device)

        def at_some_points(draw: Draw) -> Tensor:
            rows = draw_rows(draw)
            drawn = [draw(n, most) if n > most else torch.arange(n, device=rows.device) for n in sizes]
            at = tuple(p[i] if p.ndim == 2 else p[rows[:, None], i] for p, i in zip(points, drawn, strict=True))
            columns = torch.cat([start + i for start, i in zip(starts, drawn, strict=True)])
            cells = rows[:, None] * samples.y.shape[1] + columns
            predicted = self(samples.u[rows].float(), samples.alpha[rows].float(), at)
            difference = (predicted - samples.y.take(cells).float()) * weights
            if samples.mask is not None:
                difference = difference * samples.mask.take(cells)
            return difference.norm(dim=1) / samples.norms[rows]

        return at_some_points
