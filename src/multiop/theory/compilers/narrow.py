"""Width 5 on truncated inputs: Theorems 3 to 5 and Corollary 6 of the arbitrary-depth paper."""

from typing import Any

from multiop.errors import MultiopError, argument, unknown, whole_number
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
    """Check the arguments of `compile_narrow`, and plan the construction that suits the source's activation."""
    if encoding not in ENCODINGS:
        raise unknown("encoding", encoding, ENCODINGS)
    if base not in PARTS or (base != 2 and encoding != "rotating"):
        raise MultiopError(f"The base must be 2, or 10 with the rotating encoding, but is {base!r}.")
    _check_encoding_takes(source.activation, encoding)
    target = _target_activation(source.activation, activation)
    if source.activation == RELU and encoding == "packed":
        return packed_plan(source, kappa, tol)
    if tol is not None:
        raise MultiopError(
            f"Only the packed ReLU network has a certificate to meet {argument('tol')} by. "
            f"Give {argument('kappa')} instead."
        )
    kappa = whole_number("kappa", DEFAULT_DIGITS[base] if kappa is None else kappa, 1, MOST_DIGITS)
    if encoding == "rotating":
        return rotating_plan(source, kappa, base)
    if source.activation.name == "tanh":
        return tanh_plan(source, kappa)
    return cosine_plan(source, kappa, target)


def _check_encoding_takes(activation: Activation, encoding: str) -> None:
    if encoding == "rotating":
        is_supported, supported = activation == RELU, "relu"
    else:
        is_supported = activation.name in ("relu", "tanh", "cos", "polynomial")
        supported = "relu, tanh, cos and polynomials"
    if not is_supported:
        raise MultiopError(
            f"The source's activation is {activation.name}, but the {encoding} encoding at width 5 is built for "
            f"{supported}. Train it with {checks.spell_options(activation='relu')}, or compile a net with "
            f"{checks.spell_method('register')}."
        )


def _target_activation(of_source: Activation, requested: Polynomial | None) -> Activation:
    """Return the activation of the result: the source's, except that cos becomes a polynomial."""
    is_cosine = of_source.name == "cos"
    if requested is None:
        return Activation(name="polynomial", coefficients=SQUARE) if is_cosine else of_source
    target = Activation.of(requested)
    if target is not None and (target == of_source or (is_cosine and target.name == "polynomial")):
        return target
    raise MultiopError("The result has the source's activation. Only a cos source takes another: a Polynomial.")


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
    """Compile a model to a plain network of width 5, which reads its inputs truncated to `kappa` digits.

    A ReLU source may have any depth, and gets a certificate of its error. A Net may instead use tanh, cos or a
    `Polynomial`.

    Args:
        source: A module, or a surrogate of a published architecture.
        box: The inputs that the result is valid for. For a module it is `(lower, upper)`, each one number or one for
            each input, and by default (−1, 1). For a surrogate it is a dict of such pairs by variable, and by default
            the training ranges.
        kappa: The number of digits that are kept of each input. Where `tol` does not choose it, the default is 24, or 7
            in base 10.
        tol: The largest error of a packed ReLU network, in place of `kappa`. The fewest digits that certify it are
            used. The default is 1e-6.
        encoding: `packed`, or for a ReLU Net the paper's `rotating`.
        base: The base of the digits: 2, or 10 with the rotating encoding.
        activation: The polynomial that a cos source is compiled to. The default is z².
        precision: A number of bits. A construction that needs more is refused.
        output: The name of the output to compile, if a surrogate has several.
    """
    return narrow_plan(source_of(source, box, output), kappa, tol, encoding, base, activation).compiled(precision)
