"""Averaging networks on a small set.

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
from multiop.training.context import FitContext, Outcome
from multiop.training.journal import Key
from multiop.training.selection.candidates import CandidatePool
from multiop.training.selection.final_training import FinalTraining
from multiop.training.selection.forecast import Forecast

# The winner has trained already, and needs this part of another member's time to finish.
WINNERS_PART = 0.7
# Where the winner has stopped gaining, a member trains for at most this many times as long as it did.
LONGEST_WHEN_FLAT = 3.0
# However early its curve looks flat, a network goes on gaining for about this many steps once its rate falls.
FEWEST_STEPS = 2500
# A model may have this many bytes however small its data is.
BYTES_ALWAYS_ALLOWED = 1_000_000


def plan_members(pool: CandidatePool, winner: int, seconds_to_spare: float) -> list[float]:
    """Return the share of the budget at which each member's training ends. The first member is the winner."""
    context, curve = pool.context, pool.candidates[winner].curve
    start, trained_for = context.budget.spent, curve[-1].share
    left = 1 - start - context.budget.share(seconds_to_spare)
    if left <= 0:
        return [1.0]
    # No member gets less time than the winner needed to run short of samples.
    shortest = share_for_fewest_steps(pool, winner)
    with_time = math.floor(left / max(trained_for, shortest) - WINNERS_PART)
    with_room = most_bytes(context) // bytes_of_model(pool.runs[winner].model) - 1
    further = max(0, min(len(context.folds) - 1, with_time, with_room))
    length = left / (WINNERS_PART + further)
    if Forecast(curve).is_flat:
        length = min(length, max(LONGEST_WHEN_FLAT * trained_for, shortest))
    return [start + (WINNERS_PART + fold) * length for fold in range(further + 1)]


def share_for_fewest_steps(pool: CandidatePool, number: int) -> float:
    """Return the share of the budget in which a candidate takes `FEWEST_STEPS`."""
    return FEWEST_STEPS * pool.candidates[number].curve[-1].share / max(1, pool.runs[number].steps)


def train_members(pool: CandidatePool, winner: int, ends: list[float], add_member: Callable[[int], int]) -> Outcome:
    """Finish the winner, train a new network on each further fold, and return their average."""
    context = pool.context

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


def bytes_of_model(model: Model) -> int:
    """Return the size of a model's tensors."""
    return sum(tensor.nbytes for tensor in model.state_dict().values())


def most_bytes(context: FitContext) -> int:
    """Return the size that a chosen model may have, which is that of its training data."""
    return max(BYTES_ALWAYS_ALLOWED, context.training_count * bytes_per_sample(context.loader.data))
