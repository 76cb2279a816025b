"""`fit`: from data to a surrogate."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from multiop import terminal
from multiop.data.files.streamed import StreamedData
from multiop.data.meshes.study import MeshData
from multiop.data.operator_data import OperatorData, layout_of, read_spec_of
from multiop.devices import checked_device, isolated_torch_state
from multiop.equations.for_data import Equation
from multiop.errors import MultiopError, argument
from multiop.models import MODELS
from multiop.models.base import Model, Preference
from multiop.models.custom import OwnModel
from multiop.surrogate.design import design_of
from multiop.surrogate.fitted import Data, FittedModel
from multiop.surrogate.io import container
from multiop.surrogate.scaling import ScalingRules
from multiop.surrogate.scaling.limits import checked_limits, set_limits
from multiop.surrogate.surrogate import Surrogate, fitted_model
from multiop.surrogate.uncertainty.held_out import measure_held_out_errors
from multiop.surrogate.uncertainty.intervals import ConformalIntervals
from multiop.surrogate.uncertainty.ood import OODDetector
from multiop.training.arguments import (
    FitArguments,
    checked_budget,
    checked_holdout,
    checked_literal,
    checked_memory,
    checked_positive,
    checked_seed,
    checked_train_config,
)
from multiop.training.budget import Budget
from multiop.training.causal.fit import fit_causal
from multiop.training.causal.route import causal_route
from multiop.training.checkpoints import BEGUN_BY_VERSION, Checkpoints, State
from multiop.training.coarse import read_coarse, scaled_coarse
from multiop.training.context import Outcome
from multiop.training.dataset.plan import DataPlan, DataSplit
from multiop.training.dataset.prepare import build_context
from multiop.training.dataset.usable_runs import UsableRuns, with_labels_of
from multiop.training.distributed import worker
from multiop.training.distributed.group import ProcessGroup
from multiop.training.distributed.together import fit_together
from multiop.training.meshes.fit import MeshFit
from multiop.training.meshes.request import MeshChoice
from multiop.training.meshes.together import fit_meshes
from multiop.training.objective import seeded
from multiop.training.physics.learn import learn_from_physics
from multiop.training.physics.residual_error import Residual
from multiop.training.physics.unsolved import Unsolved
from multiop.training.record import training_record, warn_of_trouble
from multiop.training.selection.auto import FIELD_NET, ModelSelection
from multiop.training.selection.request import Choice, chosen, with_preference
from multiop.training.threads import use_free_cores


def fit(
    data: OperatorData | None = None,
    *,
    unsolved: Unsolved | Data | None = None,
    equation: Equation | None = None,
    residual: Residual | None = None,
    coarse: Data | None = None,
    model: str | torch.nn.Module = "auto",
    causal: str | None = None,
    prefer: str = "accuracy",
    preset: str | None = None,
    init: Surrogate | None = None,
    time: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    holdout: float | None = None,
    keep_failed: bool = False,
    bounds: Mapping[str, tuple[float | None, float | None] | str] | None = None,
    options: Mapping[str, Any] | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    loss: str | None = None,
    optimizer: str | None = None,
    threads: int | None = None,
    device: str = "cpu",
    memory: float | None = 1.0,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    resume: bool = False,
    progress: bool = True,
    _process_group: ProcessGroup | None = None,
) -> Surrogate:
    """Train a surrogate on `data`.

        surrogate = multiop.fit(data, time=120, holdout=0.2)
        print(surrogate.evaluate(data)["relative_l2"])

    Runs that failed, and duplicates, are named in a warning and left out. Ctrl-C ends the training early, and the
    best model so far is returned.

    Under torchrun, every process must make the same call. They train one model, and each returns a copy of it. Only the
    first writes checkpoints.

    Args:
        data: The samples and the roles of their variables, from `OperatorData`, `read` or `generate`.
        unsolved: Further inputs and parameters that have no outputs, in any form that `predict` takes. Without
            `data`, give an `Unsolved`, which names the variables.
        equation: The equation that gives their outputs: a TOML file, a dict of its keys, or the text of a periodic
            one. It is solved for as many of them as a share of the budget allows.
        residual: In place of `equation`, a differentiable function that is zero for a solution, such as
            `lambda f: f.derivative(f.a * f.u_x, "x") + 1`. It may also return a list, with boundary conditions.
        coarse: Cheap runs of the same variables from a coarser solver, on any grid or mesh, in any form that
            `evaluate` takes. They are used only if they lower the validation error on `data`.
        model: `"auto"` tries the models that suit the data, and keeps the one with the lowest validation error. It may
            also be a name in `multiop.models.MODEL_NAMES`, or your own module with `forward(u, alpha, x)`, of which a
            copy is trained.
        causal: The name of a time axis, along which no output depends on a later input. The surrogate then steps a
            state through histories of any length.
        prefer: `"accuracy"`, or `"speed"` to have `auto` choose among the models that are cheapest to predict with.
        preset: A name in `multiop.models.PRESET_NAMES`: one of the paper's configurations, trained as in the paper and
            by default for its 100,000 steps.
        init: A surrogate whose network is trained further, on data with the same variables and points. It is left
            as it is.
        time: The budget in seconds of wall time for everything, model selection included. The default is 60. The fit
            ends sooner when nothing is left to gain.
        steps: A budget in optimiser steps, in place of `time`. No decision then reads the clock, so the same seed,
            threads, device and versions give the same weights.
        seed: The seed of the split, the initial weights and the batches.
        holdout: A fraction of the samples that neither training nor any choice sees. `evaluate` scores them when it
            is given the same data.
        keep_failed: Whether to train on runs that seem to have diverged, or that hold a number such as −9999.
        bounds: The lowest and highest value that an output can take, such as `{"S": (0, 1)}`, with None for an open
            end. Its predictions and intervals are clipped to them.
        options: The sizes of a named network, such as `{"width": 96}`.
        learning_rate: The highest learning rate. By default each network has its own.
        batch_size: The size of each step's batch. By default each network has its own.
        loss: `"relative-l2"`, which is the default, or `"mse"`.
        optimizer: `"soap"`, which is the default, or `"adamw"`.
        threads: The number of CPU threads. By default PyTorch chooses it. With `time`, fewer are used where that is
            quicker.
        device: The PyTorch device to train on, such as `"cuda"`.
        memory: The most gigabytes of samples to hold at once, of data that `read` has left in its files. None
            stands for the default.
        checkpoint: A file to which the state of the training is written every 10 seconds or so.
        checkpoint_every: The number of steps between two checkpoints, in place of those seconds.
        resume: Whether to go on from `checkpoint`, if it exists. The data and the arguments that shape the training
            must be the same as before.
        progress: Whether to show the progress on standard error.

    Returns:
        The trained surrogate. Its `describe()` tells which model was chosen, why, and with what error.
    """
    if unsolved is not None or equation is not None or residual is not None:
        # So far the only locals are the arguments.
        return learn_from_physics(fit, **locals())
    _check_is_operator_data(data)
    assert data is not None
    time, steps = checked_budget(time, steps)
    arguments = FitArguments(
        time=time,
        steps=steps,
        seed=checked_seed(seed),
        threads=checked_positive("threads", threads, int),
        train_config=checked_train_config(learning_rate, batch_size, loss, optimizer),
        holdout=checked_holdout(holdout),
        memory=checked_memory(memory),
        prefer=checked_literal("preference", prefer, Preference),
        preset=preset,
        keep_failed=keep_failed,
    )
    checkpoint_every = checked_positive("checkpoint_every", checkpoint_every, int)
    if isinstance(data, MeshData):
        if causal is not None or coarse is not None:
            keyword = argument("coarse" if causal is None else "causal")
            raise MultiopError(f"{keyword} needs one grid or mesh for all runs, but each has its own.")
        mesh_choice = MeshChoice.of(data.task, model, options or {}, init, bounds, arguments)
        checkpoints = Checkpoints(None if checkpoint is None else Path(checkpoint), checkpoint_every, resume)
        fit_arrays = partial(fit, model="kernel", steps=1, seed=seed, keep_failed=True, progress=False)
        return fit_meshes(
            MeshFit(data, mesh_choice, arguments, checkpoints, fit_arrays), device, progress, _process_group
        )
    time_axis, model = causal_route(data, causal, model)
    if time_axis is not None:
        unused = {"init": init, "options": options, "bounds": bounds, "resume": resume, "device": str(device) != "cpu"}
        return fit_causal(data, time_axis, model, arguments, unused | {"coarse": coarse is not None}, progress)
    limits = checked_limits(bounds, [output.name for output in layout_of(data).description.outputs])
    choice = with_preference(chosen(model, preset, options or {}, layout_of(data), init), prefer)
    earlier = None if init is None else fitted_model(init)

    if coarse is not None and (choice.name not in ("auto", FIELD_NET) or init is not None or preset is not None):
        raise MultiopError(f"Only a new '{FIELD_NET}' learns from {argument('coarse')}. Leave the model to auto.")
    coarse_runs = None if coarse is None else read_coarse(coarse, data)

    def train(process_group: ProcessGroup) -> FittedModel:
        if coarse_runs is not None and process_group.size > 1:
            raise MultiopError(f"A fit with {argument('coarse')} runs in one process. Start it without torchrun.")
        checkpoints = Checkpoints(None if checkpoint is None else Path(checkpoint), checkpoint_every, resume)
        fitted = _train(data, coarse_runs, choice, earlier, arguments, device, checkpoints, process_group, progress)
        set_limits(fitted.scaling, limits)
        return fitted

    if _process_group is not None:
        return Surrogate(train(_process_group))
    return Surrogate(fit_together(train, data, device, arguments.threads, _own_module(choice)))


def _own_module(choice: Choice) -> torch.nn.Module | None:
    """Return the user's module, whether it was given itself or in a surrogate to train further."""
    return choice.trained.operators[0] if isinstance(choice.trained, OwnModel) else choice.module


def _train(
    data: OperatorData,
    coarse: OperatorData | None,
    choice: Choice,
    earlier: FittedModel | None,
    arguments: FitArguments,
    device: str,
    checkpoints: Checkpoints,
    process_group: ProcessGroup,
    progress: bool,
) -> FittedModel:
    """Do the whole fit, as the only process or the first of several."""
    data = load_if_it_fits(data, arguments.memory, process_group)
    torch_device = checked_device(process_group.device(device))

    budget = arguments.start_budget()
    plan = _plan_data(data, choice, earlier, arguments, budget, checkpoints, process_group, progress)
    settings = _main_settings(choice, arguments, budget)
    if coarse is not None:
        settings["coarse runs"] = len(coarse)
    stored = checkpoints.start(settings | _other_settings(choice, arguments, plan, process_group), plan.checksum())

    with (
        isolated_torch_state(arguments.seed, arguments.threads, torch_device),
        budget.ended_by_ctrl_c(),
        terminal.progress("Training", shown=progress) as report,
    ):
        hardware = _hardware(process_group, torch_device)
        # A budget in steps is reproducible, which needs the same threads throughout.
        most_threads = None
        if budget.seconds and process_group.size == 1 and torch_device.type == "cpu":
            most_threads = use_free_cores()
        context = build_context(plan, process_group, torch_device, budget, report, arguments.seed)
        context.most_threads = most_threads
        if coarse is not None:
            context.coarse = scaled_coarse(coarse, context.loader.scaling, context.training)
        selection = ModelSelection(context, choice, arguments.config_overrides, checkpoints)
        fitted, outcome = _select_and_calibrate(selection, plan, stored, settings | hardware)
    warn_of_trouble(fitted.training, outcome, context, plan)
    return fitted


def _check_is_operator_data(data: object) -> None:
    if not isinstance(data, OperatorData):
        raise MultiopError(
            f"fit takes an OperatorData, but got {type(data).__name__}. Wrap arrays as "
            "multiop.OperatorData(arrays, inputs=[…], params=[…], outputs=[…]), or open a file with multiop.read."
        )


def load_if_it_fits(data: OperatorData, gigabytes: float, process_group: ProcessGroup) -> OperatorData:
    """Read streamed data into memory if there is room, unless several processes are each to read their share."""
    if isinstance(data, StreamedData) and process_group.size == 1 and data.fits_in(gigabytes):
        return data.load()
    return data


def _plan_data(
    data: OperatorData,
    choice: Choice,
    earlier: FittedModel | None,
    arguments: FitArguments,
    budget: Budget,
    checkpoints: Checkpoints,
    process_group: ProcessGroup,
    progress: bool,
) -> DataPlan:
    """Scan the samples once, leave out the bad runs, and decide how the others are split and scaled."""
    layout = layout_of(data) if choice.trained is None else choice.trained.layout
    is_streamed = isinstance(data, StreamedData)
    with terminal.progress("Reading", shown=progress) as report:
        scan = worker.scan(process_group, data, layout, report)
    if is_streamed:
        # Data in memory was read before the clock started, so this first reading does not count either.
        budget.restart()

    # The networks in such a checkpoint were trained with the split and the scaling of that version.
    as_version_1 = checkpoints.resumes_version_1()
    if as_version_1:
        usable = UsableRuns(np.arange(len(data)))
    else:
        usable = UsableRuns.of(data, layout, scan, keep_failed=arguments.keep_failed)
        if earlier is None:
            layout = with_labels_of(layout, data, scan, usable.rows)

    kind = MODELS.get(choice.name, Model)
    rules = ScalingRules(
        grid_dims=kind.grid_dims(layout),
        must_be_affine=kind.can_be_compiled(choice.options),
        sentinels=usable.sentinels,
        as_version_1=as_version_1,
    )
    split = DataSplit.of(data, scan, usable, arguments.holdout, arguments.seed, arguments.memory, earlier)
    return DataPlan(data, layout, scan, usable, split, rules, earlier)


def _select_and_calibrate(
    selection: ModelSelection, plan: DataPlan, stored: State | None, settings: dict[str, Any]
) -> tuple[FittedModel, Outcome]:
    """Select and train the model, and add its out-of-distribution check, its intervals and its record."""
    context = selection.context
    scaling = context.loader.scaling
    # This comes first, so that the training ends with little else left to do within the budget.
    earlier_detector = None if plan.earlier is None else plan.earlier.ood_detector
    with seeded(0):
        ood_detector = OODDetector.measured(scaling, context.training, context.training_count, earlier_detector)

    if stored is not None:
        selection.resume(stored)
    outcome = selection.select()

    intervals = ConformalIntervals.calibrated(ood_detector, not outcome.model.mesh_free, *outcome.held_out)
    intervals.tensors.update(measure_held_out_errors(outcome.model, scaling, *outcome.held_out))
    training = training_record(selection, outcome, settings, plan.usable)
    seen, held_out = plan.seen_fingerprints(), plan.held_out_fingerprints()
    earlier_design = None if plan.earlier is None else plan.earlier.design
    design = design_of(context.layout, [context.training, context.validation.samples], training.samples, earlier_design)
    fitted = FittedModel(
        outcome.model, scaling, ood_detector, intervals, read_spec_of(plan.data), training, seen, held_out, design
    )
    return fitted, outcome


def _main_settings(choice: Choice, arguments: FitArguments, budget: Budget) -> dict[str, Any]:
    """Return the settings that both the surrogate and its checkpoints record."""
    return {
        "model": choice.name,
        "prefer": arguments.prefer,
        "preset": arguments.preset,
        "time": budget.seconds,
        "steps": budget.steps,
        "seed": arguments.seed,
        "holdout": arguments.holdout,
    }


def _other_settings(
    choice: Choice, arguments: FitArguments, plan: DataPlan, process_group: ProcessGroup
) -> dict[str, Any]:
    """Return what else a resumed fit must share with its checkpoint. The keys are part of the checkpoint format."""
    initial_weights = None if plan.earlier is None else container.checksum(plan.earlier.model.state_dict(), {})[:12]
    return arguments.train_config | {
        "options": choice.options,
        "samples in memory": plan.split.window_size,
        "processes": process_group.size,
        "keep_failed": arguments.keep_failed,
        "vectors": [list(components) for components in plan.layout.description.vectors],
        BEGUN_BY_VERSION: 1 if plan.rules.as_version_1 else container.FORMAT_VERSION,
        "init": initial_weights,
    }


def _hardware(process_group: ProcessGroup, device: torch.device) -> dict[str, Any]:
    """Return what the surrogate records of where it was trained."""
    hardware: dict[str, Any] = {"threads": torch.get_num_threads(), "device": str(device)}
    if process_group.size > 1:
        hardware["processes"] = process_group.size
    return hardware
