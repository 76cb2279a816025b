"""Telling a run that diverged from one that is extreme but sound."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from multiop.data.description import Description
from multiop.data.quality.run_statistics import RunStatistics

FEWEST_RUNS = 5
# Runs stand out if they are this many times the largest of the rest, and have failed at the second factor.
STANDS_OUT, FAILS = 10.0, 30.0
# In a long tail, such as a resonance has, a gap must also be this many times the typical one, in logarithms.
RARE_GAP, TAIL_RUNS = 7.0, 10
# An oscillation must be this share of the typical run's size.
VISIBLE_ZIGZAG = 0.02
# An input or parameter g times the largest of the rest explains an output up to STANDS_OUT · g^POWER times theirs.
EXTREME_CAUSE, POWER = 1.5, 4
# Runs that are each other's neighbours and agree in size are another regime, up to this factor above the rest.
FEWEST_IN_REGIME, FARTHEST_REGIME = 3, 1e6
# So is this share of the runs if all agree in size, even where neighbours say little, as among input functions.
LARGE_SHARE = 0.2
# Nearest neighbours are looked up for at most this many runs.
MOST_NEIGHBOURS = 500


@dataclass(frozen=True)
class Outlier:
    """A run that stands out in one channel of an output."""

    row: int
    has_failed: bool
    cause: str


def outliers(statistics: Mapping[str, RunStatistics], described: Description, rows: np.ndarray) -> list[Outlier]:
    """Among these rows. A run is named once, for its worst output."""
    if len(rows) < FEWEST_RUNS:
        return []
    causes, found = _Causes(statistics, described, rows), dict[int, Outlier]()
    for output in described.outputs:
        of = statistics[output.name]
        for channel in range(of.lowest.shape[1]):
            ends = of.lowest[rows, channel], of.highest[rows, channel]
            for outlier in _in_channel(output.name, *ends, of.zigzag[rows, channel], causes):
                if outlier.row not in found or (outlier.has_failed and not found[outlier.row].has_failed):
                    found[outlier.row] = outlier
    return [found[row] for row in sorted(found)]


def _in_channel(
    name: str, lowest: np.ndarray, highest: np.ndarray, zigzag: np.ndarray, causes: "_Causes"
) -> list[Outlier]:
    sizes = _sizes(lowest, highest)
    is_large, typical = _beyond_gap(sizes, STANDS_OUT), np.median(sizes)
    # Below that floor every run counts as smooth, so that a tail of rounding noise hides nothing.
    is_rough = _beyond_gap(np.maximum(zigzag, VISIBLE_ZIGZAG * typical / STANDS_OUT), STANDS_OUT)
    excess = sizes / (sizes[~is_large].max() or np.inf)
    is_zero = (lowest == 0) & (highest == 0) & _beyond_gap(sizes, STANDS_OUT**0.5)
    stands_out = is_large | is_rough | is_zero
    if not stands_out.any():
        return []

    extremeness = causes.extremeness(stands_out)
    is_explained = (extremeness >= EXTREME_CAUSE) & (excess <= STANDS_OUT * extremeness**POWER)
    is_explained |= causes.form_a_regime(stands_out, sizes) & (excess < FARTHEST_REGIME)
    found = []
    for place in np.flatnonzero(stands_out):
        peak = max(lowest[place], highest[place], key=abs)
        if is_zero[place]:
            cause = f"'{name}' is zero throughout, far from its values in the other runs"
        elif is_large[place]:
            cause = f"'{name}' reaches {peak:.3g}, which is {excess[place]:.3g} times as far out as in an ordinary run"
        else:
            cause = f"'{name}' oscillates from point to point, as no ordinary run does"
        is_wrong = is_zero[place] or is_rough[place] or excess[place] >= FAILS
        found.append(Outlier(int(causes.rows[place]), bool(is_wrong and not is_explained[place]), cause))
    return found


def _sizes(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """How far each run reaches from the usual level, which no choice of a zero changes."""
    middles = (lowest + highest) / 2
    if np.isnan(middles).all():
        return np.zeros(len(middles))
    level = np.nanmedian(middles)
    return np.nan_to_num(np.maximum(highest - level, level - lowest))


def _beyond_gap(sizes: np.ndarray, factor: float) -> np.ndarray:
    """The minority of runs, if any, that a gap of this factor parts from the rest."""
    ranked = np.sort(sizes[sizes > 0])[::-1]
    gaps = -np.diff(np.log(ranked))
    # In a power-law tail the kth gap is about 1/k of the first (Hill, 1975).
    spacings = gaps * np.arange(1, len(gaps) + 1)
    most = min((len(ranked) - 1) // 2, len(ranked) - FEWEST_RUNS + 1)
    for count in np.flatnonzero(gaps[: max(most, 0)] >= np.log(factor))[::-1] + 1:
        rest = ranked[count : count + min(TAIL_RUNS, (len(ranked) - count) // 2) + 1]
        tail = np.log(rest[:-1] / rest[-1]).mean()
        if spacings[count - 1] >= RARE_GAP * tail and gaps[count - 1] >= RARE_GAP * tail / count**0.5:
            return sizes >= ranked[count - 1]
    return np.zeros(len(sizes), dtype=bool)


class _Causes:
    """What the inputs and parameters say of runs whose outputs stand out."""

    def __init__(self, statistics: Mapping[str, RunStatistics], described: Description, rows: np.ndarray) -> None:
        self.rows = rows
        self.given = [(variable, statistics[variable.name]) for variable in described.with_role("input", "param")]

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def extremeness(self, stands_out: np.ndarray) -> np.ndarray:
        """How many times further out than any ordinary run's a run's most extreme input or parameter lies."""
        ratios = [np.ones(len(self.rows))]
        for variable, of in self.given:
            for lowest, highest in zip(of.lowest[self.rows].T, of.highest[self.rows].T, strict=True):
                if variable.categories:
                    ratios.append(np.where(np.isin(lowest, lowest[~stands_out]), 1.0, FARTHEST_REGIME ** (1 / POWER)))
                    continue
                sizes = _sizes(lowest, highest)
                ratios.append(sizes / sizes[~stands_out].max())
                if (lowest[~stands_out] > 0).all():
                    # A response often goes as the inverse of a small stiffness or viscosity.
                    ratios.append(lowest[~stands_out].min() / np.abs(lowest))
        return np.fmax.reduce(ratios).clip(max=1e30)

    def form_a_regime(self, stands_out: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Whether a run's nearest neighbour stands out too, and about as far, as past an ignition or a buckling."""
        places, in_regime = np.flatnonzero(stands_out)[:MOST_NEIGHBOURS], np.zeros(len(sizes), dtype=bool)
        figures = [np.dstack([of.lowest, of.highest, of.projections])[self.rows] for _, of in self.given]
        features = np.nan_to_num(np.hstack([part.reshape(len(self.rows), -1) for part in figures]))
        features = features / np.where(features.std(axis=0) > 0, features.std(axis=0), 1)
        for place in places:
            distances = np.square(features - features[place]).sum(axis=1)
            distances[place] = np.inf
            nearest = distances.argmin()
            in_regime[place] = stands_out[nearest] and 1 / STANDS_OUT < sizes[nearest] / sizes[place] < STANDS_OUT
        if stands_out.mean() > LARGE_SHARE and sizes[places].max() < STANDS_OUT * sizes[places].min():
            in_regime = stands_out
        if in_regime.sum() < max(FEWEST_IN_REGIME, len(places) / 2):
            return np.zeros(len(sizes), dtype=bool)
        alike = sizes[in_regime]
        return stands_out & (sizes > alike.min() / STANDS_OUT) & (sizes < alike.max() * STANDS_OUT)
