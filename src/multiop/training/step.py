"""One optimiser step, which every process of a fit takes alike."""

import math
from typing import NamedTuple, Protocol

import torch

from multiop.models.base import Draw
from multiop.training.distributed.group import ProcessGroup
from multiop.training.objective import Objective

# Reading a loss makes the host wait for a GPU, so there it is rare. A gradient that is not finite spoils every later
# loss, so it is found late but never missed.
STEPS_PER_READING_ON_CPU = 1
STEPS_PER_READING_ON_GPU = 64


class Optimiser(Protocol):
    """What a step needs of an optimiser."""

    def step(self, rate: float) -> None:
        """Apply the gradients, and clear them."""


class StepSettings(NamedTuple):
    """What the first process decides for one step."""

    rate: float
    clip: float | None
    reads_loss: bool


def is_reading_due(steps: int, device: torch.device) -> bool:
    """Tell whether the step that follows so many is to read its loss."""
    interval = STEPS_PER_READING_ON_CPU if device.type == "cpu" else STEPS_PER_READING_ON_GPU
    return (steps + 1) % interval == 0


def take_step(
    objective: Objective, optimiser: Optimiser, draw: Draw, settings: StepSettings, process_group: ProcessGroup
) -> bool:
    """Follow the mean gradient of all processes. If the loss is read and is not finite, return False instead."""
    loss = process_group.average_gradients(objective.parameters, objective.backward(draw))
    if settings.reads_loss and not math.isfinite(loss.item()):
        return False
    if settings.clip is not None:
        torch.nn.utils.clip_grad_norm_(objective.parameters, settings.clip, foreach=True)
    optimiser.step(settings.rate)
    return True
