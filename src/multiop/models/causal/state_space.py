"""The one form that every causal model takes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from multiop.models.causal.sequences import Sequences


@dataclass(frozen=True)
class StateSpace:
    """A state x, whose first `rank` entries are the reduced outputs, that steps as

        x ← A v + (s − 1) B v + s V tanh(W v),   v = (x, forcing).

    Here s is the step's pace, and B is left out where all steps are equal. In a closed form W is random, and the rest
    of the state holds earlier outputs and inputs. In a network W is learned, and the rest of the state is latent.
    """

    weights: Tensor
    """A, B and V side by side."""
    hidden: Tensor
    """W, which has no rows in a linear model."""
    start: Tensor
    """It maps the first forcing to the starting state."""
    rank: int
    is_uneven: bool
    starts_before: bool = True
    """Whether the starting state lies one step before the first time, rather than at it."""

    @property
    def size(self) -> int:
        """The number of entries of the state."""
        return len(self.weights)

    @property
    def parameter_count(self) -> int:
        """The number of stored coefficients."""
        return self.weights.numel() + self.hidden.numel() + self.start.numel()

    def features(self, state: Tensor, forcing: Tensor, pace: Tensor) -> Tensor:
        """Return what `weights` multiplies, along the last axis."""
        joined = torch.cat([state, forcing], dim=-1)
        activations = torch.tanh(joined @ self.hidden.T) if len(self.hidden) else joined[..., :0]
        if self.is_uneven:
            return torch.cat([joined, (pace - 1) * joined, pace * activations], dim=-1)
        return torch.cat([joined, activations], dim=-1) if len(self.hidden) else joined

    def step(self, state: Tensor, forcing: Tensor, pace: Tensor) -> Tensor:
        """Return the next state."""
        return self.features(state, forcing, pace) @ self.weights.T

    def first_state(self, forcing: Tensor, pace: Tensor) -> Tensor:
        """Return the state at the first time of a history that starts as those of training did."""
        state = forcing @ self.start.T
        return self.step(state, forcing, pace) if self.starts_before else state

    def rollout(self, before: Tensor, sequences: Sequences) -> Tensor:
        """Return the state after each step as (history, step, entry), from the state before the first."""
        states = [before]
        for forcing, pace in zip(sequences.forcing.unbind(1), sequences.pace.unbind(1), strict=True):
            states.append(self.step(states[-1], forcing, pace))
        return torch.stack(states, dim=1)[:, 1:]

    def rollout_from_start(self, sequences: Sequences) -> Tensor:
        """Return the state at each step of histories that start as those of training did."""
        first = self.first_state(sequences.forcing[:, 0], sequences.pace[:, 0])
        return torch.cat([first[:, None], self.rollout(first, sequences[:, 1:])], dim=1)

    def slopes(self, state: Tensor, forcing: Tensor, pace: Tensor) -> Tensor:
        """Return the derivative of the next state by W v, as (…, entry, row of W)."""
        slopes = 1 - torch.tanh(torch.cat([state, forcing], dim=-1) @ self.hidden.T) ** 2
        outer = self.weights[:, self.weights.shape[1] - len(self.hidden) :]
        return outer * (pace * slopes if self.is_uneven else slopes)[..., None, :]

    def jacobian(self, state: Tensor, forcing: Tensor, pace: Tensor) -> Tensor:
        """Return the derivative of the next state by this one, as (…, entry, entry)."""
        jacobian = self.weights[:, : self.size] + self.slopes(state, forcing, pace) @ self.hidden[:, : self.size]
        if self.is_uneven:
            width = self.hidden.shape[1]
            jacobian = jacobian + (pace - 1)[..., None] * self.weights[:, width : width + self.size]
        return jacobian
