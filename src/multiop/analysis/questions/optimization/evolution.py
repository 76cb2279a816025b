"""Differential evolution in the unit cube, for one objective or two, with constraints (Kukkonen and Lampinen's GDE3).

A constraint at a stated confidence costs dozens of predictions. So it is checked only for a trial that its parent does
not already beat, which SciPy's routine cannot be told to do.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

CROSSOVER = 0.9
STEP_RANGE = (0.4, 0.9)
# The search ends once the objective of all members agrees within this share of its first spread.
AGREEMENT = 1e-4

Function = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Population:
    """Some points, their (point, objective) costs, and how far each is from feasible, which is 0 if it is."""

    points: np.ndarray
    costs: np.ndarray
    violations: np.ndarray

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: np.ndarray) -> "Population":
        return Population(self.points[rows], self.costs[rows], self.violations[rows])

    def __add__(self, other: "Population") -> "Population":
        return Population(
            *(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def ranks(self) -> np.ndarray:
        """Number the fronts from 0: each holds the members that only those of earlier fronts beat."""
        beats = _beats(self.costs[:, None], self.violations[:, None], self.costs, self.violations)
        ranks = np.full(len(self), -1)
        while (is_left := ranks < 0).any():
            ranks[is_left & ~beats[is_left].any(axis=0)] = ranks.max() + 1
        return ranks

    def front(self) -> "Population":
        """Return the distinct members that no other beats, in the order of the first objective."""
        best = self[self.ranks() == 0]
        return best[np.unique(best.costs, axis=0, return_index=True)[1]]

    def best(self, count: int) -> "Population":
        """Keep the best fronts, and thin the last of them where it is most crowded."""
        ranks = self.ranks()
        last = np.sort(ranks)[min(count, len(self)) - 1]
        surely, rows = np.flatnonzero(ranks < last), np.flatnonzero(ranks == last)
        rows = rows[np.argsort(self.costs[rows, 0])]
        costs = np.nan_to_num(self.costs, posinf=0)
        scaled = costs / np.ptp(costs[rows], axis=0).clip(1e-300)
        while len(surely) + len(rows) > count:
            gaps = np.abs(scaled[rows[2:]] - scaled[rows[:-2]]).sum(axis=1)
            rows = np.delete(rows, gaps.argmin() + 1 if len(gaps) else -1)
        return self[np.concatenate([surely, rows])]


def _beats(costs: np.ndarray, violations: np.ndarray, other_costs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of two feasible points, one beats the other if it dominates it. Otherwise the smaller violation wins."""
    dominates = (costs <= other_costs).all(axis=-1) & (costs < other_costs).any(axis=-1)
    return np.where((violations == 0) & (others == 0), dominates, violations < others)


def evolve(
    costs_of: Function,
    violations_of: Function,
    start: np.ndarray,
    size: int,
    generations: int,
    random: np.random.Generator,
    report: Callable[[float], None] = lambda share: None,
) -> Population:
    """Improve the best `size` of the starting points. A cost that is NaN counts as the worst."""

    def costs(points: np.ndarray) -> np.ndarray:
        return np.nan_to_num(costs_of(points), nan=np.inf, posinf=np.inf)

    everyone = Population(start, costs(start), violations_of(start))
    spread = np.ptp(np.nan_to_num(everyone.costs, posinf=0), axis=0)
    parents = everyone.best(size)
    for generation in range(generations):
        report(generation / generations)
        points = _trials(parents, random)
        trial_costs = costs(points)
        is_beaten = (parents.violations == 0) & (parents.costs <= trial_costs).all(axis=1)
        violations = np.full(len(points), np.inf)
        if not is_beaten.all():
            violations[~is_beaten] = violations_of(points[~is_beaten])
        trials = Population(points, trial_costs, violations)
        # A tie between infeasible points goes to the trial, so that the population can cross a plateau.
        parent_wins = _beats(parents.costs, parents.violations, trial_costs, violations)
        trial_wins = ~parent_wins & (
            (violations > 0) | _beats(trial_costs, violations, parents.costs, parents.violations)
        )
        parents = parents[~trial_wins] + trials[~parent_wins]
        if len(parents) > size:
            parents = parents.best(size)
        is_settled = not parents.violations.any() and np.isfinite(parents.costs).all()
        if is_settled and (np.ptp(parents.costs, axis=0) <= AGREEMENT * spread).all():
            break
    return parents


def _trials(parents: Population, random: np.random.Generator) -> np.ndarray:
    """Step from a good member by the difference of two others. Clipping reaches an optimum on the boundary exactly."""
    points, count = parents.points, len(parents)
    ranks = parents.ranks()
    leaders = np.flatnonzero(ranks <= np.quantile(ranks, 0.25))
    first = random.integers(count, size=count)
    second = (first + random.integers(1, count, size=count)) % count
    steps = random.uniform(*STEP_RANGE, size=(count, 1))
    mutants = points[random.choice(leaders, count)] + steps * (points[first] - points[second])
    is_crossed = random.random(points.shape) < CROSSOVER
    is_crossed[np.arange(count), random.integers(points.shape[1], size=count)] = True
    return np.where(is_crossed, mutants, points).clip(0, 1)
