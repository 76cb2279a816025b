"""Running a model in batches, in physical units, at any points."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from multiop.data.align.query import Query
from multiop.devices import checked_device
from multiop.errors import warn
from multiop.models.base import Model
from multiop.models.batch import Outputs, Points
from multiop.surrogate.inference.deforming_mesh import (
    carried_from_own_meshes,
    check_nodes_correspond,
    warn_of_gaps_in_mean_mesh,
)
from multiop.surrogate.inference.extrapolation import Extrapolation
from multiop.surrogate.inference.per_operator import carried_from_own_points, outside_own_domain
from multiop.surrogate.scaling import Scaling
from multiop.surrogate.uncertainty.intervals import ConformalIntervals

VALUES_PER_BATCH = 1_000_000
GPU_BATCHES = 16
# Each batch builds the interpolation weights again, so those batches are larger.
VALUES_PER_INTERPOLATION = 16_000_000
LOWER, UPPER = "_lower", "_upper"

Arrays = Mapping[str, np.ndarray]


def batch_size(model: Model, device: torch.device) -> int:
    return max(1, VALUES_PER_BATCH * (1 if device.type == "cpu" else GPU_BATCHES) // model.values_per_sample())


class Predictor:
    """With a band and its quantile, each output comes with its `_lower` and `_upper`."""

    def __init__(
        self,
        model: Model,
        scaling: Scaling,
        device: str = "cpu",
        interval: tuple[ConformalIntervals, float] | None = None,
    ) -> None:
        self.layout, self.scaling, self.device, self.interval = model.layout, scaling, checked_device(device), interval
        self.model = model if self.device.type == "cpu" else copy.deepcopy(model).to(self.device)
        self.extrapolation = Extrapolation(scaling)
        self.suffixes = ("", LOWER, UPPER) if interval else ("",)
        self.guard: Callable[[Outputs], None] | None = None

    @torch.no_grad()
    def batches(self, given: Arrays, query: Query) -> Iterator[tuple[slice, Arrays]]:
        """Each output at the query's points, for one run of samples after another."""
        layout, count = self.layout, len(next(iter(given.values())))
        is_direct = self.model.mesh_free and (bool(query.values) or layout.geometry.varies)
        answer, step = self._at_any_points if is_direct else self._from_nodes, batch_size(self.model, self.device)
        if query.values and not is_direct:
            points = sum(math.prod(query.sizes(v).values()) + v.size for v in layout.description.outputs)
            step = max(step, VALUES_PER_INTERPOLATION // points // len(self.suffixes))
        if is_direct and layout.description.deforms:
            warn_of_gaps_in_mean_mesh(query)
        for start in range(0, count, step):
            rows = slice(start, min(start + step, count))
            arrays = {name: values[rows] for name, values in given.items()}
            answers = answer(arrays, query)
            for output in layout.description.outputs:
                own = [answers[output.name + suffix] for suffix in self.suffixes]
                if query.values and layout.description.points_differ and layout.description.domains_differ:
                    outside = outside_own_domain(query, output, self.scaling.absent(output.name, arrays).numpy())
                    for values in own:
                        values[outside.reshape(values.shape)] = np.nan
                if self.interval and query.values:
                    # A polynomial may overshoot where the width changes quickly.
                    own[1][...], own[2][...] = np.minimum(own[1], own[2]), np.maximum(own[1], own[2])
            yield rows, answers

    def _scaled(self, arrays: Arrays, points: Points | None = None) -> dict[str, Outputs]:
        """By suffix. Samples with their own `points` come in no more than one batch."""
        model, sides = self.model, self.scaling.given(arrays)
        at = points and tuple(part.to(self.device) for part in points)
        batches = zip(
            *(side.to(self.device, model.dtype).split(batch_size(model, self.device)) for side in sides), strict=True
        )
        scaled = torch.cat([self.extrapolation(model, u, alpha, at) for u, alpha in batches]).cpu()
        (self.guard or _warn_of_overflow)(scaled)
        if self.interval is None:
            return {"": scaled}
        intervals, level = self.interval
        widths = intervals.half_widths(level, *sides, points, scaled)
        return {"": scaled, LOWER: scaled - widths, UPPER: scaled + widths}

    def _at_any_points(self, arrays: Arrays, query: Query) -> Arrays:
        layout, outputs = self.layout, self.layout.description.outputs
        own = None if query.values else self.scaling.points(arrays)
        points = own or tuple(torch.from_numpy(query.points(output)) for output in outputs)
        answers = {}
        for suffix, scaled in self._scaled(arrays, points).items():
            parts = scaled.split([at.shape[-2] for at in points], dim=1)
            for output, part, at in zip(outputs, parts, points, strict=True):
                values = self.scaling.of[output.name].decode(part, at).numpy()
                if own:
                    values = np.where(np.isnan(layout.points(output, arrays)).any(axis=-1), np.nan, values)
                shape = layout.shape_with(output, arrays) if own else query.sizes(output).values()
                answers[output.name + suffix] = values.reshape(len(values), *shape)
        return answers

    def _from_nodes(self, arrays: Arrays, query: Query) -> Arrays:
        layout, outputs = self.layout, self.layout.description.outputs
        meshes = {coord.name: arrays[coord.name] for coord in layout.description.coords if coord.per_sample}
        check_nodes_correspond(layout, meshes)
        absent = {output.name: self.scaling.absent(output.name, arrays) for output in outputs}
        answers = {}
        for suffix, scaled in self._scaled(arrays).items():
            for output, part in zip(outputs, scaled.split([output.size for output in outputs], dim=1), strict=True):
                values = self.scaling.of[output.name].levels(part).masked_fill_(absent[output.name], np.nan).numpy()
                values = values.reshape(len(values), *output.shape)
                if meshes and query.values:
                    values = carried_from_own_meshes(query, output, values, meshes)
                elif query.values and layout.description.points_differ:
                    values = carried_from_own_points(query, output, values, absent[output.name].numpy())
                else:
                    values = query.interpolate(output, values)
                answers[output.name + suffix] = (
                    self.scaling.of[output.name].from_levels(torch.from_numpy(values)).numpy()
                )
        return answers


def _warn_of_overflow(scaled: Tensor) -> None:
    if not scaled.isfinite().all():
        warn("Some predictions overflowed, and are not numbers. Their inputs lie far outside the training range.")
