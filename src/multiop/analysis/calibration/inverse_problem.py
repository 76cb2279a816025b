"""Unknown parameters, and how well any values of them explain some observations."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from multiop.analysis.calibration import least_squares
from multiop.data.align.observations import Observations
from multiop.data.schema.description import Variable
from multiop.surrogate.evaluation.summary import relative
from multiop.surrogate.inference.predictor import LOWER, UPPER, Predictor
from multiop.surrogate.scaling import VariableScaling
from multiop.surrogate.uncertainty.ood import OODDetector

MISFIT, DEVIATION, POOR = "misfit", "_std", "_poorly_determined"
# Facts about each sample for the warnings, which no variable's name can clash with.
HAS_TOO_FEW, IS_UNEXPLAINED = "/too few", "/unexplained"
# The search reaches this share of its width beyond a training range, and this many deviations along a component.
BEYOND_RANGE, FARTHEST = 0.5, 5.0
WEAKEST_COMPONENT = 0.01
# The surrogate's own errors are smooth, so however many points are observed they count as about this many.
INDEPENDENT_ERRORS = 10
# A parameter counts only if one deviation of it changes the outputs by this many times those errors.
CLEAR_EFFECT = 2.0
FEWEST_SPARE_OBSERVATIONS = 3
# A misfit of this many times the stated variance is not that noise.
UNEXPLAINED = 9.0
# Of the spread in training.
POORLY_DETERMINED = 0.5
# A label is in doubt if another explains the data within this much of twice the log-likelihood.
LIKE_COST = 4.0

Results = dict[str, np.ndarray]


@dataclass(frozen=True)
class Unknown:
    """A parameter, or its logarithm, as mean + basis·z, where z is about standard normal in the training data."""

    scaling: VariableScaling
    mean: np.ndarray
    basis: np.ndarray
    bounds: np.ndarray
    remainder: np.ndarray
    """The variance of each entry that the basis leaves out. NaN where it is masked."""

    @classmethod
    def of(cls, variable: Variable, ood_detector: OODDetector) -> "Unknown":
        scaling = ood_detector.scaling.of[variable.name]
        centre, scale = (part.expand(variable.shape).numpy().ravel() for part in (scaling.centre, scaling.scale))
        low, high = (scaling.encode(end).numpy() for end in (scaling.lowest, scaling.highest))
        if not ood_detector.is_function(variable):
            bounds = np.array([low - BEYOND_RANGE * (high - low), high + BEYOND_RANGE * (high - low)])
            return cls(scaling, centre, np.diag(scale)[:, high > low], bounds[:, high > low], 0 * low)
        parts = ood_detector.components(variable)
        size = int((parts.deviations > WEAKEST_COMPONENT * parts.deviations[:1]).sum())
        basis = (parts.modes * parts.deviations).numpy() * scale[:, None]
        remainder = ood_detector.remainder(variable).numpy() * scale**2 + np.square(basis[:, size:]).sum(axis=1)
        bounds = np.outer([-1, 1], [FARTHEST] * size)
        return cls(scaling, centre + scale * parts.mean.numpy(), basis[:, :size], bounds, remainder + 0 * low)

    @property
    def variable(self) -> Variable:
        return self.scaling.variable

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    def values(self, z: np.ndarray) -> np.ndarray:
        levels = torch.from_numpy(self.mean + z @ self.basis.T)
        return self.scaling.from_levels(levels).numpy().reshape(len(z), *self.variable.shape)

    def results(self, z: np.ndarray, covariances: np.ndarray) -> Results:
        name, values = self.variable.name, self.values(z) + 0 * self.remainder.reshape(self.variable.shape)
        variances = (
            np.einsum("ei,sij,ej->se", self.basis, covariances, self.basis, optimize=True).clip(0) + self.remainder
        )
        is_poor = variances >= POORLY_DETERMINED**2 * (np.square(self.basis).sum(axis=1) + self.remainder)
        deviations = np.sqrt(variances)
        if self.scaling.log_scale is not None:
            deviations = deviations * self.scaling.log_scale.slope(torch.from_numpy(values.reshape(len(z), -1))).numpy()
        deviations = deviations.reshape(values.shape)
        return {name: values, name + DEVIATION: deviations, name + POOR: is_poor.reshape(values.shape)}


@dataclass(frozen=True)
class InverseProblem:
    """An output on a log scale is compared in logarithms, so its noise is relative."""

    predictor: Predictor
    banded: Predictor | None
    """Its half-widths are about one standard deviation of the surrogate's own error."""
    validation_error: float
    """Which stands in for those."""
    measured: Observations
    unknowns: list[Unknown]
    noise: Mapping[str, float]

    def solved(self, labels: Mapping[str, Sequence[str]]) -> Results:
        choices = [dict(zip(labels, choice, strict=True)) for choice in itertools.product(*labels.values())]
        solutions, facts, counts = zip(*map(self._solved_for, choices), strict=True)
        # A label whose operator has no values at some of the observations explains less than one that has.
        costs = np.where(counts == np.max(counts, axis=0), least_squares.compared(solutions), np.inf)
        best, rows = costs.argmin(axis=0), np.arange(costs.shape[1])
        found, start = {key: np.array([own[key] for own in facts])[best, rows] for key in facts[0]}, 0
        z = np.array([solution.points for solution in solutions])[best, rows]
        covariances = np.array([solution.covariances for solution in solutions])[best, rows]
        for unknown in self.unknowns:
            own = slice(start, start := start + unknown.size)
            found |= unknown.results(z[:, own], covariances[:, own, own])
        for name in labels:
            each, shape = np.array([choice[name] for choice in choices]), self.measured.given[name].shape
            is_rival = (costs < costs.min(axis=0) + LIKE_COST) & (each[:, None] != each[best])
            found |= {name: each[best].reshape(shape), name + POOR: is_rival.any(axis=0).reshape(shape)}
        return found

    def _answers(self, predictor: Predictor, rows: np.ndarray, z: np.ndarray, labels: dict[str, str]) -> Results:
        given = {name: values[rows] for name, values in self.measured.given.items()}
        given |= {name: np.full(given[name].shape, label) for name, label in labels.items()}
        parts = np.split(z, np.cumsum([unknown.size for unknown in self.unknowns], dtype=int), axis=1)
        given |= {
            unknown.variable.name: unknown.values(part) for unknown, part in zip(self.unknowns, parts, strict=False)
        }
        batches = [answers for _, answers in predictor.batches(given, self.measured.query)]
        return {name: np.concatenate([batch[name] for batch in batches]).reshape(len(rows), -1) for name in batches[0]}

    def _levels(self, values: Mapping[str, np.ndarray], suffix: str = "") -> np.ndarray:
        """The observed outputs side by side."""
        scalings = self.predictor.scaling.of
        return np.hstack(
            [
                scalings[name].to_levels(torch.tensor(values[name + suffix], dtype=torch.float64)).numpy()
                for name in self.measured.outputs
            ]
        )

    def _channels(self) -> tuple[np.ndarray, list[str]]:
        """The channel of each observed column, each of which has a unit and a noise of its own, and their outputs."""
        numbers, outputs = [], list[str]()
        for name, values in self.measured.outputs.items():
            scaling, query = self.predictor.scaling.of[name], self.measured.query
            own = torch.arange(scaling.centre.numel()).reshape(scaling.centre.shape)
            points = torch.from_numpy(query.points(scaling.variable)) if query.values and own.numel() > 1 else None
            numbers.append(len(outputs) + scaling.per_entry(own, values.shape[1], points).expand(values.shape[1]))
            outputs += [name] * own.numel()
        return torch.cat(numbers).numpy(), outputs

    def _solved_for(self, labels: dict[str, str]) -> tuple[least_squares.Solution, Results, np.ndarray]:
        """Also the facts about each sample, and how many of its observations could be used."""
        observed, everyone = self.measured.outputs, np.arange(len(self.measured))
        bounds = np.hstack([np.zeros((2, 0)), *(unknown.bounds for unknown in self.unknowns)])
        typical = self._answers(
            self.banded or self.predictor, everyone, np.zeros((len(everyone), bounds.shape[1])), labels
        )
        true, (channels, outputs) = self._levels(observed), self._channels()
        known = np.isfinite(true + self._levels(typical))

        def totals(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
            """For each channel."""
            return np.where(known[rows], values, 0) @ (channels[:, None] == np.arange(len(outputs))).astype(float)

        def own_variances(answers: Results) -> np.ndarray:
            """The mean square of the surrogate's own error in each channel."""
            widths = self.validation_error * true
            if self.banded:
                widths = (self._levels(answers, UPPER) - self._levels(answers, LOWER)) / 2
            return totals(widths**2 + (1e-9 * true) ** 2, everyone) / counts.clip(min=1) + 1e-100

        counts = totals(np.ones_like(true), everyone)
        own = own_variances(typical)
        spare = counts * (1 - bounds.shape[1] / counts.sum(axis=1, keepdims=True).clip(min=1))
        stated = np.array([self.noise.get(name, np.nan) ** 2 for name in outputs])

        def residuals(rows: np.ndarray, z: np.ndarray) -> np.ndarray:
            return np.where(known[rows], self._levels(self._answers(self.predictor, rows, z, labels)) - true[rows], 0)

        def noises(rows: np.ndarray, differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """The variance that the misfit suggests, and whether that replaces any stated one."""
            estimated = (totals(differences**2, rows) / spare[rows].clip(min=1) - own[rows]).clip(0)
            return estimated, ~(estimated <= UNEXPLAINED * (stated + own[rows]))

        def variances(rows: np.ndarray, differences: np.ndarray) -> np.ndarray:
            estimated, is_used = noises(rows, differences)
            smooth = own[rows] * np.maximum(1, counts[rows] / INDEPENDENT_ERRORS)
            return (np.where(is_used, estimated, stated) + smooth)[:, channels]

        def blur_at(z: np.ndarray) -> np.ndarray:
            there = own_variances(self._answers(self.banded or self.predictor, everyone, z.clip(-2, 2), labels))
            return (CLEAR_EFFECT**2 * np.fmax(own, there) * counts.clip(min=1))[:, channels]

        solution = least_squares.solve(residuals, variances, blur_at, len(everyone), bounds)
        best = self._answers(self.predictor, everyone, solution.points, labels)
        plain = np.hstack(list(observed.values()))
        errors = np.hstack([best[name] for name in observed]) - plain
        misfits = relative(
            *(totals(np.square(part, dtype=np.float64), everyone).sum(axis=1) for part in (errors, plain))
        )
        facts = {
            MISFIT: np.where(known.any(axis=1), misfits, np.nan),
            HAS_TOO_FEW: (np.isnan(stated) & (counts > 0) & (spare < FEWEST_SPARE_OBSERVATIONS)).any(axis=1),
            IS_UNEXPLAINED: (noises(everyone, solution.residuals)[1] & ~np.isnan(stated)).any(axis=1),
        }
        return solution, facts, known.sum(axis=1)
