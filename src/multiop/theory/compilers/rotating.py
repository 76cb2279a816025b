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
from multiop.theory.ir.wiring import Affine, Wiring, constant, neuron, relu_pass_through, total

FOLDS = 24
MOST_DEPTH = 200_000
BYTES_PER_LAYER = 2000
# A digit is read as a sum of these, largest first.
PARTS = {2: (1,), 10: (8, 4, 2, 1)}
REGISTER, PRE_ACTIVATION = "register", "pre-activation"


def rotating_plan(source: Source, kappa: int, base: int) -> Plan:
    """Plan a network that reads every input's `kappa` digits in `base` again for each neuron of the source."""
    net = Shallow.of(source.circuit, "The rotating register")
    inputs = len(source.box)
    whole_turn = base ** (inputs * kappa)
    bits = (base * whole_turn - 1).bit_length()
    precision = FLOAT64_BITS if bits <= FLOAT64_BITS else bits + 2

    def build() -> PreciseNetwork:
        wiring = Wiring(inputs, RELU, precision, relu_pass_through)
        # The register is never negative, so a ReLU passes it as it is.
        wiring.hold(REGISTER, total(neuron(j) * base ** (kappa * (inputs - 1 - j)) for j in range(inputs)), 0)

        def read_digit(worth: object) -> None:
            """Move the register's top digit to its bottom, and add `worth` times it to the pre-activation."""
            wiring.held[REGISTER] *= base
            for part in PARTS[base]:
                (shortfall,) = wiring.layer(wiring.held[REGISTER] * -1 + part * whole_turn)
                (bit,) = wiring.layer(shortfall * -1 + 1)
                wiring.held[REGISTER] -= bit * (part * (whole_turn - 1))
                wiring.held[PRE_ACTIVATION] += bit * part * worth

        def feature(number: int) -> Affine:
            # The digits are those of t in [0, 1), and the source reads 2t − 1.
            weights = net.weights[number]
            bias = float(net.biases[number] - weights.sum())
            wiring.hold(PRE_ACTIVATION, constant(bias), abs(bias) + 2 * float(np.abs(weights).sum()))
            for weight in weights.tolist():
                for place in range(1, kappa + 1):
                    read_digit(2 * mpq(weight) / base**place)
            return wiring.layer(wiring.release(PRE_ACTIVATION))[0]

        return net.wire(wiring, feature, tent_product(FOLDS, in_turn=True))

    depth = len(net.order) * (2 * len(PARTS[base]) * inputs * kappa + 1) + 2 * FOLDS * net.product_count + 1
    return Plan(
        source,
        "rotating",
        width=5,
        depth=depth,
        precision=precision,
        memory=BYTES_PER_LAYER * depth,
        most_depth=MOST_DEPTH,
        build=build,
        truncation=Truncation(kappa=kappa, base=base, signed=False),
    )
