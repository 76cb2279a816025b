"""Deciding between two networks on further folds, where a few validation samples cannot tell them apart."""

from collections.abc import Callable
from functools import partial

from multiop.training.journal import Key
from multiop.training.selection.candidates import CandidatePool

MOST_VALIDATION_SAMPLES = 20
FURTHER_FOLDS = 2
# Each network trains on each fold for as long as the leader has, but for no more than this share of the budget.
LONGEST = 0.06
# Shorter trials would show only which network starts faster.
FEWEST_STEPS = 150


def confirmed_winner(pool: CandidatePool, leader: int, add_on_fold: Callable[[int, int], int]) -> int:
    """Return the leader, or the runner-up if it errs less on more folds. `add_on_fold` makes a new one like either."""
    journal = pool.context.journal
    plan = journal.once(Key.PLAY_OFF, partial(_plan, pool, leader))
    if plan is None:
        return leader
    runner_up, length = plan

    def error_on(fold: int, number: int) -> float:
        keys = {"fold": fold, "candidate": number}
        trial = journal.once(Key.PLAY_OFF_BUILT.format(**keys), partial(add_on_fold, number, fold))
        pool.train(Key.PLAY_OFF_STEPS.format(**keys), trial, lambda: pool.context.budget.spent + length)
        return journal.once(Key.PLAY_OFF_ERROR.format(**keys), lambda: pool.runs.pop(trial).best_error)

    totals = {number: pool.candidates[number].error for number in (leader, runner_up)}
    for fold in range(1, FURTHER_FOLDS + 1):
        if not journal.once(
            Key.PLAY_OFF_HAS_TIME.format(fold=fold), lambda: pool.context.budget.spent < 1 - 4 * length
        ):
            break
        for number in totals:
            totals[number] += error_on(fold, number)
    return min(totals, key=lambda number: totals[number])


def _plan(pool: CandidatePool, leader: int) -> tuple[int, float] | None:
    """Return the runner-up and the share for each trial, if it is behind by no more than chance could make it."""
    context, candidates = pool.context, pool.candidates
    count, curve = len(context.validation.samples), candidates[leader].curve
    others = [number for number in pool.runs if number != leader]
    if count > MOST_VALIDATION_SAMPLES or len(context.folds) <= FURTHER_FOLDS or not others or not curve:
        return None
    runner_up = min(others, key=lambda number: candidates[number].error)
    length = min(curve[-1].share, LONGEST)
    is_close = candidates[runner_up].error < (1 + count**-0.5) * candidates[leader].error
    has_steps = curve[-1].steps * length / curve[-1].share >= FEWEST_STEPS
    return (runner_up, length) if is_close and has_steps else None
