"""Setting samples aside, in whole groups where there are enough."""

import numpy as np

MOST_VALIDATION_SAMPLES = 1024
FEWEST_SAMPLES = 3
FEWEST_GROUPS = 10


def validation_count(samples: int) -> int:
    """Return a tenth of the samples, or up to a fifth of a small set, where a tenth is too few to choose by."""
    return int(np.clip(max(samples // 10, min(samples // 5, 40)), 1, MOST_VALIDATION_SAMPLES))


def set_aside(
    rows: np.ndarray, count: int, groups: np.ndarray | None, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that are kept and about `count` that are set aside, each in random order."""
    rows = random.permutation(rows)
    if groups is None:
        return rows[count:], rows[:count]
    distinct, sizes = np.unique(groups[rows], return_counts=True)
    order = random.permutation(len(distinct))
    # Take the number of whole groups that comes nearest to `count` rows, but never all of them.
    nearest = int(np.abs(sizes[order].cumsum() - count).argmin()) + 1
    taken = min(nearest, len(distinct) - 1)
    aside = np.isin(groups[rows], distinct[order[:taken]])
    return rows[~aside], rows[aside]


def merge_groups(groups: np.ndarray | None, others: np.ndarray) -> np.ndarray:
    """Return groups that keep together whatever either of the two groupings does."""
    from scipy.sparse import coo_array, csgraph

    if groups is None:
        return others
    first, second = (np.unique(numbers, return_inverse=True)[1] for numbers in (groups, others))
    # In a graph with a node for every group of either grouping, each sample links its two groups.
    count = len(first)
    links = coo_array((np.ones(count), (first, count + second)), shape=(2 * count, 2 * count))
    _, component_of_node = csgraph.connected_components(links, directed=False)
    return component_of_node[first].astype(np.int64)


def with_every_label(
    kept: np.ndarray, aside: np.ndarray, labels: list[np.ndarray], groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Take back a sample, with its group, of each label that was set aside whole, unless none would stay aside."""
    together = aside if groups is None else groups[aside]
    returns = np.zeros(len(aside), dtype=bool)
    for of_samples in labels:
        for label in np.setdiff1d(of_samples[aside], of_samples[kept]):
            first_with_label = (of_samples[aside] == label).argmax()
            returns |= together == together[first_with_label]
    if returns.all():
        return kept, aside
    return np.concatenate([aside[returns], kept]), aside[~returns]
