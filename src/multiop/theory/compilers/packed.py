"""Any ReLU source at width 5, exactly: one register holds every sum, and each layer takes its top bit."""

from dataclasses import dataclass
from typing import Any

from multiop.theory.compilers.fixed_point import FixedPoint, IntegerSum, fixed_point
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


def field_width(integer_sum: IntegerSum, bounds: list[int], kappa: int) -> tuple[int, int]:
    """Return the number of bits that hold any partial sum with its sign, and the bound on that sum."""
    reach = abs(integer_sum.bias) + sum(abs(coefficient) * bounds[number] for number, coefficient in integer_sum.terms)
    return max(kappa, reach.bit_length()) + 1, reach


def field_widths(source: FixedPoint) -> list[int]:
    """Return the number of bits that each sum takes in the register, in the order in which they are read."""
    kappa = source.kappa
    bounds = [2**kappa] * len(source.box)
    widths: list[int] = []
    for unit in [*source.units, (source.output,)]:
        unit_widths, reaches = zip(*(field_width(integer_sum, bounds, kappa) for integer_sum in unit), strict=True)
        widths += unit_widths
        is_relu = len(unit) == 1
        if is_relu:
            bounds.append((reaches[0] >> kappa) + 1)
        else:
            bounds.append(2 * 2 ** (sum(unit_widths) - 2 - 2 * kappa))
    return widths


def _times(value: list[Term], spread: Spread, sign: int = 1, shift: int = 0) -> list[Term]:
    """Return the terms that add a value, times its coefficient, to each field that reads it."""
    return [(n, sign * m * coefficient, s + position + shift) for coefficient, position in spread for n, m, s in value]


def _bit(sign: int, shift: int) -> list[Term]:
    """Return the terms of ± 2^shift times the bit that the last layer took: the difference of its two ramps."""
    return [(UPPER_RAMP, sign, shift), (LOWER_RAMP, -sign, shift)]


@dataclass
class RegisterMachine:
    """Builds layers that each take the register's top bit.

    `register` and `holder` are the terms of those two neurons in the next layer, and `top` counts the register's bits.
    """

    kappa: int
    top: int
    register: list[Term]
    holder: list[Term]
    layers: list[Any]

    def take_bit(self, gate: list[Term]) -> None:
        """Add a layer that removes the register's top bit, and whose fifth neuron is relu(`gate`)."""
        self.top -= 1
        lowered = [*self.register, (CONSTANT, -1, self.top)]
        self.layers.append((self.register, [*lowered, (CONSTANT, 1, 0)], lowered, self.holder, gate))
        self.register, self.holder = [(REGISTER, 1, 0), *_bit(-1, self.top)], [(HOLDER, 1, 0)]

    def hold_field(self, width: int) -> None:
        """Move the top field v to the holder, as (v >> κ) + 2^(width − 1 − κ). Its low κ bits remain."""
        self.holder = []
        for place in reversed(range(width - self.kappa)):
            self.take_bit([])
            self.holder = self.holder + _bit(1, place)

    def discard(self, bits: int) -> None:
        """Remove that many bits from the top of the register."""
        for _ in range(bits):
            self.take_bit([])

    def relu(self, width: int, spread: Spread) -> None:
        """Remove the top field, and add its ReLU to the fields that read it."""
        self.hold_field(width)
        self.take_bit([*self.holder, (CONSTANT, -1, width - 1 - self.kappa)])
        self.register += _times([(GATE, 1, 0)], spread)
        self.discard(self.kappa - 1)

    def product(self, first_width: int, second_width: int, spread: Spread) -> None:
        """Remove the top two fields, and add their product to the fields that read it.

        This is long multiplication: each bit of the second factor lets the first through the gate.
        """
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
    inputs = len(source.box)
    sums = [*(integer_sum for unit in source.units for integer_sum in unit), source.output]
    spreads: list[Spread] = [[] for _ in range(inputs + len(source.units))]
    register = []
    position = sum(widths)
    for integer_sum, width in zip(sums, widths, strict=True):
        position -= width
        register.append((CONSTANT, integer_sum.bias + 2 ** (width - 1), position))
        for number, coefficient in integer_sum.terms:
            spreads[number].append((coefficient, position))
    register += [term for number in range(inputs) for term in _times([(number, 1, 0)], spreads[number])]

    machine = RegisterMachine(source.kappa, top=sum(widths), register=register, holder=[], layers=[])
    remaining = iter(widths)
    for unit, spread in zip(source.units, spreads[inputs:], strict=True):
        if len(unit) == 1:
            machine.relu(next(remaining), spread)
        else:
            machine.product(next(remaining), next(remaining), spread)
    output = _times([*machine.register, (CONSTANT, -1, widths[-1] - 1)], [(1, -2 * source.kappa)])
    return PreciseNetwork([*machine.layers, [output]], inputs, RELU, None)


def packed_plan(source: Source, kappa: int | None, tol: float | None) -> Plan:
    """Plan a width-5 ReLU network that equals the source in fixed point, and so shares its certificate."""
    fixed = fixed_point(source, kappa, tol)
    widths = field_widths(fixed)
    depth = 1 + sum(widths[:-1])
    return Plan(
        source,
        "packed",
        width=5,
        depth=depth,
        precision=sum(widths),
        memory=BYTES_PER_LAYER * depth,
        most_depth=MOST_DEPTH,
        build=lambda: _network(fixed, widths),
        truncation=Truncation(kappa=fixed.kappa),
        certificate=fixed.certificate,
    )
