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
# Text files keep this many significant digits. A projection gathers the rounding of many values.
WRITTEN_DIGITS = range(3, 9)
PROJECTED_ROUNDING = 3.0
# A last digit is at most this share of the range of the values.
COARSEST_ROUNDING = 0.02


def first_equal(variables: Sequence[RunStatistics], rows: np.ndarray, *, as_written: bool = False) -> np.ndarray:
    """Return, for each of the rows, the place among them of the first with the same values in all these variables.

    With `as_written`, a run that shows few digits also equals any run that would round to it.
    """
    from scipy.sparse import coo_array, csgraph

    by_variable = [_figures(stats, rows) for stats in variables]
    figures = np.hstack([figures for figures, _ in by_variable])
    sizes = np.hstack([sizes for _, sizes in by_variable])
    spreads = np.where(figures.std(axis=0) > 0, figures.std(axis=0), 1.0)
    standard = (figures - figures.mean(axis=0)) / spreads
    # Sorting along one random direction makes equal runs neighbours.
    direction = np.random.default_rng(0).uniform(1, 2, len(spreads))
    order = np.argsort((standard * direction).sum(axis=1), kind="stable")
    typical_distance = np.abs(np.diff(standard[order], axis=0)).max(axis=1).mean()
    tolerances = np.minimum(ROUNDING * sizes, FALSE_ALARMS / len(rows) * typical_distance * spreads)
    if as_written:
        tolerances = np.maximum(tolerances, np.hstack([_rounding_errors(stats, rows) for stats in variables]))
    pairs = []
    for lag in range(1, NEIGHBOURS + 1):
        first, second = order[:-lag], order[lag:]
        allowed = np.maximum(tolerances[first], tolerances[second])
        is_equal = (np.abs(figures[first] - figures[second]) <= allowed).all(axis=1)
        pairs.append(np.stack([first[is_equal], second[is_equal]]))
    ends = np.hstack(pairs)
    links = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(rows), len(rows)))
    _, clusters = csgraph.connected_components(links, directed=False)
    _, first_of_cluster = np.unique(clusters, return_index=True)
    return first_of_cluster[clusters]


def _figures(stats: RunStatistics, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (row, figure) summary of a variable, and the size of the values that each figure was made from."""
    figures = np.nan_to_num(stats.figures(rows))
    sizes = np.broadcast_to(np.abs(figures[..., :2]).max(axis=2, keepdims=True), figures.shape)
    return figures.reshape(len(rows), -1), sizes.reshape(len(rows), -1)


def _rounding_errors(stats: RunStatistics, rows: np.ndarray) -> np.ndarray:
    """Return (row, figure) bounds: half the last digit of each channel's largest value, or 0 if it is not rounded."""
    largest = np.nan_to_num(np.maximum(np.abs(stats.lowest), np.abs(stats.highest))[rows])
    # Under a large offset all values look round.
    coarsest = COARSEST_ROUNDING * np.nan_to_num(
        np.fmax.reduce(stats.highest[rows]) - np.fmin.reduce(stats.lowest[rows])
    )
    errors = np.zeros(largest.shape)
    for digits in WRITTEN_DIGITS:
        channel_unit = _last_digit(largest, digits)
        # A fixed number of decimals gives a run's small values the last digit of its largest.
        common_unit = channel_unit.max(axis=1, keepdims=True, where=largest > 0, initial=np.finfo(float).tiny)
        has_fixed_decimals = _is_multiple(largest, common_unit).all(axis=1, keepdims=True)
        for unit, fits in (
            (channel_unit, _is_multiple(largest, channel_unit) & (largest > 0)),
            (common_unit, has_fixed_decimals),
        ):
            errors = np.where(fits & (unit <= coarsest), np.maximum(errors, 0.51 * unit), errors)
    factors = [1, 1, *[PROJECTED_ROUNDING] * stats.projections.shape[2]]
    return (errors[..., None] * factors).reshape(len(rows), -1)


def _last_digit(sizes: np.ndarray, digits: int) -> np.ndarray:
    return 10 ** (np.floor(np.log10(np.where(sizes > 0, sizes, 1))) - digits + 1)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def _is_multiple(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Tell which values are a multiple of the unit, as nearly as float64 or float32 can store one."""
    nearest = np.round(values / unit) * unit
    return np.isclose(nearest, values, rtol=1e-14, atol=0) | (nearest.astype(np.float32) == values)
