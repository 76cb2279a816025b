"""Unknown parameters, and how well any values of them explain some observations."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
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

MISFIT = "misfit"
# These end the names of the variables that go with each recovered parameter.
DEVIATION = "_std"
POOR = "_poorly_determined"
# These keys hold flags for the warnings. The slash keeps them apart from any variable's name.
HAS_TOO_FEW, IS_UNEXPLAINED = "/too few", "/unexplained"
# The search reaches this share of its width beyond a training range, and this many deviations along a component.
BEYOND_RANGE, FARTHEST = 0.5, 5.0
# A function's principal components are sought down to this share of the first one's deviation.
WEAKEST_COMPONENT = 0.01
# The surrogate's own errors are smooth, so however many points are observed they count as about this many.
INDEPENDENT_ERRORS = 10
# A parameter counts only if one deviation of it changes the outputs by this many times those errors.
CLEAR_EFFECT = 2.0
FEWEST_SPARE_OBSERVATIONS = 3
# A misfit of this many times the stated variance is not that noise.
UNEXPLAINED = 9.0
# A parameter is poorly determined if its deviation is at least this share of its spread in training.
POORLY_DETERMINED = 0.5
# A label is poorly determined if another explains the data within this much of twice the log-likelihood.
LIKE_COST = 4.0

Results = dict[str, np.ndarray]


@dataclass(frozen=True)
class Unknown:
    """A parameter, or its logarithm, as mean + basis·z, where z is about standard normal in the training data."""

    scaling: VariableScaling
    mean: np.ndarray
    basis: np.ndarray
    bounds: np.ndarray
    """The least and the greatest value that the search may give each entry of z."""
    remainder: np.ndarray
    """The variance of each entry that the basis leaves out. NaN where it is masked."""

    @classmethod
    def of(cls, variable: Variable, ood_detector: OODDetector) -> "Unknown":
        """Describe a parameter by its training data: entry by entry, or by principal components if it is a function."""
        scaling = ood_detector.scaling.of[variable.name]
        centre, scale = (part.expand(variable.shape).numpy().ravel() for part in (scaling.centre, scaling.scale))
        low, high = (scaling.encode(end).numpy() for end in (scaling.lowest, scaling.highest))
        nan_if_masked = np.where(np.isnan(low), np.nan, 0).astype(low.dtype)
        if not ood_detector.is_function(variable):
            bounds = np.array([low - BEYOND_RANGE * (high - low), high + BEYOND_RANGE * (high - low)])
            varies = high > low
            return cls(scaling, centre, np.diag(scale)[:, varies], bounds[:, varies], nan_if_masked)
        parts = ood_detector.components(variable)
        size = int((parts.deviations > WEAKEST_COMPONENT * parts.deviations[:1]).sum())
        basis = (parts.modes * parts.deviations).numpy() * scale[:, None]
        remainder = ood_detector.remainder(variable).numpy() * scale**2 + np.square(basis[:, size:]).sum(axis=1)
        bounds = np.outer([-1, 1], [FARTHEST] * size)
        return cls(scaling, centre + scale * parts.mean.numpy(), basis[:, :size], bounds, remainder + nan_if_masked)

    @property
    def variable(self) -> Variable:
        """Return the parameter that this stands for."""
        return self.scaling.variable

    @property
    def size(self) -> int:
        """Count the entries of z."""
        return self.basis.shape[1]

    def values(self, z: np.ndarray) -> np.ndarray:
        """Return the parameter in physical units, for each row of z."""
        levels = torch.from_numpy(self.mean + z @ self.basis.T)
        return self.scaling.from_levels(levels).numpy().reshape(len(z), *self.variable.shape)

    def results(self, z: np.ndarray, covariances: np.ndarray) -> Results:
        """Return the parameter's values, its standard deviations, and where it is poorly determined, by name."""
        name = self.variable.name
        is_masked = np.isnan(self.remainder).reshape(self.variable.shape)
        values = np.where(is_masked, np.nan, self.values(z))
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
    """Some samples' observations, with the unknowns that are to explain them.

    An output on a log scale is compared in logarithms, so its noise is relative.
    """

    predictor: Predictor
    interval_predictor: Predictor | None
    """Its half-widths are about one standard deviation of the surrogate's own error."""
    validation_error: float
    """The surrogate's relative error, which is used instead where there are no intervals."""
    measured: Observations
    unknowns: list[Unknown]
    noise: Mapping[str, float]

    def solve(self, labels: Mapping[str, Sequence[str]]) -> Results:
        """Fit the unknowns for every combination of the `labels`, and keep each sample's best."""
        choices = [dict(zip(labels, choice, strict=True)) for choice in itertools.product(*labels.values())]
        solutions, facts, counts = zip(*map(self._solve_for_labels, choices), strict=True)
        # A label whose operator has no values at some of the observations explains less than one that has.
        costs = np.where(counts == np.max(counts, axis=0), least_squares.compare(solutions), np.inf)
        best = costs.argmin(axis=0)

        def of_best(by_choice: list[np.ndarray]) -> np.ndarray:
            return np.array(by_choice)[best, np.arange(len(best))]

        found = {key: of_best([of_choice[key] for of_choice in facts]) for key in facts[0]}
        z = of_best([solution.points for solution in solutions])
        covariances = of_best([solution.covariances for solution in solutions])
        for unknown, columns in self._unknowns_with_columns():
            found |= unknown.results(z[:, columns], covariances[:, columns, columns])
        for name in labels:
            each = np.array([choice[name] for choice in choices])
            shape = self.measured.given[name].shape
            is_rival = (costs < costs.min(axis=0) + LIKE_COST) & (each[:, None] != each[best])
            found |= {name: each[best].reshape(shape), name + POOR: is_rival.any(axis=0).reshape(shape)}
        return found

    def _unknowns_with_columns(self) -> Iterator[tuple[Unknown, slice]]:
        """Yield each unknown with its columns of z."""
        start = 0
        for unknown in self.unknowns:
            yield unknown, slice(start, start + unknown.size)
            start += unknown.size

    def _predict(self, predictor: Predictor, rows: np.ndarray, z: np.ndarray, labels: dict[str, str]) -> Results:
        """Predict at the observed points of those samples, with `z` and `labels` in place of what is sought."""
        given = {name: values[rows] for name, values in self.measured.given.items()}
        given |= {name: np.full(given[name].shape, label) for name, label in labels.items()}
        given |= {unknown.variable.name: unknown.values(z[:, at]) for unknown, at in self._unknowns_with_columns()}
        batches = [answers for _, answers in predictor.batches(given, self.measured.query)]
        return {name: np.concatenate([batch[name] for batch in batches]).reshape(len(rows), -1) for name in batches[0]}

    def _levels(self, values: Mapping[str, np.ndarray], suffix: str = "") -> np.ndarray:
        """Put the observed outputs side by side, in logarithms where they are on a log scale."""
        scalings = self.predictor.scaling.of
        return np.hstack(
            [
                scalings[name].to_levels(torch.tensor(values[name + suffix], dtype=torch.float64)).numpy()
                for name in self.measured.outputs
            ]
        )

    def _channels(self) -> tuple[np.ndarray, list[str]]:
        """Return the channel of each observed column, and each channel's output.

        A channel has one unit and one noise.
        """
        query = self.measured.query
        numbers = []
        outputs: list[str] = []
        for name, values in self.measured.outputs.items():
            scaling = self.predictor.scaling.of[name]
            count, columns = scaling.centre.numel(), values.shape[1]
            channels = torch.arange(count).reshape(scaling.centre.shape)
            points = torch.from_numpy(query.points(scaling.variable)) if query.values and count > 1 else None
            numbers.append(len(outputs) + scaling.per_entry(channels, columns, points).expand(columns))
            outputs += [name] * count
        return torch.cat(numbers).numpy(), outputs

    def _solve_for_labels(self, labels: dict[str, str]) -> tuple[least_squares.Solution, Results, np.ndarray]:
        """Fit the unknowns for one choice of labels.

        Returns the solution, each sample's misfit and flags, and how many of its observations could be used.
        """
        observed = self.measured.outputs
        all_rows = np.arange(len(self.measured))
        bounds = np.hstack([np.zeros((2, 0)), *(unknown.bounds for unknown in self.unknowns)])
        with_intervals = self.interval_predictor or self.predictor
        typical = self._predict(with_intervals, all_rows, np.zeros((len(all_rows), bounds.shape[1])), labels)
        true = self._levels(observed)
        channels, outputs = self._channels()
        known = np.isfinite(true + self._levels(typical))

        def totals(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
            """Sum each sample's values over the observations of each channel."""
            return np.where(known[rows], values, 0) @ (channels[:, None] == np.arange(len(outputs))).astype(float)

        def model_variances(answers: Results) -> np.ndarray:
            """Return the mean square of the surrogate's own error in each channel."""
            widths = self.validation_error * true
            if self.interval_predictor:
                widths = (self._levels(answers, UPPER) - self._levels(answers, LOWER)) / 2
            return totals(widths**2 + (1e-9 * true) ** 2, all_rows) / counts.clip(min=1) + 1e-100

        counts = totals(np.ones_like(true), all_rows)
        model_variance = model_variances(typical)
        # These are the degrees of freedom that the fit leaves in each channel.
        spare = counts * (1 - bounds.shape[1] / counts.sum(axis=1, keepdims=True).clip(min=1))
        stated = np.array([self.noise.get(name, np.nan) ** 2 for name in outputs])

        def residuals(rows: np.ndarray, z: np.ndarray) -> np.ndarray:
            return np.where(known[rows], self._levels(self._predict(self.predictor, rows, z, labels)) - true[rows], 0)

        def noises(rows: np.ndarray, differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Return the variance that the misfit suggests, and whether that replaces any stated one."""
            estimated = (totals(differences**2, rows) / spare[rows].clip(min=1) - model_variance[rows]).clip(0)
            return estimated, ~(estimated <= UNEXPLAINED * (stated + model_variance[rows]))

        def variances(rows: np.ndarray, differences: np.ndarray) -> np.ndarray:
            """Return each observation's variance: that of its noise, plus the surrogate's correlated error."""
            estimated, is_used = noises(rows, differences)
            smooth = model_variance[rows] * np.maximum(1, counts[rows] / INDEPENDENT_ERRORS)
            return (np.where(is_used, estimated, stated) + smooth)[:, channels]

        def detection_threshold(z: np.ndarray) -> np.ndarray:
            """Return how large a squared change must be at `z` to stand out from the surrogate's error."""
            there = model_variances(self._predict(with_intervals, all_rows, z.clip(-2, 2), labels))
            return (CLEAR_EFFECT**2 * np.fmax(model_variance, there) * counts.clip(min=1))[:, channels]

        solution = least_squares.solve(residuals, variances, detection_threshold, len(all_rows), bounds)
        best = self._predict(self.predictor, all_rows, solution.points, labels)
        plain = np.hstack(list(observed.values()))
        errors = np.hstack([best[name] for name in observed]) - plain
        squared_errors, squared_norms = (
            totals(np.square(part, dtype=np.float64), all_rows).sum(axis=1) for part in (errors, plain)
        )
        misfits = relative(squared_errors, squared_norms)
        facts = {
            MISFIT: np.where(known.any(axis=1), misfits, np.nan),
            HAS_TOO_FEW: (np.isnan(stated) & (counts > 0) & (spare < FEWEST_SPARE_OBSERVATIONS)).any(axis=1),
            IS_UNEXPLAINED: (noises(all_rows, solution.residuals)[1] & ~np.isnan(stated)).any(axis=1),
        }
        return solution, facts, known.sum(axis=1)
