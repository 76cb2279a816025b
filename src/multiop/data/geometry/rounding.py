"""Telling points that were rounded on their way through a file from points that lie elsewhere."""

import math

import numpy as np

# Numbers with fewer significant digits are round by nature, such as 0.25, and those with more are as good as exact.
ROUNDED_DIGITS = range(4, 11)
MOST_VALUES = 2000
# As shares of a coordinate's extent: a difference that never matters, and the most that rounding may explain.
NEGLIGIBLE = 1e-6
COARSEST_ROUNDING = 1e-2


def last_place(values: np.ndarray) -> float:
    """Return the step between floating-point numbers at the largest value, in float32 if all of them fit in that."""
    with np.errstate(over="ignore"):
        is_single = np.array_equal(values.astype(np.float32), values)
    return float(np.abs(values).max(initial=0) * np.finfo(np.float32 if is_single else np.float64).eps)


def rounding_error(values: np.ndarray) -> float:
    """Estimate how far these values of one coordinate may lie from the true ones, from the digits that they have."""
    values = np.asarray(values, dtype=np.float64).ravel()
    values = values[np.isfinite(values) & (np.abs(values) > np.finfo(np.float64).tiny)]
    if not values.size:
        return 0.0
    largest = np.abs(values).max()
    binary = last_place(values)
    some = values[:: math.ceil(len(values) / MOST_VALUES)]
    mantissas = some / 10 ** np.floor(np.log10(np.abs(some)))
    for digits in range(1, ROUNDED_DIGITS.stop):
        if np.allclose(mantissas.round(digits - 1), mantissas, rtol=4 * binary / largest, atol=0):
            if digits not in ROUNDED_DIGITS:
                break
            return binary + 0.5 * 10 ** (np.floor(np.log10(largest)) - digits + 1)
    return binary


def tolerance(known: np.ndarray, new: np.ndarray) -> float:
    """Return the largest difference between two lists of one coordinate that does not make them other points."""
    rounding = max(rounding_error(known), rounding_error(new))
    extent = float(np.ptp(known))
    if extent == 0:
        return rounding
    return NEGLIGIBLE * extent + min(rounding, COARSEST_ROUNDING * extent)


def are_same_points(known: np.ndarray, new: np.ndarray) -> bool:
    """Tell whether two (point, coordinate) arrays list the same points in the same order, up to rounding."""
    if known.shape != new.shape:
        return False
    return all(np.abs(old - now).max() <= tolerance(old, now) for old, now in zip(known.T, new.T, strict=True))
