"""Where a network's validation error will end, from its learning curve so far.

Errors fall about as a power of the training time, with an exponent that shrinks as training goes on. So the latest
exponent gives an optimistic forecast, and a part of it a likely one.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

# No error keeps falling faster than in inverse proportion to the training time.
STEEPEST = 1.0
# The share of the latest exponent that holds on average over the rest of the training.
LASTING_SHARE = 0.5
# Before this many steps the optimiser is still warming up, and a slow start says nothing.
STEPS_TO_JUDGE = 100
# Every network gets this many steps if time allows. With fewer, its error is discounted by up to this factor.
TRIAL_STEPS = 60
WARM_UP_ALLOWANCE = 2.0
# Between the end of its trial and `STEPS_TO_JUDGE`, this is added to the exponent that it has shown.
LATE_START = 0.5
# A curve is flat if four times the training has lowered the error by less than this factor.
FLAT_GAIN = 1.05
# All curves bend by about this much. A leader that has fallen further short of its promise has met a floor of its own.
MOST_OPTIMISM = 4.0


class CurvePoint(NamedTuple):
    """A network's state after some training."""

    share: float
    """The share of the budget that it has trained for."""
    steps: int
    error: float
    """Its lowest validation error so far."""
    foreseen_error: float
    """The error that its model expects once it has settled, or `error` if that is lower."""


@dataclass(frozen=True)
class Forecast:
    """The errors to expect of a network that trains for a further share of the budget."""

    curve: list[CurvePoint]
    floor: float = 0.0
    """No weights give a lower error than this."""
    optimism: float = 1.0
    """The factor by which a curve as short as this one is expected to promise too much."""

    def in_light_of(self, leader: "Forecast", further: float) -> "Forecast":
        """Allow for how much the leader's own curve promised too much, when it had trained for as long as this one."""
        share = self.curve[-1].share
        nearest = min(range(len(leader.curve)), key=lambda turn: abs(math.log(leader.curve[turn].share / share)))
        promised = Forecast(leader.curve[: nearest + 1], leader.floor).at_best(further)
        optimism = leader.at_best(further) / promised if promised > 0 else 1.0
        return replace(self, optimism=min(max(optimism, 1.0), MOST_OPTIMISM))

    @property
    def is_warmed_up(self) -> bool:
        """Whether it has taken enough steps for its curve to mean something."""
        return self.curve[-1].steps >= STEPS_TO_JUDGE

    @property
    def exponent(self) -> float:
        """The power of the training time by which its error has lately fallen."""
        return _exponent([(point.steps, point.error) for point in self.curve])

    @property
    def is_flat(self) -> bool:
        """Whether it has stopped gaining since it warmed up."""
        now = self.curve[-1]
        earlier = [point for point in self.curve if point.share <= now.share / 4 and point.steps >= STEPS_TO_JUDGE]
        return bool(earlier) and earlier[-1].error < FLAT_GAIN * now.error

    def at_best(self, further: float) -> float:
        """Return the error if it goes on falling as fast as it has lately."""
        now = self.curve[-1]
        if now.steps < TRIAL_STEPS or len(self.curve) == 1:
            allowance = min(WARM_UP_ALLOWANCE, max(1.0, TRIAL_STEPS / max(now.steps, 1)))
            return self._continued(now.foreseen_error / allowance, STEEPEST, further)
        return min(self._foreseen(further, 0.0 if self.is_warmed_up else LATE_START), self.likely(further))

    def likely(self, further: float) -> float:
        """Return the error if its fall slows down as usual."""
        now = self.curve[-1]
        slowing = self._continued(now.error, LASTING_SHARE * self.exponent, further)
        # A model that has not settled has its steepest gains before it, which make up for the slowing.
        is_unsettled = not self.is_warmed_up and now.foreseen_error < now.error
        return min(slowing, self._foreseen(further)) if is_unsettled else slowing

    def _foreseen(self, further: float, steeper_by: float = 0.0) -> float:
        now, exponent = self.curve[-1], self.exponent
        if now.foreseen_error < now.error:
            exponent = _exponent([(point.steps, point.foreseen_error) for point in self.curve])
        return self._continued(now.foreseen_error, min(STEEPEST, exponent + steeper_by), further)

    def _continued(self, error: float, exponent: float, further: float) -> float:
        share = self.curve[-1].share
        return max(self.floor, error * min(1.0, self.optimism * (share / (share + max(further, 0.0))) ** exponent))


def _exponent(errors_by_steps: list[tuple[int, float]]) -> float:
    """Return p in error ∝ steps⁻ᵖ, over about the later half of the training. Times would be too noisy for that."""
    steps, error = errors_by_steps[-1]
    earlier = [point for point in errors_by_steps if 0 < point[0] < steps]
    if not earlier:
        return 0.0
    steps_before, error_before = min(earlier, key=lambda point: abs(math.log(2 * point[0] / steps)))
    if not 0 < error < error_before:
        return 0.0
    return min(STEEPEST, math.log(error_before / error) / math.log(steps / steps_before))
