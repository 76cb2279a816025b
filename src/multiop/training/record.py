"""What a surrogate records of how it was made, and the warnings at the end of a fit."""

import platform
from typing import Any

import torch

from multiop import __version__
from multiop.errors import warn
from multiop.surrogate.io.metadata import Training
from multiop.training.context import Outcome
from multiop.training.dataset.usable_runs import UsableRuns
from multiop.training.selection.auto import Search, finite
from multiop.training.selection.baselines import SOLVED

# The error on all held-out samples replaces that on the validation samples where it is this many times as large.
FLATTERING = 2.0


def record_of(search: Search, outcome: Outcome, settings: dict[str, Any], usable: UsableRuns) -> Training:
    context, selection, baselines = search.context, search.selection, search.closed_forms.baselines
    run = None if outcome.entry is None else selection.runs[outcome.entry]
    held_out, predictions = outcome.held_out
    count = len(context.validation.samples)
    errors, of_mean = (
        context.validation.errors(predictions[:count]),
        context.validation.errors(context.validation.training_mean()),
    )
    # A few validation samples can be lucky, which the further folds show. An exact fit is no luck.
    if len(held_out) > count and errors.variation.mean > SOLVED:
        of_all = context.validation.of_samples(held_out).errors(predictions)
        if of_all.variation.mean > FLATTERING * errors.variation.mean:
            errors, count = of_all, len(held_out)
    variation_baselines = {"mean": finite(of_mean.variation.mean)}
    if not context.validation.decides_by_relative_l2:
        variation_baselines |= {name: finite(baseline.error) for name, baseline in baselines.items()}
    return Training(
        samples=context.count + len(context.validation.samples),
        validation_samples=count,
        validation_error=finite(errors.relative_l2),
        baselines={"mean": finite(of_mean.relative_l2)}
        | {name: finite(of.relative_l2) for name, of in baselines.items()},
        variation_error=finite(errors.variation.mean),
        variation_baselines=variation_baselines,
        variation_by_output={name: finite(error) for name, error in errors.variation.by_output.items()},
        named_runs=usable.facts,
        choice=outcome.choice,
        contenders=search.contenders,
        refitted=outcome.refitted,
        curve=tuple(run.curve) if run else (),
        steps=run.steps if run else 0,
        seconds=None if context.budget.steps else round(context.budget.elapsed, 2),
        interrupted=context.budget.interrupted,
        divergences=run.divergences if run else 0,
        settings=settings | (vars(run.recipe) if run else {}),
        versions={"multiop": __version__, "torch": str(torch.__version__), "python": platform.python_version()},
    )


def warn_of_trouble(training: Training, outcome: Outcome) -> None:
    if training.interrupted:
        warn("Training was interrupted. This is the best model so far.")
    if training.divergences:
        warn(
            f"Training diverged {training.divergences} time(s), and went back to its best weights with a lower "
            "learning rate. Those weights are kept. Try a smaller --learning-rate."
        )
    if outcome.refit_did_harm:
        warn(
            "Learning from the validation samples too made the model worse on the others, so it is saved as it was "
            "validated. One of those runs may be wrong: `evaluate` on the training data names the worst."
        )
