"""A tanh Net at width 5: its pre-activations are packed in one register, and a steep tanh reads each bit."""

import gmpy2
import numpy as np
from gmpy2 import mpq

from multiop.theory.compilers.fixed_point import Node, node
from multiop.theory.compilers.packed import field_width
from multiop.theory.ir.box import Truncation
from multiop.theory.ir.compiled import Plan
from multiop.theory.ir.networks import PreciseNetwork
from multiop.theory.ir.products import tanh_bend, three_neuron_product
from multiop.theory.ir.shallow import Shallow
from multiop.theory.ir.sources import Source
from multiop.theory.ir.wiring import Affine, Carry, Wiring, constant, neuron, total

SPARE_BITS = 256
MOST_DEPTH = 40_000
REGISTER, PRE_ACTIVATION = "register", "pre-activation"


def pre_activations(net: Shallow, kappa: int, scale: float = 1.0) -> list[Node]:
    no_products = np.zeros(net.weights.shape[1], dtype=bool)
    return [node(scale * net.weights[number], scale * net.biases[number], kappa, no_products) for number in net.order]


def of_digits(found: Node) -> Affine:
    return total(neuron(number) * coefficient for number, coefficient in found.terms) + found.bias


def tanh_plan(source: Source, kappa: int) -> Plan:
    net, inputs = Shallow.of(source.circuit, "Width 5 with tanh"), len(source.box)
    nodes = pre_activations(net, kappa)
    widths = [field_width(found, [2**kappa] * inputs, kappa)[0] for found in nodes]
    bits = sum(widths)
    precision = bits + SPARE_BITS

    def build() -> PreciseNetwork:
        step = mpq(1, 2 ** (2 * bits + 64))
        wiring = Wiring(
            inputs, source.activation, precision, lambda bound: Carry(0, step / 2 ** int(bound).bit_length(), 0)
        )
        register = constant(0)
        for found, width in zip(nodes, widths, strict=True):
            register = register * 2**width + of_digits(found) + 2 ** (width - 1)
        wiring.hold(REGISTER, register)
        remaining, tops = iter(widths), reversed(range(bits))

        def feature(_: int) -> Affine:
            width = next(remaining)
            wiring.hold(PRE_ACTIVATION, constant(mpq(-(2 ** (width - 1)), 4**kappa)))
            for place in reversed(range(width)):
                top = 2 ** next(tops)
                (sign,) = wiring.layer((wiring.held[REGISTER] - top + 0.5) * (2 * precision))
                wiring.held[REGISTER] -= (sign + 1) * mpq(top, 2)
                wiring.held[PRE_ACTIVATION] += (sign + 1) * mpq(2**place, 2 * 4**kappa)
            return wiring.layer(wiring.release(PRE_ACTIVATION))[0]

        with gmpy2.context(precision=SPARE_BITS + 64):
            bend = tanh_bend(gmpy2.tanh(1))
        return net.wire(wiring, feature, three_neuron_product(bend))

    depth = bits + len(nodes) + net.product_count + 1
    return Plan(source, "tanh", 5, depth, precision, depth * (2000 + bits), MOST_DEPTH, build, Truncation(kappa=kappa))
