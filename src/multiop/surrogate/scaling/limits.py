"""The bounds that an output is known to keep, such as 0 and 1 for a saturation."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch

from multiop.errors import MultiopError, argument, unknown, warn
from multiop.surrogate.scaling.whole import Scaling

# A solver may overshoot a bound by this share of the output's range without a warning.
OVERSHOOT = 1e-3

Limits = dict[str, tuple[float, float]]


def checked_limits(bounds: Mapping[str, Any] | None, outputs: Collection[str]) -> Limits:
    """Read each output's `(low, high)` or `"LOW:HIGH"`, in which one end may be left open."""
    limits = {}
    for name, ends in (bounds or {}).items():
        if name not in outputs:
            raise unknown("output", name, outputs, f" for {argument('bounds')}")
        try:
            first, second = ends.split(":") if isinstance(ends, str) else ends
            low = -math.inf if first in ("", None) else float(first)
            high = math.inf if second in ("", None) else float(second)
        except (TypeError, ValueError):
            low = high = math.nan
        if not low < high:
            raise MultiopError(
                f"The bounds of '{name}' must be a lower and a higher number, as in 0:1, or one of them, as in 0:, but "
                f"are {ends!r}."
            )
        limits[name] = low, high
    return limits


def set_limits(scaling: Scaling, limits: Limits) -> None:
    """Have every later prediction clipped, and warn of training runs that were not within the bounds."""
    for name, (low, high) in limits.items():
        of = scaling.of[name]
        of.limits = torch.tensor([low, high], dtype=torch.float64)
        seen = of.range()
        slack = OVERSHOOT * (seen["max"] - seen["min"])
        if seen["min"] < low - slack or seen["max"] > high + slack:
            warn(
                f"'{name}' runs from {seen['min']:.4g} to {seen['max']:.4g} in training, outside its bounds of "
                f"{low:g} to {high:g}. Predictions are clipped to the bounds all the same."
            )


def limits_of(scaling: Scaling) -> Limits:
    """Return the bounds that have been set."""
    return {
        name: (float(of.limits[0]), float(of.limits[1])) for name, of in scaling.of.items() if of.limits is not None
    }
