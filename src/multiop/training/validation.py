"""The errors on the validation samples. Every choice is made by the error on each output's variation."""

import functools
import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from multiop.data.schema.description import Variable
from multiop.models.base import Model
from multiop.models.batch import AddUp, Batch, OutputValues, bytes_of
from multiop.surrogate.evaluation.summary import mean_relative
from multiop.surrogate.evaluation.variation import ChannelSums, VariationErrors
from multiop.surrogate.inference.predictor import batch_size
from multiop.surrogate.scaling import VALUES_PER_CHUNK, Scaling

# Training is watched on at most this many output values, so that watching costs little.
WATCHED_VALUES = 300_000
FEWEST_WATCHED = 16

BatchForm = TypeVar("BatchForm", bound=Batch)


@torch.no_grad()
def predicted(model: Model, samples: Batch) -> Tensor:
    """Return the model's scaled predictions for the samples, on the CPU."""
    most_bytes = bytes_of(samples, batch_size(model, samples.device))
    return torch.cat([model.predict(chunk).cpu() for chunk in samples.chunks(most_bytes)])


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
        self.watched = min(len(samples), max(FEWEST_WATCHED, WATCHED_VALUES // samples.values_per_sample))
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
        return self.error(predicted(model, self.samples[: self.watched]))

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
        differences = (values.predicted.double() - values.true) * scaling.per_entry(scaling.scale, width)
        sums = ChannelSums.of(scaling, differences.numpy().reshape(shape), values.known.numpy().reshape(shape))
        return np.stack([sums.squares, sums.points], axis=1)

    def _physical_squares(self, output: Variable, values: OutputValues) -> np.ndarray:
        """Return the squared norms of the error and of the truth, as (sample, 2)."""
        scaling = self.scaling.of[output.name]
        true = scaling.decode(values.true)
        error_and_truth = torch.stack([scaling.decode(values.predicted) - true, true])
        return error_and_truth.where(values.known, 0).square().sum(dim=2).numpy().T
