"""From data to a workshop: the split, the scaling, and each process's share."""

from dataclasses import dataclass

import numpy as np
import torch

from multiop.data.description import Description
from multiop.data.layout import Layout
from multiop.data.operator_data import OperatorData, layout_of, operators_of
from multiop.data.streamed_data import BYTES_PER_PART, StreamedData
from multiop.errors import MultiopError, warn
from multiop.surrogate.scaling import Scaling
from multiop.surrogate.surrogate_file import Parts
from multiop.terminal import Report
from multiop.training import following, split
from multiop.training.budget import Budget
from multiop.training.supply import Supply, windows_of
from multiop.training.survey import Survey, owners_of
from multiop.training.team import Team
from multiop.training.validation import Validation
from multiop.training.workshop import Workshop

FEWEST_SAMPLES = 3
MOST_SAMPLES_TO_REFIT = 4096
# However little memory is allowed.
SMALLEST_WINDOW = 32


@dataclass(frozen=True)
class Plan:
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
        survey: Survey,
        holdout: float | None,
        seed: int,
        gigabytes: float,
        earlier: Parts | None,
    ) -> "Plan":
        groups = _groups(layout_of(data).description, survey.keys)
        random, rows = np.random.default_rng(seed), np.arange(len(data))
        held_out = rows[:0]
        if holdout is not None:
            rows, held_out = split.set_aside(rows, max(1, round(holdout * len(rows))), groups, random)
        if len(rows) < FEWEST_SAMPLES or (groups is not None and len(np.unique(groups[rows])) < 2):
            raise MultiopError(
                f"Training needs at least {FEWEST_SAMPLES} samples, and two groups if it has any, but has "
                f"{len(rows)} samples. If the samples are on another axis, name it, as in --output NAME:x,sample."
            )
        room = max(SMALLEST_WINDOW, int(1e9 * gigabytes / data._bytes_per_sample))
        is_whole = not isinstance(data, StreamedData) or room >= len(rows)
        fresh = rows if earlier is None else _unseen(rows, np.isin(survey.marks, earlier.seen), groups)
        count = min(split.validation_count(len(rows) if is_whole else room), max(1, len(fresh) // 2))
        training, validation = split.set_aside(fresh, count, groups, random)
        if len(fresh) < len(rows):
            training = random.permutation(np.setdiff1d(rows, validation))
        if is_whole:
            return cls(training, validation, held_out, groups, len(rows))
        # A whole group may be far larger than what validation needs.
        validation = validation[: 2 * count]
        return cls(training, validation, held_out, groups, room - len(validation))


def _unseen(rows: np.ndarray, is_seen: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """The rows that can validate a model which has learned from some already."""
    keys = rows if groups is None else groups[rows]
    is_new = ~np.isin(keys, keys[is_seen[rows]])
    if len(np.unique(keys[is_new])) >= FEWEST_SAMPLES:
        return rows[is_new]
    warn("The model to start from has seen nearly all of this data, so the validation error and intervals flatter it.")
    return rows


def _groups(description: Description, keys: np.ndarray) -> np.ndarray | None:
    """What stays together: the user's groups, or whole operators if enough are left to learn α from."""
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
    survey: Survey,
    plan: Plan,
    earlier: Parts | None,
    team: Team,
    device: torch.device,
    budget: Budget,
    report: Report,
    seed: int,
) -> Workshop:
    owners = owners_of(data, team.size)[plan.training]
    own_rows = [plan.training[owners == rank] for rank in range(team.size)]
    if not all(map(len, own_rows)):
        raise MultiopError(f"{len(plan.training)} training samples are too few for {team.size} processes. Use fewer.")
    shares = [windows_of(rows, plan.window, data._bytes_per_sample, seed) for rows in own_rows]
    if earlier is not None:
        scaling = earlier.scaling.widened(survey.extents)
    elif isinstance(data, StreamedData):
        some = data[shares[0][0][: max(SMALLEST_WINDOW, BYTES_PER_PART // data._bytes_per_sample)]]
        scaling = Scaling.measured(layout, some, np.arange(len(some)), survey.extents)
    else:
        scaling = Scaling.measured(layout, data, plan.training, survey.extents)
    following.hand_out(team, scaling, shares)

    count = len(plan.training)
    if count + len(plan.validation) > MOST_SAMPLES_TO_REFIT or count > plan.window:
        supply = Supply(data, scaling, shares[0], plan.groups, device)
        everything, share, held = None, None, supply.read(plan.validation)
    else:
        # The closed forms of a small set need all of it.
        supply = Supply(data, scaling, [np.concatenate(own_rows)], plan.groups, device)
        everything, share = supply.with_validation(plan.validation), len(own_rows[0])
        held = everything[count:]
    return Workshop(layout, supply, Validation(held, scaling), everything, share, count, budget, report, seed, team)
