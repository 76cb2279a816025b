"""Levenberg–Marquardt on the error of rollouts, each of which starts from a state that is fitted too."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from multiop.models.causal.sequences import Sequences
from multiop.models.causal.state_space import StateSpace
from multiop.training.causal.sensitivities import by_weights_and_state, residuals_of, states_before

TRIALS = 8
SMALLEST_DAMPING = 1e-9
# The weight of the prior on the linear terms, beside that on the nonlinear ones.
LINEAR_DECAY = 1e-3


@dataclass(frozen=True)
class Units:
    """The natural size of each coefficient, in which steps are damped and weights decay."""

    of_coefficients: Tensor
    of_state: Tensor
    decay: Tensor
    """The precision of each coefficient's prior, in those units."""
    resting: Tensor
    """The mean of that prior, which is a model that keeps its state."""

    @classmethod
    def of(cls, model: StateSpace, spreads: Tensor, changes: Tensor, decay: float) -> "Units":
        """`spreads` and `changes` are the sizes of the state's entries, and of their changes in one step."""
        of_joined = torch.nn.functional.pad(1 / spreads, (0, model.start.shape[1]), value=1.0)
        linear = of_joined.repeat(2 if model.is_uneven else 1)
        of_features = torch.nn.functional.pad(linear, (0, len(model.hidden)), value=1.0)
        sizes = torch.cat([changes.outer(of_features).flatten(), of_joined.repeat(len(model.hidden))])
        of_weights = torch.full_like(model.weights, decay)
        of_weights[:, : len(linear)] *= LINEAR_DECAY
        decays = torch.nn.functional.pad(of_weights.flatten(), (0, model.hidden.numel()), value=decay)
        resting = torch.eye(*model.weights.shape, dtype=torch.float64).flatten()
        return cls(sizes, spreads, decays, torch.nn.functional.pad(resting, (0, model.hidden.numel())))


class MultipleShooting:
    """Fits a model to pieces of histories. Their starting states are eliminated from each linear system.

    The priors are weighted by the present mean square error, so they restrain a fit to noise and fade on exact data.
    """

    def __init__(self, model: StateSpace, pieces: Sequences, before: Tensor, units: Units, damping: float) -> None:
        self.model, self.pieces, self.before, self.damping = model, pieces, before, damping
        self._units = units
        self._count = max(1, int((~pieces.outputs[..., : model.rank].isnan()).sum()))
        self.states = model.rollout(before, pieces)
        self.residuals = residuals_of(model, self.states, pieces)

    @property
    def mean_square(self) -> float:
        """The mean square of the residuals."""
        return float(self.residuals.square().sum()) / self._count

    def iterate(self) -> bool:
        """Take one step, and return whether any could be found that lowers the objective."""
        noise = self.mean_square
        if not 0 < noise < math.inf:
            return False
        curvature, gradient, own_step, coupling = self._normal_equations(noise)
        objective = self._objective(self.model, self.before, self.residuals, noise)
        units = self._units
        for trial in range(TRIALS):
            damped = curvature + (noise * units.decay + self.damping * self._count).diag()
            factor, failure = torch.linalg.cholesky_ex(damped)
            if not failure:
                step = torch.cholesky_solve(gradient[:, None], factor)[:, 0]
                model = _moved(self.model, -step * units.of_coefficients)
                before = self.before - (own_step / 2**trial - coupling @ step) * units.of_state
                states = model.rollout(before, self.pieces)
                residuals = residuals_of(model, states, self.pieces)
                if self._objective(model, before, residuals, noise) < objective:
                    self.model, self.before, self.states, self.residuals = model, before, states, residuals
                    self.damping = max(SMALLEST_DAMPING, self.damping / (3 if trial == 0 else 1))
                    return True
            self.damping *= 4
        return False

    def _offsets(self, model: StateSpace) -> Tensor:
        coefficients = torch.cat([model.weights.flatten(), model.hidden.flatten()])
        return (coefficients - self._units.resting) / self._units.of_coefficients

    def _objective(self, model: StateSpace, before: Tensor, residuals: Tensor, noise: float) -> float:
        priors = self._units.decay @ self._offsets(model).square() + (before / self._units.of_state).square().sum()
        return float(residuals.square().sum() + noise * priors)

    def _normal_equations(self, noise: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the coefficients' curvature and gradient, and how each starting state steps alone and with them."""
        units, size = self._units, self.model.size
        earlier = states_before(self.before, self.states, self.pieces)
        jacobian = by_weights_and_state(self.model, earlier, self.pieces)
        of_state = jacobian[..., -size:].double() * units.of_state
        of_weights = jacobian[..., :-size]

        stiffness = noise + self.damping
        inverse = torch.linalg.inv_ex(of_state.mT @ of_state + stiffness * torch.eye(size, dtype=torch.float64)).inverse
        state_gradient = of_state.mT @ self.residuals[..., None] + noise * (self.before / units.of_state)[..., None]
        own_step = inverse @ state_gradient
        coupling = (inverse @ of_state.mT).float() @ of_weights
        remaining = self.residuals[..., None] - of_state @ own_step
        gradient = (remaining.mT.float() @ of_weights).double().sum(dim=(0, 1))
        # Projecting before squaring keeps the curvature positive in float32.
        projected = torch.baddbmm(of_weights, of_state.float(), coupling, alpha=-1).flatten(0, 1)
        rows = coupling.flatten(0, 1)
        curvature = (projected.T @ projected).double() + stiffness * (rows.T @ rows).double()

        sizes = units.of_coefficients
        gradient = gradient * sizes + noise * units.decay * self._offsets(self.model)
        return curvature * sizes.outer(sizes), gradient, own_step[..., 0], coupling.double() * sizes


def _moved(model: StateSpace, step: Tensor) -> StateSpace:
    of_weights, of_hidden = step.split([model.weights.numel(), model.hidden.numel()])
    weights, hidden = model.weights + of_weights.view_as(model.weights), model.hidden + of_hidden.view_as(model.hidden)
    return replace(model, weights=weights, hidden=hidden)
