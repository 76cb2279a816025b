"""Errors relative to how much each output varies between samples, which no unit and no zero changes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from multiop.surrogate.evaluation.relative_l2 import is_complete
from multiop.surrogate.scaling import Scaling, VariableScaling

ROUNDING = 1e-7


@dataclass(frozen=True)
class ChannelSums:
    """One output's sums of squared errors and its counts of points, both as (sample, channel)."""

    squares: np.ndarray
    """The sums of the squared differences in the output's levels."""
    points: np.ndarray

    @classmethod
    def of(cls, scaling: VariableScaling, differences: np.ndarray, known: np.ndarray) -> "ChannelSums":
        """Sum over the `known` entries. Both arrays are (sample, *shape), on any grid."""
        lengths = zip(scaling.variation.shape, differences.shape[1:], strict=True)
        axes = tuple(axis for axis, (channels, n) in enumerate(lengths, start=1) if channels != n)
        has_gaps = not is_complete(known)
        values = np.where(known, differences, 0) if has_gaps else differences
        every_axis = list(range(values.ndim))
        squares = np.einsum(values, every_axis, values, every_axis, [axis for axis in every_axis if axis not in axes])
        points = known.sum(axis=axes) if has_gaps else np.full(squares.shape, values.size // max(squares.size, 1))
        return cls(squares.reshape(len(known), -1), points.reshape(len(known), -1))

    @classmethod
    def concatenated(cls, parts: list["ChannelSums"]) -> "ChannelSums":
        """List the samples of one batch after another."""
        return cls(np.concatenate([part.squares for part in parts]), np.concatenate([part.points for part in parts]))

    def __getitem__(self, rows: np.ndarray) -> "ChannelSums":
        return ChannelSums(self.squares[rows], self.points[rows])


@dataclass(frozen=True)
class VariationErrors:
    """A channel's error is its root mean square error over its variation. A vector counts as one channel."""

    channels: dict[str, np.ndarray]
    """Each output's errors as (sample, channel), with NaN where there is nothing to measure."""
    counted: np.ndarray
    """The same errors side by side, with each vector counted once."""

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def of(
        cls, scaling: Scaling, errors: Mapping[str, ChannelSums], of_mean: Mapping[str, ChannelSums] | None = None
    ) -> "VariationErrors":
        """Divide by the variation in training. Where there was none, the error of the training mean stands in."""
        vectors = scaling.layout.description.vectors
        channels, counted = {}, {}
        for name in errors:
            vector = next((names for names in vectors if name in names), None)
            error = _sum_components(errors, vector) if vector else errors[name]
            variation = scaling.of[name].variation.numpy().ravel()
            variation = variation[:1] if vector else variation
            if len(variation) != error.squares.shape[1]:
                variation = np.zeros(error.squares.shape[1])
            if of_mean is not None and not variation.all():
                sums = _sum_components(of_mean, vector) if vector else of_mean[name]
                spread = np.sqrt(sums.squares.sum(axis=0) / sums.points.sum(axis=0))
                size = np.abs(scaling.of[name].centre.numpy()).max() + variation.max()
                variation = np.where(variation > 0, variation, np.where(spread > ROUNDING * size, spread, 0.0))
            # A prediction that is no number is infinitely wrong, where a missing truth says nothing.
            relative = np.nan_to_num(np.sqrt(error.squares / error.points) / variation, nan=np.inf, posinf=np.inf)
            channels[name] = np.where((error.points > 0) & (variation > 0), relative, np.nan)
            counted[vector or name] = channels[name]
        return cls(channels, np.hstack(list(counted.values())))

    @property
    def by_sample(self) -> np.ndarray:
        """Each sample's error, averaged over the channels."""
        return _mean(self.counted, axis=1)

    @property
    def mean(self) -> float:
        """The error averaged over the samples, and then over the channels."""
        is_measured = ~np.isnan(self.counted).all(axis=0)
        return float(_mean(self.counted[:, is_measured], axis=0).mean()) if is_measured.any() else 0.0

    @property
    def by_channel(self) -> dict[str, np.ndarray]:
        """The errors of each output's channels, averaged over the samples."""
        return {name: _mean(errors, axis=0) for name, errors in self.channels.items()}

    @property
    def by_output(self) -> dict[str, float]:
        """The error of each output's worst channel, which an average would hide."""
        return {name: float(errors.max()) for name, errors in self.by_channel.items()}


def _sum_components(sums: Mapping[str, ChannelSums], names: tuple[str, ...]) -> ChannelSums:
    squares = sum(sums[name].squares.sum(axis=1, keepdims=True) for name in names)
    points = sum(sums[name].points.sum(axis=1, keepdims=True) for name in names)
    return ChannelSums(np.asarray(squares), np.asarray(points))


def _mean(errors: np.ndarray, axis: int) -> np.ndarray:
    """Average the errors that were measured, and give 0 where none was."""
    return np.nansum(errors, axis=axis) / np.maximum((~np.isnan(errors)).sum(axis=axis), 1)
