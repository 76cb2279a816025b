"""The report of an evaluation: the errors of predictions, beside those of the training mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from multiop import terminal
from multiop.data.align.resample import Matched
from multiop.data.operator_data import layout_of, operator_keys, operators_of
from multiop.equations.family import Family
from multiop.equations.residual import residuals
from multiop.errors import warn
from multiop.surrogate.evaluation.headline import variation_leads
from multiop.surrogate.evaluation.relative_l2 import RelativeL2
from multiop.surrogate.evaluation.sums import Sums, sum_errors
from multiop.surrogate.inference.labels import predict_dataset
from multiop.surrogate.inference.predictor import Arrays, Predictor

LISTED_PARAMETER_VALUES = 8
LARGEST_USEFUL_RESIDUAL = 0.3


@dataclass(frozen=True)
class Scored:
    """Data with known outputs, the rows of it that are scored, and what predicts them."""

    predictor: Predictor
    everything: Matched
    rows: np.ndarray
    trained_on: int
    """How many of those rows the model was trained on."""
    is_holdout: bool = False
    failed: tuple[dict[str, Any], ...] = ()
    """The runs that are left out because they failed."""

    @cached_property
    def matched(self) -> Matched:
        """The samples that are scored."""
        return self.everything.rows(self.rows) if len(self.rows) < len(self.everything.data) else self.everything

    def sums(self, progress: bool = False) -> Sums:
        """Predict the scored samples in batches, and sum their errors."""

        def batches(report: terminal.Report) -> Iterator[tuple[slice, Arrays]]:
            for rows, answers in self.predictor.batches(self.matched.given, self.matched.query):
                yield rows, answers
                report(rows.stop / len(self.rows), f"{rows.stop:,} of {len(self.rows):,} samples")

        with terminal.progress("Evaluating", shown=progress) as report:
            return sum_errors(self.matched, self.predictor.scaling, batches(report))

    def only(self, row: int) -> "Scored":
        """Select any one sample of the data, whether it is scored or not."""
        return Scored(self.predictor, self.everything, np.array([row]), 0)

    def prediction(self) -> xr.Dataset:
        """Predict all the scored samples, at the data's points."""
        return predict_dataset(self.predictor, self.matched.given, self.matched.query)


def relative(squared_errors: np.ndarray, squared_norms: np.ndarray) -> np.ndarray:
    """Return each sample's relative L2 error from its sums of squares."""
    return RelativeL2(squared_errors, squared_norms).by_sample


def mean_relative(squared_errors: np.ndarray, squared_norms: np.ndarray) -> float:
    """Return the mean relative L2 error from the samples' sums of squares."""
    return RelativeL2(squared_errors, squared_norms).mean


def mean_errors(sums: Sums) -> tuple[float, float]:
    """Return the relative L2 error, and the error on the variation."""
    return sums.l2.mean, sums.variation.mean


def is_ranked_by_variation(sums: Sums) -> bool:
    """Whether the relative L2 error misleads, or is undefined for a sample that is zero."""
    return variation_leads(*mean_errors(sums)) or not sums.l2.is_defined.all()


def leading_errors(sums: Sums) -> np.ndarray:
    """Return each sample's error in the measure by which the samples are ranked."""
    return sums.variation.by_sample if is_ranked_by_variation(sums) else sums.l2.by_sample


def summary(scored: Scored, sums: Sums) -> dict[str, Any]:
    """Return the errors under the keys of `multiop evaluate --json`."""
    rows, variation = scored.rows, sums.variation
    errors, is_defined = sums.l2.by_sample, sums.l2.is_defined
    if not is_defined.all():
        warn(
            f"{(~is_defined).sum():,} of {len(rows):,} samples, such as sample {rows[is_defined.argmin()]}, are zero "
            "throughout. No error is relative to zero, so they count only in the error on the variation."
        )
    return {
        "samples": len(errors),
        "relative_l2": float(errors[is_defined].mean()),
        "median": float(np.median(errors[is_defined])),
        "worst": float(errors[is_defined].max()),
        "worst_sample": int(rows[is_defined][errors[is_defined].argmax()]),
        "training_mean": sums.l2_of_mean.mean,
        "variation_error": variation.mean,
        "variation_median": float(np.median(variation.by_sample)),
        "variation_worst": float(variation.by_sample.max()),
        "variation_worst_sample": int(rows[variation.by_sample.argmax()]),
        "variation_training_mean": sums.variation_of_mean.mean,
        "outputs": {
            name: {
                "relative_l2": of.l2.mean,
                "training_mean": of.l2_of_mean.mean,
                "variation_error": variation.by_output[name],
                "variation_by_channel": variation.by_channel[name].tolist(),
                "rmse": float(np.sqrt(of.l2.squared_errors.sum() / max(of.points.sum(), 1))),
                "max_error": float(of.largest_errors.max()),
                "units": scored.predictor.scaling.of[name].variable.units,
            }
            for name, of in sums.outputs.items()
        },
        "operators": _by_operator(scored.matched, np.where(is_defined, errors, np.nan), rows),
        "trained_on": scored.trained_on,
        "holdout_only": scored.is_holdout,
        "failed": list(scored.failed),
    }


def residual_summary(scored: Scored, family: Family) -> dict[str, float]:
    """Return the median residuals in an equation of the prediction, of the data, and of their difference.

    One kink in a sample would drown a mean. The difference, `excess`, is free of the grid's discretisation error.
    """
    matched = scored.matched
    found = []
    for rows, answers in scored.predictor.batches(matched.given, matched.query):
        true = matched.data[rows].dataset
        predicted = true.assign({n: true[n].copy(data=v.reshape(true[n].shape)) for n, v in answers.items()})
        of_prediction, _ = residuals(family, predicted)
        of_data, sizes = residuals(family, true)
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
    if description.group:
        names = [description.group]
    else:
        names = [param.name for param in description.params if param.size <= LISTED_PARAMETER_VALUES]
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
