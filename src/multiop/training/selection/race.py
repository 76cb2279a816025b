"""Comparing networks by their learning curves: each turn of training goes to the one that could end best.

No network is dropped while the race lasts, so one that was behind gets turns again when the leader flattens.
"""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from multiop.training.journal import Key
from multiop.training.selection.candidates import CandidatePool
from multiop.training.selection.forecast import TRIAL_STEPS, CurvePoint, Forecast

# The race has this part of the remaining budget, at the full learning rate. The rest serves to lower that rate.
RACE_PART = 0.4
# It goes on for this share even if nothing seems to be gaining.
EARLIEST_END = 0.1
# The first trials of all networks together get at most this share of the budget.
TRIALS_SHARE = 0.2
TRIALS_UNTIL = 0.7
FIRST_TURN_SECONDS = 0.1
# A turn adds this much to a network's training so far.
GROWTH = 0.5
SHORTEST_LAST_TURN = 0.02
# The others get no further turn once they have had this share together, unless the likely winner is flat.
MOST_FOR_OTHERS = 0.25
# Lowering the learning rate, and averaging, gain no more than this factor over a forecast.
LAST_GAIN = 3.0
# A network is short of samples, not time, once its validation error is this many times its training error.
GENERALISATION_GAP = 2.0
STEPS_FOR_GAP = 300
# Preparing all samples for a network can take seconds. So until it has had this share of the budget, or a third of
# that while it leads, it trains on samples with about so many output values in all.
SUBSET_UNTIL = 0.12
VALUES_IN_SUBSET = 16_000_000
FEWEST_IN_SUBSET = 512


class Ending(StrEnum):
    """Why the race ended. The values are stored in checkpoints."""

    TIME = "the rest of the budget is for the winner"
    FLAT = "no network is gaining"
    OUT_OF_REACH = "no network can catch up with the closed form"
    SHORT_OF_SAMPLES = "the winner is short of samples"


class Turn(NamedTuple):
    """Who trains next, for what share of the budget, and whether on all samples."""

    number: int
    length: float
    takes_all: bool


@dataclass
class Race:
    """Shares out the first part of the budget. `error_to_beat` is that of the best closed form."""

    pool: CandidatePool
    error_to_beat: float = math.inf
    _until: float = field(init=False, default=RACE_PART)

    def run(self) -> tuple[int, Ending]:
        """Return the number of the network that is likely to end best, which keeps what it has learned."""
        journal, budget = self.pool.context.journal, self.pool.context.budget
        start = journal.once(Key.RACE_STARTS, lambda: min(budget.spent, 1.0))
        self._until = start + RACE_PART * (1 - start)
        turn = 0
        # In a checkpoint of format version 1, the winner may have been found in another way.
        while Key.WINNER not in journal.notes:
            decision = journal.once(Key.TURN.format(turn=turn), self._next_turn)
            if isinstance(decision, str):
                journal.notes[Key.ENDING] = decision
                break
            journal.once(Key.TURN_TAKEN.format(turn=turn), partial(self._take_turn, turn, *decision))
            turn += 1
        winner = journal.once(Key.WINNER, self._likely_winner)
        self.pool.drop_losers(winner)
        return winner, Ending(journal.notes.get(Key.ENDING, Ending.TIME))

    def _next_turn(self) -> Turn | Ending:
        """Return the next turn, or else why there is none."""
        context, budget = self.pool.context, self.pool.context.budget
        if budget.spent >= 1:
            return Ending.TIME
        for number in self.pool.runs:
            if length := self._rest_of_trial(number):
                return Turn(number, length, takes_all=False)
        forecasts, left = self._forecasts(), 1 - budget.spent
        if not forecasts or budget.spent >= self._until:
            return Ending.TIME

        winner = self._likely_winner()
        hopeful = min(forecasts, key=lambda number: forecasts[number].at_best(left))
        if ending := self._nothing_to_gain(forecasts, hopeful, winner):
            if budget.spent >= EARLIEST_END:
                return ending
            # A short curve can be flat by chance, and no leader needs the time.
            hopeful = min(forecasts, key=lambda number: self._share_of(number) * forecasts[number].curve[-1].error)
        elif hopeful == winner or self._others_have_had_enough(forecasts, winner):
            hopeful = winner
            if self._is_short_of_samples(winner):
                return Ending.SHORT_OF_SAMPLES
            # The race sees only the first window of a streamed set.
            if len(context.loader.windows) > 1 and self._share_of(winner) > SUBSET_UNTIL / 3:
                return Ending.TIME
        share = self._share_of(hopeful)
        length = min(GROWTH * share, self._until - budget.spent + SHORTEST_LAST_TURN)
        has_lead = hopeful == winner and forecasts[winner].is_warmed_up
        return Turn(hopeful, length, takes_all=share > (SUBSET_UNTIL / 3 if has_lead else SUBSET_UNTIL))

    def _nothing_to_gain(self, forecasts: dict[int, Forecast], hopeful: int, winner: int) -> Ending | None:
        forecast, left = forecasts[hopeful], 1 - self.pool.context.budget.spent
        if forecast.is_warmed_up and forecast.at_best(left) > LAST_GAIN * self.error_to_beat:
            return Ending.OUT_OF_REACH
        if hopeful == winner and forecast.is_flat:
            return Ending.SHORT_OF_SAMPLES if self._is_short_of_samples(winner) else Ending.FLAT
        return None

    def _others_have_had_enough(self, forecasts: dict[int, Forecast], winner: int) -> bool:
        spent_on_others = sum(self._share_of(number) for number in forecasts if number != winner)
        return spent_on_others > MOST_FOR_OTHERS and winner in forecasts and not forecasts[winner].is_flat

    def _rest_of_trial(self, number: int) -> float:
        """Return the share of the budget that a network is still owed before it is judged at all."""
        budget, run, share = self.pool.context.budget, self.pool.runs[number], self._share_of(number)
        most = TRIALS_SHARE / len(self.pool.runs)
        if not share:
            return min(most, TRIAL_STEPS / budget.steps if budget.steps else budget.share(FIRST_TURN_SECONDS))
        wanted = min(most - share, share * (TRIAL_STEPS / max(run.steps, 1) - 1))
        is_worth_a_check = wanted > GROWTH * share and not run.has_given_up and budget.spent < TRIALS_UNTIL
        return wanted if is_worth_a_check else 0.0

    def _take_turn(self, turn: int, number: int, length: float, takes_all: bool) -> None:
        context, budget = self.pool.context, self.pool.context.budget
        candidate, run = self.pool.candidates[number], self.pool.runs[number]
        most_samples = None
        if not takes_all:
            most_samples = max(FEWEST_IN_SUBSET, VALUES_IN_SUBSET // context.validation.samples.values_per_sample)
        stage = Key.TURN_STEPS.format(turn=turn)
        end = self.pool.train(stage, number, lambda: budget.spent + length, most_samples=most_samples)

        # The last step and the check after it go past the end.
        share = self._share_of(number) + length + max(0.0, min(budget.spent, 1.0) - end)
        foreseen = run.averaged.foreseen_outputs(context.validation.samples[: context.validation.watched])
        foreseen_error = math.inf if foreseen is None else context.validation.error(foreseen.cpu())
        candidate.error = run.best_error
        candidate.curve.append(CurvePoint(share, run.steps, run.best_error, min(foreseen_error, run.best_error)))

    def _share_of(self, number: int) -> float:
        curve = self.pool.candidates[number].curve
        return curve[-1].share if curve else 0.0

    def _forecasts(self) -> dict[int, Forecast]:
        """Return a forecast for each network that has trained and can go on."""
        candidates = self.pool.candidates
        return {
            number: Forecast(candidates[number].curve, candidates[number].floor)
            for number, run in self.pool.runs.items()
            if candidates[number].curve and not run.has_given_up
        }

    def _likely_winner(self) -> int:
        forecasts, left = self._forecasts(), 1 - self.pool.context.budget.spent

        def likely_error(number: int) -> float:
            return forecasts[number].likely(left) if number in forecasts else self.pool.runs[number].best_error

        return min(self.pool.runs, key=likely_error)

    def _is_short_of_samples(self, number: int) -> bool:
        context, run = self.pool.context, self.pool.runs[number]
        if context.refit_samples is None or run.steps < STEPS_FOR_GAP:
            return False
        training = context.validation.of_samples(context.training[: context.validation.watched])
        return run.best_error > GENERALISATION_GAP * training.quick(run.averaged)
