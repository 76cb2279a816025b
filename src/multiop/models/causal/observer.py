"""Setting the state from the first values of the outputs, with an extended Kalman filter."""

from dataclasses import dataclass

import torch
from torch import Tensor

from multiop.models.causal.sequences import Sequences
from multiop.models.causal.state_space import StateSpace

# A history starts as in training, unless another start is more likely by this much, in twice the log-likelihood.
EVIDENCE_FOR_ANOTHER_START = 30.0
SMALLEST_VARIANCE = 1e-13


@dataclass(frozen=True)
class Observer:
    """What the filter knows of a model's states and errors. No estimate depends on a later value.

    It follows two guesses: that a history starts as those of training did, and that it starts from any of the states
    that training passed through. At each step it reports the one that explains the values so far.
    """

    mean: Tensor
    covariance: Tensor
    """These two describe all the states of training."""
    drift: Tensor
    """The variance that one step adds to each entry of the state."""
    noise: Tensor
    """The variance of each reduced output about the state."""

    @classmethod
    def of(cls, states: Tensor, drift: Tensor, noise: Tensor) -> "Observer":
        """Measure the states of training, which are (row, entry)."""
        centred = states - states.mean(dim=0)
        covariance = centred.T @ centred / len(states)
        return cls(states.mean(dim=0), covariance, drift + SMALLEST_VARIANCE, noise + SMALLEST_VARIANCE)

    def states(self, model: StateSpace, sequences: Sequences, given: Tensor) -> Tensor:
        """Return every state of each history, of whose outputs the model sees only the first `given` steps."""
        longest = int(given.max())
        if longest == 0:
            return model.rollout_from_start(sequences)
        early = sequences[:, :longest]
        is_given = (torch.arange(longest) < given[:, None])[..., None]
        values = early.outputs[..., : model.rank].where(is_given, torch.nan)
        forcing, pace = early.forcing[:, 0], early.pace[:, 0]

        certain = self.drift.diag().expand(len(early), -1, -1)
        as_trained, misfit = self._filter(model, early, values, model.first_state(forcing, pace), certain)
        anywhere = self._predict(model, self.mean.expand(len(early), -1), self.covariance, forcing, pace)
        from_anywhere, other_misfit = self._filter(model, early, values, *anywhere)
        has_values = (~values.isnan()).any(dim=2).cumsum(dim=1) > 0
        starts_elsewhere = has_values & (misfit.nan_to_num(torch.inf) > other_misfit + EVIDENCE_FOR_ANOTHER_START)
        filtered = from_anywhere.where(starts_elsewhere[..., None], as_trained)
        return torch.cat([filtered, model.rollout(filtered[:, -1], sequences[:, longest:])], dim=1)

    def _filter(
        self, model: StateSpace, sequences: Sequences, values: Tensor, state: Tensor, covariance: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the estimate at each step, and −2 × the log-likelihood of the values up to it."""
        states, misfits = [], []
        for step in range(sequences.steps):
            if step:
                forcing, pace = sequences.forcing[:, step], sequences.pace[:, step]
                state, covariance = self._predict(model, state, covariance, forcing, pace)
            state, covariance, misfit = self._correct(state, covariance, values[:, step])
            states.append(state)
            misfits.append(misfit)
        return torch.stack(states, dim=1), torch.stack(misfits, dim=1).cumsum(dim=1)

    def _predict(
        self, model: StateSpace, state: Tensor, covariance: Tensor, forcing: Tensor, pace: Tensor
    ) -> tuple[Tensor, Tensor]:
        jacobian = model.jacobian(state, forcing, pace)
        return model.step(state, forcing, pace), jacobian @ covariance @ jacobian.mT + self.drift.diag()

    def _correct(self, state: Tensor, covariance: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rank = values.shape[1]
        is_known = ~values.isnan()
        surprise = (values - state[:, :rank]).where(is_known, 0.0)[..., None]
        with_state = covariance[:, :rank].where(is_known[..., None], 0.0)
        spread = with_state[..., :rank] * is_known[:, None] + self.noise.where(is_known, 1.0).diag_embed()
        solved = torch.linalg.solve_ex(spread, torch.cat([surprise, with_state], dim=2)).result
        misfit = (surprise * solved[..., :1]).sum(dim=(1, 2)) + torch.linalg.slogdet(spread).logabsdet
        change = with_state.mT @ solved
        covariance = covariance - change[..., 1:]
        return state + change[..., 0], (covariance + covariance.mT) / 2, misfit
