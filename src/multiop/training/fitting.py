"""`fit`: from data to a surrogate."""

import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from multiop import __version__, terminal
from multiop.data.operator_data import OperatorData, layout_of, operators_of, recipe_of
from multiop.errors import MultiopError, warn
from multiop.models.model import Loss, Optimizer
from multiop.models.presets import PAPER_RECIPE, PAPER_STEPS
from multiop.surrogate.metadata import Training
from multiop.surrogate.provenance import fingerprints
from multiop.surrogate.scaling import Scaling
from multiop.surrogate.surrogate import Surrogate
from multiop.training import arguments, split
from multiop.training.budget import Budget
from multiop.training.choice import chosen
from multiop.training.search import Search, finite
from multiop.training.validation import Validation

DEFAULT_SECONDS = 60.0
FEWEST_SAMPLES = 3
LARGEST_BATCH = 2**18


def fit(
    data: OperatorData,
    *,
    model: str | torch.nn.Module = "auto",
    preset: str | None = None,
    init: Surrogate | None = None,
    time: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    holdout: float | None = None,
    options: Mapping[str, Any] | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    loss: str | None = None,
    optimizer: str | None = None,
    threads: int | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> Surrogate:
    """Train a surrogate on `data`.

    `time` is seconds of wall time for everything, model selection included: by default 60, or less when
    nothing is left to gain. With `steps` instead, no decision reads the clock, so the same seed, threads,
    device and versions give the same weights. `holdout` is a fraction of the samples that no choice sees,
    which `evaluate` scores when given the same data. `options` sets the sizes of a named model. Ctrl-C
    ends the training early, and the best model so far is returned.

    A `preset` is a configuration of the paper, with its recipe and by default its 100,000 steps. `model` may
    be your own module with `forward(u, alpha, x)`; a copy of it is trained. `init` is a surrogate whose
    network is trained further, on data with the same variables and points.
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
    layout = layout_of(data)
    choice, where = chosen(model, preset, options or {}, layout, init), arguments.checked_device(device)
    layout = layout if init is None else init._layout
    changes = {name: value for name, value in recipe.items() if value is not None}
    if preset is not None:
        changes, steps = vars(PAPER_RECIPE) | changes, steps or (None if time else PAPER_STEPS)

    budget = Budget(steps=steps) if steps else Budget(seconds=time or DEFAULT_SECONDS)
    with (
        _isolated(seed, threads),
        budget.ended_by_ctrl_c(),
        terminal.progress("Training", shown=progress) as report,
    ):
        groups = _groups(data)
        training_rows, validation_rows, held_out = _split(len(data), holdout, groups, seed)
        rows = np.concatenate([training_rows, validation_rows])
        scaling = (
            Scaling.measured(layout, data, training_rows)
            if init is None
            else init._scaling.widened(data, training_rows)
        )
        samples = scaling.samples(data, rows, groups).to(where)
        marks = fingerprints(data)
        validation = Validation(samples[len(training_rows) :], scaling)
        mean_error = validation.of_training_mean()
        search = Search(layout, samples, validation, budget, report, seed, changes)
        outcome = search.best() if choice.name == "auto" else search.named(choice)
        used_threads = torch.get_num_threads()

    run = outcome.run
    settings = {
        "model": choice.name,
        "preset": preset,
        "time": budget.seconds,
        "steps": steps,
        "seed": seed,
        "holdout": holdout,
    }
    training = Training(
        samples=len(rows),
        validation_samples=len(validation_rows),
        validation_error=finite(outcome.error),
        baselines={"mean": finite(mean_error)} | {name: finite(o.error) for name, o in search.solved.items()},
        choice=outcome.choice,
        contenders=search.contenders,
        refitted=outcome.refitted,
        curve=tuple(run.curve) if run else (),
        steps=run.steps if run else 0,
        seconds=None if steps else round(budget.elapsed, 2),
        interrupted=budget.interrupted,
        divergences=sum(entry.run.divergences for entry in search.entries if entry.run is run or choice.name != "auto"),
        settings=settings | {"threads": used_threads, "device": str(where)} | (vars(run.recipe) if run else {}),
        versions={
            "multiop": __version__,
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        },
    )
    _warn_of_trouble(training)
    seen = np.unique(marks[rows]) if init is None else np.union1d(marks[rows], init._seen)
    return Surrogate(outcome.model, scaling, recipe_of(data), training, seen, np.unique(marks[held_out]))


@contextmanager
def _isolated(seed: int, threads: int | None) -> Iterator[None]:
    """Leave the caller's random state, threads and gradient mode as they were."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(before)


def _groups(data: OperatorData) -> np.ndarray | None:
    """What stays together: the user's groups, or whole operators if enough are left to learn α from."""
    operators, description = operators_of(data), layout_of(data).description
    if operators is None:
        return None
    if description.group is None:
        has_labels = all(param.categories for param in description.params)
        return operators if operators.max() + 1 >= split.FEWEST_GROUPS and not has_labels else None
    if operators.max() == 0:
        raise MultiopError(
            f"The group '{description.group}' has one value for all samples, so no group can be held out for "
            "validation. Leave out --group."
        )
    return operators


def _split(
    count: int, holdout: float | None, groups: np.ndarray | None, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if holdout is not None and not 0 < holdout < 1:
        raise MultiopError(f"--holdout is a fraction between 0 and 1, such as 0.2, but is {holdout}.")
    random, rows = np.random.default_rng(seed), np.arange(count)
    held_out = rows[:0]
    if holdout is not None:
        rows, held_out = split.set_aside(rows, max(1, round(holdout * count)), groups, random)
    if len(rows) < FEWEST_SAMPLES or (groups is not None and len(np.unique(groups[rows])) < 2):
        raise MultiopError(
            f"Training needs at least {FEWEST_SAMPLES} samples, and two groups if it has any, but has "
            f"{len(rows)} samples. If the samples are on another axis, name it, as in --output NAME:x,sample."
        )
    return *split.set_aside(rows, split.validation_count(len(rows)), groups, random), held_out


def _warn_of_trouble(training: Training) -> None:
    if training.interrupted:
        warn("Training was interrupted. This is the best model so far.")
    if training.divergences:
        warn(
            f"Training diverged {training.divergences} time(s), and went back to its best weights with a lower "
            "learning rate. Those weights are kept. Try a smaller --learning-rate."
        )
