"""Multiplying two values with a few neurons."""

from dataclasses import dataclass
from typing import Any

from gmpy2 import mpq

from multiop.theory.ir.shallow import OUTPUT, Multiply
from multiop.theory.ir.wiring import Affine, Wiring

# These are the weights of an eighth-order central difference for the second derivative.
STENCIL = (mpq(8, 5), mpq(-1, 5), mpq(8, 315), mpq(-1, 560))
SMOOTH_LAYERS = 2 * len(STENCIL)


@dataclass(frozen=True)
class CurvedPoint:
    """A point at which an activation is curved: σ(point) = value and σ''(point) = curvature."""

    point: Any
    value: Any
    curvature: Any


def tent_product(folds: int, *, in_turn: bool = False, sharpness: int = 1) -> Multiply:
    """Multiply by the series y² = y − Σ Tⁱ(y)/4ⁱ (Yarotsky, 2017), to within 4^−folds of the bounds' product.

    σ(sharpness·z)/sharpness must be a ReLU. `in_turn` takes twice the layers, but three neurons instead of four.
    """

    def fold(wiring: Wiring, chains: list[tuple[Any, Affine]]) -> None:
        for number in range(1, folds + 1):
            ramps = wiring.layer(*((y - shift) * sharpness for _, y in chains for shift in (0, 0.5)))
            tents = [
                (first * 2 - second * 4) / sharpness for first, second in zip(ramps[::2], ramps[1::2], strict=True)
            ]
            chains = [(weight, tent) for (weight, _), tent in zip(chains, tents, strict=True)]
            for weight, tent in chains:
                wiring.held[OUTPUT] += tent * (weight / 4**number)

    def multiply(wiring: Wiring, q: Affine, r: Affine, q_bound: float, r_bound: float) -> None:
        weight = 4 * mpq(q_bound) * mpq(r_bound)
        plus, minus = ((q / q_bound + r * sign / r_bound + 2) / 4 for sign in (1, -1))
        if in_turn:
            wiring.hold("waiting", minus)
            fold(wiring, [(-weight, plus)])
            fold(wiring, [(weight, wiring.release("waiting"))])
        else:
            fold(wiring, [(-weight, plus), (weight, minus)])

    return multiply


def smooth_product(curved: CurvedPoint, step: Any) -> Multiply:
    """Multiply by qr = ((q + r)² − (q − r)²)/4, with each square from a stencil wide enough for float64."""

    def multiply(wiring: Wiring, q: Affine, r: Affine, q_bound: float, r_bound: float) -> None:
        wiring.hold("q", q / q_bound)
        wiring.hold("r", r / r_bound)
        scale = mpq(q_bound) * mpq(r_bound) / (4 * step**2 * curved.curvature)
        for distance, weight in enumerate(STENCIL, start=1):
            for sign in (1, -1):
                offset = (wiring.held["q"] + wiring.held["r"] * sign) * (distance * step)
                above, below = wiring.layer(offset + curved.point, offset * -1 + curved.point)
                wiring.held[OUTPUT] += (above + below - 2 * curved.value) * (sign * weight * scale)
        wiring.release("q")
        wiring.release("r")

    return multiply


def three_neuron_product(curved: CurvedPoint) -> Multiply:
    """Multiply in one layer, by a mixed second difference of the activation. It needs about 200 bits."""
    step = mpq(1, 2**64)

    def multiply(wiring: Wiring, q: Affine, r: Affine, q_bound: float, r_bound: float) -> None:
        q, r = q * (step / mpq(q_bound)), r * (step / mpq(r_bound))
        both, first, second = wiring.layer(*(offset + curved.point for offset in (q + r, q, r)))
        scale = mpq(q_bound) * mpq(r_bound) / (step**2 * curved.curvature)
        wiring.held[OUTPUT] += (both - first - second + curved.value) * scale

    return multiply


def tanh_curved_point(value: Any) -> CurvedPoint:
    """Describe tanh at the point 1, given the value of tanh(1) at the precision that is wanted."""
    return CurvedPoint(1, mpq(value), -2 * mpq(value) * (1 - mpq(value) ** 2))
