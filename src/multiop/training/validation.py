"""The errors on the validation samples. Every choice is made by the error on each output's variation."""

import functools
import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from multiop.data.schema.description import Variable
from multiop.memory import release_freed_memory
from multiop.models.base import Model
from multiop.models.batch import AddUp, Batch, OutputValues, Samples, bytes_of, require_dense
from multiop.surrogate.evaluation.relative_l2 import RelativeL2
from multiop.surrogate.evaluation.summary import mean_relative
from multiop.surrogate.evaluation.variation import ChannelSums, VariationErrors
from multiop.surrogate.inference.predictor import batch_size
from multiop.surrogate.scaling import VALUES_PER_CHUNK, Scaling
from multiop.training.dataset.thinning import at_some_points

# Training is watched on at most this many output values, so that watching costs little.
WATCHED_VALUES = 300_000
# It is watched on this many samples even so, or on down to a quarter of them if they have more values than this.
FEWEST_WATCHED, MOST_WATCHED_VALUES = 16, 2_000_000
# A model that computes every point by itself is watched at this many points of each sample.
WATCHED_POINTS = WATCHED_VALUES // FEWEST_WATCHED
# More predictions than this are held in the precision of the samples.
MOST_FLOAT64_VALUES = 2_000_000

BatchForm = TypeVar("BatchForm", bound=Batch)


@torch.no_grad()
def predicted(model: Model, samples: Batch) -> Tensor:
    """Return the model's scaled predictions for the samples, on the CPU."""
    most_bytes = bytes_of(samples, batch_size(model, samples.device))
    chunks = (model.predict(chunk) for chunk in samples.chunks(most_bytes))
    if not isinstance(samples, Samples) or samples.y.numel() <= MOST_FLOAT64_VALUES:
        return torch.cat([chunk.cpu() for chunk in chunks])
    release_freed_memory()
    whole = torch.empty_like(samples.y, device="cpu")
    start = 0
    for chunk in chunks:
        whole[start : start + len(chunk)] = chunk
        start += len(chunk)
    return whole


@dataclass(frozen=True)
class Errors:
    """The two errors that are reported of some predictions."""

    relative_l2: float
    variation: VariationErrors


class Validation(Generic[BatchForm]):
    """Scores scaled predictions for its samples, or for the first few of them.

    A fit that goes on from a checkpoint of format version 1 `decides_by_relative_l2`, as the errors stored there did.
    """

    def __init__(self, samples: BatchForm, scaling: Scaling, *, decides_by_relative_l2: bool = False) -> None:
        self.samples = samples
        self.scaling = scaling
        self.decides_by_relative_l2 = decides_by_relative_l2
        fewest = int(np.clip(MOST_WATCHED_VALUES // samples.values_per_sample, FEWEST_WATCHED // 4, FEWEST_WATCHED))
        self.watched = min(len(samples), max(fewest, WATCHED_VALUES // samples.values_per_sample))
        """The number of samples that `quick` scores."""
        self._outputs = scaling.layout.description.outputs
        self._on_cpu = samples.to(torch.device("cpu"))

    def of_samples(self, samples: BatchForm) -> "Validation[BatchForm]":
        """Return the same measures on other samples."""
        return Validation(samples, self.scaling, decides_by_relative_l2=self.decides_by_relative_l2)

    def predictions(self, model: Model) -> Tensor:
        """Predict all the samples."""
        return predicted(model, self.samples)

    def quick(self, model: Model) -> float:
        """Return the model's `error` on the first `watched` samples, which is cheap enough during training."""
        if not self._is_watched_at_some_points(model):
            return self.error(predicted(model, self.samples[: self.watched]))
        samples, points = self._watched_points
        squares = (predicted(model, samples) - samples.y.cpu()).double().square()
        parts = (whole.split(list(map(len, points)), dim=1) for whole in (squares, samples.known().cpu()))
        sums = {
            output.name: self._channel_sums_at(output, width, numbers.cpu(), *values)
            for output, width, numbers, *values in zip(self._outputs, self._widths, points, *parts, strict=True)
        }
        error = VariationErrors.of(self.scaling, sums).mean
        return error if math.isfinite(error) else math.inf

    def checks_per_pass(self, model: Model) -> float:
        """Return how many calls of `quick` take about as long as the model's `predictions` do."""
        thinning = self.samples.values_per_sample / WATCHED_POINTS if self._is_watched_at_some_points(model) else 1
        return thinning * len(self.samples) / self.watched

    def _is_watched_at_some_points(self, model: Model) -> bool:
        is_wide = isinstance(self.samples, Samples) and self.samples.values_per_sample > WATCHED_POINTS
        return model.mesh_free and is_wide and not self.decides_by_relative_l2

    @functools.cached_property
    def _watched_points(self) -> tuple[Samples, list[Tensor]]:
        return at_some_points(require_dense(self.samples[: self.watched]), self.scaling.layout, WATCHED_POINTS)

    @property
    def _widths(self) -> list[int]:
        return require_dense(self.samples).output_sizes(self._outputs)

    def _channel_sums_at(
        self, output: Variable, width: int, numbers: Tensor, squares: Tensor, known: Tensor
    ) -> ChannelSums:
        """Sum the squared scaled errors at those of an output's `width` points that have these numbers."""
        scaling = self.scaling.of[output.name]
        count = scaling.variation.numel()
        channel, scale = (
            scaling.per_entry(figures, width).expand(width)[numbers]
            for figures in (torch.arange(count).reshape(scaling.variation.shape), scaling.scale)
        )
        summands = squares.where(known, 0) * scale.square(), known.double()
        return ChannelSums(
            *(part.new_zeros(len(part), count).index_add_(1, channel, part).numpy() for part in summands)
        )

    def training_mean(self) -> Tensor:
        """Return the predictions of the baseline that always answers with the mean of the training outputs."""
        return self._on_cpu.constant_predictions(
            self._outputs, lambda output, size: self.scaling.of[output.name].scaled_mean(size)
        )

    def error(self, predictions: Tensor) -> float:
        """Return the figure that choices are made by. It is infinite where it would not be a number."""
        error = self.relative_l2(predictions) if self.decides_by_relative_l2 else self.variation(predictions).mean
        return error if math.isfinite(error) else math.inf

    def errors(self, predictions: Tensor) -> Errors:
        """Return both errors, for the record of the training."""
        return Errors(self.relative_l2(predictions), self.variation(predictions))

    def variation(self, predictions: Tensor) -> VariationErrors:
        """Return the error of each sample and channel, relative to that channel's variation."""
        by_output = zip(self._outputs, self._sums(predictions, self._channel_sums), strict=True)
        sums = {output.name: ChannelSums(both[:, 0], both[:, 1]) for output, both in by_output}
        return VariationErrors.of(self.scaling, sums)

    def relative_l2(self, predictions: Tensor) -> float:
        """Return the mean over the samples of the relative L2 error of all outputs together, in physical units."""
        squares = functools.reduce(np.add, self._sums(predictions, self._physical_squares))
        return mean_relative(squares[:, 0], squares[:, 1])

    def _sums(self, predictions: Tensor, add_up: AddUp) -> list[np.ndarray]:
        samples_per_chunk = math.ceil(VALUES_PER_CHUNK / self.samples.values_per_sample)
        return self._on_cpu.sums(predictions, self._outputs, add_up, bytes_of(self.samples, samples_per_chunk))

    def _channel_sums(self, output: Variable, values: OutputValues) -> np.ndarray:
        """Return the squared errors and the numbers of known points, as (sample, 2, channel)."""
        scaling = self.scaling.of[output.name]
        count, width = values.true.shape
        shape = (count, *scaling.shape_of(width))
        differences = (values.predicted - values.true).double().mul_(scaling.per_entry(scaling.scale, width))
        sums = ChannelSums.of(scaling, differences.numpy().reshape(shape), values.known.numpy().reshape(shape))
        return np.stack([sums.squares, sums.points], axis=1)

    def _physical_squares(self, output: Variable, values: OutputValues) -> np.ndarray:
        """Return the squared norms of the error and of the truth, as (sample, 2)."""
        scaling = self.scaling.of[output.name]
        true = scaling.decode(values.true)
        sums = RelativeL2.of(scaling.decode(values.predicted).numpy(), true.numpy(), values.known.numpy())
        return np.stack([sums.squared_errors, sums.squared_norms], axis=1)
