"""The whole state of a fit in a file, written now and then between two steps."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from multiop import terminal
from multiop.atomic import check_writable, remove_leftovers
from multiop.errors import MultiopError, argument, in_callers_terms, warn
from multiop.surrogate.io import container
from multiop.training.budget import Budget

SECONDS_BETWEEN = 10.0
# Writing takes no more than this share of the time.
MOST_TIME = 0.02
# The setting that says by which format version a checkpoint's fit was begun.
BEGUN_BY_VERSION = "begun by format version"

State = tuple[dict[str, Any], dict[str, Tensor]]
"""What a checkpoint holds: its JSON, and its tensors by name."""


class Checkpoints:
    """Writes a fit's state to `path`, `every` so many steps or else by the clock. With no path it does nothing."""

    def __init__(self, path: Path | None, every: int | None, resume: bool) -> None:
        if path is None and (every or resume):
            raise MultiopError("checkpoint_every= and resume= need a file. Pass checkpoint=PATH too.")
        self.path = path
        self.every = every
        self.resume = resume
        self._identity: dict[str, Any] = {}
        self._due = time.monotonic() + SECONDS_BETWEEN
        self._has_failed = False
        if path is not None:
            check_writable(path)

    def resumes_version_1(self) -> bool:
        """Tell whether the fit goes on from a checkpoint that was begun by format version 1."""
        if not self.resume or self.path is None:
            return False
        try:
            stored = container.read(self.path)[1].get(container.CHECKPOINT)
        except MultiopError:
            # `start` says what is wrong with the file.
            return False
        return stored is not None and stored["options"].get(BEGUN_BY_VERSION, 1) == 1

    def start(self, settings: dict[str, Any], data_checksum: str) -> State | None:
        """Note what identifies this fit, and return the state to resume from, or None to start afresh."""
        self._identity = {"options": settings, "data": data_checksum}
        if self.path is None:
            return None
        remove_leftovers(self.path)
        if not self.path.exists():
            if self.resume:
                terminal.say(f"There is no checkpoint '{self.path}', so training starts afresh.")
            return None
        if not self.resume:
            warn(
                f"The checkpoint '{self.path}' will be replaced. To go on from it, stop now and add "
                f"{argument('resume', True)}."
            )
            return None
        return _read_matching(self.path, settings, data_checksum)

    def restore(self, state: State, budget: Budget, device: torch.device) -> None:
        """Put back the budget and the random state. Call it last, so that preparing again costs none of the budget."""
        content, tensors = state
        budget.steps_taken = content["steps"]
        budget.restart(content["seconds"])
        torch.set_rng_state(tensors["random.cpu"])
        if device.type == "cuda" and "random.cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random.cuda"], device)
        self._due = time.monotonic() + SECONDS_BETWEEN

    def after_step(self, budget: Budget, device: torch.device, state: Callable[[], State]) -> None:
        """Write the `state` if that is due, or if the fit is about to stop. A failed write does not end the fit."""
        is_due = budget.steps_taken % self.every == 0 if self.every else time.monotonic() >= self._due
        is_last = budget.interrupted
        budget.owes_checkpoint = self.path is not None and not is_last
        if is_due or is_last:
            self.write(budget, device, state)

    def write(self, budget: Budget, device: torch.device, state: Callable[[], State]) -> None:
        """Write the `state` now."""
        if self.path is None:
            return
        started = time.monotonic()
        content, tensors = state()
        content |= self._identity | {"steps": budget.steps_taken, "seconds": budget.elapsed}
        tensors["random.cpu"] = torch.get_rng_state()
        if device.type == "cuda":
            tensors["random.cuda"] = torch.cuda.get_rng_state(device)
        try:
            container.write(self.path, tensors, {container.CHECKPOINT: content})
        except MultiopError as error:
            if not self._has_failed:
                warn(f"{error} Training goes on, and any earlier checkpoint stays.")
            self._has_failed = True
        self._due = time.monotonic() + max(SECONDS_BETWEEN, (time.monotonic() - started) / MOST_TIME)


def _read_matching(path: Path, settings: dict[str, Any], data_checksum: str) -> State:
    """Read a checkpoint, which must be of a fit with the same settings and data."""
    afresh = f"or leave out {argument('resume', True)} to start afresh"
    try:
        tensors, content = container.read(path)
    except MultiopError as error:
        raise MultiopError(f"Cannot resume: {error} Delete the checkpoint, {afresh}.") from error
    stored = content.get(container.CHECKPOINT)
    if stored is None:
        raise MultiopError(f"'{path}' is no checkpoint. To train a surrogate further, use {argument('init')}.")
    for name, value in stored["options"].items():
        if settings.get(name) != value:
            raise MultiopError(
                f"The run in '{path}' had {name} = {value}, but this one has {settings.get(name)}. Repeat its "
                f"{in_callers_terms(command='command', python='arguments')}, {afresh}."
            )
    if stored["data"] != data_checksum:
        raise MultiopError(
            f"The data, or the roles of its variables, changed after '{path}' was written. Give the same, {afresh}."
        )
    return stored, tensors
