import torch
from torch import nn

from multiop.models.batch import Inputs, Params
from multiop.models.published.modules.separable import Coefficients, Separable
from multiop.models.published.modules.subnetworks import neuron_sums, neurons


class DeepONet(Separable):
    """`G[u](x) = Σ_k b_k(u) τ_k(x)` (Lu et al., 2021). It ignores α.

    A branch with M times the trunk's outputs gives Σ_ik b_ik τ_k, with k the faster index.
    """

    def __init__(self, *, branch: nn.Module, trunk: nn.Module) -> None:
        super().__init__()
        self.branch, self.trunk = branch, trunk

    def coefficients(self, u: Inputs, alpha: Params) -> Coefficients:
        return self.branch(u)


class DeepONetC(DeepONet):
    """`G[α][u](x)` = Σ_k b_k([α, u]) τ_k(x): a DeepONet whose branch reads α and then u."""

    def coefficients(self, u: Inputs, alpha: Params) -> Coefficients:
        return self.branch(torch.cat([alpha, u], dim=1))


class Net(DeepONet):
    """`G[u](x) = Σ_k σ(ω_k·x + ζ_k) Σ_i c_ki σ(ξ_ki·u + θ_ki)`, the shallow network of Chen and Chen (1995).

    k runs over `terms` (N) and i over `branch_terms` (M). It ignores α.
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
