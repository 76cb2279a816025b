"""Recovering the parameters of runs that each have their own mesh, from their fields."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import least_squares

from multiop import terminal
from multiop.analysis.calibration.inverse_problem import DEVIATION, MISFIT, POOR, POORLY_DETERMINED
from multiop.data.meshes.study import meshes_for
from multiop.data.meshes.task import MeshVariable, Run
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError, argument, listing, unknown
from multiop.surrogate.meshes.evaluation import relative_l2
from multiop.surrogate.meshes.fitted import FittedMeshModel
from multiop.surrogate.meshes.surrogate import MeshSurrogate, fitted_mesh_model

# The search may leave the training range by this share of it.
BEYOND_RANGE = 0.1
DIFFERENCE_STEP = 1e-3
MOST_EVALUATIONS = 20


def calibrate_meshes(
    surrogate: MeshSurrogate, observations: Any, recover: list[str], noises: Mapping[str, float], progress: bool
) -> xr.Dataset:
    """Recover the named parameters, or else all, for each run. The others come with the observations."""
    fitted = fitted_mesh_model(surrogate)
    sought = _sought(fitted, recover)
    ranges = np.array([fitted.familiarity.ranges[f"'{param.name}'"] for param in sought])
    middles = {param.name: ends.mean() for param, ends in zip(sought, ranges, strict=True)}
    runs = meshes_for(fitted.encoding.task, observations, params=middles, with_outputs=True)
    found = []
    with terminal.progress("Calibrating", shown=progress) as report:
        for number in range(len(runs)):
            report(number / len(runs), f"{number:,} of {len(runs):,} runs")
            found.append(_recovered(fitted, runs.run(number), sought, ranges, noises))
    values, deviations, misfits = map(np.array, zip(*found, strict=True))
    # A uniform prior over the range has this standard deviation.
    is_poor = deviations > POORLY_DETERMINED * np.ptp(ranges, axis=1) / 12**0.5
    columns = {MISFIT: misfits}
    for place, param in enumerate(sought):
        columns |= {param.name: values[:, place], param.name + DEVIATION: deviations[:, place]}
        columns[param.name + POOR] = is_poor[:, place]
    return xr.Dataset(
        {name: (SAMPLE, column) for name, column in columns.items()}, coords={"run": (SAMPLE, runs.names)}
    )


def _sought(fitted: FittedMeshModel, recover: list[str]) -> list[MeshVariable]:
    params = {param.name: param for param in fitted.encoding.task.with_role("param")}
    for name in set(recover) - set(params):
        raise unknown("parameter", name, params, " in the model")
    if not params:
        raise MultiopError(f"The model has no parameters to recover. Train it with {argument('params')}.")
    sought = [params[name] for name in recover or params]
    if others := [p.name for p in sought if p.categories or p.components > 1 or p.location != "run"]:
        raise MultiopError(
            f"On meshes, only single numbers can be recovered, which rules out {listing(others)}. Name the parameters "
            f"with {argument('recover')}."
        )
    return sought


def _recovered(
    fitted: FittedMeshModel, run: Run, sought: list[MeshVariable], ranges: np.ndarray, noises: Mapping[str, float]
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the parameters, their standard deviations and the relative misfit."""
    outputs = [output.name for output in fitted.encoding.task.with_role("output")]
    design = fitted.encoding.design(run)
    lowest, widths = ranges[:, 0], np.ptp(ranges, axis=1)

    def predicted(shares: np.ndarray) -> dict[str, np.ndarray]:
        pairs = zip(sought, lowest + shares * widths, strict=True)
        values = run.values | {param.name: np.full((1, 1, 1), value) for param, value in pairs}
        return fitted.predict(fitted.encoding.design(replace(run, values=values), design.shape)).values

    # The surrogate's error is smooth, so a field's many points count as one observation of it.
    sizes = {}
    for name in outputs:
        own_error = fitted.training.errors[name][fitted.training.chosen[name]] or 0.0
        sizes[name] = np.hypot(own_error * np.linalg.norm(run.values[name]), noises.get(name, 0.0)) or 1.0

    def misfits(shares: np.ndarray) -> np.ndarray:
        values = predicted(shares - 1)
        return np.concatenate([(values[name] - run.values[name]).ravel() / sizes[name] for name in outputs])

    # The shares are shifted by 1, since SciPy's difference step is relative.
    start, bounds = np.full(len(sought), 1.5), (1 - BEYOND_RANGE, 2 + BEYOND_RANGE)
    best = least_squares(misfits, start, bounds=bounds, diff_step=DIFFERENCE_STEP, max_nfev=MOST_EVALUATIONS, xtol=1e-4)
    prior_precision = 12 * np.eye(len(sought))
    deviations = np.sqrt(np.linalg.inv(best.jac.T @ best.jac + prior_precision).diagonal()) * widths
    values = predicted(best.x - 1)
    misfit = float(np.mean([relative_l2(values[name], run.values[name]) for name in outputs]))
    return lowest + (best.x - 1) * widths, deviations, misfit
