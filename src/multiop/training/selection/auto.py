"""Finding the best model within a budget: solve the closed forms, race the networks, train the winner.

Nothing here knows a model by name. It asks each whether it applies, and what it proposes.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from multiop.models import MODELS
from multiop.models.base import Network, Proposal, TrainConfig
from multiop.models.custom import OwnModel
from multiop.surrogate.io.file import built_in_model
from multiop.surrogate.io.metadata import CandidateRecord
from multiop.terminal import percent
from multiop.training.checkpoints import Checkpoints, State
from multiop.training.context import FitContext, Outcome
from multiop.training.selection.baselines import SOLVED, ClosedForms
from multiop.training.selection.request import Choice
from multiop.training.selection.successive_halving import CHOOSING_UNTIL, ModelSelection

# A fraction of the budget.
CLOSED_FORMS_UNTIL = 0.25
# No network gains this factor after the race.
OUT_OF_REACH = 50.0
# A set this large can fill larger batches, and with this many minutes a larger network.
MANY_SAMPLES, LONG_MINUTES = 1000, 4.0
MOST_BATCHES, FEWEST_STEPS_PER_BASIS = 8, 10
# A trained network would forget at its full rate.
FINE_TUNING_RATE = 0.3
ASKED = "it was asked for"


class Search:
    def __init__(self, context: FitContext, choice: Choice, changes: dict[str, Any], checkpoints: Checkpoints) -> None:
        self.context, self.choice, self.recipe_changes = context, choice, changes
        self.closed_forms = ClosedForms(context, choice.prefers_speed)
        self.selection = ModelSelection(context, checkpoints, self._recipe)

    def resume(self, state: State) -> None:
        self.selection.restore(state, self._rebuilt)
        self.selection.checkpoints.restore(state, self.context.budget, self.context.loader.device)

    def _rebuilt(self, name: str, settings: dict[str, Any], state: dict[str, Tensor]) -> Network:
        if name in MODELS:
            model = built_in_model(name, self.context.layout, settings, state)
        else:
            model = self.choice.trained or self._own_model()
            model.load_state_dict(state)
        assert isinstance(model, Network)
        return model

    def _own_model(self) -> Network:
        assert self.choice.module is not None
        return OwnModel.around(self.choice.module, self.context.layout, self.context.training)

    def _recipe(self, model: Network) -> TrainConfig:
        recipe = model.recipe(self.context.count)
        if self.context.count >= MANY_SAMPLES:
            # A GPU is idle for most of a small step, and a long run has steps to spare.
            on_gpu, minutes = self.context.loader.device.type == "cuda", self.context.budget.minutes
            batches = MOST_BATCHES if on_gpu else min(MOST_BATCHES, round(minutes**0.5))
            renewal = max(FEWEST_STEPS_PER_BASIS, recipe.steps_per_basis // batches)
            recipe = replace(recipe, batch_size=batches * recipe.batch_size, steps_per_basis=renewal)
        if self.choice.trained is not None:
            recipe = replace(recipe, learning_rate=FINE_TUNING_RATE * recipe.learning_rate)
        return replace(recipe, **self.recipe_changes)

    @property
    def contenders(self) -> tuple[CandidateRecord, ...]:
        entries = self.selection.entries
        return tuple(
            CandidateRecord(model=e.name, reason=e.reason, error=finite(e.race_error)) for e in entries if entries[1:]
        )

    def outcome(self) -> Outcome:
        return self._best() if self.choice.name == "auto" else self._named()

    def _best(self) -> Outcome:
        context, closed, selection = self.context, self.closed_forms, self.selection
        closed.solve(CLOSED_FORMS_UNTIL)
        if (rival := closed.best) is not None:
            if rival.error <= SOLVED:
                return closed.outcome(rival.name, "it fits the validation samples to rounding, leaving nothing to gain")
            if context.journal.once("time is up", lambda: context.budget.spent >= 1):
                return closed.outcome(rival.name, "the budget ended before any network could train")
        context.journal.once("entered", self._enter_all)
        winner = selection.race()
        run, name, was_raced = selection.runs[winner], selection.entries[winner].name, len(selection.entries) > 1
        if rival is None:
            outcome = selection.train(winner, None)
        else:
            is_behind = run.best_error > OUT_OF_REACH * rival.error and run.steps > 100
            if was_raced and context.journal.once("is hopeless", lambda: is_behind):
                return closed.outcome(rival.name, f"the best network, {name}, was too far behind to catch up")
            outcome = selection.train(winner, closed)
            rival = closed.baselines[rival.name]
            # On few samples a network can lead by chance, so it must lead by about a standard error.
            if rival.error <= outcome.error * (1 + len(context.validation.samples) ** -0.5):
                error = percent(finite(outcome.error))
                return closed.outcome(rival.name, f"the best network, {name}, did not clearly beat it ({error})")
        return replace(outcome, choice="it led the race on validation error, and " * was_raced + outcome.choice)

    def _enter_all(self) -> None:
        for name, kind in MODELS.items():
            if issubclass(kind, Network) and not kind.unsupported_reason(self.context.layout):
                propose = kind.quick_proposals if self.choice.prefers_speed else kind.proposals
                for proposal in propose(self.context.layout, self.context.training):
                    if self.selection.entries and self.context.budget.spent > CHOOSING_UNTIL:
                        return
                    self._enter(name, kind, proposal)

    def _enter(self, name: str, kind: type[Network], proposal: Proposal) -> None:
        context = self.context
        is_long = context.count >= MANY_SAMPLES and context.budget.minutes >= LONG_MINUTES
        options = (kind.long_run_options if is_long else {}) | proposal.options
        self.selection.enter(name, kind.build(context.layout, context.training, **options), proposal)

    def _named(self) -> Outcome:
        """The model that the user chose, with the closed forms as baselines."""
        name, kind = self.choice.name, MODELS.get(self.choice.name, OwnModel)
        if not issubclass(kind, Network):
            self.closed_forms.solve(0.6)
            return self.closed_forms.outcome(name, ASKED)
        self.context.journal.once("entered", partial(self._enter_named, kind))
        self.closed_forms.solve(CLOSED_FORMS_UNTIL / 2)
        return self.selection.train(0, None)

    def _enter_named(self, kind: type[Network]) -> None:
        choice = self.choice
        if choice.trained is not None:
            self.selection.enter(choice.name, choice.trained, Proposal("it was given to train further"))
        elif choice.module is not None:
            self.selection.enter(choice.name, self._own_model(), Proposal(ASKED))
        else:
            self._enter(choice.name, kind, Proposal(ASKED, choice.options))


def finite(error: float) -> float | None:
    """JSON has no infinity."""
    return error if math.isfinite(error) else None
