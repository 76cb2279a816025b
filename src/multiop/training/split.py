"""Setting samples aside, in whole groups where there are enough."""

import numpy as np

MOST_VALIDATION_SAMPLES = 1024
FEWEST_GROUPS = 10


def validation_count(samples: int) -> int:
    """A tenth, or up to a fifth of a small set, where a tenth would be too few to choose by."""
    return int(np.clip(max(samples // 10, min(samples // 5, 40)), 1, MOST_VALIDATION_SAMPLES))


def set_aside(
    rows: np.ndarray, count: int, groups: np.ndarray | None, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are kept and about `count` that are set aside, each in random order."""
    rows = random.permutation(rows)
    if groups is None:
        return rows[count:], rows[:count]
    distinct, sizes = np.unique(groups[rows], return_counts=True)
    order = random.permutation(len(distinct))
    taken = min(int(np.abs(sizes[order].cumsum() - count).argmin()) + 1, len(distinct) - 1)
    aside = np.isin(groups[rows], distinct[order[:taken]])
    return rows[~aside], rows[aside]
