"""Which samples a fit trains on, validates on and holds out, decided before any of them becomes a tensor."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from multiop.data.files.streamed import StreamedData
from multiop.data.operator_data import OperatorData, bytes_per_sample, layout_of, operators_of
from multiop.data.schema.description import Description
from multiop.data.schema.layout import Layout
from multiop.data.schema.roles import Roles
from multiop.errors import MultiopError, argument, warn
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.scaling import ScalingRules
from multiop.training.dataset import split
from multiop.training.dataset.scan import DataScan
from multiop.training.dataset.usable_runs import UsableRuns

# A window has this many samples, however little memory is allowed.
SMALLEST_WINDOW = 32
# Data that is in memory already is held whole as tensors, if those take at most this many times as much.
HELD_COPIES = 2.5


@dataclass(frozen=True)
class DataSplit:
    """The rows of the data that serve each purpose."""

    training: np.ndarray
    validation: np.ndarray
    held_out: np.ndarray
    groups: np.ndarray | None
    """The number of each sample's group, all of which stays on one side of every split."""
    window_size: int
    """The most training samples that one process holds at once."""

    @classmethod
    def of(
        cls,
        data: OperatorData,
        scan: DataScan,
        usable: UsableRuns,
        holdout: float | None,
        seed: int,
        gigabytes: float,
        earlier: FittedModel | None,
    ) -> Self:
        """Split the usable runs at random. The validation samples are new to the `earlier` model where they can be."""
        layout = layout_of(data)
        random = np.random.default_rng(seed)
        groups = _groups(layout.description, scan.operator_keys, usable)
        labels = _labels_to_train_on(layout, scan, usable)

        rows, held_out = usable.rows, usable.rows[:0]
        if holdout is not None:
            rows, held_out = split.set_aside(rows, max(1, round(holdout * len(rows))), groups, random)
            rows, held_out = split.with_every_label(rows, held_out, labels, groups)
        _check_enough_samples(rows, groups)

        # A checkpoint of format version 1 needs the windows that it had.
        capacity = _capacity(data, _bytes_of_points(layout) if usable.is_screened else 0, gigabytes)
        fits_in_memory = capacity >= len(rows)
        unseen = rows if earlier is None else _unseen_rows(rows, np.isin(scan.fingerprints, earlier.seen), groups)
        count = min(split.validation_count(len(rows) if fits_in_memory else capacity), max(1, len(unseen) // 2))
        training, validation = split.set_aside(unseen, count, groups, random)
        if len(unseen) < len(rows):
            training = random.permutation(np.setdiff1d(rows, validation))
        training, validation = split.with_every_label(training, validation, labels, groups)
        if fits_in_memory:
            return cls(training, validation, held_out, groups, window_size=len(rows))
        # A whole group may be far larger than what validation needs.
        validation = validation[: 2 * count]
        return cls(training, validation, held_out, groups, window_size=capacity - len(validation))


@dataclass(frozen=True)
class DataPlan:
    """The data of a fit, with all that has been found out and decided about it."""

    data: OperatorData
    layout: Layout
    """The model's layout. Unlike the data's, it has only the labels of usable runs, or is that of `earlier`."""
    scan: DataScan
    usable: UsableRuns
    split: DataSplit
    rules: ScalingRules
    earlier: FittedModel | None
    """The model to train further, if there is one."""

    def checksum(self) -> str:
        """Return a hash of the values and their roles, by which a checkpoint recognises its data."""
        roles = Roles.of(self.layout.description).model_dump_json(exclude={"vectors"})
        return hashlib.sha256(self.scan.checksums.tobytes() + roles.encode()).hexdigest()

    def held_out_fingerprints(self) -> np.ndarray:
        """Return the fingerprints by which `evaluate` finds the held-out samples."""
        return np.unique(self.scan.fingerprints[self.split.held_out])

    def seen_fingerprints(self) -> np.ndarray:
        """Return the fingerprints of the samples that `evaluate` must not take for new ones."""
        fingerprints = self.scan.fingerprints
        seen = np.unique(fingerprints[np.concatenate([self.split.training, self.split.validation])])
        # A duplicate that was rounded has a fingerprint of its own.
        duplicates = np.setdiff1d(fingerprints[list(self.usable.copies)], self.held_out_fingerprints())
        seen = np.union1d(seen, duplicates)
        return seen if self.earlier is None else np.union1d(seen, self.earlier.seen)


def _capacity(data: OperatorData, bytes_of_points: int, gigabytes: float) -> int:
    """Return how many samples may be held as tensors at once."""
    allowed = 1e9 * gigabytes
    if not isinstance(data, StreamedData):
        allowed = max(allowed / 2, HELD_COPIES * len(data) * bytes_per_sample(data))
    return max(SMALLEST_WINDOW, int(allowed / (bytes_per_sample(data) + bytes_of_points)))


def _bytes_of_points(layout: Layout) -> int:
    """Where each sample has its own points, every output value is held with all its coordinates in float64."""
    if not layout.geometry.varies:
        return 0
    return sum(8 * output.size * len(layout.periods(output)) for output in layout.description.outputs)


def _check_enough_samples(rows: np.ndarray, groups: np.ndarray | None) -> None:
    has_one_group = groups is not None and len(np.unique(groups[rows])) < 2
    if len(rows) < split.FEWEST_SAMPLES or has_one_group:
        raise MultiopError(
            f"Training needs at least {split.FEWEST_SAMPLES} samples, and two groups if it has any, but has "
            f"{len(rows)} samples. If the samples are on another axis, name it, as in "
            f"{argument('outputs', 'NAME:x,sample')}."
        )


def _labels_to_train_on(layout: Layout, scan: DataScan, usable: UsableRuns) -> list[np.ndarray]:
    """Return each sample's label, for the parameters of which every label must stay among the training samples."""
    # A user who groups by a label asks how well one that was never seen is predicted.
    if not usable.is_screened or layout.description.group:
        return []
    statistics = scan.run_statistics(layout)
    return [statistics[param.name].lowest[:, 0] for param in layout.description.params if param.categories]


def _unseen_rows(rows: np.ndarray, is_seen: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return the rows that can validate a model which has learned from some already."""
    keys = rows if groups is None else groups[rows]
    is_new = ~np.isin(keys, keys[is_seen[rows]])
    if len(np.unique(keys[is_new])) >= split.FEWEST_SAMPLES:
        return rows[is_new]
    warn("The model to start from has seen nearly all of this data, so the validation error and intervals flatter it.")
    return rows


def _groups(description: Description, keys: np.ndarray, usable: UsableRuns) -> np.ndarray | None:
    """Return the number of each sample's group, with -1 for the runs that are left out."""
    usable_groups = _groups_by_key(description, keys[usable.rows])
    if usable.same_inputs is not None:
        merged = split.merge_groups(usable_groups, usable.same_inputs[usable.rows])
        # Trajectories that all come to rest in one state would otherwise become one group.
        if usable_groups is None or np.bincount(merged).max() <= len(merged) / 2:
            usable_groups = merged
    if usable_groups is None:
        return None
    groups = np.full(len(keys), -1)
    groups[usable.rows] = usable_groups
    return groups


def _groups_by_key(description: Description, keys: np.ndarray) -> np.ndarray | None:
    """Return the user's groups, or else whole operators if enough are left to learn α from."""
    operators = operators_of(description, keys)
    if operators is None:
        return None
    if description.group is None:
        has_only_labels = all(param.categories for param in description.params)
        has_enough_operators = operators.max() + 1 >= split.FEWEST_GROUPS
        return operators if has_enough_operators and not has_only_labels else None
    if operators.max() == 0:
        raise MultiopError(
            f"The group '{description.group}' has one value for all samples, so no group can be held out for "
            f"validation. Leave out {argument('group')}."
        )
    return operators
