"""The value of a parsed expression on a periodic grid."""

import functools
from collections.abc import Mapping

import torch
from torch import Tensor

from multiop.equations.custom.expression import ExpressionNode, System
from multiop.equations.numerics.periodic_grid import PeriodicGrid

POINTWISE = {
    "negative": torch.neg,
    "inverse": torch.reciprocal,
    "min": torch.minimum,
    "max": torch.maximum,
    "sin": torch.sin,
    "cos": torch.cos,
    "tan": torch.tan,
    "sinh": torch.sinh,
    "cosh": torch.cosh,
    "sech": lambda value: 1 / value.cosh(),
    "tanh": torch.tanh,
    "exp": torch.exp,
    "log": torch.log,
    "sqrt": torch.sqrt,
    "abs": torch.abs,
}


class Formulas:
    """Evaluates expressions of symbols, which are float64 tensors that broadcast against the grid.

    Each symbol is Fourier transformed at most once, and not at all if `spectra` has it already.
    """

    def __init__(
        self, grid: PeriodicGrid, symbols: Mapping[str, Tensor], spectra: Mapping[str, Tensor] | None = None
    ) -> None:
        self.grid = grid
        self.symbols = dict(symbols)
        self.spectra = dict(spectra or {})

    def rates(self, system: System) -> dict[str, Tensor]:
        """Evaluate the system's definitions, and return the highest time derivative of each unknown."""
        for name, node in system.definitions.items():
            self.symbols[name] = self.value(node)
        return {name: self.value(node) for name, node in system.rates.items()}

    def value(self, node: ExpressionNode) -> Tensor:
        """Evaluate one expression, with spectral derivatives."""
        grid = self.grid
        arguments = node.arguments
        match node.operation:
            case "number":
                return torch.full((), node.number, dtype=torch.float64, device=grid.device)
            case "symbol":
                return self.symbols[node.name]
            case "sum" | "product":
                combine = torch.add if node.operation == "sum" else torch.mul
                return functools.reduce(combine, map(self.value, arguments or [ExpressionNode("number", number=0.0)]))
            case "power":
                base, exponent = arguments
                return self.value(base) ** (exponent.number if exponent.operation == "number" else self.value(exponent))
            case "derivative":
                return grid.field(grid.derivative(node.name) * self._spectrum(*arguments))
            case "lap":
                return grid.field(grid.laplacian * self._spectrum(*arguments))
            case "invlap":
                return grid.field(grid.inverse_laplacian * self._spectrum(*arguments))
            case "mean":
                return grid.field((grid.laplacian == 0) * self._spectrum(*arguments))
        return POINTWISE[node.operation](*map(self.value, arguments))  # type: ignore[operator]

    def _spectrum(self, node: ExpressionNode) -> Tensor:
        if node.operation == "sum" and len(node.arguments) == 1:
            return self._spectrum(*node.arguments)
        if node.operation != "symbol":
            return self.grid.spectrum(self.value(node))
        if node.name not in self.spectra:
            self.spectra[node.name] = self.grid.spectrum(self.symbols[node.name])
        return self.spectra[node.name]
