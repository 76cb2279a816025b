"""The form that most published architectures share: coefficients times the functions of a trunk."""

from jaxtyping import Float
from torch import Tensor, nn

from multiop.errors import MultiopError
from multiop.models.batch import Inputs, Outputs, Params

Coordinates = Float[Tensor, "... point _coordinate"]
Coefficients = Float[Tensor, "sample _term"]
Basis = Float[Tensor, "... point _term"]


def contract(coefficients: Coefficients, basis: Basis) -> Outputs:
    """Return Σ_ik c_ik τ_k, with c flattened as (i, k). On shared points it is one matrix product."""
    count, terms = coefficients.shape[-1], basis.shape[-1]
    if count % terms:
        raise MultiopError(
            f"The branch gives {count} coefficients, but the trunk {terms} functions. "
            "The first must be a multiple of the second."
        )
    if count > terms:
        coefficients = coefficients.unflatten(1, (-1, terms)).sum(dim=1)
    return coefficients @ basis.T if basis.ndim == 2 else (basis @ coefficients[..., None]).squeeze(-1)


class Separable(nn.Module):
    """`G[α][u](x)` = Σ_k c_k(α, u) τ_k(x). The (sample, point, term) tensor is never formed on shared points."""

    trunk: nn.Module

    def coefficients(self, u: Inputs, alpha: Params) -> Coefficients:
        """Return the c_k of each sample. There may be a multiple of the trunk's count, as `contract` explains."""
        raise NotImplementedError

    def basis(self, x: Coordinates) -> Basis:
        """Return the τ_k at each point."""
        return self.trunk(x)

    def forward(self, u: Inputs, alpha: Params, x: Coordinates) -> Outputs:
        """Return (sample, point), for `x` of (point, coordinate) or (sample, point, coordinate)."""
        return contract(self.coefficients(u, alpha), self.basis(x))
