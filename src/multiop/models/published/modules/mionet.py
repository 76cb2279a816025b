"""The multiple-input operator network, whose branches multiply."""

import functools
from collections.abc import Sequence

import torch
from torch import nn

from multiop.errors import MultiopError
from multiop.models.batch import Inputs, Params
from multiop.models.published.modules.separable import Coefficients, Separable


class MIONet(Separable):
    """`G[α][u](x)` = Σ_k l_k(α) b_k(u) τ_k(x) (Jin, Meng and Lu, 2022), with any number of factors.

    The columns of α and then u are cut into pieces of `sizes`, one for each of the `branches`.

    Args:
        branches: The networks of the pieces, each with as many outputs as the trunk.
        sizes: The number of columns in each piece.
        trunk: The network τ of a point's coordinates.
    """

    def __init__(self, *, branches: Sequence[nn.Module], sizes: Sequence[int], trunk: nn.Module) -> None:
        super().__init__()
        if not branches or len(branches) != len(sizes):
            raise MultiopError(f"MIONet needs a size for each branch, but has {len(sizes)} for {len(branches)}.")
        self.branches, self.sizes, self.trunk = nn.ModuleList(branches), list(sizes), trunk

    def coefficients(self, u: Inputs, alpha: Params) -> Coefficients:
        pieces = torch.cat([alpha, u], dim=1).split(self.sizes, dim=1)
        return functools.reduce(torch.mul, (b(piece) for b, piece in zip(self.branches, pieces, strict=True)))
