"""Width 5 with any polynomial that is not affine: the pre-activations are packed in an angle, which doubles."""

import math
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpq

from multiop.errors import MultiopError
from multiop.theory.compilers.tanh_decoder import of_digits, pre_activations
from multiop.theory.ir.activations import Activation, horner
from multiop.theory.ir.box import Truncation
from multiop.theory.ir.compiled import Plan
from multiop.theory.ir.networks import PreciseNetwork
from multiop.theory.ir.products import Bend, three_neuron_product
from multiop.theory.ir.shallow import Shallow
from multiop.theory.ir.sources import Source
from multiop.theory.ir.wiring import Affine, Carry, Wiring, constant

MOST_DEPTH = 30_000
BYTES_PER_LAYER = 2500
COSINE = "cosine"
# sin z is z to four digits up to 1 over this.
SINE_MARGIN = 64


def _bend_and_slope(activation: Activation) -> tuple[Bend, Any]:
    """At a point where neither derivative vanishes. Weights are shortest where both are powers of two."""
    series = [[mpq(coefficient) for coefficient in activation.coefficients]]
    for _ in range(2):
        series.append([power * coefficient for power, coefficient in enumerate(series[-1])][1:])
    found = [(point, *(horner(terms, mpq(point)) for terms in series)) for point in sorted(range(-16, 17), key=abs)]
    point, value, slope, curvature = min(
        (entry for entry in found if entry[2] and entry[3]),
        key=lambda entry: sum(gmpy2.popcount(abs(derivative.numerator)) > 1 for derivative in entry[2:]),
    )
    return Bend(point, value, curvature), slope


def cosine_plan(source: Source, kappa: int, activation: Activation) -> Plan:
    net, inputs = Shallow.of(source.circuit, "Width 5 with a polynomial"), len(source.box)
    # A source with the polynomial itself gets its pre-activation z as 2^guard · sin(z / 2^guard).
    applies_polynomial = source.activation == activation
    guard = kappa // 2 if applies_polynomial else 0
    reach = float((np.abs(net.weights).sum(axis=1) + np.abs(net.biases)).max())
    if applies_polynomial and reach * SINE_MARGIN > 2**guard:
        raise MultiopError(
            f"The source's pre-activations reach {reach:.3g}, which {kappa} digits cannot decode. Give a kappa "
            f"of at least {2 * math.ceil(math.log2(reach * SINE_MARGIN))}."
        )
    nodes, width = pre_activations(net, kappa, 1 / (2 * math.pi)), 2 * kappa + guard
    later_doublings = width * max(0, len(nodes) - 1)
    first_doublings = later_doublings // 2 + width + 32 + 2 * max(0, int(reach).bit_length() - 8)
    carry_bits = 2 * (first_doublings + later_doublings) + 64
    precision = 2 * carry_bits + 64

    def build() -> PreciseNetwork:
        bend, slope = _bend_and_slope(activation)
        carry = Carry(bend.point, mpq(1, 2**carry_bits), bend.value, slope)
        wiring, step = Wiring(inputs, activation, precision, lambda _: carry), mpq(1, 2 ** (carry_bits // 2))
        turns = constant(0)
        for found in reversed(nodes):
            field = of_digits(found) * -1 + mpq(2**width, 4) if applies_polynomial else of_digits(found)
            turns = (turns + field) / 2**width
        wiring.hold(COSINE, turns * (2 * mpq(gmpy2.const_pi(precision)) / 2**first_doublings))
        doublings = iter([first_doublings, *[width] * len(nodes)])
        gain = 2 / (step**2 * bend.curvature)

        def feature(_: int) -> Affine:
            # From a tiny angle c, 2c² − 1 is −cos 2c, and each further step doubles the angle.
            cosine = wiring.release(COSINE)
            for _doubling in range(next(doublings)):
                above, below = wiring.layer(cosine * step + bend.point, cosine * -step + bend.point)
                cosine = (above + below - 2 * bend.value) * gain - 1
            wiring.hold(COSINE, cosine)
            return wiring.layer(cosine * 2**guard)[0] if applies_polynomial else cosine

        return net.wire(wiring, feature, three_neuron_product(bend))

    depth = first_doublings + later_doublings + applies_polynomial * len(nodes) + net.product_count + 1
    sizes = 5, depth, precision, BYTES_PER_LAYER * depth, MOST_DEPTH
    return Plan(source, "polynomial", *sizes, build, Truncation(kappa=kappa))
