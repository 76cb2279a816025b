"""The mean and variance of every entry over some samples, from which all statistics of channels follow."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

VALUES_PER_CHUNK = 250_000

Convert = Callable[[np.ndarray], Tensor]
"""Turns some samples into a new float64 tensor of (sample, entry), with NaN at the gaps."""


@dataclass(frozen=True)
class Moments:
    """Each tensor has the variable's shape. The mean and the variance are 0 where the count is."""

    counts: Tensor
    means: Tensor
    variances: Tensor

    @classmethod
    def of(cls, values: np.ndarray, convert: Convert) -> Self:
        """Measure (sample, *shape) values a few samples at a time, so that no whole copy of them is made."""
        counts, means = counts_and_means(values, convert)
        has_gaps = bool((counts < len(values)).any())
        squares = torch.zeros_like(means)
        for chunk in _chunks(values, convert):
            chunk.sub_(means).square_()
            squares += _sum_of_rows(chunk.nan_to_num_(posinf=math.inf) if has_gaps else chunk)
        return cls(*(part.reshape(values.shape[1:]) for part in (counts, means, squares / counts.clamp_min(1))))

    def average(self, figures: Tensor, kept_axes: tuple[int, ...]) -> Tensor:
        """Average a figure of each entry over its known values, and over all axes but those kept."""
        axes = [axis for axis in range(self.counts.ndim) if axis not in kept_axes]
        totals, counts = figures * self.counts, self.counts
        if axes:
            totals, counts = totals.sum(dim=axes, keepdim=True), counts.sum(dim=axes, keepdim=True)
        return (totals / counts).nan_to_num()

    def centres(self, kept_axes: tuple[int, ...]) -> Tensor:
        """Return the mean of the values at each place along the kept axes."""
        return self.average(self.means, kept_axes)

    def distances(self, centres: Tensor | float, kept_axes: tuple[int, ...]) -> Tensor:
        """Return the root mean square distance of the values from a centre, at each place along the kept axes."""
        return self.average((self.means - centres).square_().add_(self.variances), kept_axes).sqrt()


def counts_and_means(values: np.ndarray, convert: Convert) -> tuple[Tensor, Tensor]:
    """Return the number of known values of each entry, and their mean."""
    totals = torch.zeros(values[0].size, dtype=torch.float64)
    counts = torch.full_like(totals, len(values))
    for chunk in _chunks(values, convert):
        if chunk.sum().isnan():
            is_missing = chunk.isnan()
            counts -= is_missing.sum(dim=0)
            chunk.masked_fill_(is_missing, 0)
        totals += _sum_of_rows(chunk)
    return counts, totals / counts.clamp_min(1)


def _chunks(values: np.ndarray, convert: Convert) -> Iterator[Tensor]:
    step = math.ceil(VALUES_PER_CHUNK / values[0].size)
    return (convert(values[start : start + step]) for start in range(0, len(values), step))


def _sum_of_rows(chunk: Tensor) -> Tensor:
    return chunk[0] if len(chunk) == 1 else chunk.sum(dim=0)
