"""Giving an expression's names their meaning, which turns its syntax tree into a `Term`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce

import numpy as np

from multiop.analysis.questions.fields import reductions, selection
from multiop.analysis.questions.fields.axes import Components, FieldAxis
from multiop.analysis.questions.fields.terms import Term, elementwise
from multiop.analysis.questions.syntax import Quantity
from multiop.equations.custom.expression import ExpressionNode
from multiop.errors import MultiopError, listing, unknown

OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    "sum": lambda *parts: reduce(np.add, parts),
    "product": lambda *parts: reduce(np.multiply, parts),
    "all": lambda *parts: reduce(np.multiply, parts),
    "negative": np.negative,
    "inverse": np.reciprocal,
    "power": np.power,
}
COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
POINTWISE = {name: getattr(np, name) for name in "abs sqrt exp log log10 sin cos tan sinh cosh tanh".split()}  # noqa: SIM905
REDUCTIONS: dict[str, Callable[[Term, reductions.Places], Term]] = {
    "max": reductions.maximum,
    "min": reductions.minimum,
    "mean": reductions.mean,
    "rms": reductions.root_mean_square,
    "sum": reductions.total,
    "integral": reductions.integral,
}
OF_SEVERAL = {"max": np.maximum, "min": np.minimum}
FUNCTIONS = (*REDUCTIONS, "norm", "von_mises", "volume", "force", *POINTWISE)


class Scope:
    """The variables that formulas may use, and the quantities that have been defined so far.

    `labels` names the variables that hold no numbers.
    """

    def __init__(self, variables: Mapping[str, Term], labels: Iterable[str] = ()) -> None:
        self.variables = variables
        self.labels = set(labels)
        self.quantities: dict[str, Term] = {}
        self._axes = [axis for term in variables.values() for axis in term.axes]

    def define(self, quantity: Quantity) -> Term:
        """Settle a quantity's meaning. Later ones may then use its name."""
        is_only_variable = quantity.expression == ExpressionNode("symbol", name=quantity.name)
        if quantity.name in (*self.variables, *self.labels) and not is_only_variable:
            raise MultiopError(f"The quantity '{quantity.name}' has the name of a variable. Give it another.")
        try:
            self.quantities[quantity.name] = self._term(quantity.expression)
        except MultiopError as error:
            raise MultiopError(f"In '{quantity.text}': {error}") from None
        return self.quantities[quantity.name]

    def _term(self, node: ExpressionNode, near: Sequence[FieldAxis] = ()) -> Term:
        """`near` holds the axes of a field that is being selected from, whose coordinates come before any other."""
        if node.operation == "number":
            return Term.constant(node.number)
        if coordinate := self._coordinate(node, near):
            return coordinate
        if node.operation == "symbol":
            return self._symbol(node.name)
        if node.operation == "select":
            return self._select(self._term(node.arguments[0], near), node.arguments[1:])
        if node.operation == "call":
            return self._call(node, near)
        if node.operation == "equals":
            raise MultiopError("NAME=VALUE can stand only in a selection, as in S[t=1], or as over=x in a function.")
        terms = [self._term(argument, near) for argument in node.arguments]
        if node.operation == "compare":
            compare = COMPARISONS[node.name]
            return elementwise(lambda a, b: np.where(np.isnan(a - b), np.nan, compare(a, b)), *terms)
        return elementwise(OPERATORS[node.operation], *terms)

    def _coordinate(self, node: ExpressionNode, near: Sequence[FieldAxis]) -> Term | None:
        name = _name_of(node)
        is_taken = name in self.quantities or name in self.variables
        for axis in (*near, *(() if is_taken else self._axes)):
            if key := axis.coordinate_name(name):
                return Term.constant(axis.coordinates[key], axis)
        return None

    def _symbol(self, name: str) -> Term:
        if term := self.quantities.get(name) or self.variables.get(name):
            return term
        if name == "pi":
            return Term.constant(math.pi)
        if name in self.labels:
            raise MultiopError(f"'{name}' holds labels, which a formula cannot compute with.")
        known = [*self.variables, *self.quantities, *(name for axis in self._axes for name in axis.coordinates)]
        hint = "" if all(map(str.isidentifier, self.variables)) else " Put quotes round a name such as 'U:0'."
        raise MultiopError(f"{unknown('name', name, dict.fromkeys(known))}{hint}")

    def _number(self, node: ExpressionNode) -> float:
        term = self._term(node)
        if term.needs or term.axes or not np.isfinite(value := term.constant_values()):
            raise MultiopError("A selection needs a plain number for a place, as in [x=0.5].")
        return float(value)

    def _call(self, node: ExpressionNode, near: Sequence[FieldAxis]) -> Term:
        function = node.name
        if function not in FUNCTIONS:
            raise unknown("function", function, FUNCTIONS)
        is_over = [a.operation == "equals" and _name_of(a.arguments[0]) == "over" for a in node.arguments]
        over = [_name_of(a.arguments[1]) for a, is_keyword in zip(node.arguments, is_over, strict=True) if is_keyword]
        nodes = [a for a, is_keyword in zip(node.arguments, is_over, strict=True) if not is_keyword]
        terms = [self._term(argument, near) for argument in nodes]
        if over and (function not in REDUCTIONS or len(terms) != 1):
            raise MultiopError(f"over= belongs with one field, in {listing(REDUCTIONS)}.")
        if function in ("norm", "von_mises") and terms:
            return getattr(reductions, function)(*terms)
        if function in OF_SEVERAL and len(terms) > 1:
            return elementwise(lambda *parts: reduce(OF_SEVERAL[function], parts), *terms)
        if len(terms) != 1:
            raise MultiopError(f"{function} takes one field, as in {function}(S), but was given {len(terms)}.")
        (term,) = terms
        if function in POINTWISE:
            return elementwise(POINTWISE[function], term)
        if function == "force":
            return reductions.force(term)
        if function == "volume":
            is_condition = nodes[0].operation in ("compare", "all")
            return reductions.volume(term if is_condition else elementwise(lambda values: 1.0 + 0 * values, term))
        return REDUCTIONS[function](term, sorted({_place(term, name) for name in over}) or None)

    def _select(self, term: Term, selectors: Sequence[ExpressionNode]) -> Term:
        selectors = [link for node in selectors for link in (node.arguments if node.operation == "all" else [node])]
        fixed: dict[str, float] = {}
        # Ranges come before values, which may remove the axes that a condition speaks of.
        for node in sorted(selectors, key=lambda node: node.operation != "compare"):
            if node.operation == "compare":
                term = self._select_range(term, node)
            elif node.operation == "symbol":
                term = selection.by_name(term, node.name)
            elif node.operation != "equals":
                term = selection.by_number(term, self._number(node))
            elif selection.place_of_coordinate(term, name := _name_of(node.arguments[0])) is not None:
                if name in fixed:
                    raise MultiopError(f"The selection gives '{name}' two values.")
                fixed[name] = self._number(node.arguments[1])
            else:
                term = self._select_entry(term, name, node.arguments[1])
        return _at_coordinates(term, fixed)

    def _select_range(self, term: Term, node: ExpressionNode) -> Term:
        flipped = node.name.translate(str.maketrans("<>", "><"))
        for (side, other), comparison in ((node.arguments, node.name), (node.arguments[::-1], flipped)):
            place = selection.place_of_coordinate(term, _name_of(side))
            if place is not None and other.symbols() <= {"pi"}:
                return selection.within(term, place, _name_of(side), comparison, self._number(other))
        return selection.where(term, self._term(node, term.axes))

    def _select_entry(self, term: Term, name: str, value: ExpressionNode) -> Term:
        if name == "boundary":
            return selection.by_name(term, _name_of(value), name)
        place = _place(term, name)
        if value.operation == "symbol" and isinstance(term.axes[place], Components):
            return selection.by_name(term, value.name, name)
        return selection.by_number(term, self._number(value), place)


def _at_coordinates(term: Term, fixed: Mapping[str, float]) -> Term:
    for place, axis in reversed(list(enumerate(term.axes))):
        if values := {name: value for name, value in fixed.items() if axis.coordinate_name(name)}:
            term = selection.at_values(term, place, values)
    return term


def _name_of(node: ExpressionNode) -> str:
    """Spell a symbol, or one with an index such as `X[0]`. Any other node has the empty name."""
    if node.operation == "select" and [a.operation for a in node.arguments] == ["symbol", "number"]:
        return f"{node.arguments[0].name}[{node.arguments[1].number:g}]"
    return node.name if node.operation == "symbol" else ""


def _place(term: Term, name: str) -> int:
    """Return the place of the axis that has this name or this coordinate."""
    for place, axis in enumerate(term.axes):
        if axis.name == name or axis.coordinate_name(name):
            return place
    known = [name for axis in term.axes for name in axis.coordinates or [axis.name]]
    raise unknown("coordinate", name, known, " of this field")
