"""A custom family: an equation as text, or a user's function that solves it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from multiop.data.formats.toml import read_toml
from multiop.data.schema.description import SAMPLE
from multiop.equations.bounded.domain import Given, Interval
from multiop.equations.bounded.system import sides_of
from multiop.equations.custom.expression import ARGUMENT_COUNTS, ExpressionNode
from multiop.equations.custom.solver import MOST_POINTS, SampleNotSolved
from multiop.equations.custom.spec import Quantity, Window, checked_spec
from multiop.equations.custom.text_solver import TextSolver
from multiop.equations.family import Arrays, Family
from multiop.errors import MultiopError, unknown, warn

VALUES_PER_CHUNK = 4_000_000
MOST_SAMPLES_PER_CHUNK = 512
Solver = Callable[[dict[str, Any], np.ndarray], Any]


class OwnEquation(Family):
    """An equation of your own, which `generate` and `evaluate` take in place of a family's name.

    The keywords are the keys of an equation's TOML file, with the same defaults. The attribute `coordinates` has the
    stored points and times.

    Args:
        equation: Text such as `"u_t = -a*u*u_x + nu*u_xx"`, or a list of texts for a system. It may instead be a
            function `solve(alpha, u0)`, which gets one sample's parameters by name and its initial condition, and
            returns the solution as (time, *grid), (*grid) or any other shape.
        parameters: For each name, a constant, a range such as `[0.5, 1.5]` to draw from uniformly, or a dict with any
            of `range`, `log`, `ood`, `field`, `length` and `modes`.
        initial: For each unknown, a random field (`"gaussian"`, `"sines"`, `"bumps"`, or a dict as for a parameter), a
            constant, or a formula such as `"a*sin(2*pi*x)"`. By default an unknown starts from a `gaussian` field, and
            its time derivative from 0. For a steady equation, a constant or a formula is a first guess.
        boundary: The conditions on `"left"`, `"right"`, `"bottom"`, `"top"` or `"all"` sides, such as `"u = 0"`,
            `"u_x = 0"` or `"-k*u_n = h*(u - 20)"`, or a list of them for a system. An axis that has none is periodic.
        x: The two ends of the domain.
        y: The two ends of its second axis, for an equation in two dimensions.
        points: The number of stored points along each axis.
        time: The last time.
        snapshots: The number of evenly spaced times that are stored after 0.
        tolerance: The relative L2 error to which each sample is solved, if the equation is text.
    """

    test_samples, test_per_operator = 256, 1
    coordinates: dict[str, np.ndarray]

    def __init__(
        self,
        equation: str | Sequence[str] | Solver,
        *,
        parameters: Mapping[str, Any] | None = None,
        initial: Mapping[str, Any] | None = None,
        boundary: Mapping[str, str | Sequence[str]] | None = None,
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
        self.spec = spec = checked_spec(given | sizes | {"boundary": boundary or {}}, "the equation")
        ranges = {axis: ends for axis, ends in (("x", spec.x), ("y", spec.y)) if ends}
        if spec.points ** len(ranges) > MOST_POINTS // 4:
            raise MultiopError(f"points is {spec.points}, but the limit in two dimensions is 256.")
        self.text = spec.equation
        stated = spec.boundary.stated
        bounded = {side.axis for side in sides_of(ranges) if side.name in stated or "all" in stated}
        if self._solver and stated:
            raise MultiopError("A solver function applies its own boundary conditions. Leave out `boundary`.")
        self._window = Window({axis: high - low for axis, (low, high) in ranges.items()}, spec.points, bounded)
        self.periods = {axis: length for axis, length in self._window.lengths.items() if axis not in bounded}
        self.coordinates = {a: np.linspace(*ends, spec.points, endpoint=a in bounded) for a, ends in ranges.items()}
        self._axes = {
            a: Interval(self.coordinates[a], *ends, is_periodic=a not in bounded) for a, ends in ranges.items()
        }
        self.coordinates["t"] = spec.time * np.arange(1, spec.snapshots + 1) / spec.snapshots

        self._text_solver = None if self._solver else TextSolver(spec, self._axes, spec.parameters)
        unknowns = self._text_solver.unknowns if self._text_solver else ["u"]
        if self._text_solver and self._text_solver.is_steady:
            del self.coordinates["t"]
        if self._text_solver and not self._text_solver.is_spectral:
            self.residual_unsupported_reason = "It is measured only for u_t = … or u_tt = … on a periodic domain."
        # `_outputs` names the stored variable of each unknown, and `_inputs` that of each random initial condition.
        self._outputs = {name: name for name in unknowns} if len(unknowns) > 1 else {unknowns[0]: "solution"}
        self._initial = self._initial_conditions(self._text_solver.states if self._text_solver else unknowns)
        self._inputs = {name: f"{name}0" for name, quantity in self._initial.items() if quantity.field}
        self._random_parameters = {
            name: quantity for name, quantity in spec.parameters.items() if quantity.value is None
        }
        self._constants = {name: q.value for name, q in spec.parameters.items() if q.value is not None}
        self._formulas = self._initial_formulas()
        self._check_parameters()
        self._check_lengths()

        self.has_ood = any(quantity.ood for quantity in self._random_parameters.values())
        self.training_samples = 4096 if len(ranges) == 1 else 512
        values = max(len(self._initial), 1) * spec.snapshots * spec.points ** len(ranges)
        self.samples_per_chunk = int(np.clip(VALUES_PER_CHUNK // values, 1, MOST_SAMPLES_PER_CHUNK))

    def _initial_conditions(self, states: list[str]) -> dict[str, Quantity]:
        """Check the initial conditions that were given, and add the default for each other state."""
        for name, quantity in self.spec.initial.items():
            if name not in states and name not in self._outputs:
                raise unknown("unknown", name, {*states, *self._outputs}, " to take an initial condition")
            if name not in states and (quantity.field or quantity.range):
                raise MultiopError(
                    f"'{name}' has no time derivative, so it has no initial condition. Under [initial] it takes only a "
                    "number or a formula, as a first guess. A random field belongs under [parameters]."
                )
            if quantity.ood:
                raise MultiopError(f"The initial condition of '{name}' has an `ood` range, but only parameters may.")
            if self._solver and not quantity.field:
                raise MultiopError("A solver function takes a random field. Build any other condition inside it.")
            if quantity.range and not quantity.field:
                quantity = quantity.model_copy(update={"field": "gaussian"})
                self.spec.initial[name] = quantity
        defaults = {name: Quantity(field="gaussian") if name in self._outputs else Quantity(value=0) for name in states}
        return defaults | self.spec.initial

    def _initial_formulas(self) -> dict[str, ExpressionNode]:
        """Return each initial condition as a formula. For a random one, that is the name under which it is stored."""
        if self._text_solver is None:
            return {}
        drawn = {name: ExpressionNode("symbol", name=stored) for name, stored in self._inputs.items()}
        return drawn | {name: self._text_solver.formula(q) for name, q in self._initial.items() if not q.field}

    def _check_parameters(self) -> None:
        taken = {SAMPLE, "t", "pi", *self._axes, *ARGUMENT_COUNTS, *self._inputs.values(), *self._outputs.values()}
        for name, quantity in self.spec.parameters.items():
            if name in taken or name in self._initial or not name.isidentifier():
                raise MultiopError(f"A parameter cannot be named '{name}', which is taken or is no word. Rename it.")
            if quantity.formula is not None:
                raise MultiopError(
                    f"The parameter '{name}' is the text '{quantity.formula}'. Give a number or a range without "
                    f'quotes, or a field. A formula goes among the equations, as "{name} = {quantity.formula}".'
                )
        if not self._random_parameters and not self._inputs:
            raise MultiopError(
                "Every sample would be the same. Give a parameter a range, or start from a random field."
            )
        if self._text_solver:
            for name in sorted(set(self.spec.parameters) - self._text_solver.symbols(self._formulas)):
                warn(f"The parameter '{name}' is in no equation, so it has no effect.")

    def _check_lengths(self) -> None:
        lengths = self._window.lengths.values()
        longest, spacing = max(lengths), min(lengths) / self.spec.points
        for name, quantity in (self.spec.parameters | self._initial).items():
            if quantity.length and not spacing <= quantity.length <= longest:
                raise MultiopError(
                    f"The length of '{name}' is {quantity.length:g}, but must lie between the spacing of the points, "
                    f"{spacing:g}, and the {'period' if self.periods else 'length of the domain'}, {longest:g}."
                )

    @property
    def roles(self) -> dict[str, Any]:
        return {
            "inputs": list(self._inputs.values()),
            "params": list(self._random_parameters),
            "outputs": list(self._outputs.values()),
            "log": [name for name, quantity in self._random_parameters.items() if quantity.log],
            "periodic": self.periods,
        }

    def symbols(self, dataset: xr.Dataset) -> dict[str, xr.DataArray]:
        constants = {name: xr.DataArray(value) for name, value in self._constants.items()}
        stored = {name: name for name in self._random_parameters} | self._outputs
        return constants | {symbol: dataset[name] for symbol, name in stored.items()}

    def draw_params(self, random: np.random.Generator, count: int, *, ood: bool) -> Arrays:
        return self._draw(self._random_parameters, random, count, ood=ood)

    def _draw(
        self, quantities: Mapping[str, Quantity], random: np.random.Generator, count: int, *, ood: bool
    ) -> Arrays:
        # Drawing sample by sample means that a larger data set begins with the rows of a smaller one.
        rows = [[q.draw(random, 1, self._window, ood=ood) for q in quantities.values()] for _ in range(count)]
        return dict(zip(quantities, map(np.concatenate, zip(*rows, strict=True)), strict=True))

    def solved(self, params: Arrays, random: np.random.Generator, *, scaled: bool, device: torch.device) -> xr.Dataset:
        numbers = params[SAMPLE]
        count = len(numbers)
        params = {name: params[name] for name in self._random_parameters}
        initial = self._draw({name: self._initial[name] for name in self._inputs}, random, count, ood=False)
        constants = {name: np.full(count, value) for name, value in self._constants.items()}
        given = params | {self._inputs[name]: values for name, values in initial.items()}
        if self._solver:
            outputs = self._call_solver(params | constants, initial["u"], numbers)
        else:
            outputs = self._solve_text(given | constants, numbers, device)
        arrays = {name: ((SAMPLE, *self._dims(name, v.shape[1:])), v) for name, v in (given | outputs).items()}
        dims = {dim for array_dims, _ in arrays.values() for dim in array_dims}
        return xr.Dataset(arrays, {dim: points for dim, points in self.coordinates.items() if dim in dims})

    def _dims(self, name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
        """Name one sample's axes: those that match the grid and the times as such, and others after the variable."""
        rank = len(self._axes)
        leading, grid = (shape[:-rank], tuple(self._axes)) if shape[-rank:] == self._window.shape else (shape, ())
        if leading == (self.spec.snapshots,):
            return ("t", *grid)
        return (*(f"{name}_{axis}" for axis in range(len(leading))), *grid)

    def _solve_text(self, values: Arrays, numbers: np.ndarray, device: torch.device) -> Arrays:
        assert self._text_solver is not None
        points = {name: axis.points for name, axis in self._axes.items()}
        given = {name: Given.of(array, points if array.ndim > 1 else {}, self._axes) for name, array in values.items()}
        times = self.coordinates.get("t", np.zeros(1))
        try:
            solutions = self._text_solver.solve(given, self._formulas, times, numbers, device)
        except SampleNotSolved as error:
            raise MultiopError(f"{error} Nothing was stored.") from error
        if self._text_solver.is_steady:
            solutions = solutions[:, :, 0]
        return dict(zip(self._outputs.values(), solutions.astype(np.float32).swapaxes(0, 1), strict=True))

    def _call_solver(self, params: Arrays, u0: np.ndarray, numbers: np.ndarray) -> Arrays:
        """Call the user's solver for each sample, and check what it returns."""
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
            has_other_shape = bool(solutions) and solution.shape != solutions[0].shape
            if solution.dtype.kind not in "fiu" or not solution.size or has_other_shape:
                raise MultiopError(
                    f"The solver must return real arrays of one shape, but gave {type(result).__name__} of "
                    f"{solution.dtype} {solution.shape} for {case}."
                )
            if not np.abs(solution).max() < np.finfo(np.float32).max:
                raise MultiopError(f"The solver's result blows up, or is NaN, for {case}. Nothing was stored.")
            solutions.append(solution.astype(np.float32))
        stacked = np.stack(solutions)
        snapshots = self.spec.snapshots
        has_time_last = stacked.shape[1:] == (*self._window.shape, snapshots) and snapshots != self.spec.points
        return {"solution": np.moveaxis(stacked, -1, 1) if has_time_last else stacked}


def read_equation(path: Path) -> OwnEquation:
    """Read an equation's TOML file. It is validated here first, so that a mistake is reported with the path."""
    content = read_toml(path)
    checked_spec(content, f"'{path}'")
    return OwnEquation(**content)
