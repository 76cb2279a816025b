"""Numbers such as −9999 that a program wrote in place of a missing value."""

from dataclasses import replace

import numpy as np

from multiop.data.quality.run_statistics import RunStatistics

# A sentinel lies beyond all other values, by this share of their range.
CLEAR_GAP = 0.25
# A positive one in a parameter is this many times their size.
SWEEP_RATIO = 100
# From each size on, a sentinel is so many times their size. A modulus or a density of charges can be as large.
FILL_VALUE_RATIOS = (1e9, 1e3), (1e15, 1e6)


def _holds_sentinel(of: RunStatistics, is_parameter: bool) -> np.ndarray:
    """(sample, channel): where the number that looks like a sentinel is far from every other value."""
    found = ~np.isnan(of.sentinel)
    for channel in np.flatnonzero(found.any(axis=0)):
        number = of.sentinel[:, channel]
        lowest, highest = (ends[:, channel][np.isfinite(ends[:, channel])] for ends in (of.lowest, of.highest))
        if not lowest.size:
            # A parameter or a channel that is 9999 throughout is just a constant.
            found[:, channel] = False
            continue
        # The quantiles keep a diverged run from hiding a sentinel.
        low, high = np.quantile(lowest, 0.1), np.quantile(highest, 0.9)
        gap = np.maximum(low - number, number - high)
        needed = np.full(len(number), CLEAR_GAP * (high - low))
        if is_parameter:
            # A sweep may well end at 9999 or 65535.
            needed[number > 0] = SWEEP_RATIO * max(-low, high)
        for smallest, ratio in FILL_VALUE_RATIOS:
            needed[np.abs(number) >= smallest] = ratio * max(-low, high)
        found[:, channel] = gap > needed
    return found


def with_true_ranges(of: RunStatistics, is_parameter: bool) -> RunStatistics:
    """With the numbers that only look like sentinels back in the ranges."""
    is_sentinel = _holds_sentinel(of, is_parameter)
    numbers = np.where(is_sentinel, np.nan, of.sentinel)
    return replace(
        of,
        lowest=np.fmin(of.lowest, numbers),
        highest=np.fmax(of.highest, numbers),
        sentinel=np.where(is_sentinel, of.sentinel, np.nan),
    )
