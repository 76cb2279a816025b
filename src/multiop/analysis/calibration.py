"""`calibrate`: the parameters that best explain observed outputs."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import xarray as xr

from multiop import terminal
from multiop.analysis import least_squares
from multiop.data.contents import Array, Contents
from multiop.data.description import SAMPLE, Variable
from multiop.data.observations import Observations, by_sample, observations_in
from multiop.data.roles import Names
from multiop.errors import MultiopError, listing, unknown, warn
from multiop.surrogate.evaluation import relative
from multiop.surrogate.familiarity import Doubts
from multiop.surrogate.labelling import tagged, tags_of
from multiop.surrogate.prediction import LOWER, UPPER, Predictor
from multiop.surrogate.surrogate import Data, Surrogate

MISFIT, DEVIATION, POOR = "misfit", "_std", "_poorly_determined"
# The search reaches this share of its width beyond a training range, and this many deviations along a component.
BEYOND_RANGE, FARTHEST = 0.5, 5.0
MOST_COMPONENTS, WEAKEST_COMPONENT, MOST_LABELS = 24, 0.01, 256
# The surrogate's own errors are smooth, so however many points are observed they count as about this many.
INDEPENDENT_ERRORS = 10
# Of the spread in training.
POORLY_DETERMINED = 0.5
# A label is in doubt if another explains the data within this much of twice the log-likelihood.
LIKE_COST = 4.0
VALUES_PER_PART = 8_000_000


def calibrate(
    surrogate: Surrogate,
    observations: Data,
    *,
    recover: Names = (),
    noise: float | None = None,
    device: str = "cpu",
    progress: bool = False,
) -> xr.Dataset:
    """For each sample, the parameters that `observations` lacks, or those named in `recover`.

    The observations hold the inputs, the other parameters and any of the outputs, at any points, with NaN
    where there is none. `noise` is their standard deviation, which is otherwise estimated from the misfit. The
    result has each parameter with its `NAME_std` and `NAME_poorly_determined`, and the relative `misfit`.
    """
    if noise is not None and not (isinstance(noise, float | int | np.number) and 0 <= noise < math.inf):
        raise MultiopError(f"--noise is a standard deviation, 0 or above, but is {noise!r}.")
    contents = by_sample(surrogate._layout, surrogate._contents(observations, with_outputs=True))
    sought = _sought(surrogate, contents, [recover] if isinstance(recover, str) else list(recover))
    unknowns = [_Unknown.of(surrogate, variable) for variable in sought if not variable.categories]
    labels = {variable.name: variable.categories for variable in sought if variable.categories}
    if math.prod(map(len, labels.values())) > MOST_LABELS:
        raise MultiopError(f"{listing(labels)} have over {MOST_LABELS} combinations of labels to try. Supply some.")
    measured = observations_in(surrogate._layout, contents.adding(_stand_ins(unknowns, labels)))
    problem = _Problem(surrogate._predictor(device), _banded(surrogate, device), measured, unknowns, noise)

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


@dataclass(frozen=True)
class _Unknown:
    """A parameter, or its logarithm, as mean + basis·z, where z is about standard normal in the training data."""

    variable: Variable
    mean: np.ndarray
    basis: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, surrogate: Surrogate, variable: Variable) -> "_Unknown":
        scaling, familiarity = surrogate._scaling.of[variable.name], surrogate._parts.familiarity
        centre, scale = scaling.centre.numpy(), scaling.scale.numpy()
        if familiarity.is_function(variable):
            parts = familiarity.components(variable)
            size = min(MOST_COMPONENTS, int((parts.deviations > WEAKEST_COMPONENT * parts.deviations[:1]).sum()))
            basis = (parts.modes * parts.deviations)[:, :size].numpy() * scale[:, None]
            return cls(variable, centre + scale * parts.mean.numpy(), basis, np.outer([-1, 1], [FARTHEST] * size))
        low, high = (scaling.encode(end).numpy() for end in (scaling.lowest, scaling.highest))
        varies = high > low
        bounds = np.array([low - BEYOND_RANGE * (high - low), high + BEYOND_RANGE * (high - low)])[:, varies]
        return cls(
            variable, centre * np.ones(variable.size), np.diag(scale * np.ones(variable.size))[:, varies], bounds
        )

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    def values(self, z: np.ndarray) -> np.ndarray:
        levels = (self.mean + z @ self.basis.T).reshape(len(z), *self.variable.shape)
        return np.exp(levels) if self.variable.log else levels

    def results(self, z: np.ndarray, covariances: np.ndarray) -> dict[str, np.ndarray]:
        name, values = self.variable.name, self.values(z)
        deviations = np.sqrt(np.einsum("ei,sij,ej->se", self.basis, covariances, self.basis, optimize=True).clip(0))
        is_poor = deviations >= POORLY_DETERMINED * np.linalg.norm(self.basis, axis=1)
        deviations = deviations.reshape(values.shape) * (values if self.variable.log else 1)
        return {name: values, name + DEVIATION: deviations, name + POOR: is_poor.reshape(values.shape)}


def _stand_ins(unknowns: list[_Unknown], labels: Mapping[str, Sequence[str]]) -> dict[str, Array]:
    """For what is sought, so that the observations can be read as any other data."""
    arrays = {u.variable.name: Array.of(u.values(np.zeros((1, u.size)))[0], u.variable.dims) for u in unknowns}
    return arrays | {name: Array.of(np.array(categories[0]), ()) for name, categories in labels.items()}


def _banded(surrogate: Surrogate, device: str) -> Predictor | None:
    """Its half-widths are about one standard deviation of the surrogate's own error."""
    band = surrogate._parts.band
    return Predictor(surrogate._model, surrogate._scaling, device, (band, 0.68)) if band else None


@dataclass(frozen=True)
class _Problem:
    predictor: Predictor
    banded: Predictor | None
    measured: Observations
    unknowns: list[_Unknown]
    noise: float | None

    def _answers(
        self, predictor: Predictor, rows: np.ndarray, z: np.ndarray, labels: dict[str, str]
    ) -> dict[str, np.ndarray]:
        given = {name: values[rows] for name, values in self.measured.given.items()}
        given |= {name: np.full(given[name].shape, label) for name, label in labels.items()}
        given |= {u.variable.name: u.values(part) for u, part in zip(self.unknowns, self._split(z), strict=True)}
        batches = [answers for _, answers in predictor.batches(given, self.measured.query)]
        return {name: np.concatenate([b[name] for b in batches]).reshape(len(rows), -1) for name in batches[0]}

    def _split(self, z: np.ndarray) -> list[np.ndarray]:
        return np.split(z, np.cumsum([unknown.size for unknown in self.unknowns]), axis=1)[:-1]

    def solved(self, labels: Mapping[str, Sequence[str]]) -> dict[str, np.ndarray]:
        choices = [dict(zip(labels, choice, strict=True)) for choice in itertools.product(*labels.values())]
        solutions, variances, misfits = zip(*map(self._solved_for, choices), strict=True)
        costs = np.array([solution.costs(np.min(variances, axis=0)) for solution in solutions])
        best, rows = costs.argmin(axis=0), np.arange(costs.shape[1])
        z = np.array([solution.points for solution in solutions])[best, rows]
        covariances = np.array([s.covariances(v) for s, v in zip(solutions, variances, strict=True)])[best, rows]
        found, start = {MISFIT: np.array(misfits)[best, rows]}, 0
        for sought in self.unknowns:
            own = slice(start, start := start + sought.size)
            found |= sought.results(z[:, own], covariances[:, own, own])
        for name in labels:
            each, shape = np.array([choice[name] for choice in choices]), self.measured.given[name].shape
            is_rival = (costs < costs.min(axis=0) + LIKE_COST) & (each[:, None] != each[best])
            found |= {name: each[best].reshape(shape), name + POOR: is_rival.any(axis=0).reshape(shape)}
        return found

    def _solved_for(self, labels: dict[str, str]) -> tuple[least_squares.Solution, np.ndarray, np.ndarray]:
        """The solution, the variance of an observation, and the relative misfit."""
        observed, everyone = self.measured.outputs, np.arange(len(self.measured))
        bounds = np.hstack([np.zeros((2, 0)), *(unknown.bounds for unknown in self.unknowns)])
        typical = self._answers(
            self.banded or self.predictor, everyone, np.zeros((len(everyone), bounds.shape[1])), labels
        )
        true = np.hstack(list(observed.values())).astype(np.float64)
        known = ~np.isnan(true + np.hstack([typical[name] for name in observed]))
        # Outputs in different units count alike, unless one noise is stated for all.
        scales = [1.0 if self.noise else _size_of(self.predictor, name) for name in observed]
        weights = np.repeat(np.reciprocal(scales), [values.shape[1] for values in observed.values()])
        widths = np.hstack([typical.get(n + UPPER, typical[n]) - typical.get(n + LOWER, typical[n]) for n in observed])
        counts = known.sum(axis=1).clip(min=1)
        own_variance = np.square(np.where(known, widths / 2 * weights, 0)).sum(axis=1) / counts

        def residuals(rows: np.ndarray, z: np.ndarray) -> np.ndarray:
            answers = self._answers(self.predictor, rows, z, labels)
            return np.where(known[rows], (np.hstack([answers[name] for name in observed]) - true[rows]) * weights, 0)

        def variances(rows: np.ndarray, squares: np.ndarray) -> np.ndarray:
            spare = (counts[rows] - bounds.shape[1]).clip(min=1)
            of_noise = (squares / spare - own_variance[rows]).clip(0) if self.noise is None else self.noise**2
            floor = 1e-18 * np.square(np.where(known[rows], true[rows] * weights, 0)).sum(axis=1) + 1e-100
            return of_noise + own_variance[rows] * np.maximum(1, counts[rows] / INDEPENDENT_ERRORS) + floor

        solution = least_squares.solve(residuals, variances, len(everyone), bounds)
        errors = np.square(residuals(everyone, solution.points) / weights).sum(axis=1)
        misfits = relative(errors, np.square(np.where(known, true, 0)).sum(axis=1))
        return solution, variances(everyone, solution.squares), misfits


def _size_of(predictor: Predictor, name: str) -> float:
    scaling = predictor.scaling.of[name]
    return float(scaling.decode(torch.zeros(1)) if scaling.variable.log else scaling.scale)


def _warn_of_doubts(
    surrogate: Surrogate, measured: Observations, sought: list[Variable], found: dict[str, np.ndarray]
) -> None:
    count, familiarity = len(measured), surrogate._parts.familiarity
    for variable in sought:
        flags = found[variable.name + POOR].reshape(count, -1)
        is_function = not variable.categories and familiarity.is_function(variable)
        for entry, poor in enumerate([flags.mean(axis=1) > 0.5] if is_function else flags.T):
            subject = (
                f"Entry {entry} of '{variable.name}'" if variable.size > 1 and not is_function else f"'{variable.name}'"
            )
            if poor.any():
                warn(
                    f"{subject} is poorly determined in {poor.sum():,} of {count:,} samples, such as sample "
                    f"{poor.argmax()}: the observations say little more than the training data did."
                )
    doubts = Doubts(familiarity)
    doubts.add(measured.given | {variable.name: found[variable.name] for variable in sought})
    doubts.reported()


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
