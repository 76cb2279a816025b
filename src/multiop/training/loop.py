"""The one training loop."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from multiop.models.model import BatchErrors, Model, Network, Recipe
from multiop.models.samples import Samples
from multiop.training.budget import Budget
from multiop.training.optimisers import optimiser_for, rate_factor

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
        self.model, self.recipe, self.validate = model.train(), recipe, validate
        self.rate = recipe.learning_rate
        self.averaged, self.best = copy.deepcopy(model).eval(), copy.deepcopy(model).eval()
        self.error = self.best_error = validate(self.best)
        self.steps = self.divergences = 0
        self.curve: list[tuple[int, float]] = []
        self._optimiser = optimiser_for(model, recipe)
        self._random = torch.Generator().manual_seed(seed)
        self._device = next(model.parameters()).device
        self._errors: BatchErrors | None = None
        self._pairs: tuple[list[Tensor], list[Tensor]] = list(self.averaged.parameters()), list(model.parameters())

    def use(self, samples: Samples | None) -> None:
        """Prepare the batches, or with None release them."""
        self._errors = None
        if samples is not None:
            if self.recipe.loss == "mse":
                samples = replace(samples, norms=torch.full_like(samples.norms, math.sqrt(samples.y.shape[1])))
            with torch.no_grad():
                self._errors = self.model.batch_errors(samples, self.recipe)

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

        The rate is constant, or follows its schedule to zero between the two fractions of `annealing`.
        """
        checked = budget.spent
        while (spent := budget.spent) < until and not self.has_given_up:
            if spent - checked > 1 / CHECKS:
                checked = spent
                self._check()
            self._step((spent - annealing[0]) / (annealing[1] - annealing[0]) if annealing else None)
            budget.steps_taken += 1
            on_step()
        self._check()

    def _draw(self, below: int, count: int) -> Tensor:
        return torch.randint(below, (count,), generator=self._random).to(self._device)

    def _step(self, progress: float | None) -> None:
        assert self._errors is not None
        errors = self._errors(self._draw)
        loss = (errors.square() if self.recipe.loss == "mse" else errors).mean()
        if not math.isfinite(loss.item()):
            self._recover()
            return
        loss.backward()
        if self.recipe.clip is not None:
            torch.nn.utils.clip_grad_norm_(self._pairs[1], self.recipe.clip, foreach=True)
        self._optimiser.step(self.rate * rate_factor(self.recipe, self._optimiser.steps, progress))
        self.steps += 1
        if self.recipe.averaged:
            self._average()

    def _average(self) -> None:
        horizon = min(AVERAGED_SHARE * self.steps, 200) / STEPS_PER_AVERAGE
        if horizon <= 1 or self.steps % STEPS_PER_AVERAGE == 0:
            with torch.no_grad():
                torch._foreach_lerp_(*self._pairs, 1 / max(horizon, 1))

    def _check(self) -> None:
        with torch.no_grad():
            # Buffers, such as a batch norm's, are taken as they are.
            copied = torch.nn.Module.buffers if self.recipe.averaged else _tensors
            for target, source in zip(copied(self.averaged), copied(self.model), strict=True):
                target.copy_(source)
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
        self._optimiser = optimiser_for(self.model, self.recipe)


def _tensors(module: torch.nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]
