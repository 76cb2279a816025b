"""Converting between units as files spell them, through pint."""

import math
import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from multiop.data.arrays.views import map_values
from multiop.data.contents import Array

if TYPE_CHECKING:
    import pint

LONGEST_UNITS = 80
# Spellings of the CF conventions and of solvers that pint lacks, or takes for something else.
SPELLINGS = {
    r"(?i)^(?:-|1|none|unitless|fraction)$": "dimensionless",
    r"(?i)\b(?:deg(?:rees?)?[ _]?)c(?:elsius)?\b|\bcelsius\b|° ?C\b": "degC",
    r"(?i)\b(?:deg(?:rees?)?[ _]?)f(?:ahrenheit)?\b|\bfahrenheit\b|° ?F\b": "degF",
    r"(?i)\b(?:deg(?:rees?)?[ _]?)k(?:elvin)?\b|\bkelvins?\b|° ?K\b": "K",
    r"(?i)\bdegrees?_?(?:north|east|N|E)\b|°": "degree",
    r"\bmb\b": "mbar",
    r"%": "percent",
}
# Alone, these are the coulomb and the farad only if the other file does not hold a temperature.
TEMPERATURES = {"C": "degC", "F": "degF"}
FACTOR = re.compile(r"(10\^[+-]?\d\d?|\d{1,12}(?:\.\d*)?(?:[eE][+-]?\d\d?)?)(?: *\*? +| *\*|$)")
TERM = r"[^\W\d]+(?:\^[+-]?\d(?:\.\d)?)?"
PRODUCT = rf"{TERM}(?:\*{TERM})*"
GROUP = rf"(?:{TERM}|\({PRODUCT}\))"
# Pint evaluates what it parses, so it sees only names with small powers.
EXPRESSION = re.compile(rf"(?:1|{GROUP})(?:[*/]{GROUP})*")


@dataclass(frozen=True)
class Conversion:
    """A change of units, which multiplies by `scale` and then adds `offset`."""

    scale: float = 1.0
    offset: float = 0.0

    @property
    def changes_values(self) -> bool:
        """Whether it is more than another spelling of the same units."""
        return self != Conversion()

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind in "mM":
            values = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
        return np.asarray(values.astype(np.result_type(values.dtype, np.float64)) * self.scale + self.offset)

    def of(self, array: Array) -> Array:
        """Return a converted view. Scaling alone keeps single precision, and so the size of its rounding."""
        is_date = array.dtype.kind in "mM"
        if not (self.changes_values or is_date):
            return array
        least = np.float64 if self.offset else np.float32
        dtype = np.dtype(np.float64) if is_date else np.result_type(array.dtype, least)
        return map_values(array, lambda values: self(values).astype(dtype, copy=False), dtype)

    def __str__(self) -> str:
        steps = []
        if self.scale != 1:
            steps.append(f"multiplying by {self.scale:.6g}")
        if self.offset:
            steps.append(f"{'adding' if self.offset > 0 else 'subtracting'} {abs(self.offset):.6g}")
        return " and ".join(steps)


@cache
def _registry() -> "pint.UnitRegistry":
    import pint

    return pint.UnitRegistry()


@lru_cache(maxsize=256)
def _parse_units(text: str) -> tuple[float, "pint.Unit"] | None:
    """Parse a factor and a unit from spellings such as `m s-1`, `W/(m2 K)`, `kg.m^-3` and `1e-3 Pa`."""
    import pint

    if len(text) > LONGEST_UNITS:
        return None
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("**", "^").strip().strip("[]").strip()
    for pattern, spelling in SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    text = re.sub(r"(?i)\b(?:second|minute|hour|day|meter|metre)s?\b", lambda word: word[0].lower(), text)
    factor = 1.0
    if (leading := FACTOR.match(text)) and not text[leading.end() :].startswith("/"):
        factor, text = float(leading[1].replace("10^", "1e")), text[leading.end() :] or "dimensionless"
    text = re.sub(r"(?<=[^\W\d])(?=[+-]?\d)", "^", text)
    text = re.sub(r" */ *", "/", re.sub(r" *[*·] *|\.(?=[^\W\d])", "*", text))
    text = re.sub(r" +", "*", text)
    if not (factor and EXPRESSION.fullmatch(text)):
        return None
    try:
        return factor, _registry().parse_units(text)
    except (pint.PintError, ValueError):
        return None


def is_understood(units: str) -> bool:
    """Return whether the text can be parsed as units."""
    return _parse_units(units) is not None


@lru_cache(maxsize=256)
def conversion(source: str, target: str) -> Conversion | None:
    """Find the conversion between units. It is None if either is unknown, or they measure different things."""
    if source.strip() == target.strip():
        return Conversion()
    found = _by_pint(source, target) or _by_pint(TEMPERATURES.get(source, source), TEMPERATURES.get(target, target))
    if found is None and source.casefold().split() == target.casefold().split():
        return Conversion()
    return found


def _by_pint(source: str, target: str) -> Conversion | None:
    import pint

    parsed_source, parsed_target = _parse_units(source), _parse_units(target)
    if parsed_source is None or parsed_target is None:
        return None
    source_factor, source_unit = parsed_source
    target_factor, target_unit = parsed_target
    registry = _registry()
    try:
        # Pint would take a hertz for one radian in a second.
        if registry.get_root_units(source_unit)[1] != registry.get_root_units(target_unit)[1]:
            return None
        at_0, at_1, at_100 = (
            registry.convert(x * source_factor, source_unit, target_unit) / target_factor for x in (0.0, 1.0, 100.0)
        )
    except (pint.PintError, ArithmeticError, ValueError):
        return None
    scale = (at_100 - at_0) / 100
    # Decibels do not convert by a scale and an offset.
    if not (0 < scale < math.inf and math.isclose(at_1 - at_0, scale, rel_tol=1e-9)):
        return None
    return Conversion(1.0 if math.isclose(scale, 1, rel_tol=1e-12) else float(scale), float(at_0))
