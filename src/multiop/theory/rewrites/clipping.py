"""A ReLU network that bounds a vector's norm: the constructive step of Theorem 3.5."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from multiop.errors import whole_number
from multiop.theory import checks

# Each level of the tree may lose a factor cos(π/16), and 1.5 / cos(π/16)¹⁴ is just below 2.
LARGEST_DIMENSION = 2**14
ANGLES = np.arange(5) * np.pi / 8


class SparseLinear(nn.Module):
    """A fixed linear layer that stores only the entries of its matrix that are not zero."""

    rows: Tensor
    columns: Tensor
    weights: Tensor
    bias: Tensor

    def __init__(self, matrix: sparse.sparray, bias: np.ndarray | None = None) -> None:
        super().__init__()
        entries = sparse.coo_array(matrix)
        self.register_buffer("rows", torch.tensor(entries.row, dtype=torch.int64))
        self.register_buffer("columns", torch.tensor(entries.col, dtype=torch.int64))
        self.register_buffer("weights", torch.tensor(entries.data, dtype=torch.float64))
        self.register_buffer("bias", torch.tensor(np.zeros(entries.shape[0]) if bias is None else bias))

    def forward(self, values: Tensor) -> Tensor:
        start = self.bias.expand(*values.shape[:-1], -1)
        return start.index_add(-1, self.rows, values[..., self.columns] * self.weights)


def clipping_network(dimension: int, radius: float) -> nn.Sequential:
    """Build float64 ReLU layers that are the identity for ‖z‖₂ ≤ radius, and never give a norm above twice that.

    Args:
        dimension: The length of z, which is at most 16,384.
        radius: The norm up to which z is left unchanged.
    """
    size = whole_number("dimension", dimension, 1, LARGEST_DIMENSION)
    radius = checks.positive_number("radius", radius)
    identity = sparse.eye_array(size, format="csr")
    layers = [SparseLinear(sparse.vstack([identity, -identity]))]
    # Every layer begins with relu(z) and relu(−z). `norms` are affine in the last layer.
    norms = sparse.hstack([identity, identity], format="csr")
    # Each round is one level of a tree, which joins the norms in pairs until one is left.
    while norms.shape[0] > 1:
        if norms.shape[0] % 2:
            norms = sparse.vstack([norms, sparse.csr_array((1, norms.shape[1]))], format="csr")
        # The projections rise and then fall with the angle, so their largest is the first plus every rise.
        rises = zip(np.diff(np.cos(ANGLES), prepend=0), np.diff(np.sin(ANGLES), prepend=0), strict=True)
        neurons = [cosine * norms[::2] + sine * norms[1::2] for cosine, sine in rises]
        layers.append(SparseLinear(sparse.vstack([sparse.eye_array(2 * size, norms.shape[1]), *neurons])))
        pairs = norms.shape[0] // 2
        norms = sparse.hstack([sparse.csr_array((pairs, 2 * size)), *[sparse.eye_array(pairs)] * 5], format="csr")
    # Each entry is then clamped to ± 2·relu(1.5·radius − norm).
    room = np.append(np.zeros(2 * size), 1.5 * radius)
    layers.append(SparseLinear(sparse.vstack([sparse.eye_array(2 * size, norms.shape[1]), -norms]), room))
    both = sparse.eye_array(2 * size, 2 * size + 1)
    limit = sparse.hstack([sparse.csr_array((2 * size, 2 * size)), np.full((2 * size, 1), 2.0)])
    layers.append(SparseLinear(sparse.vstack([both, both - limit])))
    clamped = SparseLinear(sparse.hstack([identity, -identity, -identity, identity]))
    return nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU())), clamped)
