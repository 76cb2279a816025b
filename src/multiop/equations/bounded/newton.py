"""Newton's method on the finite differences of many samples at once."""

import math

import torch
from torch import Tensor

from multiop.equations.bounded.differences import FiniteDifferences, Instant
from multiop.equations.bounded.linear import Factors

MOST_ITERATIONS = 60
MOST_HALVINGS = 12
# The Jacobian is kept for as long as each correction is this much smaller than the one before.
CONTRACTION = 0.1
# A correction below this share of the values themselves is rounding.
ROUNDING = 1e-9


def variation(fields: Tensor, floor: float) -> Tensor:
    """Return the norm of (sample, point, unknown) about its mean, plus `floor` times its norm, as (sample, unknown).

    Errors are measured against this, so that a temperature is solved as well in kelvins as in degrees Celsius.
    """
    size = (fields - fields.mean(dim=1, keepdim=True)).norm(dim=1) + floor * fields.norm(dim=1)
    return size + ROUNDING * size.amax(dim=1, keepdim=True) + 1e-150


class Newton:
    """Solves one system after another on a grid, and factorises the Jacobian again only when progress slows."""

    def __init__(self, grid: FiniteDifferences, tolerance: float) -> None:
        self.grid = grid
        self.tolerance = tolerance
        self.factors: Factors | None = None

    def factorise(self, state: Tensor, instant: Instant) -> Factors:
        """Take the Jacobian at this state for the steps to come."""
        self.factors = Factors(self.grid.jacobian(state, instant), len(state), state[0].numel())
        return self.factors

    def solve(self, state: Tensor, instant: Instant) -> Tensor:
        """Return the root that is reached from `state`, with NaN for the samples that reach none.

        A step is halved until the correction that would follow it is smaller than its own (Deuflhard, 2004).
        """
        has_failed = ~state.flatten(1).isfinite().all(dim=1)
        is_fresh = self.factors is None
        if is_fresh:
            self.factorise(state, instant)
        step = self._correction(state, instant)
        for _ in range(MOST_ITERATIONS):
            damping = state.new_ones(len(state))
            for _ in range(MOST_HALVINGS if is_fresh else 1):
                trial = state - _by_sample(damping, state) * step
                following = self._correction(trial, instant)
                size, next_size = self._sizes(trial, step, following)
                has_converged = next_size <= self.tolerance
                improves = has_converged | (next_size <= (1 - damping / 4) * size)
                if (improves | has_failed).all():
                    break
                damping = damping.where(improves, damping / 2)
            if is_fresh:
                has_failed |= ~improves
            if (has_converged | has_failed).all():
                break
            state, step = trial.where(_by_sample(improves, state), state), following
            is_fresh = not (has_converged | has_failed | (next_size <= CONTRACTION * size)).all()
            if is_fresh:
                self.factorise(state, instant)
                step = self._correction(state, instant)
        return (trial - following).where(_by_sample(has_converged & ~has_failed, state), math.nan)

    def _correction(self, state: Tensor, instant: Instant) -> Tensor:
        assert self.factors is not None
        residual = self.grid.residual(state, instant)
        return torch.from_numpy(self.factors.solve(residual.flatten(1).numpy())).view(state.shape)

    def _sizes(self, state: Tensor, *corrections: Tensor) -> list[Tensor]:
        """Return each sample's relative size of each correction, in its worst unknown."""
        scale = variation(state.flatten(1, -2), ROUNDING / self.tolerance)
        return [(correction.flatten(1, -2).norm(dim=1) / scale).amax(dim=1) for correction in corrections]


def _by_sample(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))
