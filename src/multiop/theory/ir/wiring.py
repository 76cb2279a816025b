"""Building a network layer by layer. Values are affine in the last layer, so sums and scalings cost no layer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import gmpy2
from gmpy2 import mpq

from multiop.theory.ir.activations import Activation
from multiop.theory.ir.networks import CONSTANT, PreciseNetwork, Row


class Affine:
    """Exact rational weights on the last layer's neurons, and on `CONSTANT`."""

    def __init__(self, weights: dict[int, Any]) -> None:
        self.weights = weights

    def __add__(self, other: Any) -> "Affine":
        return total([self, other if isinstance(other, Affine) else constant(other)])

    def __mul__(self, factor: Any) -> "Affine":
        factor = mpq(factor)
        return Affine({neuron: weight * factor for neuron, weight in self.weights.items()})

    def __sub__(self, other: Any) -> "Affine":
        return self + other * -1

    def __truediv__(self, divisor: Any) -> "Affine":
        return self * (1 / mpq(divisor))


def constant(value: Any) -> Affine:
    return Affine({CONSTANT: mpq(value)})


def neuron(number: int) -> Affine:
    return Affine({number: mpq(1)})


def total(parts: Iterable[Affine]) -> Affine:
    weights: dict[int, Any] = {}
    for part in parts:
        for number, weight in part.weights.items():
            weights[number] = weights[number] + weight if number in weights else weight
    return Affine(weights)


@dataclass(frozen=True)
class Carry:
    """A value v passes a layer as (σ(point + step·v) − value) / (step · slope)."""

    point: Any
    step: Any
    value: Any
    slope: Any = 1


def relu_carry(bound: float) -> Carry:
    return Carry(mpq(bound), 1, mpq(bound))


class Wiring:
    def __init__(self, inputs: int, activation: Activation, precision: int, carry: Callable[[float], Carry]) -> None:
        """`carry` takes a bound on a value's size."""
        self.inputs, self.activation, self.precision, self._carry = inputs, activation, precision, carry
        self.held: dict[Any, Affine] = {}
        self._carries: dict[Any, Carry] = {}
        self._layers: list[Any] = []
        self._rounded = cache(self._round)

    def hold(self, name: Any, value: Affine, bound: float = 1.0) -> None:
        """Give a value a neuron in every layer, until it is released."""
        self.held[name], self._carries[name] = value, self._carry(bound)

    def release(self, name: Any) -> Affine:
        return self.held.pop(name)

    def layer(self, *pre_activations: Affine) -> list[Affine]:
        """σ of each. Whatever is not held is lost."""
        carries = [self._carries[name] for name in self.held]
        carried = [value * carry.step + carry.point for value, carry in zip(self.held.values(), carries, strict=True)]
        self._layers.append([self._row(value) for value in (*carried, *pre_activations)])
        for number, (name, carry) in enumerate(zip(self.held, carries, strict=True)):
            gain = 1 / mpq(carry.step * carry.slope)
            self.held[name] = Affine({number: gain, CONSTANT: -carry.value * gain})
        return [neuron(len(carried) + number) for number in range(len(pre_activations))]

    def network(self, output: Affine) -> PreciseNetwork:
        return PreciseNetwork([*self._layers, [self._row(output)]], self.inputs, self.activation, self.precision)

    def _row(self, value: Affine) -> Row:
        return [(number, *self._rounded(weight)) for number, weight in value.weights.items() if weight]

    def _round(self, weight: Any) -> tuple[int, int]:
        mantissa, shift = gmpy2.mpfr(weight, self.precision).as_mantissa_exp()
        zeros = gmpy2.bit_scan1(mantissa)
        return int(mantissa >> zeros), int(shift + zeros)
