"""The models that need no training loop: baselines always, and on small or linear sets the winners."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from multiop.models import MODELS
from multiop.models.base import ClosedForm
from multiop.models.batch import Outputs, Samples
from multiop.training.context import FitContext, Outcome
from multiop.training.objective import seeded
from multiop.training.validation import predicted

ROUNDS_FOR_GAPS = 4
FOLDS, ENOUGH_HELD_OUT = 4, 200
# No float32 network gets below this error.
SOLVED = 1e-5
# Multiplications. Past this, a baseline is solved on part of the samples until it is known to matter.
MOST_ROUGH_WORK, FEWEST_ROUGH_SAMPLES = 4e9, 256
CLEAR_LEAD = 1 / 3
# A validation sample with this many times the median error, or this share of the variation, could spoil a refit.
SUSPECT_FACTOR, SUSPECT_ERROR = 10.0, 0.5
# A refit does harm if it multiplies an error by this.
HARM = 2.0
# Folds of fewer samples differ by chance as much as harm would make them.
FEWEST_SAMPLES_FOR_FOLDS, MOST_SAMPLES_FOR_ALL_FOLDS = 10, 500


@dataclass(frozen=True)
class Baseline:
    name: str
    error: float
    seconds: float
    """Set aside for solving it again."""
    relative_l2: float

    @classmethod
    def noted(cls, name: str, error: float, seconds: float, relative_l2: float | None = None) -> "Baseline":
        """From a journal. In one of format version 1, the only error is the relative L2 error."""
        return cls(name, error, seconds, error if relative_l2 is None else relative_l2)


class ClosedForms:
    """A checkpoint holds their errors alone. A model that is needed after resuming is solved again."""

    def __init__(self, context: FitContext, prefers_speed: bool) -> None:
        self.context, self.prefers_speed = context, prefers_speed
        self.baselines: dict[str, Baseline] = {}
        self._solved: dict[str, tuple[ClosedForm, Outputs]] = {}
        self._full: set[str] = set()

    def solve(self, until: float) -> None:
        """Searches end early once that share of the budget is spent."""
        context = self.context

        def measured(name: str) -> tuple[float, float, float]:
            context.report(context.budget.spent, f"solving {name}")
            started = context.budget.elapsed
            predictions = self._solution(name, lambda: context.budget.spent > until)[1]
            seconds = min(context.budget.elapsed - started, 2.0) if self._rough_count is None else 0.0
            return context.validation.error(predictions), seconds, context.validation.relative_l2(predictions)

        for name, kind in MODELS.items():
            if (
                issubclass(kind, ClosedForm)
                and not kind.unsupported_reason(context.layout)
                and kind.is_quick >= self.prefers_speed
            ):
                self.baselines[name] = Baseline.noted(name, *context.journal.once(name, partial(measured, name)))

    @property
    def best(self) -> Baseline | None:
        """Of two fits that are both exact, the first listed is the simpler."""
        return min(self.baselines.values(), key=lambda baseline: max(baseline.error, SOLVED / 10), default=None)

    @property
    def _rough_count(self) -> int | None:
        samples = self.context.training
        width = samples.y.shape[1] + samples.u.shape[1]
        count = max(FEWEST_ROUGH_SAMPLES, int((MOST_ROUGH_WORK / width) ** 0.5))
        return count if count < min(len(samples), samples.u.shape[1]) else None

    @seeded(0)
    def _solution(self, name: str, must_hurry: Callable[[], bool]) -> tuple[ClosedForm, Outputs]:
        """Cross-validation needs whole outputs, so gaps are estimated by each fit for the next."""
        context, kind = self.context, MODELS[name]
        assert issubclass(kind, ClosedForm)
        samples, device = context.training[: self._rough_count], context.loader.device
        has_gaps = context.everything is not None and not kind.mesh_free and samples.has_gaps
        model = kind.solve(context.layout, samples, must_hurry).to(device)
        for _ in range(ROUNDS_FOR_GAPS * has_gaps):
            if samples.mask is None or must_hurry():
                break
            estimates = model(samples.u.double(), samples.alpha.double())
            filled = replace(samples, y=torch.where(samples.mask, samples.y, estimates), is_filled=True)
            model = min(model, kind.solve(context.layout, filled, must_hurry).to(device), key=context.validation.quick)
        self._solved[name] = model, context.validation.predictions(model)
        return self._solved[name]

    def refine(self, error: float) -> None:
        """Solve the best in full if it was rough, unless a network's `error` is already far below it."""
        if (baseline := self.best) is None:
            return
        name, validation, journal = baseline.name, self.context.validation, self.context.journal

        def measured() -> float:
            if self._rough_count is None or error <= CLEAR_LEAD * baseline.error:
                return baseline.error
            predictions = self._in_full(name)[1]
            journal.notes[f"{name} in full, relative L2"] = validation.relative_l2(predictions)
            return validation.error(predictions)

        in_full = journal.once(f"{name} in full", measured)
        relative_l2 = journal.notes.get(f"{name} in full, relative L2", baseline.relative_l2)
        self.baselines[name] = replace(baseline, error=in_full, relative_l2=relative_l2)

    @seeded(0)
    def _in_full(self, name: str) -> tuple[ClosedForm, Outputs]:
        """With as many training samples as it takes, where that is more than it had and there is time."""
        context = self.context
        model, predictions = self._solved.get(name) or self._solution(name, lambda: False)
        is_rough = name not in self._full and (context.everything is None or self._rough_count is not None)
        if is_rough and context.journal.once(
            f"{name} has time", lambda: context.budget.spent < 1 - context.budget.share(5.0)
        ):
            fuller = model.refit(context.training).to(context.loader.device)
            both = (model, predictions), (fuller, context.validation.predictions(fuller))
            self._solved[name] = min(both, key=lambda solved: context.validation.error(solved[1]))
            self._full.add(name)
        return self._solved[name]

    @seeded(0)
    def outcome(self, name: str, choice: str) -> Outcome:
        context, (model, predictions) = self.context, self._in_full(name)
        error = context.validation.error(predictions)
        if context.everything is None:
            return Outcome(model, error, choice, (context.validation.samples, predictions))
        refitted = model.refit(context.everything).to(context.loader.device)
        if self._refit_does_harm(model, refitted, context.everything, predictions):
            return Outcome(model, error, choice, (context.validation.samples, predictions), refit_did_harm=True)
        held_out = self._cross_validated(model, context.everything, predictions)
        return Outcome(refitted, error, choice, held_out, refitted=True)

    def _folds(self, everything: Samples) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows of training samples to hold out, and all other rows, among which are the validation samples."""
        rows = torch.arange(len(everything), device=everything.y.device)
        numbers = rows if everything.groups is None else everything.groups.unique(return_inverse=True)[1]
        for fold in range(FOLDS):
            is_held = (numbers % FOLDS == fold) & (rows < len(self.context.training))
            if is_held.any() and (~is_held).sum() > 1:
                yield rows[is_held], rows[~is_held]

    def _refit_does_harm(
        self, model: ClosedForm, refitted: ClosedForm, everything: Samples, validated: Outputs
    ) -> bool:
        """The validation samples change a closed form by as much as it erred on them, so one bad run can ruin it."""
        validation, count = self.context.validation, len(self.context.training)
        most_allowed = max(HARM * validation.error(validated[: validation.watched]), SUSPECT_ERROR)
        if not validation.quick(refitted) <= most_allowed:
            return True
        errors = validation.variation(validated).by_sample
        suspect_error = min(max(SUSPECT_FACTOR * np.median(errors), SOLVED), SUSPECT_ERROR)
        if errors.max() < suspect_error or count < FEWEST_SAMPLES_FOR_FOLDS:
            return False
        with_them, without_them = list[float](), list[float]()
        for held, others in self._folds(everything):
            fold, training = validation.of_samples(everything[held]), others[others < count]
            if len(training) > 1 and (count <= MOST_SAMPLES_FOR_ALL_FOLDS or not with_them):
                for rows, found in ((others, with_them), (training, without_them)):
                    found.append(fold.quick(model.refit(everything[rows]).to(rows.device)))
        return sum(with_them) > HARM * sum(without_them) + SOLVED

    def _cross_validated(self, model: ClosedForm, everything: Samples, validated: Outputs) -> tuple[Samples, Outputs]:
        """The validation samples, then further folds while they are too few to calibrate intervals by."""
        held = [torch.arange(len(self.context.training), len(everything), device=everything.y.device)]
        predictions = [validated]
        for rows, others in self._folds(everything):
            if sum(map(len, held)) < ENOUGH_HELD_OUT:
                held.append(rows)
                predictions.append(predicted(model.refit(everything[others]).to(rows.device), everything[rows]))
        return everything[torch.cat(held)], torch.cat(predictions)
