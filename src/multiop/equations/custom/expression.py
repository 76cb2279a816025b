"""Equations as text, parsed from a fixed list of operations. Nothing is ever executed."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from multiop.errors import MultiopError, unknown

LONGEST_TEXT = 2_000
DEEPEST_NESTING = 32
MOST_EQUATIONS = 16
HIGHEST_ORDER = 8
ARGUMENT_COUNTS = {
    **dict.fromkeys(("sin", "cos", "tan", "sinh", "cosh", "sech", "tanh", "exp", "log", "sqrt", "abs"), 1),
    **dict.fromkeys(("lap", "invlap", "mean"), 1),
    **dict.fromkeys(("min", "max"), 2),
}
TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[^\W\d]\w*|\*\*|\S")
# An equation may be pasted from a word processor or a paper.
SPELLINGS = str.maketrans({"\u2212": "-", "·": "*", "×": "*", "²": "^2", "³": "^3", "π": "pi"})


@dataclass(frozen=True)
class ExpressionNode:
    """A node of an expression's syntax tree."""

    operation: str
    """One of `number`, `symbol`, `derivative`, `sum`, `product`, `negative`, `inverse`, `power`, or a function."""
    arguments: tuple["ExpressionNode", ...] = ()
    number: float = 0.0
    name: str = ""
    """The name of a symbol, or the axes of a derivative."""

    def symbols(self) -> set[str]:
        """Return the names that the expression uses."""
        if self.operation == "symbol":
            return {self.name}
        return set().union(*(argument.symbols() for argument in self.arguments))


@dataclass(frozen=True)
class System:
    """A system of equations, each solved for the highest time derivative of one unknown."""

    definitions: dict[str, ExpressionNode]
    """The named quantities. Each may use those before it."""
    rates: dict[str, ExpressionNode]
    """The highest time derivative of each unknown."""
    orders: dict[str, int]
    """The order in time of each unknown's equation: 1 or 2."""

    @property
    def states(self) -> list[str]:
        """List each unknown, followed by its first time derivative where its equation is of second order."""
        return [state for name, order in self.orders.items() for state in (name, f"{name}_t")[:order]]


class Parser:
    """A recursive-descent parser of one text, with a method for each rule of the grammar.

    `names` are the symbols that the text may use, and `axes` those along which it may differentiate.
    """

    noun = "An equation"
    """What messages call the text."""
    token_pattern = TOKEN

    def __init__(self, text: str, names: Collection[str], axes: Collection[str]) -> None:
        if len(text) > LONGEST_TEXT:
            raise MultiopError(f"{self.noun} has {len(text):,} characters, but the limit is {LONGEST_TEXT:,}.")
        self.text = self.tidy(text)
        self.names = names
        self.axes = "".join(axes)
        # Each token comes with its place in the text, and an empty one marks the end.
        self.tokens = [(found[0], found.start()) for found in self.token_pattern.finditer(self.text)]
        self.tokens.append(("", len(self.text)))
        self.position = 0
        self.depth = 0

    def tidy(self, text: str) -> str:
        """Return the text with plain operators and single spaces."""
        return " ".join(text.translate(SPELLINGS).split())

    @property
    def token(self) -> str:
        """Return the next token without consuming it."""
        return self.tokens[self.position][0]

    def accept(self, *tokens: str) -> bool:
        """Consume the next token if it is one of these, and say whether it was."""
        if self.token not in tokens:
            return False
        self.position += 1
        return True

    def expect(self, token: str, wanted: str) -> None:
        """Consume `token`, or raise an error that describes it as `wanted`."""
        if not self.accept(token):
            raise self.syntax_error(wanted)

    def syntax_error(self, wanted: str) -> MultiopError:
        """Make the error for a token that is not what was `wanted`."""
        found = f"'{self.token}' at character {self.tokens[self.position][1] + 1}" if self.token else "its end"
        return MultiopError(f"In '{self.text}', expected {wanted}, but found {found}.")

    def expression(self) -> ExpressionNode:
        """Parse all the rest of the text as a sum."""
        terms = self.terms()
        self.expect("", "an operator, such as * for a product")
        return ExpressionNode("sum", terms)

    def sides(self) -> tuple[tuple[ExpressionNode, ...], tuple[ExpressionNode, ...]]:
        """Parse an equation, and return the terms on its left and those on its right."""
        left = self.terms()
        self.expect("=", "=, or an operator such as * for a product")
        return left, self.expression().arguments

    def terms(self) -> tuple[ExpressionNode, ...]:
        """Parse the terms of a sum. Each term's sign is parsed with its first factor."""
        terms = [self.product()]
        while self.token in ("+", "-"):
            terms.append(self.product())
        return tuple(terms)

    def product(self) -> ExpressionNode:
        """Parse factors joined by * and /."""
        factors = [self.factor()]
        while self.token in ("*", "/"):
            is_division = self.token == "/"
            self.position += 1
            factor = self.factor()
            factors.append(ExpressionNode("inverse", (factor,)) if is_division else factor)
        return factors[0] if len(factors) == 1 else ExpressionNode("product", tuple(factors))

    def factor(self) -> ExpressionNode:
        """Parse an atom with any signs before it and any power after it."""
        self.depth += 1
        if self.depth > DEEPEST_NESTING:
            raise MultiopError(f"{self.noun} nests more than {DEEPEST_NESTING} deep. Define its parts first.")
        if self.accept("+"):
            node = self.factor()
        elif self.accept("-"):
            node = negative(self.factor())
        else:
            node = self.atom()
            if self.accept("^", "**"):
                node = ExpressionNode("power", (node, self.factor()))
        self.depth -= 1
        return node

    def atom(self) -> ExpressionNode:
        """Parse a number, a name, a derivative such as `u_xx`, a call, or a sum in parentheses."""
        token = self.token
        if re.match(r"\.?[0-9]", token):
            self.position += 1
            return ExpressionNode("number", number=float(token))
        if self.accept("("):
            return self.close_parenthesis(ExpressionNode("sum", self.terms()))
        if not token.isidentifier():
            raise self.syntax_error("a number, a name or (")
        self.position += 1
        if token in self.names:
            return ExpressionNode("symbol", name=token)
        if token == "pi":
            return ExpressionNode("number", number=math.pi)
        if self.accept("("):
            return self.call(token)
        name, _, axes = token.rpartition("_")
        if name in self.names:
            return self.derivative(ExpressionNode("symbol", name=name), axes)
        error = unknown("name", token, self.names, f" for '{self.text}'")
        raise MultiopError(f"{error} List each parameter under [parameters], and write a product with *.")

    def call(self, function: str) -> ExpressionNode:
        """Parse a function's arguments, after its opening parenthesis."""
        if function not in ARGUMENT_COUNTS:
            raise unknown("function", function, ARGUMENT_COUNTS, f" for '{self.text}'")
        arguments = [ExpressionNode("sum", self.terms())]
        while len(arguments) < ARGUMENT_COUNTS[function]:
            self.expect(",", f"a second argument of {function}")
            arguments.append(ExpressionNode("sum", self.terms()))
        return self.close_parenthesis(ExpressionNode(function, tuple(arguments)))

    def close_parenthesis(self, node: ExpressionNode) -> ExpressionNode:
        """Consume the parenthesis that ends `node`, and any derivative after it, as in `(k*u)_x`."""
        self.expect(")", "), or an operator such as * for a product")
        suffix = self.token
        if not suffix.startswith("_"):
            return node
        self.position += 1
        return self.derivative(node, suffix[1:])

    def derivative(self, node: ExpressionNode, axes: str) -> ExpressionNode:
        """Return the derivative of `node` along `axes`, such as `xxy`, after checking them."""
        if not 0 < len(axes) <= HIGHEST_ORDER or set(axes) - set(self.axes):
            raise MultiopError(
                f"In '{self.text}', '_{axes}' is no derivative that can stand there. Derivatives in space are along "
                f"{' and '.join(self.axes)}, up to order {HIGHEST_ORDER}; for y, give its range. In time, each "
                "equation has one u_t or u_tt, as a term of its own."
            )
        return ExpressionNode("derivative", (node,), name=axes)


def negative(node: ExpressionNode) -> ExpressionNode:
    """Negate an expression, so that two minus signs cancel."""
    return node.arguments[0] if node.operation == "negative" else ExpressionNode("negative", (node,))


def parse_system(texts: Sequence[str], parameters: Collection[str], axes: Collection[str]) -> System:
    """Parse equations. Each has one highest time derivative, or else defines a name, as in `psi = -invlap(w)`."""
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
    equations = [(text, name, order) for text, (name, order) in zip(texts, subjects, strict=True)]
    for text, name, order in sorted(equations, key=lambda equation: equation[2] > 0):
        subject = ExpressionNode("symbol", name=f"{name}_{'t' * order}" if order else name)
        known = [*system.states, *system.definitions, *parameters, *axes, "t", subject.name]
        left, right = Parser(text, known, axes).sides()
        terms = [*map(negative, left), *right]
        subject_terms = [term for term in terms if subject.name in term.symbols()]
        if subject_terms not in ([subject], [negative(subject)]):
            raise MultiopError(
                f"In '{text}', {subject.name} must stand once, as a term of its own. Rearrange it to "
                f"{subject.name} = …."
            )
        rest = ExpressionNode("sum", tuple(term for term in terms if term not in subject_terms))
        # The terms sum to zero, so the subject is minus the rest, unless it is negated itself.
        value = negative(rest) if subject_terms == [subject] else rest
        if order:
            system.rates[name] = value
        else:
            system.definitions[name] = value
    return system


def _subject(parser: Parser, parameters: Collection[str]) -> tuple[str, int]:
    """Return the unknown that an equation is for and its order in time, which is 0 for a definition."""
    words = [token for token, _ in parser.tokens]
    left_side = words[: words.index("=")] if "=" in words else words
    for side in (left_side, words):
        matches = (re.fullmatch(r"(\w+)_(tt?)", word) for word in side if word not in parameters)
        rates = [found for found in matches if found]
        if rates:
            highest = max(rates, key=lambda found: len(found[2]))
            return highest[1], len(highest[2])
        if words[1:2] == ["="] and words[0].isidentifier() and not re.search(r"_[txy]+$", words[0]):
            return words[0], 0
    raise MultiopError(
        f"'{parser.text}' has no first or second time derivative, and defines no name. Write it as u_t = … or u_tt = …."
    )
