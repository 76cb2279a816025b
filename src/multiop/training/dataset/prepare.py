"""From data to a workshop: the split, the scaling, and each process's share."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from multiop.data.files.streamed import BYTES_PER_PART, StreamedData
from multiop.data.operator_data import OperatorData, layout_of, operators_of
from multiop.data.schema.description import Description
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError, warn
from multiop.surrogate.io.file import FittedModel
from multiop.surrogate.scaling import Scaling, ScalingRules
from multiop.terminal import Report
from multiop.training.budget import Budget
from multiop.training.context import FitContext
from multiop.training.dataset import split
from multiop.training.dataset.log_search import log_entries
from multiop.training.dataset.scan import DataScan, extents_of_rows, owners_of
from multiop.training.dataset.split import FEWEST_SAMPLES
from multiop.training.dataset.usable_runs import UsableRuns
from multiop.training.dataset.windows import WindowLoader, windows_of
from multiop.training.distributed import worker
from multiop.training.distributed.group import ProcessGroup
from multiop.training.validation import Validation

MOST_SAMPLES_TO_REFIT = 4096
# However little memory is allowed.
SMALLEST_WINDOW = 32


@dataclass(frozen=True)
class DataSplit:
    usable: np.ndarray
    training: np.ndarray
    validation: np.ndarray
    held_out: np.ndarray
    groups: np.ndarray | None
    window: int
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
    ) -> "DataSplit":
        layout, random, rows = layout_of(data), np.random.default_rng(seed), usable.rows
        groups = _groups(layout.description, scan.keys, usable)
        statistics = scan.run_statistics(layout)
        labels = [statistics[param.name].lowest[:, 0] for param in layout.description.params if param.categories]
        # A user who groups by a label asks how well one that was never seen is predicted.
        labels = [] if not usable.is_screened or layout.description.group else labels
        held_out = rows[:0]
        if holdout is not None:
            rows, held_out = split.set_aside(rows, max(1, round(holdout * len(rows))), groups, random)
            rows, held_out = split.with_every_label(rows, held_out, labels, groups)
        if len(rows) < FEWEST_SAMPLES or (groups is not None and len(np.unique(groups[rows])) < 2):
            raise MultiopError(
                f"Training needs at least {FEWEST_SAMPLES} samples, and two groups if it has any, but has "
                f"{len(rows)} samples. If the samples are on another axis, name it, as in --output NAME:x,sample."
            )
        room = max(SMALLEST_WINDOW, int(1e9 * gigabytes / data._bytes_per_sample))
        is_whole = not isinstance(data, StreamedData) or room >= len(rows)
        fresh = rows if earlier is None else _unseen(rows, np.isin(scan.marks, earlier.seen), groups)
        count = min(split.validation_count(len(rows) if is_whole else room), max(1, len(fresh) // 2))
        training, validation = split.set_aside(fresh, count, groups, random)
        if len(fresh) < len(rows):
            training = random.permutation(np.setdiff1d(rows, validation))
        training, validation = split.with_every_label(training, validation, labels, groups)
        if is_whole:
            return cls(usable.rows, training, validation, held_out, groups, len(rows))
        # A whole group may be far larger than what validation needs.
        validation = validation[: 2 * count]
        return cls(usable.rows, training, validation, held_out, groups, room - len(validation))


def _unseen(rows: np.ndarray, is_seen: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """The rows that can validate a model which has learned from some already."""
    keys = rows if groups is None else groups[rows]
    is_new = ~np.isin(keys, keys[is_seen[rows]])
    if len(np.unique(keys[is_new])) >= FEWEST_SAMPLES:
        return rows[is_new]
    warn("The model to start from has seen nearly all of this data, so the validation error and intervals flatter it.")
    return rows


def _groups(description: Description, keys: np.ndarray, usable: UsableRuns) -> np.ndarray | None:
    """The number of each sample's group, all of which stays on one side of every split."""
    of_usable = _stated_groups(description, keys[usable.rows])
    if usable.same_inputs is not None:
        both = split.merged(of_usable, usable.same_inputs[usable.rows])
        # Trajectories that all come to rest in one state would otherwise become one group.
        of_usable = both if of_usable is None or np.bincount(both).max() <= len(both) / 2 else of_usable
    if of_usable is None:
        return None
    groups = np.full(len(keys), -1)
    groups[usable.rows] = of_usable
    return groups


def _stated_groups(description: Description, keys: np.ndarray) -> np.ndarray | None:
    """The user's groups, or whole operators if enough are left to learn α from."""
    operators = operators_of(description, keys)
    if operators is None:
        return None
    if description.group is None:
        has_labels = all(param.categories for param in description.params)
        return operators if operators.max() + 1 >= split.FEWEST_GROUPS and not has_labels else None
    if operators.max() == 0:
        raise MultiopError(
            f"The group '{description.group}' has one value for all samples, so no group can be held out for "
            "validation. Leave out --group."
        )
    return operators


def prepared(
    data: OperatorData,
    layout: Layout,
    scan: DataScan,
    plan: DataSplit,
    earlier: FittedModel | None,
    rules: ScalingRules,
    process_group: ProcessGroup,
    device: torch.device,
    budget: Budget,
    report: Report,
    seed: int,
) -> FitContext:
    owners = owners_of(data, process_group.size)[plan.training]
    own_rows = [plan.training[owners == rank] for rank in range(process_group.size)]
    if not all(map(len, own_rows)):
        raise MultiopError(
            f"{len(plan.training)} training samples are too few for {process_group.size} processes. Use fewer."
        )
    shares = [windows_of(rows, plan.window, data._bytes_per_sample, seed) for rows in own_rows]
    if isinstance(data, StreamedData):
        measured = shares[0][0][: max(SMALLEST_WINDOW, BYTES_PER_PART // data._bytes_per_sample)]
    else:
        measured = plan.training
    scaling = _scaling(data, layout, scan, plan, measured, earlier, rules)
    worker.hand_out(process_group, scaling, shares)

    count = len(plan.training)
    if count + len(plan.validation) > MOST_SAMPLES_TO_REFIT or count > plan.window:
        loader = WindowLoader(data, scaling, shares[0], plan.groups, device)
        everything, share, held = None, None, loader.read(plan.validation)
    else:
        # The closed forms of a small set need all of it.
        loader = WindowLoader(data, scaling, [np.concatenate(own_rows)], plan.groups, device)
        everything, share = loader.with_validation(plan.validation), len(own_rows[0])
        held = everything[count:]
    validation = Validation(held, scaling, decides_by_relative_l2=rules.as_version_1)
    return FitContext(layout, loader, validation, everything, share, count, budget, report, seed, process_group)


def _scaling(
    data: OperatorData,
    layout: Layout,
    scan: DataScan,
    plan: DataSplit,
    rows: np.ndarray,
    earlier: FittedModel | None,
    rules: ScalingRules,
) -> Scaling:
    """Measured on these training rows, with the ranges of all usable samples."""
    extents, groups = scan.extents, plan.groups
    has_other_labels = [v.categories for v in layout.description.params] != [
        v.categories for v in layout_of(data).description.params
    ]
    if len(plan.usable) < len(data) or rules.sentinels or has_other_labels:
        extents = extents_of_rows(data, Scaling(layout, rules.sentinels), plan.usable)
    if isinstance(data, StreamedData):
        data, groups, rows = data[rows], None if groups is None else groups[rows], np.arange(len(rows))
    if earlier is not None:
        return earlier.scaling.widened(data, rows, extents, rules)
    scaling = Scaling.measured(layout, data, rows, extents, rules)
    if rules.must_be_affine or rules.as_version_1 or not (entries := log_entries(scaling, data, rows, groups)):
        return scaling
    return Scaling.measured(layout, data, rows, extents, replace(rules, log_entries=entries))
