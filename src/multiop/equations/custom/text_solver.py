"""An equation as text on a domain, with the solver that suits it."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import torch

from multiop.data.schema.axis import Axis
from multiop.equations.bounded.domain import Given, Interval
from multiop.equations.bounded.solver import BoundedProblem
from multiop.equations.bounded.system import ImplicitSystem, has_time_derivative, parse_implicit_system
from multiop.equations.custom.expression import ExpressionNode, Parser, System, parse_system
from multiop.equations.custom.solver import Problem
from multiop.equations.custom.spec import EquationSpec, Quantity
from multiop.equations.numerics.periodic_grid import PeriodicGrid
from multiop.errors import MultiopError, warn


class TextSolver:
    """Solves an equation in time on a periodic domain by Fourier modes, and any other by finite differences.

    `names` are those of the parameters and inputs. `may_be_spectral` is false if their values rule out Fourier modes.
    """

    def __init__(
        self, spec: EquationSpec, axes: Mapping[str, Interval], names: Collection[str], *, may_be_spectral: bool = True
    ) -> None:
        self.axes, self.names, self.tolerance = axes, names, spec.tolerance
        texts, boundary = spec.equation, spec.boundary.stated
        are_rings = all(axis.is_periodic and _ring(axis) for axis in axes.values())
        self.system: System | ImplicitSystem
        if may_be_spectral and are_rings and not boundary and has_time_derivative(texts, names):
            self.system = parse_system(texts, names, axes)
        else:
            periodic = [name for name, axis in axes.items() if axis.is_periodic]
            self.system = parse_implicit_system(texts, boundary, names, list(axes), periodic)
        self.is_spectral = isinstance(self.system, System)
        self.is_steady = not any(self.system.orders.values())
        self.unknowns = list(self.system.orders)
        self.states = self.system.states

    def formula(self, quantity: Quantity) -> ExpressionNode:
        """Parse an initial condition that is a number or a formula."""
        if quantity.formula is None:
            return ExpressionNode("number", number=quantity.value or 0.0)
        node = Parser(quantity.formula, [*self.names, *self.axes], self.axes).expression()
        if not self.is_spectral and _has_derivative(node):
            raise MultiopError(f"The initial condition '{quantity.formula}' may have no derivative, lap or mean.")
        return node

    def symbols(self, initial: Mapping[str, ExpressionNode]) -> set[str]:
        """Return the names that the equations, the conditions and these initial conditions use."""
        system = self.system
        if isinstance(system, System):
            nodes = [*system.definitions.values(), *system.rates.values()]
            return set().union(*(node.symbols() for node in (*nodes, *initial.values())))
        return system.symbols().union(*(node.symbols() for node in initial.values()))

    @torch.no_grad()
    def solve(
        self,
        given: Mapping[str, Given],
        initial: Mapping[str, ExpressionNode],
        times: np.ndarray,
        numbers: np.ndarray,
        device: torch.device,
        on_step: Callable[[], None] = lambda: None,
    ) -> np.ndarray:
        """Return (sample, unknown, time, *points), or raise `SampleNotSolved` with one of the samples' `numbers`."""
        if isinstance(self.system, ImplicitSystem):
            bounded = BoundedProblem(self.system, self.axes, times, self.tolerance, given, initial, numbers, on_step)
            return bounded.solve().numpy()

        shape = [_ring(axis) for axis in self.axes.values()]
        without_repeated_ends: tuple[slice | int, ...] = (slice(None), 0, *map(slice, shape))
        values = {name: torch.tensor(one.values[without_repeated_ends], device=device) for name, one in given.items()}
        drawn = {name: node.name for name, node in initial.items() if node.operation == "symbol"}
        problem = Problem(
            self.system,
            PeriodicGrid({name: axis.high - axis.low for name, axis in self.axes.items()}, shape, device),
            starts={name: float(axis.points[0]) for name, axis in self.axes.items()},
            times=times,
            tolerance=self.tolerance,
            values=values | {state: values[name] for state, name in drawn.items()},
            formulas={name: node for name, node in initial.items() if name not in drawn},
            numbers=numbers,
            on_step=on_step,
        )
        if numbers[0] == 0:
            for name in problem.discontinuous_states():
                warn(
                    f"The initial condition of '{name}' differs at the two ends of the domain, which is periodic: "
                    "it jumps."
                )
        repeated_ends = [(0, len(axis.points) - n) for axis, n in zip(self.axes.values(), shape, strict=True)]
        return np.pad(problem.solve().cpu().numpy(), [(0, 0)] * 3 + repeated_ends, mode="wrap")


def _ring(axis: Interval) -> int:
    """Return the number of distinct points if they rise evenly round the period, and otherwise 0."""
    stored = Axis(axis.points, axis.period)
    return (stored.ring or 0) if stored.spacing > 0 else 0


def _has_derivative(node: ExpressionNode) -> bool:
    return node.operation in ("derivative", "lap", "invlap", "mean") or any(map(_has_derivative, node.arguments))
