"""Comparing networks by their learning curves: each turn of training goes to the one that could end best.

A network is not dropped while the race lasts, so one that was behind gets turns again when the leader flattens.
"""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from multiop.training.journal import Key
from multiop.training.selection.candidates import CandidatePool
from multiop.training.selection.forecast import STEPS_TO_JUDGE, TRIAL_STEPS, CurvePoint, Forecast

# The race has this part of the remaining budget, at the full learning rate. The rest serves to lower that rate.
RACE_PART = 0.4
# It goes on for this share even if nothing seems to be gaining.
EARLIEST_END = 0.1
# The first trials of all networks together get at most this share of the budget.
TRIALS_SHARE = 0.12
CHEAP_SHARE = 0.01
TRIALS_UNTIL = 0.7
# On a large set, a clear winner ends the race once it has trained for this share.
DECISIVE_SHARE = 0.08
# A turn adds this much to a network's training so far, or twice as much before the end of its trial.
GROWTH = 0.5
SHORTEST_LAST_TURN = 0.02
# A coarse clock may not tick during a turn, whose successors would then never grow.
LEAST_SHARE = 1e-5
# The others get no further turn once they have had this share together, unless the likely winner is flat.
MOST_FOR_OTHERS = 0.25
# Lowering the learning rate, and averaging, gain no more than this factor over a forecast.
LAST_GAIN = 3.0
# A network is short of samples, not time, once its validation error is this many times its training error.
GENERALISATION_GAP = 2.0
# A smaller gap is enough where five times the training would gain less than averaging five networks does.
GAP_WHEN_SLOW, SLOW_EXPONENT = 1.3, 0.12
STEPS_FOR_GAP = 300
# Preparing all samples for a network can take seconds. So until it has had this share of the budget, or a third of
# that while it leads, it trains on samples with about so many output values in all.
SUBSET_UNTIL = 0.12
VALUES_IN_SUBSET = 16_000_000
FEWEST_IN_SUBSET = 512
# Coarse runs that help do so at once. So a network that has them gets no more turns while it errs this many times as
# much as the leader, and the fit then goes nearly as it would without them.
COARSE_RUNS_TRAIL = 1.25
# A model's own view of where it will settle is hopeful. So it counts only while the real error says little.
DRIFTING = 0.5
FORESEEN_SAMPLES = 32
# If the whole budget gives a favourite fewer steps than this, the race would end before it had warmed up.
FEWEST_STEPS_TO_RACE = 8 * STEPS_TO_JUDGE


class Ending(StrEnum):
    """Why the race ended. The values are stored in checkpoints."""

    TIME = "the rest of the budget is for the winner"
    TOO_SHORT = "the budget is too short for a race"
    FLAT = "no network is gaining"
    OUT_OF_REACH = "no network can catch up with the closed form"
    SHORT_OF_SAMPLES = "the winner is short of samples"


class Turn(NamedTuple):
    """Who trains next, for what share of the budget, and whether on all samples."""

    number: int
    length: float
    takes_all: bool = False
    most_steps: int | None = None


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
            journal.once(Key.TURN_TAKEN.format(turn=turn), partial(self._take_turn, turn, Turn(*decision)))
            turn += 1
        winner = journal.once(Key.WINNER, self._likely_winner)
        return winner, Ending(journal.notes.get(Key.ENDING, Ending.TIME))

    def _next_turn(self) -> Turn | Ending:
        """Return the next turn, or else why there is none."""
        context, budget = self.pool.context, self.pool.context.budget
        if budget.spent >= 1:
            return Ending.TIME
        if self._unjudged_favourite() is not None:
            return Ending.TOO_SHORT
        for number in self.pool.runs:
            if trial := self._trial_turn(number):
                return trial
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
            if context.refit_samples is None and self._is_decided(forecasts, winner):
                return Ending.TIME
            # The race sees only the first window of a streamed set.
            if len(context.loader.windows) > 1 and self._share_of(winner) > SUBSET_UNTIL / 3:
                return Ending.TIME
        share = self._share_of(hopeful)
        growth = GROWTH if self.pool.runs[hopeful].steps >= TRIAL_STEPS else 2 * GROWTH
        length = min(growth * share, self._until - budget.spent + SHORTEST_LAST_TURN)
        has_lead = hopeful == winner and forecasts[winner].is_warmed_up
        return Turn(hopeful, length, takes_all=share > (SUBSET_UNTIL / 3 if has_lead else SUBSET_UNTIL))

    def _unjudged_favourite(self) -> int | None:
        """Return a favourite whose first turn showed its steps to be too slow for a race."""
        budget = self.pool.context.budget
        for number, forecast in self._forecasts().items():
            first = forecast.curve[0]
            is_slow = first.steps / first.share < FEWEST_STEPS_TO_RACE
            if budget.seconds and self.pool.candidates[number].is_favourite and is_slow:
                return number
        return None

    def _nothing_to_gain(self, forecasts: dict[int, Forecast], hopeful: int, winner: int) -> Ending | None:
        forecast, left = forecasts[hopeful], 1 - self.pool.context.budget.spent
        if forecast.is_warmed_up and forecast.at_best(left) > LAST_GAIN * self.error_to_beat:
            return Ending.OUT_OF_REACH
        if hopeful == winner and forecast.is_flat:
            return Ending.SHORT_OF_SAMPLES if self._is_short_of_samples(winner) else Ending.FLAT
        return None

    def _is_decided(self, forecasts: dict[int, Forecast], winner: int) -> bool:
        """Tell whether no other network could reach what the winner is likely to."""
        left = 1 - self.pool.context.budget.spent
        if winner not in forecasts or self._share_of(winner) < DECISIVE_SHARE or not forecasts[winner].is_warmed_up:
            return False
        likely = forecasts[winner].likely(left)
        others = (forecast for number, forecast in forecasts.items() if number != winner)
        return likely < self.error_to_beat and all(forecast.at_best(left) > likely for forecast in others)

    def _others_have_had_enough(self, forecasts: dict[int, Forecast], winner: int) -> bool:
        spent_on_others = sum(self._share_of(number) for number in forecasts if number != winner)
        return spent_on_others > MOST_FOR_OTHERS and winner in forecasts and not forecasts[winner].is_flat

    def _trial_turn(self, number: int) -> Turn | None:
        """Return what a network is owed whatever its forecast: half of the trial, and the rest if that was cheap."""
        turns_taken = len(self.pool.candidates[number].curve)
        is_owed = turns_taken == 0 or (turns_taken == 1 and self._share_of(number) < CHEAP_SHARE)
        if not is_owed or self.pool.runs[number].has_given_up or self.pool.context.budget.spent > TRIALS_UNTIL:
            return None
        return Turn(number, TRIALS_SHARE / len(self.pool.runs), most_steps=(turns_taken + 1) * TRIAL_STEPS // 2)

    def _take_turn(self, index: int, turn: Turn) -> None:
        context, budget = self.pool.context, self.pool.context.budget
        candidate, run = self.pool.candidates[turn.number], self.pool.runs[turn.number]
        subset = max(FEWEST_IN_SUBSET, VALUES_IN_SUBSET // context.validation.samples.values_per_sample)
        end = self.pool.train(
            Key.TURN_STEPS.format(turn=index),
            turn.number,
            lambda: budget.spent + turn.length,
            most_samples=None if turn.takes_all else subset,
            most_steps=turn.most_steps,
        )
        # The turn may have stopped before its end, or its last step and check may have gone past it.
        share = self._share_of(turn.number) + max(min(budget.spent, 1.0) - (end - turn.length), LEAST_SHARE)
        foreseen = None
        if run.best_error > DRIFTING:
            samples = context.validation.samples[: min(context.validation.watched, FORESEEN_SAMPLES)]
            foreseen = run.averaged.foreseen_outputs(samples)
        foreseen_error = math.inf if foreseen is None else context.validation.error(foreseen.cpu())
        candidate.error = run.best_error
        candidate.curve.append(CurvePoint(share, run.steps, run.best_error, min(foreseen_error, run.best_error)))

    def _share_of(self, number: int) -> float:
        curve = self.pool.candidates[number].curve
        return curve[-1].share if curve else 0.0

    def _forecasts(self) -> dict[int, Forecast]:
        """Return a forecast for each network that has trained and can go on."""
        candidates, left = self.pool.candidates, 1 - self.pool.context.budget.spent
        alone = {
            number: Forecast(candidates[number].curve, candidates[number].floor)
            for number, run in self.pool.runs.items()
            if candidates[number].curve and not run.has_given_up
        }
        leader = min(alone.values(), key=lambda forecast: forecast.curve[-1].error, default=None)
        if leader is not None:
            bar = COARSE_RUNS_TRAIL * leader.curve[-1].error
            alone = {n: of for n, of in alone.items() if not (self._has_coarse_runs(n) and of.curve[-1].error > bar)}
        if leader is None or not leader.is_warmed_up:
            return alone
        return {number: forecast.in_light_of(leader, left) for number, forecast in alone.items()}

    def _has_coarse_runs(self, number: int) -> bool:
        return bool(self.pool.candidates[number].options.get("with_coarse_runs"))

    def _likely_winner(self) -> int:
        if (favourite := self._unjudged_favourite()) is not None:
            return favourite
        forecasts, left = self._forecasts(), 1 - self.pool.context.budget.spent

        def likely_error(number: int) -> float:
            return forecasts[number].likely(left) if number in forecasts else self.pool.runs[number].best_error

        return min(self.pool.runs, key=likely_error)

    def _is_short_of_samples(self, number: int) -> bool:
        context, run = self.pool.context, self.pool.runs[number]
        if context.refit_samples is None or run.steps < STEPS_FOR_GAP:
            return False
        training = context.validation.of_samples(context.training[: context.validation.watched])
        is_slow = Forecast(self.pool.candidates[number].curve).exponent < SLOW_EXPONENT
        return run.best_error > (GAP_WHEN_SLOW if is_slow else GENERALISATION_GAP) * training.quick(run.best)
