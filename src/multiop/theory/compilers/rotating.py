"""A ReLU Net at width 5 in the paper's own encoding: the inputs' digits go round in one register."""

import numpy as np
from gmpy2 import mpq

from multiop.theory.ir.activations import RELU
from multiop.theory.ir.box import Truncation
from multiop.theory.ir.compiled import Plan
from multiop.theory.ir.networks import FLOAT64_BITS, PreciseNetwork
from multiop.theory.ir.products import tent_product
from multiop.theory.ir.shallow import Shallow
from multiop.theory.ir.sources import Source
from multiop.theory.ir.wiring import Affine, Wiring, constant, neuron, relu_carry, total

FOLDS = 24
MOST_DEPTH = 200_000
BYTES_PER_LAYER = 2000
# A digit is read as a sum of these, largest first.
PARTS = {2: (1,), 10: (8, 4, 2, 1)}
REGISTER, PRE_ACTIVATION = "register", "pre-activation"


def rotating_plan(source: Source, kappa: int, base: int) -> Plan:
    net, inputs = Shallow.of(source.circuit, "The rotating register"), len(source.box)
    whole_turn = base ** (inputs * kappa)
    bits = (base * whole_turn - 1).bit_length()
    precision = FLOAT64_BITS if bits <= FLOAT64_BITS else bits + 2

    def build() -> PreciseNetwork:
        wiring = Wiring(inputs, RELU, precision, relu_carry)
        # The register is never negative, so a ReLU passes it as it is.
        wiring.hold(REGISTER, total(neuron(j) * base ** (kappa * (inputs - 1 - j)) for j in range(inputs)), 0)

        def read_digit(worth: object) -> None:
            wiring.held[REGISTER] *= base
            for part in PARTS[base]:
                (shortfall,) = wiring.layer(wiring.held[REGISTER] * -1 + part * whole_turn)
                (bit,) = wiring.layer(shortfall * -1 + 1)
                wiring.held[REGISTER] -= bit * (part * (whole_turn - 1))
                wiring.held[PRE_ACTIVATION] += bit * part * worth

        def feature(number: int) -> Affine:
            # The digits are those of t in [0, 1), and the source reads 2t − 1.
            weights, bias = net.weights[number], float(net.biases[number] - net.weights[number].sum())
            wiring.hold(PRE_ACTIVATION, constant(bias), abs(bias) + 2 * float(np.abs(weights).sum()))
            for weight in weights.tolist():
                for place in range(1, kappa + 1):
                    read_digit(2 * mpq(weight) / base**place)
            return wiring.layer(wiring.release(PRE_ACTIVATION))[0]

        return net.wire(wiring, feature, tent_product(FOLDS, in_turn=True))

    depth = len(net.order) * (2 * len(PARTS[base]) * inputs * kappa + 1) + 2 * FOLDS * net.product_count + 1
    sizes = 5, depth, precision, BYTES_PER_LAYER * depth, MOST_DEPTH
    return Plan(source, "rotating", *sizes, build, Truncation(kappa=kappa, base=base, signed=False))
