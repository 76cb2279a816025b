"""The multiple neural operator of Weihs, Sun, Zhang and Schaeffer (2025), in its three forms."""

import torch
from torch import Tensor, nn

from multiop.errors import MultiopError
from multiop.models.batch import Inputs, Params
from multiop.models.published.modules.separable import Basis, Coefficients, Coordinates, Separable


class MNO(Separable):
    """`G[α][u](x)` = Σ_p l_p(α) Σ_k b_pk(u) τ_pk(x). Outputs are flattened with k the faster index.

    A trunk with only H outputs is shared by all p. With `shared_branch`, the branch has only H.

    Args:
        parameter_network: The network l of α, with P outputs.
        branch: The network b of u, with P·H outputs.
        trunk: The network τ of a point's coordinates, with P·H outputs.
        shared_branch: Whether every p uses the same H outputs of the branch.
    """

    def __init__(
        self, *, parameter_network: nn.Module, branch: nn.Module, trunk: nn.Module, shared_branch: bool = False
    ) -> None:
        super().__init__()
        self.parameter_network, self.branch, self.trunk = parameter_network, branch, trunk
        self.shared_branch = shared_branch

    def coefficients(self, u: Inputs, alpha: Params) -> Coefficients:
        weights, branch = self.parameter_network(alpha), self.branch(u)
        heads = 1 if self.shared_branch else weights.shape[1]
        if branch.shape[1] % heads:
            raise MultiopError(
                f"The branch gives {branch.shape[1]} values, but the parameter network {heads}. "
                "The first must be a multiple of the second."
            )
        return (weights[..., None] * branch.unflatten(1, (heads, -1))).flatten(1)


def near_identity(heads: int, branch_terms: int, terms: int) -> Tensor:
    """Return a start for T that passes each b_k to its own τ_k, and tells the p apart."""
    noise = (2 * torch.rand(heads, branch_terms, terms) - 1) / branch_terms**0.5
    return torch.eye(branch_terms, terms) + noise


class ExactMNO(Separable):
    """`G[α][u](x)` = Σ_pkℓ T_pkℓ l_p(α) b_k(u) τ_ℓ(x): every p shares the branch and the trunk.


    Args:
        parameter_network: The network l of α.
        branch: The network b of u.
        trunk: The network τ of a point's coordinates.
        shape: That of the learned `tensor` T, which is the output counts of the three networks.
    """

    def __init__(
        self, *, parameter_network: nn.Module, branch: nn.Module, trunk: nn.Module, shape: tuple[int, int, int]
    ) -> None:
        super().__init__()
        self.parameter_network, self.branch, self.trunk = parameter_network, branch, trunk
        self.tensor = nn.Parameter(near_identity(*shape))

    def products(self, u: Inputs, alpha: Params) -> Coefficients:
        """Return l_p(α) b_k(u), flattened with k the faster index."""
        return (self.parameter_network(alpha)[..., None] * self.branch(u)[:, None]).flatten(1)

    def coefficients(self, u: Inputs, alpha: Params) -> Coefficients:
        return self.products(u, alpha) @ self.tensor.flatten(0, 1)


class AlternativeMNO(ExactMNO):
    """`G[α][u](x)` = Σ_pk l_p(α) b_k(u) τ̂_pk(x), with τ̂_pk = Σ_ℓ T_pkℓ τ_ℓ: T folded into the trunk.

    It is the function of `ExactMNO`, and cheaper where a batch has fewer points than samples. It takes the
    same arguments.
    """

    def coefficients(self, u: Inputs, alpha: Params) -> Coefficients:
        return self.products(u, alpha)

    def basis(self, x: Coordinates) -> Basis:
        return self.trunk(x) @ self.tensor.flatten(0, 1).T
