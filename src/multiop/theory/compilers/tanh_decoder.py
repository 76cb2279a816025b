"""A tanh Net at width 5: its pre-activations are packed in one register, and a steep tanh reads each bit."""

import gmpy2
import numpy as np
from gmpy2 import mpq

from multiop.theory.compilers.fixed_point import IntegerSum, round_to_integers
from multiop.theory.compilers.packed import field_width
from multiop.theory.ir.box import Truncation
from multiop.theory.ir.compiled import Plan
from multiop.theory.ir.networks import PreciseNetwork
from multiop.theory.ir.products import tanh_curved_point, three_neuron_product
from multiop.theory.ir.shallow import Shallow
from multiop.theory.ir.sources import Source
from multiop.theory.ir.wiring import Affine, PassThrough, Wiring, constant, neuron, total

SPARE_BITS = 256
MOST_DEPTH = 40_000
REGISTER, PRE_ACTIVATION = "register", "pre-activation"


def pre_activations(net: Shallow, kappa: int, scale: float = 1.0) -> list[IntegerSum]:
    """Return `scale` times each neuron's pre-activation in fixed point, in the order in which they are used."""
    no_products = np.zeros(net.weights.shape[1], dtype=bool)
    return [
        round_to_integers(scale * net.weights[number], scale * net.biases[number], kappa, no_products)
        for number in net.order
    ]


def as_affine(integer_sum: IntegerSum) -> Affine:
    """Return a sum of the truncated inputs as a value that a `Wiring` can hold."""
    return total(neuron(number) * coefficient for number, coefficient in integer_sum.terms) + integer_sum.bias


def tanh_plan(source: Source, kappa: int) -> Plan:
    """Plan a width-5 tanh network that decodes one bit of a pre-activation in each layer."""
    net = Shallow.of(source.circuit, "Width 5 with tanh")
    inputs = len(source.box)
    sums = pre_activations(net, kappa)
    widths = [field_width(integer_sum, [2**kappa] * inputs, kappa)[0] for integer_sum in sums]
    bits = sum(widths)
    precision = bits + SPARE_BITS

    def build() -> PreciseNetwork:
        step = mpq(1, 2 ** (2 * bits + 64))

        def pass_through(bound: float) -> PassThrough:
            return PassThrough(point=0, step=step / 2 ** int(bound).bit_length(), value=0)

        wiring = Wiring(inputs, source.activation, precision, pass_through)
        register = constant(0)
        for integer_sum, width in zip(sums, widths, strict=True):
            register = register * 2**width + as_affine(integer_sum) + 2 ** (width - 1)
        wiring.hold(REGISTER, register)
        remaining = iter(widths)
        tops = reversed(range(bits))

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
            curved = tanh_curved_point(gmpy2.tanh(1))
        return net.wire(wiring, feature, three_neuron_product(curved))

    depth = bits + len(sums) + net.product_count + 1
    return Plan(
        source,
        "tanh",
        width=5,
        depth=depth,
        precision=precision,
        memory=depth * (2000 + bits),
        most_depth=MOST_DEPTH,
        build=build,
        truncation=Truncation(kappa=kappa),
    )
