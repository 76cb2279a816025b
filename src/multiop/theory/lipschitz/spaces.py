"""Classes of Lipschitz functions, and their discretisation by sensors and levels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from multiop.errors import MultiopError, whole_number
from multiop.theory import checks
from multiop.theory.lipschitz.hats import Grid

MOST_SENSORS = 4096
# A value may pass its bound by rounding.
SLACK = 1 + 1e-9

Function = Callable[[np.ndarray], np.ndarray]
"""It maps (point, dimension) to a value for each point."""


@dataclass(frozen=True, kw_only=True)
class Space:
    """A class of bounded Lipschitz functions on the cube [−radius, radius]^dimension.

    Args:
        dimension: The number of coordinates, which is at most 32.
        radius: The half-width of the cube.
        bound: The largest absolute value of a function or, with a `basis`, of a coefficient.
        lipschitz: The functions' Lipschitz constant.
        sensitivity: The target's Lipschitz constant in this argument, in the supremum norm.
        basis: Functions of (point, dimension). If there are any, the space holds only their combinations.
    """

    dimension: int = 1
    radius: float = 1.0
    bound: float = 1.0
    lipschitz: float = 1.0
    sensitivity: float = 1.0
    basis: Sequence[Function] = ()

    def __post_init__(self) -> None:
        whole_number("dimension", self.dimension, 1, 32)
        for name in ("radius", "bound", "lipschitz", "sensitivity"):
            checks.positive_number(name, getattr(self, name))


def interpolation_error(space: Space, intervals: int) -> float:
    """Bound the error of interpolating a function of the space on a grid of that many intervals along each axis."""
    return space.lipschitz * space.radius * math.sqrt(space.dimension) / intervals


def sample_function(function: Function, points: np.ndarray) -> np.ndarray:
    """Return a user's function at the points, after checking that it gives one finite value for each."""
    if not callable(function):
        raise MultiopError(f"Expected a function of rows of points, but got a {type(function).__name__}.")
    values = checks.as_array(function(points))
    if values.size not in (1, len(points)) or not np.isfinite(values).all():
        raise MultiopError(
            f"A function must give one finite value for each of the points {points.shape}, but gave {values.shape}."
        )
    return np.broadcast_to(values.ravel(), len(points))


@dataclass(frozen=True)
class Discretisation:
    """Represents a function by its values at sensors, or its coefficients, which are placed on a grid of levels."""

    space: Space
    sensor_intervals: int
    level_intervals: int

    def __post_init__(self) -> None:
        if self.sensors.count > MOST_SENSORS:
            raise MultiopError(
                f"That needs about 10^{math.log10(self.sensors.count):.1f} sensors, but the limit is {MOST_SENSORS:,}. "
                "Ask for less accuracy, or give a basis."
            )

    @classmethod
    def within(cls, space: Space, eps: float) -> "Discretisation":
        """Choose enough sensors and levels for each of the error terms to be at most `eps`."""
        if space.basis:
            sensors = math.ceil((16 * len(space.basis) + 29) ** (1 / space.dimension))
        else:
            sensors = math.ceil(space.sensitivity * interpolation_error(space, 1) / eps)
        return cls(space, sensors, math.ceil(cls(space, sensors, 1).level_error / eps))

    @property
    def sensors(self) -> Grid:
        """Return the grid of points at which a function is read."""
        return Grid(self.space.dimension, self.space.radius, self.sensor_intervals)

    @property
    def levels(self) -> Grid:
        """Return the grid of codes, which has an axis for each sensor or coefficient."""
        return Grid(len(self.space.basis) or self.sensors.count, self.space.bound, self.level_intervals)

    @property
    def level_error(self) -> float:
        """Bound the error in the target that comes from interpolating between levels."""
        space = self.space
        if not space.basis:
            return space.sensitivity * 2 * space.bound / self.level_intervals
        fine = Grid(space.dimension, space.radius, max(self.sensor_intervals, int(1e5 ** (1 / space.dimension)) - 1))
        largest = float(np.linalg.norm(self._basis_at(fine.nodes()), axis=1).max())
        return space.sensitivity * largest * space.bound * math.sqrt(len(space.basis)) / self.level_intervals

    @property
    def error(self) -> float:
        """Bound the error in the target that comes from the sensors and the levels together."""
        between_sensors = 0 if self.space.basis else interpolation_error(self.space, self.sensor_intervals)
        return self.space.sensitivity * between_sensors + self.level_error

    def _basis_at(self, points: np.ndarray) -> np.ndarray:
        return np.column_stack([sample_function(function, points) for function in self.space.basis])

    @cached_property
    def projection(self) -> np.ndarray:
        """Return the least-squares matrix from the values at the sensors to the basis's coefficients."""
        design = self._basis_at(self.sensors.nodes())
        if np.linalg.matrix_rank(design, tol=1e-9 * np.abs(design).max()) < design.shape[1]:
            raise MultiopError(f"{len(design)} sensors cannot tell the basis's functions apart. Give more.")
        return np.linalg.pinv(design)

    def encode(self, function: Function) -> np.ndarray:
        """Return the function's values at the sensors, or its coefficients, after checking that it is in the space."""
        space = self.space
        nodes = self.sensors.nodes()
        values = code = sample_function(function, nodes)
        if space.basis:
            code = self.projection @ values
            if np.abs(self._basis_at(nodes) @ code - values).max() > 1e-7 * space.bound:
                raise MultiopError("The function is no combination of the basis, so the error bound would not hold.")
        else:
            on_grid = values.reshape([self.sensor_intervals + 1] * space.dimension)
            rise = max(np.abs(np.diff(on_grid, axis=axis)).max() for axis in range(space.dimension))
            slope = rise * self.sensor_intervals / (2 * space.radius)
            if slope > SLACK * space.lipschitz:
                raise MultiopError(
                    f"The function has a slope of {slope:.6g}, but its space allows {space.lipschitz:g}."
                )
        size = np.abs(code).max()
        if size > SLACK * space.bound:
            raise MultiopError(f"The function reaches {size:.6g}, but its space is bounded by {space.bound:g}.")
        return code

    def lift(self, code: np.ndarray) -> Function:
        """Return the function that a code stands for."""

        def function(points: np.ndarray) -> np.ndarray:
            points = np.reshape(points, (-1, self.space.dimension))
            return self._basis_at(points) @ code if self.space.basis else self.sensors.interpolate(code, points)

        return function
