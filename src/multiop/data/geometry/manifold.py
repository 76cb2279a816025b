"""Nodes that lie on a curve or a curved surface, such as an airfoil, and fill no region."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

# The number of nodes in a neighbourhood, and the number of neighbourhoods that stand for a large mesh.
NEIGHBOURS = 12
MOST_PROBES = 1000
# A neighbourhood is flat in a direction in which it spreads less than this share of its widest.
FLAT = 0.25
# Corners and sharp edges cut a manifold into a few smooth pieces.
MOST_PIECES = 8


def is_curved_manifold(nodes: np.ndarray) -> bool:
    """Tell whether nodes lie on a curve or a curved surface. They must be distinct, and span their space."""
    count, dimensions = nodes.shape
    if dimensions < 2 or count < NEIGHBOURS or flat_share(nodes) < 0.6:
        return False
    # A boundary layer or a stretched grid is locally flat too, but it falls into many rows, or parallel ones.
    size = _patch_size(nodes, NEIGHBOURS)
    neighbours = KDTree(nodes).query(nodes, size)[1]
    is_flat = _is_flat(nodes[neighbours])
    links = sparse.csr_array((np.ones(neighbours.size), (np.repeat(np.arange(count), size), neighbours.ravel())))
    _, numbers = connected_components(links[is_flat][:, is_flat], directed=False)
    hangs_together = np.sort(np.bincount(numbers))[-MOST_PIECES:].sum() > 0.75 * len(numbers)
    return bool(hangs_together) and not _are_parallel(nodes[neighbours[is_flat][:: 1 + count // MOST_PROBES]])


def _are_parallel(patches: np.ndarray) -> bool:
    """Tell whether most of the (node, component) patches are normal to one direction."""
    patches = patches - patches.mean(axis=1, keepdims=True)
    patches /= np.linalg.norm(patches, axis=(1, 2), keepdims=True)
    fitted = patches
    for _ in range(3):
        normal = np.linalg.svd(np.vstack(list(fitted)), full_matrices=False)[2][-1]
        slopes = np.linalg.norm(patches @ normal, axis=1)
        fitted = patches[slopes <= np.quantile(slopes, 0.7)]
    return bool(np.quantile(slopes, 0.7) < 1e-3)


def flat_share(nodes: np.ndarray) -> float:
    """Return the share of the nodes whose neighbours do not surround them in every direction."""
    probes = nodes[:: 1 + len(nodes) // MOST_PROBES]
    _, neighbours = KDTree(nodes).query(probes, _patch_size(nodes, NEIGHBOURS))
    return float(_is_flat(nodes[neighbours]).mean())


def _patch_size(nodes: np.ndarray, most: int) -> int:
    return min(most, max(nodes.shape[1] + 1, len(nodes) // 6))


def _is_flat(patches: np.ndarray) -> np.ndarray:
    spreads, _ = _principal_axes(patches)
    return spreads[:, -1] < FLAT * spreads[:, 0]


def off_manifold(tree: KDTree, points: np.ndarray) -> np.ndarray:
    """Tell which points lie beyond the neighbourhood of their nearest node, or off the line or plane that fits it."""
    nodes = tree.data
    is_surface = tree.m > 2 and _is_surface(tree)
    distances, nearest = tree.query(points)
    size = _patch_size(nodes, NEIGHBOURS if is_surface else NEIGHBOURS // 2)
    radii, neighbours = tree.query(nodes[nearest], min(2 * NEIGHBOURS, 3 * size, len(nodes)))
    patches = nodes[neighbours[:, :size]]
    spreads, directions = _principal_axes(patches)
    # Along a line of a surface's nodes, only the direction towards the next line is unknown.
    is_normal = spreads < FLAT * spreads[:, :1]
    if is_surface:
        is_normal &= ~is_normal[:, 1:2]
    normals = directions * is_normal[..., None]
    centres = patches.mean(axis=1, keepdims=True)
    heights = np.linalg.norm(np.einsum("qnc,qc->qn", normals, points - centres[:, 0]), axis=1)
    bends = np.linalg.norm(np.einsum("qnc,qkc->qkn", normals, patches - centres), axis=2).max(axis=1)
    # A surface leaves its tangent plane with the square of the distance.
    reach = radii[:, size - 1]
    allowed = 0.2 * np.maximum(reach, distances) + 2 * bends * np.maximum(1, distances / reach) ** 2
    return (distances > radii[:, -1]) | (heights > allowed)


def _is_surface(tree: KDTree) -> bool:
    """Tell a surface from a curve, by whether enough neighbourhoods spread in a second direction."""
    probes = tree.data[:: 1 + tree.n // MOST_PROBES]
    _, neighbours = tree.query(probes, NEIGHBOURS)
    spreads, _ = _principal_axes(tree.data[neighbours])
    return bool((spreads[:, 1] > FLAT * spreads[:, 0]).mean() > 0.2)


def _principal_axes(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the spreads of each (node, component) patch, widest first, and their directions."""
    _, spreads, directions = np.linalg.svd(patches - patches.mean(axis=1, keepdims=True), full_matrices=False)
    return spreads, directions
