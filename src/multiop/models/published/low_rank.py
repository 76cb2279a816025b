"""An architecture with fewer trunk functions, each a combination of the original ones."""

import copy

import torch
from torch import Tensor, nn

from multiop.models.batch import Inputs, Params
from multiop.models.layers.blocks import linear
from multiop.models.published.builders import WithSkip
from multiop.models.published.modules.deeponet import DeepONet
from multiop.models.published.modules.mno import MNO, ExactMNO
from multiop.models.published.modules.separable import Coefficients, Separable
from multiop.models.published.modules.subnetworks import Residual, SummedLinear


class Mixed(Separable):
    """Applies a matrix to another module's coefficients, where those are products into which no matrix folds."""

    def __init__(self, inner: Separable, trunk: nn.Module, matrix: Tensor) -> None:
        super().__init__()
        self.inner, self.trunk, self.tensor = inner, trunk, nn.Parameter(matrix.clone())
        del inner.trunk

    def coefficients(self, u: Inputs, alpha: Params) -> Coefficients:
        return trunk_coefficients(self.inner, u, alpha, len(self.tensor)) @ self.tensor


def trunk_coefficients(model: Separable, u: Inputs, alpha: Params, terms: int) -> Coefficients:
    """Return what multiplies each of the trunk network's `terms` outputs."""
    found = ExactMNO.coefficients(model, u, alpha) if isinstance(model, ExactMNO) else model.coefficients(u, alpha)
    return found.unflatten(1, (-1, terms)).sum(dim=1)


def fixed_linear(matrix: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """Make the layer z ↦ z·matrix + bias, without drawing random numbers."""
    with torch.device("meta"):
        layer = linear(*matrix.shape, bias=bias is not None)
    state = {"weight": matrix.T}
    if bias is not None:
        state["bias"] = bias
    layer.load_state_dict({name: part.detach().clone().contiguous() for name, part in state.items()}, assign=True)
    return layer


def followed_by(network: nn.Module, matrix: Tensor) -> nn.Module:
    """Append a matrix to a network. It folds into a last linear layer, repeated to match that layer's outputs."""
    if isinstance(network, SummedLinear):
        weight, bias = network.summed()
        network = fixed_linear(weight.T, bias)
    if isinstance(network, nn.Linear):
        matrix = matrix.repeat(network.out_features // len(matrix), 1)
        return fixed_linear(network.weight.T @ matrix, None if network.bias is None else network.bias @ matrix)
    if isinstance(network, WithSkip):
        return WithSkip(followed_by(network.network, matrix), followed_by(network.skip, matrix))
    if isinstance(network, nn.Sequential) and not isinstance(network, Residual):
        *first, last = network
        return nn.Sequential(*first, followed_by(last, matrix))
    return nn.Sequential(network, fixed_linear(matrix))


@torch.no_grad()
def reduced(model: Separable, for_coefficients: Tensor, for_trunk: Tensor) -> Separable:
    """Return a copy that computes Σ_r (c·A)_r (τ·B)_r, for two matrices of (the trunk's outputs, rank)."""
    model = copy.deepcopy(model)
    terms = len(for_trunk)
    trunk = followed_by(model.trunk, for_trunk)
    heads, per_head = _heads_and_terms(model)
    if isinstance(model, ExactMNO | Mixed):
        model.tensor = nn.Parameter(model.tensor @ for_coefficients)
    elif isinstance(model, DeepONet) and _linear_outputs(model.branch):
        model.branch = followed_by(model.branch, for_coefficients)
    elif isinstance(model, MNO) and heads and per_head >= for_trunk.shape[1]:
        # With more functions than a head has terms, the branch would grow.
        rows = for_coefficients[torch.arange(heads * per_head) % terms]
        model.branch = followed_by(model.branch, torch.block_diag(*rows.split(per_head)))
    else:
        return Mixed(model, trunk, for_coefficients)
    model.trunk = trunk
    return model


def _linear_outputs(network: nn.Module) -> int | None:
    """Return its number of outputs, if it ends in a linear layer."""
    if isinstance(network, WithSkip):
        return _linear_outputs(network.network)
    if isinstance(network, nn.Sequential):
        return _linear_outputs(network[-1])
    if isinstance(network, SummedLinear):
        return network.stacked.out_features // network.copies
    return network.out_features if isinstance(network, nn.Linear) else None


def _heads_and_terms(model: Separable) -> tuple[int, int]:
    """Count the heads of an MNO that has a branch for each, and the terms of one head. Others give zeros."""
    if not isinstance(model, MNO) or model.shared_branch:
        return 0, 0
    heads, outputs = _linear_outputs(model.parameter_network), _linear_outputs(model.branch)
    return (heads, outputs // heads) if heads and outputs else (0, 0)
