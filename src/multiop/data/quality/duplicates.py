"""Runs that repeat another, exactly or up to the rounding of a file."""

from collections.abc import Sequence

import numpy as np

from multiop.data.quality.run_statistics import PROJECTIONS, RunStatistics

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
    standard = figures - figures.mean(axis=0)
    spreads = np.sqrt(np.einsum("rf,rf->f", standard, standard) / len(rows))
    spreads[spreads == 0] = 1.0
    standard /= spreads
    # Sorting along one random direction makes equal runs neighbours.
    direction = np.random.default_rng(0).uniform(1, 2, len(spreads))
    order = np.argsort(np.einsum("rf,f->r", standard, direction), kind="stable")
    typical_distance = np.abs(np.diff(standard[order], axis=0)).max(axis=1).mean()
    most_tolerated = FALSE_ALARMS / len(rows) * typical_distance * spreads
    coarsest = [_coarsest_digit(stats, rows) for stats in variables] if as_written else []

    def tolerances(places: np.ndarray) -> np.ndarray:
        exact = np.minimum(ROUNDING * sizes[places], most_tolerated)
        if not as_written:
            return exact
        rounded = [_rounding_errors(stats, rows[places], unit) for stats, unit in zip(variables, coarsest, strict=True)]
        return np.maximum(exact, np.hstack(rounded))

    # Few neighbours are within the widest tolerance, and only those need their own.
    widest = most_tolerated
    if as_written:
        widest = np.maximum(widest, np.hstack([_errors_of_figures(0.51 * unit[None]) for unit in coarsest])[0])
    ends = np.hstack([np.stack([order[:-lag], order[lag:]]) for lag in range(1, NEIGHBOURS + 1)])
    for column, tolerance in zip(figures.T, widest, strict=True):
        ends = ends[:, np.abs(column[ends[0]] - column[ends[1]]) <= tolerance]
    if ends.size:
        involved, places = np.unique(ends.ravel(), return_inverse=True)
        allowed = tolerances(involved)[places.reshape(ends.shape)].max(axis=0)
        ends = ends[:, (np.abs(figures[ends[0]] - figures[ends[1]]) <= allowed).all(axis=1)]
    links = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(rows), len(rows)))
    _, clusters = csgraph.connected_components(links, directed=False)
    _, first_of_cluster = np.unique(clusters, return_index=True)
    return first_of_cluster[clusters]


def _figures(stats: RunStatistics, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (row, figure) summary of a variable, and the size of the values that each figure was made from."""
    figures = np.nan_to_num(stats.figures(rows))
    sizes = np.broadcast_to(np.abs(figures[..., :2]).max(axis=2, keepdims=True), figures.shape)
    return figures.reshape(len(rows), -1), sizes.reshape(len(rows), -1)


def _coarsest_digit(stats: RunStatistics, rows: np.ndarray) -> np.ndarray:
    """Return the largest last digit that counts in each channel, since under a large offset all values look round."""
    return COARSEST_ROUNDING * np.nan_to_num(np.fmax.reduce(stats.highest[rows]) - np.fmin.reduce(stats.lowest[rows]))


def _rounding_errors(stats: RunStatistics, rows: np.ndarray, coarsest: np.ndarray) -> np.ndarray:
    """Return (row, figure) bounds: half the last digit of each channel's largest value, or 0 if it is not rounded."""
    largest = np.nan_to_num(np.maximum(np.abs(stats.lowest), np.abs(stats.highest))[rows])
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
    return _errors_of_figures(errors)


def _errors_of_figures(errors: np.ndarray) -> np.ndarray:
    """Turn (row, channel) errors of values into (row, figure) errors."""
    factors = [1, 1, *[PROJECTED_ROUNDING] * PROJECTIONS]
    return (errors[..., None] * factors).reshape(len(errors), -1)


def _last_digit(sizes: np.ndarray, digits: int) -> np.ndarray:
    return 10 ** (np.floor(np.log10(np.where(sizes > 0, sizes, 1))) - digits + 1)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def _is_multiple(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Tell which values are a multiple of the unit, as nearly as float64 or float32 can store one."""
    nearest = np.round(values / unit) * unit
    return np.isclose(nearest, values, rtol=1e-14, atol=0) | (nearest.astype(np.float32) == values)
