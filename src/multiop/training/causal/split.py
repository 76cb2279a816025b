"""Setting histories aside: whole ones where there are enough, and otherwise the later stretch of each."""

import itertools
from dataclasses import dataclass

import numpy as np

from multiop.data.align.histories import Histories
from multiop.errors import MultiopError, argument
from multiop.surrogate.causal.evaluation import given_steps
from multiop.surrogate.causal.fitted import fingerprints
from multiop.training.dataset.split import merge_groups, set_aside, validation_count, with_every_label

FEWEST_HISTORIES = 6
MOST_VALIDATION_HISTORIES = 64
VALIDATED_SHARE = 0.25
MOST_VALIDATED_STEPS = 12_000
LONGEST_ROLLOUT = 400
# A later stretch starts from this many values before it.
LEAD_IN = 16
FEWEST_STEPS = 6


@dataclass(frozen=True)
class HistorySplit:
    """The histories of a fit, in their parts."""

    training: Histories
    validation: Histories
    given: np.ndarray
    """How many first values of each validation history a model sees."""
    learnable: Histories
    """All that is not held out."""
    is_by_stretch: bool
    validation_count: int
    """The number of histories that the validation draws on."""
    seen: np.ndarray
    held_out: np.ndarray
    """Rows of a history's fingerprint, and the step from which it is held out."""


def split_histories(
    histories: Histories, groups: np.ndarray | None, labels: list[str], holdout: float | None, seed: int
) -> HistorySplit:
    """Split the histories. Copies stay together, as groups do, and training keeps one with each of the `labels`."""
    marks = fingerprints(histories)
    groups = merge_groups(groups, marks)
    if len(np.unique(groups)) < FEWEST_HISTORIES:
        return _by_stretch(histories, marks, holdout)
    random = np.random.default_rng(seed)
    of_labels = [histories.fixed[name][:, 0] for name in labels]

    def divided(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        return with_every_label(*set_aside(rows, count, groups, random), of_labels, groups)

    rows, held_out = np.arange(len(histories)), np.zeros(0, dtype=int)
    if holdout is not None:
        rows, held_out = divided(rows, max(1, round(holdout * len(rows))))
        if len(np.unique(groups[rows])) < 2:
            raise MultiopError(f"{argument('holdout', holdout)} leaves too few histories to train on. Hold out fewer.")
    training, validation = divided(rows, min(validation_count(len(rows)), MOST_VALIDATION_HISTORIES))
    whole = histories[validation]
    # Very long histories are validated on their first steps, which still make a long rollout.
    longest = max(2 * LONGEST_ROLLOUT, MOST_VALIDATED_STEPS // len(whole))
    whole = whole.stretches(np.arange(len(whole)), np.zeros(len(whole), dtype=int), whole.lengths.clip(max=longest))
    held = np.column_stack([marks[held_out], np.zeros_like(held_out)])
    return HistorySplit(
        histories[training], whole, given_steps(whole), histories[rows], False, len(whole), marks[rows], held
    )


def _by_stretch(histories: Histories, marks: np.ndarray, holdout: float | None) -> HistorySplit:
    rows, zeros = np.arange(len(histories)), np.zeros(len(histories), dtype=int)
    ends = histories.lengths - np.ceil((holdout or 0) * histories.lengths).astype(int)
    shares = np.minimum(VALIDATED_SHARE * ends, MOST_VALIDATED_STEPS / len(histories))
    cuts = ends - np.ceil(shares).astype(int)
    if cuts.max() < FEWEST_STEPS or cuts.min() < 1:
        raise MultiopError(
            f"A history of {histories.lengths[cuts.argmin()]} step(s) is too short to set its later part aside. Give "
            f"longer histories, or at least {FEWEST_HISTORIES} of them."
        )
    pieces = []
    for row in rows:
        count = -(-(ends[row] - cuts[row]) // LONGEST_ROLLOUT)
        edges = np.linspace(cuts[row], ends[row], count + 1).astype(int)
        lead_in = min(LEAD_IN, cuts[row])
        pieces += [(row, start - lead_in, stop, lead_in) for start, stop in itertools.pairwise(edges)]
    of_pieces, starts, stops, given = np.array(pieces).T
    held = np.column_stack([marks, ends])[: 0 if holdout is None else None]
    return HistorySplit(
        histories.stretches(rows, zeros, cuts),
        histories.stretches(of_pieces, starts, stops),
        np.ascontiguousarray(given),
        histories.stretches(rows, zeros, ends),
        True,
        len(histories),
        marks,
        held,
    )
