"""Equations as text, parsed from a fixed list of operations. Nothing is ever executed."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from multiop.errors import MultiopError, unknown

LONGEST_TEXT, DEEPEST_NESTING, MOST_EQUATIONS, HIGHEST_ORDER = 2_000, 32, 16, 8
ARGUMENT_COUNTS = {
    **dict.fromkeys(("sin", "cos", "tan", "sinh", "cosh", "sech", "tanh", "exp", "log", "sqrt", "abs"), 1),
    **dict.fromkeys(("lap", "invlap", "mean"), 1),
    **dict.fromkeys(("min", "max"), 2),
}
TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[^\W\d]\w*|\*\*|\S")
# As a word processor or a paper spells them.
SPELLINGS = str.maketrans({"\u2212": "-", "·": "*", "×": "*", "²": "^2", "³": "^3", "π": "pi"})


@dataclass(frozen=True)
class ExpressionNode:
    operation: str
    """`number`, `symbol`, `derivative`, `sum`, `product`, `negative`, `inverse`, `power`, or a function."""
    arguments: tuple["ExpressionNode", ...] = ()
    number: float = 0.0
    name: str = ""
    """Of a symbol, or the axes of a derivative."""

    def symbols(self) -> set[str]:
        return {self.name} if self.operation == "symbol" else set().union(*(a.symbols() for a in self.arguments))


@dataclass(frozen=True)
class System:
    definitions: dict[str, ExpressionNode]
    """In the order in which they may use each other."""
    rates: dict[str, ExpressionNode]
    """The highest time derivative of each unknown."""
    orders: dict[str, int]

    @property
    def states(self) -> list[str]:
        """Each unknown, followed by its rate where its equation is of second order."""
        return [state for name, order in self.orders.items() for state in (name, f"{name}_t")[:order]]


class Parser:
    def __init__(self, text: str, names: Collection[str], axes: Collection[str]) -> None:
        if len(text) > LONGEST_TEXT:
            raise MultiopError(f"An equation has {len(text):,} characters, but the limit is {LONGEST_TEXT:,}.")
        self.text, self.names, self.axes = " ".join(text.translate(SPELLINGS).split()), names, "".join(axes)
        self.tokens = [*((found[0], found.start()) for found in TOKEN.finditer(self.text)), ("", len(self.text))]
        self.position = self.depth = 0

    @property
    def token(self) -> str:
        return self.tokens[self.position][0]

    def takes(self, *tokens: str) -> bool:
        is_taken = self.token in tokens
        self.position += is_taken
        return is_taken

    def expect(self, token: str, wanted: str) -> None:
        if not self.takes(token):
            raise self.mistake(wanted)

    def mistake(self, wanted: str) -> MultiopError:
        found = f"'{self.token}' at character {self.tokens[self.position][1] + 1}" if self.token else "its end"
        return MultiopError(f"In '{self.text}', expected {wanted}, but found {found}.")

    def expression(self) -> ExpressionNode:
        terms = self.terms()
        self.expect("", "an operator, such as * for a product")
        return ExpressionNode("sum", terms)

    def sides(self) -> tuple[tuple[ExpressionNode, ...], tuple[ExpressionNode, ...]]:
        left = self.terms()
        self.expect("=", "=, or an operator such as * for a product")
        return left, self.expression().arguments

    def terms(self) -> tuple[ExpressionNode, ...]:
        terms = [self.product()]
        while self.token in ("+", "-"):
            terms.append(self.product())
        return tuple(terms)

    def product(self) -> ExpressionNode:
        factors = [self.factor()]
        while (operator := self.token) in ("*", "/") and self.takes(operator):
            factors.append(self.factor() if operator == "*" else ExpressionNode("inverse", (self.factor(),)))
        return factors[0] if len(factors) == 1 else ExpressionNode("product", tuple(factors))

    def factor(self) -> ExpressionNode:
        self.depth += 1
        if self.depth > DEEPEST_NESTING:
            raise MultiopError(f"An equation nests more than {DEEPEST_NESTING} deep. Define its parts first.")
        if self.takes("+"):
            node = self.factor()
        elif self.takes("-"):
            node = negative(self.factor())
        else:
            node = self.atom()
            node = ExpressionNode("power", (node, self.factor())) if self.takes("^", "**") else node
        self.depth -= 1
        return node

    def atom(self) -> ExpressionNode:
        token = self.token
        if re.match(r"\.?[0-9]", token) and self.takes(token):
            return ExpressionNode("number", number=float(token))
        if self.takes("("):
            return self.closed(ExpressionNode("sum", self.terms()))
        if not token.isidentifier():
            raise self.mistake("a number, a name or (")
        self.position += 1
        if token in self.names:
            return ExpressionNode("symbol", name=token)
        if token == "pi":
            return ExpressionNode("number", number=math.pi)
        if self.takes("("):
            return self.call(token)
        name, _, axes = token.rpartition("_")
        if name in self.names:
            return self.derivative(ExpressionNode("symbol", name=name), axes)
        error = unknown("name", token, self.names, f" for '{self.text}'")
        raise MultiopError(f"{error} List each parameter under [parameters], and write a product with *.")

    def call(self, function: str) -> ExpressionNode:
        if function not in ARGUMENT_COUNTS:
            raise unknown("function", function, ARGUMENT_COUNTS, f" for '{self.text}'")
        arguments = [ExpressionNode("sum", self.terms())]
        while len(arguments) < ARGUMENT_COUNTS[function]:
            self.expect(",", f"a second argument of {function}")
            arguments.append(ExpressionNode("sum", self.terms()))
        return self.closed(ExpressionNode(function, tuple(arguments)))

    def closed(self, node: ExpressionNode) -> ExpressionNode:
        self.expect(")", "), or an operator such as * for a product")
        suffix = self.token
        return self.derivative(node, suffix[1:]) if suffix.startswith("_") and self.takes(suffix) else node

    def derivative(self, node: ExpressionNode, axes: str) -> ExpressionNode:
        if not 0 < len(axes) <= HIGHEST_ORDER or set(axes) - set(self.axes):
            raise MultiopError(
                f"In '{self.text}', '_{axes}' is no derivative that can stand there. Derivatives in space are along "
                f"{' and '.join(self.axes)}, up to order {HIGHEST_ORDER}; for y, give its range. In time, each "
                "equation has one u_t or u_tt, as a term of its own."
            )
        return ExpressionNode("derivative", (node,), name=axes)


def negative(node: ExpressionNode) -> ExpressionNode:
    return node.arguments[0] if node.operation == "negative" else ExpressionNode("negative", (node,))


def parse_system(texts: Sequence[str], parameters: Collection[str], axes: Collection[str]) -> System:
    """Each text has one highest time derivative, or else defines a name, as in `psi = -invlap(w)`."""
    if len(texts) > MOST_EQUATIONS:
        raise MultiopError(f"There are {len(texts)} equations, but the limit is {MOST_EQUATIONS}.")
    subjects = [_subject(Parser(text, (), axes), parameters) for text in texts]
    taken = [*parameters, *axes, "t", "pi", *ARGUMENT_COUNTS]
    for name, _ in subjects:
        if name in taken:
            raise MultiopError(f"'{name}' is given an equation, but the name is already taken. Rename one of them.")
        taken.append(name)
    system = System({}, {}, {name: order for name, order in subjects if order})
    if not system.orders:
        raise MultiopError("No equation has a time derivative. Write one such as u_t = nu*u_xx.")
    # Definitions first, so that an equation may stand above those that it uses.
    for text, (name, order) in sorted(zip(texts, subjects, strict=True), key=lambda pair: pair[1][1] > 0):
        subject = ExpressionNode("symbol", name=f"{name}_{'t' * order}" if order else name)
        known = [*system.states, *system.definitions, *parameters, *axes, "t", subject.name]
        left, right = Parser(text, known, axes).sides()
        terms = [*map(negative, left), *right]
        own = [term for term in terms if subject.name in term.symbols()]
        if own not in ([subject], [negative(subject)]):
            raise MultiopError(
                f"In '{text}', {subject.name} must stand once, as a term of its own. Rearrange it to "
                f"{subject.name} = …."
            )
        rest = ExpressionNode("sum", tuple(term for term in terms if term not in own))
        (system.rates if order else system.definitions)[name] = negative(rest) if own == [subject] else rest
    return system


def _subject(parser: Parser, parameters: Collection[str]) -> tuple[str, int]:
    words = [token for token, _ in parser.tokens]
    for side in (words[: words.index("=")] if "=" in words else words, words):
        rates = [found for word in side if word not in parameters and (found := re.fullmatch(r"(\w+)_(tt?)", word))]
        if rates:
            highest = max(rates, key=lambda found: len(found[2]))
            return highest[1], len(highest[2])
        if words[1:2] == ["="] and words[0].isidentifier() and not re.search(r"_[txy]+$", words[0]):
            return words[0], 0
    raise MultiopError(
        f"'{parser.text}' has no first or second time derivative, and defines no name. Write it as u_t = … or u_tt = …."
    )
