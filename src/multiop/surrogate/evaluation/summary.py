"""The report of an evaluation: the errors of predictions, beside those of the training mean."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from multiop import terminal
from multiop.data.align.resample import Matched
from multiop.data.operator_data import operators_of
from multiop.equations.family import Family
from multiop.equations.residual import residuals
from multiop.errors import warn
from multiop.surrogate.evaluation.headline import variation_leads
from multiop.surrogate.evaluation.relative_l2 import RelativeL2
from multiop.surrogate.evaluation.source import MatchedSource
from multiop.surrogate.evaluation.sums import Sums, sum_errors
from multiop.surrogate.evaluation.survey import Survey
from multiop.surrogate.inference.labels import predict_dataset
from multiop.surrogate.inference.predictor import Arrays, Predictor
from multiop.surrogate.uncertainty.ood import OODReport

LISTED_PARAMETER_VALUES = 8
LARGEST_USEFUL_RESIDUAL = 0.3


@dataclass(frozen=True)
class Scored:
    """Data with known outputs, the rows of it that are scored, and what predicts them."""

    predictor: Predictor
    source: MatchedSource
    survey: Survey
    rows: np.ndarray
    trained_on: int
    """How many of those rows the model was trained on."""
    is_holdout: bool = False
    failed: tuple[dict[str, Any], ...] = ()
    """The runs that are left out because they failed."""

    @cached_property
    def matched(self) -> Matched:
        """The samples that are scored, all at once."""
        return self.source.read(self.rows)

    def batches(self, ood_report: OODReport | None = None) -> Iterator[tuple[Matched, slice, Arrays]]:
        """Yield a part of the scored samples, some rows of it, and their predictions. Each part joins the report."""
        for places, part in self.source.parts(self.rows):
            if ood_report is not None:
                ood_report.add(part.given, self.rows[places])
            for rows, answers in self.predictor.batches(part.given, part.query):
                yield part, rows, answers

    def sums(self, progress: bool = False, ood_report: OODReport | None = None) -> Sums:
        """Predict the scored samples in batches, and sum their errors."""

        def batches(report: terminal.Report) -> Iterator[tuple[Matched, slice, Arrays]]:
            done = 0
            for part, rows, answers in self.batches(ood_report):
                yield part, rows, answers
                done += rows.stop - rows.start
                report(done / len(self.rows), f"{done:,} of {len(self.rows):,} samples")

        with terminal.progress("Evaluating", shown=progress) as report:
            return sum_errors(self.predictor.scaling, batches(report))

    def only(self, *rows: int) -> "Scored":
        """Select any samples of the data in ascending order, whether they are scored or not."""
        return replace(self, rows=np.array(rows), trained_on=0, is_holdout=False, failed=())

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
        "operators": _by_operator(scored.survey, np.where(is_defined, errors, np.nan), rows),
        "trained_on": scored.trained_on,
        "holdout_only": scored.is_holdout,
        "failed": list(scored.failed),
    }


def residual_summary(scored: Scored, family: Family) -> dict[str, float]:
    """Return the median residuals in an equation of the prediction, of the data, and of their difference.

    One kink in a sample would drown a mean. The difference, `excess`, is free of the grid's discretisation error.
    """
    found = []
    for matched, rows, answers in scored.batches():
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


def _by_operator(survey: Survey, errors: np.ndarray, rows: np.ndarray) -> list[dict[str, Any]]:
    description = survey.description
    operators = operators_of(description, survey.operator_keys[rows])
    if operators is None:
        return []
    if description.group:
        names = [description.group]
    else:
        names = [param.name for param in description.params if param.size <= LISTED_PARAMETER_VALUES]
    _, firsts, counts = np.unique(operators, return_index=True, return_counts=True)
    is_measured = ~np.isnan(errors)
    means = np.bincount(operators, np.where(is_measured, errors, 0)) / np.bincount(operators, is_measured).clip(min=1)
    arrays = {name: survey.short_values[name][rows] for name in names if name in survey.short_values}
    return [
        {
            "first_sample": int(rows[first]),
            "params": {name: values[first].squeeze().tolist() for name, values in arrays.items()},
            "samples": int(count),
            "relative_l2": float(mean),
        }
        for first, count, mean in zip(firsts, counts, means, strict=True)
    ]
