"""A user's own family: an equation as text, or a function that solves it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from multiop.data.formats.toml import read_toml, validated
from multiop.data.schema.description import SAMPLE
from multiop.equations.custom.expression import ARGUMENT_COUNTS, ExpressionNode, Parser, parse_system
from multiop.equations.custom.solver import MOST_POINTS, Problem
from multiop.equations.custom.spec import OwnDescription, Quantity
from multiop.equations.family import Arrays, Family
from multiop.equations.numerics.periodic_grid import PeriodicGrid
from multiop.errors import MultiopError, unknown, warn

VALUES_PER_CHUNK, MOST_SAMPLES_PER_CHUNK = 4_000_000, 512
Solver = Callable[[dict[str, Any], np.ndarray], Any]


class OwnEquation(Family):
    """A family for `generate`. The keywords are the keys of an equation's TOML file, with the same defaults.

    `equation` is text such as `"u_t = -a*u*u_x + nu*u_xx"`, or a list for a system. It may instead be a function
    `solve(alpha, u0)`, which gets one sample's parameters by name and its initial condition, and returns the
    solution: (time, *grid), (*grid) or any other shape. `coordinates` has the points and the times.
    """

    test_samples, test_per_operator = 256, 1
    coordinates: dict[str, np.ndarray]

    def __init__(
        self,
        equation: str | Sequence[str] | Solver,
        *,
        parameters: Mapping[str, Any] | None = None,
        initial: Mapping[str, Any] | None = None,
        x: tuple[float, float] = (0.0, 1.0),
        y: tuple[float, float] | None = None,
        points: int = 64,
        time: float = 1.0,
        snapshots: int = 16,
        tolerance: float = 1e-3,
    ) -> None:
        self._solver = equation if callable(equation) else None
        given = {"equation": () if self._solver else equation, "parameters": parameters or {}, "initial": initial or {}}
        sizes = {"x": x, "y": y, "points": points, "time": time, "snapshots": snapshots, "tolerance": tolerance}
        self._stated = stated = validated(OwnDescription, given | sizes, "the equation", lambda keys: Quantity)
        ranges = {axis: ends for axis, ends in (("x", stated.x), ("y", stated.y)) if ends}
        if stated.points ** len(ranges) > MOST_POINTS // 4:
            raise MultiopError(f"points is {stated.points}, but the limit in two dimensions is 256.")
        self.text, self.periods = stated.equation, {axis: high - low for axis, (low, high) in ranges.items()}
        self._grid = PeriodicGrid(self.periods, [stated.points] * len(ranges))
        self.coordinates = {axis: np.linspace(*ends, stated.points, endpoint=False) for axis, ends in ranges.items()}
        self.coordinates["t"] = stated.time * np.arange(1, stated.snapshots + 1) / stated.snapshots

        self._system = None if self._solver else parse_system(self.text, stated.parameters, self.periods)
        unknowns = list(self._system.orders) if self._system else ["u"]
        self._outputs = dict(zip(unknowns, unknowns if len(unknowns) > 1 else ["solution"], strict=True))
        self._initial = self._initial_conditions(self._system.states if self._system else unknowns)
        self._inputs = {name: f"{name}0" for name, quantity in self._initial.items() if quantity.field}
        self._drawn = {name: quantity for name, quantity in stated.parameters.items() if quantity.value is None}
        self._formulas = {name: self._formula(q) for name, q in self._initial.items() if not q.field}
        self._check_parameters()
        self._check_lengths()

        self.has_ood = any(quantity.ood for quantity in self._drawn.values())
        self.training_samples = 4096 if len(ranges) == 1 else 512
        values = len(self._initial) * stated.snapshots * stated.points ** len(ranges)
        self.samples_per_chunk = int(np.clip(VALUES_PER_CHUNK // values, 1, MOST_SAMPLES_PER_CHUNK))

    def _initial_conditions(self, states: list[str]) -> dict[str, Quantity]:
        for name, quantity in self._stated.initial.items():
            if name not in states:
                raise unknown("unknown", name, states, " to take an initial condition")
            if quantity.ood:
                raise MultiopError(f"The initial condition of '{name}' has an `ood` range, but only parameters may.")
            if self._solver and not quantity.field:
                raise MultiopError("A solver function takes a random field. Build any other condition inside it.")
            if quantity.range and not quantity.field:
                quantity = quantity.model_copy(update={"field": "gaussian"})
                self._stated.initial[name] = quantity
        defaults = {name: Quantity(field="gaussian") if name in self._outputs else Quantity(value=0) for name in states}
        return defaults | self._stated.initial

    def _formula(self, quantity: Quantity) -> ExpressionNode:
        if quantity.formula is None:
            return ExpressionNode("number", number=quantity.value or 0.0)
        return Parser(quantity.formula, [*self._stated.parameters, *self.periods], self.periods).expression()

    def _check_parameters(self) -> None:
        taken = {SAMPLE, "t", "pi", *self.periods, *ARGUMENT_COUNTS, *self._inputs.values(), *self._outputs.values()}
        for name, quantity in self._stated.parameters.items():
            if name in taken or name in self._initial or not name.isidentifier():
                raise MultiopError(f"A parameter cannot be named '{name}', which is taken or is no word. Rename it.")
            if quantity.formula is not None:
                raise MultiopError(
                    f"The parameter '{name}' is the text '{quantity.formula}'. Give a number or a range without "
                    f'quotes, or a field. A formula goes among the equations, as "{name} = {quantity.formula}".'
                )
        if not self._drawn and not self._inputs:
            raise MultiopError(
                "Every sample would be the same. Give a parameter a range, or start from a random field."
            )
        if self._system:
            nodes = [*self._system.definitions.values(), *self._system.rates.values(), *self._formulas.values()]
            for name in sorted(set(self._stated.parameters).difference(*(node.symbols() for node in nodes))):
                warn(f"The parameter '{name}' is in no equation, so it has no effect.")

    def _check_lengths(self) -> None:
        period, spacing = max(self.periods.values()), min(self.periods.values()) / self._stated.points
        for name, quantity in (self._stated.parameters | self._initial).items():
            if quantity.length and not spacing <= quantity.length <= period:
                raise MultiopError(
                    f"The length of '{name}' is {quantity.length:g}, but must lie between the spacing of the points, "
                    f"{spacing:g}, and the period, {period:g}."
                )

    @property
    def roles(self) -> dict[str, Any]:
        return {
            "inputs": list(self._inputs.values()),
            "params": list(self._drawn),
            "outputs": list(self._outputs.values()),
            "log": [name for name, quantity in self._drawn.items() if quantity.log],
            "periodic": self.periods,
        }

    def symbols(self, dataset: xr.Dataset) -> dict[str, xr.DataArray]:
        constants = {name: xr.DataArray(q.value) for name, q in self._stated.parameters.items() if q.value is not None}
        stored = {name: name for name in self._drawn} | self._outputs
        return constants | {symbol: dataset[name] for symbol, name in stored.items()}

    def draw_params(self, random: np.random.Generator, count: int, *, ood: bool) -> Arrays:
        return self._draw(self._drawn, random, count, ood)

    def _draw(self, quantities: Mapping[str, Quantity], random: np.random.Generator, count: int, ood: bool) -> Arrays:
        # Sample by sample, so that more samples only add rows.
        rows = [[q.draw(random, 1, self._grid, ood=ood) for q in quantities.values()] for _ in range(count)]
        return dict(zip(quantities, map(np.concatenate, zip(*rows, strict=True)), strict=True))

    def solved(self, params: Arrays, random: np.random.Generator, *, scaled: bool, device: torch.device) -> xr.Dataset:
        numbers, count = params[SAMPLE], len(params[SAMPLE])
        params = {name: params[name] for name in self._drawn}
        initial = self._draw({name: self._initial[name] for name in self._inputs}, random, count, False)
        constants = {
            name: np.full(count, q.value) for name, q in self._stated.parameters.items() if q.value is not None
        }
        outputs = (
            self._called(params | constants, initial["u"], numbers)
            if self._solver
            else self._solutions(params | constants | initial, numbers, device)
        )
        given = params | {self._inputs[name]: values for name, values in initial.items()}
        arrays = {name: ((SAMPLE, *self._dims(name, v.shape[1:])), v) for name, v in (given | outputs).items()}
        dims = {dim for own, _ in arrays.values() for dim in own}
        return xr.Dataset(arrays, {dim: points for dim, points in self.coordinates.items() if dim in dims})

    def _dims(self, name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
        rank = len(self.periods)
        leading, grid = (shape[:-rank], tuple(self.periods)) if shape[-rank:] == self._grid.shape else (shape, ())
        if leading == (self._stated.snapshots,):
            return ("t", *grid)
        return (*(f"{name}_{axis}" for axis in range(len(leading))), *grid)

    def _solutions(self, values: Arrays, numbers: np.ndarray, device: torch.device) -> Arrays:
        assert self._system is not None
        stated, ones, count = self._stated, (1,) * len(self.periods), len(numbers)
        problem = Problem(
            self._system,
            PeriodicGrid(self.periods, self._grid.shape, device),
            starts={axis: float(self.coordinates[axis][0]) for axis in self.periods},
            interval=stated.time / stated.snapshots,
            snapshots=stated.snapshots,
            tolerance=stated.tolerance,
            values={
                n: torch.from_numpy(v).to(device).double().view(count, *v.shape[1:] or ones) for n, v in values.items()
            },
            formulas=self._formulas,
            count=count,
        )
        for name in problem.jumps() if numbers[0] == 0 else ():
            warn(
                f"The initial condition of '{name}' differs at the two ends of the domain, which is periodic: it jumps."
            )
        return dict(zip(self._outputs.values(), problem.solve().float().cpu().numpy().swapaxes(0, 1), strict=True))

    def _called(self, params: Arrays, u0: np.ndarray, numbers: np.ndarray) -> Arrays:
        assert self._solver is not None
        solutions: list[np.ndarray] = []
        for row, start in enumerate(u0.astype(np.float64)):
            alpha = {name: v[row].astype(np.float64) if v.ndim > 1 else float(v[row]) for name, v in params.items()}
            result = self._solver(dict(alpha), start)
            if isinstance(result, tuple):
                raise MultiopError("The solver must return one array, but gave a tuple. Return the solution alone.")
            solution = np.asarray(result.detach().cpu() if isinstance(result, torch.Tensor) else result)
            values = [f"{name} = {value:.4g}" for name, value in alpha.items() if isinstance(value, float)]
            case = ", ".join([f"sample {numbers[row]}", *values])
            if (
                solution.dtype.kind not in "fiu"
                or not solution.size
                or (solutions and solution.shape != solutions[0].shape)
            ):
                raise MultiopError(
                    f"The solver must return real arrays of one shape, but gave {type(result).__name__} of "
                    f"{solution.dtype} {solution.shape} for {case}."
                )
            if not np.abs(solution).max() < np.finfo(np.float32).max:
                raise MultiopError(f"The solver's result blows up, or is NaN, for {case}. Nothing was stored.")
            solutions.append(solution.astype(np.float32))
        stacked, times_last = np.stack(solutions), (*self._grid.shape, self._stated.snapshots)
        is_turned = stacked.shape[1:] == times_last and self._stated.snapshots != self._stated.points
        return {"solution": np.moveaxis(stacked, -1, 1) if is_turned else stacked}


def read_equation(path: Path) -> OwnEquation:
    content = read_toml(path)
    validated(OwnDescription, content, f"'{path}'", lambda keys: Quantity)
    return OwnEquation(**content)
