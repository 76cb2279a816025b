"""Activations as the constructions need them: as modules, on intervals and at any precision."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import gmpy2
import numpy as np
import torch
from torch import Tensor, nn

from multiop.data.schema.description import Record
from multiop.errors import MultiopError
from multiop.models.published.modules.subnetworks import ACTIVATIONS

HIGHEST_DEGREE = 16
# GELU and SiLU dip below zero once, and no further than this.
DIP = -0.28


class Polynomial(nn.Module):
    """The activation Σ_k coefficients[k]·z^k.

    Args:
        coefficients: The constant first, and then each higher power's. The degree must be from 2 to 16.
    """

    def __init__(self, coefficients: Sequence[float]) -> None:
        super().__init__()
        self.coefficients = tuple(np.trim_zeros(np.array(coefficients, dtype=float), "b").tolist())
        if not 2 < len(self.coefficients) <= HIGHEST_DEGREE + 1 or not all(map(math.isfinite, self.coefficients)):
            raise MultiopError(
                f"A polynomial activation needs finite coefficients and a degree from 2 to {HIGHEST_DEGREE}, but "
                f"they are {list(coefficients)}. Give the constant first. An affine one makes only affine networks."
            )

    def forward(self, values: Tensor) -> Tensor:
        """Apply the polynomial to each value."""
        return horner(self.coefficients, values)


def horner(coefficients: Sequence[Any], z: Any) -> Any:
    """Evaluate a polynomial, constant first, in whatever arithmetic `z` has."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * z + coefficient
    return total


class Activation(Record):
    """Names an activation, in a form that can be compared and stored. Only a polynomial has coefficients."""

    name: Literal["relu", "gelu", "silu", "tanh", "sigmoid", "cos", "polynomial"]
    coefficients: tuple[float, ...] = ()

    @classmethod
    def of(cls, module: nn.Module) -> "Activation | None":
        """Recognise a module as an activation, or return None. The tanh approximation of GELU is not one."""
        if isinstance(module, Polynomial):
            return cls(name="polynomial", coefficients=module.coefficients)
        names = [name for name, kind in ACTIVATIONS.items() if type(module) is kind]
        is_exact = getattr(module, "approximate", "none") == "none"
        return cls.model_validate({"name": names[0]}) if names and is_exact else None

    def module(self) -> nn.Module:
        """Return the activation as a PyTorch module."""
        return Polynomial(self.coefficients) if self.name == "polynomial" else ACTIVATIONS[self.name]()

    def interval(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bound the activation's values, given bounds on its arguments."""
        if self.name == "cos":
            return -np.ones_like(lower), np.ones_like(upper)
        if self.name == "polynomial":
            bound = horner(np.abs(self.coefficients).tolist(), np.maximum(-lower, upper))
            return -bound, bound
        low, high = self.module()(torch.from_numpy(np.stack([lower, upper]))).numpy()
        if self.name in ("gelu", "silu"):
            return np.where(lower < 0, DIP, low), np.maximum(low, high)
        return low, high

    def apply_precisely(self, z: Any) -> Any:
        """Apply a polynomial, tanh or ReLU at the precision of gmpy2's context."""
        if self.name == "polynomial":
            return horner(self.coefficients, z)
        return gmpy2.tanh(z) if self.name == "tanh" else max(z, 0)


RELU = Activation(name="relu")
