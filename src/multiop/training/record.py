"""What a surrogate records of how it was made, and the warnings at the end of a fit."""

import platform
from typing import Any

import torch

from multiop import __version__
from multiop.errors import argument, warn
from multiop.surrogate.io.metadata import CandidateRecord, Training
from multiop.training.context import FitContext, Outcome
from multiop.training.dataset.plan import DataPlan
from multiop.training.dataset.usable_runs import UsableRuns
from multiop.training.selection.auto import ModelSelection, finite
from multiop.training.selection.baselines import EXACT_ERROR
from multiop.training.selection.candidates import Candidate
from multiop.training.validation import Errors, Validation

# The error on all held-out samples replaces that on the validation samples where it is this many times as large.
LUCKY_FACTOR = 2.0


def training_record(
    selection: ModelSelection, outcome: Outcome, settings: dict[str, Any], usable: UsableRuns
) -> Training:
    """Gather the errors of the model and its baselines, the reason for the choice, and the course of the training."""
    context, validation = selection.context, selection.context.validation
    run = None if outcome.candidate is None else selection.pool.runs[outcome.candidate]
    errors, validation_samples = _errors_to_report(validation, outcome)

    errors_of_mean = validation.errors(validation.training_mean())
    relative_baselines = {"mean": finite(errors_of_mean.relative_l2)}
    variation_baselines = {"mean": finite(errors_of_mean.variation.mean)}
    for name, baseline in selection.closed_forms.baselines.items():
        relative_baselines[name] = finite(baseline.relative_l2)
        if not validation.decides_by_relative_l2:
            variation_baselines[name] = finite(baseline.error)

    return Training(
        samples=context.training_count + len(validation.samples),
        validation_samples=validation_samples,
        validation_error=finite(errors.relative_l2),
        baselines=relative_baselines,
        variation_error=finite(errors.variation.mean),
        variation_baselines=variation_baselines,
        variation_by_output={name: finite(error) for name, error in errors.variation.by_output.items()},
        named_runs=usable.facts,
        choice=outcome.reason,
        contenders=_comparison_record(selection.pool.candidates),
        refitted=outcome.refitted,
        curve=tuple(run.curve) if run else (),
        steps=run.steps if run else 0,
        seconds=None if context.budget.steps else round(context.budget.elapsed, 2),
        interrupted=context.budget.interrupted,
        divergences=run.divergences if run else 0,
        settings=settings | (vars(run.recipe) if run else {}),
        versions={"multiop": __version__, "torch": str(torch.__version__), "python": platform.python_version()},
    )


def _errors_to_report(validation: Validation, outcome: Outcome) -> tuple[Errors, int]:
    """Return the model's errors, and the number of samples that they were measured on."""
    held_out, predictions = outcome.held_out
    count = len(validation.samples)
    errors = validation.errors(predictions[:count])
    # A few validation samples can be lucky, which the further folds show. An exact fit is no luck.
    if len(held_out) > count and errors.variation.mean > EXACT_ERROR:
        errors_on_all = validation.of_samples(held_out).errors(predictions)
        if errors_on_all.variation.mean > LUCKY_FACTOR * errors.variation.mean:
            return errors_on_all, len(held_out)
    return errors, count


def _comparison_record(candidates: list[Candidate]) -> tuple[CandidateRecord, ...]:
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
