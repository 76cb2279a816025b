"""Building `mesh-mno` for some runs, and judging it on those that its members left out."""

import numpy as np
import torch

from multiop.data.meshes.task import MeshTask
from multiop.models.meshes.network import NetworkOptions
from multiop.surrogate.meshes.fields import FieldModel, FieldSizes
from multiop.training.meshes.sampling import SampledRun

# Each member of the average leaves out this share of the runs.
LEFT_OUT_SHARE = 0.08
MOST_LEFT_OUT = 40
ROWS_FOR_WHITENING = 40_000
ROUNDING = 1e-7


def new_field_model(task: MeshTask, runs: list[SampledRun], options: NetworkOptions) -> FieldModel:
    """Make an untrained model with the statistics of these runs."""
    supports = [points for run in runs for points in run.supports]
    each = max(1, ROWS_FOR_WHITENING // len(supports))
    direct = torch.cat([points.direct[:each] for points in supports])
    moments = torch.cat([points.moments[:each] for points in supports])
    params = np.stack([run.params for run in runs])
    sizes = FieldSizes(direct=direct.shape[1], moments=moments.shape[1], params=params.shape[1], options=options)
    model = FieldModel(task, sizes)
    model.whitening.measure(direct, moments)

    centre, deviation = params.mean(axis=0), params.std(axis=0)
    varies = deviation > ROUNDING * np.abs(centre)
    model.param_centre.copy_(torch.from_numpy(centre))
    model.param_factor.copy_(torch.from_numpy(varies / np.where(varies, deviation, 1)))
    for name, channels in model.channels.items():
        values = np.concatenate([run.points_of(name).values[name] for run in runs])
        model.output_centre[channels] = torch.from_numpy(values.mean(axis=0))
        # The components of a vector or a tensor, and its times, share one scale.
        model.output_scale[channels] = float(np.sqrt(values.var(axis=0).mean())) or 1.0
    return model


def left_out_runs(count: int, members: int, seed: int) -> list[np.ndarray]:
    """Give each member some places in the list of runs, which no other has unless the runs are too few."""
    each = min(max(round(LEFT_OUT_SHARE * count), 1 if count < 12 else 2), MOST_LEFT_OUT)
    shuffled = np.random.default_rng(seed).permutation(count)
    return list(np.resize(shuffled, (members, each)))


def left_out_predictions(model: FieldModel, run: SampledRun, member: int) -> dict[str, np.ndarray]:
    """Predict a run's sampled points with the one member that has not seen it."""
    predictions: dict[str, np.ndarray] = {}
    for points in run.supports:
        scaled = model.network.by_member(model.rows(points.direct, points.moments, run.params))[member]
        predictions |= {name: model.unscaled(name, scaled[:, model.channels[name]]) for name in points.values}
    return predictions


def calibrate_intervals(model: FieldModel, name: str, runs: list[SampledRun], predicted: list[np.ndarray]) -> None:
    """Fit an output's intervals to predictions of these runs' sampled points, made without them."""
    rows, errors = [], []
    for run, values in zip(runs, predicted, strict=True):
        points = run.points_of(name)
        rows.append(model.rows(points.direct, points.moments, run.params))
        errors.append(model.scaled(name, values) - model.scaled(name, points.values[name]))
    model.intervals.calibrate(name, torch.cat(rows), torch.cat(errors))
