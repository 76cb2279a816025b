"""A ReLU source in whole numbers, with a certified bound on its error."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from multiop.errors import MultiopError
from multiop.theory import checks
from multiop.theory.ir.activations import RELU
from multiop.theory.ir.box import Box, Truncation
from multiop.theory.ir.circuit import Circuit, Values
from multiop.theory.ir.sources import Model, Source, source_of

MOST_DIGITS = 256
DEFAULT_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Node:
    """A whole number at the scale 4^κ: bias + Σ coefficient · value."""

    terms: list[tuple[int, int]]
    """Each is the number of one of the circuit's values, and its coefficient."""
    bias: int

    def __call__(self, values: list[int]) -> int:
        return self.bias + sum(coefficient * values[number] for number, coefficient in self.terms)


def node(weights: np.ndarray, bias: float, kappa: int, is_product: np.ndarray) -> Node:
    """Products are at the scale 4^κ already, and all else at 2^κ."""
    numbers = np.flatnonzero(weights).tolist()
    terms = [(i, round(math.ldexp(weights[i], 0 if is_product[i] else kappa))) for i in numbers]
    return Node(terms, round(math.ldexp(bias, 2 * kappa)))


@dataclass(frozen=True)
class FixedPoint:
    """A source whose weights and values have `kappa` binary digits after the point. Made by `quantise`."""

    kappa: int
    certificate: float
    """No input in the box gives a larger error."""
    box: Box
    units: list[tuple[Node, ...]]
    """A ReLU of one node, or the product of two."""
    output: Node

    def exact(self, row: Any) -> Fraction:
        values = Truncation(kappa=self.kappa).digits(self.box, self.box.checked_row(row))
        for unit in self.units:
            results = [part(values) >> self.kappa for part in unit]
            values.append(max(results[0], 0) if len(unit) == 1 else results[0] * results[1])
        return Fraction(self.output(values), 4**self.kappa)

    def __call__(self, inputs: Any) -> np.ndarray:
        rows = self.box.checked(inputs)
        return np.array([float(self.exact(row)) for row in rows.reshape(-1, len(self.box))]).reshape(rows.shape[:-1])


def certificate(circuit: Circuit, kappa: int) -> float:
    digit, bounds = 2.0**-kappa, circuit.bounds
    errors = np.full(len(circuit.inputs), digit)

    def of(values: Values) -> np.ndarray:
        known = values.weights.shape[1]
        rounded = np.where(circuit.is_product[:known], 0, digit / 2 * (bounds[:known] + errors[:known]))
        carried = np.abs(values.weights) @ errors[:known] + (values.weights != 0) @ rounded
        return carried + digit**2 / 2 + digit + values.rounding

    with np.errstate(over="ignore", invalid="ignore"):
        for step in circuit.steps:
            new = of(step[0])
            if len(step) == 2:
                other, sizes = of(step[1]), [circuit.bound(factor) for factor in step]
                new = sizes[0] * other + sizes[1] * new + new * other
            errors = np.concatenate([errors, new])
        # The factor covers the rounding of this sum itself.
        return float(np.nan_to_num(of(circuit.output)[0] * (1 + 1e-9), nan=math.inf, posinf=math.inf))


def digits_for(circuit: Circuit, kappa: int | None, tol: float | None) -> int:
    if kappa is not None:
        if tol is not None:
            raise MultiopError("--tol chooses kappa, so give only one of them.")
        return checks.whole("kappa", kappa, 1, MOST_DIGITS)
    tol = checks.positive("tol", DEFAULT_TOLERANCE if tol is None else tol)
    if not (best := certificate(circuit, MOST_DIGITS)) <= tol:
        raise MultiopError(
            f"No number of digits certifies {tol:g}: on this box, rounding in the source's own float64 arithmetic "
            f"can be bounded only by {best:.2g}, because intervals widen with each layer. Give a larger --tol, or "
            "choose the digits with --kappa, or train a narrower and shallower source."
        )
    return next(digits for digits in range(1, MOST_DIGITS + 1) if certificate(circuit, digits) <= tol)


def fixed_point(source: Source, kappa: int | None, tol: float | None) -> FixedPoint:
    if source.activation != RELU:
        raise MultiopError(
            f"This needs a ReLU source, but its activation is {source.activation.name}. "
            "Train it with --option activation=relu."
        )
    circuit = source.circuit
    kappa = digits_for(circuit, kappa, tol)

    def nodes(values: Values) -> list[Node]:
        return [node(*row, kappa, circuit.is_product) for row in zip(values.weights, values.bias, strict=True)]

    units = [unit for step in circuit.steps for unit in zip(*map(nodes, step), strict=True)]
    return FixedPoint(kappa, certificate(circuit, kappa), source.box, units, nodes(circuit.output)[0])


def quantise(
    model: Model, box: Any = None, *, tol: float | None = None, kappa: int | None = None, output: str | None = None
) -> FixedPoint:
    """A ReLU model in fixed point, with the fewest digits whose `certificate` is within `tol`, by default 1e-6."""
    return fixed_point(source_of(model, box, output), kappa, tol)
