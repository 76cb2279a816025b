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
    Unknown,
)
from multiop.data.align.observations import Observations, by_sample, observations_in
from multiop.data.contents import Array, Contents
from multiop.data.schema.description import SAMPLE, Variable
from multiop.data.schema.roles import Names
from multiop.errors import MultiopError, listing, unknown, warn
from multiop.surrogate.inference.labels import tagged, tags_of
from multiop.surrogate.inference.predictor import Predictor
from multiop.surrogate.surrogate import Data, Surrogate
from multiop.surrogate.uncertainty.ood import OODReport

MOST_LABELS = 256
ONE_DEVIATION = 0.68
VALUES_PER_PART = 8_000_000


def calibrate(
    surrogate: Surrogate,
    observations: Data,
    *,
    recover: Names = (),
    noise: float | Mapping[str, float] | None = None,
    device: str = "cpu",
    progress: bool = False,
) -> xr.Dataset:
    """For each sample, the parameters that `observations` lacks, or those named in `recover`.

    The observations hold the inputs, the other parameters and any of the outputs, at any points, with NaN
    where there is none. `noise` is their standard deviation, or a dict of it by output, and is otherwise
    estimated from the misfit. The result has each parameter with its `NAME_std` and `NAME_poorly_determined`,
    and the relative `misfit`.
    """
    noises, intervals = _noises(surrogate, noise), surrogate._parts.intervals
    contents = by_sample(surrogate._layout, surrogate._contents(observations, with_outputs=True))
    sought = _sought(surrogate, contents, [recover] if isinstance(recover, str) else list(recover))
    unknowns = [Unknown.of(variable, surrogate._parts.ood_detector) for variable in sought if not variable.categories]
    labels = {variable.name: variable.categories for variable in sought if variable.categories}
    if math.prod(map(len, labels.values())) > MOST_LABELS:
        raise MultiopError(f"{listing(labels)} have over {MOST_LABELS} combinations of labels to try. Supply some.")
    until = surrogate._later_time(contents)
    predictor = surrogate._predictor(device, until=until)
    banded = (
        Predictor(surrogate._model, surrogate._scaling, device, (intervals, ONE_DEVIATION))
        if intervals and until is None
        else None
    )
    measured = observations_in(predictor.layout, contents.adding(_stand_ins(unknowns, labels)))
    problem = InverseProblem(
        predictor, banded, surrogate._parts.training.validation_error or 0.0, measured, unknowns, noises
    )

    count, parts, size = len(measured), [], sum(unknown.size for unknown in unknowns)
    step = int(np.clip(VALUES_PER_PART // ((size + 2) * sum(v[0].size for v in measured.outputs.values())), 1, 256))
    with terminal.progress("Calibrating", shown=progress) as report:
        for start in range(0, count, step):
            done = min(start + step, count)
            parts.append(replace(problem, measured=measured[start:done]).solved(labels))
            report(done / count, f"{done:,} of {count:,} samples")
    found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    _warn_of_doubts(surrogate, measured, sought, found)
    tags = {name: tag for name, tag in tags_of(contents).items() if name not in found}
    return tagged(_labelled(surrogate, sought, found), tags)


def _sought(surrogate: Surrogate, contents: Contents, named: list[str]) -> list[Variable]:
    params = {param.name: param for param in surrogate._layout.description.params}
    for name in set(named) - set(params):
        raise unknown("parameter", name, params, " in the model")
    if not params:
        raise MultiopError("The model has no parameters to recover. Train it with --param.")
    sought = [param for name, param in params.items() if name in named or name not in contents.arrays]
    if not sought:
        raise MultiopError(
            f"{contents.origin} has every parameter, so there is none to recover. To recover one all the same, pass "
            f"--recover {next(iter(params))}."
        )
    if taken := {MISFIT, *(name + end for name in params for end in (DEVIATION, POOR))} & set(params):
        raise MultiopError(f"A result would be named {listing(taken)}, as a parameter is. Rename that parameter.")
    return sought


def _noises(surrogate: Surrogate, noise: float | Mapping[str, float] | None) -> dict[str, float]:
    names = [output.name for output in surrogate._layout.description.outputs]
    noises = dict(noise) if isinstance(noise, Mapping) else {} if noise is None else dict.fromkeys(names, noise)
    for name, value in noises.items():
        if name not in names:
            raise unknown("output", name, names, " for --noise")
        if not (isinstance(value, float | int | np.number) and 0 <= value < math.inf):
            raise MultiopError(f"--noise is a standard deviation, 0 or above, but is {value!r}.")
    return noises


def _stand_ins(unknowns: list[Unknown], labels: Mapping[str, Sequence[str]]) -> dict[str, Array]:
    """For what is sought, so that the observations can be read as any other data."""
    arrays = {u.variable.name: Array.of(u.values(np.zeros((1, u.size)))[0], u.variable.dims) for u in unknowns}
    return arrays | {name: Array.of(np.array(categories[0]), ()) for name, categories in labels.items()}


def _warn_of_doubts(
    surrogate: Surrogate, measured: Observations, sought: list[Variable], found: dict[str, np.ndarray]
) -> None:
    count, ood_detector = len(measured), surrogate._parts.ood_detector
    for variable in sought:
        flags = found[variable.name + POOR].reshape(count, -1)
        is_function = not variable.categories and ood_detector.is_function(variable)
        for entry, poor in enumerate([flags.mean(axis=1) > 0.5] if is_function else flags.T):
            subject = (
                f"Entry {entry} of '{variable.name}'" if variable.size > 1 and not is_function else f"'{variable.name}'"
            )
            if poor.any():
                warn(
                    f"{subject} is poorly determined in {poor.sum():,} of {count:,} samples, such as sample "
                    f"{poor.argmax()}: the observations say little more than the training data did."
                )
    troubles = (
        (np.isnan(found[MISFIT]), "are observed only where the model has no values, so nothing is known of them."),
        (found[HAS_TOO_FEW], "have too few observations to estimate the noise, so they count as exact. Pass --noise."),
        (
            found[IS_UNEXPLAINED],
            "have a misfit far above --noise: no parameters explain them. The misfit is used instead.",
        ),
    )
    for flags, trouble in troubles:
        if flags.any():
            warn(f"{flags.sum():,} of {count:,} samples, such as sample {flags.argmax()}, {trouble}")
    ood_report = OODReport(ood_detector)
    ood_report.add(measured.given | {variable.name: found[variable.name] for variable in sought})
    ood_report.reported()


def _labelled(surrogate: Surrogate, sought: list[Variable], found: dict[str, np.ndarray]) -> xr.Dataset:
    layout, variables = surrogate._layout, {}
    for variable in sought:
        for suffix in [suffix for suffix in ("", DEVIATION, POOR) if variable.name + suffix in found]:
            units = {"units": variable.units} if variable.units and suffix != POOR else {}
            variables[variable.name + suffix] = (SAMPLE, *variable.dims), found[variable.name + suffix], units
    dims = {dim for variable in sought for dim in variable.dims}
    coords = {dim: layout.coordinates[dim] for dim in dims & set(layout.description.gridded)}
    coords |= {dim: np.array(layout.description.labels[dim]) for dim in dims & set(layout.description.labels)}
    return xr.Dataset(variables | {MISFIT: (SAMPLE, found[MISFIT])}, coords)
