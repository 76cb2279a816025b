"""Training the selected network for the rest of the budget, while its learning rate falls to zero."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from multiop.models.base import Network
from multiop.surrogate.io.container import flattened, part_of
from multiop.training.context import Outcome
from multiop.training.journal import Key
from multiop.training.selection.baselines import CLEAR_LEAD, HARMFUL_FACTOR, ClosedForms
from multiop.training.selection.candidates import REFIT_WINDOW, CandidatePool
from multiop.training.selection.forecast import Forecast

# On a small set, the validation samples join the training after this share of it.
REFIT_FROM = 0.85
# Two errors within this factor of each other count as equally good.
AS_GOOD = 1.05
# A window of a streamed set is kept for this many times what it took to load, or for this range of steps.
USE_PER_LOAD = 8.0
STEPS_PER_WINDOW = (200, 2000)
SECONDS_FOR_INTERVALS = 0.3
# At most this share of the budget is kept for refitting a closed form that may yet win.
MOST_FOR_RIVAL = 0.05
# On wide data the last errors and the intervals take about this much more for each validation value.
SECONDS_PER_VALUE = 5e-8


class FinalTraining:
    """The last stage of candidate `number`, which ends once the share `until` of the budget is spent.

    `rivals` are the closed forms that it must beat, if any.
    """

    def __init__(self, pool: CandidatePool, number: int, rivals: ClosedForms | None = None, until: float = 1.0) -> None:
        self.pool = pool
        self.number = number
        self.rivals = rivals
        self.context = pool.context
        self.run = pool.runs[number]
        self.until = until
        self.reason = pool.candidates[number].reason
        fold = pool.candidates[number].fold
        self.validation = self.context.validation_on(slice(fold, fold + 1))
        self.prefix = Key.MEMBER_PREFIX.format(fold=fold) if fold else ""

    def train(self) -> Outcome:
        """Spend the rest of the budget, and return the network's best weights."""
        start, end = self.context.journal.once(self.prefix + Key.ANNEALING, self._plan_annealing)
        if self.context.refit_samples is None:
            return self._train_by_windows(start, end)
        return self._train_and_refit(start, end)

    def _plan_annealing(self) -> tuple[float, float]:
        """Return the shares of the budget from now until only the time for the last measurements is left."""
        context, budget = self.context, self.context.budget
        self.pool.load_window(self.number, 0)
        started = budget.elapsed
        self.validation.quick(self.run.averaged)
        seconds_per_check = budget.elapsed - started
        checks_left = 4 + self.validation.checks_per_pass(self.run.averaged)
        rival = self.rivals.best if self.rivals else None
        curve, refit_seconds = self.pool.candidates[self.number].curve, 0.0
        hoped_for = Forecast(curve).at_best(1 - budget.spent) if curve else self.run.best_error
        if rival is not None and context.refit_samples is not None and hoped_for > CLEAR_LEAD * rival.error:
            refit_seconds = min(rival.seconds, MOST_FOR_RIVAL * (budget.seconds or 0.0))
        seconds_needed = checks_left * seconds_per_check + refit_seconds + SECONDS_FOR_INTERVALS
        seconds_needed += SECONDS_PER_VALUE * len(self.validation.samples) * self.validation.samples.values_per_sample
        return budget.spent, min(self.until, 1 - min(0.5, budget.share(seconds_needed)))

    def _train_by_windows(self, start: float, end: float) -> Outcome:
        """Train on a large set, which is one window if it fits in memory, and otherwise several in turn."""
        context = self.context

        def can_continue() -> bool:
            return context.budget.spent < end and not self.run.has_given_up

        window, end_of_window = 0, partial(self._end_of_window, end)
        while True:
            stage = Key.WINDOW.format(window=window)
            reached = self.pool.train(stage, self.number, end_of_window, window=window, annealing=(start, end))
            window += 1
            if reached >= end or not context.journal.once(Key.TAKES_WINDOW.format(window=window), can_continue):
                break
        self.run.use(None)
        return self._validated_outcome()

    def _end_of_window(self, end: float) -> float:
        """Return the share of the budget at which the window that has just been loaded gives way to the next."""
        loader, budget = self.context.loader, self.context.budget
        if len(loader.windows) == 1:
            return end
        if budget.steps:
            fewest, most = STEPS_PER_WINDOW
            length = min(max(budget.steps / len(loader.windows), fewest), most) / budget.steps
        else:
            length = budget.share(max(USE_PER_LOAD * loader.seconds_to_load, 1.0))
        # A last window would not be worth its loading if little time were left for it.
        return end if budget.spent + 1.5 * length > end else budget.spent + length

    def _train_and_refit(self, start: float, end: float) -> Outcome:
        """Train on a set too small to spare its validation samples: their error is taken early, and then they join."""
        context, run = self.context, self.run
        end_of_first_part = start + REFIT_FROM * (end - start)
        self.pool.train(self.prefix + Key.FIRST_PART, self.number, lambda: end_of_first_part, annealing=(start, end))
        if self.rivals is not None:
            self.rivals.refine_best(run.best_error)

        plan = context.journal.once(self.prefix + Key.LAST_PART_PLAN, partial(self._plan_last_part, end))
        if plan[Key.PLAN_CONTINUES]:
            window = REFIT_WINDOW if plan[Key.PLAN_REFITS] else 0
            self.pool.train(
                self.prefix + Key.LAST_PART, self.number, lambda: end, window=window, annealing=(start, end)
            )
        run.use(None)
        if not plan[Key.PLAN_REFITS]:
            return self._validated_outcome()

        # Later points of the curve were measured on samples that the network was learning from.
        run.curve = plan[Key.PLAN_CURVE]
        if self._refit_did_harm(plan):
            run.best.load_state_dict(
                part_of(context.journal.tensors, self.prefix + Key.VALIDATED_WEIGHTS), strict=False
            )
            return replace(self._validated_outcome(), refit_did_harm=True)
        held_out = self.validation.samples, context.journal.tensors[self.prefix + Key.VALIDATED_PREDICTIONS]
        model, error = self._simplest_version(run.best), plan[Key.PLAN_VALIDATION_ERROR]
        return Outcome(model, error, self.reason, held_out, refitted=True, candidate=self.number)

    def _plan_last_part(self, end: float) -> dict[str, Any]:
        """Take the validation error, keep the weights that gave it, and decide whether and how to go on."""
        context, run = self.context, self.run
        predictions = self.validation.predictions(run.best)
        weights = {name: parameter.detach().clone() for name, parameter in run.best.named_parameters()}
        context.journal.tensors[self.prefix + Key.VALIDATED_PREDICTIONS] = predictions
        context.journal.tensors |= flattened({self.prefix + Key.VALIDATED_WEIGHTS: weights})

        error = self.validation.error(predictions)
        rival = self.rivals.best if self.rivals else None
        error_to_beat = math.inf if rival is None else rival.error
        is_still_learning = run.error <= AS_GOOD * run.best_error
        continues = is_still_learning and context.budget.spent < end and error < 2 * error_to_beat
        return {
            Key.PLAN_VALIDATION_ERROR: error,
            Key.PLAN_TRAINING_ERROR: self._training_error(),
            Key.PLAN_CONTINUES: continues,
            # A network that is still behind must be validated again, so it may not see those samples.
            Key.PLAN_REFITS: continues and error < error_to_beat,
            Key.PLAN_CURVE: list(run.curve),
        }

    def _training_error(self) -> float:
        validation = self.validation
        return validation.of_samples(self.context.training[: 4 * validation.watched]).quick(self.run.best)

    def _refit_did_harm(self, plan: dict[str, Any]) -> bool:
        """No unseen sample is left, but a network that has lost its fit to the others is not what was validated."""
        # A checkpoint of format version 1 has no training error.
        before = plan.get(Key.PLAN_TRAINING_ERROR, math.inf)
        is_sound = self._training_error() <= max(HARMFUL_FACTOR * before, plan[Key.PLAN_VALIDATION_ERROR])
        return not is_sound

    def _validated_outcome(self) -> Outcome:
        """Score the best weights on the validation samples, which they have not learned from."""
        validation = self.validation
        model = self._simplest_version(self.run.best)
        predictions = validation.predictions(model)
        held_out = validation.samples, predictions
        return Outcome(model, validation.error(predictions), self.reason, held_out, candidate=self.number)

    def _simplest_version(self, model: Network) -> Network:
        """Return the model's simplified copy if it has one that validates as well, and otherwise the model."""
        validation = self.validation
        simpler = model.simplified()
        if simpler is not None and validation.quick(simpler) <= AS_GOOD * validation.quick(model):
            return simpler
        return model
