"""The training loop, which every network shares."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from multiop.models.base import Draw, Model, Network, TrainConfig
from multiop.models.batch import Batch
from multiop.surrogate.io.container import flattened, part_of
from multiop.training.budget import Budget
from multiop.training.distributed.group import ProcessGroup
from multiop.training.distributed.replicas import Replicas
from multiop.training.objective import Objective
from multiop.training.optim.schedules import optimiser_for, rate_factor
from multiop.training.step import StepSettings, is_reading_due, take_step

# Validation sees an average over this share of the steps so far, which removes most of the rate's noise.
AVERAGED_SHARE = 0.04
STEPS_PER_AVERAGE = 4
CHECKS = 12
# A validation error this many times the untrained model's is a divergence.
BLOW_UP = 10.0
MOST_DIVERGENCES = 3
# A network that has learned well, and then errs this many times as much, has been thrown off by too high a rate.
SETBACK, WELL_LEARNED, STEPS_FOR_SETBACK = 2.5, 0.1, 300
RATE_AFTER_SETBACK = 0.6
# A checkpoint stores these attributes of a run under their names.
FIGURES = "rate", "error", "best_error", "steps", "divergences", "curve", "checked"


class Run:
    """One network's training. It can be paused, stored, and continued on other samples.

    The optimiser moves `model`. `validate` scores `averaged`, the running average of its weights, and `best` keeps the
    one that scored lowest.
    """

    def __init__(
        self,
        model: Network,
        recipe: TrainConfig,
        validate: Callable[[Model], float],
        seed: int,
        process_group: ProcessGroup | None = None,
    ) -> None:
        self.model = model.train()
        self.recipe = recipe
        self.validate = validate
        self.process_group = process_group or ProcessGroup()
        self.rate = recipe.learning_rate
        self.averaged = copy.deepcopy(model).eval()
        self.best = copy.deepcopy(model).eval()
        self.error = self.best_error = validate(self.best)
        self.steps = self.divergences = 0
        self.curve: list[tuple[int, float]] = []
        self.checked: float | None = None
        """The share of the budget at the last check of an unfinished `advance`."""
        self._optimiser = optimiser_for(model, recipe)
        self._seed = seed
        self._random = torch.Generator().manual_seed(seed)
        self._objective: Objective | None = None
        self._replicas: Replicas | None = None
        self._parameters: list[Tensor] = list(model.parameters())
        self._averaged_parameters: list[Tensor] = list(self.averaged.parameters())

    def use(self, samples: Batch | None, *, window: int | None = None, most_samples: int | None = None) -> None:
        """Train on these samples from now on. None releases the last ones, and what was computed from them.

        If they are this process's share of a `window`, cut to `most_samples`, say so: the other processes then take
        their own shares of it. Any other samples, such as a fold of cross-validation, are sent to them.
        """
        self._objective = self._replicas = None
        if samples is None:
            return
        if self.process_group.size > 1:
            self._replicas = Replicas(self.process_group, self.model, self.recipe, samples, window, most_samples)
        self._objective = Objective(self.model, self.recipe, samples)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return the figures and tensors that the next step depends on, apart from `model`'s tensors."""
        tensors: dict[str, dict[str, Tensor]] = {
            "averaged": dict(self.averaged.named_parameters()),
            "best": self._changed_tensors(self.best),
            "optimiser": self._optimiser.state(),
            "draws": {"random": self._random.get_state()},
        }
        return {name: getattr(self, name) for name in FIGURES}, flattened(tensors)

    def _changed_tensors(self, copied: Network) -> dict[str, Tensor]:
        """Return the tensors in which a copy differs from `model`. That leaves out the bases, which are large."""
        current = self.model.state_dict()
        return {name: tensor for name, tensor in copied.state_dict().items() if not torch.equal(tensor, current[name])}

    def restore(self, figures: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """Go on from what `state` returned."""
        for name in FIGURES:
            setattr(self, name, figures[name])
        for name in ("averaged", "best"):
            getattr(self, name).load_state_dict(part_of(tensors, name), strict=False)
        self._optimiser.restore(part_of(tensors, "optimiser"))
        self._random.set_state(tensors["draws.random"])
        self._outdate_replicas()

    @property
    def has_given_up(self) -> bool:
        """Whether it has diverged so often that `advance` takes no more steps."""
        return self.divergences >= MOST_DIVERGENCES

    def advance(
        self,
        budget: Budget,
        until: float,
        on_step: Callable[[], None],
        annealing: tuple[float, float] | None = None,
        most_steps: float = math.inf,
    ) -> None:
        """Train until that fraction of the budget is spent, or until it has taken `most_steps` in all.

        The rate is constant, or follows its schedule to zero between the two fractions of `annealing`.
        """
        # The caller may have changed the weights since the last step.
        self._outdate_replicas()
        if self.checked is None:
            self.checked = budget.spent
        while (spent := budget.spent) < until and self.steps < most_steps and not self.has_given_up:
            if spent - self.checked > 1 / CHECKS:
                self.checked = spent
                self._check()
            if annealing is None:
                self._step(None)
            else:
                start, end = annealing
                self._step((spent - start) / (end - start))
            budget.steps_taken += 1
            on_step()
        self.checked = None
        self._check()

    def _step(self, progress: float | None) -> None:
        assert self._objective is not None
        device = self._parameters[0].device
        rate = self.rate * rate_factor(self.recipe, self._optimiser.steps, progress)
        settings = StepSettings(rate, self.recipe.clip, reads_loss=is_reading_due(self.steps, device))
        draw = Draw(self._random, device, progress or 0.0)
        if self._replicas is not None:
            seed = self._seed, self.divergences
            self._replicas.order_step(settings, draw.progress, self.steps, seed, self._optimiser.state)
        if not take_step(self._objective, self._optimiser, draw, settings, self.process_group):
            self._recover()
            return
        self.steps += 1
        if self.recipe.averaged:
            self._average()

    def _average(self) -> None:
        horizon = min(AVERAGED_SHARE * self.steps, 200) / STEPS_PER_AVERAGE
        if horizon <= 1 or self.steps % STEPS_PER_AVERAGE == 0:
            with torch.no_grad():
                torch._foreach_lerp_(self._averaged_parameters, self._parameters, 1 / max(horizon, 1))

    def _check(self) -> None:
        """Validate the averaged weights, keep them if they are the best, and recover if they have diverged."""
        with torch.no_grad():
            # Buffers, such as a batch norm's, are never averaged.
            tensors_to_copy = torch.nn.Module.buffers if self.recipe.averaged else _tensors
            for target, source in zip(tensors_to_copy(self.averaged), tensors_to_copy(self.model), strict=True):
                target.copy_(source)
        self.error = self.validate(self.averaged)
        if self.error <= self.best_error and math.isfinite(self.error):
            self.best_error = self.error
            self.best.load_state_dict(self.averaged.state_dict())
        if self.error <= BLOW_UP * max(self.best_error, 1.0) and math.isfinite(self.error):
            self.curve.append((self.steps, self.error))
            if self._has_had_setback():
                self._return_to_best(RATE_AFTER_SETBACK)
        else:
            self._recover()

    def _has_had_setback(self) -> bool:
        """Tell whether the error has jumped since the last check. Overfitting raises it only slowly."""
        if self.steps < STEPS_FOR_SETBACK or len(self.curve) < 2 or self.best_error > WELL_LEARNED:
            return False
        return self.error > SETBACK * min(self.curve[-2][1], SETBACK * self.best_error)

    def _recover(self) -> None:
        self.divergences += 1
        self._return_to_best(1 / 4)

    def _return_to_best(self, share_of_rate: float) -> None:
        """Go on from the best weights, more carefully."""
        self.rate *= share_of_rate
        self.model.zero_grad()
        for model in (self.model, self.averaged):
            model.load_state_dict(self.best.state_dict())
        self._optimiser = optimiser_for(self.model, self.recipe)
        self._outdate_replicas()

    def _outdate_replicas(self) -> None:
        """Have the next step first send the weights and the optimiser's state to the other processes."""
        if self._replicas is not None:
            self._replicas.is_in_sync = False


def _tensors(module: torch.nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]
