"""Scaling variables, and reducing wide ones to their principal components."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from multiop.data.align.histories import step_shape
from multiop.data.schema.checks import check_positive
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout

# Up to this many values are separate quantities, such as sensors, and each has its own scale.
FEW = 8
MOST_ROWS_FOR_MODES = 1500
# A positive parameter that spans this factor is put on a log scale.
WIDE_SPAN = 30.0
ROUNDING = 1e-12


@dataclass(frozen=True)
class Encoding:
    """A map from flat values to a few numbers. Each channel has unit variance in all, whatever its unit and size."""

    centre: Tensor
    """The mean level of each entry, which is its value or its logarithm. It is NaN for a masked entry."""
    variation: Tensor
    """The standard deviation of each entry's channel about `centre`."""
    channels: Tensor
    """The number of each entry's channel."""
    is_log: Tensor
    lowest: Tensor
    highest: Tensor
    """These two hold the range of each entry's channel."""
    modes: Tensor
    """The principal components as (entry, mode). There are none where the entries are kept."""
    spreads: Tensor
    """The standard deviation of each number of the encoding."""

    @classmethod
    def fitted(cls, values: Tensor, channels: Tensor, is_log: Tensor, most_modes: int, smallest: float) -> Self:
        """Measure (row, entry) values. Keep `most_modes` down to a spread of `smallest`, or with 0 the entries."""
        levels = values.log().where(is_log, values) if is_log.any() else values
        centre = levels.nanmean(dim=0)

        def by_channel(figures: Tensor, how: str, unknown: float) -> Tensor:
            figures = figures.where(~centre.isnan(), unknown)
            return figures.scatter_reduce(0, channels, figures, how, include_self=False)[channels]

        counts = by_channel(torch.ones_like(centre), "sum", 0.0).clamp(min=1)
        variation = (by_channel((levels - centre).square().nanmean(dim=0), "sum", 0.0) / counts).sqrt()
        variation = variation.where(variation > ROUNDING * by_channel(centre.abs(), "amax", 0.0), 0.0)
        lowest = by_channel(values.nan_to_num(math.inf).amin(dim=0), "amin", math.inf)
        highest = by_channel(values.nan_to_num(-math.inf).amax(dim=0), "amax", -math.inf)
        no_modes = values.new_zeros(len(centre), 0)
        plain = cls(centre, variation, channels, is_log, lowest, highest, no_modes, torch.ones_like(centre))
        if not most_modes:
            return plain
        rows = torch.randperm(len(values), generator=torch.Generator().manual_seed(0))
        scaled = plain.encode(values[rows[: max(MOST_ROWS_FOR_MODES, 2_000_000 // len(centre))]])
        is_whole = ~scaled.isnan().any(dim=1)
        scaled = scaled[is_whole] if is_whole.sum() > len(scaled) / 4 else scaled.nan_to_num()
        modes, spreads = _principal_components(scaled, most_modes, smallest)
        return cls(centre, variation, channels, is_log, lowest, highest, modes, spreads)

    @property
    def width(self) -> int:
        """The number of values in an encoding."""
        return len(self.spreads)

    @cached_property
    def is_known(self) -> Tensor:
        """False for the entries that training never had."""
        return ~self.centre.isnan()

    @cached_property
    def _scale(self) -> Tensor:
        return self.variation * torch.bincount(self.channels, self.is_known.double())[self.channels].sqrt()

    @cached_property
    def _gain(self) -> Tensor:
        return (1 / self._scale).where(self._scale > 0, 0.0)

    @cached_property
    def _has_logs(self) -> bool:
        return bool(self.is_log.any())

    @cached_property
    def _has_mask(self) -> bool:
        return not self.is_known.all()

    def prepare(self) -> None:
        """Work out what `encode` and `decode` cache, which tracing for export could not."""
        _ = self._gain, self._has_logs, self._has_mask

    def levels(self, values: Tensor) -> Tensor:
        """Return the values, with the logarithm of those on a log scale."""
        return values.where(self.is_log, 1.0).log().where(self.is_log, values) if self._has_logs else values

    def values(self, levels: Tensor) -> Tensor:
        """Undo `levels`."""
        return levels.where(self.is_log, 0.0).exp().where(self.is_log, levels) if self._has_logs else levels

    def scaled(self, values: Tensor) -> Tensor:
        """Centre and scale the entries along the last axis. Masked ones become zero."""
        scaled = (self.levels(values) - self.centre) * self._gain
        return scaled.where(self.is_known, 0.0) if self._has_mask else scaled

    def encode(self, values: Tensor) -> Tensor:
        """Encode the entries along the last axis."""
        return self.scaled(values) @ self.modes if self.modes.shape[1] else self.scaled(values)

    def encode_with_gaps(self, values: Tensor) -> Tensor:
        """Encode values that may be NaN. Modes are estimated from the entries that there are, and are NaN for none."""
        scaled = self.scaled(values)
        if not self.modes.shape[1]:
            return scaled.where(~values.isnan().all(dim=-1, keepdim=True), torch.nan)
        rows = scaled.flatten(end_dim=-2)
        is_given = ~rows.isnan() & self.is_known
        encoded = rows @ self.modes
        partial = (encoded[:, 0].isnan() & is_given.any(dim=1)).nonzero()[:, 0]
        if not len(partial):
            return encoded.reshape(*scaled.shape[:-1], self.width)
        patterns, numbers = np.unique(np.packbits(is_given[partial].numpy(), axis=1), axis=0, return_inverse=True)
        for number in range(len(patterns)):
            alike = partial[torch.from_numpy(numbers.ravel() == number)]
            entries = is_given[alike[0]]
            # Each mode has its training spread as a prior, so a few sensors give the likeliest field.
            seen = self.modes[entries] * self.spreads
            gram = seen.T @ seen + float(self.spreads[-1] ** 2 / len(entries) + 1e-12) * torch.eye(self.width).double()
            encoded[alike] = torch.linalg.solve(gram, seen.T @ rows[alike][:, entries].T).T * self.spreads
        return encoded.reshape(*scaled.shape[:-1], self.width)

    def decode(self, encoded: Tensor) -> Tensor:
        """Return the values for the leading numbers of an encoding. Masked entries are NaN."""
        rank = encoded.shape[-1]
        if self.modes.shape[1]:
            scaled = encoded @ self.modes[:, :rank].T
        else:
            scaled = encoded if rank == self.width else torch.nn.functional.pad(encoded, (0, self.width - rank))
        return self.values(scaled * self._scale + self.centre)


def _principal_components(rows: Tensor, most: int, smallest: float) -> tuple[Tensor, Tensor]:
    if min(rows.shape) > 8 * most:
        # A sketch of the rows' span is far cheaper than their whole decomposition.
        sketch = torch.randn(len(rows), 3 * most, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        span = torch.linalg.qr(rows @ torch.linalg.qr(rows.T @ sketch).Q).Q
        _, singular, modes = torch.linalg.svd(span.T @ rows, full_matrices=False)
    else:
        _, singular, modes = torch.linalg.svd(rows, full_matrices=False)
    spreads = singular / math.sqrt(len(rows))
    count = max(1, min(most, int((spreads > smallest).sum())))
    return modes[:count].T.contiguous(), spreads[:count]


def channels_of(layout: Layout, variables: Sequence[Variable], time: str) -> Tensor:
    """Number the channels of these variables' entries side by side. The entries of one channel share a scale."""
    parts, count = [], 0
    for variable in variables:
        sizes = step_shape(variable, time)
        is_vector = any(variable.name in names for names in layout.description.vectors)
        is_list = math.prod(sizes.values()) <= FEW or (variable.role == "param" and not layout.is_function(variable))
        shape = [n if not is_vector and (is_list or layout.is_channel(dim)) else 1 for dim, n in sizes.items()]
        numbers = torch.arange(math.prod(shape)).reshape(shape).expand(tuple(sizes.values())).flatten()
        parts.append(
            count + (torch.zeros(len(variable.categories), dtype=torch.long) if variable.categories else numbers)
        )
        count += math.prod(shape)
    return torch.cat(parts)


def logs_of(variable: Variable, values: Tensor) -> Tensor:
    """Return which entries of (row, entry) values go on a log scale."""
    if variable.log:
        check_positive(variable.name, values.numpy())
    lowest, highest = values.amin(dim=0), values.amax(dim=0)
    is_number = variable.role == "param" and values.shape[1] <= FEW
    return ((lowest > 0) & (highest > WIDE_SPAN * lowest) & is_number) | variable.log
