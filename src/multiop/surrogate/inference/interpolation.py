"""Interpolation from a model's nodes in PyTorch, so that it has derivatives in the points."""

from collections.abc import Mapping

import torch
from torch import Tensor

from multiop.data.geometry import interpolation
from multiop.data.schema.axis import Axis
from multiop.data.schema.checks import LARGEST
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout, levels_of
from multiop.errors import MultiopError

Stencil = tuple[Tensor, Tensor]
"""For each query, it holds the numbers of some nodes and their weights."""


def interpolate_differentiably(
    layout: Layout, output: Variable, values: Tensor, at: Tensor, meshes: Mapping[str, Tensor]
) -> Tensor:
    """Interpolate (sample, *output.shape) to (sample, point, *channel), from each sample's mesh if it has one."""
    if layout.description.points_differ:
        raise MultiopError(
            "Each operator of this model has its own points, and only `predict` interpolates from them to others."
        )
    names = [coord.name for coord in layout.mesh_of(output) if coord.per_sample]
    if not names:
        return _from_shared_nodes(layout, output, values, at)
    samples = []
    for number, points in enumerate(at.expand(len(values), -1, -1)):
        sample_layout = layout.with_mesh({name: meshes[name][number].detach().cpu().numpy() for name in names})
        samples.append(_from_shared_nodes(sample_layout, output, values[number : number + 1], points))
    return torch.cat(samples)


def _from_shared_nodes(layout: Layout, output: Variable, values: Tensor, at: Tensor) -> Tensor:
    dims = layout.query_dims([output], at.shape[-1])
    mesh_dims = layout.mesh_dims(output)
    queries = at.flatten(0, -2)
    factors = [(_along_axis(layout.axis(dim), queries[:, i]), len(layout.axis(dim))) for i, dim in enumerate(dims)]
    if mesh_dims:
        factors.append(_on_mesh(layout, output, queries[:, len(dims) :]))
    # The stencil of a product grid is the product of the stencils of its factors.
    nodes = torch.zeros_like(queries[:, :1], dtype=torch.int64)
    weights = torch.ones_like(queries[:, :1])
    for (factor_nodes, factor_weights), length in factors:
        nodes = (length * nodes[:, :, None] + factor_nodes[:, None]).flatten(1)
        weights = (weights[:, :, None] * factor_weights[:, None]).flatten(1)

    axes = [output.dims.index(dim) + 1 for dim in (*dims, *mesh_dims)]
    by_node = values.movedim(axes, list(range(1, len(axes) + 1))).flatten(1, len(axes))
    nodes, weights = (part.reshape(*at.shape[:-1], -1) for part in (nodes, weights))
    near = by_node[torch.arange(len(values), device=values.device)[:, None, None], nodes]
    weights = weights.reshape(*weights.shape, *[1] * (by_node.ndim - 2))
    # A masked neighbour must spoil neither a query that sits on a node, nor the other queries' gradients.
    is_masked = (near.isnan() & (weights.abs() > interpolation.DUST)).any(dim=2)
    return (near.nan_to_num() * weights).sum(dim=2).masked_fill(is_masked, torch.nan)


def _along_axis(axis: Axis, queries: Tensor) -> Stencil:
    plain = queries.detach().cpu().numpy()
    within, neighbourhoods = interpolation.neighbourhoods(axis, plain)
    # Wrapping round keeps the slope, and holding a value beyond the end does not.
    slopes = queries.new_tensor((within == plain) | (axis.period is not None))
    moved = queries.new_tensor(within) + slopes * (queries - queries.detach())
    widest = max(near.shape[1] for _, near, _ in neighbourhoods)
    nodes = torch.zeros(len(plain), widest, dtype=torch.int64)
    weights = queries.new_zeros(len(plain), widest)
    for rows, near, places in neighbourhoods:
        nodes[rows, : near.shape[1]] = torch.from_numpy(near)
        lagrange = interpolation.lagrange_weights(queries.new_tensor(places), moved[rows])
        weights[rows, : near.shape[1]] = torch.stack(lagrange, dim=1)
    return nodes.to(queries.device), weights


def _on_mesh(layout: Layout, output: Variable, queries: Tensor) -> tuple[Stencil, int]:
    coords = [coord for coord in layout.mesh_of(output) for _ in range(layout.components(coord))]
    queries = torch.stack([levels_of(c, q) for c, q in zip(coords, queries.unbind(1), strict=True)], dim=1)
    if not (queries.abs() <= LARGEST).all():
        raise MultiopError("`at` has missing, infinite or enormous values, which lie on no mesh. Repair them.")
    mesh = layout.shared_mesh(output)
    stencils = mesh.stencils(queries.detach().cpu().numpy())
    # Barycentric weights are affine in the query.
    change = ((queries - queries.detach())[:, None] @ queries.new_tensor(mesh.slopes(stencils.corners)))[:, 0]
    corners = torch.from_numpy(stencils.corners).to(queries.device)
    return (corners, queries.new_tensor(stencils.weights) + change), len(mesh.nodes)
