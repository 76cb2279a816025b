"""Solving an equation that was given as text, on finer and finer grids until two agree."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from multiop.equations.custom.expression import ExpressionNode, System
from multiop.equations.custom.formulas import Formulas
from multiop.equations.numerics.integrators import ExponentialRK4
from multiop.equations.numerics.periodic_grid import PeriodicGrid
from multiop.errors import MultiopError
from multiop.terminal import percent

REFINEMENTS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32
MOST_POINTS, MOST_STEPS = 2**18, 2**15
PILOT_SAMPLES = 4
VALUES_PER_CPU_BATCH, VALUES_PER_GPU_BATCH = 2**16, 2**23
# A solution this many times its first size has blown up.
BLOW_UP = 1e12
# An unstable scheme fails after a number of steps, and a true blow-up at a time.
SAME_TIME, FEWEST_STEPS_TO_BLOW_UP = 0.1, 64
FORCING_TIMES, FORCING_TIMES_PER_BATCH = 8192, 256
# A stiff term is taken at this share of the largest value that it may reach, which keeps the rest stable.
OF_EXTREMES = 0.6


@dataclass(frozen=True)
class Effort:
    level: int = 0
    """Which of the refinements."""
    steps: int = 1
    """Between two stored times."""

    def finer(self, *, space: bool = True, time: bool = True) -> "Effort":
        # Steps that never nest cannot all pass over the same short pulse.
        return Effort(self.level + space, 2 * self.steps + 1 if time else self.steps)


@dataclass(frozen=True)
class Attempt:
    solutions: Tensor
    """(sample, unknown, time, *grid), on the stored grid."""
    lifetimes: Tensor
    """When each sample stopped being finite, or infinity."""

    def __getitem__(self, rows: Tensor) -> "Attempt":
        return Attempt(self.solutions[rows], self.lifetimes[rows])

    def distances(self, finer: "Attempt") -> Tensor:
        """Relative, for the worst unknown of each sample. NaN where either failed."""
        difference, size = (
            values.flatten(2).norm(dim=2) for values in (self.solutions - finer.solutions, finer.solutions)
        )
        return (difference / (size + 1e-9 * size.amax(dim=1, keepdim=True) + 1e-100)).amax(dim=1)


@dataclass(frozen=True)
class Problem:
    system: System
    grid: PeriodicGrid
    starts: Mapping[str, float]
    interval: float
    snapshots: int
    tolerance: float
    values: Mapping[str, Tensor]
    """Parameters and drawn initial conditions, as (sample, *grid), with axes of length 1 for a number."""
    formulas: Mapping[str, ExpressionNode]
    """The other initial conditions."""
    count: int

    def __getitem__(self, rows: Tensor) -> "Problem":
        return replace(self, values={name: value[rows] for name, value in self.values.items()}, count=len(rows))

    def solve(self) -> Tensor:
        """Every sample agrees, to the tolerance, with a solve on a coarser grid by twice as long steps."""
        pending = torch.arange(self.count, device=self.grid.device)
        effort = self[pending[:PILOT_SAMPLES]]._least_effort(Effort(steps=self._steps_for_forcing()))
        coarse = self.attempt(effort)
        solutions = torch.empty_like(coarse.solutions)
        while len(pending):
            effort = effort.finer()
            fine = self[pending].attempt(effort)
            distances = coarse.distances(fine)
            is_good = distances <= self.tolerance
            solutions[pending[is_good]] = fine.solutions[is_good]
            pending, coarse = pending[~is_good], fine[~is_good]
            if len(pending):
                # The worst sample alone shows soonest what the rest need, or that nothing will do.
                worst = pending[distances[~is_good].nan_to_num(math.inf).argmax()]
                if (needed := self[worst[None]]._least_effort(effort)) != effort:
                    effort, coarse = needed, self[pending].attempt(needed)
        return solutions

    def _steps_for_forcing(self) -> int:
        """Enough to see all that depends on t. Two solves that both step over a pulse would agree."""
        if not any("t" in node.symbols() for node in (*self.system.definitions.values(), *self.system.rates.values())):
            return 1
        first, grid = self[torch.arange(1, device=self.grid.device)], self.grid
        symbols, fields = first._start(grid)
        times = torch.linspace(0, self.interval * self.snapshots, FORCING_TIMES + 1, dtype=torch.float64)
        sizes = []
        for some in times.to(grid.device).view(-1, *[1] * len(grid.shape)).split(FORCING_TIMES_PER_BATCH):
            states = dict(zip(self.system.states, fields.unbind(1), strict=True))
            rates = Formulas(grid, symbols | states | {"t": some}).rates(self.system).values()
            sizes.append(torch.stack([r.expand(len(some), *grid.shape) for r in rates], 1).flatten(1).norm(dim=1))
        size = torch.cat(sizes).nan_to_num(0, 0, 0)
        # The time in which it crosses its whole range, ignoring the steepest steps, which may be jumps.
        slope, extent = size.diff().abs().topk(8).values[-1], size.max() - size.min()
        return max(1, math.ceil(FORCING_TIMES * float(slope / (extent + 1e-300)) / self.snapshots))

    def _least_effort(self, effort: Effort) -> Effort:
        current, lifetimes = self.attempt(effort), []
        while True:
            by_time = self.attempt(shorter := effort.finer(space=False))
            distances = current.distances(by_time)
            lifetimes.append(by_time.lifetimes)
            self._check_blow_up(lifetimes[-3:], shorter)
            if not distances.max() <= self.tolerance / 2:
                effort, current = self._within_limits(shorter, distances), by_time
                continue
            by_space = self.attempt(effort.finer())
            while by_space.lifetimes.isfinite().any() and shorter.steps < 16 * effort.steps:
                # A finer grid may need shorter steps merely to stay stable.
                by_space = self.attempt((shorter := shorter.finer(space=False)).finer(time=False))
            distances = by_time.distances(by_space)
            if distances.max() <= self.tolerance / 2:
                return effort
            effort, lifetimes = self._within_limits(effort.finer(time=False), distances), []
            current = self.attempt(effort)

    def _check_blow_up(self, lifetimes: list[Tensor], effort: Effort) -> None:
        last = lifetimes[-1]
        is_settled = (torch.stack(lifetimes) - last).abs().amax(dim=0) <= SAME_TIME * last
        has_blown = is_settled & (last >= FEWEST_STEPS_TO_BLOW_UP * self.interval / effort.steps)
        if len(lifetimes) == 3 and has_blown.any():
            row = int(has_blown.int().argmax())
            raise MultiopError(
                f"The solution blows up near t = {float(last[row]):.3g}{self._case(row)}, however short the steps. "
                "Check the signs, or shorten the time or narrow the ranges. Nothing was stored."
            )

    def _within_limits(self, effort: Effort, distances: Tensor) -> Effort:
        ahead = effort.finer()
        if (
            ahead.level < len(REFINEMENTS)
            and math.prod(self.grid.refined(REFINEMENTS[ahead.level]).shape) <= MOST_POINTS
            and ahead.steps * self.snapshots <= MOST_STEPS
        ):
            return effort
        row = int(distances.nan_to_num(math.inf).argmax())
        points = " × ".join(str(REFINEMENTS[effort.level] * n) for n in self.grid.shape)
        found = f"still changes by {percent(float(distances[row]))}" if distances[row].isfinite() else "blows up"
        raise MultiopError(
            f"The solution {found}{self._case(row)} at {points} points and {effort.steps * self.snapshots:,} steps, "
            f"and the tolerance is {percent(self.tolerance)}. It may have a shock, be ill-posed, or leave the range of "
            "a root or a logarithm. Add viscosity, shorten the time or raise the tolerance. Nothing was stored."
        )

    def jumps(self) -> list[str]:
        """The initial conditions by formula whose two ends do not meet."""
        grid = self.grid.refined(8 if len(self.grid.shape) == 1 else 2)
        fields = self[torch.arange(1, device=grid.device)]._start(grid)[1][0]

        def has_jump(field: Tensor, axis: int) -> bool:
            steps = (field - field.roll(1, axis)).abs().movedim(axis, 0)
            return bool(steps[0].max() > 4 * steps[[1, -1]].max() + self.tolerance * field.abs().max())

        named = zip(self.system.states, fields, strict=True)
        return [name for name, u in named if name in self.formulas and any(has_jump(u, axis) for axis in grid.axes)]

    def _case(self, row: int) -> str:
        numbers = [
            f"{name} = {float(value[row].flatten()[0]):.4g}"
            for name, value in self.values.items()
            if value[row].numel() == 1
        ]
        return f" for {', '.join(numbers)}" * bool(numbers)

    def attempt(self, effort: Effort) -> Attempt:
        grid = self.grid.refined(REFINEMENTS[min(effort.level, len(REFINEMENTS) - 1)])
        most = VALUES_PER_CPU_BATCH if torch.device(grid.device).type == "cpu" else VALUES_PER_GPU_BATCH
        batches = torch.arange(self.count, device=grid.device).split(max(1, most // math.prod(grid.shape)))
        solutions, lifetimes = zip(*(self[rows]._integrated(grid, effort.steps) for rows in batches), strict=True)
        return Attempt(torch.cat(solutions), torch.cat(lifetimes))

    def _start(self, grid: PeriodicGrid) -> tuple[dict[str, Tensor], Tensor]:
        """The symbols that never change, and the states at t = 0."""
        states = self.system.states
        symbols = {name: grid.interpolated(value) for name, value in self.values.items()} | grid.positions(self.starts)
        at_start = Formulas(grid, symbols | {"t": torch.zeros((), dtype=torch.float64, device=grid.device)})
        initial = [at_start.value(self.formulas[name]) if name in self.formulas else symbols[name] for name in states]
        return symbols, torch.stack([field.expand(self.count, *grid.shape) for field in initial], dim=1)

    def _integrated(self, grid: PeriodicGrid, steps: int) -> tuple[Tensor, Tensor]:
        states, (symbols, fields) = self.system.states, self._start(grid)
        rates, spectrum = self._rates(grid, symbols), grid.spectrum(fields)
        if not (is_defined := rates(spectrum, 0.0).flatten(1).isfinite().all(dim=1)).all():
            raise MultiopError(
                f"The equation is not finite at t = 0{self._case(int(is_defined.int().argmin()))}. Look for a division "
                "by zero, or a root, logarithm or fractional power of a negative number, and check the ranges."
            )
        linear = self._linear_part(grid, symbols, fields)
        scheme = ExponentialRK4(linear, self.interval / steps, spectrum.dtype)

        def remainder(state: Tensor, time: float) -> Tensor:
            return rates(state, time) - linear * state

        ceiling = BLOW_UP * spectrum.flatten(1).abs().amax(dim=1).clamp_min(1)
        lifetimes = torch.full_like(ceiling, math.inf)
        unknowns = [states.index(name) for name in self.system.orders]
        stored: Any = (
            ...,
            *(slice(None, None, fine // n) for fine, n in zip(grid.shape, self.grid.shape, strict=True)),
        )
        solutions = fields.new_full((self.count, len(unknowns), self.snapshots, *self.grid.shape), math.nan)
        for step in range(self.snapshots * steps):
            spectrum = scheme.step(spectrum, remainder, step * scheme.dt)
            has_failed = ~(torch.view_as_real(spectrum).flatten(1).abs().amax(dim=1) < ceiling)
            lifetimes = torch.where(has_failed, lifetimes.clamp_max((step + 1) * scheme.dt), lifetimes)
            if has_failed.all():
                break
            if (step + 1) % steps == 0:
                solutions[:, :, step // steps] = grid.field(spectrum[:, unknowns])[stored]
        solutions[lifetimes.isfinite()] = math.nan
        return solutions, lifetimes

    def _rates(self, grid: PeriodicGrid, symbols: Mapping[str, Tensor]) -> Callable[[Tensor, float], Tensor]:
        states = self.system.states

        def rates(spectrum: Tensor, time: float) -> Tensor:
            fields = dict(zip(states, grid.field(spectrum).unbind(1), strict=True))
            now = {"t": torch.full((), time, dtype=torch.float64, device=grid.device)}
            spectra = dict(zip(states, spectrum.unbind(1), strict=True))
            highest = Formulas(grid, {**symbols, **fields, **now}, spectra).rates(self.system)
            each = [
                rate
                for name, order in self.system.orders.items()
                for rate in ([fields[f"{name}_t"]] if order == 2 else []) + [highest[name]]
            ]
            return grid.spectrum(torch.stack([rate.expand(self.count, *grid.shape) for rate in each], dim=1))

        return rates

    def _linear_part(self, grid: PeriodicGrid, symbols: Mapping[str, Tensor], fields: Tensor) -> Tensor:
        """What each state does to itself. Any choice is exact; one that damps as the stiffest place does is stable."""
        mean, *extremes = (self._linearised(grid, symbols, fields, of) for of in (torch.mean, torch.amin, torch.amax))
        damping = torch.stack([mean.real, *(OF_EXTREMES * linear.real for linear in extremes)]).amin(dim=0)
        # Growth stays explicit, because it may end when the state saturates.
        return torch.complex(damping.clamp_max(0), mean.imag)

    @torch.enable_grad()
    def _linearised(
        self, grid: PeriodicGrid, symbols: Mapping[str, Tensor], fields: Tensor, level: Callable[..., Tensor]
    ) -> Tensor:
        """About a state and a medium that are uniform, at that level of the true ones."""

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
