"""A design problem, and the search for its best designs on a surrogate."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from multiop.analysis.questions.optimization.evolution import Population, evolve
from multiop.analysis.questions.quantities import Correction, QuantityModel, Values, count_of, rows_of, terms_of
from multiop.analysis.questions.space import Space, sobol_points
from multiop.analysis.questions.syntax import Condition, Quantity
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.inference.predictor import Arrays

MEMBERS_PER_FACTOR, FEWEST_MEMBERS, MOST_MEMBERS = 8, 24, 96
MEMBERS_OF_FRONT = 48
GENERATIONS, GENERATIONS_PER_FACTOR = 25, 8
STARTS_PER_MEMBER = 4
DESIGNS_FOR_SCALES = 128
# These keep a formula that has no error, such as one of the parameters alone, from overflowing.
TINY, LARGEST_LEAD = 1e-150, 40.0


@dataclass(frozen=True)
class Problem:
    """What to make best, within which limits, over which designs."""

    space: Space
    quantities: list[Quantity]
    """They are reported for a design, and include the objectives."""
    signs: dict[str, float]
    """For each objective, 1 to minimise it or -1 to maximise it."""
    conditions: list[Condition]
    confidence: float

    @property
    def formulas(self) -> list[Quantity]:
        """The quantities, and then the margin of each condition."""
        return [*self.quantities, *(condition.margin for condition in self.conditions)]

    @property
    def level(self) -> float:
        """The coverage of the two-sided interval whose one end holds with `confidence`."""
        return 2 * self.confidence - 1

    def costs(self, values: Values) -> np.ndarray:
        """Return the objectives as (design, objective), with the signs that make lower better."""
        return np.column_stack([sign * values[name] for name, sign in self.signs.items()])

    def is_feasible(self, values: Values) -> np.ndarray:
        """Tell which designs meet every condition, and have a value of every objective."""
        has_costs = np.isfinite(self.costs(values)).all(axis=1)
        return np.all([has_costs, *(c.holds(values[c.text]) for c in self.conditions)], axis=0)

    def describe(self, given: Arrays, values: Values, row: int) -> dict[str, Any]:
        """Return one design's parameters, its quantities, and by how much it meets each condition."""
        return {
            "design": {name: column[row].item() for name, column in self.space.columns(given).items()},
            "quantities": {quantity.name: float(values[quantity.name][row]) for quantity in self.quantities},
            "margins": {condition.text: float(values[condition.text][row]) for condition in self.conditions},
        }


class Search:
    """Looks for a problem's best designs on one surrogate, with what the solver has shown of its error."""

    def __init__(
        self, problem: Problem, fitted: FittedModel, device: str, correction: Correction | None = None
    ) -> None:
        terms = terms_of(fitted.layout, problem.formulas)

        def model(names: Iterable[str]) -> QuantityModel:
            return QuantityModel(fitted, {name: terms[name] for name in names}, device, correction)

        self.problem = problem
        self.everything = model(terms)
        # Each has a model of its own, so that a constraint on a few points costs only those.
        self.objectives = model(problem.signs)
        self.margins = model(condition.text for condition in problem.conditions)

    @cached_property
    def scales(self) -> dict[str, float]:
        """How much each formula varies over the designs."""
        space = self.problem.space
        values = self.everything.values(space.given(sobol_points(DESIGNS_FOR_SCALES, len(space.factors), 0)))
        finite = {name: found[np.isfinite(found)] for name, found in values.items()}
        return {name: float(found.std() if len(found) else 0.0) or 1.0 for name, found in finite.items()}

    def shortfall(self, margins: Values, count: int) -> np.ndarray:
        """Return how far each design is from meeting the conditions, as a number from 0, where it does, up to 1."""
        total = np.zeros(count)
        for condition in self.problem.conditions:
            margin = margins[condition.text]
            missing = np.nan_to_num(-margin / self.scales[condition.text], nan=1e6).clip(1e-12, 1e6)
            total += np.where(condition.holds(margin), 0.0, missing)
        return total / (1 + total)

    def violations(self, given: Arrays) -> np.ndarray:
        """Return 0 for a design that is feasible with enough confidence, and over 1 for one predicted not to be."""
        problem, count = self.problem, count_of(given)
        nominal = self.shortfall(self.margins.values(given), count)
        violations = np.where(nominal > 0, 1 + nominal, 0.0)
        rows = np.flatnonzero(nominal == 0)
        if len(rows) and problem.conditions and problem.level > 0:
            lowest, _ = self.margins.bounds(rows_of(given, rows), problem.level)
            violations[rows] = self.shortfall(lowest, len(rows))
        return violations

    def costs(self, given: Arrays) -> np.ndarray:
        """Return the predicted objectives, with lower better."""
        return self.problem.costs(self.objectives.values(given))

    def run(
        self,
        random: np.random.Generator,
        *,
        costs: Callable[[Arrays], np.ndarray] | None = None,
        violations: Callable[[Arrays], np.ndarray] | None = None,
        earlier: np.ndarray | None = None,
        report: Callable[[float], None] = lambda share: None,
    ) -> Population:
        """Evolve a population of designs. From the points of an `earlier` one, it takes half as long."""
        space = self.problem.space
        factors = len(space.factors)
        size = int(np.clip(MEMBERS_PER_FACTOR * factors, FEWEST_MEMBERS, MOST_MEMBERS))
        generations = GENERATIONS + GENERATIONS_PER_FACTOR * factors
        if len(self.problem.signs) > 1:
            size = max(size, MEMBERS_OF_FRONT)
        start = sobol_points(size * (STARTS_PER_MEMBER if earlier is None else 1), factors, int(random.integers(2**31)))
        if earlier is not None:
            # An earlier population has drawn together, and could not follow an optimum that has moved.
            scattered = earlier + random.normal(size=earlier.shape) * np.geomspace(0.003, 0.2, len(earlier))[:, None]
            start, generations = np.concatenate([start, scattered.clip(0, 1)]), generations // 2
        costs_of, violations_of = costs or self.costs, violations or self.violations
        return evolve(
            lambda points: costs_of(space.given(points)),
            lambda points: violations_of(space.given(points)),
            start,
            size,
            generations,
            random,
            report,
        )


def expected_improvement(problem: Problem, values: Values, deviations: Values, best: float) -> np.ndarray:
    """Return each design's expected gain on the `best` cost, times its chance to be feasible, for normal errors."""
    (name,) = problem.signs
    deviation = np.maximum(deviations[name], TINY)
    lead = ((best - problem.costs(values)[:, 0]) / deviation).clip(-LARGEST_LEAD, None)
    gain = deviation * (lead * stats.norm.cdf(lead) + stats.norm.pdf(lead.clip(max=LARGEST_LEAD)))
    chances = [stats.norm.cdf(values[c.text] / np.maximum(deviations[c.text], TINY)) for c in problem.conditions]
    return np.prod([gain, *chances], axis=0)


def compromise(costs: np.ndarray) -> int:
    """Return the row of a front that is nearest to the best of every objective, each as a share of its range."""
    costs = np.nan_to_num(costs, posinf=0)
    return int(np.linalg.norm((costs - costs.min(axis=0)) / np.ptp(costs, axis=0).clip(1e-300), axis=1).argmin())
