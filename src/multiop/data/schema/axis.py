"""One dimension of a grid."""

from dataclasses import dataclass

import numpy as np

from multiop.data.geometry.rounding import are_same_points

# Coordinates often arrive in float32, or rounded in a table.
SPACING_TOLERANCE = 2e-2


@dataclass(frozen=True)
class Axis:
    """The points along one dimension, and its period if it wraps round."""

    points: np.ndarray
    period: float | None = None

    def __len__(self) -> int:
        return len(self.points)

    @property
    def spacing(self) -> float:
        """The mean step, negative where the coordinate falls."""
        return float(self.points[-1] - self.points[0]) / (len(self) - 1) if len(self) > 1 else 1.0

    @property
    def is_even(self) -> bool:
        """Whether the points are evenly spaced, to within rounding."""
        return bool(np.allclose(np.diff(self.points), self.spacing, rtol=SPACING_TOLERANCE, atol=0))

    @property
    def ring(self) -> int | None:
        """The number of distinct points in a period, or None unless they are evenly spaced all the way round.

        That is one fewer than the length where both ends of the period are stored.
        """
        if self.period is None or not self.is_even:
            return None
        steps = self.period / abs(self.spacing)
        return next((n for n in (len(self), len(self) - 1) if abs(steps - n) < SPACING_TOLERANCE), None)

    def has_points(self, points: np.ndarray) -> bool:
        """Return whether these are its points in its order, to a thousandth of its smallest step."""
        if len(self) == 1:
            return points.shape == (1,) and are_same_points(self.points[:, None], points[:, None])
        tolerance = 1e-3 * np.abs(np.diff(self.points)).min(initial=abs(self.spacing))
        return points.shape == self.points.shape and bool(np.all(np.abs(points - self.points) <= tolerance))
