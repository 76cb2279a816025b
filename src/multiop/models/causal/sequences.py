"""Histories as a model sees them: scaled, reduced, and padded to one length."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sequences:
    """Every tensor is (history, step, column), in float64."""

    forcing: Tensor
    """The inputs that vary in time, then the parameters, then the inputs that do not vary, then a one."""
    pace: Tensor
    """The length of each step as a multiple of the usual one. It is zero after a history's end."""
    outputs: Tensor
    """The reduced outputs, with NaN where they are not known."""

    def __len__(self) -> int:
        return len(self.forcing)

    def __getitem__(self, index: Tensor | slice | tuple[Tensor | slice, slice]) -> Self:
        return replace(self, forcing=self.forcing[index], pace=self.pace[index], outputs=self.outputs[index])

    @property
    def steps(self) -> int:
        """The length to which the histories are padded."""
        return self.forcing.shape[1]

    @property
    def is_active(self) -> Tensor:
        """A (history, step) mask of the steps before each history's end."""
        return self.pace[..., 0] > 0

    def cut(self, longest: int) -> Self:
        """Cut each history into pieces of equal length. Some of the pieces may hold only padding."""
        return replace(
            self,
            forcing=in_pieces(self.forcing, longest, 0.0),
            pace=in_pieces(self.pace, longest, 0.0),
            outputs=in_pieces(self.outputs, longest, math.nan),
        )

    def filled_outputs(self) -> Tensor:
        """Return the outputs with their gaps interpolated, and their first and last known values held."""
        values = self.outputs
        is_known = ~values.isnan()
        steps = torch.arange(self.steps)[:, None].expand_as(values)
        earlier = steps.where(is_known, -1).cummax(dim=1).values
        later = steps.where(is_known, self.steps).flip(1).cummin(dim=1).values.flip(1)
        earlier, later = earlier.where(earlier >= 0, later), later.where(later < self.steps, earlier)
        share = (steps - earlier).double() / (later - earlier).clamp(min=1)
        first, last = (values.gather(1, at.clamp(0, self.steps - 1)) for at in (earlier, later))
        return first.lerp(last, share.clamp(0, 1)).nan_to_num()


def in_pieces(values: Tensor, longest: int, fill: float) -> Tensor:
    """Reshape (history, step, column) to pieces of at most `longest` steps, with those of one history together."""
    count = math.ceil(values.shape[1] / longest)
    length = math.ceil(values.shape[1] / count)
    padded = torch.nn.functional.pad(values, (0, 0, 0, count * length - values.shape[1]), value=fill)
    return padded.reshape(len(values) * count, length, values.shape[2])


def delayed(values: Tensor, steps: int) -> Tensor:
    """Return (history, step, column) as it was `steps` earlier, or later if negative. The ends are held."""
    return values[:, (torch.arange(values.shape[1]) - steps).clamp(0, values.shape[1] - 1)]
