"""The deep and shallow networks that the published architectures multiply together."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from multiop.errors import unknown
from multiop.models.layers.blocks import Features, linear

Activation = Literal["relu", "gelu", "silu", "tanh", "sigmoid", "cos"]


class Cosine(nn.Module):
    """The activation cos, which PyTorch has no module for."""

    def forward(self, values: Tensor) -> Tensor:
        return values.cos()


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "cos": Cosine,
}


def activation_layer(activation: str | nn.Module) -> nn.Module:
    """Return a new layer for the name of an activation, or the module that was given instead."""
    if isinstance(activation, nn.Module):
        return activation
    if activation not in ACTIVATIONS:
        raise unknown("activation", activation, ACTIVATIONS)
    return ACTIVATIONS[activation]()


class Residual(nn.Sequential):
    """Adds its input to what its layers make of it."""

    def forward(self, input: Features) -> Features:
        return input + super().forward(input)


class MLP(nn.Sequential):
    """A network with `depth` hidden layers of `width` neurons.

    Each is h ← σ(Wh). If `residual`, each is h ← h + W₂σ(W₁h), after one linear map to `width`.

    Args:
        inputs: The number of features that it reads.
        outputs: The number of values that it gives.
        width: The number of neurons in each hidden layer.
        depth: The number of hidden layers.
        activation: A module, or one of "relu", "gelu", "silu", "tanh", "sigmoid" and "cos".
        residual: Whether each hidden layer adds to its input.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        width: int = 64,
        depth: int = 3,
        activation: str | nn.Module = "relu",
        residual: bool = False,
    ) -> None:
        layers: list[nn.Module] = [linear(inputs, width)] if residual else []
        for number in range(depth):
            if residual:
                layers += [Residual(linear(width, width, gain=2.0), activation_layer(activation), linear(width, width))]
            else:
                layers += [_variance_keeping(width if number else inputs, width), activation_layer(activation)]
        super().__init__(*layers, linear(width if layers else inputs, outputs))

    def __getitem__(self, index: int | slice) -> Any:
        # Sequential would slice by calling this class's constructor.
        return nn.Sequential(*list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)


def _variance_keeping(inputs: int, outputs: int) -> nn.Linear:
    """Make a layer as He et al. (2015) do. From PyTorch's default, a deep network's signal fades."""
    layer = linear(inputs, outputs)
    with torch.no_grad():
        layer.weight.mul_(6**0.5)
    return layer


class SummedLinear(nn.Module):
    """Σ_i (W_i z + b_i) over `copies` layers. Adding the weights first gives the same values and gradients sooner."""

    def __init__(self, inputs: int, outputs: int, copies: int, *, gain: float) -> None:
        super().__init__()
        self.copies, self.stacked = copies, linear(inputs, copies * outputs, gain=gain)

    def summed(self) -> tuple[Tensor, Tensor]:
        """Return the weight and bias of the one layer that equals the sum."""
        weight, bias = (p.unflatten(0, (self.copies, -1)).sum(dim=0) for p in (self.stacked.weight, self.stacked.bias))
        return weight, bias

    def forward(self, features: Features) -> Features:
        return nn.functional.linear(features, *self.summed())


class WeightedSums(nn.Module):
    """Gives Σ_i c_ki z_ki for each k, with z flattened as (k, i)."""

    def __init__(self, sums: int, terms: int) -> None:
        super().__init__()
        self.weight = nn.Parameter((2 * torch.rand(sums, terms) - 1) / terms**0.5)

    def forward(self, features: Features) -> Features:
        return (features.unflatten(-1, self.weight.shape) * self.weight).sum(dim=-1)


def neurons(inputs: int, count: int, activation: str | nn.Module) -> nn.Sequential:
    """Make the network that gives σ(w_k·z + θ_k) for each k."""
    return nn.Sequential(linear(inputs, count), activation_layer(activation))


def neuron_sums(inputs: int, count: int, terms: int, activation: str | nn.Module) -> nn.Sequential:
    """Make the network that gives Σ_i c_ki σ(w_ki·z + θ_ki) for each k."""
    return neurons(inputs, count * terms, activation).append(WeightedSums(count, terms))
