"""The errors on the validation samples. Every choice is made by the error on each output's variation."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from multiop.models.base import Model
from multiop.models.batch import Outputs, Samples
from multiop.surrogate.evaluation.summary import mean_relative
from multiop.surrogate.evaluation.variation import ChannelSums, VariationErrors
from multiop.surrogate.inference.predictor import batch_size
from multiop.surrogate.scaling import VALUES_PER_CHUNK, Scaling

# Training is watched on at most this many output values, so that watching costs little.
WATCHED_VALUES = 300_000
FEWEST_WATCHED = 16


@torch.no_grad()
def predicted(model: Model, samples: Samples) -> Outputs:
    """Scaled, and on the CPU."""
    step = batch_size(model, samples.y.device)
    batches = (samples[start : start + step] for start in range(0, len(samples), step))
    return torch.cat([model(b.u.to(model.dtype), b.alpha.to(model.dtype), b.points).cpu() for b in batches])


@dataclass(frozen=True)
class Errors:
    """All that is reported of some predictions."""

    relative_l2: float
    variation: VariationErrors


class Validation:
    """Scores predictions for the first of its samples.

    A fit that goes on from a checkpoint of format version 1 `decides_by_relative_l2`, as the errors stored there did.
    """

    def __init__(self, samples: Samples, scaling: Scaling, *, decides_by_relative_l2: bool = False) -> None:
        self.samples, self.scaling, self._on_cpu = samples, scaling, samples.to(torch.device("cpu"))
        self.watched = min(len(samples), max(FEWEST_WATCHED, WATCHED_VALUES // samples.y.shape[1]))
        self.decides_by_relative_l2 = decides_by_relative_l2
        self._sizes = scaling.output_sizes(samples.points)

    def of_samples(self, samples: Samples) -> "Validation":
        """The same measures on other samples."""
        return Validation(samples, self.scaling, decides_by_relative_l2=self.decides_by_relative_l2)

    def predictions(self, model: Model) -> Outputs:
        return predicted(model, self.samples)

    def quick(self, model: Model) -> float:
        return self.error(predicted(model, self.samples[: self.watched]))

    def training_mean(self) -> Outputs:
        scaled = torch.cat([of.scaled_mean(size) for of, size in zip(self.scaling.outputs, self._sizes, strict=True)])
        return scaled.expand(len(self.samples), -1)

    def error(self, predictions: Outputs) -> float:
        """The figure that choices are made by."""
        error = self.relative_l2(predictions) if self.decides_by_relative_l2 else self.variation(predictions).mean
        return error if math.isfinite(error) else math.inf

    def errors(self, predictions: Outputs) -> Errors:
        return Errors(self.relative_l2(predictions), self.variation(predictions))

    def variation(self, predictions: Outputs) -> VariationErrors:
        sums: dict[str, list[ChannelSums]] = {of.variable.name: [] for of in self.scaling.outputs}
        for chunk in self._chunks(predictions):
            for of, (found, true, known) in zip(self.scaling.outputs, chunk, strict=True):
                shape = (len(true), *of.shape_of(true.shape[1]))
                differences = (found.double() - true) * of.per_entry(of.scale, true.shape[1])
                own = ChannelSums.of(of, differences.numpy().reshape(shape), known.numpy().reshape(shape))
                sums[of.variable.name].append(own)
        return VariationErrors.of(self.scaling, {name: ChannelSums.concatenated(own) for name, own in sums.items()})

    def relative_l2(self, predictions: Outputs) -> float:
        squares = []
        for chunk in self._chunks(predictions):
            total = torch.zeros(1, dtype=torch.float64)
            for of, (found, true, known) in zip(self.scaling.outputs, chunk, strict=True):
                physical = of.decode(true)
                total = total + torch.stack([of.decode(found) - physical, physical]).where(known, 0).square().sum(dim=2)
            squares.append(total.numpy())
        return mean_relative(*np.concatenate(squares, axis=1))

    def _chunks(self, predictions: Outputs) -> list[list[tuple[Outputs, Outputs, torch.Tensor]]]:
        """Views of a few samples at a time: each output's predictions, its truth, and where that is known."""
        step, count = math.ceil(VALUES_PER_CHUNK / predictions.shape[1]), len(predictions)
        sizes, samples = self._sizes, self._on_cpu[:count]
        known = torch.tensor(True).expand_as(samples.y) if samples.mask is None else samples.mask
        return [
            list(zip(*(whole[start : start + step].split(sizes, dim=1) for whole in (predictions, samples.y, known))))  # noqa: B905
            for start in range(0, count, step)
        ]
