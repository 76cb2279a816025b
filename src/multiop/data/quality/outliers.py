"""Telling a run that diverged from one that is extreme but sound."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from multiop.data.quality.causes import Causes
from multiop.data.quality.run_statistics import RunStatistics, reach
from multiop.data.schema.description import Description, Variable

FEWEST_RUNS = 5
# Runs stand out if they are this many times the largest of the rest, and have failed at the second factor.
STANDS_OUT = 10.0
FAILS = 30.0
# A run with gaps that few others have has failed at this factor already.
FAILS_WITH_GAPS = 2.0
# In a long tail, such as a resonance has, a gap must also be this many times the typical one, in logarithms.
RARE_GAP = 7.0
TAIL_RUNS = 10
# An oscillation must be this share of the typical run's size.
VISIBLE_ZIGZAG = 0.02
# An input or parameter g times the largest of the rest explains an output up to STANDS_OUT · g^POWER times theirs.
EXTREME_CAUSE = 1.5
POWER = 4
# Runs that lie together in their parameters are another regime, up to this factor above the rest.
FARTHEST_REGIME = 1e5
# They lie together if chance would do the same this rarely. The lenient limit is for one or two runs that stand out
# little, which could lie nowhere less likely than at an end of a range.
STRICT_CHANCE = 0.02
LENIENT_CHANCE = 0.3
# Input functions may hide a regime. So many runs of one moderate size count as one, wherever they lie.
LARGE_SHARE = 0.2
MODERATE_EXCESS = 1e3


@dataclass(frozen=True)
class Outlier:
    """A run that stands out in an output."""

    row: int
    has_failed: bool
    cause: str


def outliers(statistics: Mapping[str, RunStatistics], described: Description, rows: np.ndarray) -> list[Outlier]:
    """Find the runs among these rows that stand out. A run is named once, for its worst output."""
    if len(rows) < FEWEST_RUNS:
        return []
    causes = Causes(statistics, described, rows)
    found: list[Outlier] = []
    outputs = {output.name: statistics[output.name] for output in described.outputs}
    for output in described.outputs:
        stats = outputs[output.name]
        for number in range(stats.lowest.shape[1]):
            figures = (part[rows, number] for part in (stats.lowest, stats.highest, stats.zigzag, stats.has_gaps))
            found += _Channel(output, causes, *figures).outliers()
    found += _never_written(outputs, causes)
    worst: dict[int, Outlier] = {}
    # Failures come first, so that they win over a run's milder findings.
    for outlier in sorted(found, key=lambda outlier: not outlier.has_failed):
        worst.setdefault(outlier.row, outlier)
    return [worst[row] for row in sorted(worst)]


class _Channel:
    """One channel of an output, in which each run's size is how far it reaches from the usual level."""

    def __init__(
        self,
        output: Variable,
        causes: Causes,
        lowest: np.ndarray,
        highest: np.ndarray,
        zigzag: np.ndarray,
        has_gaps: np.ndarray,
    ) -> None:
        self.output = output
        self.causes = causes
        self.lowest = lowest
        self.highest = highest
        self.has_gaps = has_gaps
        self.sizes = reach(lowest, highest)
        self.is_large = self._beyond_gap(STANDS_OUT)
        # Below this floor every run counts as smooth, so that a tail of rounding noise hides nothing.
        floor = VISIBLE_ZIGZAG * np.median(self.sizes) / STANDS_OUT
        self.is_rough = next(_splits_at_gaps(np.maximum(zigzag, floor), STANDS_OUT), np.zeros(len(zigzag), dtype=bool))
        self.excess = self.sizes / (self.sizes[~self.is_large].max() or np.inf)

    def outliers(self) -> Iterator[Outlier]:
        """Yield the runs that stand out. They have failed unless their inputs or parameters explain that."""
        is_blank = self._are_blank()
        broke_off = self._broke_off()
        stands_out = self.is_large | self.is_rough | is_blank | broke_off
        if not stands_out.any():
            return
        extremeness = self.causes.extremeness(stands_out)
        is_explained = (extremeness >= EXTREME_CAUSE) & (self.excess <= STANDS_OUT * extremeness**POWER)
        is_explained |= self._form_a_regime(stands_out) & ~broke_off & ~(self.is_rough & self.is_large)
        is_wrong = (is_blank | self.is_rough | broke_off | (self.excess >= FAILS)) & ~is_explained
        for place in np.flatnonzero(stands_out):
            peak = max(self.lowest[place], self.highest[place], key=abs)
            if is_blank[place] and self.lowest[place] == self.highest[place]:
                cause = f"is {peak:g} throughout, far from its values in the other runs"
            elif is_blank[place]:
                cause = "drops to exactly 0, far from its values in the other runs"
            elif self.is_large[place]:
                cause = f"reaches {peak:.3g}, which is {self.excess[place]:.3g} times as far out as in an ordinary run"
            elif broke_off[place]:
                cause = f"reaches {peak:.3g}, beyond every complete run, and is missing (NaN) in part"
            else:
                cause = "oscillates from point to point, as no ordinary run does"
            yield Outlier(int(self.causes.rows[place]), bool(is_wrong[place]), f"'{self.output.name}' {cause}")

    def _beyond_gap(self, factor: float) -> np.ndarray:
        """Find the largest minority of runs that a gap parts from the rest, unless the rest span as many decades."""
        for is_beyond in _splits_at_gaps(self.sizes, factor):
            rest = ~is_beyond & ~np.isnan(self.lowest)
            lowest, highest = self.lowest[rest], self.highest[rest]
            spread = max(_span(highest - lowest.min(), 0.25), _span(highest.max() - lowest, 0.25))
            if self.output.log:
                spread = max(spread, _span(highest, 0))
            if self.sizes[is_beyond].min() >= spread * self.sizes[rest].max():
                return is_beyond
        return np.zeros(len(self.sizes), dtype=bool)

    def _are_blank(self) -> np.ndarray:
        """Find the runs that lie far from the others, and are flat where those vary, or drop to exactly zero."""
        is_flat = self.lowest == self.highest
        is_flat &= is_flat.mean() < LARGE_SHARE
        level = np.median(np.nan_to_num(self.lowest + self.highest)) / 2
        drops = np.where(self.highest - level > level - self.lowest, self.highest, self.lowest) == 0
        return (is_flat | drops) & self._beyond_gap(STANDS_OUT**0.5)

    def _broke_off(self) -> np.ndarray:
        """Find the runs that grew until they turned to NaN."""
        if self.has_gaps.mean() > LARGE_SHARE:
            return np.zeros(len(self.sizes), dtype=bool)
        complete = self.sizes[~self.has_gaps & ~self.is_large]
        return self.has_gaps & (self.sizes > FAILS_WITH_GAPS * (complete.max(initial=0) or np.inf))

    def _form_a_regime(self, stands_out: np.ndarray) -> np.ndarray:
        """Find the runs that stand out together, as past an ignition. A solver's limit of stability is no regime."""
        moderate = stands_out & (self.excess < FARTHEST_REGIME)
        nobody = np.zeros(len(stands_out), dtype=bool)
        if not moderate.any():
            return nobody
        chance = self.causes.chance_of_clustering(moderate, ~stands_out, self.sizes)
        if self.causes.chance_of_clustering(stands_out, ~stands_out, self.sizes) < min(chance, STRICT_CHANCE):
            # Runs that blew up outright lie among them.
            return nobody
        excess = self.excess[moderate]
        if moderate.mean() > LARGE_SHARE and excess.max() < min(MODERATE_EXCESS, STANDS_OUT * excess.min()):
            return moderate
        lenient = min(STANDS_OUT**2 / max(excess.min(), 1), self.causes.chance_at_an_end(moderate), LENIENT_CHANCE)
        return moderate if chance <= max(STRICT_CHANCE, lenient) else nobody


def _never_written(outputs: Mapping[str, RunStatistics], causes: Causes) -> list[Outlier]:
    """Find the runs whose fields are all zero although they have a load, as a crash leaves an array of zeros."""
    lowest = np.hstack([stats.lowest[causes.rows] for stats in outputs.values()])
    highest = np.hstack([stats.highest[causes.rows] for stats in outputs.values()])
    is_zero = ((lowest == 0) & (highest == 0)).all(axis=1)
    widths = np.nan_to_num(highest - lowest).max(axis=1)
    is_suspect = is_zero & ~causes.are_unloaded()
    if not is_suspect.any() or is_zero.mean() > LARGE_SHARE:
        return []
    # Where other runs come near to zero, so may these.
    if np.quantile(widths[~is_zero], 0.05) * STANDS_OUT <= np.median(widths):
        return []
    limit = max(STRICT_CHANCE, min(causes.chance_at_an_end(is_suspect), LENIENT_CHANCE))
    if causes.chance_of_clustering(is_suspect, ~is_zero, widths) <= limit:
        return []
    cause = f"'{next(iter(outputs))}' is zero throughout, although runs with similar inputs and parameters are not"
    return [Outlier(int(row), True, cause) for row in causes.rows[is_suspect]]


def _span(values: np.ndarray, quantile: float) -> float:
    """Return the ratio of the largest of the positive values to this quantile of them."""
    positive = values[values > 0]
    return float(positive.max() / np.quantile(positive, quantile)) if positive.size else 1.0


def _splits_at_gaps(sizes: np.ndarray, factor: float) -> Iterator[np.ndarray]:
    """Yield each minority of runs that a gap of this factor parts from the rest, the largest minority first."""
    ranked = np.sort(sizes[sizes > 0])[::-1]
    gaps = -np.diff(np.log(ranked))
    # In a power-law tail the kth gap is about 1/k of the first (Hill, 1975).
    spacings = gaps * np.arange(1, len(gaps) + 1)
    most = min((len(ranked) - 1) // 2, len(ranked) - FEWEST_RUNS + 1)
    for count in np.flatnonzero(gaps[: max(most, 0)] >= np.log(factor))[::-1] + 1:
        rest = ranked[count : count + min(TAIL_RUNS, (len(ranked) - count) // 2) + 1]
        tail = np.log(rest[:-1] / rest[-1]).mean()
        if spacings[count - 1] >= RARE_GAP * tail and gaps[count - 1] >= RARE_GAP * tail / count**0.5:
            yield sizes >= ranked[count - 1]
