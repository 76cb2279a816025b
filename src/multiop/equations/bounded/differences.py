"""A system's residual by finite differences of second order, and its Jacobian.

The derivative of an expression is the difference of its values half a cell to each side. So `(a*u_x)_x` is a balance
of fluxes between neighbouring nodes, and conserves what the equation does.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from multiop.equations.bounded.domain import Interval
from multiop.equations.bounded.linear import Diagonal
from multiop.equations.bounded.system import ImplicitSystem, Side
from multiop.equations.custom.expression import ExpressionNode
from multiop.equations.custom.formulas import POINTWISE

Offset = tuple[int, ...]
"""A shift along each axis, in half cells."""
# The offsets in a first derivative: between two nodes, and from a side inwards.
CENTRAL = -1, 1
ONE_SIDED = 0, 2, 4


@dataclass(frozen=True)
class Instant:
    """What the equations need besides the unknowns: the given symbols, and how time derivatives follow from values.

    An implicit stage has u_t = (u − history[u]) / step, and u_tt = (u_t − history[u_t]) / step.
    """

    symbols: Mapping[str, Tensor]
    """These are given at the nodes and the midpoints, as (sample, *grid), of length 1 where they do not vary."""
    history: Mapping[str, Tensor] = field(default_factory=dict)
    step: float = math.inf


@dataclass(frozen=True)
class Block:
    """A rectangle of nodes, and the expressions that must vanish on it: the interior, or one side."""

    nodes: tuple[slice, ...]
    expressions: tuple[ExpressionNode, ...]
    side: Side | None = None


class FiniteDifferences:
    """A system on one grid. Its states and residuals are (sample, *grid, unknown)."""

    def __init__(self, system: ImplicitSystem, axes: Mapping[str, Interval], refinement: float) -> None:
        self.system = system
        self.axes = axes
        self.positions = {name: axis.positions(axis.cells(refinement)) for name, axis in axes.items()}
        self.nodes = {name: positions[::2] for name, positions in self.positions.items()}
        self.shape = tuple(map(len, self.nodes.values()))
        meshes = np.meshgrid(*self.positions.values(), indexing="ij", sparse=True)
        self.coordinates = {name: torch.from_numpy(mesh)[None] for name, mesh in zip(axes, meshes, strict=True)}
        self.blocks = self._blocks()

    def _blocks(self) -> list[Block]:
        """Divide the nodes. A corner goes to the side that fixes more values, as opposed to derivatives."""
        system = self.system
        inner = {
            name: slice(0, n) if axis.is_periodic else slice(1, n - 1)
            for (name, axis), n in zip(self.axes.items(), self.shape, strict=True)
        }
        blocks = [Block(tuple(inner.values()), system.equations)]
        free = dict(zip(self.axes, (slice(0, n) for n in self.shape), strict=True))
        for side in sorted(system.conditions, key=lambda side: -len(self._fixed_values(side))):
            rest = free[side.axis]
            end = rest.start if side.outward < 0 else rest.stop - 1
            nodes = free | {side.axis: slice(end, end + 1)}
            blocks.append(Block(tuple(nodes.values()), system.conditions[side], side))
            free[side.axis] = slice(end + 1, rest.stop) if side.outward < 0 else slice(rest.start, end)
        return blocks

    def _fixed_values(self, side: Side) -> list[ExpressionNode]:
        return [node for node in self.system.conditions[side] if not self.system.derivatives(node)]

    def residual(self, state: Tensor, instant: Instant) -> Tensor:
        """Return the equations' values at the inner nodes, and the conditions' on the sides."""
        residual = torch.empty_like(state)
        for block in self.blocks:
            stencil = Stencil(self, block, state, instant)
            for number, node in enumerate(block.expressions):
                residual[..., number][(slice(None), *block.nodes)] = stencil.value(node)
        return residual

    @torch.enable_grad()
    def jacobian(self, state: Tensor, instant: Instant) -> list[Diagonal]:
        """Differentiate the residual. Each shifted copy of an unknown gives one diagonal, all in one backward pass."""
        numbers = torch.arange(state[0].numel()).view(1, *state.shape[1:])
        diagonals = []
        for block in self.blocks:
            stencil = Stencil(self, block, state, instant, with_gradients=True)
            for number, node in enumerate(block.expressions):
                value = stencil.value(node)
                if not value.requires_grad:
                    continue
                copies = stencil.shifted_unknowns
                slopes = torch.autograd.grad(value.sum(), list(copies.values()), retain_graph=True, allow_unused=True)
                rows = stencil.at_nodes(numbers[..., number], stencil.centre).flatten().numpy()
                for (unknown, offset), slope in zip(copies, slopes, strict=True):
                    if slope is not None:
                        columns = stencil.at_nodes(numbers[..., unknown], offset).flatten().numpy()
                        diagonals.append(Diagonal(rows, columns, slope.flatten(1).numpy()))
        return diagonals

    def at_nodes(self, formula: ExpressionNode, instant: Instant) -> Tensor:
        """Evaluate a formula of the given symbols, which has no derivatives, as (sample or 1, *grid)."""
        everywhere = Block(tuple(slice(0, n) for n in self.shape), ())
        value = Stencil(self, everywhere, torch.empty(0), instant).value(formula)
        return value.expand(torch.broadcast_shapes(value.shape, (1, *self.shape)))

    @torch.enable_grad()
    def boundary_level(self, instant: Instant, count: int) -> Tensor:
        """Return the mean of the values that the conditions fix, or 0, as (sample, unknown). It is a first guess."""
        zeros = torch.zeros(count, *self.shape, len(self.system.orders), dtype=torch.float64)
        totals, sides = torch.zeros(2, count, len(self.system.orders), dtype=torch.float64)
        for block in self.blocks:
            for node in self._fixed_values(block.side) if block.side else ():
                stencil = Stencil(self, block, zeros, instant, with_gradients=True)
                value = stencil.value(node)
                if len(stencil.shifted_unknowns) == 1:
                    (((unknown, _), copy),) = stencil.shifted_unknowns.items()
                    (slope,) = torch.autograd.grad(value.sum(), copy)
                    totals[:, unknown] -= (value.detach() / slope).flatten(1).mean(dim=1).nan_to_num(0, 0, 0)
                    sides[:, unknown] += 1
        return totals / sides.clamp_min(1)


class Stencil:
    """Evaluates expressions on one block of nodes, or at an offset from it."""

    def __init__(
        self, grid: FiniteDifferences, block: Block, state: Tensor, instant: Instant, *, with_gradients: bool = False
    ) -> None:
        self.grid, self.block, self.state, self.instant = grid, block, state, instant
        self.with_gradients = with_gradients
        self.centre = (0,) * len(grid.shape)
        self.shifted_unknowns: dict[tuple[int, Offset], Tensor] = {}
        self._symbols: dict[tuple[str, Offset], Tensor] = {}

    def value(self, node: ExpressionNode, offset: Offset | None = None) -> Tensor:
        """Evaluate an expression, as a tensor that broadcasts to (sample, *block)."""
        offset = offset or self.centre
        match node.operation:
            case "number":
                return torch.tensor(node.number, dtype=torch.float64)
            case "symbol":
                return self._symbol(node.name, offset)
            case "derivative":
                return self._derivative(node.arguments[0], node.name, offset)
        values = [self.value(argument, offset) for argument in node.arguments]
        match node.operation:
            case "sum" | "product":
                return functools.reduce(torch.add if node.operation == "sum" else torch.mul, values)
            case "power":
                return values[0] ** (values[1] if values[1].ndim else float(values[1]))
        return POINTWISE[node.operation](*values)  # type: ignore[operator]

    def _derivative(self, node: ExpressionNode, axes: str, offset: Offset) -> Tensor:
        if not axes:
            return self.value(node, offset)
        name, side = axes[0], self.block.side
        shifts = CENTRAL if side is None else [-side.outward * shift for shift in ONE_SIDED]
        number = list(self.grid.axes).index(name)
        offsets = [_moved(offset, number, shift) for shift in shifts]
        values = [self._derivative(node, axes[1:], at) for at in offsets]
        if (period := self.grid.axes[name].period) is not None:
            return (values[1] - values[0]) * (self.grid.shape[number] / period)
        positions = [self._symbol(name, at) for at in offsets]
        slope = (values[1] - values[0]) / (positions[1] - positions[0])
        if side is None:
            return slope
        # The slope of the parabola through three nodes, however the grid is stretched.
        next_slope = (values[2] - values[1]) / (positions[2] - positions[1])
        return slope - (next_slope - slope) * (positions[1] - positions[0]) / (positions[2] - positions[0])

    def _symbol(self, name: str, offset: Offset) -> Tensor:
        if (name, offset) not in self._symbols:
            if name in self.grid.system.definitions:
                value = self.value(self.grid.system.definitions[name], offset)
            elif name in self.instant.symbols:
                value = self._shifted(self.instant.symbols[name], offset, stride=2)
            else:
                value = self._unknown(name, offset)
            self._symbols[name, offset] = value
        return self._symbols[name, offset]

    def _unknown(self, name: str, offset: Offset) -> Tensor:
        """Return an unknown or one of its time derivatives. At a midpoint, that is the mean of two nodes."""
        for number, shift in enumerate(offset):
            if shift % 2:
                before, after = (self._symbol(name, _moved(offset, number, step)) for step in (-1, 1))
                return (before + after) / 2
        unknowns = list(self.grid.system.orders)
        if name not in unknowns:
            lower = name[:-1].removesuffix("_")
            history = self.at_nodes(self.instant.history[lower], offset)
            return (self._symbol(lower, offset) - history) / self.instant.step
        copy = self.at_nodes(self.state[..., unknowns.index(name)], offset)
        if self.with_gradients:
            self.shifted_unknowns[unknowns.index(name), offset] = copy = copy.detach().requires_grad_()
        return copy

    def at_nodes(self, values: Tensor, offset: Offset) -> Tensor:
        """Take the block, shifted by whole cells, from values at the nodes."""
        return self._shifted(values, tuple(shift // 2 for shift in offset), stride=1)

    def _shifted(self, values: Tensor, shifts: Offset, stride: int) -> Tensor:
        index = [slice(None)] * values.ndim
        each = zip(self.grid.axes.values(), self.block.nodes, shifts, strict=True)
        for dim, (axis, nodes, shift) in enumerate(each, start=1):
            if values.ndim and values.shape[dim] > 1:
                if axis.is_periodic and shift:
                    values, shift = values.roll(-shift, dim), 0
                index[dim] = slice(stride * nodes.start + shift, stride * (nodes.stop - 1) + shift + 1, stride)
        return values[tuple(index)]


def _moved(offset: Offset, axis: int, shift: int) -> Offset:
    return (*offset[:axis], offset[axis] + shift, *offset[axis + 1 :])
