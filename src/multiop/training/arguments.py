"""The arguments of `fit` that do not depend on the data, all checked before any work."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar, get_args

import numpy as np

from multiop.errors import MultiopError, argument, unknown
from multiop.models.base import Loss, Optimizer
from multiop.models.published.presets import PAPER_RECIPE, PAPER_STEPS
from multiop.training.budget import Budget

DEFAULT_SECONDS = 60.0
DEFAULT_GIGABYTES = 1.0
LARGEST_BATCH = 2**18

Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class FitArguments:
    """The checked values of the parameters of `fit` that have these names."""

    time: float | None
    steps: int | None
    seed: int
    threads: int | None
    train_config: dict[str, Any]
    """The fields of `TrainConfig` that `fit` takes, with None for each that was not given."""
    holdout: float | None
    memory: float
    prefer: str
    preset: str | None
    keep_failed: bool

    @property
    def config_overrides(self) -> dict[str, Any]:
        """What replaces a network's default `TrainConfig`: the values given, on top of the paper's for a preset."""
        given = {name: value for name, value in self.train_config.items() if value is not None}
        return given if self.preset is None else vars(PAPER_RECIPE) | given

    def start_budget(self) -> Budget:
        """Return the budget that was given or the default, with its clock running from now."""
        if self.time is not None or self.steps is not None:
            return Budget(seconds=self.time, steps=self.steps)
        return Budget(seconds=DEFAULT_SECONDS) if self.preset is None else Budget(steps=PAPER_STEPS)


def checked_positive(keyword: str, value: Any, kind: type[Number]) -> Number | None:
    """Return the argument as a finite number of that kind above 0, or None if it was not given."""
    if value is None:
        return None
    is_number = isinstance(value, int | float | np.integer | np.floating)
    if not (is_number and 0 < float(value) < math.inf and kind(value) == value):
        noun = "whole number" if kind is int else "number"
        raise MultiopError(f"{argument(keyword)} must be a {noun} above 0, but is {value!r}.")
    return kind(value)


def checked_budget(time: Any, steps: Any) -> tuple[float | None, int | None]:
    """Return the seconds and the steps, of which at most one may be given."""
    if time is not None and steps is not None:
        raise MultiopError(
            f"Both {argument('time')} and {argument('steps')} are given, but a run has one budget. Keep one of them."
        )
    return checked_positive("time", time, float), checked_positive("steps", steps, int)


def checked_memory(memory: Any) -> float:
    """Return the gigabytes of samples to hold at once, which are the default for None."""
    return checked_positive("memory", memory, float) or DEFAULT_GIGABYTES


def checked_seed(seed: Any) -> int:
    """Return the seed as a whole number that both NumPy and PyTorch take."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise MultiopError(f"{argument('seed')} must be a whole number of at least 0, but is {seed!r}.")
    return int(seed)


def checked_holdout(holdout: float | None) -> float | None:
    """Return the fraction to hold out, which must leave samples on both sides."""
    if holdout is not None and not (isinstance(holdout, Real) and 0 < float(holdout) < 1):
        raise MultiopError(f"{argument('holdout')} is a fraction between 0 and 1, such as 0.2, but is {holdout}.")
    return holdout


def checked_literal(noun: str, value: Any, literal: Any) -> Any:
    """Return the argument if it is None or one of the values of a `Literal` type. `noun` names it in the error."""
    if value is not None and value not in get_args(literal):
        raise unknown(noun, str(value), get_args(literal))
    return value


def checked_train_config(learning_rate: Any, batch_size: Any, loss: Any, optimizer: Any) -> dict[str, Any]:
    """Return these fields of `TrainConfig` by name, with None for each that was not given."""
    fields = {
        "learning_rate": checked_positive("learning_rate", learning_rate, float),
        "batch_size": checked_positive("batch_size", batch_size, int),
        "loss": checked_literal("loss", loss, Loss),
        "optimizer": checked_literal("optimizer", optimizer, Optimizer),
    }
    if batch_size is not None and batch_size > LARGEST_BATCH:
        raise MultiopError(f"{argument('batch_size')} is {batch_size:,}, but the limit is {LARGEST_BATCH:,}.")
    return fields
