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


def _holds_sentinel(stats: RunStatistics, is_parameter: bool) -> np.ndarray:
    """Return a (sample, channel) mask of where a number that looks like a sentinel is far from every other value."""
    found = ~np.isnan(stats.sentinel)
    for channel in np.flatnonzero(found.any(axis=0)):
        number = stats.sentinel[:, channel]
        lowest = stats.lowest[np.isfinite(stats.lowest[:, channel]), channel]
        highest = stats.highest[np.isfinite(stats.highest[:, channel]), channel]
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


def with_true_ranges(stats: RunStatistics, is_parameter: bool) -> RunStatistics:
    """Put the numbers that only look like sentinels back into the runs' ranges."""
    is_sentinel = _holds_sentinel(stats, is_parameter)
    numbers = np.where(is_sentinel, np.nan, stats.sentinel)
    return replace(
        stats,
        lowest=np.fmin(stats.lowest, numbers),
        highest=np.fmax(stats.highest, numbers),
        sentinel=np.where(is_sentinel, stats.sentinel, np.nan),
    )
