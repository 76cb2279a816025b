"""Putting an input in the scale of the output that it is the first state of, whatever unit each is in."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from multiop.models.mno.time_axis import State

# An input this close to the output's first time, relatively, is that very state.
SAME_STATE = 1e-3
# In one unit, a state a step earlier differs in spread by less than this factor, and in mean by fewer spreads.
PLAUSIBLE_FACTOR = 8.0
PLAUSIBLE_SHIFT = 3.0

Entries = Float[Tensor, " point"]


def state_map(
    given: State,
    outputs: tuple[State, State],
    known: Bool[Tensor, "sample point"],
    channels: Int[Tensor, " point"],
    in_one_unit: tuple[Entries, Entries],
) -> tuple[Entries, Entries]:
    """Return the gain and offset that take each entry of `given` to the scale of the `outputs` at the first two times.

    `in_one_unit` is the map that holds if input and output share a unit and a zero. Where the values show that they
    do not, the input is given the mean and spread that continue those of the first two times backwards.
    """
    gains, offsets = (part.clone() for part in in_one_unit)
    for channel in channels.unique():
        at = channels == channel
        start, first, second = (values[:, at][known[:, at]].double() for values in (given, *outputs))
        if len(start) < 2 or not min(start.std(), first.std(), second.std()) > 0:
            continue
        gain = first.std() / start.std()
        offset = first.mean() - gain * start.mean()
        if (gain * start + offset - first).norm() > SAME_STATE * first.norm():
            stated_gain, stated_offset = gains[at].mean(), offsets[at].mean()
            shift = (stated_gain * start.mean() + stated_offset - first.mean()).abs()
            spread = torch.maximum(stated_gain * start.std(), first.std())
            if (stated_gain / gain).log().abs().exp() < PLAUSIBLE_FACTOR and shift < PLAUSIBLE_SHIFT * spread:
                continue
            gain = gain * first.std() / second.std()
            offset = 2 * first.mean() - second.mean() - gain * start.mean()
        gains[at], offsets[at] = gain, offset
    return gains, offsets
