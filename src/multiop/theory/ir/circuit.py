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
class AffineValues:
    """Some values of the form weights · (the circuit's first values) + bias."""

    weights: np.ndarray
    bias: np.ndarray
    size: np.ndarray
    """A bound on the sum of the absolute terms that were merged into each."""
    rounding: np.ndarray
    """A bound on what float64 lost in that merging, and would lose in running the source."""

    def __len__(self) -> int:
        return len(self.bias)

    def __getitem__(self, rows: Any) -> "AffineValues":
        return AffineValues(self.weights[rows], self.bias[rows], self.size[rows], self.rounding[rows])

    def __add__(self, other: "AffineValues") -> "AffineValues":
        both = concatenate([self, other])
        return both.sum_groups(len(self))

    def transform(self, matrix: np.ndarray, bias: Any = 0.0) -> "AffineValues":
        """Return matrix · values + bias."""
        size = np.abs(matrix) @ self.size + np.abs(bias)
        rounding = np.abs(matrix) @ self.rounding + (np.count_nonzero(matrix, axis=1) + 2) * EPSILON * size
        return AffineValues(matrix @ self.weights, matrix @ self.bias + bias, size, rounding)

    def rescale(self, factor: Any, shift: Any = 0.0) -> "AffineValues":
        """Return factor · value + shift for each value."""
        factor = np.broadcast_to(factor, self.bias.shape)
        size = np.abs(factor) * self.size + np.abs(shift)
        rounding = np.abs(factor) * self.rounding + 3 * EPSILON * size
        return AffineValues(factor[:, None] * self.weights, factor * self.bias + shift, size, rounding)

    def sum_groups(self, count: int) -> "AffineValues":
        """Sum over i, where the rows are flattened as (i, k) and k takes `count` values."""
        groups = len(self) // count
        weights, bias, size, rounding = (
            part.reshape(groups, count, *part.shape[1:]).sum(axis=0)
            for part in (self.weights, self.bias, self.size, self.rounding)
        )
        return AffineValues(weights, bias, size, rounding + groups * EPSILON * size)


def concatenate(parts: Sequence[AffineValues]) -> AffineValues:
    """Join the rows of several values. Those made earlier get zero weights on what the circuit has added since."""
    known = max(part.weights.shape[1] for part in parts)
    weights = np.vstack([np.pad(part.weights, ((0, 0), (0, known - part.weights.shape[1]))) for part in parts])
    rest = (np.concatenate([getattr(part, name) for part in parts]) for name in ("bias", "size", "rounding"))
    return AffineValues(weights, *rest)


class Circuit:
    """A source as a list of steps, each of which adds neurons or products to the values that came before.

    The first values are the inputs. Interval arithmetic bounds them all.
    """

    output: AffineValues

    def __init__(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self.lower = np.zeros(0)
        self.upper = np.zeros(0)
        self.is_product = np.zeros(0, dtype=bool)
        self.activation: Activation | None = None
        self.steps: list[tuple[AffineValues, ...]] = []
        """Each is the pre-activations of some neurons, or the two factors of some products."""
        self.inputs = self._add_values(lower, upper, is_product=False)

    @property
    def bounds(self) -> np.ndarray:
        """Return a bound on the absolute size of each of the circuit's values."""
        return np.maximum(-self.lower, self.upper)

    def interval(self, values: AffineValues) -> tuple[np.ndarray, np.ndarray]:
        """Return a lower and an upper bound on each of `values`, with rounding allowed for."""
        lower, upper = (side[: values.weights.shape[1]] for side in (self.lower, self.upper))
        centre = values.weights @ (lower / 2 + upper / 2) + values.bias
        radius = np.abs(values.weights) @ (upper / 2 - lower / 2) + values.rounding
        return centre - radius, centre + radius

    def bound(self, values: AffineValues) -> np.ndarray:
        """Return a bound on the absolute size of each of `values`."""
        return np.abs(self.interval(values)).max(axis=0)

    def neurons(self, values: AffineValues, activation: Activation) -> AffineValues:
        """Add a neuron for each of `values`, and return their outputs."""
        if self.activation not in (None, activation):
            raise MultiopError("The source mixes different activations, but a construction has only one.")
        self.activation = activation
        self.steps.append((values,))
        return self._add_values(*activation.interval(*self.interval(values)), is_product=False)

    def products(self, left: AffineValues, right: AffineValues) -> AffineValues:
        """Add the products of `left` and `right`, row by row, and return them."""
        self.steps.append((left, right))
        corners = [a * b for a in self.interval(left) for b in self.interval(right)]
        return self._add_values(np.min(corners, axis=0), np.max(corners, axis=0), is_product=True)

    def _add_values(self, lower: np.ndarray, upper: np.ndarray, *, is_product: bool) -> AffineValues:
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
        return AffineValues(np.eye(count, known + count, known), np.zeros(count), self.bounds[known:], np.zeros(count))
