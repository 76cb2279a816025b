"""The multiple operator network, with deep or shallow subnetworks."""

from typing import Self

from torch import nn

from multiop.models.batch import Inputs, Params
from multiop.models.published.modules.separable import Coefficients, Separable
from multiop.models.published.modules.subnetworks import neuron_sums, neurons


class MONet(Separable):
    """`G[α][u](x)` = Σ_k τ_k(x) Σ_i b_ik(u) L_ik(α), of Weihs, Sun, Zhang and Schaeffer (2025).

    The parameter network L and the branch b give one value for each pair, with k the faster index. α is a
    function's values at its sensors, or a plain vector (the paper's MONet_vect).

    Args:
        parameter_network: The network L of α.
        branch: The network b of u.
        trunk: The network τ of a point's coordinates.
    """

    def __init__(self, *, parameter_network: nn.Module, branch: nn.Module, trunk: nn.Module) -> None:
        super().__init__()
        self.parameter_network, self.branch, self.trunk = parameter_network, branch, trunk

    @classmethod
    def shallow(
        cls,
        sensors: int,
        parameters: int,
        coordinates: int,
        *,
        heads: int = 4,
        branch_terms: int = 16,
        terms: int = 16,
        activation: str | nn.Module = "relu",
    ) -> Self:
        """Make the form in which τ_k and b_ik are single neurons, and L_ik = Σ_j c_ikj σ(φ_ikj·α + ρ_ikj).

        Args:
            sensors: The number of values in u.
            parameters: The number of values in α.
            coordinates: The number of coordinates of a point.
            heads: The number of values of j.
            branch_terms: The number of values of i.
            terms: The number of values of k.
            activation: A module, or one of "relu", "gelu", "silu", "tanh", "sigmoid" and "cos".
        """
        return cls(
            parameter_network=neuron_sums(parameters, branch_terms * terms, heads, activation),
            branch=neurons(sensors, branch_terms * terms, activation),
            trunk=neurons(coordinates, terms, activation),
        )

    def coefficients(self, u: Inputs, alpha: Params) -> Coefficients:
        return self.branch(u) * self.parameter_network(alpha)
