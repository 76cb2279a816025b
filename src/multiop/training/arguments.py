"""Checks on the arguments of `fit`, all made before any work."""

import math
from typing import Any, TypeVar, get_args

import numpy as np

from multiop.errors import MultiopError, unknown

Number = TypeVar("Number", int, float)


def positive(flag: str, value: Any, kind: type[Number]) -> Number | None:
    if value is not None and not (
        isinstance(value, int | float | np.integer | np.floating)
        and 0 < float(value) < math.inf
        and kind(value) == value
    ):
        raise MultiopError(f"--{flag} must be a {'whole ' * (kind is int)}number above 0, but is {value!r}.")
    return None if value is None else kind(value)


def checked_budget(time: Any, steps: Any) -> tuple[float | None, int | None]:
    if time is not None and steps is not None:
        raise MultiopError("Both --time and --steps are given, but a run has one budget. Keep one of them.")
    return positive("time", time, float), positive("steps", steps, int)


def checked_seed(seed: Any) -> int:
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise MultiopError(f"--seed must be a whole number of at least 0, but is {seed!r}.")
    return int(seed)


def one_of(flag: str, value: Any, kind: Any) -> Any:
    if value is not None and value not in get_args(kind):
        raise unknown(flag, str(value), get_args(kind))
    return value
