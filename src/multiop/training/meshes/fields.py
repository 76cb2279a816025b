"""Building `mesh-mno` for some runs, and judging it on those that its members left out."""

import copy

import numpy as np
import torch

from multiop.data.meshes.task import MeshTask
from multiop.models.meshes.network import NetworkOptions
from multiop.surrogate.meshes.design import channels_of_fields
from multiop.surrogate.meshes.fields import FieldModel, FieldSizes
from multiop.surrogate.meshes.levels import RunLevels
from multiop.training.meshes.sampling import SampledRun

# Each member of the average leaves out this share of the runs.
LEFT_OUT_SHARE = 0.08
MOST_LEFT_OUT = 40
ROWS_FOR_WHITENING, POINTS_FOR_INTERVALS = 40_000, 20_000
ROUNDING = 1e-7
# An output's level gets a regression of its own if it varies this many times as much as the values within a run.
DOMINANT_LEVEL = 2.0
MOST_RUNS_FOR_LEVELS = 1000


def new_field_model(task: MeshTask, runs: list[SampledRun], options: NetworkOptions) -> FieldModel:
    """Make an untrained model with the statistics of these runs."""
    supports = [points for run in runs for points in run.supports]
    each = max(1, ROWS_FOR_WHITENING // len(supports))
    measured = [points.first(each) for points in supports]
    measured += [points.first(each // 4 + 1) for run in runs for points in run.between]
    direct = torch.cat([points.direct for points in measured])
    moments = torch.cat([points.moments for points in measured])
    params = np.stack([run.params for run in runs])
    values = {name: [run.points_of(name).values[name] for run in runs] for name in channels_of_fields(task)}
    centres = np.hstack([np.concatenate(of_runs).mean(axis=0) for of_runs in values.values()])
    levels = np.hstack([_dominant_levels(of_runs) for of_runs in values.values()])
    has_levels = levels.any() and params.size and len(runs) <= MOST_RUNS_FOR_LEVELS
    counts = {"direct": direct.shape[1], "moments": moments.shape[1], "params": params.shape[1]}
    model = FieldModel(task, FieldSizes(**counts, level_runs=len(runs) if has_levels else 0, options=options))
    model.whitening.measure(direct, moments)

    centre, deviation = params.mean(axis=0), params.std(axis=0)
    varies = deviation > ROUNDING * np.abs(centre)
    model.param_centre.copy_(torch.from_numpy(centre))
    model.param_factor.copy_(torch.from_numpy(varies / np.where(varies, deviation, 1)))
    model.output_centre.copy_(torch.from_numpy(centres))
    if has_levels:
        model.levels.fit(model.standard_params(params).numpy(), levels)
    of_each = np.stack([model.centres(run.params) for run in runs])
    for name, channels in model.channels.items():
        deviations = np.concatenate([own - at for own, at in zip(values[name], of_each[:, channels], strict=True)])
        # The components of a vector or a tensor, and its times, share one scale.
        model.output_scale[channels] = float(np.sqrt(np.square(deviations).mean())) or 1.0
    return model


def continued_model(earlier: FieldModel, runs: list[SampledRun]) -> FieldModel:
    """Copy a model to train further. Any regression of its levels learns from these runs and the earlier ones."""
    model, levels = copy.deepcopy(earlier), earlier.levels
    if earlier.sizes.level_runs:
        means = [np.concatenate([run.points_of(n).values[n].mean(axis=0) for n in model.channels]) for run in runs]
        new = (np.stack(means) - earlier.output_centre.numpy()) * levels.weights.any(dim=0).numpy()
        params = torch.cat([model.standard_params(np.stack([run.params for run in runs])), levels.anchors])
        model.sizes = model.sizes.model_copy(update={"level_runs": len(params)})
        model.levels = RunLevels(len(params), params.shape[1], new.shape[1])
        model.levels.fit(params.numpy(), np.vstack([new, *map(levels.at, levels.anchors)]))
    return model


def _dominant_levels(values: list[np.ndarray]) -> np.ndarray:
    """Return each run's mean less that of all runs, as (run, channel), or zeros if those differ little."""
    levels = np.stack([of_run.mean(axis=0) for of_run in values]) - np.concatenate(values).mean(axis=0)
    within = np.mean([of_run.var(axis=0) for of_run in values])
    return levels * (levels.var(axis=0).mean() > DOMINANT_LEVEL**2 * within)


def left_out_runs(is_new: np.ndarray, members: int, seed: int) -> list[np.ndarray]:
    """Give each member some places in the list of runs, which no other has unless the runs are too few.

    They are those of runs that are new to an earlier model, if there are any.
    """
    places = np.flatnonzero(is_new) if is_new.any() else np.arange(len(is_new))
    each = min(max(round(LEFT_OUT_SHARE * len(places)), 1 if len(places) < 12 else 2), MOST_LEFT_OUT)
    return list(np.resize(np.random.default_rng(seed).permutation(places), (members, each)))


def left_out_predictions(model: FieldModel, run: SampledRun, place: int, member: int) -> dict[str, np.ndarray]:
    """Predict the sampled points of the run at this place in the list, with the one member that has not seen it."""
    predictions: dict[str, np.ndarray] = {}
    levels = model.levels.left_out
    centres = model.centres(run.params) if levels is None else model.output_centre.cpu().numpy() + levels[place]
    for points in run.supports:
        scaled = model.by_member(model.rows(points.direct, points.moments, run.params), points.stencils)[member]
        predictions |= {name: model.unscaled(name, scaled[:, model.channels[name]], centres) for name in points.values}
    return predictions


def calibrate_intervals(model: FieldModel, name: str, runs: list[SampledRun], predicted: list[np.ndarray]) -> None:
    """Fit an output's intervals to predictions of these runs' sampled points, made without them."""
    rows, errors, each = [], [], POINTS_FOR_INTERVALS // len(runs) + 1
    for run, values in zip(runs, predicted, strict=True):
        points, values = run.points_of(name).first(each), values[:each]
        rows.append(model.rows(points.direct, points.moments, run.params))
        errors.append(model.scaled(name, values - points.values[name], np.zeros(len(model.output_centre))))
    numbers = torch.cat([torch.full((len(own),), number, device=own.device) for number, own in enumerate(rows)])
    model.intervals.calibrate(name, torch.cat(rows), torch.cat(errors), numbers)
