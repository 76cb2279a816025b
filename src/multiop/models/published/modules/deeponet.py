"""The DeepONet, its variant that also reads the parameters, and its shallow ancestor."""

import torch
from torch import nn

from multiop.models.batch import Inputs, Params
from multiop.models.published.modules.separable import Coefficients, Separable
from multiop.models.published.modules.subnetworks import neuron_sums, neurons


class DeepONet(Separable):
    """`G[u](x) = Σ_k b_k(u) τ_k(x)` (Lu et al., 2021). It ignores α.

    A branch with M times the trunk's outputs gives Σ_ik b_ik τ_k, with k the faster index.

    Args:
        branch: The network b of u.
        trunk: The network τ of a point's coordinates.
    """

    def __init__(self, *, branch: nn.Module, trunk: nn.Module) -> None:
        super().__init__()
        self.branch, self.trunk = branch, trunk

    def coefficients(self, u: Inputs, alpha: Params) -> Coefficients:
        return self.branch(u)


class DeepONetC(DeepONet):
    """`G[α][u](x)` = Σ_k b_k([α, u]) τ_k(x): a DeepONet whose branch reads α and then u.

    Args:
        branch: The network b of the columns of α and u.
        trunk: The network τ of a point's coordinates.
    """

    def coefficients(self, u: Inputs, alpha: Params) -> Coefficients:
        return self.branch(torch.cat([alpha, u], dim=1))


class Net(DeepONet):
    """`G[u](x) = Σ_k σ(ω_k·x + ζ_k) Σ_i c_ki σ(ξ_ki·u + θ_ki)`, the shallow network of Chen and Chen (1995).

    k runs over `terms` (N) and i over `branch_terms` (M). It ignores α.

    Args:
        sensors: The number of values in u.
        coordinates: The number of coordinates of a point.
        branch_terms: The number M of neurons in each coefficient.
        terms: The number N of trunk functions.
        activation: A module, or one of "relu", "gelu", "silu", "tanh", "sigmoid" and "cos".
    """

    def __init__(
        self,
        sensors: int,
        coordinates: int,
        *,
        branch_terms: int = 16,
        terms: int = 16,
        activation: str | nn.Module = "relu",
    ) -> None:
        super().__init__(
            branch=neuron_sums(sensors, terms, branch_terms, activation), trunk=neurons(coordinates, terms, activation)
        )
