"""Any published architecture as an equal MNO: the re-indexing behind Corollary 4.1."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from multiop.errors import MultiopError, unknown
from multiop.models.published.low_rank import Mixed, fixed_linear
from multiop.models.published.modules.deeponet import DeepONet, DeepONetC
from multiop.models.published.modules.mionet import MIONet
from multiop.models.published.modules.mno import MNO, ExactMNO
from multiop.models.published.modules.monet import MONet
from multiop.models.published.modules.multi_deeponet import MultiDeepONet

FOLDS = ("trunk", "branch")


class Ones(nn.Module):
    """The constant factor 1, which stands for an argument that a model ignores."""

    def forward(self, values: Tensor) -> Tensor:
        return values.new_ones(*values.shape[:-1], 1)


class SideBySide(nn.ModuleList):
    """Runs several networks on the same values, and joins their outputs."""

    def forward(self, values: Tensor) -> Tensor:
        return torch.cat([network(values) for network in self], dim=-1)


class Multiplied(nn.Module):
    """Gives each network its own columns, of the given sizes, and multiplies their outputs."""

    def __init__(self, networks: Sequence[nn.Module], sizes: Sequence[int]) -> None:
        super().__init__()
        self.networks, self.sizes = nn.ModuleList(networks), list(sizes)

    def forward(self, values: Tensor) -> Tensor:
        pieces = zip(self.networks, values.split(self.sizes, dim=-1), strict=True)
        return functools.reduce(torch.mul, (network(piece) for network, piece in pieces))


def float64_copy(model: Any) -> nn.Module:
    """Return a float64 copy of a module in evaluation mode, so that a rewrite never changes its argument."""
    if not isinstance(model, nn.Module):
        raise MultiopError(
            f"This rewrite takes a module from multiop.models, but got a {type(model).__name__}. "
            "To prune a surrogate, use the command `multiop theory prune`."
        )
    return copy.deepcopy(model).double().eval()


def to_mno(model: nn.Module, *, fold: str = "trunk") -> MNO:
    """Rewrite a model as a float64 MNO with the same values.

    A MONet's pairs (i, k) and a MIONet's terms each become one p.

    Args:
        model: A Net, DeepONet, MIONet, MONet, MultiDeepONet or any form of the MNO. A MIONet's first branch must be
            that of α.
        fold: Whether a model's tensor T, if it has one, is fold_into into the `trunk` or the `branch`.
    """
    if fold not in FOLDS:
        raise unknown("fold", fold, FOLDS)
    model = float64_copy(model)
    if isinstance(model, Mixed):
        model.inner.trunk = nn.Sequential(model.trunk, fixed_linear(model.tensor.T))
        model = model.inner
    convert = next((convert for kind, convert in CONVERSIONS if isinstance(model, kind)), None)
    if convert is None or isinstance(model, DeepONetC):
        raise MultiopError(
            f"A {type(model).__name__} is no sum of products of α, u and x apart. Give a Net, DeepONet, MIONet, "
            "MONet, MultiDeepONet or any form of the MNO from multiop.models."
        )
    return convert(model, fold)


def _from_mionet(model: MIONet, _: str) -> MNO:
    first, *others = model.branches
    if not others:
        return MNO(parameter_network=Ones(), branch=first, trunk=model.trunk)
    return MNO(parameter_network=first, branch=Multiplied(others, model.sizes[1:]), trunk=model.trunk)


def _from_exact(model: ExactMNO, fold: str) -> MNO:
    branch, trunk, tensor = model.branch, model.trunk, model.tensor
    if fold == "trunk":
        trunk = nn.Sequential(trunk, fixed_linear(tensor.flatten(0, 1).T))
    else:
        branch = nn.Sequential(branch, fixed_linear(tensor.transpose(0, 1).flatten(1)))
    return MNO(parameter_network=model.parameter_network, branch=branch, trunk=trunk, shared_branch=fold == "trunk")


def _from_labelled(model: MultiDeepONet, fold: str) -> MNO:
    """Convert a model whose α is a one-hot label, so that its parameter network is the identity."""

    def fold_into(networks: nn.ModuleList, matrices: Tensor) -> SideBySide:
        return SideBySide(nn.Sequential(networks[j % len(networks)], fixed_linear(m)) for j, m in enumerate(matrices))

    if fold == "trunk":
        branch, trunk = SideBySide(model.branches), fold_into(model.trunks, model.tensor.mT)
    else:
        branch, trunk = fold_into(model.branches, model.tensor), SideBySide(model.trunks)
    is_shared = fold == "trunk" and len(model.branches) == 1
    return MNO(parameter_network=nn.Identity(), branch=branch, trunk=trunk, shared_branch=is_shared)


CONVERSIONS: list[tuple[type, Callable[[Any, str], MNO]]] = [
    (MNO, lambda model, _: model),
    (MONet, lambda model, _: MNO(parameter_network=model.parameter_network, branch=model.branch, trunk=model.trunk)),
    (DeepONet, lambda model, _: MNO(parameter_network=Ones(), branch=model.branch, trunk=model.trunk)),
    (MIONet, _from_mionet),
    (ExactMNO, _from_exact),
    (MultiDeepONet, _from_labelled),
]
