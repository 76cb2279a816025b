"""Runs that repeat another, exactly or up to the rounding of a file."""

from collections.abc import Sequence

import numpy as np

from multiop.data.quality.run_statistics import RunStatistics

# Rounding to six digits changes a value by less than this share of it.
ROUNDING = 2e-5
# The chance that some two runs of a study come close enough to pass for copies is at most about this.
FALSE_ALARMS = 0.005
# Sorting brings equal runs this close together.
NEIGHBOURS = 4


def first_equal(variables: Sequence[RunStatistics], rows: np.ndarray) -> np.ndarray:
    """For each of the rows, the place among them of the first that has the same values in all these variables."""
    from scipy.sparse import coo_array, csgraph

    figures, sizes = (np.hstack(parts) for parts in zip(*(_figures(of, rows) for of in variables), strict=True))
    spreads = np.where(figures.std(axis=0) > 0, figures.std(axis=0), 1.0)
    standard = (figures - figures.mean(axis=0)) / spreads
    order = np.argsort((standard * np.random.default_rng(0).uniform(1, 2, len(spreads))).sum(axis=1), kind="stable")
    typical_distance = np.abs(np.diff(standard[order], axis=0)).max(axis=1).mean()
    tolerances = np.minimum(ROUNDING * sizes, FALSE_ALARMS / len(rows) * typical_distance * spreads)
    pairs = []
    for lag in range(1, NEIGHBOURS + 1):
        first, second = order[:-lag], order[lag:]
        is_equal = (np.abs(figures[first] - figures[second]) <= tolerances[first]).all(axis=1)
        pairs.append(np.stack([first[is_equal], second[is_equal]]))
    ends = np.hstack(pairs)
    links = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(rows), len(rows)))
    clusters = csgraph.connected_components(links, directed=False)[1]
    return np.unique(clusters, return_index=True)[1][clusters]


def _figures(of: RunStatistics, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(row, figure), and the size of the values that each was made from."""
    figures = np.nan_to_num(np.dstack([of.lowest, of.highest, of.projections])[rows])
    sizes = np.broadcast_to(np.abs(figures[..., :2]).max(axis=2, keepdims=True), figures.shape)
    return figures.reshape(len(rows), -1), sizes.reshape(len(rows), -1)
