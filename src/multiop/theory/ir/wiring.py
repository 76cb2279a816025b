"""Building a network layer by layer. AffineValues are affine in the last layer, so sums and scalings cost no layer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import gmpy2
from gmpy2 import mpq

from multiop.theory.ir.activations import Activation
from multiop.theory.ir.networks import CONSTANT, PreciseNetwork, Row


class Affine:
    """A value as exact rational weights on the last layer's neurons, and on `CONSTANT`."""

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
    """Return a value that depends on no neuron."""
    return Affine({CONSTANT: mpq(value)})


def neuron(number: int) -> Affine:
    """Return the value of one neuron of the last layer, or of one input before there is a layer."""
    return Affine({number: mpq(1)})


def total(parts: Iterable[Affine]) -> Affine:
    """Add values together."""
    weights: dict[int, Any] = {}
    for part in parts:
        for number, weight in part.weights.items():
            weights[number] = weights[number] + weight if number in weights else weight
    return Affine(weights)


@dataclass(frozen=True)
class PassThrough:
    """How a neuron acts as the identity: v passes a layer as (σ(point + step·v) − value) / (step · slope)."""

    point: Any
    step: Any
    value: Any
    slope: Any = 1


def relu_pass_through(bound: float) -> PassThrough:
    """Pass a value of at most `bound` in size exactly, by shifting it to where a ReLU is linear."""
    return PassThrough(mpq(bound), 1, mpq(bound))


class Wiring:
    """A network under construction, with named values that are `held` from each layer to the next.

    `pass_through` says how to hold a value, given a bound on its size. Weights are rounded to `precision` bits.
    """

    def __init__(
        self, inputs: int, activation: Activation, precision: int, pass_through: Callable[[float], PassThrough]
    ) -> None:
        self.inputs = inputs
        self.activation = activation
        self.precision = precision
        self.held: dict[Any, Affine] = {}
        self._pass_through_for = pass_through
        self._pass_throughs: dict[Any, PassThrough] = {}
        self._layers: list[Any] = []
        self._round_cached = cache(self._round)

    def hold(self, name: Any, value: Affine, bound: float = 1.0) -> None:
        """Give a value a neuron in every layer, until it is released."""
        self.held[name] = value
        self._pass_throughs[name] = self._pass_through_for(bound)

    def release(self, name: Any) -> Affine:
        """Stop holding a value, and return it."""
        return self.held.pop(name)

    def layer(self, *pre_activations: Affine) -> list[Affine]:
        """Add a layer, and return σ of each pre-activation. Any earlier value that is not held is lost."""
        ways = {name: self._pass_throughs[name] for name in self.held}
        passing = [self.held[name] * way.step + way.point for name, way in ways.items()]
        self._layers.append([self._row(value) for value in (*passing, *pre_activations)])
        for number, (name, way) in enumerate(ways.items()):
            gain = 1 / mpq(way.step * way.slope)
            self.held[name] = Affine({number: gain, CONSTANT: -way.value * gain})
        return [neuron(len(passing) + number) for number in range(len(pre_activations))]

    def network(self, output: Affine) -> PreciseNetwork:
        """Finish the network with a last affine layer that gives `output`."""
        return PreciseNetwork([*self._layers, [self._row(output)]], self.inputs, self.activation, self.precision)

    def _row(self, value: Affine) -> Row:
        return [(number, *self._round_cached(weight)) for number, weight in value.weights.items() if weight]

    def _round(self, weight: Any) -> tuple[int, int]:
        """Round a weight to mantissa · 2^shift, with an odd mantissa."""
        mantissa, shift = gmpy2.mpfr(weight, self.precision).as_mantissa_exp()
        zeros = gmpy2.bit_scan1(mantissa)
        return int(mantissa >> zeros), int(shift + zeros)
