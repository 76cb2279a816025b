"""The solver in the loop: propose designs, solve them, and learn from the results."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from multiop import terminal
from multiop.analysis.experiments.runner import Runs
from multiop.analysis.questions.optimization.correction import SolverCorrection
from multiop.analysis.questions.optimization.evolution import Population
from multiop.analysis.questions.optimization.problem import Problem, Search, expected_improvement
from multiop.analysis.questions.prediction import true_values
from multiop.analysis.questions.quantities import Values, count_of, rows_of
from multiop.data.align.resample import match
from multiop.data.files.read import read_like
from multiop.data.files.run_folder import is_run_folder, read_runs
from multiop.errors import MultiopError, MultiopWarning, warn
from multiop.models import MODEL_NAMES
from multiop.models.batch import Params
from multiop.surrogate.fitted import Data, FittedModel
from multiop.surrogate.inference.predictor import Arrays
from multiop.surrogate.io.fingerprints import fingerprints
from multiop.surrogate.scaling.limits import limits_of
from multiop.surrogate.surrogate import fitted_model
from multiop.training.fit import fit

# Distances are in standard deviations of the training parameters.
SAME_DESIGN, NEAR_FAILURE = 2e-3, 0.3
# A bold proposal takes every error to be this many standard deviations in its favour.
OPTIMISM = 1.0
# A gain below this share of the objective's variation is not worth a run.
SMALLEST_GAIN = 1e-4
# The surrogate is trained again once its runs have grown by this share, and by at least so many.
GROWTH_TO_RETRAIN, FEWEST_TO_RETRAIN = 0.25, 5
MOST_ANCHORS = 200
FAILURES_TO_GIVE_UP = 3


@dataclass(frozen=True)
class Solved:
    """The runs of a folder that have results."""

    given: Values
    values: Values
    """The true value of each of the problem's formulas."""
    fields: Values | None
    """The outputs, if they are at the training points."""
    fingerprints: np.ndarray

    def __len__(self) -> int:
        return len(self.fingerprints)


class SolverLoop:
    """Proposes the design with the largest expected improvement on the best solved one.

    Until there is one, and for a front, it alternates between safe proposals, which hold the constraints with
    confidence, and bold ones, which explore.

    `solve` runs a table of designs in `folder`.
    """

    def __init__(
        self,
        problem: Problem,
        folder: Path,
        solve: Callable[[Mapping[str, Sequence[Any]]], Runs],
        seed: int,
        device: str,
        progress: bool,
    ) -> None:
        self.problem, self.folder, self.solve = problem, folder, solve
        self.seed, self.device, self.progress = seed, device, progress
        self.fitted = self.first = problem.space.fitted
        self.random = np.random.default_rng(seed)
        self.solved = self._read()
        self.proposed = np.zeros((0, len(problem.space.factors)))
        self.has_failed = np.zeros(0, dtype=bool)
        self.retrainings = 0
        self._population: np.ndarray | None = None

    def run(self, runs: int, batch: int) -> None:
        """Solve up to `runs` designs, `batch` at a time. It ends early when no design promises a gain."""
        self._warn_of_whole_numbers()
        while (left := runs - len(self.proposed)) > 0:
            self._retrain_if_due()
            with terminal.progress(f"Proposing run {len(self.proposed) + 1} of {runs}", shown=self.progress) as report:
                points = self._propose(min(batch, left), is_last=left <= batch, report=report)
            if not len(points):
                return
            columns = self.problem.space.columns(self.problem.space.given(points))
            outcome = self.solve({name: list(map(_plain, column.tolist())) for name, column in columns.items()})
            self.proposed = np.concatenate([self.proposed, points])
            if any(outcome.succeeded):
                self.solved = self._read()
            self.has_failed = ~self._is_solved(self.proposed)
            # Where the folder has results, the command works, and the solver only fails in some region.
            if self.solved is None and len(self.proposed) >= min(runs, FAILURES_TO_GIVE_UP):
                raise MultiopError(
                    f"The solver gave no result for any of the first {len(self.proposed)} design(s). See "
                    f"'{outcome.runs[-1].log}', and check that the command leaves the model's outputs in {{folder}}."
                )
            if self.progress:
                terminal.say(f"Ran {len(self.proposed)} of {runs}. {self._standing()}")

    def _warn_of_whole_numbers(self) -> None:
        if self.solved is None or len(self.solved) < FEWEST_TO_RETRAIN:
            return
        columns = self.problem.space.columns(self.solved.given)
        for name, variation in self.problem.space.variations.items():
            if not variation.labels and (columns[name] % 1 == 0).all():
                warn(
                    f"'{name}' is a whole number in every run so far, but the solver will be given any value in its "
                    "range. If it needs whole numbers, vary it over a list of them, such as 18,20,22."
                )

    def confirmed(self) -> np.ndarray:
        """Return the rows of the solved designs that are feasible and that no other such design beats."""
        if self.solved is None:
            return np.zeros(0, dtype=int)
        rows = np.flatnonzero(
            self.problem.is_feasible(self.solved.values) & self.problem.space.contains(self.solved.given)
        )
        if not len(rows):
            return rows
        return Population(rows, self.problem.costs(self.solved.values)[rows], np.zeros(len(rows))).front().points

    def new_rows(self) -> np.ndarray:
        """Return the rows of the solved designs that the first surrogate had not learned from."""
        return (
            np.zeros(0, dtype=int)
            if self.solved is None
            else np.flatnonzero(~np.isin(self.solved.fingerprints, self.first.seen))
        )

    def search(self) -> Search:
        """Return the search on the surrogate as the solved designs have corrected it."""
        return Search(self.problem, self.fitted, self.device, self._correction())

    def _standing(self) -> str:
        rows = self.confirmed()
        if self.solved is None or not len(rows):
            return "No solved design meets the constraints yet."
        if len(self.problem.signs) > 1:
            return f"The front has {len(rows)} design(s)."
        (name,) = self.problem.signs
        return f"The best has {name} = {self.solved.values[name][rows[0]]:.6g}."

    def _read(self) -> Solved | None:
        if not is_run_folder(self.folder) or not any(run.succeeded for run in read_runs(self.folder)):
            return None
        layout = self.first.layout
        # The runner has named the failed runs already, and would be repeated in every round.
        with warnings.catch_warnings(action="ignore", category=MultiopWarning):
            if (results := self._results()) is None:
                return None
            matched = match(layout, self.first.read_contents(results, with_outputs=True), with_outputs=True)
        outputs = {output.name: matched.data.dataset[output.name].values for output in layout.description.outputs}
        # A run that diverged has no values where training had them, and its maximum would skip those points.
        has_result = np.ones(len(matched.data), dtype=bool)
        for name, values in outputs.items():
            is_known = np.isfinite(values.reshape(len(values), -1))
            if matched.query.values:
                has_result &= is_known.sum(axis=1) == max(1, is_known.sum(axis=1).max())
            else:
                has_result &= (is_known | self.first.scaling.absent(name, matched.given).numpy()).all(axis=1)
        if not has_result.any():
            return None
        matched = matched.rows(rows := np.flatnonzero(has_result))
        truth = true_values(layout, self.problem.formulas, matched)
        fields = None if matched.query.values else rows_of(outputs, rows)
        return Solved(matched.given, truth, fields, fingerprints(matched.data))

    def _results(self) -> Data | None:
        """Return the folder's finished runs, in a form that the model reads."""
        return [self.folder]

    def _scaled(self, given: Arrays) -> Params:
        return self.fitted.scaling.given(given)[1]

    def _distances(self, given: Arrays, others: Arrays) -> np.ndarray:
        """Return the distance from each design to the nearest of the others."""
        return torch.cdist(self._scaled(given), self._scaled(others)).amin(dim=1).numpy()

    def _is_solved(self, points: np.ndarray) -> np.ndarray:
        if self.solved is None:
            return np.zeros(len(points), dtype=bool)
        return self._distances(self.problem.space.given(points), self.solved.given) < SAME_DESIGN

    def _retrain_if_due(self) -> None:
        """A surrogate's file does not hold its runs, so it can be trained again only if the folder does."""
        settings = self.first.training.settings
        if self.solved is None or not np.isin(self.first.seen, self.solved.fingerprints).all():
            return
        if settings.get("model") not in ("auto", *MODEL_NAMES) or settings.get("preset"):
            return
        known = len(self.fitted.seen)
        if len(self.solved) - known < max(FEWEST_TO_RETRAIN, GROWTH_TO_RETRAIN * known):
            return
        arguments = {key: settings[key] for key in ("model", "prefer", "time", "steps") if settings.get(key)}
        arguments["bounds"] = limits_of(self.first.scaling)
        with warnings.catch_warnings(action="ignore", category=MultiopWarning):
            data = read_like([self.folder], self.first.read_spec)
            surrogate = fit(data, **arguments, seed=self.seed, device=self.device, progress=self.progress)
        self.fitted = fitted_model(surrogate)
        if self.fitted.training.interrupted:
            raise KeyboardInterrupt
        self.retrainings += 1

    def _correction(self) -> SolverCorrection:
        rows = self.new_rows()[-MOST_ANCHORS:]
        if self.solved is None or not len(rows):
            return SolverCorrection.empty(
                self._scaled(self.problem.space.given(np.zeros((1, self.proposed.shape[1])))).shape[1]
            )
        given, truth = rows_of(self.solved.given, rows), rows_of(self.solved.values, rows)
        fields = None if self.solved.fields is None else rows_of(self.solved.fields, rows)
        model = Search(self.problem, self.fitted, self.device).everything
        return SolverCorrection.fitted_to(model, given, truth, fields, self.device)

    def _propose(self, count: int, *, is_last: bool, report: terminal.Report) -> np.ndarray:
        """Return up to `count` new points. The first of a batch is safe, and so is every second lone one."""
        correction, space = self._correction(), self.problem.space
        points = self.proposed[:0]
        for number in range(count):
            report(number / count, "")
            wants_safe = is_last or count > 1 or len(self.proposed) % 2 == 0
            kinds = [False] if number else [wants_safe, not wants_safe]
            search = Search(self.problem, self.fitted, self.device, correction)
            found: Iterator[np.ndarray | None]
            found = (self._new_point(search, correction, points, is_safe=is_safe) for is_safe in kinds)
            if len(self.problem.signs) == 1 and len(self.confirmed()):
                found = itertools.chain([self._likeliest_gain(search, correction, points)], found)
            if (point := next((point for point in found if point is not None), None)) is None:
                break
            points = np.concatenate([points, point[None]])
            correction = correction.expecting(self._scaled(space.given(point[None])))
        return points

    def _likeliest_gain(self, search: Search, correction: SolverCorrection, pending: np.ndarray) -> np.ndarray | None:
        """Return the design with the largest expected improvement, unless that is small or the design is known."""
        assert self.solved is not None
        problem, errors = self.problem, self._typical_errors(search)
        best = problem.costs(self.solved.values)[self.confirmed()[0], 0]

        def costs(given: Arrays) -> np.ndarray:
            shares = correction.remaining(self._scaled(given)).numpy()
            deviations = {name: shares * error for name, error in errors.items()}
            return -expected_improvement(problem, search.everything.values(given), deviations, best)[:, None]

        population = search.run(self.random, costs=costs, violations=self._near_failures, earlier=self._population)
        self._population = population.points
        front, (name,) = population.front(), problem.signs
        is_worthwhile = -front.costs[0, 0] > SMALLEST_GAIN * search.scales[name]
        return front.points[0] if is_worthwhile and self._are_new(front.points, pending)[0] else None

    def _near_failures(self, given: Arrays) -> np.ndarray:
        """Return a violation for each design that lies near one that failed."""
        if not len(failed := self.proposed[self.has_failed]):
            return np.zeros(count_of(given))
        return 10 * (NEAR_FAILURE - self._distances(given, self.problem.space.given(failed))).clip(0)

    def _are_new(self, points: np.ndarray, pending: np.ndarray) -> np.ndarray:
        space, are_new = self.problem.space, ~self._is_solved(points)
        if len(tried := np.concatenate([self.proposed, pending])):
            are_new &= self._distances(space.given(points), space.given(tried)) >= SAME_DESIGN
        return are_new

    def _new_point(
        self, search: Search, correction: SolverCorrection, pending: np.ndarray, *, is_safe: bool
    ) -> np.ndarray | None:
        """Return the most promising design of one kind, unless it is known already or promises no gain."""
        problem, space = self.problem, self.problem.space
        errors = {} if is_safe else self._typical_errors(search)

        def hoped_for(values: Values, given: Arrays, signs: Mapping[str, float]) -> Values:
            share = OPTIMISM * correction.remaining(self._scaled(given)).numpy()
            return {name: found - signs.get(name, -1.0) * share * errors[name] for name, found in values.items()}

        def bold_costs(given: Arrays) -> np.ndarray:
            return problem.costs(hoped_for(search.objectives.values(given), given, problem.signs))

        def violations(given: Arrays) -> np.ndarray:
            if is_safe:
                found = search.violations(given)
            else:
                found = search.shortfall(hoped_for(search.margins.values(given), given, {}), count_of(given))
            return found + self._near_failures(given)

        population = search.run(
            self.random, costs=None if is_safe else bold_costs, violations=violations, earlier=self._population
        )
        self._population = population.points
        front = population.front()
        is_new = self._are_new(front.points, pending)
        known = [search.costs(space.given(pending))] if len(pending) and len(problem.signs) > 1 else []
        if self.solved is not None and len(rows := self.confirmed()):
            known.append(problem.costs(self.solved.values)[rows])
            is_new &= front.violations == 0
        if known:
            # A design's gain is its least lead over any known one, in the objective where it leads that one most.
            scales = np.array([search.scales[name] for name in problem.signs])
            gains = ((np.concatenate(known) - front.costs[:, None]) / scales).max(axis=2).min(axis=1)
        else:
            gains = np.ones(len(front))
        gains = np.where(is_new, gains, 0.0)
        return front.points[gains.argmax()] if gains.max() > SMALLEST_GAIN else None

    def _typical_errors(self, search: Search) -> dict[str, float]:
        """Return the standard deviation of each formula's error near the best designs, before any correction."""
        points = search.run(self.random).points if self._population is None else self._population
        uncorrected = Search(self.problem, self.fitted, self.device).everything
        values = uncorrected.in_scenarios(self.problem.space.given(points[:: max(1, len(points) // 3)]), 0.5)
        return {name: float(np.nan_to_num(found.std(axis=0)).mean()) for name, found in values.items()}


def _plain(value: Any) -> Any:
    """A solver that counts cells or teeth cannot take 20.0."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def check_can_be_solved(problem: Problem, fitted: FittedModel) -> None:
    """Refuse a model that takes more than a command line can tell the solver."""
    in_slots = {slot.variable.name for slot in problem.space.slots.values()}
    for variable in fitted.layout.description.with_role("input", "param"):
        if variable.name not in in_slots:
            raise MultiopError(
                f"The solver's command can be given only numbers and labels, but '{variable.name}' is a function. "
                "Optimise without a command, and solve the result yourself."
            )
