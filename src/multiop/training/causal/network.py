"""Training one network with a latent state, on rollouts that grow longer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from multiop.models.causal.observer import Observer
from multiop.models.causal.sequences import Sequences, delayed, in_pieces
from multiop.models.causal.state_space import StateSpace
from multiop.training.causal.problem import Candidate, Problem
from multiop.training.causal.sensitivities import states_before
from multiop.training.causal.shooting import MultipleShooting, Units
from multiop.training.causal.starts import with_common_start
from multiop.training.causal.subspace import latent_states, least_squares

LATENT_NETWORK, LATENT_LINEAR = "latent-network", "latent-linear"
# The iteration from which the rollouts have each length. Short ones have fewer poor minima.
LENGTHS = {0: 16, 6: 64, 14: 256}
ITERATIONS_PER_CHECK = 4
# A run ends after this many checks without a gain, or after half its checks if that is more.
PATIENCE = 5
VALUES_PER_COEFFICIENT = 60
# This bounds values × coefficients², which is the work of one iteration.
MOST_WORK = 8e9
FIRST_DAMPING = 1e-3
REFIT_ITERATIONS, LEAD_IN = 5, 4
# The filter lets the state drift by this share of the model's error variance in a step.
DRIFT = 0.02


@dataclass(frozen=True)
class Sizes:
    """The sizes of a network. With no `width` it is a linear state-space model."""

    rank: int
    latent: int
    width: int
    decay: float = 1.0

    def coefficients(self, problem: Problem) -> int:
        """Count the coefficients that are trained."""
        size = self.rank + self.latent
        joined = size + problem.training.forcing.shape[2]
        return size * (joined * (2 if problem.is_uneven else 1) + self.width) + self.width * joined


class NetworkRun:
    """A network in training. `best` is the one with the lowest validation error so far."""

    def __init__(self, problem: Problem, sizes: Sizes, seed: int) -> None:
        self.problem, self.sizes = problem, sizes
        self.iterations = 0
        self.has_ended = False
        self._best_iteration, self._best_damping = 0, FIRST_DAMPING
        self._random = torch.Generator().manual_seed(seed)
        self._pieces = self._affordable(problem.training)
        states = latent_states(self._pieces, sizes.rank, sizes.latent, problem.drives)
        self._earlier = delayed(states, 1)
        model, self._units = self._first_model(states)
        self._shoot(model, LENGTHS[0], FIRST_DAMPING)
        self.best = self._scored()

    def advance(self) -> None:
        """Take one iteration, and now and then check the validation error."""
        has_moved = self._shooting.iterate()
        self.iterations += 1
        is_last_stage = self.iterations > max(LENGTHS)
        if self.iterations in LENGTHS:
            self._shoot(
                self._keep_states(), LENGTHS[self.iterations], max(self._shooting.damping, 1e-2 * FIRST_DAMPING)
            )
        if self.iterations % ITERATIONS_PER_CHECK == 0 or (is_last_stage and not has_moved):
            self.check()
        waited = self.iterations - max(self._best_iteration, max(LENGTHS))
        has_stalled = waited > max(PATIENCE * ITERATIONS_PER_CHECK, self.iterations / 2)
        self.has_ended = is_last_stage and (has_stalled or not has_moved)

    def check(self) -> None:
        """Score the present network, and keep it if it is the best."""
        candidate = self._scored()
        if candidate.error < 0.995 * self.best.error:
            self._best_iteration = self.iterations
        if candidate.error < self.best.error:
            self.best, self._best_damping = candidate, self._shooting.damping

    def refitted(self, everything: Problem, must_stop: Callable[[], bool]) -> tuple[StateSpace, Observer] | None:
        """Take a few more iterations from the best network on more data, unless it had more than it could use."""
        if self._pieces.is_active.sum() < 0.9 * self.problem.training.is_active.sum():
            return None
        pieces = self._affordable(everything.training)
        model, observer = self.best.model, self.best.observer
        # The filter finds the state after each piece's first steps, and the rollouts go on from there.
        lead_in = min(LEAD_IN, int(pieces.is_active.sum(dim=1).median()) // 4 + 1)
        before = observer.states(model, pieces[:, :lead_in], torch.full((len(pieces),), lead_in))[:, -1]
        self._shooting = MultipleShooting(model, pieces[:, lead_in:], before, self._units, self._best_damping)
        for _ in range(REFIT_ITERATIONS):
            if must_stop() or not self._shooting.iterate():
                break
        refitted = self._scored()
        return refitted.model, refitted.observer

    def _affordable(self, histories: Sequences) -> Sequences:
        """Cut the histories into the longest rollouts, and keep as many as an iteration can use."""
        pieces = histories.cut(max(LENGTHS.values()))
        pieces = pieces[torch.randperm(len(pieces), generator=self._random)]
        pieces = pieces[(~pieces.outputs.isnan()).flatten(1).any(dim=1)]
        coefficients = self.sizes.coefficients(self.problem)
        wanted = min(VALUES_PER_COEFFICIENT * max(coefficients, 200), MOST_WORK / coefficients**2)
        counts = pieces.is_active.sum(dim=1).cumsum(dim=0) * self.sizes.rank
        return pieces[: int((counts < wanted).sum()) + 1]

    def _first_model(self, states: Tensor) -> tuple[StateSpace, Units]:
        """Regress each state on the one before, with random hidden weights."""
        pieces = self._pieces
        rows = pieces.is_active & (torch.arange(pieces.steps) > 0)
        earlier, forcing, changes = self._earlier[rows], pieces.forcing[rows], (states - self._earlier)[rows]
        spreads = earlier.square().mean(dim=0).sqrt()
        spreads = spreads.clamp(min=1e-2 * float(spreads.max()) + 1e-12)
        size, columns = len(spreads), forcing.shape[1]
        hidden = torch.randn(self.sizes.width, size + columns, generator=self._random, dtype=torch.float64)
        hidden[:, :size] /= spreads
        hidden[:, :-1] *= 0.7 / math.sqrt(size + columns - 1)
        hidden[:, -1] *= 0.7
        start = torch.zeros(size, columns, dtype=torch.float64)
        start[:, -1] = states[:, 0].mean(dim=0)
        model = StateSpace(start, hidden, start, self.sizes.rank, self.problem.is_uneven)

        features = model.features(earlier, forcing, pieces.pace[rows])
        ridges = torch.full(features.shape[1:], 1e-2, dtype=torch.float64)
        ridges[: len(ridges) - len(hidden)] = 1e-6
        weights = least_squares(features, changes, ridges).T + torch.eye(size, len(ridges), dtype=torch.float64)
        model = replace(model, weights=weights)
        steps = changes.square().mean(dim=0).sqrt().maximum(1e-2 * spreads)
        return model, Units.of(model, spreads, steps, self.sizes.decay)

    def _shoot(self, model: StateSpace, length: int, damping: float) -> None:
        pieces = self._pieces.cut(length)
        self._is_used = pieces.is_active[:, 0]
        before = in_pieces(self._earlier, length, 0.0)[self._is_used, 0]
        self._shooting = MultipleShooting(model, pieces[self._is_used], before, self._units, damping)

    def _keep_states(self) -> StateSpace:
        """Note the state before every step, for longer rollouts to start from, and return the model."""
        shooting = self._shooting
        earlier = torch.zeros(len(self._is_used), *shooting.states.shape[1:], dtype=torch.float64)
        earlier[self._is_used] = states_before(shooting.before, shooting.states, shooting.pieces)
        self._earlier = earlier.reshape(len(self._pieces), -1, earlier.shape[2])[:, : self._pieces.steps]
        return shooting.model

    def _scored(self) -> Candidate:
        shooting, sizes = self._shooting, self.sizes
        model = shooting.model = with_common_start(shooting.model, self.problem, iterations=3)
        known = (~shooting.pieces.outputs[..., : sizes.rank].isnan()).sum(dim=(0, 1)).clamp(min=1)
        noise = shooting.residuals.reshape(-1, sizes.rank).square().sum(dim=0) / known
        variances = self._units.of_state.square()
        drift = DRIFT * variances * noise.sum() / variances[: sizes.rank].sum()
        observer = Observer.of(shooting.states[shooting.pieces.is_active], drift, noise)
        summary = f"{sizes.rank} mode(s), {sizes.latent} latent state(s)"
        summary += f", {sizes.width} hidden units" if sizes.width else ""
        name = LATENT_NETWORK if sizes.width else LATENT_LINEAR
        return Candidate(name, summary, model, observer, self.problem.score(model, observer))
