"""The models that need no training loop. They are always the baselines, and on small or linear sets often the best."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch

from multiop.models import MODELS
from multiop.models.base import ClosedForm
from multiop.models.batch import Outputs, Samples
from multiop.surrogate.uncertainty.intervals import calibration_count
from multiop.training.context import FitContext, Outcome
from multiop.training.journal import Key
from multiop.training.objective import seeded
from multiop.training.validation import predicted

# No float32 network gets below this error.
EXACT_ERROR = 1e-5
GAP_FILLING_PASSES = 4
# Past this many multiplications, a closed form is solved on a subset of the samples until it is known to matter.
MOST_WORK = 4e9
SMALLEST_SUBSET = 256
# It does not matter if a network's error is below this share of its own, or if less time than this is left.
CLEAR_LEAD = 1 / 3
SECONDS_FOR_FULL_SOLVE = 5.0
MOST_SECONDS_FOR_REFIT = 2.0
# A refit that takes longer than this is left out if it would end after this share of the budget.
NEGLIGIBLE_SECONDS, LATEST_END = 1.0, 1.05
# A validation sample with this many times the median error, or this share of the variation, could spoil a refit.
SUSPECT_FACTOR = 10.0
SUSPECT_ERROR = 0.5
# A refit does harm if it multiplies an error by this.
HARMFUL_FACTOR = 2.0
# With up to this many validation samples, the closed forms are compared on all folds, if that ends by this share.
MOST_VALIDATION_SAMPLES_FOR_FOLDS = 40
FOLDS_UNTIL = 0.5
# The folds' samples and every model's predictions for them are held at once.
MOST_VALUES_FOR_FOLDS = 10_000_000
# Settings that were chosen on so few samples flatter a model on them, so each fold chooses its own.
MOST_SAMPLES_TO_CHOOSE_AFRESH = 64
# Folds of fewer samples differ by chance as much as harm would make them.
FEWEST_SAMPLES_FOR_FOLDS = 10
MOST_SAMPLES_FOR_ALL_FOLDS = 500
ENOUGH_SAMPLES_FOR_INTERVALS = 200


@dataclass(frozen=True)
class Baseline:
    """How well a closed form did on the validation samples."""

    name: str
    error: float
    """The error that choices are made by."""
    seconds: float
    """The time to set aside for solving it again."""
    relative_l2: float

    @classmethod
    def from_journal(cls, name: str, error: float, seconds: float, relative_l2: float | None = None) -> Self:
        """Read a note of the journal. In one of format version 1, the only error is the relative L2 error."""
        return cls(name, error, seconds, error if relative_l2 is None else relative_l2)


class Solution(NamedTuple):
    """A solved model, and its predictions for the validation samples."""

    model: ClosedForm
    predictions: Outputs


def _cheapest_form(samples: Samples, model: ClosedForm) -> Samples:
    """Rows of wide samples are costly to copy, and a model for fixed points needs only their coefficients."""
    return samples if model.mesh_free or samples.reduction is None else samples.reduction


class ClosedForms:
    """Solves and scores every closed form that takes the data.

    A checkpoint holds only their errors, so a model that is needed after resuming is solved again.
    """

    def __init__(self, context: FitContext, prefers_speed: bool) -> None:
        self.context = context
        self.prefers_speed = prefers_speed
        self.baselines: dict[str, Baseline] = {}
        self.folds = 1
        """The number of folds that the closed forms are compared on."""
        self._errors_on_folds: dict[str, float] = {}
        self._predictions_by_fold: dict[tuple[str, int], Outputs] = {}
        self._solutions: dict[str, Solution] = {}
        self._solved_in_full: set[str] = set()

    def solve(self, until: float) -> None:
        """Fill `baselines`. The searches for hyperparameters end early once that share of the budget is spent."""
        for name, kind in MODELS.items():
            if not issubclass(kind, ClosedForm) or kind.unsupported_reason(self.context.layout):
                continue
            if self.prefers_speed and not kind.is_quick:
                continue
            note = self.context.journal.once(Key.BASELINE.format(model=name), partial(self._measure, name, until))
            self.baselines[name] = Baseline.from_journal(name, *note)

    @property
    def best(self) -> Baseline | None:
        """The baseline with the lowest error. Of two that are both exact it is the first listed, which is simpler."""

        def error(baseline: Baseline) -> float:
            return max(self._errors_on_folds[baseline.name] if self.folds > 1 else baseline.error, EXACT_ERROR / 10)

        return min(self.baselines.values(), key=error, default=None)

    def cross_validate(self) -> None:
        """Compare the closed forms on all folds, where the validation samples are too few to choose by."""
        context, budget, best = self.context, self.context.budget, self.best
        has_few = len(context.validation.samples) <= MOST_VALIDATION_SAMPLES_FOR_FOLDS and len(context.folds) > 1
        # An exact fit is no luck.
        if best is None or best.error <= EXACT_ERROR or not has_few or context.validation.decides_by_relative_l2:
            return
        if context.refit_samples is not None and context.refit_samples.y.numel() > MOST_VALUES_FOR_FOLDS:
            return
        seconds = (len(context.folds) - 1) * sum(baseline.seconds for baseline in self.baselines.values())
        if context.journal.once(Key.HAS_TIME_FOR_FOLDS, lambda: budget.spent + budget.share(seconds) < FOLDS_UNTIL):
            for name in self.baselines:
                self.score_on_all_folds(name)
            self.folds = len(context.folds)

    def score_on_all_folds(self, name: str) -> None:
        """Solve a closed form without each fold in turn, so that it can be compared on any of them."""
        context, folds = self.context, len(self.context.folds)
        self._errors_on_folds[name] = context.journal.once(
            Key.CROSS_VALIDATED_BASELINE.format(model=name),
            lambda: context.validation_on(slice(0, folds)).error(self.held_out_predictions(name, folds)),
        )

    def has_predictions(self, name: str, folds: int) -> bool:
        """Tell whether `held_out_predictions` for so many folds are part of the plan, and so cost no further time."""
        return folds == 1 or name in self._errors_on_folds

    @seeded(0)
    def held_out_predictions(self, name: str, folds: int) -> Outputs:
        """Return what a closed form predicts for each of the first folds, when it is solved without that fold."""
        context, solution = self.context, self._solve_in_full(name)
        predictions = [solution.predictions]
        for number, (held, others) in enumerate(context.folds[1:folds], start=1):
            if (name, number) not in self._predictions_by_fold:
                assert context.refit_samples is not None
                context.report(context.budget.spent, f"cross-validating {name}")
                samples = _cheapest_form(context.refit_samples, solution.model)[others]
                with seeded(0):
                    if len(samples) <= MOST_SAMPLES_TO_CHOOSE_AFRESH and not samples.has_gaps:
                        model = solution.model.solve(context.layout, samples, lambda: context.budget.is_out_of_time)
                    else:
                        model = solution.model.refit(samples)
                model = model.to(context.loader.device)
                self._predictions_by_fold[name, number] = predicted(model, context.refit_samples[held])
            predictions.append(self._predictions_by_fold[name, number])
        return torch.cat(predictions)

    def refine_best(self, network_error: float) -> None:
        """Solve the best on all samples if it had only a subset, unless a network is already far ahead of it."""
        baseline = self.best
        if baseline is None:
            return
        name, validation, journal = baseline.name, self.context.validation, self.context.journal
        relative_l2_key = Key.FULL_BASELINE_RELATIVE_L2.format(model=name)

        def measure() -> float:
            if self._has_all_samples or network_error <= CLEAR_LEAD * baseline.error:
                return baseline.error
            predictions = self._solve_in_full(name).predictions
            journal.notes[relative_l2_key] = validation.relative_l2(predictions)
            return validation.error(predictions)

        error = journal.once(Key.FULL_BASELINE.format(model=name), measure)
        relative_l2 = journal.notes.get(relative_l2_key, baseline.relative_l2)
        self.baselines[name] = replace(baseline, error=error, relative_l2=relative_l2)

    def outcome(self, name: str, reason: str) -> Outcome:
        """Make this closed form the result of the fit."""
        outcome = self.refitted(name, reason)
        return replace(outcome, held_out=self._held_out_for_intervals(name)) if outcome.refitted else outcome

    @seeded(0)
    def refitted(self, name: str, reason: str) -> Outcome:
        """Return this closed form, which on a small set learns from the validation samples too if there is time."""
        context = self.context
        solution = self._solve_in_full(name)
        validation, predictions = (
            context.validation_on(slice(0, self.folds)),
            self.held_out_predictions(name, self.folds),
        )
        held_out = validation.samples, predictions
        validated = Outcome(solution.model, validation.error(predictions), reason, held_out, folds=self.folds)
        if context.refit_samples is None or not self._has_time_to_refit(name, solution):
            return validated
        refitted = solution.model.refit(context.refit_samples).to(context.loader.device)
        if self._refit_does_harm(solution, refitted, context.refit_samples):
            return replace(validated, refit_did_harm=True)
        return replace(validated, model=refitted, refitted=True)

    def _has_time_to_refit(self, name: str, solution: Solution) -> bool:
        budget, seconds = self.context.budget, self.baselines[name].seconds
        if len(self.context.training) > MOST_SAMPLES_FOR_ALL_FOLDS and self._has_suspect_sample(solution):
            # Checking it takes two more refits. A smaller set refits quickly, and gains too much to leave that out.
            seconds *= 3
        return self.context.journal.once(
            Key.HAS_TIME_FOR_REFIT.format(model=name),
            lambda: seconds < NEGLIGIBLE_SECONDS or budget.share(budget.elapsed + seconds) < LATEST_END,
        )

    def _measure(self, name: str, until: float) -> tuple[float, float, float]:
        """Solve a closed form, and return the figures of its `Baseline`."""
        budget, validation = self.context.budget, self.context.validation
        self.context.report(budget.spent, f"solving {name}")
        started = budget.elapsed
        predictions = self._solve(name, must_hurry=lambda: budget.spent > until).predictions
        seconds = min(budget.elapsed - started, MOST_SECONDS_FOR_REFIT)
        if self._subset_size is not None:
            seconds = (budget.elapsed - started) * len(self.context.training) / self._subset_size
        return validation.error(predictions), seconds, validation.relative_l2(predictions)

    @property
    def _has_all_samples(self) -> bool:
        """Whether the first solution has seen all the training samples already."""
        return self.context.refit_samples is not None and self._subset_size is None

    @property
    def _subset_size(self) -> int | None:
        """The number of samples for a first solution, or None if all of them are cheap enough."""
        samples = self.context.training.reduction or self.context.training
        input_width, output_width = samples.u.shape[1], samples.y.shape[1]
        size = max(SMALLEST_SUBSET, int((MOST_WORK / (input_width + output_width)) ** 0.5))
        return size if size < min(len(samples), input_width) else None

    @seeded(0)
    def _solve(self, name: str, must_hurry: Callable[[], bool]) -> Solution:
        context, kind = self.context, MODELS[name]
        assert issubclass(kind, ClosedForm)
        samples, device = context.training[: self._subset_size], context.loader.device
        fills_gaps = context.refit_samples is not None and not kind.mesh_free and samples.has_gaps
        model = kind.solve(context.layout, samples, must_hurry).to(device)
        # Cross-validation needs whole outputs, so each solution estimates the missing values for the next.
        for _ in range(GAP_FILLING_PASSES if fills_gaps else 0):
            if samples.mask is None or must_hurry():
                break
            estimates = model(samples.u.double(), samples.alpha.double())
            filled = replace(samples, y=torch.where(samples.mask, samples.y, estimates), is_filled=True)
            model = min(model, kind.solve(context.layout, filled, must_hurry).to(device), key=context.validation.quick)
        self._solutions[name] = Solution(model, context.validation.predictions(model))
        return self._solutions[name]

    @seeded(0)
    def _solve_in_full(self, name: str) -> Solution:
        """Solve again on as many training samples as the model takes, if it may have had fewer and there is time."""
        context, budget = self.context, self.context.budget
        solution = self._solutions.get(name) or self._solve(name, must_hurry=lambda: False)
        if self._has_all_samples or name in self._solved_in_full:
            return solution

        def has_time() -> bool:
            return budget.spent < 1 - budget.share(SECONDS_FOR_FULL_SOLVE)

        if context.journal.once(Key.HAS_TIME_FOR_FULL_BASELINE.format(model=name), has_time):
            model = solution.model.refit(context.training).to(context.loader.device)
            in_full = Solution(model, context.validation.predictions(model))
            self._solutions[name] = min(solution, in_full, key=lambda one: context.validation.error(one.predictions))
            self._solved_in_full.add(name)
        return self._solutions[name]

    def _refit_does_harm(self, solution: Solution, refitted: ClosedForm, samples: Samples) -> bool:
        """The validation samples change a closed form by as much as it erred on them, so one bad run can ruin it."""
        validation = self.context.validation
        error_before = validation.error(solution.predictions[: validation.watched])
        is_sound = validation.quick(refitted) <= max(HARMFUL_FACTOR * error_before, SUSPECT_ERROR)
        if not is_sound:
            return True
        if not self._has_suspect_sample(solution) or len(self.context.training) < FEWEST_SAMPLES_FOR_FOLDS:
            return False
        return self._validation_samples_spoil_folds(solution.model, samples)

    def _has_suspect_sample(self, solution: Solution) -> bool:
        errors = self.context.validation.variation(solution.predictions).by_sample
        return not errors.max() < min(max(SUSPECT_FACTOR * np.median(errors), EXACT_ERROR), SUSPECT_ERROR)

    def _validation_samples_spoil_folds(self, model: ClosedForm, samples: Samples) -> bool:
        """Cross-validate on the training samples, once with the validation samples to learn from and once without."""
        training_count, device = len(self.context.training), samples.y.device
        errors_with: list[float] = []
        errors_without: list[float] = []
        for held, others in self.context.folds[1:]:
            other_training = others[others < training_count]
            if len(other_training) <= 1:
                continue
            fold = self.context.validation.of_samples(samples[held])
            errors_with.append(fold.quick(model.refit(_cheapest_form(samples, model)[others]).to(device)))
            errors_without.append(fold.quick(model.refit(_cheapest_form(samples, model)[other_training]).to(device)))
            if training_count > MOST_SAMPLES_FOR_ALL_FOLDS:
                break
        return sum(errors_with) > HARMFUL_FACTOR * sum(errors_without) + EXACT_ERROR

    def _held_out_for_intervals(self, name: str) -> tuple[Samples, Outputs]:
        """Return the samples of the folds that errors are taken on, and of more while intervals need them."""
        held_counts = np.cumsum([len(fold.held) for fold in self.context.folds])
        wanted = min(ENOUGH_SAMPLES_FOR_INTERVALS, calibration_count(self.context.validation.samples.values_per_sample))
        is_late = self.context.budget.is_out_of_time and self.baselines[name].seconds > NEGLIGIBLE_SECONDS / 4
        needed = 1 if is_late else 1 + int((held_counts[:-1] < wanted).sum())
        folds = max(self.folds, needed)
        return self.context.validation_on(slice(0, folds)).samples, self.held_out_predictions(name, folds)
