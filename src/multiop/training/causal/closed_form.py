"""Closed forms: ridge regression of the next reduced outputs on recent outputs and inputs, and on random features."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from multiop.models.causal.observer import Observer
from multiop.models.causal.sequences import delayed
from multiop.models.causal.state_space import StateSpace
from multiop.training.causal.problem import Candidate, Problem

LINEAR, RANDOM_FEATURES = "linear", "random-features"
RIDGES = 1e-13, 1e-11, 1e-9, 1e-7, 1e-5, 1e-3, 1e-1
# Only this many leading modes are remembered from earlier steps.
REMEMBERED_MODES = 6
MOST_ROWS = 24_000
ROWS_PER_FEATURE = 24
ROWS_AT_ONCE = 2048
# A direction's share of a guided feature is this power of how much the squared slopes vary along it.
GUIDANCE = 0.35


@dataclass(frozen=True)
class Design:
    """The choices that make one closed form."""

    rank: int
    output_lags: int = 0
    input_lags: int = 0
    features: int = 0
    sharpness: float = 0.5
    """The spread of each random feature's argument. Small values give features like low powers."""
    reads_fixed_inputs: bool = True
    """Whether inputs with no time axis act at every step, rather than only on the start."""
    guide: StateSpace | None = field(default=None, compare=False)
    """A model with the same state. The random features favour the directions in which it is least linear."""
    guides: int = 0
    """How many models have guided each other up to this one."""

    @property
    def name(self) -> str:
        """The name under which `fit` takes this kind of model."""
        return RANDOM_FEATURES if self.features else LINEAR

    @property
    def summary(self) -> str:
        """The sizes, in words."""
        features = f", {self.features:,} features" if self.features else ""
        return (
            f"{self.rank} mode(s), {self.output_lags} earlier output(s), {self.input_lags} earlier input(s){features}"
        )


class Regression:
    """The normal equations of one design, which can be solved with any ridge."""

    def __init__(self, problem: Problem, design: Design, seed: int) -> None:
        self.problem, self.design = problem, design
        random = torch.Generator().manual_seed(seed)
        training = problem.training
        states, self._carry, differences = _delay_states(problem, design)
        self._start = states[:, 0].mean(dim=0)

        # The first rows of a history lack their earlier values, and are used only where there are no others.
        first = min(max(design.output_lags + 1, design.input_lags), max(1, training.steps // 2))
        is_usable = training.is_active & (torch.arange(training.steps) >= first)
        # Interpolated outputs are learned from only where most steps would otherwise be lost.
        is_known = ~training.outputs.isnan().any(dim=2)
        is_whole = is_usable & torch.stack([delayed(is_known, lag) for lag in range(design.output_lags + 2)]).all(dim=0)
        histories, steps = (is_whole if 4 * is_whole.sum() > is_usable.sum() else is_usable).nonzero().T
        count = MOST_ROWS // 3 if design.features * ROWS_PER_FEATURE < MOST_ROWS // 3 else MOST_ROWS
        rows = torch.randperm(len(steps), generator=random)[:count]
        histories, steps = histories[rows], steps[rows]
        self._states = states[histories, steps - 1]
        forcing, pace = training.forcing[histories, steps], training.pace[histories, steps]
        changes = (states[histories, steps] - self._states)[:, : design.rank]

        # Successive outputs are nearly equal, so the regression sees their differences.
        self._basis = torch.block_diag(differences, torch.eye(forcing.shape[1], dtype=torch.float64))
        if not design.reads_fixed_inputs:
            self._basis[len(differences) :][problem.fixed_inputs] = 0
        joined = torch.cat([self._states, forcing], dim=1)
        if design.guide is None:
            hidden = _random_directions(joined @ self._basis.T, design, random) @ self._basis
        else:
            hidden = _guided_directions(joined[:ROWS_AT_ONCE], design, design.guide, random)
        blank = torch.zeros(len(differences), forcing.shape[1], dtype=torch.float64)
        self._model = StateSpace(self._carry, hidden, blank, design.rank, problem.is_uneven)
        self._accumulate(forcing, pace, changes)

    def _accumulate(self, forcing: Tensor, pace: Tensor, changes: Tensor) -> None:
        linear = torch.block_diag(*[self._basis] * (2 if self.problem.is_uneven else 1))
        width = len(linear) + self.design.features
        gram = torch.zeros(width, width, dtype=torch.float64)
        moments = torch.zeros(width, self.design.rank, dtype=torch.float64)
        for start in range(0, len(changes), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            features = self._model.features(self._states[rows], forcing[rows], pace[rows])
            features[:, : len(linear)] = features[:, : len(linear)] @ linear.T
            gram.addmm_(features.T, features, alpha=1 / len(changes))
            moments.addmm_(features.T, changes[rows], alpha=1 / len(changes))
        self._linear, self._gram, self._moments = linear, gram, moments
        self._variances = changes.square().mean(dim=0)
        # The random features together weigh as much as one linear term.
        self._penalties = torch.full((width,), float(self.design.features), dtype=torch.float64)
        self._penalties[: len(linear)] = 1e-2 * gram.diagonal()[: len(linear)].clamp(min=1e-8)

    def solve(self, ridge: float) -> tuple[StateSpace, Observer] | None:
        """Return the model for this ridge, or None if that is too small for the precision."""
        factor, failure = torch.linalg.cholesky_ex(self._gram + (ridge * self._penalties).diag())
        if failure:
            return None
        solution = torch.cholesky_solve(self._moments, factor)
        residuals = self._variances - (solution * (2 * self._moments - self._gram @ solution)).sum(dim=0)
        rank, linear = self.design.rank, len(self._linear)
        weights = torch.nn.functional.pad(self._carry, (0, len(solution) - self._carry.shape[1]))
        weights[:rank] += torch.cat([solution[:linear].T @ self._linear, solution[linear:].T], dim=1)
        start = self._model.start.clone()
        start[:, -1] = self._start
        drift = torch.nn.functional.pad(residuals.clamp(min=0), (0, len(weights) - rank))
        # The regression took the outputs for the state, so the filter does too.
        observer = Observer.of(self._states, drift, 1e-4 * drift[:rank])
        return replace(self._model, weights=weights, start=start), observer

    def candidates(self, ridges: tuple[float, ...] = RIDGES) -> Iterator[tuple[float, Candidate]]:
        """Yield each ridge with its model, scored on the validation rollouts."""
        for ridge in ridges:
            if (solved := self.solve(ridge)) is not None:
                yield ridge, Candidate(self.design.name, self.design.summary, *solved, self.problem.score(*solved))


def _delay_states(problem: Problem, design: Design) -> tuple[Tensor, Tensor, Tensor]:
    """Return every training state, the linear map that shifts a state along, and one that takes its differences."""
    rank, drives = design.rank, problem.drives
    modes = min(rank, REMEMBERED_MODES)
    outputs, inputs = problem.filled[..., :rank], problem.training.forcing[..., :drives]
    earlier = [delayed(outputs[..., :modes], lag + 1) for lag in range(design.output_lags)]
    states = torch.cat([outputs, *earlier, *(delayed(inputs, lag) for lag in range(design.input_lags))], dim=2)

    size = states.shape[2]
    sources = list(range(rank))
    newer = list(range(modes))
    for _ in range(design.output_lags):
        sources += newer
        newer = list(range(len(sources) - modes, len(sources)))
    remembered = torch.arange(rank, len(sources))
    newer = list(range(size, size + drives))
    for _ in range(design.input_lags):
        sources += newer
        newer = list(range(len(sources) - drives, len(sources)))
    carry = torch.eye(size + problem.training.forcing.shape[2], dtype=torch.float64)[sources]
    differences = torch.eye(size, dtype=torch.float64)
    differences[remembered] -= carry[remembered, :size]
    return states, carry, differences


def _random_directions(values: Tensor, design: Design, random: torch.Generator) -> Tensor:
    """Draw the weights of random features of these rows, whose last column is one.

    A column counts by the root of its spread, so that minor modes enter almost linearly.
    """
    spreads = values.std(dim=0, correction=0)
    importance = spreads.sqrt()
    gains = (importance / importance.norm().clamp(min=1e-300) / spreads).where(spreads > 1e-9, 0.0)
    weights = design.sharpness * gains * torch.randn(design.features, len(gains), generator=random, dtype=torch.float64)
    return _with_offsets(weights, values, design, random)


def _guided_directions(values: Tensor, design: Design, guide: StateSpace, random: torch.Generator) -> Tensor:
    """Draw the weights of random features along the directions in which the guide's slopes vary most."""
    centred = values - values.mean(dim=0)
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(values))
    is_varied = variances > 1e-14 * variances[-1]
    spreads, axes = variances[is_varied].sqrt(), axes[:, is_varied]
    steepness = 1 - torch.tanh(values @ guide.hidden.T) ** 2
    outer = guide.weights[: design.rank, -len(guide.hidden) :]
    inner = guide.hidden @ axes * spreads
    slopes = torch.cat([((steepness - steepness.mean(dim=0)) * of_mode) @ inner for of_mode in outer])
    sizes, directions = torch.linalg.eigh(slopes.T @ slopes)
    importance = sizes.clamp(min=0) ** GUIDANCE
    draws = torch.randn(design.features, len(sizes), generator=random, dtype=torch.float64)
    weights = design.sharpness * draws * importance / importance.norm().clamp(min=1e-300)
    return _with_offsets(weights @ directions.T / spreads @ axes.T, values, design, random)


def _with_offsets(weights: Tensor, values: Tensor, design: Design, random: torch.Generator) -> Tensor:
    weights[:, -1] = 0
    offsets = torch.rand(design.features, generator=random, dtype=torch.float64) * 2 - 1
    weights[:, -1] = offsets * max(1.0, 1.5 * design.sharpness) - weights @ values.mean(dim=0)
    return weights
