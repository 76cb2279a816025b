"""The time axis of a causal surrogate, and the steps that it was trained on."""

from typing import Self

import numpy as np
from pydantic import PositiveFloat

from multiop.data.schema.axis import SPACING_TOLERANCE
from multiop.data.schema.description import Record
from multiop.errors import MultiopError


class Clock(Record):
    """The length of a step is the time since the one before, so an input acts over the step that ends at its time."""

    dim: str
    units: str | None
    usual: PositiveFloat
    shortest: PositiveFloat
    longest: PositiveFloat
    counts_from_zero: bool
    """Whether the first time of each training history was itself about one step."""

    @classmethod
    def of(cls, dim: str, units: str | None, times: np.ndarray) -> Self:
        """Measure the steps of (history, step) times that are padded with NaN."""
        steps = np.diff(times, axis=1)
        steps = steps[~np.isnan(steps)]
        shortest, longest = float(steps.min()), float(steps.max())
        counts_from_zero = bool(((times[:, 0] > shortest / 2) & (times[:, 0] < 2 * longest)).all())
        return cls(
            dim=dim,
            units=units,
            usual=float(np.median(steps)),
            shortest=shortest,
            longest=longest,
            counts_from_zero=counts_from_zero,
        )

    @property
    def is_uneven(self) -> bool:
        """Whether the training steps differed by more than rounding, so that the model reads each one's length."""
        return self.longest - self.shortest > SPACING_TOLERANCE * self.usual

    def steps(self, times: np.ndarray) -> np.ndarray:
        """Return the length of the step that ends at each time."""
        first = np.full(len(times), self.usual)
        if self.is_uneven and self.counts_from_zero:
            first = np.where((times[:, 0] > self.shortest / 2) & (times[:, 0] < 2 * self.longest), times[:, 0], first)
        return np.column_stack([first, np.diff(times, axis=1)])

    def check(self, steps: np.ndarray) -> None:
        """Refuse steps of another length, where training had only one."""
        is_other = np.abs(steps - self.usual) > SPACING_TOLERANCE * self.usual
        if not self.is_uneven and is_other.any():
            raise MultiopError(
                f"'{self.dim}' moves by {steps[is_other][0]:g} in a step, but the model was trained on steps of "
                f"{self.usual:g} alone. Resample the inputs to that step, or train on histories with several."
            )
