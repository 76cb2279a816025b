"""The designs that a question ranges over: which parameters vary and how, and which are held fixed."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import qmc

from multiop.analysis.questions.distributions import Variation, Variations, as_variations
from multiop.analysis.questions.quantities import Values, count_of, rows_of
from multiop.data.align.resample import match
from multiop.data.arrays.labels import tidy_labels
from multiop.data.contents import Array
from multiop.data.schema.description import Variable
from multiop.errors import MultiopError, argument, in_callers_terms, unknown, warn, whole_number
from multiop.surrogate.fitted import Data, FittedModel
from multiop.surrogate.inference.predictor import Arrays
from multiop.terminal import percent

MOST_ENTRIES = 64
MOST_SAMPLES = 10_000_000
# Values that went through a file in float32 are equal within this share of their size.
ROUNDING = 1e-6
# A normal distribution always has a few draws outside the training range. More than this share get a warning.
NOTABLE_SHARE = 0.01


@dataclass(frozen=True)
class Slot:
    """One number or label of a parameter. An entry of a vector is named as its column in a table is: `alpha_0`."""

    name: str
    variable: Variable
    entry: int


def checked_count(keyword: str, count: Any, fewest: int) -> int:
    """Return a number of samples or runs."""
    return whole_number(argument(keyword), count, fewest, MOST_SAMPLES)


def sobol_points(count: int, dimensions: int, seed: int) -> np.ndarray:
    """Return a scrambled Sobol sequence in the unit cube, every start of which is evenly spread too."""
    # SciPy objects to any count that is no power of two.
    with warnings.catch_warnings(action="ignore"):
        return qmc.Sobol(dimensions, rng=seed).random(count)


class Space:
    """Maps points of the unit cube to designs. Each varied slot has an axis, and a table of draws has the last one."""

    def __init__(
        self, fitted: FittedModel, vary: Variations, fixed: Mapping[str, Any] | None, draws: Data | None = None
    ) -> None:
        self.fitted = fitted
        self.variables = {v.name: v for v in fitted.layout.description.with_role("input", "param")}
        self.slots = {slot.name: slot for variable in self.variables.values() for slot in self._slots_of(variable)}
        self.variations: dict[str, Variation] = {}
        self._typical = {name: self._typical_values(variable) for name, variable in self.variables.items()}
        self._settled: set[str] = set()
        for name, value in (fixed or {}).items():
            self._fix(name, value)
        for variation in as_variations(vary):
            self._vary(variation)
        self.table: Values = {} if draws is None else self._read_table(draws)
        self._vary_the_rest()
        self.variations = {name: self.variations[name] for name in self.slots if name in self.variations}
        if not self.factors:
            raise MultiopError("Every parameter is fixed, so nothing varies. Leave one free, or use predict.")

    @property
    def factors(self) -> list[str]:
        """The name of each axis of the unit cube. The columns of a table vary together, as one factor."""
        return [*self.variations, *([",".join(self.table)] if self.table and count_of(self.table) > 1 else [])]

    def _slots_of(self, variable: Variable) -> list[Slot]:
        if variable.size == 1:
            return [Slot(variable.name, variable, 0)]
        if not self.fitted.scaling.of[variable.name].by_entry or variable.size > MOST_ENTRIES:
            return []
        return [Slot(f"{variable.name}_{entry}", variable, entry) for entry in range(variable.size)]

    def _typical_values(self, variable: Variable) -> np.ndarray:
        if variable.categories:
            return np.array(variable.categories)[np.zeros(variable.size, dtype=int)]
        of = self.fitted.scaling.of[variable.name]
        return ((of.lowest + of.highest) / 2).numpy().copy()

    def _claim(self, name: str) -> list[Slot]:
        """Return the slots of a variable or the one slot that a name stands for, which no other argument may settle."""
        key = name if name in self.variables else name.replace("[", "_").removesuffix("]")
        if key not in self.variables and key not in self.slots:
            raise unknown("parameter", name, {**self.variables, **self.slots}, " in the model")
        slots = self._slots_of(self.variables[key]) if key in self.variables else [self.slots[key]]
        names = {key, *(slot.name for slot in slots)}
        if names & self._settled:
            raise MultiopError(f"'{name}' is given twice. Either vary it or hold it fixed, and do so once.")
        self._settled |= names
        return slots

    def _fix(self, name: str, value: Any) -> None:
        slots = self._claim(name)
        variable = self.variables.get(name) or slots[0].variable
        entries = [slot.entry for slot in slots] or list(range(variable.size))
        if variable.categories:
            self._typical[variable.name][entries] = _labels(variable, [value])
            return
        words = value.strip("[]()").split(",") if isinstance(value, str) else value
        numbers = _numbers(name, words)
        if len(numbers) != len(entries) and (slots or len(numbers) != 1):
            raise MultiopError(f"'{name}' has {len(entries)} value(s) in each design, but was given {len(numbers)}.")
        self._typical[variable.name][entries] = numbers

    def _vary(self, variation: Variation) -> None:
        slots = self._claim(variation.name)
        if not slots:
            raise MultiopError(
                f"'{variation.name}' is a function, which has no range. Give examples of it with {argument('draws')}."
            )
        variable = slots[0].variable
        if variable.categories:
            if not variation.labels:
                raise MultiopError(
                    f"'{variation.name}' holds labels. List some, as in {','.join(variable.categories)}."
                )
            variation = Variation(variation.name, "labels", labels=tuple(_labels(variable, variation.labels)))
        elif variation.labels:
            _numbers(variation.name, variation.labels)
        self.variations |= {slot.name: variation for slot in slots}

    def _read_table(self, draws: Any) -> Values:
        if hasattr(draws, "columns"):
            draws = {name: draws[name].to_numpy() for name in draws.columns}
        contents = self.fitted.read_contents([draws] if isinstance(draws, os.PathLike) else draws, with_outputs=False)
        taken = {self.slots[name].variable.name if name in self.slots else name for name in self._settled}
        names = [name for name in self.variables if name in contents.arrays and name not in taken]
        if not names:
            raise MultiopError(
                f"The draws in {contents.origin} hold none of the model's inputs and parameters, or only those that "
                f"other arguments settle. Name their columns as in training: {', '.join(self.variables)}."
            )
        others = {
            name: Array.of(self._typical[name].reshape(variable.shape), variable.dims)
            for name, variable in self.variables.items()
            if name not in names
        }
        given = match(self.fitted.layout, contents.adding(others), with_outputs=False).given
        for name in names:
            self._claim(name)
        return {name: given[name] for name in names}

    def _vary_the_rest(self) -> None:
        for name, variable in self.variables.items():
            if name not in self._settled and not self._slots_of(variable):
                fix = in_callers_terms(command=f"--set {name}=VALUES", python="fixed=")
                raise MultiopError(
                    f"The model also needs the function '{name}'. Give one or more examples of it with "
                    f"{argument('draws')}, or its values with {fix}."
                )
        for name, slot in self.slots.items():
            if name in self._settled:
                continue
            of = self.fitted.scaling.of[slot.variable.name]
            ends = float(of.lowest[slot.entry]), float(of.highest[slot.entry])
            if len(slot.variable.categories or ()) > 1:
                self.variations[name] = Variation(name, "labels", labels=slot.variable.categories or ())
            elif ends[0] < ends[1]:
                self.variations[name] = Variation(name, "uniform", ends)

    def given(self, points: np.ndarray) -> Values:
        """Return every input and parameter of the designs at these (design, factor) points of the unit cube."""
        flat = {name: np.repeat(values[None], len(points), axis=0) for name, values in self._typical.items()}
        for shares, (name, variation) in zip(points.T, self.variations.items(), strict=False):
            slot = self.slots[name]
            values = flat[slot.variable.name]
            values[:, slot.entry] = variation.ppf(shares).astype(values.dtype)
        given = {name: flat[name].reshape(len(points), *variable.shape) for name, variable in self.variables.items()}
        if self.table:
            count = count_of(self.table)
            given |= rows_of(self.table, (points[:, -1] * count).astype(int).clip(0, count - 1))
        return given

    def columns(self, given: Arrays) -> Values:
        """Return the numbers and labels of some designs as the columns of a table."""
        count = count_of(given)
        return {name: given[slot.variable.name].reshape(count, -1)[:, slot.entry] for name, slot in self.slots.items()}

    def contains(self, given: Arrays) -> np.ndarray:
        """Tell which designs have the fixed values, and lie within the ranges."""
        is_inside = np.ones(count_of(given), dtype=bool)
        typical = self.columns(self.given(np.zeros((1, max(1, len(self.factors))))))
        for name, values in self.columns(given).items():
            variation = self.variations.get(name)
            choices = typical[name] if variation is None else np.array(variation.labels)
            if self.slots[name].variable.categories:
                is_inside &= np.isin(values, choices)
            elif variation is None or variation.labels:
                is_inside &= np.isclose(values[:, None], choices.astype(float), rtol=ROUNDING, atol=0).any(axis=1)
            else:
                low, high = variation.numbers
                is_inside &= (values >= low - ROUNDING * abs(low)) & (values <= high + ROUNDING * abs(high))
        return is_inside

    def describe(self) -> dict[str, str]:
        """Say how each factor varies."""
        of_table = {name: f"a table of {count_of(self.table):,} draws" for name in self.factors[len(self.variations) :]}
        return {name: str(variation) for name, variation in self.variations.items()} | of_table


class RangeCheck:
    """Counts the designs that are unlike those of training, batch by batch."""

    def __init__(self, fitted: FittedModel) -> None:
        self.fitted = fitted
        self.count = 0
        self._by_cause: dict[str, int] = {}

    def add(self, given: Arrays) -> np.ndarray:
        """Check some designs, and return which are unfamiliar."""
        is_flagged = np.zeros(count_of(given), dtype=bool)
        self.count += len(is_flagged)
        for check in self.fitted.ood_detector.checks(*self.fitted.scaling.given(given)):
            self._by_cause[check.cause] = self._by_cause.get(check.cause, 0) + int(check.is_flagged.sum())
            is_flagged |= check.is_flagged.numpy()
        return is_flagged

    def warn(self) -> None:
        """Name each cause that is more than the far tail of a distribution."""
        for cause, count in self._by_cause.items():
            if count > NOTABLE_SHARE * self.count:
                share = "the design" if self.count == 1 else f"{percent(count / self.count)} of the designs"
                warn(f"{cause} in {share}. The surrogate's answers and bounds do not hold there.")


def _labels(variable: Variable, words: Sequence[Any]) -> list[str]:
    known = variable.categories or ()
    labels = tidy_labels(np.array([str(word) for word in words]), known).tolist()
    for label in labels:
        if label not in known:
            raise unknown("label", label, known, f" among the training values of '{variable.name}'")
    return list(labels)


def _numbers(name: str, words: Any) -> np.ndarray:
    try:
        numbers = np.array(words, dtype=np.float64).ravel()
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        shown = ",".join(map(str, words)) if isinstance(words, list | tuple) else words
        raise MultiopError(f"'{name}' holds numbers, but was given '{shown}'.")
    return numbers
