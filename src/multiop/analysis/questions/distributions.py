"""How a parameter varies: over a range, among labels, or by a named distribution."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from multiop.errors import MultiopError, argument, unknown

# A quantile of exactly 0 or 1 would be infinite.
SMALLEST_TAIL = 1e-12


def _lognormal(mean: float, deviation: float) -> Any:
    variance_of_log = math.log1p((deviation / mean) ** 2)
    return stats.lognorm(math.sqrt(variance_of_log), scale=mean * math.exp(-variance_of_log / 2))


@dataclass(frozen=True)
class _Form:
    """A named distribution: its arguments, what they must satisfy, and how SciPy spells it."""

    arguments: tuple[str, ...]
    rule: str
    is_valid: Callable[..., bool]
    make: Callable[..., Any]


FORMS = {
    "uniform": _Form(("LOW", "HIGH"), "LOW < HIGH", lambda a, b: a < b, lambda a, b: stats.uniform(a, b - a)),
    "log": _Form(("LOW", "HIGH"), "0 < LOW < HIGH", lambda a, b: 0 < a < b, stats.loguniform),
    "normal": _Form(("MEAN", "STD"), "STD > 0", lambda _, deviation: deviation > 0, stats.norm),
    "lognormal": _Form(
        ("MEAN", "STD"), "both above 0; they are not the logarithm's", lambda *n: min(n) > 0, _lognormal
    ),
    "triangular": _Form(
        ("LOW", "PEAK", "HIGH"),
        "LOW <= PEAK <= HIGH",
        lambda a, peak, b: a <= peak <= b and a < b,
        lambda a, peak, b: stats.triang((peak - a) / (b - a), a, b - a),
    ),
    "weibull": _Form(
        ("SHAPE", "SCALE"), "both above 0", lambda *n: min(n) > 0, lambda k, scale: stats.weibull_min(k, scale=scale)
    ),
}
SYNONYMS = {"loguniform": "log", "gaussian": "normal"}


@dataclass(frozen=True)
class Variation:
    """The values that one parameter takes."""

    name: str
    kind: str
    """It is `labels`, or a key of `FORMS`."""
    numbers: tuple[float, ...] = ()
    """The arguments of the distribution."""
    labels: tuple[str, ...] = ()
    """The choices, which are equally likely. They stay text even if they look like numbers."""

    def ppf(self, shares: np.ndarray) -> np.ndarray:
        """Map numbers that are uniform between 0 and 1 to this parameter's values."""
        shares = np.asarray(shares, dtype=np.float64)
        if self.labels:
            return np.array(self.labels)[(shares * len(self.labels)).astype(int).clip(0, len(self.labels) - 1)]
        if self.kind == "uniform":
            low, high = self.numbers
            return (low * (1 - shares) + high * shares).clip(low, high)
        if self.kind == "log":
            low, high = self.numbers
            return (low ** (1 - shares) * high**shares).clip(low, high)
        return FORMS[self.kind].make(*self.numbers).ppf(shares.clip(SMALLEST_TAIL, 1 - SMALLEST_TAIL))

    @property
    def is_range(self) -> bool:
        """Whether it only says which values are possible, and favours none."""
        return self.kind in ("uniform", "log", "labels")

    def __str__(self) -> str:
        if self.labels:
            return ",".join(self.labels)
        return f"{self.kind}({', '.join(f'{number:.6g}' for number in self.numbers)})"


Variations = str | Variation | Iterable[str | Variation] | Mapping[str, Any]


def parse_variation(text: str) -> Variation:
    """Parse `NAME=LOW:HIGH`, `NAME=LOW:HIGH:log`, `NAME=steel,wood`, or a distribution such as `NAME=normal(1,0.1)`."""
    name, equals, values = text.rpartition("=")
    if not (equals and name.strip() and values.strip()):
        raise MultiopError(
            f"{argument('vary')} needs the form NAME=VALUES, as in rate=0.3:0.6 or 'rate=normal(0.48,0.025)', but got "
            f"'{text}'."
        )
    return _variation(name.strip(), values.strip())


def _variation(name: str, text: str) -> Variation:
    if call := re.fullmatch(r"([A-Za-z_-]+)\s*\(([^()]*)\)", text):
        kind = re.sub("[-_]", "", call[1].lower())
        return _distribution(name, SYNONYMS.get(kind, kind), re.split("[,:]", call[2]), text)
    if ":" in text and "," not in text:
        words = [word.strip() for word in text.split(":")]
        ends = [word for word in words if word != "log"]
        return _distribution(name, "uniform" if ends == words else "log", ends, text)
    if ":" in text and re.fullmatch(r"[-+\d\s.,:eE]+(log)?", text):
        raise MultiopError(f"Cannot vary '{name}' over '{text}'. Write a range with decimal points, as in 0.3:0.6.")
    labels = tuple(dict.fromkeys(label.strip() for label in text.split(",")))
    if len(labels) < 2 or "" in labels or text.count("(") != text.count(")"):
        raise MultiopError(
            f"Cannot vary '{name}' over '{text}'. Give a range such as 0.3:0.6, two or more labels with commas between "
            "them, or a distribution such as normal(0.48,0.025)."
        )
    return Variation(name, "labels", labels=labels)


def _distribution(name: str, kind: str, words: list[str], text: str) -> Variation:
    if kind not in FORMS:
        raise unknown("distribution", kind, FORMS, f" for '{name}'")
    form = FORMS[kind]
    try:
        numbers = tuple(map(float, words))
    except ValueError:
        numbers = ()
    if len(numbers) != len(form.arguments) or not all(map(math.isfinite, numbers)) or not form.is_valid(*numbers):
        spelling = f"{kind}({','.join(form.arguments)})"
        if "(" not in text:
            spelling = "LOW:HIGH" if kind == "uniform" else "LOW:HIGH:log"
        raise MultiopError(f"Cannot vary '{name}' over '{text}'. Write {spelling}, with numbers such that {form.rule}.")
    return Variation(name, kind, numbers)


def as_variations(given: Variations) -> list[Variation]:
    """Parse one text, several, or a dict from names to texts, (low, high) pairs or lists of labels."""
    if isinstance(given, Mapping):
        return [_from_python(name, values) for name, values in given.items()]
    items = [given] if isinstance(given, str | Variation) else given
    return [item if isinstance(item, Variation) else parse_variation(item) for item in items]


def _from_python(name: str, values: Any) -> Variation:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return _variation(name, str(values).strip())
    values = list(values)
    if values and all(isinstance(value, str) for value in values):
        return Variation(name, "labels", labels=tuple(values))
    return _variation(name, ":".join(map(str, values)))
