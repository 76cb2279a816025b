"""Depth separation, with exact distances: Theorem 1 of the arbitrary-depth paper."""

import itertools
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from gmpy2 import mpq
from torch import nn

from multiop.errors import MultiopError, whole_number
from multiop.models.published.modules.subnetworks import MLP
from multiop.theory import checks
from multiop.theory.ir.activations import RELU
from multiop.theory.ir.networks import CONSTANT, PreciseNetwork, Term

LARGEST_K = 16
MOST_PIECES = 20_000

Piece = tuple[Any, Any, np.ndarray]
"""The two ends of an interval on which a layer is linear, and each neuron's slope and intercept there."""


def _folds(k: int) -> int:
    return whole_number("k", k, 1, LARGEST_K) ** 3 + 3


def sawtooth(k: int) -> PreciseNetwork:
    """Build the tent T(y) = 2 relu(y) − 4 relu(y − ½) applied k³ + 3 times, a network of width 2 and depth k³ + 4.

    As an operator it ignores u, and reads the first coordinate in [0, 1]. Call it with one number. It computes exactly,
    so give a `Fraction`: a float has 53 digits, and from k = 4 is a zero of the sawtooth.

    Args:
        k: The depth of the shallow networks that it is to be far from, between 1 and 16.
    """

    def ramps(value: list[Term]) -> list[list[Term]]:
        return [value, [*value, (CONSTANT, -1, -1)]]

    tent = [(0, 1, 1), (1, -1, 2)]
    first_layer = ramps([(0, 1, 0)])
    later_layers = [ramps(tent)] * (_folds(k) - 1)
    return PreciseNetwork([first_layer, *later_layers, [tent]], 1, RELU, None)


def sawtooth_distance(k: int, rival: nn.Sequential) -> Fraction:
    """Return the exact L¹ distance on [0, 1] between `sawtooth(k)` and another network.

    It is at least 1/64 for any rival of depth at most k with at most 2^k neurons.

    Args:
        k: Selects the sawtooth.
        rival: Linear and ReLU layers, from one input to one output.
    """
    half_teeth = 2 ** _folds(k)
    distance = mpq(0)
    for start, end, ((slope, intercept),) in _pieces(rival):
        crossings = [(level - intercept) / slope for level in (0, 1) if slope]
        for low, high in _spans(start, end, crossings):
            distance += _distance(low * half_teeth, high * half_teeth, slope / half_teeth, intercept) / half_teeth
    return Fraction(int(distance.numerator), int(distance.denominator))


def _spans(start: Any, end: Any, cuts: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Split an interval at those of the cuts that lie inside it."""
    return itertools.pairwise([start, *sorted({cut for cut in cuts if start < cut < end}), end])


def _pieces(rival: nn.Sequential) -> list[Piece]:
    """Return the intervals of [0, 1] on which the rival is linear, in exact arithmetic."""
    refusal = MultiopError(
        "The rival must be a Sequential of finite linear and ReLU layers, from one input to one output."
    )
    if type(rival) not in (nn.Sequential, MLP):
        raise refusal
    exact = np.frompyfunc(mpq, 1, 1)
    pieces: list[Piece] = [(mpq(0), mpq(1), exact(np.array([[1.0, 0.0]])))]
    for layer in rival:
        if type(layer) is nn.ReLU:
            pieces = [part for piece in pieces for part in _rectify(*piece)]
            if len(pieces) > MOST_PIECES:
                raise MultiopError(
                    f"The rival has {len(pieces):,} linear pieces or more, but the limit is {MOST_PIECES:,}."
                )
            continue
        if type(layer) is not nn.Linear or layer.in_features != len(pieces[0][2]):
            raise refusal
        weight = checks.as_array(layer.weight)
        shift = np.zeros((len(weight), 2))
        shift[:, 1] = 0 if layer.bias is None else checks.as_array(layer.bias)
        if not np.isfinite(weight.sum() + shift.sum()):
            raise refusal
        weight, shift = exact(weight), exact(shift)
        pieces = [(start, end, weight @ lines + shift) for start, end, lines in pieces]
    if len(pieces[0][2]) != 1:
        raise refusal
    return pieces


def _rectify(start: Any, end: Any, lines: np.ndarray) -> Iterator[Piece]:
    """Apply a ReLU to one piece, which splits it wherever a neuron changes sign."""
    for low, high in _spans(start, end, [-intercept / slope for slope, intercept in lines if slope]):
        is_active = (lines[:, 0] * ((low + high) / 2) + lines[:, 1] > 0).astype(bool)
        yield low, high, np.where(is_active[:, None], lines, mpq(0))


def _distance(start: Any, end: Any, slope: Any, intercept: Any) -> Any:
    """Integrate |teeth − line|, where half-teeth have length 1 and the line crosses neither 0 nor 1."""

    def within(index: int, low: Any, high: Any) -> Any:
        """Integrate over a part of the half-tooth `index`, which falls if that is odd."""

        def gap(x: Any) -> Any:
            tooth = index + 1 - x if index % 2 else x - index
            return tooth - slope * x - intercept

        left, right = gap(low), gap(high)
        twice_mean = abs(left + right) if left * right >= 0 else (left**2 + right**2) / abs(left - right)
        return (high - low) * twice_mean / 2

    first = -int(-start // 1)  # The ceiling of `start`.
    last = int(end // 1)
    if first > last:
        return within(last, start, end)
    ends = within(first - 1, start, mpq(first)) + within(last, mpq(last), end)
    return ends + sum(
        _quadratic_sum(lambda i: within(i, mpq(i), mpq(i + 1)), begin, last) for begin in (first, first + 1)
    )


def _quadratic_sum(term: Callable[[int], Any], start: int, stop: int) -> Any:
    """Sum a term that is quadratic in its index over every second index, by Newton's differences."""
    count = max(0, (stop - start + 1) // 2)
    values = [term(start + 2 * step) for step in range(min(count, 3))]
    if count <= 3:
        return sum(values)
    a, b, c = values
    return count * a + math.comb(count, 2) * (b - a) + math.comb(count, 3) * (c - 2 * b + a)
