"""`fit` for histories: from data to a causal surrogate."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from multiop import terminal
from multiop.data.align.histories import Histories
from multiop.data.operator_data import OperatorData
from multiop.devices import isolated_torch_state
from multiop.errors import MultiopError, argument, unknown, warn
from multiop.surrogate.causal.encoder import Encoder
from multiop.surrogate.causal.evaluation import ErrorSums
from multiop.surrogate.causal.fitted import CausalModel, Dynamics
from multiop.surrogate.causal.intervals import GrowingIntervals
from multiop.surrogate.causal.surrogate import CausalSurrogate
from multiop.surrogate.io.metadata import CandidateRecord, Training
from multiop.training.arguments import FitArguments
from multiop.training.budget import Budget
from multiop.training.causal.dataset import HistoryData, history_data
from multiop.training.causal.problem import Candidate, Problem
from multiop.training.causal.selection import MODEL_NAMES, Selection
from multiop.training.causal.split import HistorySplit, split_histories
from multiop.training.record import versions
from multiop.training.selection.auto import finite
from multiop.training.threads import use_free_cores

# A more complex model is chosen only if it has this share of a simpler one's error.
CLEARLY_BETTER = 0.98
LONGEST_ROLLOUT_FOR_RANGE = 2000


def fit_causal(
    data: OperatorData, time: str, model: Any, arguments: FitArguments, others: Mapping[str, Any], progress: bool
) -> CausalSurrogate:
    """Fit a causal surrogate along `time`. `others` holds arguments of `fit` that are refused if they are set."""
    _check_arguments(model, arguments, others)
    source = history_data(data, time, keep_failed=arguments.keep_failed)
    budget = arguments.start_budget()
    with (
        isolated_torch_state(arguments.seed, arguments.threads, torch.device("cpu")),
        torch.no_grad(),
        budget.ended_by_ctrl_c(),
        terminal.progress("Training", shown=progress) as report,
    ):
        if budget.seconds:
            use_free_cores()
        fitted = _train(source, model, arguments, budget, report)
    if fitted.training.interrupted:
        warn("Training was interrupted. This is the best model so far.")
    return CausalSurrogate(fitted)


def _check_arguments(model: Any, arguments: FitArguments, others: Mapping[str, Any]) -> None:
    if not isinstance(model, str):
        raise MultiopError("A module of your own cannot be trained as a causal surrogate. Leave out model=.")
    if model not in ("auto", *MODEL_NAMES):
        raise unknown("causal model", model, ("auto", *MODEL_NAMES))
    for keyword, value in {**others, **arguments.train_config, "preset": arguments.preset}.items():
        if value:
            raise MultiopError(f"{argument(keyword)} does not apply to a causal surrogate. Leave it out.")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise MultiopError("A causal surrogate is trained by one process. Start it without torchrun.")


def _train(
    source: HistoryData, name: str, arguments: FitArguments, budget: Budget, report: terminal.Report
) -> CausalModel:
    labels = [param.name for param in source.layout.description.params if param.categories]
    split = split_histories(source.histories, source.groups, labels, arguments.holdout, arguments.seed)
    encoder = Encoder.fitted(source.layout, source.clock, split.learnable)
    problem = Problem(
        encoder.sequences(split.training),
        encoder.sequences(split.validation),
        torch.from_numpy(split.given),
        encoder.drives,
        encoder.fixed_inputs,
        source.clock.is_uneven,
        validates_starts=not split.is_by_stretch,
    )
    _check_has_outputs(problem)
    selection = Selection(problem, name, budget, arguments.seed, report)
    candidates = selection.candidates()
    chosen = _choose(candidates, name)

    def dynamics_of(candidate: Candidate) -> Dynamics:
        return Dynamics(encoder, candidate.model, candidate.observer)

    errors = {one.name: _validation_errors(dynamics_of(one), split) for one in candidates}
    as_trained, from_values = (
        _intervals(dynamics_of(chosen), split.validation, n) for n in (0 * split.given, split.given)
    )
    everything = replace(problem, training=encoder.sequences(split.learnable))
    refitted = selection.refitted(chosen, everything)
    final = refitted or chosen
    training = _record(source, split, chosen, errors, budget, name == "auto").model_copy(
        update={"refitted": refitted is not None, "settings": _settings(name, source, arguments, budget)}
    )
    return CausalModel(
        final.name,
        dynamics_of(final),
        _state_range(final, everything),
        (as_trained, from_values),
        source.read_spec,
        training,
        torch.from_numpy(split.seen),
        torch.from_numpy(split.held_out),
    )


def _check_has_outputs(problem: Problem) -> None:
    is_scored = torch.arange(problem.validation.steps) >= problem.given[:, None]
    if problem.training.outputs.isnan().all() or problem.validation.outputs[is_scored].isnan().all():
        raise MultiopError(
            "The outputs are missing (NaN) in all the steps to train on, or in all those to validate on. Give "
            "histories whose outputs go on to their ends."
        )


def _choose(candidates: list[Candidate], name: str) -> Candidate:
    chosen, *others = [candidate for candidate in candidates if name in ("auto", candidate.name)]
    for candidate in others:
        if candidate.error < CLEARLY_BETTER * chosen.error:
            chosen = candidate
    return chosen


def _validation_errors(dynamics: Dynamics, split: HistorySplit) -> dict[str, Any]:
    sums = ErrorSums.of(dynamics.encoder, dynamics.rollouts(split.validation, split.given))
    return sums.summary(dynamics.encoder, np.arange(len(split.validation)))


def _intervals(dynamics: Dynamics, validation: Histories, given: np.ndarray) -> GrowingIntervals:
    encoder = dynamics.encoder
    errors, ahead = [], []
    for rollout in dynamics.rollouts(validation, given):
        true = encoder.joined_outputs(rollout.histories)
        is_scored = (rollout.ahead > 0) & rollout.histories.is_active
        errors.append((encoder.outputs.levels(rollout.outputs) - encoder.outputs.levels(true)).numpy()[is_scored])
        ahead.append(rollout.ahead[is_scored])
    columns, variation = list(encoder.output_columns.values()), encoder.outputs.variation.numpy()
    return GrowingIntervals.calibrated(np.concatenate(errors), np.concatenate(ahead), columns, variation)


def _state_range(candidate: Candidate, problem: Problem) -> torch.Tensor:
    """Return the lowest and highest value of each entry of the state along the training histories."""
    pieces = problem.training.cut(LONGEST_ROLLOUT_FOR_RANGE if len(candidate.model.hidden) < 100 else 256)
    pieces = pieces[pieces.is_active[:, 0]][:256]
    given = (pieces.is_active.sum(dim=1) // 2).clamp(max=int(problem.given.max()))
    states = candidate.observer.states(candidate.model, pieces, given)[pieces.is_active]
    # The mean state stands in where every rollout has run away.
    states = torch.cat([states[states.isfinite().all(dim=1)], candidate.observer.mean[None]])
    return torch.stack([states.amin(dim=0), states.amax(dim=0)])


def _settings(name: str, source: HistoryData, arguments: FitArguments, budget: Budget) -> dict[str, Any]:
    return {
        "model": name,
        "causal": source.clock.dim,
        "time": budget.seconds,
        "steps": budget.steps,
        "seed": arguments.seed,
        "holdout": arguments.holdout,
        "threads": torch.get_num_threads(),
        "device": "cpu",
    }


def _record(
    source: HistoryData,
    split: HistorySplit,
    chosen: Candidate,
    errors: dict[str, dict[str, Any]],
    budget: Budget,
    is_chosen: bool,
) -> Training:
    own = errors[chosen.name]
    others = {name: of for name, of in errors.items() if name != chosen.name}
    where = "the later stretch of each history" if split.is_by_stretch else "the validation histories"

    reason = f"of the error of its rollouts over {where} ({chosen.summary})" if is_chosen else "it was asked for"
    return Training(
        samples=len(split.learnable),
        validation_samples=split.validation_count,
        validation_error=finite(own["relative_l2"]),
        baselines={"mean": finite(own["training_mean"])} | {n: finite(of["relative_l2"]) for n, of in others.items()},
        variation_error=finite(own["variation_error"]),
        variation_baselines={"mean": finite(own["variation_training_mean"])}
        | {name: finite(of["variation_error"]) for name, of in others.items()},
        variation_by_output={name: finite(of["variation_error"]) for name, of in own["outputs"].items()},
        named_runs=source.left_out,
        choice=reason,
        contenders=tuple(
            CandidateRecord(model=name, reason="", error=finite(of["variation_error"])) for name, of in errors.items()
        ),
        steps=budget.steps_taken,
        seconds=None if budget.steps else round(budget.elapsed, 2),
        interrupted=budget.interrupted,
        settings={},
        versions=versions(),
    )
