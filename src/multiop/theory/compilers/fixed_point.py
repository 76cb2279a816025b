"""A ReLU source in whole numbers, with a certified bound on its error."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from multiop.errors import MultiopError, argument, whole_number
from multiop.theory import checks
from multiop.theory.ir.activations import RELU
from multiop.theory.ir.box import Box, Truncation
from multiop.theory.ir.circuit import AffineValues, Circuit
from multiop.theory.ir.sources import Model, Source, source_of

MOST_DIGITS = 256
DEFAULT_TOLERANCE = 1e-6


@dataclass(frozen=True)
class IntegerSum:
    """A whole number at the scale 4^κ, of the form bias + Σ coefficient · value. Call it with the circuit's values."""

    terms: list[tuple[int, int]]
    """Each is the number of one of the circuit's values, and its coefficient."""
    bias: int

    def __call__(self, values: list[int]) -> int:
        return self.bias + sum(coefficient * values[number] for number, coefficient in self.terms)


def round_to_integers(weights: np.ndarray, bias: float, kappa: int, is_product: np.ndarray) -> IntegerSum:
    """Round one affine row to fixed point. The values that it reads are at the scale 2^κ, or 4^κ if products."""
    numbers = np.flatnonzero(weights).tolist()
    terms = [(i, round(math.ldexp(weights[i], 0 if is_product[i] else kappa))) for i in numbers]
    return IntegerSum(terms, round(math.ldexp(bias, 2 * kappa)))


@dataclass(frozen=True)
class FixedPoint:
    """A source whose weights and values have `kappa` binary digits after the point.

    `quantise` makes it. Call it with inputs of the shape (…, input).
    """

    kappa: int
    certificate: float
    """No input in the box gives a larger error."""
    box: Box
    units: list[tuple[IntegerSum, ...]]
    """Each is a ReLU of one sum, or the product of two."""
    output: IntegerSum

    def exact(self, row: Any) -> Fraction:
        """Return the output for one `row` of inputs, before it is rounded to a float."""
        values = Truncation(kappa=self.kappa).digits(self.box, self.box.check_row(row))
        for unit in self.units:
            results = [part(values) >> self.kappa for part in unit]
            values.append(max(results[0], 0) if len(unit) == 1 else results[0] * results[1])
        return Fraction(self.output(values), 4**self.kappa)

    def __call__(self, inputs: Any) -> np.ndarray:
        rows = self.box.check_inputs(inputs)
        return np.array([float(self.exact(row)) for row in rows.reshape(-1, len(self.box))]).reshape(rows.shape[:-1])


def certificate(circuit: Circuit, kappa: int) -> float:
    """Bound the error of the circuit in fixed point of `kappa` digits, for all inputs in the box."""
    digit = 2.0**-kappa
    bounds = circuit.bounds
    errors = np.full(len(circuit.inputs), digit)

    def error_of(values: AffineValues) -> np.ndarray:
        known = values.weights.shape[1]
        rounded = np.where(circuit.is_product[:known], 0, digit / 2 * (bounds[:known] + errors[:known]))
        inherited = np.abs(values.weights) @ errors[:known] + (values.weights != 0) @ rounded
        return inherited + digit**2 / 2 + digit + values.rounding

    with np.errstate(over="ignore", invalid="ignore"):
        for step in circuit.steps:
            new = error_of(step[0])
            if len(step) == 2:
                other = error_of(step[1])
                sizes = [circuit.bound(factor) for factor in step]
                new = sizes[0] * other + sizes[1] * new + new * other
            errors = np.concatenate([errors, new])
        # The factor covers the rounding of this sum itself.
        return float(np.nan_to_num(error_of(circuit.output)[0] * (1 + 1e-9), nan=math.inf, posinf=math.inf))


def digits_for(circuit: Circuit, kappa: int | None, tol: float | None) -> int:
    """Return `kappa` if it is given, and otherwise the fewest digits whose certificate is within `tol`."""
    if kappa is not None:
        if tol is not None:
            raise MultiopError(f"{argument('tol')} chooses kappa, so give only one of them.")
        return whole_number("kappa", kappa, 1, MOST_DIGITS)
    tol = checks.positive_number("tol", DEFAULT_TOLERANCE if tol is None else tol)
    best = certificate(circuit, MOST_DIGITS)
    if not best <= tol:
        raise MultiopError(
            f"No number of digits certifies {tol:g}: on this box, rounding in the source's own float64 arithmetic "
            f"can be bounded only by {best:.2g}, because intervals widen with each layer. Give a larger "
            f"{argument('tol')}, or choose the digits with {argument('kappa')}, or train a narrower and shallower "
            "source."
        )
    return next(digits for digits in range(1, MOST_DIGITS + 1) if certificate(circuit, digits) <= tol)


def fixed_point(source: Source, kappa: int | None, tol: float | None) -> FixedPoint:
    """Round every neuron and product of a ReLU source, to `kappa` digits or to enough for `tol`."""
    if source.activation != RELU:
        raise MultiopError(
            f"This needs a ReLU source, but its activation is {source.activation.name}. "
            f"Train it with {checks.spell_options(activation='relu')}."
        )
    circuit = source.circuit
    kappa = digits_for(circuit, kappa, tol)

    def integer_sums(values: AffineValues) -> list[IntegerSum]:
        return [
            round_to_integers(*row, kappa, circuit.is_product) for row in zip(values.weights, values.bias, strict=True)
        ]

    units = [unit for step in circuit.steps for unit in zip(*map(integer_sums, step), strict=True)]
    return FixedPoint(kappa, certificate(circuit, kappa), source.box, units, integer_sums(circuit.output)[0])


def quantise(
    model: Model, box: Any = None, *, tol: float | None = None, kappa: int | None = None, output: str | None = None
) -> FixedPoint:
    """Convert a ReLU model to fixed point, with a `certificate` that bounds its error on the whole box.

    Args:
        model: A module, or a surrogate of a published architecture.
        box: The inputs that the result is valid for, as for `compile_narrow`.
        tol: The largest error. The fewest digits that certify it are used. The default is 1e-6.
        kappa: The number of binary digits after the point, in place of `tol`.
        output: The name of the output to convert, if a surrogate has several.
    """
    return fixed_point(source_of(model, box, output), kappa, tol)
