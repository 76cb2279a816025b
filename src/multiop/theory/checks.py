"""Checks on arguments that several constructions share, and the advice that their messages give."""

import math
from typing import Any

import numpy as np

from multiop.errors import MultiopError, in_callers_terms


def positive_number(name: str, value: Any) -> float:
    """Return `value` as a float, or raise an error that calls it `name` if it is not finite and above 0."""
    if not isinstance(value, int | float | np.integer | np.floating) or not 0 < float(value) < math.inf:
        raise MultiopError(f"{name} must be a number above 0, but is {value!r}.")
    return float(value)


def as_array(values: Any) -> np.ndarray:
    """Return a float64 copy of a tensor or of anything like an array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().double().numpy()
    return np.array(values, np.float64)


def spell_options(**options: object) -> str:
    """Spell a model's options as the caller would give them to training."""
    flags = " ".join(f"--option {name}={value}" for name, value in options.items())
    return in_callers_terms(command=flags, python=f"options={options!r}")


def spell_method(method: str) -> str:
    """Spell the choice of the `narrow` or the `register` compiler as the caller would make it."""
    return in_callers_terms(command=f"--method {method}", python=f"compile_{method}")


def spell_compilable_models() -> str:
    """Spell the choice of a model that the compilers take as the caller would make it."""
    return in_callers_terms(
        command="--model net, deeponet, monet or mno", python="model='net', 'deeponet', 'monet' or 'mno'"
    )
