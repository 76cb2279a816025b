"""The policy of `auto`: solve the closed forms, compare the networks, train the winner, and keep the better model.

Nothing here knows a model by name. Each one in `MODELS` is asked whether it takes the data, and what it proposes.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from multiop.models import MODELS
from multiop.models.base import Network, Proposal
from multiop.models.custom import OwnModel
from multiop.surrogate.io.file import built_in_model
from multiop.terminal import percent
from multiop.training.checkpoints import Checkpoints, State
from multiop.training.context import FitContext, Outcome
from multiop.training.journal import Key
from multiop.training.selection.baselines import EXACT_ERROR, Baseline, ClosedForms
from multiop.training.selection.candidates import CandidatePool
from multiop.training.selection.final_training import FinalTraining
from multiop.training.selection.request import Choice
from multiop.training.selection.successive_halving import COMPARING_UNTIL, STEPS_TO_JUDGE, find_winner
from multiop.training.selection.train_config import is_long_run, train_config_for

# The share of the budget after which the closed forms cut their searches short: under `auto`, as the baselines of a
# named network, and when one of them is the named model.
CLOSED_FORMS_UNTIL = 0.25
BASELINES_UNTIL = 0.125
NAMED_CLOSED_FORM_UNTIL = 0.6
# No network lowers its error by this factor after the comparison.
OUT_OF_REACH = 50.0
ASKED = "it was asked for"


class ModelSelection:
    """Gets from the caller's `choice` to one fitted model. `overrides` replace fields of every `TrainConfig`."""

    def __init__(
        self, context: FitContext, choice: Choice, overrides: dict[str, Any], checkpoints: Checkpoints
    ) -> None:
        self.context = context
        self.choice = choice
        self.overrides = overrides
        self.checkpoints = checkpoints
        self.closed_forms = ClosedForms(context, choice.prefers_speed)
        self.pool = CandidatePool(context, checkpoints)

    def select(self) -> Outcome:
        """Spend the budget, and return the best model or the one that was asked for."""
        return self._fit_best_model() if self.choice.name == "auto" else self._fit_named_model()

    def resume(self, state: State) -> None:
        """Take up the state of a checkpoint, so that `select` goes on from there."""
        self.pool.restore(state, self._rebuild_network)
        self.checkpoints.restore(state, self.context.budget, self.context.loader.device)

    def _fit_best_model(self) -> Outcome:
        """This is how `auto` chooses."""
        budget, journal, closed_forms = self.context.budget, self.context.journal, self.closed_forms

        # 1. The closed forms are cheap, and may leave nothing to gain.
        closed_forms.solve(CLOSED_FORMS_UNTIL)
        rival = closed_forms.best
        if rival is not None:
            if rival.error <= EXACT_ERROR:
                reason = "it fits the validation samples to rounding, leaving nothing to gain"
                return closed_forms.outcome(rival.name, reason)
            if journal.once(Key.NO_TIME_FOR_NETWORKS, lambda: budget.spent >= 1):
                return closed_forms.outcome(rival.name, "the budget ended before any network could train")

        # 2. The networks that suit the data are compared in short rounds.
        journal.once(Key.CANDIDATES_BUILT, self._add_proposed_networks)
        winner = find_winner(self.pool)
        name = self.pool.candidates[winner].name
        was_compared = len(self.pool.candidates) > 1
        if rival is not None and was_compared and self._is_far_behind(winner, rival):
            return closed_forms.outcome(rival.name, f"the best network, {name}, was too far behind to catch up")

        # 3. The winner gets the rest of the budget, and must then beat the best closed form.
        network = FinalTraining(self.pool, winner, closed_forms).train()
        if rival is not None and not self._clearly_beats(network, rival.name):
            reason = f"the best network, {name}, did not clearly beat it ({percent(finite(network.error))})"
            return closed_forms.outcome(rival.name, reason)
        if was_compared:
            return replace(network, reason=f"it led the comparison on validation error, and {network.reason}")
        return network

    def _is_far_behind(self, winner: int, rival: Baseline) -> bool:
        run = self.pool.runs[winner]
        is_far_behind = run.best_error > OUT_OF_REACH * rival.error and run.steps > STEPS_TO_JUDGE
        return self.context.journal.once(Key.WINNER_IS_FAR_BEHIND, lambda: is_far_behind)

    def _clearly_beats(self, network: Outcome, closed_form: str) -> bool:
        """On few samples a network can lead by chance, so it must lead by about a standard error."""
        margin = 1 + len(self.context.validation.samples) ** -0.5
        # The final training may have had the closed form solved again on more samples, so its error is read afresh.
        return network.error * margin < self.closed_forms.baselines[closed_form].error

    def _add_proposed_networks(self) -> None:
        context = self.context
        for name, kind in MODELS.items():
            if not issubclass(kind, Network) or kind.unsupported_reason(context.layout):
                continue
            propose = kind.quick_proposals if self.choice.prefers_speed else kind.proposals
            for proposal in propose(context.layout, context.training):
                if self.pool.candidates and context.budget.spent > COMPARING_UNTIL:
                    return
                self._add(name, self._build_network(kind, proposal), proposal)

    def _fit_named_model(self) -> Outcome:
        """Fit the model that the caller named, with the closed forms as baselines."""
        kind = MODELS.get(self.choice.name, OwnModel)
        if not issubclass(kind, Network):
            self.closed_forms.solve(NAMED_CLOSED_FORM_UNTIL)
            return self.closed_forms.outcome(self.choice.name, ASKED)
        self.context.journal.once(Key.CANDIDATES_BUILT, partial(self._add_named_network, kind))
        self.closed_forms.solve(BASELINES_UNTIL)
        return FinalTraining(self.pool, 0).train()

    def _add_named_network(self, kind: type[Network]) -> None:
        choice = self.choice
        if choice.trained is not None:
            self._add(choice.name, choice.trained, Proposal("it was given to train further"))
        elif choice.module is not None:
            self._add(choice.name, self._wrap_custom_module(), Proposal(ASKED))
        else:
            proposal = Proposal(ASKED, choice.options)
            self._add(choice.name, self._build_network(kind, proposal), proposal)

    def _add(self, name: str, model: Network, proposal: Proposal) -> None:
        config = train_config_for(model, self.context, self.overrides, is_fine_tuning=self.choice.trained is not None)
        self.pool.add(name, model, proposal, config)

    def _build_network(self, kind: type[Network], proposal: Proposal) -> Network:
        defaults = kind.long_run_options if is_long_run(self.context) else {}
        return kind.build(self.context.layout, self.context.training, **(defaults | proposal.options))

    def _wrap_custom_module(self) -> Network:
        assert self.choice.module is not None
        return OwnModel.around(self.choice.module, self.context.layout, self.context.training)

    def _rebuild_network(self, name: str, settings: dict[str, Any], tensors: dict[str, Tensor]) -> Network:
        if name in MODELS:
            model = built_in_model(name, self.context.layout, settings, tensors)
        else:
            model = self.choice.trained or self._wrap_custom_module()
            model.load_state_dict(tensors)
        assert isinstance(model, Network)
        return model


def finite(error: float) -> float | None:
    """Return the error, or None in place of the infinity and NaN that JSON lacks."""
    return error if math.isfinite(error) else None
