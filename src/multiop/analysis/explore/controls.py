"""What the page's reader can change: a slider for each number, and a menu for each label and for the functions."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from multiop.data.align.resample import match
from multiop.data.contents import Array
from multiop.data.schema.description import Variable
from multiop.errors import MultiopError, argument, warn
from multiop.surrogate.fitted import Data, FittedModel

# A slider reaches past each end of the training range by this share of it.
OVERREACH = 0.1
MOST_CASES = 64
# With no examples, the functions are the training mean and these departures from it, as (component, deviations).
DEPARTURES = ((0, 1.0), (0, -1.0), (1, 1.0), (1, -1.0))

Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Slider:
    """One number, or one entry of a short vector, with its training range."""

    variable: Variable
    entry: int
    low: float
    high: float
    is_log: bool

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest value that can be chosen. A quantity that never changed sign does not now."""
        if self.is_log:
            factor = (self.high / self.low) ** OVERREACH
            return self.low / factor, self.high * factor
        reach = OVERREACH * (self.high - self.low)
        start, end = self.low - reach, self.high + reach
        return max(start, self.low / 2) if self.low >= 0 else start, min(end, self.high / 2) if self.high <= 0 else end

    def values_at(self, positions: np.ndarray) -> np.ndarray:
        """Return the values at positions that run from 0 at the left end to 1 at the right."""
        start, end = self.ends
        return start * (end / start) ** positions if self.is_log else start + positions * (end - start)

    def position_of(self, value: float) -> float:
        """Undo `values_at`."""
        start, end = self.ends
        return math.log(value / start, end / start) if self.is_log else (value - start) / (end - start)

    def for_page(self) -> dict[str, Any]:
        """Describe the slider, which starts at a round number near the middle."""
        middle = math.sqrt(self.low * self.high) if self.is_log else (self.low + self.high) / 2
        step = min(middle, self.high - self.low) if self.is_log else self.high - self.low
        return {
            "name": self.variable.name + (f"[{self.entry}]" if self.variable.size > 1 else ""),
            "units": self.variable.units,
            "low": self.low,
            "high": self.high,
            "start": self.ends[0],
            "end": self.ends[1],
            "log": self.is_log,
            "value": round(middle, 1 - math.floor(math.log10(step))),
        }


@dataclass(frozen=True)
class Case:
    """One choice in every menu."""

    example: int
    values: Values
    """One sample of every input and parameter, and of a mesh that deforms. The sliders then replace their entries."""


@dataclass(frozen=True)
class Controls:
    """The sliders and the menus of one page."""

    sliders: list[Slider]
    labels: list[Variable]
    examples: dict[str, Values]
    """The functions and the mesh of each example, by its title."""
    middles: Values

    @classmethod
    def of(cls, fitted: FittedModel, data: Data | None, count: int) -> Self:
        """Find the controls of a surrogate. Up to `count` examples of its functions are taken from `data`."""
        detector = fitted.ood_detector
        short = [variable for variable in detector.variables if not detector.is_function(variable)]
        sliders, middles = [], {}
        for variable in short:
            scaling = fitted.scaling.of[variable.name]
            ranges = zip(scaling.lowest.tolist(), scaling.highest.tolist(), scaling.is_logarithmic(), strict=True)
            sliders += [
                Slider(variable, entry, low, high, bool(is_log) and low > 0)
                for entry, (low, high, is_log) in enumerate(ranges)
                if low < high
            ]
            middles[variable.name] = ((scaling.lowest + scaling.highest) / 2).numpy().reshape(variable.shape)
        description = fitted.layout.description
        labels = [param for param in description.params if param.categories]
        middles |= {label.name: np.full(label.shape, _categories(label)[0]) for label in labels}
        combinations = math.prod(len(_categories(label)) for label in labels)
        if combinations > MOST_CASES:
            raise MultiopError(
                f"The labels have {combinations} combinations, but a page holds at most {MOST_CASES}. Train a "
                "surrogate on fewer of them."
            )
        functions = [variable for variable in detector.variables if variable not in short]
        meshes = [coord for coord in description.coords if coord.per_sample]
        if data is not None and not (functions or meshes):
            warn("This surrogate takes no functions, so the page needs no examples. The data is not used.")
        if data is not None and (functions or meshes):
            examples = _examples_in(fitted, data, [*functions, *meshes], middles, count)
        else:
            mean_mesh = {coord.name: fitted.layout.coordinates[coord.name] for coord in meshes}
            examples = {title: values | mean_mesh for title, values in _typical_examples(fitted, functions).items()}
        if min(count, len(examples)) * combinations > MOST_CASES:
            count = MOST_CASES // combinations
            warn(f"A page holds {MOST_CASES} combinations of labels and examples, so {argument('examples', count)}.")
        return cls(sliders, labels, dict(itertools.islice(examples.items(), count)), middles)

    def cases(self) -> list[Case]:
        """List the combinations of the menus, in the order in which the last varies fastest."""
        cases = []
        for choice in itertools.product(*map(_categories, self.labels)):
            chosen = {label.name: np.full(label.shape, text) for label, text in zip(self.labels, choice, strict=True)}
            cases += [Case(n, self.middles | chosen | example) for n, example in enumerate(self.examples.values())]
        return cases

    def given(self, case: Case, positions: np.ndarray) -> Values:
        """Return the samples of a case at these (sample, slider) positions."""
        given = {name: np.repeat(values[None], len(positions), axis=0) for name, values in case.values.items()}
        for slider, column in zip(self.sliders, positions.T, strict=True):
            given[slider.variable.name].reshape(len(positions), -1)[:, slider.entry] = slider.values_at(column)
        return given

    def inside_training_range(self, shares: np.ndarray) -> np.ndarray:
        """Map (sample, slider) shares of the training ranges to the sliders' positions."""
        ends = np.array([[s.position_of(s.low), s.position_of(s.high)] for s in self.sliders]).reshape(-1, 2)
        return ends[:, 0] + shares * (ends[:, 1] - ends[:, 0])

    def menus(self) -> list[dict[str, Any]]:
        """Describe the menus for the page."""
        menus = [{"name": label.name, "options": list(_categories(label))} for label in self.labels]
        if names := list(next(iter(self.examples.values()))):
            menus.append({"name": ", ".join(names), "options": list(self.examples)})
        return menus


def _categories(label: Variable) -> tuple[str, ...]:
    return label.categories or ()


def _examples_in(
    fitted: FittedModel, data: Data, variables: list[Variable], middles: Values, count: int
) -> dict[str, Values]:
    """Take samples from all over the data, which need not hold the numbers that the sliders set."""
    contents = fitted.read_contents(data, with_outputs=False)
    contents = contents.adding({n: Array.of(v[None]) for n, v in middles.items() if n not in contents.arrays})
    matched = match(fitted.layout, contents, with_outputs=False)
    rows = np.unique(np.linspace(0, len(matched.data) - 1, count).round().astype(int))
    return {f"sample {row}": {v.name: matched.given[v.name][row] for v in variables} for row in rows}


def _typical_examples(fitted: FittedModel, functions: list[Variable]) -> dict[str, Values]:
    """Make examples from the mean and the principal components of the training functions, which a surrogate keeps."""

    def departing(variable: Variable, component: int, deviations: float) -> np.ndarray:
        found = fitted.ood_detector.components(variable)
        scaled = found.mean
        if component < len(found.deviations):
            scaled = scaled + deviations * found.deviations[component] * found.modes[:, component]
        return fitted.scaling.of[variable.name].decode(scaled[None]).numpy().reshape(variable.shape)

    examples = {"average": {variable.name: departing(variable, 0, 0.0) for variable in functions}}
    for component, deviations in DEPARTURES if functions else ():
        title = f"average {'+' if deviations > 0 else '−'} shape {component + 1}"
        examples[title] = {variable.name: departing(variable, component, deviations) for variable in functions}
    return examples
