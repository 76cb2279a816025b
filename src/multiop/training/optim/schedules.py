"""The optimiser and the learning rate that a `TrainConfig` asks for."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from multiop.models.base import TrainConfig
from multiop.training.optim.soap import Soap

WARM_UP_STEPS = 30
COSINE_WARM_UP_SHARE = 0.1


class AdamW:
    """PyTorch's AdamW, with the same methods as `Soap`."""

    def __init__(self, parameters: Iterable[Tensor], *, weight_decay: float) -> None:
        self._adam = torch.optim.AdamW(parameters, weight_decay=weight_decay, fused=True)
        self.steps = 0

    def state(self) -> dict[str, Tensor]:
        """Return the moments and the step count as named tensors, for a checkpoint."""
        tensors = {
            f"{number}.{name}": tensor
            for number, moments in self._adam.state_dict()["state"].items()
            for name, tensor in moments.items()
        }
        return tensors | {"steps": torch.tensor(self.steps)}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Go back to what `state` returned."""
        self.steps = int(tensors.pop("steps"))
        state = self._adam.state_dict()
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
    """Return a new optimiser of the model's trainable parameters."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if recipe.optimizer == "adamw":
        return AdamW(trainable, weight_decay=recipe.weight_decay)
    return Soap(trainable, weight_decay=recipe.weight_decay, steps_per_basis=recipe.steps_per_basis)


def rate_factor(recipe: TrainConfig, steps: int, progress: float | None) -> float:
    """Return the share of the full rate after `steps`, at `progress` from 0 to 1. With None it does not decay."""
    warm_up = min(1, (steps + 1) / WARM_UP_STEPS)
    if progress is None:
        return warm_up
    if recipe.schedule == "linear":
        return (1 - progress) * warm_up
    if progress < COSINE_WARM_UP_SHARE:
        return progress / COSINE_WARM_UP_SHARE
    return (1 + math.cos(math.pi * (progress - COSINE_WARM_UP_SHARE) / (1 - COSINE_WARM_UP_SHARE))) / 2
