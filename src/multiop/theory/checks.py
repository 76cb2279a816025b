"""Checks on arguments that several constructions share."""

import math
from typing import Any

import numpy as np

from multiop.errors import MultiopError


def whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise MultiopError(f"{name} must be a whole number from {least:,} to {most:,}, but is {value!r}.")
    return int(value)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, int | float | np.integer | np.floating) or not 0 < float(value) < math.inf:
        raise MultiopError(f"{name} must be a number above 0, but is {value!r}.")
    return float(value)


def as_array(values: Any) -> np.ndarray:
    return np.array(values.detach().cpu().double().numpy() if hasattr(values, "detach") else values, np.float64)
