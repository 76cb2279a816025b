"""Errors of predictions, beside those of the training mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xarray as xr

from multiop import terminal
from multiop.data.align.resample import Matched
from multiop.data.operator_data import layout_of, operator_keys, operators_of
from multiop.equations.family import Family
from multiop.equations.residual import residuals
from multiop.errors import warn
from multiop.surrogate.evaluation.headline import variation_leads
from multiop.surrogate.evaluation.variation import ChannelSums, VariationErrors
from multiop.surrogate.inference.labels import labelled
from multiop.surrogate.inference.predictor import Arrays, Predictor
from multiop.surrogate.scaling import Scaling, VariableScaling

LISTED_PARAMETER_VALUES = 8
LARGEST_USEFUL_RESIDUAL = 0.3

# A sample whose norm is this share of the median one is zero, and no error can be relative to it.
ZERO_NORM = 1e-12


@dataclass(frozen=True)
class Sums:
    """What errors are computed from, by output."""

    totals: dict[str, dict[str, np.ndarray]]
    """For each sample: the squared `error`, `mean_error` and `norm`, the `largest` error, and its `points`."""
    variation: VariationErrors
    variation_of_mean: VariationErrors


@dataclass(frozen=True)
class Scored:
    """Data with outputs, and which of its samples count."""

    predictor: Predictor
    everything: Matched
    rows: np.ndarray
    trained_on: int
    is_holdout: bool = False
    failed: tuple[dict[str, Any], ...] = ()
    """The runs that are left out because they failed."""

    @cached_property
    def matched(self) -> Matched:
        return self.everything.rows(self.rows) if len(self.rows) < len(self.everything.data) else self.everything

    def sums(self, progress: bool = False) -> Sums:
        def batches(report: terminal.Report) -> Iterator[tuple[slice, Arrays]]:
            for rows, answers in self.predictor.batches(self.matched.given, self.matched.query):
                yield rows, answers
                report(rows.stop / len(self.rows), f"{rows.stop:,} of {len(self.rows):,} samples")

        with terminal.progress("Evaluating", shown=progress) as report:
            return sums_of_squares(self.matched, self.predictor.scaling, batches(report))

    def only(self, row: int) -> "Scored":
        """Any one sample of the data."""
        return Scored(self.predictor, self.everything, np.array([row]), 0)

    def prediction(self) -> xr.Dataset:
        return labelled(self.predictor, self.matched.given, self.matched.query)


def epsilon(typical_norm: float) -> float:
    """The benchmark's 1e-5, reduced for outputs so small in their units that it would hide their error."""
    return min(1e-5, 1e-3 * typical_norm) or 1e-5


def relative(squared_errors: np.ndarray, squared_norms: np.ndarray) -> np.ndarray:
    norms = np.sqrt(squared_norms)
    return np.sqrt(squared_errors) / (norms + epsilon(float(norms.mean())))


def has_size(squared_norms: np.ndarray) -> np.ndarray:
    """Which samples a relative error means something for: all but those that are zero throughout, if any others are."""
    if not squared_norms.any():
        return np.ones(len(squared_norms), dtype=bool)
    return ~(squared_norms <= ZERO_NORM**2 * np.median(squared_norms[squared_norms != 0]))


def mean_relative(squared_errors: np.ndarray, squared_norms: np.ndarray) -> float:
    return float(relative(squared_errors, squared_norms)[has_size(squared_norms)].mean())


def _training_mean(matched: Matched, scaling: Scaling) -> dict[str, np.ndarray]:
    means = {}
    for output in scaling.layout.description.outputs:
        of = scaling.of[output.name]
        mean = of.mean.numpy()
        if not scaling.layout.geometry.varies:
            mean = matched.query.interpolate(output, mean.reshape(1, *output.shape))
        elif mean.size != (size := matched.data.dataset[output.name][0].size):
            has_channels = of.centre.numel() > 1
            mean = of.decode(torch.zeros(size)).numpy() if has_channels else np.nanmean(mean, keepdims=True)
        means[output.name] = mean
    return means


def sums_of_squares(matched: Matched, scaling: Scaling, predictions: Iterator[tuple[slice, Arrays]]) -> Sums:
    means = _training_mean(matched, scaling)
    keys = ("error", "mean_error", "norm", "largest", "points")
    totals = {name: {key: np.zeros(len(matched.data)) for key in keys} for name in means}
    of_model: dict[str, list[ChannelSums]] = {name: [] for name in means}
    of_mean: dict[str, list[ChannelSums]] = {name: [] for name in means}
    unscored = 0
    for rows, answers in predictions:
        for name, predicted in answers.items():
            of, stored = scaling.of[name], matched.data.dataset[name].values[rows]
            predicted, mean = predicted.reshape(len(predicted), -1), means[name].reshape(1, -1)
            true = stored.reshape(predicted.shape).astype(np.float64)
            # The mean is NaN only at points that were masked throughout training.
            known = ~np.isnan(true + mean)
            if scaling.layout.description.points_differ:
                known &= ~np.isnan(predicted)
            unscored += int((~np.isnan(true) & ~known).sum())
            errors = np.where(known, predicted - true, 0)
            parts = errors, np.where(known, mean - true, 0), np.where(known, true, 0)
            values = [np.square(part).sum(axis=1) for part in parts] + [np.abs(errors).max(axis=1), known.sum(axis=1)]
            for key, value in zip(keys, values, strict=True):
                totals[name][key][rows] = value
            for found, sums in ((predicted, of_model), (mean, of_mean)):
                differences = (_levels(of, found) - _levels(of, true)).reshape(stored.shape)
                sums[name].append(ChannelSums.of(of, differences, known.reshape(stored.shape)))
    if unscored:
        warn(f"{unscored:,} values are not scored, and not predicted: those points were masked throughout training.")
    model_sums, mean_sums = (
        {name: ChannelSums.concatenated(parts) for name, parts in sums.items()} for sums in (of_model, of_mean)
    )
    return Sums(totals, *(VariationErrors.of(scaling, sums, mean_sums) for sums in (model_sums, mean_sums)))


def _levels(scaling: VariableScaling, values: np.ndarray) -> np.ndarray:
    """On a log scale that has never seen a zero, one counts as a decade below the least value in training."""
    if scaling.log_scale is None:
        return values
    floor = np.nanmin(scaling.lowest.numpy()) / 10
    return scaling.to_levels(torch.from_numpy(np.where(values <= 0, floor, values).astype(np.float64))).numpy()


def _total(sums: Sums, key: str) -> np.ndarray:
    """With all points and outputs of a sample in one vector."""
    return np.sum([of[key] for of in sums.totals.values()], axis=0)


def sample_errors(sums: Sums) -> np.ndarray:
    """Each sample's relative L2 error."""
    return relative(_total(sums, "error"), _total(sums, "norm"))


def mean_errors(sums: Sums) -> tuple[float, float]:
    """The relative L2 error, and the error on the variation."""
    return mean_relative(_total(sums, "error"), _total(sums, "norm")), sums.variation.mean


def is_ranked_by_variation(sums: Sums) -> bool:
    """Whether the relative L2 error misleads, or is undefined for a sample that is zero."""
    return variation_leads(*mean_errors(sums)) or not has_size(_total(sums, "norm")).all()


def leading_errors(sums: Sums) -> np.ndarray:
    """Each sample's error in the measure by which they are ranked."""
    return sums.variation.by_sample if is_ranked_by_variation(sums) else sample_errors(sums)


def summary(scored: Scored, sums: Sums) -> dict[str, Any]:
    errors, rows, scaling = sample_errors(sums), scored.rows, scored.predictor.scaling
    counts, variation = has_size(_total(sums, "norm")), sums.variation
    if not counts.all():
        warn(
            f"{(~counts).sum():,} of {len(rows):,} samples, such as sample {rows[counts.argmin()]}, are zero "
            "throughout. No error is relative to zero, so they count only in the error on the variation."
        )
    return {
        "samples": len(errors),
        "relative_l2": float(errors[counts].mean()),
        "median": float(np.median(errors[counts])),
        "worst": float(errors[counts].max()),
        "worst_sample": int(rows[counts][errors[counts].argmax()]),
        "training_mean": mean_relative(_total(sums, "mean_error"), _total(sums, "norm")),
        "variation_error": variation.mean,
        "variation_median": float(np.median(variation.by_sample)),
        "variation_worst": float(variation.by_sample.max()),
        "variation_worst_sample": int(rows[variation.by_sample.argmax()]),
        "variation_training_mean": sums.variation_of_mean.mean,
        "outputs": {
            name: {
                "relative_l2": mean_relative(of["error"], of["norm"]),
                "training_mean": mean_relative(of["mean_error"], of["norm"]),
                "variation_error": variation.by_output[name],
                "variation_by_channel": variation.by_channel[name].tolist(),
                "rmse": float(np.sqrt(of["error"].sum() / max(of["points"].sum(), 1))),
                "max_error": float(of["largest"].max()),
                "units": scaling.of[name].variable.units,
            }
            for name, of in sums.totals.items()
        },
        "operators": _by_operator(scored.matched, np.where(counts, errors, np.nan), rows),
        "trained_on": scored.trained_on,
        "holdout_only": scored.is_holdout,
        "failed": list(scored.failed),
    }


def residual_summary(scored: Scored, family: Family) -> dict[str, float]:
    """Medians, because one kink in a sample drowns all else. The `excess` is free of the grid's own error."""
    matched, found = scored.matched, []
    for rows, answers in scored.predictor.batches(matched.given, matched.query):
        true = matched.data[rows].dataset
        predicted = true.assign({n: true[n].copy(data=v.reshape(true[n].shape)) for n, v in answers.items()})
        (of_prediction, _), (of_data, sizes) = residuals(family, predicted), residuals(family, true)
        found.append(np.linalg.norm([of_prediction, of_data, of_prediction - of_data], axis=2) / (sizes + 1e-300))
    medians = dict(zip(("prediction", "data", "excess"), np.median(np.hstack(found), axis=1).tolist(), strict=True))
    if np.isnan(list(medians.values())).any():
        warn("The residual is undefined: there are gaps, or values outside the range of a root or a logarithm.")
    elif medians["data"] > LARGEST_USEFUL_RESIDUAL:
        warn(
            f"The data's own residual is {terminal.percent(medians['data'])}. Its times are too far apart "
            "for finite differences, or this is another equation."
        )
    return medians


def _by_operator(matched: Matched, errors: np.ndarray, rows: np.ndarray) -> list[dict[str, Any]]:
    description = layout_of(matched.data).description
    operators = operators_of(description, operator_keys(matched.data))
    if operators is None:
        return []
    names = (
        [description.group]
        if description.group
        else [param.name for param in description.params if param.size <= LISTED_PARAMETER_VALUES]
    )
    _, firsts, counts = np.unique(operators, return_index=True, return_counts=True)
    is_measured = ~np.isnan(errors)
    means = np.bincount(operators, np.where(is_measured, errors, 0)) / np.bincount(operators, is_measured).clip(min=1)
    arrays = {name: matched.data.dataset[name].values for name in names}
    return [
        {
            "first_sample": int(rows[first]),
            "params": {name: values[first].squeeze().tolist() for name, values in arrays.items()},
            "samples": int(count),
            "relative_l2": float(mean),
        }
        for first, count, mean in zip(firsts, counts, means, strict=True)
    ]
