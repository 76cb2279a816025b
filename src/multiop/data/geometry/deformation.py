"""Whether samples' meshes are one mesh that deforms, with its nodes in one order."""

import itertools

import numpy as np
from scipy.spatial import KDTree

from multiop.data.geometry.cells import Cells
from multiop.data.geometry.frame import frame_of

MOST_COMPONENTS = 3
# Only this many nodes of a large mesh are triangulated.
MOST_NODES = 5000
# Deforming turns no edge round, except a few short ones where the nodes jitter. This share is too many.
MOST_REVERSED = 0.05
# No jitter that keeps a mesh recognisable turns as many.
SHUFFLED = 0.2
# An edge that is both turned round and this many times as long leads to a node from elsewhere.
STRAY_STRETCH = 3.0
LEAST_CORRELATION = 0.5


def as_nodes(meshes: np.ndarray) -> np.ndarray:
    """Reshape a coordinate to (sample, node, component). Its last axis lists components only if it is short."""
    has_components = meshes.ndim > 2 and meshes.shape[-1] <= MOST_COMPONENTS + 1
    components = meshes.shape[-1] if has_components else 1
    return np.asarray(meshes, dtype=np.float64).reshape(len(meshes), -1, components)


def distance_from(meshes: np.ndarray, reference: np.ndarray) -> float:
    """Return how far nodes lie from their place in `reference`, as a share of its size, or NaN if any are missing."""
    meshes = as_nodes(meshes)
    nodes = as_nodes(reference[None])[0]
    if not np.ptp(meshes, axis=1).any():
        # A constant, such as the third coordinate of a flat mesh, fits every order of the nodes.
        return 0.0
    size = np.sqrt(nodes.var(axis=0).mean())
    return float(np.sqrt(np.square(meshes - nodes).mean()) / size) if size else np.inf


def reversed_shares(meshes: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return, for each (node, component) mesh, the share of the reference's edges that point the other way in it.

    It is 1 where any node has clearly taken another's place. Unlike a distance, this sees nodes that are numbered the
    other way across a thin channel, and is blind to a beam that bends by many times its thickness.
    """
    starts, ends = _edges(reference).T
    shares = np.zeros(len(meshes))
    if not len(starts):
        return shares
    before = reference[ends] - reference[starts]
    lengths = np.linalg.norm(before, axis=1)
    longest = STRAY_STRETCH * np.maximum(lengths, np.median(lengths))
    for number, mesh in enumerate(meshes):
        after = mesh[ends] - mesh[starts]
        is_reversed = (after * before).sum(axis=1) < 0
        has_strays = (is_reversed & (np.linalg.norm(after, axis=1) > longest)).any()
        shares[number] = 1.0 if has_strays else is_reversed.mean()
    return shares


def share_one_order(meshes: np.ndarray) -> bool:
    """Tell whether all samples of one coordinate variable, which has no missing values, number their nodes alike."""
    meshes = as_nodes(meshes)
    if len(meshes) < 2 or meshes.shape[2] > MOST_COMPONENTS:
        return True
    if meshes.shape[2] == 1:
        # It may be one component of a mesh, and then its neighbouring values are no neighbouring nodes.
        centred = meshes[..., 0] - meshes[..., 0].mean(axis=1, keepdims=True)
        typical = centred.mean(axis=0)
        norms = np.linalg.norm(centred, axis=1) * np.linalg.norm(typical)
        return bool((centred @ typical >= LEAST_CORRELATION * norms).all())
    # The mean of two orders is no mesh, so samples serve as references. Either may be the odd one.
    for reference, others in ((meshes[0], meshes[1:]), (meshes[-1], meshes[:-1])):
        shares = reversed_shares(others, reference)
        if shares.max() > min(SHUFFLED, MOST_REVERSED + 3 * shares.min()):
            return False
    return True


def _edges(nodes: np.ndarray) -> np.ndarray:
    """Return pairs of nodes that are neighbours, in every direction however stretched the cells are."""
    frame = frame_of(nodes, [nodes.shape[1]])
    places = frame(nodes)
    if not np.ptp(places):
        return np.zeros((0, 2), dtype=int)
    chosen = np.sort(np.random.default_rng(0).permutation(len(nodes))[:MOST_NODES])
    corners = chosen[Cells(places[chosen]).corners]
    pairs = [corners[:, pair] for pair in itertools.combinations(range(corners.shape[1]), 2)]
    if len(chosen) < len(nodes):
        # Those of a large mesh pass over its finest cells, which the nearest neighbours do not.
        pairs.append(KDTree(places).query(places[chosen], 2)[1])
    return np.unique(np.sort(np.vstack(pairs), axis=1), axis=0)
