"""Sparse matrices that interpolate values from a grid or a mesh to other points."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from multiop.data.geometry.mesh import Stencils
from multiop.data.schema.axis import Axis

EVEN_STENCIL = 6
UNEVEN_STENCIL = 4
# Beyond the last point a high degree amplifies errors more than it gains.
OUTER_STENCIL = 3
# A weight this small is only rounding error.
DUST = 1e-12


def neighbourhoods(axis: Axis, queries: np.ndarray) -> tuple[np.ndarray, list[tuple[np.ndarray, ...]]]:
    """Find the nodes of an axis from which each query is interpolated.

    Queries wrap round a period. A bounded axis is extended by one step at each end, and held constant beyond that. The
    result is the queries so moved, and two groups: those between nodes and those beyond them. Each group has its
    queries' rows, and the (query, node) numbers and positions of their nodes.
    """
    queries = np.asarray(queries, dtype=np.float64)
    order = np.argsort(axis.points)
    nodes = axis.points[order]
    stencil = EVEN_STENCIL if axis.is_even else UNEVEN_STENCIL
    if axis.period is not None:
        distinct = nodes < nodes[0] + axis.period - 1e-2 * abs(axis.spacing)
        queries = nodes[0] + (queries - nodes[0]) % axis.period
        nodes = np.concatenate([nodes[distinct] + turn * axis.period for turn in (-1, 0, 1)])
        order = np.tile(order[distinct], 3)
    elif len(nodes) > 1:
        queries = queries.clip(2 * nodes[0] - nodes[1], 2 * nodes[-1] - nodes[-2])

    outside = (queries < nodes[0]) | (queries > nodes[-1])
    groups: list[tuple[np.ndarray, ...]] = []
    for chosen, count in ((~outside, stencil), (outside, OUTER_STENCIL)):
        near = _nodes_around(nodes, queries[chosen], min(count, len(nodes)))
        groups.append((np.flatnonzero(chosen), order[near], nodes[near]))
    return queries, groups


def along_axis(axis: Axis, queries: np.ndarray) -> sparse.csr_array:
    """Return the (query, point) weights that interpolate along one axis with local polynomials."""
    queries, groups = neighbourhoods(axis, queries)
    weights = np.concatenate([np.stack(lagrange_weights(at, queries[rows]), axis=1).ravel() for rows, _, at in groups])
    rows = np.concatenate([np.repeat(rows, near.shape[1]) for rows, near, _ in groups])
    cols = np.concatenate([near.ravel() for _, near, _ in groups])
    return _without_dust(sparse.csr_array((weights, (rows, cols)), shape=(len(queries), len(axis))))


def _nodes_around(nodes: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """Return the numbers of the `count` sorted nodes round each query."""
    firsts = (np.searchsorted(nodes, queries) - count // 2).clip(0, len(nodes) - count)
    return firsts[:, None] + np.arange(count)


def lagrange_weights(places: Any, queries: Any) -> list[Any]:
    """Return the Lagrange weights of the queries, for each column of the (query, node) `places`.

    The arguments may be arrays or tensors.
    """
    count = places.shape[1]
    # Arithmetic makes ones of the queries' own type, whether that is NumPy's or PyTorch's.
    ones = 1 + 0 * queries
    weights = []
    for i in range(count):
        factors = ((queries - places[:, j]) / (places[:, i] - places[:, j]) for j in range(count) if j != i)
        weights.append(math.prod(factors, start=ones))
    return weights


def on_mesh(stencils: Stencils, nodes: int) -> sparse.csr_array:
    """Return the (query, node) weights of the stencils, on a mesh with this number of nodes."""
    queries, corners = stencils.corners.shape
    cells = np.repeat(np.arange(queries), corners), stencils.corners.ravel()
    return _without_dust(sparse.csr_array((stencils.weights.ravel(), cells), shape=(queries, nodes)))


def row_products(factors: Sequence[sparse.csr_array]) -> sparse.csr_array:
    """Return the weights on a product grid, from each axis's weights for the same scattered queries."""
    product = factors[0]
    for factor in factors[1:]:
        left = product.tocoo()
        right = factor[left.row].tocoo()
        cols = left.col[right.row].astype(np.int64) * factor.shape[1] + right.col
        entries = left.data[right.row] * right.data, (left.row[right.row], cols)
        product = sparse.csr_array(entries, shape=(product.shape[0], product.shape[1] * factor.shape[1]))
    return product


def apply(weights: sparse.csr_array, values: np.ndarray, axis: int) -> np.ndarray:
    """Interpolate one axis of `values` to the queries."""
    moved = np.moveaxis(values, axis, 0)
    interpolated = weights @ moved.reshape(len(moved), -1)
    return np.moveaxis(interpolated.reshape(-1, *moved.shape[1:]), 0, axis)


def _without_dust(weights: sparse.csr_array) -> sparse.csr_array:
    # A query on a node must not inherit NaN from a masked neighbour.
    weights.data[np.abs(weights.data) < DUST] = 0
    weights.eliminate_zeros()
    return weights
