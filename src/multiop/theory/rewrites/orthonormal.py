"""A model with orthonormal trunk and branch functions (Lemma 4.2), and with a bounded norm (Theorem 3.5)."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from multiop.errors import MultiopError
from multiop.models.published.low_rank import fixed_linear
from multiop.models.published.modules.monet import MONet
from multiop.theory.checks import as_array
from multiop.theory.rewrites.clipping import clipping_network
from multiop.theory.rewrites.conversion import to_mno

RANK_FLOOR = 1e-10
MOST_WEIGHTS = 200_000_000


class Repeated(nn.Module):
    """Each branch function once for every trunk function, as a MONet pairs them."""

    def __init__(self, times: int) -> None:
        super().__init__()
        self.times = times

    def forward(self, values: Tensor) -> Tensor:
        return values.repeat_interleave(self.times, dim=-1)


class OrthonormalMONet(MONet):
    """Its L² norm over the sampled u and x, at α, is the Euclidean norm of `parameter_network(alpha)`."""

    shape: tuple[int, int]
    """Its numbers of branch functions and of trunk functions."""


def _rows(name: str, values: Any) -> Tensor:
    rows = torch.from_numpy(as_array(values))
    if rows.ndim != 2 or not len(rows) or not rows.isfinite().all():
        raise MultiopError(f"{name} must be rows of finite numbers, but has the shape {tuple(rows.shape)}.")
    return rows


@torch.no_grad()
def checked_rows(model: nn.Module, u: Any, alpha: Any, x: Any) -> tuple[Tensor, Tensor, Tensor]:
    """`alpha` may be None for a model that ignores it."""
    u, x = _rows("u", u), _rows("x", x)
    alpha = u[:, :0] if alpha is None else _rows("alpha", alpha)
    try:
        model(u[:1], alpha[:1], x[:1])
    except (RuntimeError, TypeError) as error:
        counts = f"{u.shape[1]}, {alpha.shape[1]} and {x.shape[1]}"
        raise MultiopError(f"The model does not take rows of u, alpha and x with {counts} columns: {error}") from error
    return u, alpha, x


def weighted(features: Tensor, weights: Any) -> Tensor:
    """Rows times the root of their weight, which by default is 1 over their number."""
    if weights is None:
        return features / len(features) ** 0.5
    weights = torch.from_numpy(as_array(weights))
    if weights.shape != (len(features),) or not (weights >= 0).all():
        raise MultiopError(f"There must be {len(features)} weights, none negative.")
    return features * weights.sqrt()[:, None]


def orthonormal_basis(features: Tensor) -> tuple[Tensor, Tensor]:
    """Matrices B and C for which features·B is orthonormal, and features·B·Cᵀ is the features again."""
    _, singular, right = torch.linalg.svd(features, full_matrices=False)
    if not singular[0] > 0:
        return right[:1].T * 0, right[:1].T * 0
    kept = singular > RANK_FLOOR * singular[0]
    return right[kept].T / singular[kept], right[kept].T * singular[kept]


@torch.no_grad()
def orthonormalise(model: nn.Module, u: Any, alpha: Any, x: Any, *, weights: Any = None) -> OrthonormalMONet:
    """A float64 MONet whose branch functions are orthonormal over the rows of `u`, and its trunk's over `x`.

    It equals `model` there for every α; `alpha` is one or more example rows. `weights` are those of a
    quadrature on `x`. Elsewhere the two agree only where the samples span all that the networks can give.
    """
    mno = to_mno(model).eval()
    u, alpha, x = checked_rows(mno, u, alpha, x)
    branch, trunk, heads = mno.branch(u), mno.trunk(x), mno.parameter_network(alpha).shape[1]
    if not (branch.any() and trunk.any()):
        raise MultiopError("The model is zero on all these samples and points, so it has no basis there.")
    to_branch, from_branch = orthonormal_basis(weighted(branch, None))
    to_trunk, from_trunk = orthonormal_basis(weighted(trunk, weights))
    shape = to_branch.shape[1], to_trunk.shape[1]
    if (size := heads * shape[0] * shape[1]) > MOST_WEIGHTS:
        raise MultiopError(f"The orthonormal form would have {size:,} weights, but the limit is {MOST_WEIGHTS:,}.")
    terms = torch.arange(branch.shape[1] * (heads if mno.shared_branch else 1)).reshape(heads, -1)
    mixing = torch.einsum("pks,pkr->psr", from_branch[terms % branch.shape[1]], from_trunk[terms % trunk.shape[1]])
    result = OrthonormalMONet(
        parameter_network=nn.Sequential(mno.parameter_network, fixed_linear(mixing.flatten(1))),
        branch=nn.Sequential(mno.branch, fixed_linear(to_branch), Repeated(shape[1])),
        trunk=nn.Sequential(mno.trunk, fixed_linear(to_trunk)),
    )
    result.shape = shape
    return result


def clip(model: OrthonormalMONet, radius: float) -> OrthonormalMONet:
    """A copy that is unchanged wherever its norm is within `radius`, and whose norm is at most twice that at any α."""
    if not isinstance(model, OrthonormalMONet):
        raise MultiopError("clip takes what orthonormalise gives, whose coefficients have the model's own norm.")
    clipped = copy.deepcopy(model)
    bound = clipping_network(model.shape[0] * model.shape[1], radius)
    clipped.parameter_network = nn.Sequential(clipped.parameter_network, bound)
    return clipped
