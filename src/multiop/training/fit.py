"""`fit`: from data to a surrogate."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from multiop import terminal
from multiop.data.files.streamed import StreamedData
from multiop.data.operator_data import OperatorData, layout_of, recipe_of
from multiop.data.schema.roles import Roles
from multiop.devices import checked_device, reproducible_convolutions
from multiop.errors import MultiopError, warn
from multiop.models import MODELS
from multiop.models.base import Loss, Model, Optimizer, Preference
from multiop.models.published.presets import PAPER_RECIPE, PAPER_STEPS
from multiop.surrogate.io import container
from multiop.surrogate.io.file import FittedModel
from multiop.surrogate.scaling import ScalingRules
from multiop.surrogate.surrogate import Surrogate
from multiop.surrogate.uncertainty.intervals import ConformalIntervals
from multiop.surrogate.uncertainty.ood import OODDetector
from multiop.training import arguments
from multiop.training.budget import Budget
from multiop.training.checkpoints import Checkpoints
from multiop.training.dataset.prepare import DataSplit, prepared
from multiop.training.dataset.usable_runs import UsableRuns, with_labels_of
from multiop.training.distributed import worker
from multiop.training.distributed.group import ProcessGroup
from multiop.training.objective import seeded
from multiop.training.record import record_of, warn_of_trouble
from multiop.training.selection.auto import Search
from multiop.training.selection.request import chosen

DEFAULT_SECONDS = 60.0
LARGEST_BATCH = 2**18
# The option that says by which format version a checkpoint's fit was begun.
VERSION = "begun by format version"


def fit(
    data: OperatorData,
    *,
    model: str | torch.nn.Module = "auto",
    prefer: str = "accuracy",
    preset: str | None = None,
    init: Surrogate | None = None,
    time: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    holdout: float | None = None,
    keep_failed: bool = False,
    options: Mapping[str, Any] | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    loss: str | None = None,
    optimizer: str | None = None,
    threads: int | None = None,
    device: str = "cpu",
    memory: float = 1.0,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    resume: bool = False,
    progress: bool = True,
    _process_group: ProcessGroup | None = None,
) -> Surrogate:
    """Train a surrogate on `data`.

    `time` is seconds of wall time for everything, model selection included: by default 60, or less when
    nothing is left to gain. With `steps` instead, no decision reads the clock, so the same seed, threads,
    device and versions give the same weights. `holdout` is a fraction of the samples that no choice sees,
    which `evaluate` scores when given the same data. `options` sets the sizes of a named model. Ctrl-C
    ends the training early, and the best model so far is returned. With `prefer="speed"`, `auto` chooses among
    the models that are cheapest to predict with.

    Runs that failed, and duplicates, are named in a warning and left out. With `keep_failed`, a run that seems to
    have diverged or holds a number such as −9999 is trained on all the same.

    A `preset` is a configuration of the paper, with its recipe and by default its 100,000 steps. `model` may
    be your own module with `forward(u, alpha, x)`; a copy of it is trained. `init` is a surrogate whose
    network is trained further, on data with the same variables and points.

    Of data that `read` left in its files, at most `memory` gigabytes are held at once. The state of the training
    goes to the file `checkpoint` every few seconds, or `checkpoint_every` steps, and `resume` goes on from it.
    """
    if not isinstance(data, OperatorData):
        raise MultiopError(
            f"fit takes an OperatorData, but got {type(data).__name__}. Wrap arrays as "
            "multiop.OperatorData(arrays, inputs=[…], params=[…], outputs=[…]), or open a file with multiop.read."
        )
    (time, steps), seed = arguments.checked_budget(time, steps), arguments.checked_seed(seed)
    threads = arguments.positive("threads", threads, int)
    recipe = {
        "learning_rate": arguments.positive("learning-rate", learning_rate, float),
        "batch_size": arguments.positive("batch-size", batch_size, int),
        "loss": arguments.one_of("loss", loss, Loss),
        "optimizer": arguments.one_of("optimizer", optimizer, Optimizer),
    }
    if (recipe["batch_size"] or 0) > LARGEST_BATCH:
        raise MultiopError(f"--batch-size is {batch_size:,}, but the limit is {LARGEST_BATCH:,}.")
    if holdout is not None and not 0 < holdout < 1:
        raise MultiopError(f"--holdout is a fraction between 0 and 1, such as 0.2, but is {holdout}.")
    arguments.positive("memory", memory, float)
    every, process_group = (
        arguments.positive("checkpoint-every", checkpoint_every, int),
        _process_group or ProcessGroup(),
    )
    checkpoints = Checkpoints(None if checkpoint is None else Path(checkpoint), every, resume)
    if isinstance(data, StreamedData) and process_group.size == 1 and data.fits_in(memory):
        data = data.loaded()
    layout, earlier = layout_of(data), init._parts if isinstance(init, Surrogate) else None
    choice, where = chosen(model, preset, options or {}, layout, init), checked_device(process_group.device(device))
    if arguments.one_of("preference", prefer, Preference) == "speed":
        if choice.name != "auto":
            raise MultiopError("--prefer speed tells `auto` what to choose. Leave out --model, --preset and --init.")
        choice = replace(choice, prefers_speed=True)
    layout = layout if choice.trained is None else choice.trained.layout
    changes = {name: value for name, value in recipe.items() if value is not None}
    if preset is not None:
        changes, steps = vars(PAPER_RECIPE) | changes, steps or (None if time else PAPER_STEPS)
    budget = Budget(steps=steps) if steps else Budget(seconds=time or DEFAULT_SECONDS)
    settings: dict[str, Any] = {
        "model": choice.name,
        "prefer": prefer,
        "preset": preset,
        "time": budget.seconds,
        "steps": steps,
        "seed": seed,
        "holdout": holdout,
    }

    is_streamed = isinstance(data, StreamedData)
    with terminal.progress("Reading", shown=progress and is_streamed) as report:
        scan = worker.scan(process_group, data, layout, report)
    if is_streamed:
        budget.restart()
    as_version_1 = _is_of_version_1(checkpoints)
    if as_version_1:
        usable = UsableRuns(np.arange(len(data)))
    else:
        usable = UsableRuns.of(data, layout, scan, keep_failed=keep_failed)
        layout = layout if earlier else with_labels_of(layout, data, scan, usable.rows)
    kind = MODELS.get(choice.name, Model)
    rules = ScalingRules(
        grid_dims=kind.grid_dims(layout),
        must_be_affine=kind.can_be_compiled(choice.options),
        sentinels=usable.sentinels,
        as_version_1=as_version_1,
    )
    plan = DataSplit.of(data, scan, usable, holdout, seed, memory, earlier)
    stored = checkpoints.start(
        settings
        | recipe
        | {
            "options": choice.options,
            "samples in memory": plan.window,
            "processes": process_group.size,
            "keep_failed": keep_failed,
            "vectors": list(map(list, layout.description.vectors)),
            VERSION: 1 if as_version_1 else container.FORMAT_VERSION,
            "init": earlier and container.checksum(earlier.model.state_dict(), {})[:12],
        },
        hashlib.sha256(
            scan.checksums.tobytes() + Roles.of(layout.description).model_dump_json(exclude={"vectors"}).encode()
        ).hexdigest(),
    )
    with (
        _isolated(seed, threads, where),
        budget.ended_by_ctrl_c(),
        terminal.progress("Training", shown=progress) as report,
    ):
        context = prepared(data, layout, scan, plan, earlier, rules, process_group, where, budget, report, seed)
        scaling = context.loader.scaling
        with seeded(0):
            ood_detector = OODDetector.measured(
                scaling, context.training, context.count, earlier.ood_detector if earlier else None
            )
        search = Search(context, choice, changes, checkpoints)
        if stored is not None:
            search.resume(stored)
        outcome = search.outcome()
        intervals = ConformalIntervals.calibrated(ood_detector, not outcome.model.mesh_free, *outcome.held_out)
        processes = {"processes": process_group.size} if process_group.size > 1 else {}
        settings |= {"threads": torch.get_num_threads(), "device": str(where)} | processes
        training = record_of(search, outcome, settings, usable)

    warn_of_trouble(training, outcome)
    if outcome.entry is None and len(context.loader.windows) > 1:
        warn(f"This closed form saw at most {plan.window:,} of the samples, which is what --memory holds.")
    seen = np.unique(scan.marks[np.concatenate([plan.training, plan.validation])])
    held_out = np.unique(scan.marks[plan.held_out])
    # A rounded copy has another fingerprint, and `evaluate` must not take it for a new sample.
    seen = np.union1d(seen, np.setdiff1d(scan.marks[list(usable.copies)], held_out))
    seen = seen if earlier is None else np.union1d(seen, earlier.seen)
    return Surrogate(
        FittedModel(outcome.model, scaling, ood_detector, intervals, recipe_of(data), training, seen, held_out)
    )


@contextmanager
def _isolated(seed: int, threads: int | None, device: torch.device) -> Iterator[None]:
    """Leave the caller's random state, threads, gradient mode and cuDNN settings as they were."""
    before, gpus = torch.get_num_threads(), [device] * (device.type == "cuda")
    torch.set_num_threads(threads or before)
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad(), reproducible_convolutions():
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.set_rng_state(torch.Generator(gpu).manual_seed(seed).get_state(), gpu)
            yield
    finally:
        torch.set_num_threads(before)


def _is_of_version_1(checkpoints: Checkpoints) -> bool:
    """Whether the fit goes on from networks that were trained with the split and the scaling of that version."""
    if not checkpoints.resume or checkpoints.path is None:
        return False
    try:
        stored = container.read(checkpoints.path)[1].get(container.CHECKPOINT)
    except MultiopError:
        # `Checkpoints.start` says what is wrong with the file.
        return False
    return stored is not None and stored["options"].get(VERSION, 1) == 1
