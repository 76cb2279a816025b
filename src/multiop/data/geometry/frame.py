"""The coordinates in which a mesh is triangulated, which depend on no variable's unit or zero."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from multiop.data.geometry.manifold import flat_share, is_curved_manifold
from multiop.data.geometry.rounding import last_place

# A component this small beside the others is the noise of the arithmetic that placed the nodes.
NOISE = 1e-12
# A mesh is flat if it is this thin beside its length, or beside the distance between its nodes.
FLAT_BESIDE_LENGTH = 1e-7
FLAT_BESIDE_SPACING = 0.02
# The shape of the cells is judged from a patch of nodes at the centre.
PATCH_NODES = 1000
FEWEST_PATCH_NODES = 30
STRETCHES = 2.0 ** np.arange(-10, 11)
LEAST_EVENNESS = -0.8
# The corners of a rectangle lie on one circle, so rounding would choose its diagonal. A slight shear does instead.
# It also keeps Qhull from taking quadratic time over many nodes on one sphere.
SHEAR = 1e-3


@dataclass(frozen=True)
class Frame:
    """An affine map from a mesh's coordinates to ones in which its cells are about as wide as they are long."""

    centre: np.ndarray
    metric: np.ndarray
    """(component, component): makes distances comparable in all directions. A constant component's row is zero."""
    basis: np.ndarray
    """(component, direction): spans the mesh. A flat one, such as a plate in 3-D, has fewer directions."""

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Map (point, component) positions to (point, direction) ones."""
        return (points - self.centre) @ self.metric @ self.basis

    def height(self, points: np.ndarray) -> np.ndarray:
        """Return each point's distance from the plane or line of a flat mesh that is tilted."""
        return np.linalg.norm((points - self.centre) @ self.metric - self(points) @ self.basis.T, axis=1)


def frame_of(nodes: np.ndarray, widths: Sequence[int]) -> Frame:
    """Fit a frame to (node, component) positions.

    `widths` counts the components of each coordinate variable. Those of one variable share a unit.
    """
    centre = nodes.mean(axis=0)
    centred = nodes - centre
    varies = _varying_components(nodes, widths)
    groups = _unit_groups(centred * varies, widths)
    groups = [group[varies[group]] for group in groups if varies[group].any()]
    gains = varies.astype(np.float64)
    if len(groups) > 1:
        for group in groups:
            gains[group] = 1 / np.sqrt(np.square(centred[:, group]).mean())
        gains *= _evening_stretches(centred * gains, groups)
    slants = np.triu(1 / np.sqrt(1 + np.arange(len(gains) ** 2).reshape(len(gains), -1)))
    metric = np.diag(gains) @ (np.eye(len(gains)) + SHEAR * slants * varies)
    return Frame(centre, metric, _spanning_basis(centred @ metric))


def _varying_components(nodes: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """Tell which components vary by more than rounding."""
    extents = np.ptp(nodes, axis=0)
    varies = extents > [2 * last_place(component) for component in nodes.T]
    owners = np.repeat(np.arange(len(widths)), widths)
    for number, extent in enumerate(extents):
        siblings = extents[owners == owners[number]]
        # One far larger component may just have another unit, but two are a plane that this one is normal to.
        is_normal = (NOISE * extents > extent).sum() >= 2 or (FLAT_BESIDE_LENGTH * siblings > extent).sum() >= 2
        if is_normal or NOISE * siblings.max() > extent:
            varies[number] = False
    return varies


def _unit_groups(centred: np.ndarray, widths: Sequence[int]) -> list[np.ndarray]:
    """Group the components that share a unit: a variable's, unless one spans a mere fraction of a cell in it."""
    groups = []
    for group in np.split(np.arange(centred.shape[1]), np.cumsum(widths)[:-1]):
        extents = np.ptp(centred[:, group], axis=0)
        thinnest = extents[extents > 0].min(initial=np.inf)
        is_mixed = thinnest < 0.01 * extents.max() and thinnest < 0.9 * _spacing(_distinct(centred[:, group]))
        if is_mixed:
            groups += np.split(group, len(group))
        else:
            groups.append(group)
    return groups


def _evening_stretches(standard: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """Find the factors that make the cells about as wide as they are long, where the nodes' pattern reveals any.

    So a long thin mesh keeps its shape though its coordinates are separate variables.
    """
    stretches = np.ones(standard.shape[1])
    standard = _distinct(standard)
    in_span = standard @ _spanning_basis(standard)
    if len(standard) < FEWEST_PATCH_NODES or is_curved_manifold(in_span):
        return stretches
    # A node that moves by rounding must not enter or leave the patch, so ties go by the nodes' order.
    patch = standard[np.argsort(np.abs(standard).max(axis=1).round(5), kind="stable")[:PATCH_NODES]]
    neighbours = 2 * in_span.shape[1]
    # Of two groups, stretching one is the same as shrinking the other.
    free_groups = groups[1:] if len(groups) == 2 else groups
    for group in free_groups:
        is_stretched = np.isin(np.arange(len(stretches)), group)
        trials = [stretches * np.where(is_stretched, factor, 1) for factor in STRETCHES]
        scores = np.round([_evenness(patch * trial, neighbours).mean() for trial in trials], 3)
        # Random nodes look alike under every stretch, apart from chance.
        if scores.max() > _evenness(patch * stretches, neighbours).mean() + 0.05 + 2 / np.sqrt(len(patch)):
            stretches = trials[scores.argmax()]
    # What suits a boundary layer would spoil the rest of its mesh.
    stretched = standard * stretches
    is_even = np.quantile(_evenness(stretched, neighbours), 0.08) > LEAST_EVENNESS
    if is_even and flat_share(stretched @ _spanning_basis(stretched)) < 0.2:
        return stretches
    return np.ones_like(stretches)


def _evenness(nodes: np.ndarray, neighbours: int) -> np.ndarray:
    """Score some of the nodes: zero if a node's neighbours all lie equally far, and negative otherwise."""
    probes = nodes[:: 1 + len(nodes) // (PATCH_NODES + 1)]
    distances, _ = KDTree(nodes).query(probes, [2, neighbours + 1])
    return np.log(distances[:, 0] / distances[:, 1])


def _spanning_basis(centred: np.ndarray) -> np.ndarray:
    """Return the (component, direction) principal axes, without those in which the nodes are flat."""
    _, extents, directions = np.linalg.svd(centred, full_matrices=False)
    basis = directions[extents >= FLAT_BESIDE_LENGTH * extents[0]].T
    # Rounding gives a tilted plate some thickness.
    while basis.shape[1] > 1 and extents[basis.shape[1] - 1] < 0.01 * extents[0]:
        if np.ptp(centred @ basis[:, -1]) > FLAT_BESIDE_SPACING * _spacing(_distinct(centred) @ basis[:, :-1]):
            break
        basis = basis[:, :-1]
    return basis


def _distinct(nodes: np.ndarray) -> np.ndarray:
    return np.unique(nodes, axis=0)


def _spacing(nodes: np.ndarray) -> float:
    """Return the median distance from a node to the next."""
    probes = nodes[:: 1 + len(nodes) // PATCH_NODES]
    distances, _ = KDTree(nodes).query(probes, [2])
    return float(np.median(distances))
