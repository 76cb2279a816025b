"""Whether two lists of points are the same, and where the points of one stand in the other."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from multiop.data.arrays.labels import tidy_labels
from multiop.data.schema.checks import as_text

# As shares of the distance from a point to its nearest neighbour: how far a copy of it may lie, and how far
# if single precision cannot place it better.
SAME_POINT, SAME_ROUNDED_POINT = 1e-3, 0.25
# As a share of the extent of all points, a distance that never tells two of them apart.
LEAST_DISTANCE = 1e-6
# As shares of a value, some units in the last place.
SINGLE_ROUNDING, DOUBLE_ROUNDING = 1e-6, 1e-12


def is_single_precision(values: np.ndarray) -> bool:
    """Return whether values are float32, or were widened from it. Whole numbers do not tell."""
    if values.dtype.kind == "f" and values.dtype.itemsize <= 4:
        return True
    with np.errstate(over="ignore"):
        return bool((values.astype(np.float32) == values).all() and (values != np.round(values)).any())


def as_rows(points: np.ndarray) -> np.ndarray:
    """Reshape points to (point, component), with dates in seconds and labels as text."""
    points = np.atleast_1d(points)
    if points.dtype.kind in "mM":
        points = (points - np.zeros((), points.dtype)) / np.timedelta64(1, "s")
    if points.dtype.kind not in "biuf":
        points = tidy_labels(as_text(points))
    return points.reshape(len(points), math.prod(points.shape[1:]))


class PointSet:
    """A list of points or labels in which others can be looked up, allowing for rounding.

    The points are (point,) or (point, component). With a `period`, they lie on an axis that wraps round.
    """

    def __init__(self, points: np.ndarray, period: float | None = None) -> None:
        self._points = as_rows(points)
        self._period = period

    def __len__(self) -> int:
        return len(self._points)

    def is_same(self, points: np.ndarray) -> bool:
        """Return whether these are its points, in its order."""
        rows = as_rows(points)
        if rows.shape != self._points.shape:
            return False
        if np.array_equal(rows, self._points, equal_nan=rows.dtype.kind == self._points.dtype.kind == "f"):
            return True
        return self._can_measure(rows) and self._lie_at(rows, np.arange(len(rows)))

    def is_same_set(self, points: np.ndarray) -> bool:
        """Return whether these are its points, in any order."""
        return len(points) == len(self) and self.places_of(points) is not None

    def places_of(self, points: np.ndarray) -> np.ndarray | None:
        """Return the index of each point in the set, or None unless each has a different one."""
        rows = as_rows(points)
        if self.is_same(points):
            return np.arange(len(self))
        if rows.shape[1] != self._points.shape[1] or not 0 < len(rows) <= len(self):
            return None
        if rows.dtype.kind == self._points.dtype.kind == "U":
            known = {tuple(row): place for place, row in enumerate(self._points.tolist())}
            places = np.array([known.get(tuple(row), -1) for row in rows.tolist()])
        elif self._can_measure(rows):
            rows = self._wrap(rows)
            # Points that coincide, as along a crack, can be told apart only by their order.
            if self._lie_at(rows, np.arange(len(rows))):
                return np.arange(len(rows))
            places = self._first_of_each[self._tree.query(self._normalise(rows))[1]]
            if len(self._first_of_each) < len(self) or not self._lie_at(rows, places):
                return None
        else:
            return None
        return places if places.min() >= 0 and len(np.unique(places)) == len(places) else None

    def _can_measure(self, rows: np.ndarray) -> bool:
        return all(side.dtype.kind != "U" and np.isfinite(side).all() for side in (rows, self._points))

    def _wrap(self, rows: np.ndarray) -> np.ndarray:
        """Bring points beyond the ends of a periodic axis inside it."""
        if self._period is None:
            return rows
        slack = SAME_ROUNDED_POINT * self._spacing.min() * self._extent
        lowest, highest = self._points.min() - slack, self._points.max() + slack
        inside = lowest + (rows - lowest) % self._period
        return np.where((rows < lowest) | (rows > highest), inside, rows).astype(np.result_type(rows, np.float32))

    def _lie_at(self, rows: np.ndarray, places: np.ndarray) -> bool:
        is_rounded = self._is_rounded or is_single_precision(rows)
        sizes = np.abs(self._points[places]) if self._period is None else self._period
        rounding = (SINGLE_ROUNDING if is_rounded else DOUBLE_ROUNDING) * sizes / self._extent
        if len(self._first_of_each) == 1:
            tolerance = np.maximum(rounding, DOUBLE_ROUNDING)
        else:
            spacing = self._spacing[places, None]
            least = np.maximum(SAME_POINT * spacing, LEAST_DISTANCE)
            tolerance = np.maximum(least, np.minimum(rounding, SAME_ROUNDED_POINT * np.maximum(spacing, 1 / len(self))))
        return bool((np.abs(self._normalise(rows) - self._normalise(self._points[places])) <= tolerance).all())

    def _normalise(self, rows: np.ndarray) -> np.ndarray:
        return (rows.astype(np.float64) - self._points[0]) / self._extent

    @cached_property
    def _is_rounded(self) -> bool:
        return is_single_precision(self._points)

    @cached_property
    def _extent(self) -> np.ndarray:
        """The range of each component, since their units may differ. A constant one takes the largest."""
        extent = np.ptp(self._points.astype(np.float64), axis=0)
        return np.where(extent > DOUBLE_ROUNDING * extent.max(), extent, extent.max() or 1.0)

    @cached_property
    def _first_of_each(self) -> np.ndarray:
        return np.unique(self._points, axis=0, return_index=True)[1]

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._normalise(self._points[self._first_of_each]))

    @cached_property
    def _spacing(self) -> np.ndarray:
        """The distance from each point to the nearest other, as a share of the extent."""
        return np.minimum(self._tree.query(self._normalise(self._points), [2])[0][:, 0], 1.0)
