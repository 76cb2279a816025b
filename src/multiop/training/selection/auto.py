"""The policy of `auto`: solve the closed forms, race the networks, train the winner, and keep what validates best.

Each model in `MODELS` is asked whether it takes the data, and what it proposes. Only coarse runs call for one by name.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from multiop.models import MODELS
from multiop.models.base import Network, Proposal
from multiop.models.batch import Samples
from multiop.models.custom import OwnModel
from multiop.models.field_network import FieldNet
from multiop.surrogate.io.file import built_in_model
from multiop.training.checkpoints import Checkpoints, State
from multiop.training.context import FitContext, Outcome
from multiop.training.journal import Key
from multiop.training.objective import seeded
from multiop.training.selection.averaging import plan_members, share_for_fewest_steps, train_members
from multiop.training.selection.baselines import EXACT_ERROR, ClosedForms
from multiop.training.selection.candidates import Candidate, CandidatePool
from multiop.training.selection.final_training import FinalTraining
from multiop.training.selection.forecast import Forecast
from multiop.training.selection.play_off import confirmed_winner
from multiop.training.selection.race import Ending, Race
from multiop.training.selection.request import Choice
from multiop.training.selection.train_config import is_long_run, train_config_for
from multiop.training.selection.verdict import CLOSE_FACTOR, best_outcome

# The share of the budget after which the closed forms cut their searches short: under `auto`, as the baselines of a
# named network, and when one of them is the named model.
CLOSED_FORMS_UNTIL = 0.25
BASELINES_UNTIL = 0.125
NAMED_CLOSED_FORM_UNTIL = 0.6
ROUGH_CLOSED_FORMS_SHARE = 0.03
# Once building has taken this share, no further network is built, so that a short budget still trains one.
BUILDING_SHARE = 0.3
# Nor is one that would take more than this share on a laptop, if there is another.
MOST_FOR_ONE_BUILD, MULTIPLICATIONS_PER_SECOND = 0.06, 3e10
# If preparing the data has taken this share, trials of the fallback proposals would be too short to tell anything.
FALLBACKS_UNTIL = 0.1
# A winner that has stopped gaining lowers its learning rate over this many times its training so far, and ends early.
ANNEALING_WHEN_FLAT = 3.0
FEWEST_SAMPLES_FOR_NETWORKS = 5
# On fewer validation samples than this, a network that lacks the coarse runs could win only by luck.
FEWEST_TO_DOUBT_COARSE_RUNS = 4
ASKED = "it was asked for"
FIELD_NET, WITH_COARSE_RUNS = "field-net", {"with_coarse_runs": True}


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
        closed_forms.solve(self._end_of_closed_forms(CLOSED_FORMS_UNTIL))
        closed_forms.cross_validate()
        rival = closed_forms.best
        if rival is not None:
            if rival.error <= EXACT_ERROR:
                reason = "it fits the validation samples to rounding, leaving nothing to gain"
                return closed_forms.outcome(rival.name, reason)
            has_too_few = self.context.training_count < FEWEST_SAMPLES_FOR_NETWORKS and self.context.coarse is None
            if has_too_few and not self.pool.candidates:
                return closed_forms.outcome(rival.name, "so few samples cannot show that a network is better")
            if journal.once(Key.NO_TIME_FOR_NETWORKS, lambda: budget.spent >= 1):
                return closed_forms.outcome(rival.name, "the budget ended before any network could train")

        # 2. The networks that suit the data race, and the one that is likely to end best wins.
        journal.once(Key.CANDIDATES_BUILT, self._add_proposed_networks)
        winner, ending = Race(self.pool, math.inf if rival is None else rival.error).run()
        has_lost = self.context.coarse is not None and self.pool.candidates[winner].options != WITH_COARSE_RUNS
        if has_lost and ending is Ending.TIME and self.context.refit_samples is not None:
            # Whoever brings coarse runs has few fine ones, even if the race had no time left to show that.
            ending = Ending.SHORT_OF_SAMPLES
        if ending not in (Ending.OUT_OF_REACH, Ending.TOO_SHORT):
            winner = confirmed_winner(self.pool, winner, self._add_on_fold)
        self.pool.drop_losers(winner)
        name = self.pool.candidates[winner].name
        if rival is not None and ending is Ending.OUT_OF_REACH:
            return closed_forms.outcome(rival.name, f"the best network, {name}, was too far behind to catch up")

        # 3. The winner gets the rest of the budget, alone or as an average of several like it.
        network = self._train_winner(winner, ending)
        if ending is Ending.TOO_SHORT:
            network = replace(network, reason=f"the budget was too short to compare networks, and {network.reason}")
        elif sum(not candidate.fold for candidate in self.pool.candidates) > 1:
            network = replace(network, reason=f"its learning curve led the comparison, and {network.reason}")

        # 4. The result is that network, the best closed form, or an average of the two.
        if rival is None:
            return network
        return best_outcome(network, name, closed_forms, may_average=not self.choice.prefers_speed)

    def _end_of_closed_forms(self, share: float) -> float:
        """A closed form cannot use all of a large set, so a rough one will do as a baseline."""
        if self.context.refit_samples is None:
            return min(share, self.context.budget.spent + ROUGH_CLOSED_FORMS_SHARE)
        return share

    def _train_winner(self, winner: int, ending: Ending) -> Outcome:
        journal, candidate = self.context.journal, self.pool.candidates[winner]
        if self.context.refit_samples is None and candidate.curve:
            self.closed_forms.refine_best(Forecast(candidate.curve).at_best(1 - self.context.budget.spent))
        if ending is Ending.SHORT_OF_SAMPLES and not self.choice.prefers_speed:
            rival, seconds_for_rival = self.closed_forms.best, 0.0
            if rival is not None and rival.error < CLOSE_FACTOR * candidate.error:
                self.closed_forms.score_on_all_folds(rival.name)
                seconds_for_rival = rival.seconds
            ends = journal.once(Key.MEMBER_ENDS, partial(plan_members, self.pool, winner, seconds_for_rival))
            if len(ends) > 1:
                return train_members(self.pool, winner, ends, partial(self._add_on_fold, winner))

        def end_of_training() -> float:
            if ending not in (Ending.TIME, Ending.TOO_SHORT) and Forecast(candidate.curve).is_flat:
                annealing = ANNEALING_WHEN_FLAT * candidate.curve[-1].share
                return self.context.budget.spent + max(annealing, share_for_fewest_steps(self.pool, winner))
            return 1.0

        until = journal.once(Key.END_OF_TRAINING, end_of_training)
        return FinalTraining(self.pool, winner, self.closed_forms, until).train()

    def _add_proposed_networks(self) -> None:
        context, start = self.context, self.context.budget.spent
        is_large = context.refit_samples is None
        skips_fallbacks = is_large and start > FALLBACKS_UNTIL and not self.choice.prefers_speed
        skipped: list[tuple[str, type[Network], Proposal]] = []
        if context.coarse is not None:
            # The other networks then start from the weights that they would have without the coarse runs.
            with seeded(context.seed):
                proposal = Proposal("it learns from the coarse runs too", WITH_COARSE_RUNS)
                self._add_proposed(FIELD_NET, FieldNet, proposal)
            if len(context.validation.samples) < FEWEST_TO_DOUBT_COARSE_RUNS:
                return
        # The registry lists the general models first. Where time is short, those that suit this data's form come first.
        for name, kind in reversed(MODELS.items()):
            if not issubclass(kind, Network) or kind.unsupported_reason(context.layout):
                continue
            propose = kind.quick_proposals if self.choice.prefers_speed else kind.proposals
            for proposal in propose(context.layout, context.training):
                if self.pool.candidates and context.budget.spent > min(1.0, start + BUILDING_SHARE):
                    return
                seconds = proposal.multiplications / MULTIPLICATIONS_PER_SECOND
                if self.pool.candidates and context.budget.share(seconds) > MOST_FOR_ONE_BUILD:
                    continue
                if skips_fallbacks and proposal.is_fallback:
                    skipped.append((name, kind, proposal))
                else:
                    self._add_proposed(name, kind, proposal)
        if skipped and not self.pool.candidates:
            self._add_proposed(*skipped[0])

    def _add_proposed(self, name: str, kind: type[Network], proposal: Proposal) -> None:
        context = self.context
        context.report(context.budget.spent, f"preparing {name}")
        model = self._build_network(kind, proposal.options).to(context.loader.device)
        candidate = Candidate(name, proposal.reason, proposal.options, is_favourite=proposal.is_favourite)
        self._add(replace(candidate, floor=self._error_floor(model)), model)

    def _error_floor(self, model: Network) -> float:
        validation = self.context.validation
        closest = model.closest_outputs(validation.samples[: validation.watched])
        return 0.0 if closest is None else validation.error(closest.cpu())

    def _add_on_fold(self, number: int, fold: int) -> int:
        """Add a new network like an earlier one. Its bases come from the samples that this fold trains on."""
        like = self.pool.candidates[number]
        context, kind = self.context, MODELS[like.name]
        assert issubclass(kind, Network) and context.refit_samples is not None
        model = self._build_network(kind, like.options, context.refit_samples[context.folds[fold].others])
        return self._add(Candidate(like.name, like.reason, like.options, fold), model)

    def _fit_named_model(self) -> Outcome:
        """Fit the model that the caller named, with the closed forms as baselines."""
        kind = MODELS.get(self.choice.name, OwnModel)
        if not issubclass(kind, Network):
            self.closed_forms.solve(NAMED_CLOSED_FORM_UNTIL)
            self.closed_forms.cross_validate()
            return self.closed_forms.outcome(self.choice.name, ASKED)
        self.context.journal.once(Key.CANDIDATES_BUILT, partial(self._add_named_network, kind))
        self.closed_forms.solve(self._end_of_closed_forms(BASELINES_UNTIL))
        return FinalTraining(self.pool, 0).train()

    def _add_named_network(self, kind: type[Network]) -> None:
        choice = self.choice
        if choice.trained is not None:
            self._add(Candidate(choice.name, "it was given to train further"), choice.trained)
        elif choice.module is not None:
            self._add(Candidate(choice.name, ASKED), self._wrap_custom_module())
        else:
            options = choice.options | ({} if self.context.coarse is None else WITH_COARSE_RUNS)
            self._add(Candidate(choice.name, ASKED), self._build_network(kind, options))

    def _add(self, candidate: Candidate, model: Network) -> int:
        config = train_config_for(model, self.context, self.overrides, is_fine_tuning=self.choice.trained is not None)
        return self.pool.add(candidate, model, config)

    def _build_network(self, kind: type[Network], options: dict[str, Any], samples: Samples | None = None) -> Network:
        context = self.context
        defaults = kind.long_run_options if is_long_run(context) else {}
        return kind.build(context.layout, context.training if samples is None else samples, **(defaults | options))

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
