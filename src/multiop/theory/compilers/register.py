"""Any Net at width m + n + 5: Theorem 2 of the arbitrary-depth paper."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gmpy2 import mpq

from multiop.errors import MultiopError, argument, warn, whole_number
from multiop.theory import checks
from multiop.theory.ir.compiled import CompiledNetwork, Plan
from multiop.theory.ir.networks import FLOAT64_BITS, DenseNetwork
from multiop.theory.ir.products import SMOOTH_LAYERS, CurvedPoint, smooth_product, tanh_curved_point, tent_product
from multiop.theory.ir.shallow import Multiply, Shallow
from multiop.theory.ir.sources import Model, Source, source_of
from multiop.theory.ir.wiring import Affine, PassThrough, Wiring, constant, neuron, relu_pass_through, total

FOLDS = 24
MOST_FOLDS = 30
MOST_BYTES = 2e9
MOST_NEURONS = 2e6
# GELU and SiLU are a ReLU to float64 once their argument is scaled by this.
SHARPNESS = 2**60
NOTABLE_RELATIVE_ERROR = 1e-4


def _building_blocks(activation: str, folds: int) -> tuple[Callable[[float], PassThrough], Multiply, int]:
    """Return how an activation passes a value on, how it multiplies two, and the layers that a product takes."""
    if activation == "relu":
        return relu_pass_through, tent_product(folds), folds
    if activation in ("gelu", "silu"):

        def sharpened(bound: float) -> PassThrough:
            return PassThrough(SHARPNESS * mpq(bound), SHARPNESS, SHARPNESS * mpq(bound))

        return sharpened, tent_product(folds, sharpness=SHARPNESS), folds

    # A value passes where the activation is nearly linear, and is multiplied where it is curved. The size of each
    # step balances the error of that approximation against rounding in float64.
    if activation == "tanh":
        linear = PassThrough(point=0, step=mpq(1, 2**30), value=0, slope=1)
        multiply = smooth_product(tanh_curved_point(math.tanh(1)), mpq(1, 64))
    elif activation == "sigmoid":
        linear = PassThrough(point=0, step=mpq(1, 2**15), value=0.5, slope=0.25)
        at_one = 1 / (1 + math.exp(-1))
        curvature = at_one * (1 - at_one) * (1 - 2 * at_one)
        multiply = smooth_product(CurvedPoint(1, mpq(at_one), mpq(curvature)), mpq(1, 16))
    else:
        assert activation == "cos"
        linear = PassThrough(point=-math.pi / 2, step=mpq(1, 2**16), value=math.cos(math.pi / 2), slope=1)
        multiply = smooth_product(CurvedPoint(0, 1, -1), mpq(1, 32))

    def pass_through(bound: float) -> PassThrough:
        return PassThrough(mpq(linear.point), linear.step / mpq(bound), mpq(linear.value), mpq(linear.slope))

    return pass_through, multiply, SMOOTH_LAYERS


def register_plan(source: Source, folds: int | None = None, tol: float | None = None) -> Plan:
    """Check the arguments of `compile_register`, and plan its network."""
    net = Shallow.of(source.circuit, "The register method")
    box, activation = source.box, source.activation
    if activation.name == "polynomial":
        raise MultiopError("The register method takes no polynomial activation. Use compile_narrow.")
    if folds is not None and activation.name not in ("relu", "gelu", "silu"):
        raise MultiopError(f"A {activation.name} network multiplies by a stencil, which has no folds. Leave them out.")
    if tol is not None:
        if folds is not None:
            raise MultiopError("tol chooses folds, so give only one of them.")
        needed = math.log(2 * net.output_bound, 4) - math.log(checks.positive_number("tol", tol), 4)
        folds = int(np.clip(math.ceil(needed), 1, MOST_FOLDS))
    folds = whole_number("folds", FOLDS if folds is None else folds, 1, MOST_FOLDS)
    pass_through, multiply, product_layers = _building_blocks(activation.name, folds)

    def build() -> DenseNetwork:
        wiring = Wiring(len(box), activation, FLOAT64_BITS, pass_through)
        for column, (centre, radius) in enumerate(zip(box.centre.tolist(), box.radius.tolist(), strict=True)):
            wiring.hold(column, (neuron(column) - centre) / radius if radius else constant(0))

        def feature(number: int) -> Affine:
            terms = (
                wiring.held[column] * weight for column, weight in enumerate(net.weights[number].tolist()) if weight
            )
            return wiring.layer(total(terms) + float(net.biases[number]))[0]

        return net.wire(wiring, feature, multiply).dense()

    width = len(box) + 5
    depth = len(net.order) + net.product_count * product_layers + 1
    return Plan(
        source,
        "register",
        width=width,
        depth=depth,
        precision=FLOAT64_BITS,
        memory=8 * depth * width**2,
        most_depth=int(min(MOST_BYTES / (8 * width**2), MOST_NEURONS / width)),
        build=build,
    )


def checked_register(plan: Plan, tol: float | None, precision: int | None = None) -> CompiledNetwork:
    """Build a register network, and hold its measured error to `tol`. Rounding in float64 has no certificate."""
    network = plan.compiled(precision)
    assert network.error is not None
    if not network.error <= (math.inf if tol is None else tol):
        raise MultiopError(
            f"The register network errs by {network.error:.2g} in float64, more than the tolerance. Give a larger "
            f"{argument('tol')} or a smaller box, or compile a ReLU source with {checks.spell_method('narrow')}."
        )
    size = float(np.abs(plan.source(plan.source.box.probes(64))).max())
    if tol is None and size > 0 and network.error > NOTABLE_RELATIVE_ERROR * size:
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
    """Compile a Net with m sensors and n coordinates to a plain float64 network of width m + n + 5.

    The inputs and the running output take a neuron each in every layer, and four neurons do the work.

    Args:
        source: A Net, a plain network with one hidden layer, or a surrogate of the model `net`.
        box: The inputs that the result is valid for, as for `compile_narrow`.
        folds: The layers that a product takes with ReLU, GELU or SiLU. Each divides its error by 4. The default is 24.
        tol: The largest error, in place of `folds`. The fewest folds that meet it are used, and a network whose
            measured error is larger is refused.
        precision: A number of bits. Fewer than float64's 53 are refused.
        output: The name of the output to compile, if a surrogate has several.
    """
    plan = register_plan(source_of(source, box, output), folds, tol)
    return plan.compiled(precision) if folds else checked_register(plan, tol, precision)
