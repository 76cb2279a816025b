"""Summing the errors of predictions, and those of the training mean, one batch of samples at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from multiop.data.align.resample import Matched
from multiop.errors import warn
from multiop.surrogate.evaluation.relative_l2 import RelativeL2
from multiop.surrogate.evaluation.variation import ChannelSums, VariationErrors
from multiop.surrogate.inference.predictor import Arrays
from multiop.surrogate.scaling import Scaling, VariableScaling


@dataclass(frozen=True)
class OutputSums:
    """The sums of one output for each sample, for the model and for the training mean."""

    l2: RelativeL2
    l2_of_mean: RelativeL2
    channels: ChannelSums
    channels_of_mean: ChannelSums
    largest_errors: np.ndarray
    points: np.ndarray
    """The number of values that were scored."""

    @classmethod
    def of(
        cls, scaling: VariableScaling, predicted: np.ndarray, mean: np.ndarray, true: np.ndarray, known: np.ndarray
    ) -> "OutputSums":
        """Sum over one batch. `known` has the output's shape after a sample axis, and the others are flattened."""
        true_levels = _levels(scaling, true)
        is_known = known.reshape(true.shape)

        def channel_sums(values: np.ndarray) -> ChannelSums:
            return ChannelSums.of(scaling, (_levels(scaling, values) - true_levels).reshape(known.shape), known)

        return cls(
            RelativeL2.of(predicted, true, is_known),
            RelativeL2.of(mean, true, is_known),
            channel_sums(predicted),
            channel_sums(mean),
            np.abs(predicted - true).max(axis=1, where=is_known, initial=0),
            is_known.sum(axis=1),
        )

    @classmethod
    def join_batches(cls, batches: list["OutputSums"]) -> "OutputSums":
        """List the samples of one batch after another."""
        return cls(
            RelativeL2.join_batches(batch.l2 for batch in batches),
            RelativeL2.join_batches(batch.l2_of_mean for batch in batches),
            ChannelSums.concatenated([batch.channels for batch in batches]),
            ChannelSums.concatenated([batch.channels_of_mean for batch in batches]),
            np.concatenate([batch.largest_errors for batch in batches]),
            np.concatenate([batch.points for batch in batches]),
        )


@dataclass(frozen=True)
class Sums:
    """Everything that the errors of an evaluation are computed from."""

    outputs: dict[str, OutputSums]
    variation: VariationErrors
    variation_of_mean: VariationErrors

    @property
    def l2(self) -> RelativeL2:
        """The model's error, with all points and outputs of a sample in one vector."""
        return RelativeL2.join_outputs(output.l2 for output in self.outputs.values())

    @property
    def l2_of_mean(self) -> RelativeL2:
        """The same error of the training mean."""
        return RelativeL2.join_outputs(output.l2_of_mean for output in self.outputs.values())


def sum_errors(scaling: Scaling, predictions: Iterator[tuple[Matched, slice, Arrays]]) -> Sums:
    """Compare consecutive batches of predictions, each for some rows of a part of the data, with the outputs there."""
    batches: dict[str, list[OutputSums]] = {of.variable.name: [] for of in scaling.outputs}
    unscored = 0
    for matched, rows, answers in predictions:
        if rows.start == 0:
            means = {of.variable.name: _training_mean(matched, of).reshape(1, -1) for of in scaling.outputs}
        for name, answer in answers.items():
            stored = matched.data.dataset[name].values[rows]
            predicted = answer.reshape(len(answer), -1)
            true = stored.reshape(predicted.shape).astype(np.float64)
            # The mean is NaN only at points that were masked throughout training.
            known = ~np.isnan(true + means[name])
            if scaling.layout.description.points_differ:
                known &= ~np.isnan(predicted)
            unscored += int((~np.isnan(true) & ~known).sum())
            sums = OutputSums.of(scaling.of[name], predicted, means[name], true, known.reshape(stored.shape))
            batches[name].append(sums)
    if unscored:
        warn(f"{unscored:,} values are not scored, and not predicted: those points were masked throughout training.")
    outputs = {name: OutputSums.join_batches(parts) for name, parts in batches.items()}
    of_model = {name: sums.channels for name, sums in outputs.items()}
    of_mean = {name: sums.channels_of_mean for name, sums in outputs.items()}
    return Sums(outputs, VariationErrors.of(scaling, of_model, of_mean), VariationErrors.of(scaling, of_mean, of_mean))


def _training_mean(matched: Matched, scaling: VariableScaling) -> np.ndarray:
    """Return the training mean of an output at the points of `matched`, or as one number for all of them."""
    output, mean = scaling.variable, scaling.mean.numpy()
    if not scaling.layout.geometry.varies:
        return matched.query.interpolate(output, mean.reshape(1, *output.shape))
    size = matched.data.dataset[output.name][0].size
    if mean.size == size:
        return mean
    has_channels = scaling.centre.numel() > 1
    return scaling.decode(torch.zeros(size)).numpy() if has_channels else np.nanmean(mean, keepdims=True)


def _levels(scaling: VariableScaling, values: np.ndarray) -> np.ndarray:
    """On a log scale that has never seen a zero, one counts as a decade below the least value in training."""
    if scaling.log_scale is None:
        return values
    floor = np.nanmin(scaling.lowest.numpy()) / 10
    return scaling.to_levels(torch.from_numpy(np.where(values <= 0, floor, values).astype(np.float64))).numpy()
