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
    """Repeats each branch function once for every trunk function, as a MONet pairs them."""

    def __init__(self, times: int) -> None:
        super().__init__()
        self.times = times

    def forward(self, values: Tensor) -> Tensor:
        return values.repeat_interleave(self.times, dim=-1)


class OrthonormalMONet(MONet):
    """A MONet whose L² norm over the sampled u and x, at α, is the Euclidean norm of `parameter_network(alpha)`."""

    shape: tuple[int, int]
    """Its numbers of branch functions and of trunk functions."""


def _rows(name: str, values: Any) -> Tensor:
    rows = torch.from_numpy(as_array(values))
    if rows.ndim != 2 or not len(rows) or not rows.isfinite().all():
        raise MultiopError(f"{name} must be rows of finite numbers, but has the shape {tuple(rows.shape)}.")
    return rows


@torch.no_grad()
def check_rows(model: nn.Module, u: Any, alpha: Any, x: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Return the rows as float64 tensors, after trying the model on them. `alpha` may be None if it is ignored."""
    u, x = _rows("u", u), _rows("x", x)
    alpha = u[:, :0] if alpha is None else _rows("alpha", alpha)
    try:
        model(u[:1], alpha[:1], x[:1])
    except (RuntimeError, TypeError) as error:
        counts = f"{u.shape[1]}, {alpha.shape[1]} and {x.shape[1]}"
        raise MultiopError(f"The model does not take rows of u, alpha and x with {counts} columns: {error}") from error
    return u, alpha, x


def apply_weights(features: Tensor, weights: Any) -> Tensor:
    """Multiply each row by the root of its quadrature weight, which by default is 1 over their number."""
    if weights is None:
        return features / len(features) ** 0.5
    weights = torch.from_numpy(as_array(weights))
    if weights.shape != (len(features),) or not (weights >= 0).all():
        raise MultiopError(f"There must be {len(features)} weights, none negative.")
    return features * weights.sqrt()[:, None]


def orthonormal_basis(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return matrices B and C for which features·B is orthonormal, and features·B·Cᵀ is the features again."""
    _, singular, right = torch.linalg.svd(features, full_matrices=False)
    if not singular[0] > 0:
        return torch.zeros_like(right[:1].T), torch.zeros_like(right[:1].T)
    kept = singular > RANK_FLOOR * singular[0]
    return right[kept].T / singular[kept], right[kept].T * singular[kept]


@torch.no_grad()
def orthonormalise(model: nn.Module, u: Any, alpha: Any, x: Any, *, weights: Any = None) -> OrthonormalMONet:
    """Rewrite a model as a float64 MONet whose branch functions and trunk functions are each orthonormal.

    It equals `model` at the given `u` and `x`, for every α. Elsewhere the two agree only where those samples span all
    that the networks can give.

    Args:
        model: Any module that `to_mno` takes.
        u: Rows of inputs, over which the branch functions are orthonormal.
        alpha: One or more example rows of parameters, or None for a model that ignores them.
        x: Rows of coordinates, over which the trunk functions are orthonormal.
        weights: The weight of each row of `x` in a quadrature. By default they are equal.
    """
    mno = to_mno(model).eval()
    u, alpha, x = check_rows(mno, u, alpha, x)
    branch, trunk = mno.branch(u), mno.trunk(x)
    heads = mno.parameter_network(alpha).shape[1]
    if not (branch.any() and trunk.any()):
        raise MultiopError("The model is zero on all these samples and points, so it has no basis there.")
    to_branch, from_branch = orthonormal_basis(apply_weights(branch, None))
    to_trunk, from_trunk = orthonormal_basis(apply_weights(trunk, weights))
    shape = to_branch.shape[1], to_trunk.shape[1]
    size = heads * shape[0] * shape[1]
    if size > MOST_WEIGHTS:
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
    """Return a copy of a model whose norm is bounded at every α.

    Args:
        model: The result of `orthonormalise`.
        radius: The copy is unchanged wherever the model's norm is within this, and its norm is never above twice this.
    """
    if not isinstance(model, OrthonormalMONet):
        raise MultiopError("clip takes what orthonormalise gives, whose coefficients have the model's own norm.")
    clipped = copy.deepcopy(model)
    bound = clipping_network(model.shape[0] * model.shape[1], radius)
    clipped.parameter_network = nn.Sequential(clipped.parameter_network, bound)
    return clipped
