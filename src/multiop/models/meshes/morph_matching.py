"""Non-rigid registration: the smoothest displacement of space that lays one boundary on another."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from multiop.models.meshes.morph_outline import NORMAL_WEIGHT, Outline

SAMPLES = {2: 300, 3: 900}
# From coarse to fine: the weight of the normals in a match, the stiffness of the displacement, and the iterations.
STAGES = ((0.3, 3e-3, 2), (0.1, 1e-4, 2), (0.03, 1e-5, 4))
# An axis along which a box is thinner than this, as that of a shallow shell is, says nothing of the scale.
THIN_BOX = 0.02
# A match has failed if the root mean square gap is larger, or if more of the boundary has no sample near it.
LARGEST_GAP, MOST_UNCOVERED = 0.01, 0.03
COVERAGE_SAMPLES = 300


def box_map(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and the shift of each axis that take one box to another."""
    before, after = np.ptp(source, axis=0), np.ptp(target, axis=0)
    is_thick = (before > THIN_BOX * before.max()) & (after > THIN_BOX * after.max())
    scale = np.full(len(before), (after.max() or 1.0) / (before.max() or 1.0))
    scale[is_thick] = after[is_thick] / before[is_thick]
    return scale, target.mean(axis=0) - scale * source.mean(axis=0)


def pair_pieces(reference: Outline, target: Outline) -> list[tuple[int, int]]:
    """Pair pieces of one kind whose boxes are nearest."""
    boxes = (outline.boxes.reshape(len(outline.boxes), -1) for outline in (reference, target))
    costs = cdist(*boxes, "sqeuclidean") / reference.sizes.max() ** 2
    costs += 1e3 * (reference.kinds[:, None] != target.kinds).sum(axis=2)
    return list(zip(*linear_sum_assignment(costs), strict=True))


class Matcher:
    """Finds the sample of a target's paired piece that is nearest to each of a reference's, in position and normal."""

    def __init__(self, reference: Outline, target: Outline, pairs: list[tuple[int, int]], weight: float) -> None:
        self.reference, self.target = reference, target
        self.parts = []
        for own, other in pairs:
            for is_ridge in (False, True):
                rows = np.flatnonzero((reference.pieces == own) & (reference.is_ridge == is_ridge))
                among = np.flatnonzero((target.pieces == other) & (target.is_ridge == is_ridge))
                if len(rows) and len(among):
                    gain = weight * target.sizes[other]
                    features = np.c_[target.points[among], gain * target.normals[among]]
                    self.parts.append((rows, among, gain, KDTree(features, balanced_tree=False)))

    def planes(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a point and the normal of the plane that each sample should lie on. Unpaired samples may stay."""
        points, normals = positions.copy(), np.zeros_like(positions)
        for rows, among, gain, tree in self.parts:
            nearest = among[tree.query(np.c_[positions[rows], gain * self.reference.normals[rows]])[1]]
            points[rows], normals[rows] = self.target.points[nearest], self.target.normals[nearest]
        return points, normals


@dataclass(frozen=True)
class Match:
    """The morph of a reference onto one shape."""

    forces: np.ndarray
    """The weight of each sample's kernel in the displacement, as (sample, axis)."""
    scale: np.ndarray
    shift: np.ndarray
    is_close: bool

    def move(self, points: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        """Carry points of the reference to the shape, given their `Registration.kernel`."""
        return (points + (self.forces.T @ kernel).T) * self.scale + self.shift


class Registration:
    """Morphs one reference onto other shapes.

    The displacement is a Gaussian process that is told only how far each sample must move along its normal, so the
    samples slide along the boundary as smoothness asks. Its matrices depend on the reference alone, and are kept.
    """

    def __init__(self, samples: Outline) -> None:
        axes = samples.points.shape[1]
        # A sample without a normal is held along every axis.
        is_bare = ~samples.normals.any(axis=1)
        self.samples = samples.take(np.r_[np.flatnonzero(~is_bare), np.flatnonzero(is_bare).repeat(axes)])
        self.directions = np.r_[samples.normals[~is_bare], np.tile(np.eye(axes), (is_bare.sum(), 1))]
        self.size = float(np.ptp(samples.box, axis=0).max()) or 1.0

    def kernel(self, points: np.ndarray) -> np.ndarray:
        """Return the (sample, point) covariances of an affine map plus a Matérn process of order 3/2."""
        ours, theirs = ((given - self.samples.box.mean(axis=0)) / self.size for given in (self.samples.points, points))
        kernel = ours @ theirs.T
        for row, sample in zip(kernel, ours, strict=True):
            (distances,) = cdist(sample[None], theirs)
            row += (1 + distances) * np.exp(-distances)
        return kernel

    @cached_property
    def own_kernel(self) -> np.ndarray:
        return self.kernel(self.samples.points)

    @cached_property
    def _factors(self) -> list[tuple[np.ndarray, bool]]:
        gram = self.own_kernel * (self.directions @ self.directions.T)
        # The kernel's roughness goes as the cube of the length, so this makes every piece equally stiff.
        stiffness = (self.samples.sizes[self.samples.pieces] / self.size) ** 3
        return [cho_factor(gram + np.diag(stage[1] * stiffness + 1e-11), check_finite=False) for stage in STAGES]

    def plane_normals(self, normals: np.ndarray) -> np.ndarray:
        """Give each sample whose match has no normal its own direction instead."""
        return np.where(normals.any(axis=1, keepdims=True), normals, self.directions)

    def match(self, outline: Outline) -> Match:
        """Morph the reference onto a shape, starting from the boxes of their pieces."""
        samples, directions = self.samples, self.directions
        scale, shift = box_map(samples.box, outline.box)
        target = outline.mapped(1 / scale, -shift / scale)
        pairs = pair_pieces(samples, target)
        positions = samples.points.copy()
        for own, other in pairs:
            stretch, offset = box_map(samples.boxes[own], target.boxes[other])
            positions[samples.pieces == own] = positions[samples.pieces == own] * stretch + offset
        for (weight, _, iterations), factor in zip(STAGES, self._factors, strict=True):
            matcher = Matcher(samples, target, pairs, weight)
            for _ in range(iterations):
                points, normals = matcher.planes(positions)
                normals = self.plane_normals(normals)
                # The step along a sample's direction that reaches the plane, kept short where the two differ much.
                cosines = _dot(normals, directions)
                steps = _dot(points - positions, normals) * cosines / np.maximum(cosines**2, 0.5)
                wanted = _dot(positions - samples.points, directions) + steps
                forces = cho_solve(factor, wanted, check_finite=False)[:, None] * directions
                positions = samples.points + (forces.T @ self.own_kernel).T
        gaps = _dot(points - positions, normals) / samples.sizes[samples.pieces]
        is_close = outline.topology == samples.topology and np.sqrt(np.mean(gaps**2)) < LARGEST_GAP
        return Match(forces, scale, shift, bool(is_close and self._covers(positions, target, pairs)))

    def _covers(self, positions: np.ndarray, target: Outline, pairs: list[tuple[int, int]]) -> bool:
        """Say whether the morphed samples reach all of the target, and have not merely found a part of it to lie on."""
        some = target.take(np.arange(0, len(target.points), len(target.points) // COVERAGE_SAMPLES + 1))
        moved = replace(self.samples, points=positions)
        nearest, _ = Matcher(some, moved, [(other, own) for own, other in pairs], STAGES[-1][0]).planes(some.points)
        gaps = np.linalg.norm(nearest - some.points, axis=1) / some.sizes[some.pieces]
        return bool(np.mean(gaps > 3 * self._spacing) <= MOST_UNCOVERED)

    @cached_property
    def _spacing(self) -> float:
        """The distance from one sample to the next, as a share of their piece's size."""
        samples = self.samples
        features = np.c_[samples.points / samples.sizes[samples.pieces, None], NORMAL_WEIGHT * samples.normals]
        features = np.unique(np.c_[features, samples.pieces], axis=0)
        return float(np.median(KDTree(features).query(features, [2])[0]))


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("sa,sa->s", first, second)
