"""Width 5 with any polynomial that is not affine: the pre-activations are packed in an angle, which doubles."""

import math
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpq

from multiop.errors import MultiopError
from multiop.theory.compilers.tanh_decoder import as_affine, pre_activations
from multiop.theory.ir.activations import Activation, horner
from multiop.theory.ir.box import Truncation
from multiop.theory.ir.compiled import Plan
from multiop.theory.ir.networks import PreciseNetwork
from multiop.theory.ir.products import CurvedPoint, three_neuron_product
from multiop.theory.ir.shallow import Shallow
from multiop.theory.ir.sources import Source
from multiop.theory.ir.wiring import Affine, PassThrough, Wiring, constant

MOST_DEPTH = 30_000
BYTES_PER_LAYER = 2500
COSINE = "cosine"
# sin z equals z to four digits while z is below 1 / SINE_MARGIN.
SINE_MARGIN = 64


def _curved_point_and_slope(activation: Activation) -> tuple[CurvedPoint, Any]:
    """Choose a whole point at which neither derivative vanishes. Weights are shortest where both are powers of two."""
    series = [[mpq(coefficient) for coefficient in activation.coefficients]]
    for _ in range(2):
        series.append([power * coefficient for power, coefficient in enumerate(series[-1])][1:])
    candidates = []
    for point in sorted(range(-16, 17), key=abs):
        value, slope, curvature = (horner(terms, mpq(point)) for terms in series)
        if slope and curvature:
            candidates.append((CurvedPoint(point, value, curvature), slope))

    def count_long_weights(candidate: tuple[CurvedPoint, Any]) -> int:
        curved, slope = candidate
        return sum(gmpy2.popcount(abs(derivative.numerator)) > 1 for derivative in (slope, curved.curvature))

    return min(candidates, key=count_long_weights)


def cosine_plan(source: Source, kappa: int, activation: Activation) -> Plan:
    """Plan a width-5 network of the polynomial `activation`, for a Net that uses cos or that polynomial."""
    net = Shallow.of(source.circuit, "Width 5 with a polynomial")
    inputs = len(source.box)
    # A source with the polynomial itself gets its pre-activation z as 2^guard · sin(z / 2^guard).
    applies_polynomial = source.activation == activation
    guard = kappa // 2 if applies_polynomial else 0
    reach = float((np.abs(net.weights).sum(axis=1) + np.abs(net.biases)).max())
    if applies_polynomial and reach * SINE_MARGIN > 2**guard:
        raise MultiopError(
            f"The source's pre-activations reach {reach:.3g}, which {kappa} digits cannot decode. Give a kappa "
            f"of at least {2 * math.ceil(math.log2(reach * SINE_MARGIN))}."
        )
    sums = pre_activations(net, kappa, 1 / (2 * math.pi))
    width = 2 * kappa + guard
    later_doublings = width * max(0, len(sums) - 1)
    first_doublings = later_doublings // 2 + width + 32 + 2 * max(0, int(reach).bit_length() - 8)
    step_bits = 2 * (first_doublings + later_doublings) + 64
    precision = 2 * step_bits + 64

    def build() -> PreciseNetwork:
        curved, slope = _curved_point_and_slope(activation)
        pass_through = PassThrough(curved.point, mpq(1, 2**step_bits), curved.value, slope)
        wiring = Wiring(inputs, activation, precision, lambda _: pass_through)
        step = mpq(1, 2 ** (step_bits // 2))
        turns = constant(0)
        for integer_sum in reversed(sums):
            field = as_affine(integer_sum)
            if applies_polynomial:
                # sin z is the cosine of a quarter turn less z.
                field = field * -1 + mpq(2**width, 4)
            turns = (turns + field) / 2**width
        wiring.hold(COSINE, turns * (2 * mpq(gmpy2.const_pi(precision)) / 2**first_doublings))
        doublings = iter([first_doublings, *[width] * len(sums)])
        gain = 2 / (step**2 * curved.curvature)

        def feature(_: int) -> Affine:
            # From a tiny angle c, 2c² − 1 is −cos 2c, and each further step doubles the angle.
            cosine = wiring.release(COSINE)
            for _doubling in range(next(doublings)):
                above, below = wiring.layer(cosine * step + curved.point, cosine * -step + curved.point)
                cosine = (above + below - 2 * curved.value) * gain - 1
            wiring.hold(COSINE, cosine)
            return wiring.layer(cosine * 2**guard)[0] if applies_polynomial else cosine

        return net.wire(wiring, feature, three_neuron_product(curved))

    polynomial_layers = len(sums) if applies_polynomial else 0
    depth = first_doublings + later_doublings + polynomial_layers + net.product_count + 1
    return Plan(
        source,
        "polynomial",
        width=5,
        depth=depth,
        precision=precision,
        memory=BYTES_PER_LAYER * depth,
        most_depth=MOST_DEPTH,
        build=build,
        truncation=Truncation(kappa=kappa),
    )
