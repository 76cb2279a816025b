"""Any Net at width m + n + 5: Theorem 2 of the arbitrary-depth paper."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gmpy2 import mpq

from multiop.errors import MultiopError, warn
from multiop.theory import checks
from multiop.theory.ir.compiled import CompiledNetwork, Plan
from multiop.theory.ir.networks import FLOAT64_BITS, DenseNetwork
from multiop.theory.ir.products import SMOOTH_LAYERS, Bend, smooth_product, tanh_bend, tent_product
from multiop.theory.ir.shallow import Multiply, Shallow
from multiop.theory.ir.sources import Model, Source, source_of
from multiop.theory.ir.wiring import Affine, Carry, Wiring, constant, neuron, relu_carry, total

FOLDS, MOST_FOLDS = 24, 30
MOST_BYTES, MOST_NEURONS = 2e9, 2e6
# GELU and SiLU are a ReLU to float64 once their argument is scaled by this.
SHARPNESS = 2**60
NOTABLE_RELATIVE_ERROR = 1e-4


def _parts(activation: str, folds: int) -> tuple[Callable[[float], Carry], Multiply, int]:
    """How values are carried and multiplied, and the layers of a product. Steps balance bias against rounding."""
    if activation == "relu":
        return relu_carry, tent_product(folds), folds
    if activation in ("gelu", "silu"):
        product = tent_product(folds, sharpness=SHARPNESS)
        return lambda bound: Carry(SHARPNESS * mpq(bound), SHARPNESS, SHARPNESS * mpq(bound)), product, folds
    sigmoid = 1 / (1 + math.exp(-1))
    point, value, slope, digits, bend, step = {
        "tanh": (0, 0, 1, 30, tanh_bend(math.tanh(1)), 64),
        "sigmoid": (0, 0.5, 0.25, 15, Bend(1, mpq(sigmoid), mpq(sigmoid * (1 - sigmoid) * (1 - 2 * sigmoid))), 16),
        "cos": (-math.pi / 2, math.cos(math.pi / 2), 1, 16, Bend(0, 1, -1), 32),
    }[activation]

    def carry(bound: float) -> Carry:
        return Carry(mpq(point), 1 / (2**digits * mpq(bound)), mpq(value), mpq(slope))

    return carry, smooth_product(bend, mpq(1, step)), SMOOTH_LAYERS


def register_plan(source: Source, folds: int | None = None, tol: float | None = None) -> Plan:
    net, box, activation = Shallow.of(source.circuit, "The register method"), source.box, source.activation
    if activation.name == "polynomial":
        raise MultiopError("The register method takes no polynomial activation. Use compile_narrow.")
    if folds is not None and activation.name not in ("relu", "gelu", "silu"):
        raise MultiopError(f"A {activation.name} network multiplies by a stencil, which has no folds. Leave them out.")
    if tol is not None:
        if folds is not None:
            raise MultiopError("tol chooses folds, so give only one of them.")
        needed = math.log(2 * net.output_bound, 4) - math.log(checks.positive("tol", tol), 4)
        folds = int(np.clip(math.ceil(needed), 1, MOST_FOLDS))
    folds = checks.whole("folds", FOLDS if folds is None else folds, 1, MOST_FOLDS)
    carry, multiply, product_layers = _parts(activation.name, folds)

    def build() -> DenseNetwork:
        wiring = Wiring(len(box), activation, FLOAT64_BITS, carry)
        for column, (centre, radius) in enumerate(zip(box.centre.tolist(), box.radius.tolist(), strict=True)):
            wiring.hold(column, (neuron(column) - centre) / radius if radius else constant(0))

        def feature(number: int) -> Affine:
            terms = (
                wiring.held[column] * weight for column, weight in enumerate(net.weights[number].tolist()) if weight
            )
            return wiring.layer(total(terms) + float(net.biases[number]))[0]

        return net.wire(wiring, feature, multiply).dense()

    width, depth = len(box) + 5, len(net.order) + net.product_count * product_layers + 1
    most_depth = int(min(MOST_BYTES / (8 * width**2), MOST_NEURONS / width))
    return Plan(source, "register", width, depth, FLOAT64_BITS, 8 * depth * width**2, most_depth, build)


def checked_register(plan: Plan, tol: float | None, precision: int | None = None) -> CompiledNetwork:
    """Rounding in float64 has no certificate, so the measured error decides."""
    network = plan.compiled(precision)
    assert network.error is not None
    if not network.error <= (math.inf if tol is None else tol):
        raise MultiopError(
            f"The register network errs by {network.error:.2g} in float64, more than the tolerance. Give a larger "
            "--tol or a smaller box, or compile a ReLU source with --method narrow."
        )
    size = float(np.abs(plan.source(plan.source.box.probes(64))).max())
    if tol is None and network.error > NOTABLE_RELATIVE_ERROR * size > 0:
        warn(f"Rounding in float64 costs this network up to {network.error:.2g}. A ReLU source would lose less.")
    return network


def compile_register(
    source: Model,
    box: Any = None,
    *,
    folds: int | None = None,
    tol: float | None = None,
    precision: int | None = None,
    output: str | None = None,
) -> CompiledNetwork:
    """A Net with m sensors and n coordinates as a plain float64 network of width m + n + 5.

    The inputs and the running output take a neuron each in every layer, and four neurons do the work. With
    ReLU, GELU or SiLU a product takes `folds` layers, by default 24 or the fewest that meet `tol`. A `precision`
    below float64's 53 bits is refused.
    """
    plan = register_plan(source_of(source, box, output), folds, tol)
    return plan.compiled(precision) if folds else checked_register(plan, tol, precision)
