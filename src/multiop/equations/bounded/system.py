"""Equations in any arrangement, with their boundary conditions, parsed into expressions that must vanish."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from multiop.equations.custom.expression import ARGUMENT_COUNTS, MOST_EQUATIONS, ExpressionNode, Parser, negative
from multiop.errors import MultiopError, listing

NORMAL = "n"
SIDE_NAMES = ("left", "right"), ("bottom", "top")
HIGHEST_BOUNDED_ORDER = 2


@dataclass(frozen=True)
class Side:
    """One end of a bounded axis."""

    name: str
    axis: str
    outward: int
    """It is −1 at the lower end, and +1 at the upper."""


@dataclass(frozen=True)
class ImplicitSystem:
    """As many equations as unknowns, and as many conditions on each side. Each is an expression that must be zero."""

    orders: dict[str, int]
    """The highest time derivative of each unknown, which is 0 if it has none."""
    definitions: dict[str, ExpressionNode]
    equations: tuple[ExpressionNode, ...]
    conditions: dict[Side, tuple[ExpressionNode, ...]]

    @property
    def is_steady(self) -> bool:
        """Whether it has no time derivative."""
        return not any(self.orders.values())

    @property
    def states(self) -> list[str]:
        """List what needs an initial condition: each unknown that changes in time, and `u_t` where there is `u_tt`."""
        return [state for name, order in self.orders.items() for state in (name, f"{name}_t")[:order]]

    def symbols(self) -> set[str]:
        """Return the names that the equations, the definitions and the conditions use."""
        conditions = [node for nodes in self.conditions.values() for node in nodes]
        return set().union(*(node.symbols() for node in (*self.definitions.values(), *self.equations, *conditions)))

    def derivatives(self, node: ExpressionNode) -> set[str]:
        """Return the axes of each chain of derivatives in an expression: `(a*u_x)_y` has `y` and `yx`."""
        if node.operation == "symbol" and node.name in self.definitions:
            return self.derivatives(self.definitions[node.name])
        inner = set().union(*map(self.derivatives, node.arguments))
        return {node.name + axes for axes in {"", *inner}} if node.operation == "derivative" else inner


def sides_of(axes: Collection[str]) -> list[Side]:
    """List the sides of a domain. Left and right end the axis that comes first in the alphabet."""
    return [
        Side(name, axis, outward)
        for axis, names in zip(sorted(axes), SIDE_NAMES, strict=False)
        for name, outward in zip(names, (-1, 1), strict=True)
    ]


def has_time_derivative(texts: Sequence[str], parameters: Collection[str]) -> bool:
    """Say whether any of the texts has a name such as `u_t` or `u_tt` that is no parameter."""
    return any(re.fullmatch(r"\w+_tt?", word) and word not in parameters for text in texts for word in _words(text))


def parse_implicit_system(
    texts: Sequence[str],
    boundary: Mapping[str, Sequence[str]],
    parameters: Collection[str],
    axes: Sequence[str],
    periodic: Collection[str],
) -> ImplicitSystem:
    """Parse equations and the conditions of each side. The unknowns are the names that nothing else explains."""
    if len(texts) > MOST_EQUATIONS:
        raise MultiopError(f"There are {len(texts)} equations, but the limit is {MOST_EQUATIONS}.")
    known = [*parameters, *axes, "t"]
    defined: dict[str, str] = {}
    for text in texts:
        if (name := _defined_name(text, [*known, *defined], axes)) is not None:
            defined[name] = text
    equations = [text for text in texts if text not in defined.values()]
    unknowns = list(dict.fromkeys(name for text in texts for name in _free_names(text, [*known, *defined], axes)))
    if len(unknowns) != len(equations) or not equations:
        raise MultiopError(
            f"There are {len(equations)} equation(s) for the unknown names {listing(unknowns)}. Each unknown needs "
            f"one, and every other name must be a parameter. The parameters are: {listing(parameters)}."
        )

    names = [*known, *unknowns, *(f"{name}_{order}" for name in unknowns for order in ("t", "tt"))]
    definitions: dict[str, ExpressionNode] = {}
    for name, text in defined.items():
        _, right = Parser(text, [*names, *definitions, name], axes).sides()
        definitions[name] = _expanded(ExpressionNode("sum", right), text, axes)
    names += definitions
    residuals = tuple(_residual(text, names, axes) for text in equations)
    stated = _texts_by_side(boundary, axes, periodic, unknowns)
    conditions = {side: tuple(_residual(text, names, axes, side) for text in some) for side, some in stated.items()}

    used = ImplicitSystem({}, definitions, residuals, conditions).symbols()
    orders = {name: 2 if f"{name}_tt" in used else int(f"{name}_t" in used) for name in unknowns}
    system = ImplicitSystem(orders, definitions, residuals, conditions)
    for text, node in zip(equations, residuals, strict=True):
        _check_order(text, system.derivatives(node), set(axes) - set(periodic))
    for side, nodes in conditions.items():
        for text, node in zip(stated[side], nodes, strict=True):
            _check_condition(text, node, side, system)
    return system


def _words(text: str) -> list[str]:
    return [token for token, _ in Parser(text, (), ()).tokens]


def _free_names(text: str, known: Collection[str], axes: Sequence[str]) -> Iterator[str]:
    """Yield the names in a text that are not known, without the suffixes of their derivatives."""
    words = _words(text)
    for word, following in itertools.pairwise(words):
        if word.isidentifier() and not word.startswith("_") and following != "(" and word not in (*known, "pi"):
            name = re.sub(rf"_[xyt{NORMAL}{''.join(axes)}]+$", "", word)
            if name not in (*known, *ARGUMENT_COUNTS):
                yield name


def _defined_name(text: str, known: Collection[str], axes: Sequence[str]) -> str | None:
    """Return the name that a text such as `q = -k*u_x` defines, or None if the text is an equation."""
    first, *others = _words(text)
    is_new = others[:1] == ["="] and list(_free_names(text, known, axes)).count(first) == 1
    return first if is_new and first == next(_free_names(text, known, axes)) else None


def _residual(text: str, names: Collection[str], axes: Sequence[str], side: Side | None = None) -> ExpressionNode:
    """Parse an equation or a side's condition as its left side minus its right."""
    left, right = Parser(text, names, axes if side is None else [*axes, NORMAL]).sides()
    return _expanded(ExpressionNode("sum", (*left, *map(negative, right))), text, axes, side)


def _expanded(node: ExpressionNode, text: str, axes: Sequence[str], side: Side | None = None) -> ExpressionNode:
    """Write `lap` and the normal derivative as derivatives along the axes."""
    if node.operation in ("invlap", "mean"):
        raise MultiopError(
            f"In '{text}', {node.operation} needs an equation in time on a periodic domain. For psi = invlap(w), "
            "make psi an unknown with the equation lap(psi) = w."
        )
    arguments = tuple(_expanded(argument, text, axes, side) for argument in node.arguments)
    if node.operation == "lap":
        return ExpressionNode("sum", tuple(ExpressionNode("derivative", arguments, name=2 * axis) for axis in axes))
    if node.operation == "derivative" and side is not None and node.name == NORMAL:
        along_axis = ExpressionNode("derivative", arguments, name=side.axis)
        return along_axis if side.outward > 0 else negative(along_axis)
    return ExpressionNode(node.operation, arguments, node.number, node.name)


def _texts_by_side(
    boundary: Mapping[str, Sequence[str]], axes: Sequence[str], periodic: Collection[str], unknowns: Sequence[str]
) -> dict[Side, Sequence[str]]:
    """Give each side of a bounded axis its own conditions, or else those of `all`."""
    sides = [side for side in sides_of(axes) if side.axis not in periodic]
    for name in boundary:
        if not sides or name not in ("all", *(side.name for side in sides)):
            why = f", because {listing(periodic)} is periodic" if periodic else ""
            raise MultiopError(
                f"[boundary] has a condition for '{name}', but the domain's sides are: "
                f"{listing(side.name for side in sides)}{why}."
            )
    stated = {side: boundary.get(side.name, boundary.get("all", ())) for side in sides}
    for side, texts in stated.items():
        if len(texts) != len(unknowns):
            example = ", ".join(f'"{name} = 0"' for name in unknowns)
            raise MultiopError(
                f"The {side.name} end of '{side.axis}' has {len(texts)} boundary condition(s), but needs one for each "
                f"of {listing(unknowns)}. Under [boundary], write for example {side.name} = "
                f"{example if len(unknowns) == 1 else f'[{example}]'}. An axis that wraps round must be periodic."
            )
    return stated


def _check_order(text: str, derivatives: set[str], bounded: set[str]) -> None:
    for axis in sorted(bounded):
        order = max((chain.count(axis) for chain in derivatives), default=0)
        if order > HIGHEST_BOUNDED_ORDER:
            raise MultiopError(
                f"'{text}' is of order {order} in '{axis}', but the limit on a bounded axis is "
                f"{HIGHEST_BOUNDED_ORDER}. Write it as a system, such as u_xx = w and w_xx = f."
            )


def _check_condition(text: str, node: ExpressionNode, side: Side, system: ImplicitSystem) -> None:
    if system.derivatives(node) - {side.axis}:
        raise MultiopError(
            f"The condition '{text}' on the {side.name} side may have only first derivatives across that side, such "
            f"as u_{side.axis}. On any side, u_{NORMAL} is the derivative along the outward normal."
        )
    if not node.symbols() & {*system.orders, *system.definitions, *(f"{name}_t" for name in system.orders)}:
        raise MultiopError(f"The condition '{text}' on the {side.name} side has none of {listing(system.orders)}.")
