"""Finding the planes in which a study is symmetric, so that each run can teach its mirror image too.

A small network is trained briefly on the runs as they are. If it then predicts the mirror images of other runs about
as well as those runs themselves, the mirror images are sound data.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from multiop.models.meshes.network import MeshMNO, NetworkOptions
from multiop.surrogate.meshes.fields import MIRROR_MARKS, FieldModel
from multiop.training.distributed.group import ProcessGroup
from multiop.training.meshes.loop import RECIPE, NetworkTraining
from multiop.training.meshes.rows import Mirror, TrainingRows
from multiop.training.meshes.sampling import SampledRun
from multiop.training.objective import seeded
from multiop.training.optim.schedules import rate_factor

PILOT = NetworkOptions(width=32, depth=2, members=1)
PILOT_STEPS, PILOT_BATCH = 300, 256
TRAINING_POINTS, CHECKED_POINTS = 30_000, 3000
CHECKED_SHARE, MOST_CHECKED_RUNS = 0.25, 24
# The mirror images may be predicted this many times as badly as the runs. A true symmetry gives about 1, and a false
# one 4 or more. One that is only nearly true does no harm, since the network is told which rows are mirrored.
MOST_ERROR_RATIO = 2.0
# A parameter can change its sign only if the middle of its range is within this share of the range from zero.
OFF_CENTRE, MOST_TRIED_PARAMS = 0.15, 12


def find_mirrors(model: FieldModel, runs: Sequence[SampledRun], signs: Sequence[tuple[Tensor, Tensor]]) -> list[Mirror]:
    """Return the mirrors that the runs bear out. `signs` has those of the two kinds of features, for each axis."""
    is_checked = np.random.default_rng(0).permutation(len(runs)) < CHECKED_SHARE * len(runs)
    checked = [run for run, held in zip(runs, is_checked, strict=True) if held]
    checked = _thinned(checked[:MOST_CHECKED_RUNS], CHECKED_POINTS)
    others = _thinned([run for run, held in zip(runs, is_checked, strict=True) if not held], TRAINING_POINTS)
    pilot = _trained_pilot(model, others)
    params = np.stack([run.params for run in runs])
    can_flip = np.flatnonzero(np.abs(params.min(axis=0) + params.max(axis=0)) < 2 * OFF_CENTRE * np.ptp(params, axis=0))
    own_errors = _errors(pilot, _squared_errors(pilot, TrainingRows.of(pilot, checked)))

    mirrors = []
    for axis, (direct, moments) in enumerate(signs):
        unchanged = {"params": (1.0,) * params.shape[1], "channels": (1.0,) * len(model.output_centre)}
        mirror = Mirror(axis=axis, direct=tuple(direct.tolist()), moments=tuple(moments.tolist()), **unchanged)
        mirror, errors = _with_best_channels(pilot, checked, mirror)
        for column in can_flip[:MOST_TRIED_PARAMS]:
            flipped = tuple(-sign if number == column else sign for number, sign in enumerate(mirror.params))
            trial = _with_best_channels(pilot, checked, mirror.model_copy(update={"params": flipped}))
            if trial[1].log().mean() < errors.log().mean():
                mirror, errors = trial
        if (errors <= MOST_ERROR_RATIO * own_errors).all():
            mirrors.append(mirror)
    return mirrors


def _thinned(runs: Sequence[SampledRun], points: int) -> list[SampledRun]:
    each = points // len(runs) + 1
    return [replace(run, supports=[own.first(each) for own in run.supports], between=[]) for run in runs]


def _trained_pilot(model: FieldModel, runs: Sequence[SampledRun]) -> FieldModel:
    pilot, recipe = copy.deepcopy(model).cpu(), replace(RECIPE, batch_size=PILOT_BATCH)
    rows = TrainingRows.of(pilot, runs)
    with seeded(0):
        pilot.network = MeshMNO(rows.features.shape[1], rows.targets.shape[1], PILOT)
        training = NetworkTraining(pilot, rows, [np.zeros(0, dtype=int)], recipe, ProcessGroup())
        for step in range(PILOT_STEPS):
            training.step(recipe.learning_rate * rate_factor(recipe, step, step / PILOT_STEPS))
    return pilot


def _squared_errors(pilot: FieldModel, rows: TrainingRows) -> Tensor:
    """Return each channel's sum of squared errors."""
    # The pilot has never seen the mark of a mirrored row.
    rows.features[:, -MIRROR_MARKS:] = 0
    errors = pilot.network.by_member(rows.features)[0] - rows.targets
    sizes = torch.tensor([channels.stop - channels.start for channels in pilot.channels.values()])
    return (errors * rows.weights.repeat_interleave(sizes, dim=1)).square().sum(dim=0)


def _errors(pilot: FieldModel, squares: Tensor) -> Tensor:
    return torch.stack([squares[channels].sum() for channels in pilot.channels.values()]).sqrt()


def _with_best_channels(pilot: FieldModel, runs: Sequence[SampledRun], mirror: Mirror) -> tuple[Mirror, Tensor]:
    """Give each channel the sign that suits it, and return the mirror with each output's error."""
    opposite = mirror.model_copy(update={"channels": tuple(-sign for sign in mirror.channels)})
    kept, negated = (_squared_errors(pilot, TrainingRows.mirrored(pilot, runs, one)) for one in (mirror, opposite))
    signs = torch.tensor(mirror.channels) * torch.where(negated < kept, -1, 1)
    return mirror.model_copy(update={"channels": tuple(signs.tolist())}), _errors(pilot, kept.minimum(negated))
