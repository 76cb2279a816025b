"""The one training loop."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor

from multiop.models.model import BatchLoss, Model, Network, Recipe
from multiop.models.samples import Samples
from multiop.training.budget import Budget
from multiop.training.soap import Soap

WARM_UP_STEPS = 30
# Validation sees an average over this share of the steps so far, which removes most of the rate's noise.
AVERAGED_SHARE = 0.04
STEPS_PER_AVERAGE = 4
CHECKS = 12
# A validation error this many times the untrained model's is a divergence.
BLOW_UP = 10.0
MOST_DIVERGENCES = 3


class Run:
    """One network's training. It can be paused, and continued on other samples."""

    def __init__(self, model: Network, recipe: Recipe, validate: Callable[[Model], float], seed: int) -> None:
        self.model, self.recipe, self.validate = model, recipe, validate
        self.rate = recipe.learning_rate
        self.averaged, self.best = copy.deepcopy(model), copy.deepcopy(model)
        self.error = self.best_error = validate(model)
        self.steps = self.divergences = 0
        self.curve: list[tuple[int, float]] = []
        self._optimiser = Soap(model.parameters(), weight_decay=recipe.weight_decay)
        self._random = torch.Generator().manual_seed(seed)
        self._device = next(model.parameters()).device
        self._loss: BatchLoss | None = None
        self._pairs: tuple[list[Tensor], list[Tensor]] = list(self.averaged.parameters()), list(model.parameters())

    def use(self, samples: Samples | None) -> None:
        """Prepare the batches, or with None release them."""
        self._loss = None
        if samples is not None:
            with torch.no_grad():
                self._loss = self.model.batch_loss(samples, self.recipe.batch_size)

    @property
    def has_given_up(self) -> bool:
        return self.divergences >= MOST_DIVERGENCES

    def advance(
        self,
        budget: Budget,
        until: float,
        on_step: Callable[[], None],
        annealing: tuple[float, float] | None = None,
    ) -> None:
        """Train until that fraction of the budget is spent.

        The rate is constant, or falls linearly to zero between the two fractions of `annealing`.
        """
        checked = budget.spent
        while (spent := budget.spent) < until and not self.has_given_up:
            if spent - checked > 1 / CHECKS:
                checked = spent
                self._check()
            self._step((annealing[1] - spent) / (annealing[1] - annealing[0]) if annealing else 1.0)
            budget.steps_taken += 1
            on_step()
        self._check()

    def _draw(self, below: int, count: int) -> Tensor:
        return torch.randint(below, (count,), generator=self._random).to(self._device)

    def _step(self, annealing: float) -> None:
        assert self._loss is not None
        loss = self._loss(self._draw)
        if not math.isfinite(loss.item()):
            self._recover()
            return
        loss.backward()
        self._optimiser.step(self.rate * annealing * min(1, (self._optimiser.steps + 1) / WARM_UP_STEPS))
        self.steps += 1
        horizon = min(AVERAGED_SHARE * self.steps, 200) / STEPS_PER_AVERAGE
        if horizon <= 1 or self.steps % STEPS_PER_AVERAGE == 0:
            with torch.no_grad():
                torch._foreach_lerp_(*self._pairs, 1 / max(horizon, 1))

    def _check(self) -> None:
        self.error = self.validate(self.averaged)
        if self.error <= self.best_error and math.isfinite(self.error):
            self.best_error = self.error
            self.best.load_state_dict(self.averaged.state_dict())
        if self.error <= BLOW_UP * max(self.best_error, 1.0) and math.isfinite(self.error):
            self.curve.append((self.steps, self.error))
        else:
            self._recover()

    def _recover(self) -> None:
        """Return to the best weights, and go on more carefully."""
        self.divergences += 1
        self.rate /= 4
        for model in (self.model, self.averaged):
            model.load_state_dict(self.best.state_dict())
        self._optimiser = Soap(self.model.parameters(), weight_decay=self.recipe.weight_decay)
