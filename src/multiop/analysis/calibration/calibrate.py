"""`calibrate`: the parameters that best explain observed outputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from multiop import terminal
from multiop.analysis.calibration.inverse_problem import (
    DEVIATION,
    HAS_TOO_FEW,
    IS_UNEXPLAINED,
    MISFIT,
    POOR,
    InverseProblem,
    Results,
    Unknown,
)
from multiop.analysis.calibration.meshes import calibrate_meshes
from multiop.data.align.observations import Observations, by_sample, observations_in
from multiop.data.contents import Array, Contents
from multiop.data.schema.description import SAMPLE, Variable
from multiop.data.schema.roles import Names
from multiop.errors import MultiopError, argument, listing, unknown, warn
from multiop.surrogate.fitted import Data, FittedModel
from multiop.surrogate.inference.labels import tagged, tags_of
from multiop.surrogate.inference.predictor import Predictor
from multiop.surrogate.meshes.surrogate import MeshSurrogate
from multiop.surrogate.surrogate import Surrogate, fitted_model
from multiop.surrogate.uncertainty.ood import OODReport

MOST_LABELS = 256
# An interval of this coverage reaches about one standard deviation to each side.
ONE_DEVIATION = 0.68
VALUES_PER_PART = 8_000_000
MOST_SAMPLES_PER_PART = 256


def calibrate(
    surrogate: Surrogate,
    observations: Data,
    *,
    recover: Names = (),
    noise: float | Mapping[str, float] | None = None,
    device: str = "cpu",
    progress: bool = False,
) -> xr.Dataset:
    """Recover, for each sample, the parameters that best explain its observed outputs.

    Args:
        surrogate: A model with parameters, from `fit` or `load`.
        observations: Arrays or files with the inputs, the parameters that are known, and any of the outputs. The
            outputs may be at any points, with NaN where there is no observation.
        recover: Parameters to recover although `observations` has them. Those that it lacks are always recovered.
        noise: The standard deviation of the observations, or a dict of it by output. By default it is estimated from
            the misfit.
        device: Where to run the model, such as `cpu` or `cuda`.
        progress: Whether to show a progress bar.

    Returns:
        Each recovered parameter with its `NAME_std` and `NAME_poorly_determined`, and the relative `misfit`.
    """
    named = [recover] if isinstance(recover, str) else list(recover)
    outputs = [variable["name"] for variable in surrogate.describe()["variables"] if variable["role"] == "output"]
    noises = _noise_by_output(outputs, noise)
    if isinstance(surrogate, MeshSurrogate):
        return calibrate_meshes(surrogate, observations, named, noises, progress)
    fitted = fitted_model(surrogate)
    contents = by_sample(fitted.layout, fitted.read_contents(observations, with_outputs=True))
    sought = _parameters_to_recover(fitted, contents, named)
    unknowns = [Unknown.of(variable, fitted.ood_detector) for variable in sought if not variable.categories]
    labels = {variable.name: variable.categories for variable in sought if variable.categories}
    if math.prod(map(len, labels.values())) > MOST_LABELS:
        raise MultiopError(f"{listing(labels)} have over {MOST_LABELS} combinations of labels to try. Supply some.")

    until = fitted.later_time(contents)
    predictor = fitted.predictor(device, until=until)
    interval_predictor = None
    if fitted.intervals and until is None:
        interval_predictor = Predictor(fitted.model, fitted.scaling, device, (fitted.intervals, ONE_DEVIATION))
    measured = observations_in(predictor.layout, contents.adding(_placeholders(unknowns, labels)))
    validation_error = fitted.training.validation_error or 0.0
    problem = InverseProblem(predictor, interval_predictor, validation_error, measured, unknowns, noises)

    found = _solve_in_parts(problem, labels, progress)
    _warn_if_unreliable(fitted, measured, sought, found)
    tags = {name: tag for name, tag in tags_of(contents).items() if name not in found}
    return tagged(_as_dataset(fitted, sought, found), tags)


def _solve_in_parts(problem: InverseProblem, labels: Mapping[str, Sequence[str]], progress: bool) -> Results:
    """Solve for as many samples at a time as keeps their Jacobians small."""
    count = len(problem.measured)
    unknown_count = sum(unknown.size for unknown in problem.unknowns)
    observation_count = sum(values[0].size for values in problem.measured.outputs.values())
    step = int(np.clip(VALUES_PER_PART // ((unknown_count + 2) * observation_count), 1, MOST_SAMPLES_PER_PART))
    parts = []
    with terminal.progress("Calibrating", shown=progress) as report:
        for start in range(0, count, step):
            done = min(start + step, count)
            parts.append(replace(problem, measured=problem.measured[start:done]).solve(labels))
            report(done / count, f"{done:,} of {count:,} samples")
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _parameters_to_recover(fitted: FittedModel, contents: Contents, named: list[str]) -> list[Variable]:
    params = {param.name: param for param in fitted.layout.description.params}
    for name in set(named) - set(params):
        raise unknown("parameter", name, params, " in the model")
    if not params:
        raise MultiopError(f"The model has no parameters to recover. Train it with {argument('params')}.")
    sought = [param for name, param in params.items() if name in named or name not in contents.arrays]
    if not sought:
        raise MultiopError(
            f"{contents.origin} has every parameter, so there is none to recover. To recover one all the same, pass "
            f"{argument('recover', next(iter(params)))}."
        )
    if taken := {MISFIT, *(name + end for name in params for end in (DEVIATION, POOR))} & set(params):
        raise MultiopError(f"A result would be named {listing(taken)}, as a parameter is. Rename that parameter.")
    return sought


def _noise_by_output(names: list[str], noise: float | Mapping[str, float] | None) -> dict[str, float]:
    if noise is None:
        return {}
    noises = dict(noise) if isinstance(noise, Mapping) else dict.fromkeys(names, noise)
    for name, value in noises.items():
        if name not in names:
            raise unknown("output", name, names, f" for {argument('noise')}")
        if not (isinstance(value, float | int | np.number) and 0 <= value < math.inf):
            raise MultiopError(f"{argument('noise')} is a standard deviation, 0 or above, but is {value!r}.")
    return noises


def _placeholders(unknowns: list[Unknown], labels: Mapping[str, Sequence[str]]) -> dict[str, Array]:
    """Give each sought parameter some value, so that the observations can be read as any other data."""
    arrays = {u.variable.name: Array.of(u.values(np.zeros((1, u.size)))[0], u.variable.dims) for u in unknowns}
    return arrays | {name: Array.of(np.array(categories[0]), ()) for name, categories in labels.items()}


def _warn_if_unreliable(fitted: FittedModel, measured: Observations, sought: list[Variable], found: Results) -> None:
    count = len(measured)
    for variable in sought:
        flags = found[variable.name + POOR].reshape(count, -1)
        if not variable.categories and fitted.ood_detector.is_function(variable):
            flags_by_subject = {f"'{variable.name}'": flags.mean(axis=1) > 0.5}
        elif variable.size > 1:
            flags_by_subject = {f"Entry {entry} of '{variable.name}'": poor for entry, poor in enumerate(flags.T)}
        else:
            flags_by_subject = {f"'{variable.name}'": flags[:, 0]}
        for subject, poor in flags_by_subject.items():
            if poor.any():
                warn(
                    f"{subject} is poorly determined in {poor.sum():,} of {count:,} samples, such as sample "
                    f"{poor.argmax()}: the observations say little more than the training data did."
                )
    noise = argument("noise")
    troubles = (
        (np.isnan(found[MISFIT]), "are observed only where the model has no values, so nothing is known of them."),
        (found[HAS_TOO_FEW], f"have too few observations to estimate the noise, so they count as exact. Pass {noise}."),
        (
            found[IS_UNEXPLAINED],
            f"have a misfit far above {noise}: no parameters explain them. The misfit is used instead.",
        ),
    )
    for flags, trouble in troubles:
        if flags.any():
            warn(f"{flags.sum():,} of {count:,} samples, such as sample {flags.argmax()}, {trouble}")
    ood_report = OODReport(fitted.ood_detector)
    ood_report.add(measured.given | {variable.name: found[variable.name] for variable in sought})
    ood_report.reported()


def _as_dataset(fitted: FittedModel, sought: list[Variable], found: Results) -> xr.Dataset:
    """Label the results with the dimensions, coordinates and units of the parameters."""
    layout = fitted.layout
    variables = {}
    for variable in sought:
        for suffix in [suffix for suffix in ("", DEVIATION, POOR) if variable.name + suffix in found]:
            units = {"units": variable.units} if variable.units and suffix != POOR else {}
            variables[variable.name + suffix] = (SAMPLE, *variable.dims), found[variable.name + suffix], units
    dims = {dim for variable in sought for dim in variable.dims}
    coords = {dim: layout.coordinates[dim] for dim in dims & set(layout.description.gridded)}
    coords |= {dim: np.array(layout.description.labels[dim]) for dim in dims & set(layout.description.labels)}
    return xr.Dataset(variables | {MISFIT: (SAMPLE, found[MISFIT])}, coords)
