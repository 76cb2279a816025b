"""Width 5 on truncated inputs: Theorems 3 to 5 and Corollary 6 of the arbitrary-depth paper."""

from typing import Any

from multiop.errors import MultiopError, unknown
from multiop.theory import checks
from multiop.theory.compilers.cosine_decoder import cosine_plan
from multiop.theory.compilers.fixed_point import MOST_DIGITS
from multiop.theory.compilers.packed import packed_plan
from multiop.theory.compilers.rotating import PARTS, rotating_plan
from multiop.theory.compilers.tanh_decoder import tanh_plan
from multiop.theory.ir.activations import RELU, Activation, Polynomial
from multiop.theory.ir.compiled import CompiledNetwork, Plan
from multiop.theory.ir.sources import Model, Source, source_of

ENCODINGS = ("packed", "rotating")
DEFAULT_DIGITS = {2: 24, 10: 7}
SQUARE = (0.0, 0.0, 1.0)


def narrow_plan(
    source: Source,
    kappa: int | None = None,
    tol: float | None = None,
    encoding: str = "packed",
    base: int = 2,
    activation: Polynomial | None = None,
) -> Plan:
    own = source.activation
    if encoding not in ENCODINGS:
        raise unknown("encoding", encoding, ENCODINGS)
    if base not in PARTS or (base != 2 and encoding != "rotating"):
        raise MultiopError(f"The base must be 2, or 10 with the rotating encoding, but is {base!r}.")
    if own.name not in ("relu", "tanh", "cos", "polynomial") or (encoding == "rotating" and own != RELU):
        raise MultiopError(
            f"The source's activation is {own.name}, but the {encoding} encoding at width 5 is built for "
            f"{'relu' if encoding == 'rotating' else 'relu, tanh, cos and polynomials'}. Train it with "
            "--option activation=relu, or compile a net with --method register."
        )
    target = own if activation is None else Activation.of(activation)
    if own.name == "cos" and activation is None:
        target = Activation(name="polynomial", coefficients=SQUARE)
    if target is None or (target != own and (own.name, target.name) != ("cos", "polynomial")):
        raise MultiopError("The result has the source's activation. Only a cos source takes another: a Polynomial.")
    if own == RELU and encoding == "packed":
        return packed_plan(source, kappa, tol)
    if tol is not None:
        raise MultiopError("Only the packed ReLU network has a certificate to meet --tol by. Give --kappa instead.")
    kappa = checks.whole("kappa", DEFAULT_DIGITS[base] if kappa is None else kappa, 1, MOST_DIGITS)
    if encoding == "rotating":
        return rotating_plan(source, kappa, base)
    return tanh_plan(source, kappa) if own.name == "tanh" else cosine_plan(source, kappa, target)


def compile_narrow(
    source: Model,
    box: Any = None,
    *,
    kappa: int | None = None,
    tol: float | None = None,
    encoding: str = "packed",
    base: int = 2,
    activation: Polynomial | None = None,
    precision: int | None = None,
    output: str | None = None,
) -> CompiledNetwork:
    """A source as a plain network of width 5, on inputs truncated to `kappa` digits.

    A ReLU source may have any depth, and gets a certificate: `tol`, by default 1e-6, chooses the fewest digits
    that meet it. A Net may instead use tanh, cos or a `Polynomial`, or with ReLU the paper's `rotating` encoding
    in `base` 2 or 10. A cos source is compiled to the polynomial `activation`, by default z². A construction
    that needs more bits than `precision` is refused.
    """
    return narrow_plan(source_of(source, box, output), kappa, tol, encoding, base, activation).compiled(precision)
