"""The whole state of a fit in a file, written now and then between two steps."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from multiop import terminal
from multiop.atomic import check_writable, remove_leftovers
from multiop.errors import MultiopError, warn
from multiop.surrogate.io import container
from multiop.training.budget import Budget

SECONDS_BETWEEN = 10.0
# Writing takes no more than this share of the time.
MOST_TIME = 0.02

State = tuple[dict[str, Any], dict[str, Tensor]]


class Checkpoints:
    """With no path there are none."""

    def __init__(self, path: Path | None, every: int | None, resume: bool) -> None:
        if path is None and (every or resume):
            raise MultiopError("checkpoint_every= and resume= need a file. Pass checkpoint=PATH too.")
        self.path, self.every, self.resume = path, every, resume
        self._identity: dict[str, Any] = {}
        self._due = time.monotonic() + SECONDS_BETWEEN
        self._has_failed = False
        if path is not None:
            check_writable(path)

    def start(self, options: dict[str, Any], data: str) -> State | None:
        """What to go on from. `data` is a checksum."""
        self._identity = {"options": options, "data": data}
        if self.path is None:
            return None
        remove_leftovers(self.path)
        if not self.path.exists():
            if self.resume:
                terminal.say(f"There is no checkpoint '{self.path}', so training starts afresh.")
            return None
        if not self.resume:
            warn(f"The checkpoint '{self.path}' will be replaced. To go on from it, stop now and add --resume.")
            return None
        afresh = "or leave out --resume to start afresh"
        try:
            tensors, content = container.read(self.path)
        except MultiopError as error:
            raise MultiopError(f"Cannot resume: {error} Delete the checkpoint, {afresh}.") from error
        if (stored := content.get(container.CHECKPOINT)) is None:
            raise MultiopError(f"'{self.path}' is no checkpoint. To train a surrogate further, use --init.")
        for name, value in stored["options"].items():
            if options.get(name) != value:
                raise MultiopError(
                    f"The run in '{self.path}' had {name} = {value}, but this one has {options.get(name)}. Repeat its "
                    f"command, {afresh}."
                )
        if stored["data"] != data:
            raise MultiopError(
                f"The data, or the roles of its variables, changed after '{self.path}' was written. Give the same, "
                f"{afresh}."
            )
        return stored, tensors

    def restore(self, state: State, budget: Budget, device: torch.device) -> None:
        """Last of all, so that preparing again costs none of the budget."""
        content, tensors = state
        budget.steps_taken = content["steps"]
        budget.restart(content["seconds"])
        torch.set_rng_state(tensors["random.cpu"])
        if device.type == "cuda" and "random.cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random.cuda"], device)
        self._due = time.monotonic() + SECONDS_BETWEEN

    def after_step(self, budget: Budget, device: torch.device, state: Callable[[], State]) -> None:
        is_due = budget.steps_taken % self.every == 0 if self.every else time.monotonic() >= self._due
        is_last = budget.interrupted
        budget.owes_checkpoint = self.path is not None and not is_last
        if self.path is None or not (is_due or is_last):
            return
        started, (content, tensors) = time.monotonic(), state()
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
