"""Layered networks of affine maps and one activation, and the evaluators that run any of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from typing import Any

import gmpy2
import numpy as np
import torch
from gmpy2 import mpfr, mpq, mpz
from torch import Tensor, nn

from multiop.errors import MultiopError
from multiop.models.published.low_rank import fixed_linear
from multiop.theory.ir.activations import Activation

FLOAT64_BITS = 53
CONSTANT = -1

Term = tuple[int, int, int]
"""(neuron, mantissa, shift): mantissa · 2^shift times a neuron of the layer before, or times 1 for `CONSTANT`."""
Row = Sequence[Term]


class Float64Sequential(nn.Sequential):
    """Layers that refuse all but float64, because in float32 a compiled network is wrong with no sign of it."""

    def forward(self, input: Tensor) -> Tensor:
        """Run the layers, after checking the types of the input and the weights."""
        if {input.dtype, next(self.parameters()).dtype} != {torch.float64}:
            raise MultiopError("This network needs float64: in less, its result is wrong. Call .double() on both.")
        return super().forward(input)


@dataclass(frozen=True)
class DenseNetwork:
    """A network of float64 matrices with one output. Call it with rows of inputs."""

    layers: list[tuple[np.ndarray, np.ndarray]]
    """Each layer's weight and bias."""
    activation: Activation
    precision: int | None = FLOAT64_BITS

    @property
    def widths(self) -> list[int]:
        """List the number of neurons in each layer, the output's included."""
        return [len(bias) for _, bias in self.layers]

    def to_sequential(self) -> nn.Sequential:
        """Return the same network as PyTorch layers."""
        modules: list[nn.Module] = []
        for weight, bias in self.layers:
            modules += [fixed_linear(torch.from_numpy(weight).T, torch.from_numpy(bias)), self.activation.module()]
        return Float64Sequential(*modules[:-1])

    @torch.no_grad()
    def __call__(self, rows: np.ndarray) -> np.ndarray:
        values = torch.from_numpy(rows)
        activation = self.activation.module()
        for number, (weight, bias) in enumerate(self.layers):
            if number > 0:
                values = activation(values)
            values = nn.functional.linear(values, torch.from_numpy(weight), torch.from_numpy(bias))
        return values[:, 0].numpy()


@dataclass(frozen=True)
class PreciseNetwork:
    """A network that runs at any precision. Its weights are sums of terms, so 2^50000 − 1 takes a few bytes."""

    layers: list[Sequence[Row]]
    inputs: int
    activation: Activation
    precision: int | None
    """The bits of floating point that it needs. With None it is a ReLU network, run in exact arithmetic."""

    @property
    def widths(self) -> list[int]:
        """List the number of neurons in each layer, the output's included."""
        return [len(layer) for layer in self.layers]

    @property
    def depth(self) -> int:
        """Count the affine layers."""
        return len(self.layers)

    @property
    def width(self) -> int:
        """Count the neurons of the largest hidden layer."""
        return max(self.widths[:-1], default=0)

    def __call__(self, inputs: Any) -> Fraction:
        """Return the output for one row of whole numbers, fractions or floats."""
        row = np.array(inputs, dtype=object).ravel().tolist()
        if len(row) != self.inputs:
            raise MultiopError(f"The network takes one row of {self.inputs} inputs, but got {len(row)}.")
        # Each layer's values end with a 1, which the index `CONSTANT` selects.
        values = [*(mpq(value.item() if isinstance(value, np.generic) else value) for value in row), mpq(1)]
        result = mpq(self._run_exactly(values) if self.precision is None else self._run_in_floating_point(values))
        return Fraction(int(result.numerator), int(result.denominator))

    def _run_exactly(self, values: list[Any]) -> Any:
        def rational(row: Row) -> Any:
            return sum(values[neuron] * mantissa * mpq(2) ** shift for neuron, mantissa, shift in row)

        zero, one = mpz(0), mpz(1)
        is_whole = self._has_whole_weights and all(value.denominator == 1 for value in values)
        if is_whole:
            # Whole numbers are much faster than fractions.
            values = [value.numerator for value in values]
        for layer in self.layers[:-1]:
            if is_whole:
                sums = [sum([values[n] * m << shift for n, m, shift in row if values[n]], zero) for row in layer]
            else:
                sums = [rational(row) for row in layer]
            values = [*(max(total, zero) for total in sums), one]
        return rational(self.layers[-1][0])

    @cached_property
    def _has_whole_weights(self) -> bool:
        return all(shift >= 0 for layer in self.layers[:-1] for row in layer for _, _, shift in row)

    def _run_in_floating_point(self, values: list[Any]) -> Any:
        with gmpy2.context(precision=self.precision):
            values = [mpfr(value) for value in values]
            for layer in self._floating_layers:
                sums = [sum([weight * values[neuron] for neuron, weight in row], mpfr(0)) for row in layer]
                values = [*map(self.activation.apply_precisely, sums), 1]
        return sums[0]

    @cached_property
    def _floating_layers(self) -> list[list[list[tuple[int, Any]]]]:
        @cache
        def weight(mantissa: int, shift: int) -> Any:
            # With no more bits than it has, multiplying by it is cheap.
            with gmpy2.context(precision=max(2, mantissa.bit_length())):
                return mpfr(mantissa) * gmpy2.exp2(mpfr(shift, 64))

        return [[[(n, weight(m, shift)) for n, m, shift in row] for row in layer] for layer in self.layers]

    def dense(self) -> DenseNetwork:
        """Return the network with its weights rounded to float64 matrices."""
        layers = []
        for layer, before in zip(self.layers, [self.inputs, *self.widths], strict=False):
            matrix = np.zeros((len(layer), before + 1))
            for weights, row in zip(matrix, layer, strict=True):
                for neuron, mantissa, shift in row:
                    weights[neuron] += float(mantissa * mpq(2) ** shift)
            layers.append((matrix[:, :-1].copy(), matrix[:, -1].copy()))
        return DenseNetwork(layers, self.activation)
