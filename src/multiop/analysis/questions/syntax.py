"""Quantities and conditions as text. The grammar is that of equations, with quotes, selections and comparisons."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from multiop.equations.custom.expression import SPELLINGS, TOKEN, ExpressionNode, Parser, negative
from multiop.errors import MultiopError

QUOTED = r"""'[^']+'|"[^"]+"|`[^`]+`"""
NAMED = re.compile(rf"""\s*({QUOTED}|[^=<>()\[\]'"`]+?)\s*=(?!=)(.*)""", re.DOTALL)
COMPARISONS = ("<", "<=", ">", ">=")
SIGNS = str.maketrans({"≤": "<=", "≥": ">="})
MOST_SELECTIONS_IN_A_ROW = 4


@dataclass(frozen=True)
class Quantity:
    """A named formula of a surrogate's variables."""

    name: str
    text: str
    expression: ExpressionNode


@dataclass(frozen=True)
class Condition:
    """A comparison, such as `peak<200`."""

    text: str
    left: ExpressionNode
    comparison: str
    right: ExpressionNode

    @property
    def margin(self) -> Quantity:
        """The quantity that is positive where the condition holds, and zero at its limit."""
        larger, smaller = (self.left, self.right) if self.comparison[0] == ">" else (self.right, self.left)
        return Quantity(self.text, self.text, ExpressionNode("sum", (larger, negative(smaller))))

    def holds(self, margins: np.ndarray) -> np.ndarray:
        """Tell where it holds, from the values of its `margin`."""
        return margins >= 0 if self.comparison.endswith("=") else margins > 0


Quantities = str | Quantity | Iterable[str | Quantity] | Mapping[str, str]
Conditions = str | Condition | Iterable[str | Condition]


class QuantityParser(Parser):
    """Adds the operations `select`, `equals` and `compare` to the syntax tree.

    It accepts any name and function. What they mean is settled once the variables are known.
    """

    noun = "A quantity"
    token_pattern = re.compile(rf"{QUOTED}|[<>=]=|{TOKEN.pattern}")

    def __init__(self, text: str) -> None:
        super().__init__(text, (), ())

    def tidy(self, text: str) -> str:
        """Respell only what is outside quotes, since a variable's name may hold any character."""
        pieces = re.split(f"({QUOTED})", text.strip())
        pieces[::2] = [re.sub(r"\s+", " ", piece.translate(SPELLINGS | SIGNS)) for piece in pieces[::2]]
        return "".join(pieces)

    def syntax_error(self, wanted: str) -> MultiopError:
        """Solvers put colons and dots into names, which end a name here unless it is quoted."""
        if self.token.startswith((":", ".")):
            wanted += ", or quotes round a name such as 'U:0'"
        return super().syntax_error(wanted)

    def sum(self) -> ExpressionNode:
        """Parse a sum, and return a lone term as it is."""
        terms = self.terms()
        return terms[0] if len(terms) == 1 else ExpressionNode("sum", terms)

    def whole(self) -> ExpressionNode:
        """Parse all of the text."""
        node = self.comparisons()
        self.expect("", "an operator, such as * for a product")
        return node

    def comparisons(self) -> ExpressionNode:
        """Parse a sum, or a chain such as `0.2 < x < 0.5`, which holds where `all` its links do."""
        left = self.sum()
        links = []
        while (sign := self.token) in COMPARISONS:
            self.position += 1
            right = self.sum()
            links.append(ExpressionNode("compare", (left, right), name=sign))
            left = right
        if len(links) > 1:
            return ExpressionNode("all", tuple(links))
        return links[0] if links else left

    def items(self, closing: str) -> tuple[ExpressionNode, ...]:
        """Parse arguments or selectors, each of which may be `name=value`, and the bracket that ends them."""
        items: list[ExpressionNode] = []
        while not self.accept(closing):
            if items:
                self.expect(",", f"a comma or {closing}")
            item = self.comparisons()
            items.append(ExpressionNode("equals", (item, self.sum())) if self.accept("=", "==") else item)
        return tuple(items)

    def atom(self) -> ExpressionNode:
        """Parse a number, a name, a call or parentheses, with any selections after it."""
        node = self._unselected()
        for _ in range(MOST_SELECTIONS_IN_A_ROW):
            if self.accept("["):
                node = ExpressionNode("select", (node, *self.items("]")))
        return node

    def _unselected(self) -> ExpressionNode:
        token = self.token
        if self.accept("("):
            node = self.comparisons()
            self.expect(")", "), or an operator such as * for a product")
            return node
        if re.fullmatch(QUOTED, token):
            self.position += 1
            return ExpressionNode("symbol", name=token[1:-1])
        if not token.isidentifier():
            node = super().atom()
            if not math.isfinite(node.number):
                raise MultiopError(f"In '{self.text}', the number {token} is too large.")
            return node
        self.position += 1
        if self.accept("("):
            return ExpressionNode("call", self.items(")"), name=token)
        return ExpressionNode("symbol", name=token)


def parse_quantity(text: str) -> Quantity:
    """Parse `name=expression`. An expression without a name is named by its own text."""
    found = NAMED.fullmatch(text)
    name, formula = (found[1].strip(), found[2]) if found else (text.strip(), text)
    if re.fullmatch(QUOTED, name):
        name = name[1:-1]
    parser = QuantityParser(formula)
    return Quantity(name or parser.text, parser.text, parser.whole())


def parse_condition(text: str) -> Condition:
    """Parse one comparison of two expressions, such as `outlet>0.25`."""
    parser = QuantityParser(text)
    left = parser.sum()
    comparison = parser.token
    if not parser.accept(*COMPARISONS):
        raise parser.syntax_error("one of <, <=, > and >=, as in 'peak<200'")
    right = parser.sum()
    parser.expect("", "one comparison alone (give each limit as a condition of its own)")
    return Condition(parser.text, left, comparison, right)


def as_quantities(given: Quantities) -> list[Quantity]:
    """Parse one text, several, or a dict from names to expressions."""
    if isinstance(given, Mapping):
        parsers = {str(name): QuantityParser(text) for name, text in given.items()}
        return [Quantity(name, parser.text, parser.whole()) for name, parser in parsers.items()]
    items = [given] if isinstance(given, str | Quantity) else given
    quantities = [item if isinstance(item, Quantity) else parse_quantity(item) for item in items]
    names = [quantity.name for quantity in quantities]
    for name in names:
        if names.count(name) > 1:
            raise MultiopError(f"Two quantities are named '{name}'. Rename one of them.")
    return quantities


def as_conditions(given: Conditions) -> list[Condition]:
    """Parse one text or several, and drop repeats."""
    items = [given] if isinstance(given, str | Condition) else given
    conditions = (item if isinstance(item, Condition) else parse_condition(item) for item in items)
    return list({condition.text: condition for condition in conditions}.values())
