"""Solving a bounded or steady equation on finer and finer grids, until two extrapolations to zero spacing agree."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor

from multiop.equations.bounded.differences import FiniteDifferences, Instant
from multiop.equations.bounded.domain import Given, Interval, resampled
from multiop.equations.bounded.newton import Newton, variation
from multiop.equations.bounded.system import ImplicitSystem
from multiop.equations.custom.expression import ExpressionNode
from multiop.equations.custom.solver import MOST_POINTS, PILOT_SAMPLES, SampleNotSolved
from multiop.errors import MultiopError
from multiop.terminal import percent

REFINEMENTS = 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32
# Where Newton's method fails on a grid this fine, a finer one is unlikely to help.
FINEST_AFTER_FAILURE = 4
MOST_STEPS = 2**11
NODES_PER_BATCH = 2**15
NEWTON_SHARE_OF_TOLERANCE = 3e-3
# A solution that is nearly uniform counts as varying by this share of its size.
LEAST_VARIATION = 1e-4
# Where the equation depends on t, there are this many steps in all, so that a short pulse is not passed over.
FEWEST_FORCED_STEPS = 32
# The L-stable, diagonally implicit Runge–Kutta scheme of order 4 of Hairer and Wanner. Its last stage is its result.
DIAGONAL = 1 / 4
STAGES = (
    (),
    (1 / 2,),
    (17 / 50, -1 / 25),
    (371 / 1360, -137 / 2720, 15 / 544),
    (25 / 24, -49 / 48, 125 / 16, -85 / 12),
)

Symbols = Callable[[float], dict[str, Tensor]]


@dataclass(frozen=True)
class BoundedProblem:
    """A system with the parameters and inputs of some samples, which indexing selects."""

    system: ImplicitSystem
    axes: Mapping[str, Interval]
    times: np.ndarray
    """The rising times at which the solution is wanted. They are not used if the system is steady."""
    tolerance: float
    given: Mapping[str, Given]
    initial: Mapping[str, ExpressionNode]
    """A formula for each state at t = 0. For an unknown that has no time derivative, it is a first guess."""
    numbers: np.ndarray
    """The number by which an error names each sample."""
    on_step: Callable[[], None] = lambda: None
    """It is called often, and may raise an exception to end the work."""

    def __getitem__(self, rows: np.ndarray) -> "BoundedProblem":
        given = {name: values[rows] for name, values in self.given.items()}
        return replace(self, given=given, numbers=self.numbers[rows])

    def solve(self) -> Tensor:
        """Return each sample's solution to the tolerance, as (sample, unknown, time, *points).

        A steady system has one time. The error of second order is removed by Richardson's extrapolation between each
        grid and the next, and a sample is done when two such results agree.
        """
        pending = np.arange(len(self.numbers))
        steps = 0 if self.system.is_steady else self[pending[:PILOT_SAMPLES]]._fewest_steps()

        def attempt(refinement: float) -> Tensor:
            # The steps shorten with the cells, so that the comparison covers their error too.
            return self[pending].attempt(refinement, math.ceil(steps * refinement / REFINEMENTS[0]))

        coarse = attempt(REFINEMENTS[0])
        solutions, earlier = torch.full((2, *coarse.shape), math.nan, dtype=torch.float64)
        for coarser, refinement, finer in zip(REFINEMENTS, REFINEMENTS[1:], (*REFINEMENTS[2:], None), strict=False):
            fine = attempt(refinement)
            extrapolated = fine + (fine - coarse) / ((refinement / coarser) ** 2 - 1)
            distances = _distances(earlier, extrapolated)
            is_good = torch.from_numpy(distances <= self.tolerance)
            solutions[pending[is_good.numpy()]] = extrapolated[is_good]
            has_failed = fine.flatten(1).isnan().any(dim=1).numpy()
            if has_failed.any() and refinement >= FINEST_AFTER_FAILURE:
                raise self[pending]._not_solved(int(has_failed.argmax()), math.nan, refinement)
            if is_good.all():
                break
            if finer is None or self._node_count(finer) > MOST_POINTS:
                worst = int(np.nan_to_num(distances, nan=np.inf).argmax())
                raise self[pending]._not_solved(worst, distances[worst], refinement)
            pending, coarse, earlier = pending[~is_good.numpy()], fine[~is_good], extrapolated[~is_good]
        return solutions.movedim(-1, 1)

    def _node_count(self, refinement: float) -> int:
        return math.prod(axis.cells(refinement) for axis in self.axes.values())

    def _fewest_steps(self) -> int:
        """Return the steps between two stored times, on the coarsest grid, past which more change little."""
        forced_steps = [len(given.points["t"]) // 2 for given in self.given.values() if "t" in given.points]
        if "t" in self.system.symbols():
            forced_steps.append(FEWEST_FORCED_STEPS)
        steps = math.ceil(max([1, *forced_steps]) / len(self.times))
        current = self.attempt(REFINEMENTS[0], steps)
        while True:
            more = 2 * steps + 1
            shorter = self.attempt(REFINEMENTS[0], more)
            distances = np.nan_to_num(_distances(current, shorter), nan=np.inf)
            if distances.max() <= self.tolerance:
                return steps
            if more * len(self.times) > MOST_STEPS:
                worst = int(distances.argmax())
                raise self._not_solved(worst, distances[worst], REFINEMENTS[0], more)
            steps, current = more, shorter

    def _not_solved(self, row: int, distance: float, refinement: float, steps: int = 0) -> SampleNotSolved:
        numbers = [f"{name} = {g.values[row].item():.4g}" for name, g in self.given.items() if g.values[row].size == 1]
        case = ", ".join([f"sample {self.numbers[row]}", *numbers])
        effort = " × ".join(str(axis.cells(refinement)) for axis in self.axes.values()) + " cells"
        if steps:
            effort += f" and {steps * len(self.times):,} steps"
        if math.isfinite(distance):
            message = (
                f"The solution still changes by {percent(distance)} for {case} at {effort}, and the tolerance is "
                f"{percent(self.tolerance)}. It may have a jump, or a layer thinner than that grid. Smooth the "
                "coefficients and the conditions, or raise the tolerance."
            )
        else:
            fix = "give a first guess under [initial]" if self.system.is_steady else "shorten the time"
            message = (
                f"No solution was found for {case} at {effort}. It may blow up, not exist, or leave the range of a "
                f"root or a logarithm. Check the signs and the conditions, or {fix}."
            )
        return SampleNotSolved(message, int(self.numbers[row]))

    def attempt(self, refinement: float, steps: int) -> Tensor:
        """Solve every sample once, and return (sample, time, *points, unknown), with NaN where that failed."""
        grid = FiniteDifferences(self.system, self.axes, refinement)
        rows = np.arange(len(self.numbers))
        batches = np.array_split(rows, min(len(rows), math.ceil(len(rows) * math.prod(grid.shape) / NODES_PER_BATCH)))
        parts = []
        for batch in batches:
            values = np.stack([state.numpy() for state in self[batch]._states(grid, steps)], axis=1)
            has_failed = ~np.isfinite(values).reshape(len(batch), -1).all(axis=1)
            values[has_failed] = 0.0
            for number, (name, axis) in enumerate(self.axes.items(), start=2):
                values = resampled(values, number, grid.nodes[name], axis.points, axis.period)
            values[has_failed] = math.nan
            parts.append(values)
        return torch.from_numpy(np.concatenate(parts))

    def _symbols(self, grid: FiniteDifferences) -> Symbols:
        """Return the function from a time to the values of the given symbols on the grid."""
        fixed, splines = dict(grid.coordinates), {}
        for name, given in self.given.items():
            values = given.on(self.axes, grid.positions)
            if values.shape[1] == 1:
                fixed[name] = torch.from_numpy(np.ascontiguousarray(values[:, 0]))
            else:
                # A history of loads may switch on and off, at which a cubic would ring.
                splines[name] = make_interp_spline(given.points["t"], values, 1, axis=1, check_finite=False)

        def at(time: float) -> dict[str, Tensor]:
            changing = {name: torch.from_numpy(spline(time)) for name, spline in splines.items()}
            return fixed | changing | {"t": torch.tensor(time, dtype=torch.float64)}

        return at

    def _states(self, grid: FiniteDifferences, steps: int) -> Iterator[Tensor]:
        """Yield the unknowns at each stored time, or once if the system is steady."""
        self.on_step()
        system, count = self.system, len(self.numbers)
        symbols = self._symbols(grid)
        start = Instant(symbols(0.0))
        values = {name: grid.at_nodes(node, start).expand(count, *grid.shape) for name, node in self.initial.items()}
        levels = grid.boundary_level(start, count) if system.is_steady else torch.zeros(count, len(system.orders))
        for name, level in zip(system.orders, levels.double().unbind(1), strict=True):
            values.setdefault(name, level.view(-1, *[1] * len(grid.shape)).expand(count, *grid.shape))
        state = torch.stack([values[name] for name in system.orders], dim=-1)
        newton = Newton(grid, NEWTON_SHARE_OF_TOLERANCE * self.tolerance)
        if system.is_steady:
            self._check_is_determined(newton, state, start)
            yield newton.solve(state, start)
            return

        states = torch.stack([values[name] for name in system.states])
        time = length = 0.0
        for end in self.times.tolist():
            if not math.isclose(length, length := (end - time) / steps, rel_tol=1e-3):
                newton.factors = None
            for number in range(steps if length else 0):
                self.on_step()
                if not state.isnan().all():
                    state, states = self._step(newton, symbols, state, states, time + number * length, length)
            time = end
            yield state

    def _check_is_determined(self, newton: Newton, state: Tensor, instant: Instant) -> None:
        factors = newton.factorise(state, instant)
        for number, name in enumerate(self.system.orders):
            if factors.ignores_constant(number, len(self.system.orders)):
                raise MultiopError(
                    f"The equation and its conditions fix '{name}' only up to a constant. Give its value on one side. "
                    "If a nonlinear term fixes it, give a first guess under [initial]."
                )

    def _step(
        self, newton: Newton, symbols: Symbols, state: Tensor, states: Tensor, time: float, length: float
    ) -> tuple[Tensor, Tensor]:
        """Take one step of the unknowns in `state`, and of the system's `states`, which are (state, sample, *grid)."""
        names, unknowns = self.system.states, list(self.system.orders)
        stage_length = DIAGONAL * length
        start = states
        slopes: list[Tensor] = []
        for weights in STAGES:
            history = sum((length * weight * slope for weight, slope in zip(weights, slopes, strict=True)), start)
            now = symbols(time + length * (sum(weights) + DIAGONAL))
            state = newton.solve(state, Instant(now, dict(zip(names, history, strict=True)), stage_length))
            found: list[Tensor] = []
            for number, name in enumerate(names):
                # Each `u_t` follows its `u` among the states.
                is_unknown = name in unknowns
                found.append(
                    state[..., unknowns.index(name)] if is_unknown else (found[-1] - history[number - 1]) / stage_length
                )
            states = torch.stack(found)
            slopes.append((states - history) / stage_length)
        return state, states


def _distances(first: Tensor, second: Tensor) -> np.ndarray:
    """Return each sample's distance between two solutions, relative to the variation, in its worst unknown."""
    first, second = first.flatten(1, -2), second.flatten(1, -2)
    return ((first - second).norm(dim=1) / variation(second, LEAST_VARIATION)).amax(dim=1).numpy()
