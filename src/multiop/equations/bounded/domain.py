"""The axes of a domain, the solver's grids on them, and interpolation between those and the stored points."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import PchipInterpolator, make_interp_spline

from multiop.data.schema.axis import Axis

FEWEST_CELLS = 16
# A periodic field is continued by this many points at each end, past which a spline has forgotten them.
WRAPPED_POINTS = 16
# A spline overshoots a jump by 11% of it, and the samples of a resolved wave by less than this.
MOST_OVERSHOOT = 0.08


@dataclass(frozen=True)
class Interval:
    """One axis of the domain, with the points at which the solution is wanted."""

    points: np.ndarray
    low: float
    high: float
    is_periodic: bool = False

    @property
    def period(self) -> float | None:
        """The length if it wraps round, and otherwise None."""
        return self.high - self.low if self.is_periodic else None

    def cells(self, refinement: float) -> int:
        """Return the number of cells at a refinement that is a multiple of ¼. At 1 they are as the stored ones."""
        stored = len(self.points) - (not self.is_periodic)
        return round(refinement * 4 * math.ceil(max(stored, FEWEST_CELLS) / 4))

    def positions(self, cells: int) -> np.ndarray:
        """Return the nodes and the midpoints between them in turn. They crowd where the stored points do."""
        fractions = np.arange(2 * cells + (not self.is_periodic)) / (2 * cells)
        if self.is_periodic or Axis(self.points).is_even:
            return self.low + (self.high - self.low) * fractions
        knots = np.unique([self.low, *self.points, self.high])
        return PchipInterpolator(np.linspace(0, 1, len(knots)), knots)(fractions)


def resampled(
    values: np.ndarray, axis: int, points: np.ndarray, targets: np.ndarray, period: float | None, degree: int = 3
) -> np.ndarray:
    """Interpolate along one axis by a spline. An axis of length 1 stands for a constant, and stays."""
    if len(points) == 1:
        return values
    order = np.argsort(points)
    points = points[order]
    if period is not None:
        count = int((points < points[0] + period * (1 - 1e-6)).sum())
        turns, places = np.divmod(np.arange(-WRAPPED_POINTS, count + WRAPPED_POINTS), count)
        targets = points[0] + (targets - points[0]) % period
        points, order = points[places] + period * turns, order[places]
    degree = degree if len(points) > degree else 1
    return make_interp_spline(points, values.take(order, axis), degree, axis=axis, check_finite=False)(targets)


@dataclass(frozen=True)
class Given:
    """A parameter or an input of each sample, as (sample, time, *axes), of length 1 wherever it does not vary."""

    values: np.ndarray
    points: Mapping[str, np.ndarray]
    """Where the values lie along `t` and along each axis on which they vary."""

    @classmethod
    def of(cls, values: np.ndarray, points: Mapping[str, np.ndarray], axes: Mapping[str, Interval]) -> "Given":
        """Arrange values whose axes, after the samples, are those of `points` in order."""
        dims = ["t", *axes]
        order = [1 + list(points).index(dim) for dim in dims if dim in points]
        shape = [len(points[dim]) if dim in points else 1 for dim in dims]
        values = np.asarray(values, dtype=np.float64).reshape(len(values), *map(len, points.values()))
        return cls(values.transpose(0, *order).reshape(len(values), *shape), points)

    def __getitem__(self, rows: np.ndarray) -> "Given":
        return replace(self, values=self.values[rows])

    def on(self, axes: Mapping[str, Interval], positions: Mapping[str, np.ndarray]) -> np.ndarray:
        """Interpolate in space by cubic splines, or by straight lines in samples where those would ring at a jump."""

        def interpolated(values: np.ndarray, degree: int) -> np.ndarray:
            for number, (name, axis) in enumerate(axes.items(), start=2):
                if name in self.points:
                    values = resampled(values, number, self.points[name], positions[name], axis.period, degree)
            return values

        if not set(self.points) & set(axes):
            return self.values
        smooth = interpolated(self.values, 3)
        # Past the outermost points, as between cell centres and a wall, values may rightly leave their range.
        between = smooth
        for number, (name, axis) in enumerate(axes.items(), start=2):
            if not axis.is_periodic and len(points := self.points.get(name, ())) > 1:
                is_between = (positions[name] >= np.min(points)) & (positions[name] <= np.max(points))
                between = between.compress(is_between, axis=number) if is_between.any() else between
        (low, high), (lowest, highest) = (_extremes(values) for values in (self.values, between))
        overshoots = np.maximum(low - lowest, highest - high) > MOST_OVERSHOOT * (high - low)
        for row in np.flatnonzero(overshoots | ((low > 0) & (_extremes(smooth)[0] <= 0))):
            values = self.values[row, None]
            # A positive coefficient may jump by orders of magnitude.
            straight = np.exp(interpolated(np.log(values), 1)) if low[row] > 0 else interpolated(values, 1)
            smooth[row] = straight if overshoots[row] else np.maximum(smooth[row], straight / 2)
        return smooth


def _extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    others = tuple(range(1, values.ndim))
    return values.min(axis=others), values.max(axis=others)
