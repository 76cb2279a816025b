"""Averaging models on a small set, where cross-validation shows what each is worth.

A network that is short of samples gains little from more time. So the time goes to several of them, each validated on
another fold. Their average errs no more than they do on average, and their folds judge it on many more samples.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from multiop.data.operator_data import bytes_per_sample
from multiop.models.average import Average
from multiop.models.base import Model
from multiop.terminal import percent
from multiop.training.context import FitContext, Outcome
from multiop.training.journal import Key
from multiop.training.selection.baselines import ClosedForms
from multiop.training.selection.candidates import CandidatePool
from multiop.training.selection.final_training import FinalTraining
from multiop.training.selection.forecast import Forecast

# The winner has trained already, and needs this part of another member's time to finish.
WINNERS_PART = 0.7
# Where the winner has stopped gaining, a member trains for at most this many times as long as it did.
LONGEST_WHEN_FLAT = 3.0
# A closed form may get one of these weights, if that lowers the error by this factor at least.
CLOSED_FORM_WEIGHTS = (0.2, 0.35, 0.5, 0.65, 0.8)
LEAST_GAIN = 1.05
FEWEST_SAMPLES_TO_WEIGH = 20
# A model that errs this many times as much as another has nothing to add to it.
CLOSE_FACTOR = 2.5
# A model may have this many bytes however small its data is.
BYTES_ALWAYS_ALLOWED = 1_000_000


def plan_members(pool: CandidatePool, winner: int) -> list[float]:
    """Return the share of the budget at which each member's training ends. The first member is the winner."""
    context, curve = pool.context, pool.candidates[winner].curve
    # Other processes hold their own training samples, and cannot leave a fold out.
    if context.process_group.size > 1:
        return [1.0]
    start, trained_for = context.budget.spent, curve[-1].share
    # No member gets less time than the winner needed to run short of samples.
    with_time = math.floor((1 - start) / trained_for - WINNERS_PART)
    with_room = _most_bytes(context) // _bytes_of(pool.runs[winner].model) - 1
    further = max(0, min(len(context.folds) - 1, with_time, with_room))
    length = (1 - start) / (WINNERS_PART + further)
    if Forecast(curve).is_flat:
        length = min(length, LONGEST_WHEN_FLAT * trained_for)
    return [start + (WINNERS_PART + fold) * length for fold in range(further + 1)]


def train_members(
    pool: CandidatePool, winner: int, ends: list[float], closed_forms: ClosedForms, add_member: Callable[[int], int]
) -> Outcome:
    """Finish the winner, train a new network on each further fold, and return their average."""
    context = pool.context
    # The closed forms are scored on the same folds. That comes first, so that the budget ends with the last step.
    for name in closed_forms.baselines:
        closed_forms.held_out_predictions(name, len(ends))

    def add_if_there_is_time(fold: int) -> int | None:
        is_late = context.budget.spent > (ends[fold - 1] + ends[fold]) / 2
        return None if is_late else add_member(fold)

    members = [FinalTraining(pool, winner, until=ends[0]).train()]
    for fold, end in enumerate(ends[1:], start=1):
        number = context.journal.once(Key.MEMBER_BUILT.format(fold=fold), partial(add_if_there_is_time, fold))
        if number is None:
            break
        member = FinalTraining(pool, number, until=end).train()
        if context.budget.interrupted:
            break
        members.append(member)
    if len(members) == 1:
        return members[0]

    validation = context.validation_on(slice(0, len(members)))
    predictions = torch.cat([member.held_out[1] for member in members])
    return replace(
        members[0],
        model=Average.of([member.model for member in members], [1.0] * len(members)),
        error=validation.error(predictions),
        held_out=(validation.samples, predictions),
        folds=len(members),
        refitted=any(member.refitted for member in members),
        refit_did_harm=any(member.refit_did_harm for member in members),
    )


def better_or_average(network: Outcome, network_name: str, closed_forms: ClosedForms, *, may_average: bool) -> Outcome:
    """Return the network, the best closed form or an average of the two, by their errors on the same samples."""
    context, rival = closed_forms.context, closed_forms.best
    assert rival is not None
    validation = context.validation_on(slice(0, network.folds))
    count = len(validation.samples)
    # On few samples a model can lead by chance, so it must lead by about a standard error.
    chance = count**-0.5
    # The errors of an average's members overstate its own, which is margin enough.
    margin = 1.0 if network.folds > 1 else 1 + chance
    rival_error = rival.error
    if network.folds > 1:
        rival_error = validation.error(closed_forms.held_out_predictions(rival.name, network.folds))
    is_network_better = network.error * margin < rival_error

    is_close = max(network.error, rival_error) < CLOSE_FACTOR * min(network.error, rival_error)
    if may_average and is_close and context.refit_samples is not None and count >= FEWEST_SAMPLES_TO_WEIGH:
        error_to_beat = min(network.error, rival_error) / max(LEAST_GAIN, 1 + chance / 2)
        if average := _average_with_closed_form(network, closed_forms, rival.name, error_to_beat):
            return average
    if is_network_better:
        return network
    error = percent(network.error if math.isfinite(network.error) else None)
    return closed_forms.outcome(rival.name, f"the best network, {network_name}, did not clearly beat it ({error})")


def _average_with_closed_form(
    network: Outcome, closed_forms: ClosedForms, name: str, error_to_beat: float
) -> Outcome | None:
    context = closed_forms.context
    validation = context.validation_on(slice(0, network.folds))
    of_closed_form = closed_forms.held_out_predictions(name, network.folds)
    of_network = network.held_out[1].to(of_closed_form.dtype)
    errors = {weight: validation.error(of_network.lerp(of_closed_form, weight)) for weight in CLOSED_FORM_WEIGHTS}
    weight = min(errors, key=lambda weight: errors[weight])
    if errors[weight] >= error_to_beat:
        return None

    closed_form = closed_forms.outcome(name, "").model
    has_room = _bytes_of(network.model) + _bytes_of(closed_form) <= _most_bytes(context)
    if not has_room or not Average.can_join(network.model, closed_form):
        return None
    networks = network.model.models if isinstance(network.model, Average) else [network.model]
    weights = [(1 - weight) / len(networks)] * len(networks)
    return replace(
        network,
        model=Average.of([*networks, closed_form], [*weights, weight]),
        error=errors[weight],
        reason=f"{network.reason}; giving {name} a weight of {weight:g} lowered the error further",
        held_out=(validation.samples, of_network.lerp(of_closed_form, weight)),
        refitted=True,
    )


def _bytes_of(model: Model) -> int:
    return sum(tensor.nbytes for tensor in model.state_dict().values())


def _most_bytes(context: FitContext) -> int:
    """An average is never larger than its training data."""
    return max(BYTES_ALWAYS_ALLOWED, context.training_count * bytes_per_sample(context.loader.data))
