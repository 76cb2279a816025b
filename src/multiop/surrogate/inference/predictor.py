"""Running a model on NumPy arrays in batches, with intervals and warnings."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from multiop.data.align.query import Query
from multiop.data.schema.description import Variable
from multiop.devices import checked_device
from multiop.errors import warn
from multiop.models.base import Model
from multiop.models.batch import Outputs, Points
from multiop.models.coordinate_network import CoordinateNetwork
from multiop.surrogate.inference import deforming_mesh, per_operator
from multiop.surrogate.inference.physical import PhysicalModel, positions_of
from multiop.surrogate.inference.points import Coordinate, OutputPoints, place_points, sample_meshes
from multiop.surrogate.scaling import Scaling
from multiop.surrogate.uncertainty.intervals import ConformalIntervals

VALUES_PER_BATCH = 1_000_000
GPU_BATCHES = 16
# Each batch builds the interpolation weights again, so those batches are larger.
VALUES_PER_INTERPOLATION = 16_000_000
# So does each batch run a trunk at all the points that its samples share, a part of them at a time.
SAMPLES_PER_TRUNK, VALUES_AT_SHARED_POINTS = 32, 16_000_000
LOWER, UPPER = "_lower", "_upper"

Arrays = Mapping[str, np.ndarray]


def batch_size(model: Model, device: torch.device) -> int:
    """Return how many samples the model should be run on at once, to bound its memory."""
    # Every batch reads all of a model's bases, so a batch may grow with them.
    stored = sum(buffer.numel() for buffer in model.buffers())
    values = int(np.clip(stored // 4, VALUES_PER_BATCH, 4 * VALUES_PER_BATCH))
    count = (values if device.type == "cpu" else VALUES_PER_BATCH * GPU_BATCHES) // model.values_per_sample()
    if isinstance(model, CoordinateNetwork) and not model.layout.geometry.varies:
        width = sum(variable.size for variable in model.layout.description.variables if variable.per_sample)
        count = max(count, min(SAMPLES_PER_TRUNK, VALUES_AT_SHARED_POINTS // width))
    return max(1, count)


class Predictor:
    """Runs a `PhysicalModel` without gradients. The model is on `device`, and the scaling stays on the CPU.

    With `interval`, which is the intervals and their quantile, each output comes with its `_lower` and `_upper`.
    """

    def __init__(
        self,
        model: Model,
        scaling: Scaling,
        device: str = "cpu",
        interval: tuple[ConformalIntervals, float] | None = None,
    ) -> None:
        self.device = checked_device(device)
        self.model = model if self.device.type == "cpu" else copy.deepcopy(model).to(self.device)
        self.layout = model.layout
        self.scaling = scaling
        self.physical = PhysicalModel(self.model, scaling)
        self.interval = interval
        self.suffixes = ("", LOWER, UPPER) if interval else ("",)
        self.check_scaled: Callable[[Outputs], None] = _warn_of_overflow

    @torch.no_grad()
    def batches(self, given: Arrays, query: Query) -> Iterator[tuple[slice, Arrays]]:
        """Yield the rows of one batch of samples after another, with their outputs at the query's points."""
        count = len(next(iter(given.values())))
        needs_points = self.physical.needs_points(has_query=bool(query.values))
        step = batch_size(self.model, self.device)
        if query.values and not needs_points:
            values = sum(math.prod(query.sizes(v).values()) + v.size for v in self.layout.description.outputs)
            step = max(step, VALUES_PER_INTERPOLATION // values // len(self.suffixes))
        if needs_points:
            step = min(step, self._samples_at_points(given, query))
        if needs_points and self.layout.description.deforms:
            deforming_mesh.warn_of_gaps_in_mean_mesh(query)
        points_vary = any(name not in query.values for name in self._meshes(given))
        points = None
        for start in range(0, count, step):
            rows = slice(start, min(start + step, count))
            arrays = {name: values[rows] for name, values in given.items()}
            if not needs_points:
                deforming_mesh.check_nodes_correspond(self.layout, self._meshes(arrays))
            elif points is None or points_vary:
                points = [self._points(output, arrays, query) for output in self.layout.description.outputs]
                if points_vary:
                    points = [at.with_padding_filled() for at in points]
            yield rows, self._predict(arrays, query, points)

    def _samples_at_points(self, given: Arrays, query: Query) -> int:
        """Return how many samples to predict at once at the asked points, which may far outnumber training's."""
        first = {name: values[:1] for name, values in given.items()}
        positions = [self._points(output, first, query).positions for output in self.layout.description.outputs]
        if self.layout.geometry.varies:
            return max(1, VALUES_PER_BATCH // max(1, sum(at.shape[-2] * (at.shape[-1] + 1) for at in positions)))
        return max(1, VALUES_AT_SHARED_POINTS // len(self.suffixes) // max(1, sum(at.shape[-2] for at in positions)))

    def _meshes(self, arrays: Arrays) -> Arrays:
        coords = self.layout.description.coords
        return {coord.name: arrays[coord.name] for coord in coords if coord.per_sample and coord.name in arrays}

    def _points(self, output: Variable, arrays: Arrays, query: Query) -> OutputPoints:
        """Place an output's points: the query's where it has any, then the samples', and then those of training."""
        coordinates = sample_meshes(self.layout, arrays)
        new_dims = query.replaced_dims(output)
        for dim in self.layout.plain_dims(output):
            if dim in query.values:
                coordinates[dim] = Coordinate(query.values[dim][:, None], (new_dims[dim],))
        for coord in self.layout.mesh_of(output):
            if coord.name in query.values:
                new_dim = new_dims[self.layout.mesh_dims(output)[0]]
                coordinates[coord.name] = Coordinate(query.values[coord.name], (new_dim,))
        return place_points(self.layout, output, tuple(query.sizes(output)), coordinates, torch.device("cpu"))

    def _predict(self, arrays: Arrays, query: Query, points: list[OutputPoints] | None) -> Arrays:
        interpolate = partial(self._interpolate, query, arrays) if query.values else None
        answers: dict[str, np.ndarray] = {}
        for suffix, scaled in self._scaled_by_suffix(arrays, positions_of(points)).items():
            outputs = self.physical.physical_outputs(scaled, arrays, points, interpolate, torch.float64)
            answers |= {name + suffix: values.numpy() for name, values in outputs.items()}
        if query.values:
            self._mask_outside_domains(answers, arrays, query)
            self._order_bounds(answers)
        return answers

    def _scaled_by_suffix(self, arrays: Arrays, positions: Points | None) -> dict[str, Outputs]:
        """Return the scaled prediction, and the ends of its interval if one is wanted."""
        u, alpha = self.scaling.given(arrays)
        on_device = None if positions is None else tuple(part.to(self.device) for part in positions)
        # Only a batch that will be interpolated is split here, and that has no positions.
        step = batch_size(self.model, self.device)
        us, alphas = (side.to(self.device, self.model.dtype).split(step) for side in (u, alpha))
        parts = (self.physical.scaled_outputs(*sides, on_device) for sides in zip(us, alphas, strict=True))
        scaled = (next(parts) if len(us) == 1 else torch.cat(list(parts))).cpu()
        self.check_scaled(scaled)
        if self.interval is None:
            return {"": scaled}
        intervals, level = self.interval
        widths = intervals.half_widths(level, u, alpha, positions, scaled)
        return {"": scaled, LOWER: scaled - widths, UPPER: scaled + widths}

    def _interpolate(self, query: Query, arrays: Arrays, output: Variable, levels: Tensor) -> Tensor:
        # This is the one step that exists twice. Here the weights are sparse matrices, applied one axis at a time,
        # so a fine grid costs little. `interpolate_differentiably` gathers the whole stencil of every point instead,
        # which takes far more memory but has derivatives in the points. Both get their stencils from `data.geometry`.
        if meshes := self._meshes(arrays):
            values = deforming_mesh.interpolate_from_sample_meshes(query, output, levels.numpy(), meshes)
        elif self.layout.description.points_differ:
            absent = self.scaling.absent(output.name, arrays).numpy()
            values = per_operator.interpolate_from_operator_points(query, output, levels.numpy(), absent)
        else:
            values = query.interpolate(output, levels.numpy())
        return torch.from_numpy(values)

    def _mask_outside_domains(self, answers: Arrays, arrays: Arrays, query: Query) -> None:
        """Set to NaN the answers at points outside the domain of each sample's operator."""
        description = self.layout.description
        if not (description.points_differ and description.domains_differ):
            return
        for output in description.outputs:
            absent = self.scaling.absent(output.name, arrays).numpy()
            is_outside = per_operator.outside_operator_domain(query, output, absent)
            for suffix in self.suffixes:
                values = answers[output.name + suffix]
                values[is_outside.reshape(values.shape)] = np.nan

    def _order_bounds(self, answers: Arrays) -> None:
        """Swap the ends of an interval where they cross, as polynomials may where the width changes quickly."""
        if self.interval is None:
            return
        for output in self.layout.description.outputs:
            lower, upper = answers[output.name + LOWER], answers[output.name + UPPER]
            lower[...], upper[...] = np.minimum(lower, upper), np.maximum(lower, upper)


def _warn_of_overflow(scaled: Tensor) -> None:
    # A sum is the quickest way to see that all are numbers.
    if not scaled.sum().isfinite() and not scaled.isfinite().all():
        warn("Some predictions overflowed, and are not numbers. Their inputs lie far outside the training range.")
