"""A source with one hidden layer, Σ_k τ_k Σ_i c_ki b_ki, and the order in which constructions work through it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from multiop.errors import MultiopError, argument
from multiop.theory.checks import spell_method
from multiop.theory.ir.circuit import Circuit, concatenate
from multiop.theory.ir.networks import PreciseNetwork
from multiop.theory.ir.wiring import Affine, Wiring, constant

OUTPUT, SUM = "output", "sum"

Multiply = Callable[[Wiring, Affine, Affine, float, float], None]
"""Adds q·r to the output, given q, r and a bound on each."""


@dataclass(frozen=True)
class Product:
    """One term τ_k Σ_i c_ki b_ki: a trunk neuron times a sum of branch neurons."""

    coefficients: dict[int, float]
    """Each c_ki, under the number of the neuron b_ki."""
    trunk: int | None
    """The number of the neuron τ_k. It is None for a plain network, which has one sum and no product."""


@dataclass(frozen=True)
class Shallow:
    """A source as one layer of neurons, and a sum of products of them plus an offset."""

    weights: np.ndarray
    biases: np.ndarray
    bounds: np.ndarray
    """A bound on each neuron's absolute value."""
    products: list[Product]
    offset: float

    @classmethod
    def of(cls, circuit: Circuit, method: str) -> Self:
        """Read a circuit in this form, or raise an error that says that `method` needs it."""
        refusal = MultiopError(
            f"{method} takes a Net, or a plain network with one hidden layer, but this source is deeper or has more "
            f"factors, as a pruned one has. Train one with {argument('model', 'net')}. A ReLU source of any depth "
            f"compiles with {spell_method('narrow')}."
        )
        inputs = len(circuit.inputs)
        output = circuit.output
        layers = [step[0] for step in circuit.steps if len(step) == 1]
        pairs = [step for step in circuit.steps if len(step) == 2]
        if not layers or len(pairs) > 1:
            raise refusal
        neurons = concatenate(layers)
        neurons_read_neurons = neurons.weights[:, inputs:].any()
        if neurons_read_neurons:
            raise refusal
        sums, trunks = pairs[0] if pairs else (output, None)
        if sums.weights[:, :inputs].any() or (trunks is not None and sums.bias.any()):
            raise refusal
        products = []
        for k, row in enumerate(sums.weights[:, inputs:]):
            trunk, scale = None, 1.0
            if trunks is not None:
                found = np.flatnonzero(trunks.weights[k])
                if len(found) > 1 or trunks.bias[k] or (found < inputs).any():
                    raise refusal
                # The row has at most one weight that is not zero, so its sum is that weight.
                trunk = int(found.sum()) - inputs
                scale = float(trunks.weights[k].sum())
            coefficients = {int(i): float(scale * row[i]) for i in np.flatnonzero(scale * row)}
            if coefficients:
                products.append(Product(coefficients, trunk))
        bounds = circuit.bounds[inputs : inputs + len(neurons)]
        return cls(neurons.weights[:, :inputs], neurons.bias, bounds, products, float(output.bias[0]))

    @property
    def order(self) -> list[int]:
        """List the neurons' numbers in the order in which `wire` asks for them."""
        return [number for p in self.products for number in (*p.coefficients, p.trunk) if number is not None]

    @property
    def product_count(self) -> int:
        """Count the multiplications that the source needs."""
        return sum(product.trunk is not None for product in self.products)

    def factor_bounds(self, product: Product) -> tuple[float, float]:
        """Return a bound on the product's sum and one on its trunk neuron. Neither is 0, so both can be divided by."""
        of_sum = sum(abs(c) * float(self.bounds[number]) for number, c in product.coefficients.items())
        of_trunk = 1.0 if product.trunk is None else float(self.bounds[product.trunk])
        return of_sum or 1.0, of_trunk or 1.0

    @property
    def output_bound(self) -> float:
        """Return a bound on the sum of the products."""
        return sum(q * r for q, r in map(self.factor_bounds, self.products)) or 1.0

    def wire(self, wiring: Wiring, feature: Callable[[int], Affine], multiply: Multiply) -> PreciseNetwork:
        """Build the network, a product at a time. `feature` adds the layers that compute one neuron of the source."""
        # A product's partial sums may overshoot it by a third.
        wiring.hold(OUTPUT, constant(0), 1.5 * self.output_bound)
        for product in self.products:
            bounds = self.factor_bounds(product)
            wiring.hold(SUM, constant(0), bounds[0])
            for number, coefficient in product.coefficients.items():
                value = feature(number)
                wiring.held[SUM] += value * coefficient
            if product.trunk is None:
                wiring.held[OUTPUT] += wiring.release(SUM)
            else:
                value = feature(product.trunk)
                multiply(wiring, wiring.release(SUM), value, *bounds)
        return wiring.network(wiring.held[OUTPUT] + self.offset)
