"""An equation whose names, grid and times are those of a data set, so that it can solve that data's inputs."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from multiop.data.formats.toml import read_toml
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout
from multiop.equations.bounded.domain import Given, Interval
from multiop.equations.bounded.system import NORMAL
from multiop.equations.custom.equation import OwnEquation
from multiop.equations.custom.expression import ExpressionNode
from multiop.equations.custom.spec import EquationSpec, checked_spec
from multiop.equations.custom.text_solver import TextSolver
from multiop.errors import MultiopError, argument, listing, unknown, warn

TIME_DIMS = "t", "time"
# `generate` stores the only unknown of an equation under this name.
SOLUTION = "solution"
# A point this close to an end of the domain, as a share of its length, is on it.
ROUNDING = 1e-6
# A surrogate errs by more than the solutions do at this tolerance, and gains from having more of them.
DEFAULT_TOLERANCE = 3e-3

Equation = str | os.PathLike[str] | Mapping[str, Any] | OwnEquation


def equation_spec(equation: object) -> EquationSpec:
    """Return the keys of an equation that is given as a TOML file, a dict, its text or an `OwnEquation`."""
    if isinstance(equation, OwnEquation) and equation.text:
        return equation.spec
    if isinstance(equation, Mapping):
        return checked_spec(equation, "the equation")
    if isinstance(equation, str | os.PathLike) and Path(equation).suffix.lower() == ".toml":
        return checked_spec(read_toml(Path(equation)), f"'{equation}'")
    if isinstance(equation, str) and "=" in equation:
        return checked_spec({"equation": equation}, "the equation")
    found = f"'{equation}'" if isinstance(equation, str | os.PathLike) else type(equation).__name__
    raise MultiopError(f"{argument('equation')} takes a .toml file that has the equation as text, but got {found}.")


def output_grid(layout: Layout) -> tuple[str | None, list[str]]:
    """Return the outputs' time dimension, if they have one, and their dimensions in space."""
    outputs = layout.description.outputs
    dims = outputs[0].dims
    if layout.description.coords:
        raise MultiopError(
            "Learning from an equation needs outputs on a grid, but "
            f"{listing(coord.name for coord in layout.description.coords)} places them on a mesh."
        )
    for output in outputs[1:]:
        if set(output.dims) != set(dims):
            raise MultiopError(
                f"Learning from an equation needs all outputs on one grid, but '{outputs[0].name}' has the dimensions "
                f"{listing(dims)}, and '{output.name}' has {listing(output.dims)}."
            )
    time = next((dim for dim in dims if dim in TIME_DIMS), None)
    return time, [dim for dim in dims if dim != time]


class EquationForData:
    """Solves for the outputs of a layout from its inputs and parameters.

    The data's variables take the place of the equation's parameters of the same names. `u0` is `u` at t = 0.
    """

    def __init__(self, spec: EquationSpec, layout: Layout) -> None:
        if "tolerance" not in spec.model_fields_set:
            spec = spec.model_copy(update={"tolerance": DEFAULT_TOLERANCE})
        self.spec, self.layout = spec, layout
        description = layout.description
        self._time_dim, dims = output_grid(layout)
        self._check_dims(dims)
        self._axes = {dim: self._interval(dim) for dim in dims}
        variables = {variable.name: variable for variable in description.with_role("input", "param")}
        stated = {name: quantity.value for name, quantity in spec.parameters.items() if name not in variables}
        self._constants = {name: value for name, value in stated.items() if value is not None}
        if missing := [name for name in stated if name not in self._constants]:
            raise MultiopError(
                f"The equation's parameter '{missing[0]}' is no number, and is not among the data's inputs and "
                f"parameters, which are: {listing(variables)}. Pass {argument('params', missing[0])}, or give it a "
                "value."
            )
        on_grid = all(set(variable.dims) <= set(dims) or variable.size == 1 for variable in variables.values())
        self._solver = TextSolver(spec, self._axes, [*variables, *self._constants], may_be_spectral=on_grid)
        self._outputs = self._match_unknowns()
        self._times = self._stored_times()
        self._initial = self._initial_conditions(variables)
        used = self._solver.symbols(self._initial)
        self._points = {name: self._points_of(variable) for name, variable in variables.items() if name in used}
        if not self._points:
            raise MultiopError(f"The equation uses none of the data's inputs and parameters: {listing(variables)}.")
        for name in variables:
            if name not in used:
                warn(f"'{name}' is not in the equation, so it has no effect on the solutions.")

    def _check_dims(self, dims: list[str]) -> None:
        if not 1 <= len(dims) <= 2 or any(len(dim) > 1 or not dim.isalpha() or dim == NORMAL for dim in dims):
            name = self.layout.description.outputs[0].name
            raise MultiopError(
                f"An equation is solved on one or two axes in space, each named by a letter other than {NORMAL}, and "
                f"perhaps t. But '{name}' has {listing(dims)}. Name its axes, as in "
                f"{argument('outputs', f'{name}:sample,x,y')}, and give each component a variable of its own."
            )

    def _stated(self, key: str) -> Any:
        """Return a key of the equation if it was given, and None in place of its default."""
        return getattr(self.spec, key) if key in self.spec.model_fields_set else None

    def _interval(self, dim: str) -> Interval:
        """Take an axis from the data. The equation's range serves where the data has none, or stops short of a wall."""
        axis, ends = self.layout.axis(dim), self._stated(dim) if dim in ("x", "y") else None
        points = np.asarray(axis.points, dtype=np.float64)
        if len(points) < 2:
            raise MultiopError(f"The outputs have one point along '{dim}', which is no grid to solve on.")
        if dim not in self.layout.description.gridded:
            if ends is not None:
                low, high = ends
                evenly = np.linspace(low, high, len(points), endpoint=not axis.period)
                return Interval(evenly, low, high, bool(axis.period))
            if axis.period is None:
                raise MultiopError(
                    f"The data does not say where its points lie along '{dim}'. Store them as a variable named "
                    f"'{dim}', or give the two ends in the equation, as in x = [0, 1]."
                )
            points = np.arange(len(points)) * axis.period / len(points)
        if axis.period is not None:
            return Interval(points, points.min(), points.min() + axis.period, is_periodic=True)
        low, high = ends or (points.min(), points.max())
        margin = ROUNDING * (high - low)
        if points.min() < low - margin or points.max() > high + margin:
            raise MultiopError(
                f"The equation has {dim} from {low:g} to {high:g}, but the data's points run from {points.min():g} to "
                f"{points.max():g}. Leave out the key '{dim}' to take the data's."
            )
        points = np.where(points < low + margin, low, np.where(points > high - margin, high, points))
        return Interval(points, low, high)

    def _match_unknowns(self) -> dict[str, Variable]:
        """Return the output that holds each unknown. Further unknowns are solved for and dropped."""
        outputs, unknowns = self.layout.description.outputs, self._solver.unknowns
        if len(unknowns) == 1 and [output.name for output in outputs] == [SOLUTION]:
            return {unknowns[0]: outputs[0]}
        for output in outputs:
            if output.name not in unknowns:
                raise MultiopError(
                    f"The output '{output.name}' is not among the equation's unknowns, which are {listing(unknowns)}. "
                    "Write the equation in the data's names."
                )
        return {output.name: output for output in outputs}

    def _stored_times(self) -> np.ndarray:
        dim, last = self._time_dim, self._stated("time")
        if self._solver.is_steady:
            if dim is not None:
                raise MultiopError(f"The outputs vary along '{dim}', but the equation has no time derivative.")
            return np.zeros(1)
        if dim is None or dim not in self.layout.description.gridded:
            if last is None:
                raise MultiopError(
                    "The equation has a time derivative, but the data has no times. Store them as a variable named t, "
                    "and name that axis of the outputs, or give the last time in the equation, as in time = 1."
                )
            count = 1 if dim is None else self.layout.description.sizes[dim]
            return last * np.arange(1, count + 1) / count
        times = np.asarray(self.layout.coordinates[dim], dtype=np.float64)
        if times[0] < 0 or times[-1] <= 0 or (np.diff(times) <= 0).any():
            raise MultiopError(f"The equation starts at t = 0, so the times in '{dim}' must rise from there or later.")
        return times

    def _initial_conditions(self, variables: Mapping[str, Variable]) -> dict[str, ExpressionNode]:
        solver, stated = self._solver, self.spec.initial
        for name in stated:
            if name not in (*solver.states, *solver.unknowns):
                raise unknown("unknown", name, {*solver.states, *solver.unknowns}, " to take an initial condition")
        initial = {name: solver.formula(q) for name, q in stated.items() if not (q.field or q.range)}
        for state in solver.states:
            if f"{state}0" in variables:
                initial[state] = ExpressionNode("symbol", name=f"{state}0")
            elif state not in solver.unknowns and state not in stated:
                initial[state] = ExpressionNode("number")
            elif state not in initial:
                raise MultiopError(
                    f"Nothing gives '{state}' at t = 0. Name that input {state}0, or state it under [initial], as in "
                    f'{state} = 0 or {state} = "{next(iter(variables))}".'
                )
        return initial

    def _points_of(self, variable: Variable) -> dict[str, np.ndarray]:
        """Return where a variable's values lie, by the axis or the time that each of its dimensions samples."""
        description = self.layout.description
        points = {}
        for dim in (dim for dim, n in zip(variable.dims, variable.shape, strict=True) if n > 1):
            target = description.along.get(dim, dim)
            if target in self._axes:
                points[target] = self._axes[dim].points if dim == target else self.layout.coordinates[dim]
            elif target in TIME_DIMS and not self._solver.is_steady:
                has_own_times = dim != self._time_dim and dim in description.gridded
                points["t"] = self.layout.coordinates[dim] if has_own_times else self._times
        is_placed = int(np.prod([len(along) for along in points.values()])) == variable.size
        if variable.categories or not is_placed:
            found = "holds labels" if variable.categories else f"has the dimensions {listing(variable.dims)}"
            raise MultiopError(
                f"A name in the equation must be a number or a function of the outputs' axes, but '{variable.name}' "
                f"{found}. Give each number a variable of its own, and a function the outputs' dimensions."
            )
        return points

    def solve(
        self, dataset: xr.Dataset, numbers: np.ndarray, device: torch.device, on_step: Callable[[], None] = lambda: None
    ) -> dict[str, np.ndarray]:
        """Return each output of the samples with these `numbers`, or raise `SampleNotSolved` with one of them."""
        axes = self._axes
        given = {name: Given.of(dataset[name].values[numbers], points, axes) for name, points in self._points.items()}
        given |= {name: Given.of(np.full(len(numbers), value), {}, axes) for name, value in self._constants.items()}
        solutions = self._solver.solve(given, self._initial, self._times, numbers, device, on_step)
        dims = list(axes) if self._time_dim is None else [self._time_dim, *axes]
        outputs = {}
        for name, output in self._outputs.items():
            values = solutions[:, self._solver.unknowns.index(name)]
            values = values[:, 0] if self._time_dim is None else values
            outputs[output.name] = values.transpose(0, *(1 + dims.index(dim) for dim in output.dims))
        return outputs
