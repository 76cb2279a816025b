"""Telling whether a design is like those of training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from multiop.errors import warn
from multiop.surrogate.meshes.design import HOLE_COUNT, MESHING_NOISE, Trait

# A trait may pass its range by this share of it, or by this many of the mean gaps between runs if that is more.
MARGIN, MARGIN_IN_GAPS = 0.1, 6.0
# A shape is unfamiliar if it lies this many times as far from the others as the loneliest training shape does.
FARTHER_THAN_ALL = 1.5
LISTED_RUNS = 10


@dataclass(frozen=True)
class Familiarity:
    """The range of each trait in training, and the codes of the training shapes."""

    ranges: dict[str, tuple[float, float]]
    codes: np.ndarray

    @classmethod
    def of(cls, traits: Sequence[dict[str, Trait]], codes: Sequence[np.ndarray]) -> Self:
        """Measure the training runs."""
        values = {name: [run[name].value for run in traits] for name in traits[0]}
        ranges = {name: (min(of_runs), max(of_runs)) for name, of_runs in values.items()}
        return cls(ranges, np.stack(codes).astype(np.float32))

    def joined(self, other: Self) -> Self:
        """Return what is familiar to either."""
        ranges = {
            name: (min(lowest, other.ranges[name][0]), max(highest, other.ranges[name][1]))
            for name, (lowest, highest) in self.ranges.items()
        }
        return type(self)(ranges, np.concatenate([self.codes, other.codes]))

    def doubt(self, traits: dict[str, Trait], code: np.ndarray) -> str | None:
        """Say what is unusual about a design, if anything is."""
        causes = [
            f"its {name} is {trait.value:.4g}, where training had {self._range_in_words(name)}"
            for name, trait in traits.items()
            if self._is_outside(name, trait)
        ]
        if causes:
            return "; ".join(causes[:2])
        between = cdist(self.codes, self.codes)
        np.fill_diagonal(between, np.inf)
        limit = FARTHER_THAN_ALL * between.min(axis=1).max() + MESHING_NOISE * np.sqrt(len(code)) / 4
        if cdist(code[None], self.codes).min() > limit:
            return "its shape or its inputs are far from those of every training run"
        return None

    def _is_outside(self, name: str, trait: Trait) -> bool:
        lowest, highest = self.ranges[name]
        share = 0 if name == HOLE_COUNT else max(MARGIN, MARGIN_IN_GAPS / len(self.codes))
        margin = share * (highest - lowest) + trait.noise
        return not lowest - margin <= trait.value <= highest + margin

    def _range_in_words(self, name: str) -> str:
        lowest, highest = (f"{end:.4g}" for end in self.ranges[name])
        return lowest if lowest == highest else f"{lowest} to {highest}"


def warn_of_unfamiliar(doubts: dict[str, str], count: int) -> dict[str, object]:
    """Warn of the runs that are unlike those of training, and return them as `--json` lists them."""
    if doubts:
        lines = named_runs(list(doubts.items()))
        warn(f"{len(doubts):,} of {count:,} designs are unlike those of training, and may be predicted badly:{lines}")
    return {"samples": len(doubts), "runs": doubts}


def named_runs(causes: Sequence[tuple[str, str]]) -> str:
    """Put the first runs, each with its cause, on indented lines of a message."""
    lines = [f"\n  {name}: {cause}" for name, cause in causes[:LISTED_RUNS]]
    if len(causes) > LISTED_RUNS:
        lines.append(f"\n  and {len(causes) - LISTED_RUNS:,} more")
    return "".join(lines)
