"""One DeepONet for each of several operators, which may share their branch or their trunk."""

from collections.abc import Sequence

from torch import nn

from multiop.errors import MultiopError
from multiop.models.batch import Inputs, Outputs, Params
from multiop.models.published.modules.mno import near_identity
from multiop.models.published.modules.separable import Coordinates, contract


class MultiDeepONet(nn.Module):
    """`G_j[u](x) = Σ_kℓ T^j_kℓ b^j_k(u) τ^j_ℓ(x)`: several operators, with α the one-hot row of j.

    Sharing the branch, the trunk, both or neither gives the four cases of Weihs, Sun, Zhang and Schaeffer (2025),
    Remarks 3.9 and 3.11.

    Args:
        branches: A network of u for every operator, or one that all share.
        trunks: A network of a point's coordinates for every operator, or one that all share.
        shape: That of the learned `tensor` T: the operators, and the output counts of a branch and of a trunk.
    """

    def __init__(
        self, *, branches: Sequence[nn.Module], trunks: Sequence[nn.Module], shape: tuple[int, int, int]
    ) -> None:
        super().__init__()
        if {len(branches), len(trunks)} - {1, shape[0]}:
            raise MultiopError(
                f"{shape[0]} operators need 1 or {shape[0]} branches and trunks, but there are "
                f"{len(branches)} and {len(trunks)}."
            )
        self.branches, self.trunks = nn.ModuleList(branches), nn.ModuleList(trunks)
        self.tensor = nn.Parameter(near_identity(*shape))

    def forward(self, u: Inputs, alpha: Params, x: Coordinates) -> Outputs:
        """Return (sample, point), for `x` of (point, coordinate) or (sample, point, coordinate)."""
        operators = alpha.argmax(dim=1)
        shared_branch = self.branches[0](u) if len(self.branches) == 1 else None
        shared_basis = self.trunks[0](x) if len(self.trunks) == 1 and x.ndim == 2 else None
        outputs = u.new_zeros(len(u), x.shape[-2])
        for j in operators.unique().tolist():
            rows = operators == j
            branch = self.branches[j](u[rows]) if shared_branch is None else shared_branch[rows]
            trunk = self.trunks[j % len(self.trunks)]
            basis = trunk(x[rows] if x.ndim == 3 else x) if shared_basis is None else shared_basis
            outputs[rows] = contract(branch @ self.tensor[j], basis)
        return outputs
