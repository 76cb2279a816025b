"""Numbers such as −9999 that a program wrote in place of a missing value."""

import numpy as np

from multiop.data.quality.run_statistics import RunStatistics

# A sentinel lies beyond all other values, by this share of their range. A fill value is this many times their size.
CLEAR_GAP, FILL_VALUE_RATIO = 0.25, 1e6


def holds_sentinel(of: RunStatistics, is_parameter: bool) -> np.ndarray:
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
        needed = np.where(np.abs(number) > 1e15, FILL_VALUE_RATIO * max(-low, high), CLEAR_GAP * (high - low))
        if is_parameter:
            # A sweep may well end at 9999 or 99999.
            needed = np.where(number > 0, 100 * max(-low, high), needed)
        found[:, channel] = gap > needed
    return found
