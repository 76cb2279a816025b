"""Learning the speckle from what the trained network leaves over, for the outputs where left-out runs confirm it."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from multiop.models.meshes.speckle import Speckle
from multiop.surrogate.meshes.fields import FieldModel
from multiop.terminal import Report
from multiop.training.budget import Budget
from multiop.training.meshes.loop import STEPS_PER_REPORT
from multiop.training.meshes.sampling import SampledPoints, SampledRun
from multiop.training.objective import seeded
from multiop.training.optim.schedules import WARM_UP_STEPS
from multiop.training.optim.soap import Soap

# Its share of a budget in time, and its steps as a share of a budget in steps.
SPECKLE_SHARE = 0.1
# In a second it learns from about so many nodes, and more would only take time to prepare.
NODES_PER_SECOND, MOST_NODES = 35_000, 240_000
BATCH, RATE, STEPS_PER_BASIS = 1024, 1e-2, 30
# A node's chance of being in a batch is this floor, plus its error as a multiple of the mean one.
LEAST_CHANCE = 0.3
# An output is corrected if that leaves this share of its error. More is left where a finer mesh should change nothing.
CLEAR_GAIN = 0.93


def has_stencils(runs: list[SampledRun]) -> bool:
    """Say whether any output lies on the nodes of a mesh that has cells."""
    return any(points.stencils is not None for points in runs[0].supports)


def train_speckle(
    model: FieldModel, runs: list[SampledRun], budget: Budget, until: float, seed: int, report: Report
) -> None:
    """Train until the share `until` of a budget in time is spent. A model that has a speckle trains it further."""
    nodes = min(MOST_NODES, NODES_PER_SECOND * SPECKLE_SHARE * budget.seconds) if budget.seconds else MOST_NODES
    parts = [_left_over(model, run, int(nodes / len(runs)) + 1) for run in runs]
    rows, stencils, errors, is_output = (torch.cat(of_runs) for of_runs in zip(*parts, strict=True))
    sizes = errors.norm(dim=1)
    if not sizes.any():
        return
    chances = LEAST_CHANCE + sizes / sizes.mean()
    cumulative = chances.double().cumsum(dim=0)
    with seeded(seed):
        speckle = model.speckle or model.add_speckle(stencils)
        speckle.scales = is_output[0] * (speckle.scales.max() or errors.square().mean().sqrt())
        optimiser = Soap(speckle.parameters(), steps_per_basis=STEPS_PER_BASIS)
        for step, progress in enumerate(_progress(budget, until), start=1):
            if budget.interrupted:
                return
            if step % STEPS_PER_REPORT == 1:
                report(budget.spent, f"the meshes' speckle, step {step:,}")
            drawn = torch.searchsorted(cumulative, torch.rand(BATCH).to(cumulative) * cumulative[-1])
            misses = (speckle(rows[drawn], stencils[drawn]) - errors[drawn]) / sizes.mean()
            (misses.square().sum(dim=1) / chances[drawn]).mean().backward()
            optimiser.step(RATE * min(1, step / WARM_UP_STEPS) * (1 - progress))


def _progress(budget: Budget, until: float) -> Iterator[float]:
    """Give the share of the training that is done before each step."""
    if budget.steps:
        yield from np.linspace(0, 1, round(SPECKLE_SHARE * budget.steps), endpoint=False).tolist()
        return
    began_at = budget.spent
    while (spent := budget.spent) < until:
        yield (spent - began_at) / (until - began_at)


def _nodes_of(run: SampledRun) -> SampledPoints:
    return next(points for points in run.supports if points.stencils is not None)


def _left_over(model: FieldModel, run: SampledRun, count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return some nodes' rows and stencils, the network's errors there, and (1, channel) marks of those on nodes."""
    nodes = _nodes_of(run).first(count)
    assert nodes.stencils is not None
    rows, centres = model.rows(nodes.direct, nodes.moments, run.params), model.centres(run.params)
    predicted = model.network.by_member(rows).mean(dim=0)
    errors, is_output = torch.zeros_like(predicted), torch.zeros_like(predicted[:1])
    for name, values in nodes.values.items():
        channels = model.channels[name]
        errors[:, channels] = model.scaled(name, values, centres) - predicted[:, channels]
        is_output[:, channels] = 1
    return rows, nodes.stencils.to(rows.device), errors, is_output


@torch.no_grad()
def keep_confirmed_speckle(model: FieldModel, left_out: list[SampledRun]) -> None:
    """Correct only the outputs whose error on these runs falls, and falls because of each node's own stencil."""
    speckle: Speckle | None = model.speckle
    if speckle is None:
        return
    parts = [_left_over(model, run, MOST_NODES // 8 // len(left_out) + 1) for run in left_out]
    rows, stencils, errors, _ = (torch.cat(of_runs) for of_runs in zip(*parts, strict=True))
    # A neighbour in the list lies anywhere in the mesh. With its stencil, the network is only a second opinion.
    of_others = torch.cat([stencils[:, :-1].roll(1, dims=0), stencils[:, -1:]], dim=1)
    corrected, without_stencils = errors - speckle(rows, stencils), errors - speckle(rows, of_others)
    for channels in model.channels.values():
        rival = min(errors[:, channels].norm(), without_stencils[:, channels].norm())
        if not corrected[:, channels].norm() < CLEAR_GAIN * rival:
            speckle.scales[channels] = 0
    if not speckle.scales.any():
        model.remove_speckle()
