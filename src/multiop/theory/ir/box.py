"""The inputs that a construction is valid for, and their truncation to whole numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gmpy2 import mpq

from multiop.data.schema.description import Record
from multiop.errors import MultiopError
from multiop.theory.checks import as_array


@dataclass(frozen=True)
class Box:
    """A lower and an upper bound on each input."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, bounds: Any, size: int, name: str = "The box") -> Self:
        """Make a box from a user's (lower, upper), each of which is one number or `size` of them."""
        try:
            lower, upper = (np.broadcast_to(as_array(side), (size,)).copy() for side in bounds)
        except (TypeError, ValueError) as error:
            raise MultiopError(f"{name} must be (lower, upper), each one number or {size} of them.") from error
        if not (np.isfinite(upper - lower) & (lower <= upper)).all():
            raise MultiopError(f"{name} must be finite, with no lower bound above its upper bound.")
        return cls(lower, upper)

    def __len__(self) -> int:
        return len(self.lower)

    @property
    def centre(self) -> np.ndarray:
        """Return each input's midpoint."""
        return self.lower / 2 + self.upper / 2

    @property
    def radius(self) -> np.ndarray:
        """Return each input's half-width, rounded so that it reaches both ends from the centre."""
        return np.maximum(self.upper - self.centre, self.centre - self.lower)

    def check_inputs(self, inputs: Any, names: Sequence[str] = ()) -> np.ndarray:
        """Return the inputs in float64 as (…, input), or raise an error that names one outside the box."""
        values = as_array(inputs)
        if values.shape[-1:] != (len(self),):
            raise MultiopError(f"Each row needs {len(self)} inputs, but they have the shape {values.shape}.")
        outside = np.argwhere(~((self.lower <= values) & (values <= self.upper)))
        if len(outside):
            column = outside[0][-1]
            value = values[tuple(outside[0])]
            name = f" ('{names[column]}')" if names else ""
            fix = "For a masked point, give any number in it" if np.isnan(value) else "Compile again with a larger box"
            raise MultiopError(
                f"Input {column}{name} is {value:.9g}, outside its range of {self.lower[column]:.9g} to "
                f"{self.upper[column]:.9g}, where the answer would be wrong. {fix}."
            )
        return values

    def check_row(self, row: Any) -> np.ndarray:
        """Do as `check_inputs` does, for exactly one row."""
        values = self.check_inputs(row)
        if values.ndim != 1:
            raise MultiopError(f"This takes one row of {len(self)} inputs, but they have the shape {values.shape}.")
        return values

    def probes(self, count: int) -> np.ndarray:
        """Return random points in the box, the same at every call. Every fourth is a corner."""
        shares = np.random.default_rng(0).random((count, len(self)))
        shares[1::4] = shares[1::4].round()
        return np.clip(self.lower + shares * (self.upper - self.lower), self.lower, self.upper)


class Truncation(Record):
    """Turns an input into a whole number of `kappa` digits.

    If `signed`, that is ⌊2^κ z⌋ of the input rescaled to z in [−1, 1]. Otherwise it is ⌊base^κ t⌋ of the input rescaled
    to t in [0, 1).
    """

    kappa: int
    base: int = 2
    signed: bool = True

    def digits(self, box: Box, row: np.ndarray) -> list[int]:
        """Return the whole number for each input of one row."""
        scale = self.base**self.kappa
        units = [(mpq(x) - mpq(c)) / mpq(r or 1) for x, c, r in np.column_stack([row, box.centre, box.radius]).tolist()]
        if self.signed:
            return [max(-scale, min(int(scale * z // 1), scale)) for z in units]
        return [max(0, min(int(scale * (z + 1) // 2), scale - 1)) for z in units]

    def truncate(self, box: Box, row: np.ndarray) -> np.ndarray:
        """Return the row that those whole numbers stand for, in the box's units."""
        shares = np.array([digits / self.base**self.kappa for digits in self.digits(box, row)])
        return box.centre + box.radius * (shares if self.signed else 2 * shares - 1)
