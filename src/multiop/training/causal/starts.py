"""Fitting the state from which a history starts when none of its outputs are given."""

from dataclasses import replace

import torch
from torch import Tensor

from multiop.models.causal.sequences import Sequences
from multiop.models.causal.state_space import StateSpace
from multiop.training.causal.problem import Candidate, Problem
from multiop.training.causal.sensitivities import by_state, residuals_of, states_before

FIRST_STEPS = 24
MOST_HISTORIES = 256
MOST_COEFFICIENTS = 1200
ITERATIONS = 8
CLEARLY_BETTER = 0.9


def with_common_start(model: StateSpace, problem: Problem, iterations: int = ITERATIONS) -> StateSpace:
    """Return the model with the one state, a step before the first time, that best starts all training histories."""
    columns = torch.zeros(model.start.shape[1], dtype=torch.bool)
    columns[-1] = True
    return _refined(model, problem.training[:MOST_HISTORIES, :FIRST_STEPS], columns, iterations)


def with_best_start(candidate: Candidate, problem: Problem) -> StateSpace:
    """Return the model with a common start, or with one that is linear in the forcing where that validates better."""
    best = with_common_start(candidate.model, problem)
    if not problem.validates_starts:
        return best
    first_outputs = problem.filled[:, 0, : best.rank]
    lowest = problem.score(best, candidate.observer, from_first_values=False)
    common = best
    for starts_before in (True, False):
        forcing = problem.training.forcing[:, 0]
        columns = torch.arange(forcing.shape[1]) >= (problem.drives if starts_before else 0)
        states = _likeliest_states(candidate, first_outputs)
        start = torch.zeros_like(common.start)
        start[:, columns] = torch.linalg.lstsq(forcing[:, columns], states, rcond=1e-8, driver="gelsd").solution.T
        model = replace(common, start=start, starts_before=starts_before)
        model = _refined(model, problem.training[:MOST_HISTORIES, :FIRST_STEPS], columns, ITERATIONS)
        error = problem.score(model, candidate.observer, from_first_values=False)
        if error < CLEARLY_BETTER * lowest:
            best, lowest = model, error
    return best


def _likeliest_states(candidate: Candidate, outputs: Tensor) -> Tensor:
    """Return the mean of the training states that have these outputs, taking the states to be Gaussian."""
    mean, covariance, rank = candidate.observer.mean, candidate.observer.covariance, candidate.model.rank
    gain = torch.linalg.pinv(covariance[:rank, :rank], hermitian=True) @ covariance[:rank]
    return mean + (outputs - mean[:rank]) @ gain


def _refined(model: StateSpace, early: Sequences, columns: Tensor, iterations: int) -> StateSpace:
    """Improve these columns of the model's `start` by damped Gauss–Newton steps on short rollouts."""
    forcing = early.forcing[:, 0, columns]
    if model.size * forcing.shape[1] > MOST_COEFFICIENTS:
        return model
    states = model.rollout_from_start(early)
    residuals = residuals_of(model, states, early)
    damping = 1e-4
    for _ in range(iterations):
        earlier = states_before(early.forcing[:, 0] @ model.start.T, states, early)
        jacobian = by_state(model, earlier, early, steps_first=model.starts_before)
        products = forcing[:, :, None] * forcing[:, None]
        curvature = torch.einsum("hij,hab->iajb", jacobian.mT @ jacobian, products).flatten(2).flatten(0, 1)
        gradient = torch.einsum("hri,hr,ha->ia", jacobian, residuals, forcing).flatten()
        for _ in range(5):
            damped = curvature + damping * len(early) * torch.eye(len(gradient), dtype=torch.float64)
            start = model.start.clone()
            start[:, columns] -= torch.linalg.solve_ex(damped, gradient).result.reshape(model.size, -1)
            trial = replace(model, start=start)
            trial_states = trial.rollout_from_start(early)
            trial_residuals = residuals_of(trial, trial_states, early)
            if trial_residuals.norm() < residuals.norm():
                break
            damping *= 30
        else:
            break
        has_settled = trial_residuals.norm() > 0.995 * residuals.norm()
        model, states, residuals, damping = trial, trial_states, trial_residuals, damping / 10
        if has_settled:
            break
    return model
