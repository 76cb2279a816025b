"""The optimiser and the learning rate that a recipe asks for."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from multiop.models.base import TrainConfig
from multiop.training.optim.soap import Soap

WARM_UP_STEPS = 30
COSINE_WARM_UP_SHARE = 0.1


class AdamW:
    def __init__(self, parameters: Iterable[Tensor], *, weight_decay: float) -> None:
        self._adam, self.steps = torch.optim.AdamW(parameters, weight_decay=weight_decay, fused=True), 0

    def state(self) -> dict[str, Tensor]:
        moments = self._adam.state_dict()["state"]
        tensors = {f"{number}.{name}": tensor for number, own in moments.items() for name, tensor in own.items()}
        return tensors | {"steps": torch.tensor(self.steps)}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.steps, state = int(tensors.pop("steps")), self._adam.state_dict()
        for key, tensor in tensors.items():
            number, name = key.split(".")
            state["state"].setdefault(int(number), {})[name] = tensor
        self._adam.load_state_dict(state)

    def step(self, rate: float) -> None:
        """Apply the gradients, and clear them."""
        self.steps += 1
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        self._adam.zero_grad()


def optimiser_for(model: nn.Module, recipe: TrainConfig) -> Soap | AdamW:
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if recipe.optimizer == "adamw":
        return AdamW(trainable, weight_decay=recipe.weight_decay)
    return Soap(trainable, weight_decay=recipe.weight_decay, steps_per_basis=recipe.steps_per_basis)


def rate_factor(recipe: TrainConfig, steps: int, progress: float | None) -> float:
    """The share of the full rate, after `steps` and at `progress` from 0 to 1. With None it does not decay."""
    if recipe.schedule == "linear" or progress is None:
        return (1 - (progress or 0)) * min(1, (steps + 1) / WARM_UP_STEPS)
    if progress < COSINE_WARM_UP_SHARE:
        return progress / COSINE_WARM_UP_SHARE
    return (1 + math.cos(math.pi * (progress - COSINE_WARM_UP_SHARE) / (1 - COSINE_WARM_UP_SHARE))) / 2
