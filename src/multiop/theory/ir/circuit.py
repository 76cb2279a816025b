"""A source as neurons and products in dependency order, each affine in all that came before."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from multiop.errors import MultiopError
from multiop.theory.ir.activations import Activation

MOST_VALUES = 12_000
EPSILON = 2.0**-52


@dataclass(frozen=True)
class Values:
    """weights · (the circuit's first values) + bias."""

    weights: np.ndarray
    bias: np.ndarray
    size: np.ndarray
    """Bounds the sum of the absolute terms that were merged into each."""
    rounding: np.ndarray
    """Bounds what float64 lost in that merging, and would lose in running the source."""

    def __len__(self) -> int:
        return len(self.bias)

    def __getitem__(self, rows: Any) -> "Values":
        return Values(self.weights[rows], self.bias[rows], self.size[rows], self.rounding[rows])

    def __add__(self, other: "Values") -> "Values":
        both = side_by_side([self, other])
        return both.summed(len(self))

    def mapped(self, matrix: np.ndarray, bias: Any = 0.0) -> "Values":
        size = np.abs(matrix) @ self.size + np.abs(bias)
        rounding = np.abs(matrix) @ self.rounding + (np.count_nonzero(matrix, axis=1) + 2) * EPSILON * size
        return Values(matrix @ self.weights, matrix @ self.bias + bias, size, rounding)

    def scaled(self, factor: Any, shift: Any = 0.0) -> "Values":
        factor = np.broadcast_to(factor, self.bias.shape)
        size = np.abs(factor) * self.size + np.abs(shift)
        rounding = np.abs(factor) * self.rounding + 3 * EPSILON * size
        return Values(factor[:, None] * self.weights, factor * self.bias + shift, size, rounding)

    def summed(self, count: int) -> "Values":
        """Σ_i of rows flattened as (i, k), for `count` values of k."""
        weights, bias, size, rounding = (
            part.reshape(len(self) // count, count, *part.shape[1:]).sum(axis=0) for part in vars(self).values()
        )
        return Values(weights, bias, size, rounding + len(self) // count * EPSILON * size)


def side_by_side(parts: Sequence[Values]) -> Values:
    known = max(part.weights.shape[1] for part in parts)
    weights = np.vstack([np.pad(part.weights, ((0, 0), (0, known - part.weights.shape[1]))) for part in parts])
    rest = (np.concatenate([getattr(part, name) for part in parts]) for name in ("bias", "size", "rounding"))
    return Values(weights, *rest)


class Circuit:
    """Its values are the inputs, and then what each step adds. Interval arithmetic bounds them all."""

    output: Values

    def __init__(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self.lower, self.upper, self.is_product = np.zeros(0), np.zeros(0), np.zeros(0, dtype=bool)
        self.activation: Activation | None = None
        self.steps: list[tuple[Values, ...]] = []
        """Each is the pre-activations of some neurons, or the two factors of some products."""
        self.inputs = self._added(lower, upper, is_product=False)

    @property
    def bounds(self) -> np.ndarray:
        return np.maximum(-self.lower, self.upper)

    def interval(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = (side[: values.weights.shape[1]] for side in (self.lower, self.upper))
        centre = values.weights @ (lower / 2 + upper / 2) + values.bias
        radius = np.abs(values.weights) @ (upper / 2 - lower / 2) + values.rounding
        return centre - radius, centre + radius

    def bound(self, values: Values) -> np.ndarray:
        return np.abs(self.interval(values)).max(axis=0)

    def neurons(self, values: Values, activation: Activation) -> Values:
        if self.activation not in (None, activation):
            raise MultiopError("The source mixes different activations, but a construction has only one.")
        self.activation = activation
        self.steps.append((values,))
        return self._added(*activation.interval(*self.interval(values)), is_product=False)

    def products(self, left: Values, right: Values) -> Values:
        self.steps.append((left, right))
        corners = [a * b for a in self.interval(left) for b in self.interval(right)]
        return self._added(np.min(corners, axis=0), np.max(corners, axis=0), is_product=True)

    def _added(self, lower: np.ndarray, upper: np.ndarray, *, is_product: bool) -> Values:
        count, known = len(lower), len(self.lower)
        if known + count > MOST_VALUES:
            raise MultiopError(
                f"The source has at least {known + count:,} inputs, neurons and products, but the limit is "
                f"{MOST_VALUES:,}. Train a smaller model."
            )
        if not np.isfinite(upper - lower).all():
            raise MultiopError("The source's values have no finite bound on this box. Check its weights and the box.")
        self.lower, self.upper = np.concatenate([self.lower, lower]), np.concatenate([self.upper, upper])
        self.is_product = np.concatenate([self.is_product, np.full(count, is_product)])
        return Values(np.eye(count, known + count, known), np.zeros(count), self.bounds[known:], np.zeros(count))
