"""Learning from a residual in Python: check it on the runs, and train a network on both."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiop import terminal
from multiop.data.operator_data import OperatorData, description_of, layout_of, read_spec_of
from multiop.data.schema.layout import Layout
from multiop.devices import checked_device, isolated_torch_state
from multiop.errors import MultiopError, argument, warn
from multiop.models import MODELS, name_of
from multiop.models.base import Model, Network
from multiop.models.batch import Samples
from multiop.models.custom import OwnModel
from multiop.models.field_network import FieldNet
from multiop.models.mno.grid import GridMNO
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.scaling import ScalingRules
from multiop.surrogate.surrogate import Surrogate, fitted_model
from multiop.surrogate.uncertainty.intervals import ConformalIntervals
from multiop.surrogate.uncertainty.ood import OODDetector
from multiop.terminal import percent
from multiop.training.arguments import checked_memory, checked_train_config
from multiop.training.checkpoints import Checkpoints
from multiop.training.context import FitContext
from multiop.training.dataset.plan import DataPlan, DataSplit
from multiop.training.dataset.prepare import build_context
from multiop.training.dataset.scan import DataScan
from multiop.training.dataset.usable_runs import UsableRuns
from multiop.training.distributed.group import ProcessGroup
from multiop.training.physics.fields import ResidualGrid
from multiop.training.physics.job import AGREEMENT, REQUIRED_LEAD, Job, error_of
from multiop.training.physics.residual_error import Residual, ResidualError
from multiop.training.physics.residual_term import ResidualRun, UnsolvedSamples
from multiop.training.physics.unsolved import joined, rows_in_random_order, with_outputs
from multiop.training.record import training_record, warn_of_trouble
from multiop.training.selection.auto import ASKED, ModelSelection
from multiop.training.selection.candidates import Candidate
from multiop.training.selection.final_training import FinalTraining
from multiop.training.selection.request import Choice
from multiop.training.selection.train_config import train_config_for
from multiop.training.threads import use_free_cores

# The runs choose among finite differences over so many points: wide ones suit smooth fields, and narrow ones rough.
STENCIL_WIDTHS = 3, 5, 7
MOST_CHECKED_RUNS = 16
# A residual needs whole samples. A batch has at most so many values, and fewer if each takes a pass of the network.
VALUES_PER_BATCH, MESH_FREE_VALUES_PER_BATCH, SMALLEST_BATCH = 2**15, 2**12, 4
# The times are to blame if another stencil in time alone changes the runs' residual by this share of it.
TIME_BLAME = 0.3


def fit_to_residual(
    job: Job, residual: Residual, choice: Choice, runs: OperatorData, unsolved: OperatorData
) -> Surrogate:
    """Train one network on the runs and the residual, unless the runs alone would do better."""
    keywords = job.keywords
    device = checked_device(keywords["device"])
    kind = _network_kind(choice, layout_of(runs))
    with isolated_torch_state(keywords["seed"], keywords["threads"], device):
        plan = _plan(job, choice, kind, runs, unsolved)
        context = build_context(plan, ProcessGroup(), device, job.budget, _silent, keywords["seed"])
        check = RunsCheck(residual, plan, context)
    if REQUIRED_LEAD * check.mismatch >= 1:
        return job.fall_back_on_runs(runs, check.diagnosis(None))

    trial = job.try_runs_alone(runs, check.mismatch)
    if fitted_model(trial).training.interrupted:
        return trial
    if REQUIRED_LEAD * check.mismatch >= error_of(trial):
        return job.fall_back_on_runs(runs, check.diagnosis(error_of(trial)))
    if check.mismatch > AGREEMENT:
        warn(f"{check.diagnosis(error_of(trial))} It is used, but the model can be little better than that.")

    with (
        isolated_torch_state(keywords["seed"], keywords["threads"], device),
        job.budget.ended_by_ctrl_c(),
        terminal.progress("Training", shown=job.progress) as report,
    ):
        # The validation runs stay out of the training, since they alone can show whether the residual helped.
        context = replace(context, report=report, refit_samples=None)
        surrogate = Surrogate(_train(job, choice, kind, plan, context, check.error, len(runs)))
    if error_of(surrogate) > error_of(trial):
        warn(
            f"Training on the residual gave an error of {percent(error_of(surrogate))}, and a short fit of the runs "
            f"alone {percent(error_of(trial))}, so that one is kept. The residual may need a boundary condition, or "
            "a larger budget."
        )
        return job.recorded(trial, "The equation was left out", {"equation_used": False})
    count = len(plan.data) - len(runs)
    facts = {"equation_used": True, "equation_mismatch": check.mismatch, "runs": len(runs), "unsolved": count}
    return job.recorded(surrogate, f"It also learned from the residual on {count:,} unsolved inputs", facts)


def _silent(fraction: float, state: str) -> None:
    """Report no progress."""


def _network_kind(choice: Choice, layout: Layout) -> type[Network]:
    """Return the network to train. A basis of a few runs' whole outputs could hold no other, so `auto` takes none."""
    if choice.name == "auto":
        return FieldNet if GridMNO.unsupported_reason(layout) else GridMNO
    kind = MODELS.get(choice.name, OwnModel)
    if not issubclass(kind, Network):
        raise MultiopError(f"'{choice.name}' is solved in closed form, but {argument('residual')} trains a network.")
    return kind


def _plan(job: Job, choice: Choice, kind: type[Model], runs: OperatorData, unsolved: OperatorData) -> DataPlan:
    """Split the runs, and put the unsolved inputs after them, so that the surrogate's ranges cover those too."""
    keywords, layout = job.keywords, layout_of(runs)
    scan = DataScan.of_share(runs, layout, 0, 1, _silent)
    usable = UsableRuns.of(runs, layout, scan, keep_failed=keywords["keep_failed"])
    split = DataSplit.of(runs, scan, usable, None, keywords["seed"], checked_memory(keywords["memory"]), None)

    # A network takes its sizes and bases from samples, so each unsolved input borrows the outputs of a training run.
    rows = rows_in_random_order(unsolved, runs, keywords["seed"])
    lenders = np.resize(split.training, len(rows))
    borrowed = {output.name: runs.dataset[output.name].values[lenders] for output in layout.description.outputs}
    data = joined(runs, with_outputs(unsolved[rows], borrowed))
    usable = replace(usable, rows=np.concatenate([usable.rows, np.arange(len(runs), len(data))]))
    rules = ScalingRules(
        grid_dims=kind.grid_dims(layout),
        must_be_affine=kind.can_be_compiled(choice.options),
        sentinels=usable.sentinels,
    )
    return DataPlan(data, layout, DataScan.of_share(data, layout, 0, 1, _silent), usable, split, rules, None)


def _physical_inputs(data: OperatorData, rows: np.ndarray, device: torch.device) -> dict[str, Tensor]:
    variables = [variable for variable in description_of(data).with_role("input", "param") if not variable.categories]
    return {
        v.name: torch.tensor(data.dataset[v.name].values[rows], dtype=torch.float64, device=device) for v in variables
    }


class RunsCheck:
    """The residual on some training runs, with the stencil that makes it least.

    `mismatch` is the error, relative to the runs' variation, that their residual stands for.
    """

    def __init__(self, residual: Residual, plan: DataPlan, context: FitContext) -> None:
        device, rows = context.loader.device, plan.split.training[:MOST_CHECKED_RUNS]
        scaling = copy.deepcopy(context.loader.scaling).to(device)
        samples = context.loader.read(rows)
        if samples.mask is not None:
            raise MultiopError("A residual needs runs that have a value at every point, but these have gaps (NaN).")
        self._given, self._outputs = _physical_inputs(plan.data, rows, device), samples.y.double().to(device)
        self._variation = float(self._outputs.var(dim=0).sum().sqrt()) + 1e-30
        errors = {
            width: ResidualError(residual, ResidualGrid(plan.layout, width), scaling, self._given, self._outputs)
            for width in STENCIL_WIDTHS
        }
        with torch.no_grad():
            distances = {width: float(e.distances(self._given, self._outputs).mean()) for width, e in errors.items()}
        self._width = min(distances, key=distances.__getitem__)
        self.error = errors[self._width]
        self.mismatch = distances[self._width] / self._variation

    @torch.no_grad()
    def _times_are_too_far_apart(self) -> bool:
        error, other = self.error, copy.copy(self.error)
        other.grid = ResidualGrid(error.grid.layout, self._width, time_width=7 if self._width == 5 else 5)
        terms = zip(*(each.terms(self._given, self._outputs) for each in (error, other)), strict=True)
        change = torch.cat(error.as_errors([first - second for first, second in terms]), dim=1).norm(dim=1).mean()
        return float(change) / self._variation > TIME_BLAME * self.mismatch

    def diagnosis(self, error_of_runs: float | None) -> str:
        """Say why the runs do not satisfy the residual."""
        found = f"the runs' own residual stands for an error of {percent(min(self.mismatch, 1e4))} of their variation"
        if error_of_runs is not None:
            found += f", and a short fit of the runs alone errs by {percent(error_of_runs)}"
        if self.mismatch <= AGREEMENT:
            return f"The residual has little to add to the runs: {found}."
        if self._times_are_too_far_apart():
            return (
                f"The stored times are too far apart for a time derivative: {found}. Store more times, or pass the "
                "equation as text with equation=, whose solver takes its own steps."
            )
        return (
            f"The residual contradicts the runs: {found}. Check its signs and units. The grid may also be too coarse."
        )


def _train(
    job: Job, choice: Choice, kind: type[Network], plan: DataPlan, context: FitContext, error: ResidualError, start: int
) -> FittedModel:
    """Train the network for the rest of the budget. The unsolved inputs are the plan's samples from `start` on."""
    keywords, budget = job.keywords, job.budget
    scaling, device = context.loader.scaling, context.loader.device
    settings: dict[str, Any] = {"model": choice.name, "prefer": "accuracy", "preset": None, "seed": context.seed}
    settings |= {"holdout": None, "threads": torch.get_num_threads(), "device": str(device)}
    if budget.seconds and device.type == "cpu":
        context.most_threads = use_free_cores()

    rows = np.arange(start, len(plan.data))
    scaled = scaling.samples(plan.data, rows)
    ood_detector = OODDetector.measured(scaling, scaled, len(scaled), None)
    model = _build(choice, kind, plan.layout, scaled).to(device)
    stated = checked_train_config(*(keywords[key] for key in ("learning_rate", "batch_size", "loss", "optimizer")))
    overrides = {name: value for name, value in stated.items() if value is not None}
    config = train_config_for(model, replace(context, training_count=len(rows)), overrides, is_fine_tuning=False)
    if "batch_size" not in overrides:
        values = MESH_FREE_VALUES_PER_BATCH if model.mesh_free else VALUES_PER_BATCH
        most = max(SMALLEST_BATCH, values // scaled.values_per_sample)
        config = replace(config, batch_size=min(config.batch_size, most))

    selection = ModelSelection(context, choice, overrides, Checkpoints(None, None, resume=False))
    reason = "it suits a residual on this grid" if choice.name == "auto" else ASKED
    unsolved = UnsolvedSamples(scaled.to(device), _physical_inputs(plan.data, rows, device))
    selection.pool.candidates.append(Candidate(name_of(model), reason))
    selection.pool.runs[0] = ResidualRun(model, config, context.validation.quick, context.seed, unsolved, error)
    outcome = FinalTraining(selection.pool, 0).train()

    intervals = ConformalIntervals.calibrated(ood_detector, not outcome.model.mesh_free, *outcome.held_out)
    training = training_record(selection, outcome, settings, plan.usable)
    warn_of_trouble(training, outcome, context, plan)
    fingerprints = plan.seen_fingerprints(), plan.held_out_fingerprints()
    return FittedModel(
        outcome.model, scaling, ood_detector, intervals, read_spec_of(plan.data), training, *fingerprints
    )


def _build(choice: Choice, kind: type[Network], layout: Layout, samples: Samples) -> Network:
    if choice.module is not None:
        return OwnModel.around(choice.module, layout, samples)
    return kind.build(layout, samples, **choice.options)
