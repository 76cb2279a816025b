"""A logarithm that can be continued to zero."""

import torch
from torch import Tensor, nn


class LogScale(nn.Module):
    """The logarithm, continued below the `knee` along its tangent so that zero lies 1 below log(knee).

    Without a knee it is the plain logarithm. With `entries`, it applies to those entries of a parameter alone.
    """

    knee: Tensor | None
    entries: Tensor | None

    def __init__(self, knee: Tensor | None = None, entries: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("knee", knee)
        self.register_buffer("entries", entries)

    def forward(self, values: Tensor) -> Tensor:
        """Return the levels of these values."""
        if self.knee is None:
            return values.log()
        above = values.maximum(self.knee)
        levels = above.log() + (values - above) / self.knee
        return levels if self.entries is None else levels.where(self.entries, values)

    def inverse(self, levels: Tensor) -> Tensor:
        """Return the values that have these levels, but never a negative one."""
        if self.knee is None:
            return levels.exp()
        above = levels.maximum(self.knee.log())
        values = (above.exp() + (levels - above) * self.knee).maximum(torch.zeros_like(self.knee))
        return values if self.entries is None else values.where(self.entries, levels)

    def slope(self, values: Tensor) -> Tensor:
        """Return how much each value changes for a unit change of its level."""
        slopes = values if self.knee is None else values.maximum(self.knee)
        return slopes if self.entries is None else slopes.where(self.entries, 1.0)
