"""Solving an equation that was given as text, on finer and finer grids until two agree."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiop.equations.custom.expression import ExpressionNode, System
from multiop.equations.custom.formulas import Formulas
from multiop.equations.numerics.integrators import ExponentialRK4
from multiop.equations.numerics.periodic_grid import PeriodicGrid
from multiop.errors import MultiopError
from multiop.terminal import percent

REFINEMENTS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32
MOST_POINTS = 2**18
MOST_STEPS = 2**15
# The grid and the step are first chosen on this many samples.
PILOT_SAMPLES = 4
VALUES_PER_CPU_BATCH = 2**16
VALUES_PER_GPU_BATCH = 2**23
# A solution this many times its first size has blown up.
BLOW_UP = 1e12
# An unstable scheme fails after a number of steps, and a true blow-up at a time.
SAME_TIME = 0.1
FEWEST_STEPS_TO_BLOW_UP = 64
FORCING_TIMES = 8192
FORCING_TIMES_PER_BATCH = 256
# A stiff term is taken at this share of the largest value that it may reach, which keeps the rest stable.
SHARE_OF_EXTREMES = 0.6


class SampleNotSolved(MultiopError):
    """One sample has no solution within the solver's limits, though others may have."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


@dataclass(frozen=True)
class Refinement:
    """How fine a solve is in space and in time."""

    level: int = 0
    """The index in `REFINEMENTS` of the factor by which the stored grid is refined."""
    steps: int = 1
    """The number of steps between two stored times."""

    def finer(self, *, space: bool = True, time: bool = True) -> "Refinement":
        """Return the next finer grid, a little over twice the steps, or both."""
        level = self.level + 1 if space else self.level
        # Steps that never nest cannot all pass over the same short pulse.
        steps = 2 * self.steps + 1 if time else self.steps
        return Refinement(level, steps)


@dataclass(frozen=True)
class Attempt:
    """The result of solving some samples at one refinement."""

    solutions: Tensor
    """The values on the stored grid, as (sample, unknown, time, *grid)."""
    failure_times: Tensor
    """When each sample stopped being finite, or infinity."""

    def __getitem__(self, rows: Tensor) -> "Attempt":
        return Attempt(self.solutions[rows], self.failure_times[rows])

    def distances(self, finer: "Attempt") -> Tensor:
        """Return each sample's relative L2 distance from `finer` in its worst unknown, or NaN if either failed."""
        difference = (self.solutions - finer.solutions).flatten(2).norm(dim=2)
        size = finer.solutions.flatten(2).norm(dim=2)
        return (difference / (size + 1e-9 * size.amax(dim=1, keepdim=True) + 1e-100)).amax(dim=1)


@dataclass(frozen=True)
class Problem:
    """A system of equations with the parameters and initial conditions of some samples, which indexing selects."""

    system: System
    grid: PeriodicGrid
    starts: Mapping[str, float]
    times: np.ndarray
    """The rising times at which the solution is stored."""
    tolerance: float
    values: Mapping[str, Tensor]
    """Parameters and drawn initial conditions, as (sample, *grid), with axes of length 1 for a number."""
    formulas: Mapping[str, ExpressionNode]
    """The initial conditions that are not drawn."""
    numbers: np.ndarray
    """The number by which an error names each sample."""
    on_step: Callable[[], None] = lambda: None
    """It is called at every step, and may raise an exception to end the work."""

    def __getitem__(self, rows: Tensor) -> "Problem":
        values = {name: value[rows] for name, value in self.values.items()}
        return replace(self, values=values, numbers=self.numbers[rows.cpu().numpy()])

    @property
    def count(self) -> int:
        """The number of samples."""
        return len(self.numbers)

    @property
    def snapshots(self) -> int:
        """The number of stored times."""
        return len(self.times)

    @property
    def interval(self) -> float:
        """The mean time from one stored time to the next."""
        return float(self.times[-1]) / self.snapshots

    def solve(self) -> Tensor:
        """Solve until each sample agrees, to the tolerance, with a solve on a coarser grid by steps twice as long."""
        pending = torch.arange(self.count, device=self.grid.device)
        refinement = self[pending[:PILOT_SAMPLES]]._coarsest_refinement(Refinement(steps=self._steps_for_forcing()))
        coarse = self.attempt(refinement)
        solutions = torch.empty_like(coarse.solutions)
        while len(pending):
            refinement = refinement.finer()
            fine = self[pending].attempt(refinement)
            distances = coarse.distances(fine)
            is_good = distances <= self.tolerance
            solutions[pending[is_good]] = fine.solutions[is_good]
            pending, coarse = pending[~is_good], fine[~is_good]
            if len(pending):
                # The worst sample alone shows soonest what the rest need, or that nothing will do.
                worst = pending[distances[~is_good].nan_to_num(math.inf).argmax()]
                needed = self[worst[None]]._coarsest_refinement(refinement)
                if needed != refinement:
                    refinement = needed
                    coarse = self[pending].attempt(needed)
        return solutions

    def _first_sample(self) -> "Problem":
        return self[torch.arange(1, device=self.grid.device)]

    def _steps_for_forcing(self) -> int:
        """Return enough steps to resolve all that depends on t. Two solves that both skip a pulse would agree."""
        if not any("t" in node.symbols() for node in (*self.system.definitions.values(), *self.system.rates.values())):
            return 1
        grid = self.grid
        symbols, fields = self._first_sample()._initial_state(grid)
        times = torch.linspace(0, self.interval * self.snapshots, FORCING_TIMES + 1, dtype=torch.float64)
        sizes = []
        for some in times.to(grid.device).view(-1, *[1] * len(grid.shape)).split(FORCING_TIMES_PER_BATCH):
            states = dict(zip(self.system.states, fields.unbind(1), strict=True))
            rates = Formulas(grid, symbols | states | {"t": some}).rates(self.system).values()
            sizes.append(torch.stack([r.expand(len(some), *grid.shape) for r in rates], 1).flatten(1).norm(dim=1))
        size = torch.cat(sizes).nan_to_num(0, 0, 0)
        # The time in which it crosses its whole range, ignoring the steepest steps, which may be jumps.
        slope = size.diff().abs().topk(8).values[-1]
        extent = size.max() - size.min()
        return max(1, math.ceil(FORCING_TIMES * float(slope / (extent + 1e-300)) / self.snapshots))

    def _coarsest_refinement(self, refinement: Refinement) -> Refinement:
        """Refine the step and then the grid, until refining either changes the result by under half the tolerance."""
        current = self.attempt(refinement)
        failure_times: list[Tensor] = []
        while True:
            shorter = refinement.finer(space=False)
            by_time = self.attempt(shorter)
            distances = current.distances(by_time)
            failure_times.append(by_time.failure_times)
            self._check_blow_up(failure_times[-3:], shorter)
            # This test is negated so that NaN, from a failed solve, counts as too large.
            if not distances.max() <= self.tolerance / 2:
                refinement = self._checked_refinement(shorter, distances)
                current = by_time
                continue
            by_space = self.attempt(refinement.finer())
            while by_space.failure_times.isfinite().any() and shorter.steps < 16 * refinement.steps:
                # A finer grid may need shorter steps merely to stay stable.
                shorter = shorter.finer(space=False)
                by_space = self.attempt(shorter.finer(time=False))
            distances = by_time.distances(by_space)
            if distances.max() <= self.tolerance / 2:
                return refinement
            refinement = self._checked_refinement(refinement.finer(time=False), distances)
            failure_times = []
            current = self.attempt(refinement)

    def _check_blow_up(self, failure_times: list[Tensor], refinement: Refinement) -> None:
        """Raise an error if a sample failed at about the same time with three successive step lengths."""
        last = failure_times[-1]
        is_settled = (torch.stack(failure_times) - last).abs().amax(dim=0) <= SAME_TIME * last
        has_blown = is_settled & (last >= FEWEST_STEPS_TO_BLOW_UP * self.interval / refinement.steps)
        if len(failure_times) == 3 and has_blown.any():
            row = int(has_blown.int().argmax())
            raise SampleNotSolved(
                f"The solution blows up near t = {float(last[row]):.3g}{self._describe_sample(row)}, however short "
                "the steps. Check the signs, or shorten the time or narrow the ranges.",
                int(self.numbers[row]),
            )

    def _checked_refinement(self, refinement: Refinement, distances: Tensor) -> Refinement:
        """Return `refinement` if it can be refined once more, and otherwise say which sample does not converge."""
        ahead = refinement.finer()
        if (
            ahead.level < len(REFINEMENTS)
            and math.prod(self.grid.refined(REFINEMENTS[ahead.level]).shape) <= MOST_POINTS
            and ahead.steps * self.snapshots <= MOST_STEPS
        ):
            return refinement
        row = int(distances.nan_to_num(math.inf).argmax())
        points = " × ".join(str(REFINEMENTS[refinement.level] * n) for n in self.grid.shape)
        found = f"still changes by {percent(float(distances[row]))}" if distances[row].isfinite() else "blows up"
        raise SampleNotSolved(
            f"The solution {found}{self._describe_sample(row)} at {points} points and "
            f"{refinement.steps * self.snapshots:,} steps, and the tolerance is {percent(self.tolerance)}. It may have "
            "a shock, be ill-posed, or leave the range of a root or a logarithm. Add viscosity, shorten the time or "
            "raise the tolerance.",
            int(self.numbers[row]),
        )

    def discontinuous_states(self) -> list[str]:
        """List the states whose initial formula has different values at the two ends of the domain."""
        grid = self.grid.refined(8 if len(self.grid.shape) == 1 else 2)
        _, (fields,) = self._first_sample()._initial_state(grid)

        def has_jump(field: Tensor, axis: int) -> bool:
            steps = (field - field.roll(1, axis)).abs().movedim(axis, 0)
            return bool(steps[0].max() > 4 * steps[[1, -1]].max() + self.tolerance * field.abs().max())

        named = zip(self.system.states, fields, strict=True)
        return [name for name, u in named if name in self.formulas and any(has_jump(u, axis) for axis in grid.axes)]

    def _describe_sample(self, row: int) -> str:
        numbers = [
            f"{name} = {float(value[row].flatten()[0]):.4g}"
            for name, value in self.values.items()
            if value[row].numel() == 1
        ]
        return f" for {', '.join(numbers)}" if numbers else ""

    def attempt(self, refinement: Refinement) -> Attempt:
        """Solve every sample once, at that refinement."""
        grid = self.grid.refined(REFINEMENTS[min(refinement.level, len(REFINEMENTS) - 1)])
        most = VALUES_PER_CPU_BATCH if torch.device(grid.device).type == "cpu" else VALUES_PER_GPU_BATCH
        batches = torch.arange(self.count, device=grid.device).split(max(1, most // math.prod(grid.shape)))
        solutions, failure_times = zip(
            *(self[rows]._integrate(grid, refinement.steps) for rows in batches), strict=True
        )
        return Attempt(torch.cat(solutions), torch.cat(failure_times))

    def _initial_state(self, grid: PeriodicGrid) -> tuple[dict[str, Tensor], Tensor]:
        """Return the symbols that never change, and the states at t = 0 as (sample, state, *grid)."""
        states = self.system.states
        symbols = {name: grid.interpolate(value) for name, value in self.values.items()} | grid.positions(self.starts)
        at_start = Formulas(grid, symbols | {"t": torch.zeros((), dtype=torch.float64, device=grid.device)})
        initial = [at_start.value(self.formulas[name]) if name in self.formulas else symbols[name] for name in states]
        return symbols, torch.stack([field.expand(self.count, *grid.shape) for field in initial], dim=1)

    def _integrate(self, grid: PeriodicGrid, steps: int) -> tuple[Tensor, Tensor]:
        """Step through all times, and return the two fields of an `Attempt`."""
        states = self.system.states
        symbols, fields = self._initial_state(grid)
        rates = self._rates(grid, symbols)
        spectrum = grid.spectrum(fields)
        is_defined = rates(spectrum, 0.0).flatten(1).isfinite().all(dim=1)
        if not is_defined.all():
            row = int(is_defined.int().argmin())
            raise SampleNotSolved(
                f"The equation is not finite at t = 0{self._describe_sample(row)}. Look for a division "
                "by zero, or a root, logarithm or fractional power of a negative number, and check the ranges.",
                int(self.numbers[row]),
            )
        linear = self._linear_part(grid, symbols, fields)

        def remainder(state: Tensor, time: float) -> Tensor:
            return rates(state, time) - linear * state

        ceiling = BLOW_UP * spectrum.flatten(1).abs().amax(dim=1).clamp_min(1)
        failure_times = torch.full_like(ceiling, math.inf)
        unknowns = [states.index(name) for name in self.system.orders]
        strides = [fine // n for fine, n in zip(grid.shape, self.grid.shape, strict=True)]
        stored_points: Any = (..., *(slice(None, None, stride) for stride in strides))
        solutions = fields.new_full((self.count, len(unknowns), self.snapshots, *self.grid.shape), math.nan)
        scheme = None
        for snapshot, (start, end) in enumerate(itertools.pairwise([0.0, *self.times.tolist()])):
            length = (end - start) / steps
            if scheme is None or not math.isclose(scheme.dt, length):
                scheme = ExponentialRK4(linear, length, spectrum.dtype)
            for step in range(steps if length else 0):
                self.on_step()
                time = start + step * length
                spectrum = scheme.step(spectrum, remainder, time)
                has_failed = ~(torch.view_as_real(spectrum).flatten(1).abs().amax(dim=1) < ceiling)
                failure_times = torch.where(has_failed, failure_times.clamp_max(time + length), failure_times)
                if has_failed.all():
                    return solutions.fill_(math.nan), failure_times
            solutions[:, :, snapshot] = grid.field(spectrum[:, unknowns])[stored_points]
        solutions[failure_times.isfinite()] = math.nan
        return solutions, failure_times

    def _rates(self, grid: PeriodicGrid, symbols: Mapping[str, Tensor]) -> Callable[[Tensor, float], Tensor]:
        """Return the function from the states' spectra and the time to the spectra of their time derivatives."""
        states = self.system.states

        def rates(spectrum: Tensor, time: float) -> Tensor:
            fields = dict(zip(states, grid.field(spectrum).unbind(1), strict=True))
            now = {"t": torch.full((), time, dtype=torch.float64, device=grid.device)}
            spectra = dict(zip(states, spectrum.unbind(1), strict=True))
            highest = Formulas(grid, {**symbols, **fields, **now}, spectra).rates(self.system)
            each = []
            for name, order in self.system.orders.items():
                if order == 2:
                    each.append(fields[f"{name}_t"])
                each.append(highest[name])
            return grid.spectrum(torch.stack([rate.expand(self.count, *grid.shape) for rate in each], dim=1))

        return rates

    def _linear_part(self, grid: PeriodicGrid, symbols: Mapping[str, Tensor], fields: Tensor) -> Tensor:
        """Return the Fourier multiplier of each state's effect on itself, which the scheme integrates exactly.

        Any choice gives a consistent scheme. One that damps as much as the stiffest place does also gives a stable one.
        """
        mean, *extremes = (self._linearise(grid, symbols, fields, of) for of in (torch.mean, torch.amin, torch.amax))
        damping = torch.stack([mean.real, *(SHARE_OF_EXTREMES * linear.real for linear in extremes)]).amin(dim=0)
        # Growth stays explicit, because it may end when the state saturates.
        return torch.complex(damping.clamp_max(0), mean.imag)

    @torch.enable_grad()
    def _linearise(
        self, grid: PeriodicGrid, symbols: Mapping[str, Tensor], fields: Tensor, level: Callable[..., Tensor]
    ) -> Tensor:
        """Linearise about uniform states and coefficients, at the `level` (mean, least or most) of the true ones."""

        def uniform(field: Tensor) -> Tensor:
            return level(field, dim=grid.axes, keepdim=True).expand_as(field)

        about = uniform(fields).clone().requires_grad_()
        rates = grid.field(self._rates(grid, {n: uniform(v) for n, v in symbols.items()})(grid.spectrum(about), 0.0))
        if not rates.requires_grad:
            return torch.zeros_like(grid.spectrum(fields))
        # That operator is a convolution, so one row of its Jacobian gives its whole spectrum.
        rows = [
            torch.autograd.grad(rate.flatten(1)[:, 0].sum(), about, retain_graph=True)[0][:, state]
            for state, rate in enumerate(rates.unbind(1))
        ]
        return math.prod(grid.shape) * grid.spectrum(torch.stack(rows, dim=1).nan_to_num(0, 0, 0)).conj()
