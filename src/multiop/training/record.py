"""What a surrogate records of how it was made, and the warnings at the end of a fit."""

import math
import platform
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from multiop import __version__
from multiop.errors import argument, warn
from multiop.models.batch import Samples
from multiop.surrogate.io.metadata import CONFIDENCE, CandidateRecord, Training
from multiop.training.context import FitContext, Outcome
from multiop.training.dataset.plan import DataPlan
from multiop.training.dataset.usable_runs import UsableRuns
from multiop.training.selection.auto import ModelSelection, finite
from multiop.training.selection.baselines import EXACT_ERROR
from multiop.training.selection.candidates import Candidate
from multiop.training.validation import Errors, Validation

# The error on all held-out samples replaces that on the validation samples where it is this many times as large.
LUCKY_FACTOR = 2.0
FEWEST_FOR_RANGE = 3


def training_record(
    selection: ModelSelection, outcome: Outcome, settings: dict[str, Any], usable: UsableRuns
) -> Training:
    """Gather the errors of the model and its baselines, the reason for the choice, and the course of the training."""
    context, closed_forms = selection.context, selection.closed_forms
    validation = context.validation_on(slice(0, outcome.folds))
    run = None if outcome.candidate is None else selection.pool.runs[outcome.candidate]
    measured, errors = _errors_to_report(validation, outcome)

    errors_of_mean = validation.errors(validation.training_mean())
    relative_baselines = {"mean": finite(errors_of_mean.relative_l2)}
    variation_baselines = {"mean": finite(errors_of_mean.variation.mean)}
    for name, baseline in closed_forms.baselines.items():
        if outcome.folds > 1 and closed_forms.has_predictions(name, outcome.folds):
            on_folds = validation.errors(closed_forms.held_out_predictions(name, outcome.folds))
            baseline = replace(baseline, error=on_folds.variation.mean, relative_l2=on_folds.relative_l2)
        relative_baselines[name] = finite(baseline.relative_l2)
        if not validation.decides_by_relative_l2:
            variation_baselines[name] = finite(baseline.error)

    return Training(
        samples=context.training_count + len(context.validation.samples),
        validation_samples=len(measured),
        folds=outcome.folds,
        validation_error=finite(errors.relative_l2),
        baselines=relative_baselines,
        variation_error=finite(errors.variation.mean),
        variation_error_range=_confidence_range(errors.variation.by_sample, measured),
        variation_baselines=variation_baselines,
        variation_by_output={name: finite(error) for name, error in errors.variation.by_output.items()},
        named_runs=usable.facts,
        choice=outcome.reason,
        contenders=_comparison_record(selection.pool.candidates),
        refitted=outcome.refitted,
        curve=tuple(run.curve) if run else (),
        steps=sum(member.steps for member in selection.pool.runs.values()) if run else 0,
        seconds=None if context.budget.steps else round(context.budget.elapsed, 2),
        interrupted=context.budget.interrupted,
        divergences=run.divergences if run else 0,
        settings=settings | (vars(run.recipe) if run else {}),
        versions=versions(),
    )


def _errors_to_report(validation: Validation, outcome: Outcome) -> tuple[Samples, Errors]:
    """Return some samples that the model had not seen, and its errors on them."""
    held_out, predictions = outcome.held_out
    count = len(validation.samples)
    errors = validation.errors(predictions[:count])
    # A few validation samples can be lucky, which the further folds show. An exact fit is no luck.
    if len(held_out) > count and errors.variation.mean > EXACT_ERROR:
        errors_on_all = validation.of_samples(held_out).errors(predictions)
        if errors_on_all.variation.mean > LUCKY_FACTOR * errors.variation.mean:
            return held_out, errors_on_all
    return validation.samples, errors


def _confidence_range(errors: np.ndarray, samples: Samples) -> tuple[float, float] | None:
    """Return Student's interval for the mean error, on a log scale. The samples of a group count as one."""
    from scipy.special import stdtrit

    if samples.groups is not None:
        groups = np.unique(samples.groups.cpu().numpy(), return_inverse=True)[1]
        sums, counts = np.bincount(groups, errors), np.bincount(groups)
    else:
        sums, counts = errors, np.ones_like(errors)
    mean = float(errors.mean())
    if len(sums) < FEWEST_FOR_RANGE or not 0 < mean < math.inf:
        return None
    standard_error = (sums - mean * counts).std(ddof=1) / (counts.mean() * math.sqrt(len(sums)))
    factor = math.exp(stdtrit(len(sums) - 1, (1 + CONFIDENCE) / 2) * standard_error / mean)
    return mean / factor, mean * factor


def _comparison_record(candidates: list[Candidate]) -> tuple[CandidateRecord, ...]:
    candidates = [candidate for candidate in candidates if not candidate.fold]
    if len(candidates) < 2:
        return ()
    return tuple(CandidateRecord(model=one.name, reason=one.reason, error=finite(one.error)) for one in candidates)


def warn_of_trouble(training: Training, outcome: Outcome, context: FitContext, plan: DataPlan) -> None:
    """Warn of each way in which the fit fell short: an interruption, divergence, a bad refit or unseen samples."""
    if training.interrupted:
        warn("Training was interrupted. This is the best model so far.")
    if training.divergences:
        warn(
            f"Training diverged {training.divergences} time(s), and went back to its best weights with a lower "
            f"learning rate. Those weights are kept. Try a smaller {argument('learning_rate')}."
        )
    if outcome.refit_did_harm:
        warn(
            "Learning from the validation samples too made the model worse on the others, so it is saved as it was "
            "validated. One of those runs may be wrong: `evaluate` on the training data names the worst."
        )
    is_closed_form = outcome.candidate is None
    if is_closed_form and len(context.loader.windows) > 1:
        warn(
            f"This closed form saw at most {plan.split.window_size:,} of the samples, which is what "
            f"{argument('memory')} holds."
        )


def versions() -> dict[str, str]:
    """Return the versions that a surrogate records."""
    return {"multiop": __version__, "torch": str(torch.__version__), "python": platform.python_version()}
