"""What every candidate for a causal model learns from, and how it is scored."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from multiop.models.causal.observer import Observer
from multiop.models.causal.sequences import Sequences
from multiop.models.causal.state_space import StateSpace


@dataclass(frozen=True)
class Candidate:
    """A fitted model with its validation error."""

    name: str
    summary: str
    model: StateSpace
    observer: Observer
    error: float


@dataclass(frozen=True)
class Problem:
    """Reduced histories to learn from and to validate on."""

    training: Sequences
    validation: Sequences
    given: Tensor
    """How many first values of each validation history a model sees."""
    drives: int
    """The number of leading columns of the forcing that vary in time."""
    fixed_inputs: slice
    """The columns of the forcing that hold inputs with no time axis, such as an initial condition."""
    is_uneven: bool
    validates_starts: bool
    """Whether the validation histories are whole ones, rather than later stretches of the training histories."""

    @cached_property
    def filled(self) -> Tensor:
        """The training outputs without gaps."""
        return self.training.filled_outputs()

    @cached_property
    def left_out(self) -> list[float]:
        """For each rank from 0, the error of the outputs' best approximation of that rank."""
        variances = self.filled[self.training.is_active].square().mean(dim=0)
        tails = variances.flip(0).cumsum(dim=0).flip(0) / variances.sum().clamp(min=1e-300)
        return [*tails.sqrt().tolist(), 0.0]

    def rank_for(self, error: float) -> int:
        """Return the lowest rank that leaves out no more than this error."""
        return max(1, next(rank for rank, left_out in enumerate(self.left_out) if left_out <= error))

    def score(self, model: StateSpace, observer: Observer, *, from_first_values: bool = True) -> float:
        """Return the root mean square error of the validation rollouts, relative to that of the training mean."""
        given = self.given if from_first_values else torch.zeros_like(self.given)
        true = self.validation.outputs
        predicted = observer.states(model, self.validation, given)[..., : model.rank]
        predicted = torch.nn.functional.pad(predicted, (0, true.shape[2] - model.rank))
        is_scored = ~true.isnan() & (torch.arange(true.shape[1]) >= given[:, None])[..., None]
        error = float((predicted - true)[is_scored].norm() / true[is_scored].norm().clamp(min=1e-12))
        return error if math.isfinite(error) else math.inf
