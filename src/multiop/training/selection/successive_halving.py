"""Comparing networks by successive halving: all train for a short round, and those that fall behind are dropped."""

from dataclasses import dataclass
from functools import partial

from multiop.training.journal import Key
from multiop.training.selection.candidates import CandidatePool


@dataclass(frozen=True)
class Round:
    """How long a round lasts, and who stays in after it."""

    share: float
    """Each candidate's share of a budget of one minute. It shrinks with the square root of a longer budget."""
    keeps_within: float
    """A candidate stays in if its score is at most this many times the best."""


ROUNDS = (Round(0.02, keeps_within=2.0), Round(0.02, keeps_within=1.3), Round(0.03, keeps_within=1.0))
# Past this share of the budget no network is added and no further round starts, so that a short budget trains one.
COMPARING_UNTIL = 0.5
# Until this many steps, an error falls about in proportion to them, and is discounted for that.
STEPS_TO_JUDGE = 100
# A round uses samples with about this many output values in all, but no fewer samples than this.
VALUES_PER_ROUND = 16_000_000
FEWEST_SAMPLES_PER_ROUND = 512


def find_winner(pool: CandidatePool) -> int:
    """Run the rounds at the full learning rate, and return the winner's number. It keeps what it has learned."""
    journal = pool.context.journal
    for index in range(len(ROUNDS)):
        if journal.once(Key.RUNS_ROUND.format(round=index), partial(_is_round_needed, pool, index)):
            journal.once(Key.ROUND.format(round=index), partial(_run_round, pool, index))
    winner = journal.once(Key.WINNER, lambda: min(pool.runs, key=partial(_score, pool)))
    pool.keep_only([winner])
    return winner


def _is_round_needed(pool: CandidatePool, index: int) -> bool:
    # Without the first round there would be nothing to choose by, so it runs while any budget is left.
    latest_start = 1.0 if index == 0 else COMPARING_UNTIL
    return len(pool.runs) > 1 and pool.context.budget.spent < latest_start


def _run_round(pool: CandidatePool, index: int) -> None:
    budget = pool.context.budget
    values_per_sample = pool.context.validation.samples.values_per_sample
    most_samples = max(FEWEST_SAMPLES_PER_ROUND, VALUES_PER_ROUND // values_per_sample)
    length = ROUNDS[index].share / budget.minutes**0.5
    for number, run in pool.runs.items():
        stage = Key.ROUND_OF_CANDIDATE.format(round=index, candidate=number)
        pool.train(stage, number, end=lambda: min(1.0, budget.spent + length), most_samples=most_samples)
        pool.candidates[number].error = run.best_error

    scores = {number: _score(pool, number) for number in pool.runs}
    cutoff = ROUNDS[index].keeps_within * min(scores.values())
    pool.keep_only([number for number, score in scores.items() if score <= cutoff])


def _score(pool: CandidatePool, number: int) -> float:
    """Return the validation error, with the model's handicap and a discount for few steps. The lowest leads."""
    run = pool.runs[number]
    discount = min(1.0, (1 + run.steps) / STEPS_TO_JUDGE)
    return run.best_error * pool.candidates[number].handicap * discount
