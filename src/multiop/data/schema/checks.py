"""Checks on the numbers themselves."""

import numpy as np

from multiop.errors import MultiopError

# Sums of squares must stay finite.
LARGEST = 1e100


def is_text(values: np.ndarray) -> bool:
    """Return whether the array holds strings, as a string type or as objects."""
    return values.dtype.kind in "US" or (
        values.dtype.kind == "O" and all(isinstance(value, str | bytes) for value in values.flat)
    )


def as_text(values: np.ndarray) -> np.ndarray:
    """Convert values to strings. A whole number is spelled alike in every type, and NaN is empty."""

    def spell(value: object) -> str:
        if isinstance(value, float | np.floating):
            return "" if np.isnan(value) else str(value).removesuffix(".0")
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    return np.array([spell(value) for value in values.flat], dtype=str).reshape(values.shape)


def reads_as_number(word: str) -> bool:
    """Return whether `float` accepts the word."""
    try:
        float(word)
    except ValueError:
        return False
    return True


def as_numbers(name: str, values: np.ndarray) -> np.ndarray:
    """Convert to float32 where that is exact and to float64 otherwise, with times in seconds."""
    kind = values.dtype.kind
    if kind == "M":
        values = values - np.datetime64(0, "s")
    if kind in "mM":
        return values / np.timedelta64(1, "s")
    if kind == "c":
        raise MultiopError(f"'{name}' is complex, but points must be real. Store its two parts as two coordinates.")
    if kind not in "biuf":
        example = next((v for v in values.flat if not reads_as_number(str(v))), values.flat[0])
        raise MultiopError(
            f"'{name}' must hold numbers, but holds text or objects such as '{str(example)[:40]}'. "
            "Convert it to numbers, or choose another variable."
        )
    is_short = values.dtype.itemsize <= (4 if kind == "f" else 2)
    return values.astype(np.float32 if is_short else np.float64, copy=False)


def check_finite(name: str, values: np.ndarray) -> None:
    """Refuse infinite values. NaN marks a masked value, and passes unless it covers a whole sample."""
    if float(values.min()) > -LARGEST and float(values.max()) < LARGEST:
        return
    rows = values.reshape(len(values), -1)
    if (infinite := (np.abs(rows) >= np.float64(LARGEST)).any(axis=1)).any():
        raise MultiopError(
            f"'{name}' is infinite, or beyond {LARGEST:g}, in sample {infinite.argmax()} "
            f"({infinite.sum()} of {len(rows)} samples are affected). Values must be finite: "
            "remove or repair those samples."
        )
    missing = np.isnan(rows)
    if (empty := missing.all(axis=1)).any():
        raise MultiopError(
            f"'{name}' is missing (NaN) throughout sample {empty.argmax()} ({empty.sum()} of {len(rows)} "
            "samples are affected). Remove or repair those samples."
        )


def have_failed(outputs: list[np.ndarray], count: int) -> np.ndarray:
    """Return a mask of the samples in which an output is infinite, or missing throughout."""
    has_failed = np.zeros(count, dtype=bool)
    for values in outputs:
        if not (float(values.min()) > -LARGEST and float(values.max()) < LARGEST):
            sizes = np.fmax.reduce(np.abs(values.reshape(count, -1)), axis=1)
            has_failed |= ~(sizes < np.float64(LARGEST))
    return has_failed


def check_not_negative(name: str, values: np.ndarray) -> None:
    """Refuse negative values of a variable on a log scale that allows zero."""
    if (values < 0).any():
        raise MultiopError(
            f"'{name}' is on a log scale, which needs values that are positive or zero, but it reaches "
            f"{np.nanmin(values):g}. Remove those values, or the log scale."
        )


def check_positive(name: str, values: np.ndarray) -> None:
    """Refuse zero and negative values of a variable on a log scale."""
    if (least := np.nanmin(values)) <= 0:
        raise MultiopError(
            f"'{name}' is on a log scale, which needs positive values, but it reaches {least:g}. "
            "Remove those values, or the log scale."
        )
