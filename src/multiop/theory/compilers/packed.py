"""Any ReLU source at width 5, exactly: one register holds every node, and each layer takes its top bit."""

from dataclasses import dataclass
from typing import Any

from multiop.theory.compilers.fixed_point import FixedPoint, Node, fixed_point
from multiop.theory.ir.activations import RELU
from multiop.theory.ir.box import Truncation
from multiop.theory.ir.compiled import Plan
from multiop.theory.ir.networks import CONSTANT, PreciseNetwork, Term
from multiop.theory.ir.sources import Source

MOST_DEPTH = 400_000
BYTES_PER_LAYER = 1500
REGISTER, UPPER_RAMP, LOWER_RAMP, HOLDER, GATE = range(5)

Spread = list[tuple[int, int]]
"""A value's coefficient in each field that reads it, with that field's position."""


def field_width(node: Node, bounds: list[int], kappa: int) -> tuple[int, int]:
    """The bits that hold any partial sum of the node with its sign, and the bound on that sum."""
    reach = abs(node.bias) + sum(abs(coefficient) * bounds[number] for number, coefficient in node.terms)
    return max(kappa, reach.bit_length()) + 1, reach


def field_widths(source: FixedPoint) -> list[int]:
    kappa, bounds = source.kappa, [2**source.kappa] * len(source.box)
    widths: list[int] = []
    for unit in [*source.units, (source.output,)]:
        own, reaches = zip(*(field_width(node, bounds, kappa) for node in unit), strict=True)
        widths += own
        bounds.append((reaches[0] >> kappa) + 1 if len(unit) == 1 else 2 * 2 ** (sum(own) - 2 - 2 * kappa))
    return widths


def _times(value: list[Term], spread: Spread, sign: int = 1, shift: int = 0) -> list[Term]:
    return [(n, sign * m * coefficient, s + position + shift) for coefficient, position in spread for n, m, s in value]


def _bit(sign: int, shift: int) -> list[Term]:
    return [(UPPER_RAMP, sign, shift), (LOWER_RAMP, -sign, shift)]


@dataclass
class Machine:
    """The layers so far, and what the next one's neurons will be. Sums are lists of terms."""

    kappa: int
    top: int
    register: list[Term]
    holder: list[Term]
    layers: list[Any]

    def take_bit(self, gate: list[Term]) -> None:
        self.top -= 1
        lowered = [*self.register, (CONSTANT, -1, self.top)]
        self.layers.append((self.register, [*lowered, (CONSTANT, 1, 0)], lowered, self.holder, gate))
        self.register, self.holder = [(REGISTER, 1, 0), *_bit(-1, self.top)], [(HOLDER, 1, 0)]

    def hold_field(self, width: int) -> None:
        """The holder becomes (v >> κ) + O, with O = 2^(width − 1 − κ). The low κ bits remain."""
        self.holder = []
        for place in reversed(range(width - self.kappa)):
            self.take_bit([])
            self.holder = self.holder + _bit(1, place)

    def discard(self, bits: int) -> None:
        for _ in range(bits):
            self.take_bit([])

    def relu(self, width: int, spread: Spread) -> None:
        self.hold_field(width)
        self.take_bit([*self.holder, (CONSTANT, -1, width - 1 - self.kappa)])
        self.register += _times([(GATE, 1, 0)], spread)
        self.discard(self.kappa - 1)

    def product(self, first_width: int, second_width: int, spread: Spread) -> None:
        """Long multiplication: each bit of the second factor lets the first through the gate."""
        first_offset, second_offset = first_width - 1 - self.kappa, second_width - 1 - self.kappa
        self.hold_field(first_width)
        self.discard(self.kappa)
        self.register += _times([*self.holder, (CONSTANT, -1, first_offset)], spread, -1, second_offset)
        self.take_bit([])
        for place in reversed(range(second_offset + 1)):
            self.register += _times(_bit(-1, first_offset), spread, shift=place)
            self.take_bit([*self.holder, (CONSTANT, -1, first_offset + 1), *_bit(1, first_offset + 1)])
            self.register += _times([(GATE, 1, 0)], spread, shift=place)
        self.discard(self.kappa - 1)


def _network(source: FixedPoint, widths: list[int]) -> PreciseNetwork:
    inputs, nodes = len(source.box), [*(node for unit in source.units for node in unit), source.output]
    spreads: list[Spread] = [[] for _ in range(inputs + len(source.units))]
    register, position = [], sum(widths)
    for node, width in zip(nodes, widths, strict=True):
        position -= width
        register.append((CONSTANT, node.bias + 2 ** (width - 1), position))
        for number, coefficient in node.terms:
            spreads[number].append((coefficient, position))
    register += [term for number in range(inputs) for term in _times([(number, 1, 0)], spreads[number])]

    machine, remaining = Machine(source.kappa, sum(widths), register, [], []), iter(widths)
    for unit, spread in zip(source.units, spreads[inputs:], strict=True):
        if len(unit) == 1:
            machine.relu(next(remaining), spread)
        else:
            machine.product(next(remaining), next(remaining), spread)
    output = _times([*machine.register, (CONSTANT, -1, widths[-1] - 1)], [(1, -2 * source.kappa)])
    return PreciseNetwork([*machine.layers, [output]], inputs, RELU, None)


def packed_plan(source: Source, kappa: int | None, tol: float | None) -> Plan:
    fixed = fixed_point(source, kappa, tol)
    widths = field_widths(fixed)
    depth = 1 + sum(widths[:-1])
    sizes = 5, depth, sum(widths), BYTES_PER_LAYER * depth, MOST_DEPTH
    return Plan(
        source, "packed", *sizes, lambda: _network(fixed, widths), Truncation(kappa=fixed.kappa), fixed.certificate
    )
