"""What the inputs and parameters say of runs whose outputs stand out."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from multiop.data.quality.run_statistics import RunStatistics, reach
from multiop.data.schema.description import Description

# A label that no ordinary run has counts as this extreme.
NEW_LABEL = 30.0
# Runs are still at the end of a range with this many ordinary ones among them.
NEAR_END = 2


class Causes:
    """The inputs and parameters of some rows, each summarised by a few features."""

    def __init__(self, statistics: Mapping[str, RunStatistics], described: Description, rows: np.ndarray) -> None:
        self.rows = rows
        self.given = [(variable, statistics[variable.name]) for variable in described.with_role("input", "param")]

    @cached_property
    def features(self) -> np.ndarray:
        """The distinct figures that vary between runs, standardised, as (run, feature)."""
        figures = [stats.figures(self.rows).reshape(len(self.rows), -1) for _, stats in self.given]
        features = np.unique(np.nan_to_num(np.hstack(figures)), axis=1)
        features = features[:, np.ptp(features, axis=0) > 0]
        return (features - features.mean(axis=0)) / features.std(axis=0)

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def extremeness(self, stands_out: np.ndarray) -> np.ndarray:
        """Return how many times further out than any ordinary run's each run's most extreme input or parameter lies."""
        ratios = [np.ones(len(self.rows))]
        for variable, stats in self.given:
            for lowest, highest in zip(stats.lowest[self.rows].T, stats.highest[self.rows].T, strict=True):
                if variable.categories:
                    ratios.append(np.where(np.isin(lowest, lowest[~stands_out]), 1.0, NEW_LABEL))
                    continue
                sizes = reach(lowest, highest)
                ratios.append(sizes / sizes[~stands_out].max())
                if (lowest[~stands_out] > 0).all():
                    # A response often goes as the inverse of a small stiffness or viscosity.
                    ratios.append(lowest[~stands_out].min() / np.abs(lowest))
        return np.fmax.reduce(ratios).clip(max=1e30)

    def are_unloaded(self) -> np.ndarray:
        """Tell in which runs a number is zero, or a function is flat that varies in most runs."""
        unloaded = np.zeros(len(self.rows), dtype=bool)
        for _, stats in self.given:
            lowest, highest = stats.lowest[self.rows], stats.highest[self.rows]
            is_flat = lowest == highest
            unloaded |= (is_flat & ((lowest == 0) | (is_flat.mean(axis=0) < 0.5))).any(axis=1)
        return unloaded

    def chance_of_clustering(self, chosen: np.ndarray, ordinary: np.ndarray, sizes: np.ndarray) -> float:
        """Return the chance that runs drawn at random lie as close together as the chosen ones, along some feature.

        It is small for runs past an ignition or a buckling load, and large for runs that crashed here and there. One
        further feature is the trend of the ordinary runs' sizes, and a last test finds a corner of several parameters.
        """
        design = np.column_stack([np.ones(len(sizes)), self.features])
        trend = design @ np.linalg.lstsq(design[ordinary], sizes[ordinary])[0]
        compared = chosen | ordinary
        chances = [_chance_along(feature[compared], chosen[compared]) for feature in (*self.features.T, trend)]
        return min(*chances, _chance_of_shift(self.features[compared], chosen[compared])) * len(chances)

    def chance_at_an_end(self, chosen: np.ndarray) -> float:
        """Return what `chance_of_clustering` gives for as many runs that nearly fill one end of a feature's range."""
        count = int(chosen.sum())
        return 2 * _chance_all_among(count, count + NEAR_END, len(chosen)) * (self.features.shape[1] + 1)


def _chance_of_shift(features: np.ndarray, chosen: np.ndarray) -> float:
    """Return the chance that the mean of as many random runs lies as far from that of all, by a chi-squared test."""
    from scipy.special import chdtrc

    centred = features - features.mean(axis=0)
    membership = chosen - chosen.mean()
    weights, _, rank, _ = np.linalg.lstsq(centred, membership)
    explained = np.square(centred @ weights).sum() / np.square(membership).sum()
    # One far run could shift a mean of few, which the approximation would take for a cluster.
    return float(chdtrc(rank, (len(chosen) - 1) * explained)) if rank and chosen.sum() > 2 else 1.0


def _chance_all_among(count: int, some: int, total: int) -> float:
    """Return the chance that `count` runs, drawn from `total`, are all among `some` given ones."""
    return float(np.prod((some - np.arange(count)) / (total - np.arange(count))))


def _chance_along(feature: np.ndarray, chosen: np.ndarray) -> float:
    """Return the chance that as many random runs lie as near to an end of this feature's range, or to each other."""
    lowest, highest = feature[chosen].min(), feature[chosen].max()
    count = int(chosen.sum())
    total = len(feature)
    runs_to_end = min((feature <= highest).sum(), (feature >= lowest).sum())
    runs_between = ((feature >= lowest) & (feature <= highest)).sum()
    at_an_end = _chance_all_among(count, runs_to_end, total)
    in_an_interval = _chance_all_among(count, runs_between, total)
    return min(2 * at_an_end, total * count / runs_between * in_an_interval)
