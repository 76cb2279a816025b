"""Choosing the design of a closed form, one choice at a time, by the error of whole rollouts."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from multiop.training.causal.closed_form import RIDGES, Design, Regression
from multiop.training.causal.problem import Candidate, Problem

# Pairs of earlier outputs and earlier inputs. Five first values set up to four earlier outputs.
LAGS = (0, 0), (0, 1), (1, 1), (2, 2), (3, 3), (4, 4), (2, 8), (4, 16)
MOST_REMEMBERED_INPUTS = 64
TRUNCATION_ERRORS = 3e-2, 3e-3, 3e-4, 3e-5, 1e-7
SHARPNESSES = 0.15, 0.3, 0.6, 1.2, 2.4
FIRST_FEATURES, MORE_FEATURES, MOST_FEATURES = 256, 768, 2048
GUIDED_ROUNDS = 2
# A design replaces the best so far only if it has this share of its error, which keeps the simpler of two equals.
CLEARLY_BETTER = 0.97
EXACT_ERROR = 1e-6


class Solved(NamedTuple):
    """A design with its best ridge."""

    design: Design
    ridge: float
    candidate: Candidate
    seconds: float


def _ridges_near(solved: Solved) -> tuple[float, ...]:
    return tuple(ridge for ridge in RIDGES if 1e-5 < ridge / solved.ridge < 1e3)


class DesignSearch:
    """A coordinate search over designs. `can_afford` says whether there is time for work of so many seconds."""

    def __init__(self, problem: Problem, seed: int, can_afford: Callable[[float], bool]) -> None:
        self._problem, self._seed, self._can_afford = problem, seed, can_afford
        self._tried: set[Design] = set()
        self._ranks = sorted({problem.rank_for(error) for error in TRUNCATION_ERRORS})
        lags = [(outputs, inputs if problem.drives else 0) for outputs, inputs in LAGS]
        self._lags = [
            (outputs, inputs)
            for outputs, inputs in dict.fromkeys(lags)
            if inputs * problem.drives <= MOST_REMEMBERED_INPUTS and 3 * max(outputs, inputs) < problem.training.steps
        ]

    def linear(self) -> Solved:
        """Return the best linear model."""
        return self._vary_state(self._solve(Design(self._ranks[len(self._ranks) // 2]), RIDGES[::2]), RIDGES[::2])

    def random_features(self) -> Solved:
        """Return the best model with random features."""
        best = self._solve(Design(self._ranks[len(self._ranks) // 2], features=FIRST_FEATURES, sharpness=0.6), RIDGES)
        best = self._vary_state(best, RIDGES[1:-1])
        best = self._best(best, (replace(best.design, sharpness=value) for value in SHARPNESSES), RIDGES)
        first = best
        # More features can afford a smaller ridge and more modes.
        ranks = [rank for rank in self._ranks if rank >= best.design.rank][:2]
        more = [replace(best.design, features=MORE_FEATURES, rank=rank) for rank in ranks]
        best = self._best(best, more, _ridges_near(best))
        for _ in range(GUIDED_ROUNDS):
            guided = replace(best.design, guide=best.candidate.model, guides=best.design.guides + 1)
            sharper = [replace(guided, sharpness=factor * guided.sharpness) for factor in (1, 2)]
            best = self._best(best, sharper, _ridges_near(best))
        if best.candidate.error < 0.8 * first.candidate.error:
            most = replace(best.design, features=MOST_FEATURES)
            best = self._best(best, [most, replace(most, sharpness=1.5 * most.sharpness)], _ridges_near(best))
        return best

    def _vary_state(self, best: Solved, ridges: tuple[float, ...]) -> Solved:
        fixed = self._problem.fixed_inputs
        if fixed.stop > fixed.start:
            best = self._best(best, [replace(best.design, reads_fixed_inputs=False)], ridges)
        with_lags = [replace(best.design, output_lags=outputs, input_lags=inputs) for outputs, inputs in self._lags]
        best = self._best(best, with_lags, ridges)
        return self._best(best, [replace(best.design, rank=rank) for rank in self._ranks], ridges)

    def _best(self, best: Solved, designs: Iterable[Design], ridges: tuple[float, ...]) -> Solved:
        for design in list(designs):
            growth = max(1.0, design.features / max(best.design.features, 1)) ** 2
            if best.candidate.error < EXACT_ERROR or not self._can_afford(growth * best.seconds):
                break
            if design not in self._tried:
                solved = self._solve(design, ridges)
                if solved.candidate.error < CLEARLY_BETTER * best.candidate.error:
                    best = solved
        return best

    def _solve(self, design: Design, ridges: tuple[float, ...]) -> Solved:
        self._tried.add(design)
        began = time.monotonic()
        regression = Regression(self._problem, design, self._seed)
        scored = list(regression.candidates(ridges)) or list(regression.candidates(RIDGES[-1:]))
        ridge, candidate = min(scored, key=lambda pair: pair[1].error)
        return Solved(design, ridge, candidate, time.monotonic() - began)
