"""The one design that all others are morphed from, and where its points go on another shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from multiop.data.meshes.shape import Shape
from multiop.models.meshes.morph_matching import SAMPLES, STAGES, Matcher, Registration, box_map, pair_pieces
from multiop.models.meshes.morph_outline import Outline, outline_of
from multiop.models.meshes.morph_transfer import transfer_matrix

NEIGHBOURS = 4
# Points are numbered alike if no neighbours part by more than a factor, and all stay near their place in the box.
MOST_STRETCH, MOST_DRIFT = 8.0, 0.2
SHAPE_FIT_STEPS = 8


def boundary_samples(outline: Outline) -> Outline:
    """Return the samples of a boundary that a reference keeps. A curve in space needs no more than one in a plane."""
    has_faces = outline.normals.any(axis=1).mean() > 0.5
    return outline.thinned(SAMPLES[outline.points.shape[1] if has_faces else 2])


@dataclass(frozen=True)
class Sites:
    """Some of the reference's points or cells."""

    points: np.ndarray
    rows: np.ndarray
    """Which they are among all."""
    total: np.ndarray

    @classmethod
    def among(cls, points: np.ndarray, most: int) -> Self:
        """Keep all points in their order, or else a random part that does not depend on that order."""
        rows = np.arange(len(points))
        if len(points) > most:
            rows = np.lexsort(points.T)[np.sort(np.random.default_rng(0).choice(len(points), most, replace=False))]
        return cls(points[rows], rows, np.array(len(points)))

    @cached_property
    def _neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        distances, rows = KDTree(self.points).query(self.points, np.arange(1, min(NEIGHBOURS + 1, len(self.rows)) + 1))
        return distances[:, -1], rows

    def are_numbered_like(self, points: np.ndarray) -> bool:
        """Say whether other points are these after a smooth deformation, in the same order."""
        if points.shape != (self.total, self.points.shape[1]):
            return False
        moved = points[self.rows]
        scale, shift = box_map(*(np.array([given.min(axis=0), given.max(axis=0)]) for given in (moved, self.points)))
        moved = moved * scale + shift
        reach, neighbours = self._neighbours
        spans = np.linalg.norm(moved[neighbours] - moved[:, None], axis=2).max(axis=1)
        extents = np.ptp(self.points, axis=0)
        drifts = (moved - self.points) / (np.maximum(extents, 0.1 * extents.max()) + 1e-30)
        return bool((spans <= MOST_STRETCH * reach).all() and np.sqrt(np.mean(drifts**2)) <= MOST_DRIFT)

    def snap(self, estimate: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Replace an estimate of where the sites went by the nearest points, if those are the same mesh renumbered."""
        if len(points) != self.total:
            return estimate
        distances, nearest = KDTree(points).query(estimate)
        is_one_to_one = len(np.unique(nearest)) == len(np.unique(self.points, axis=0))
        return points[nearest] if is_one_to_one and np.median(distances / self._neighbours[0]) < 0.1 else estimate


@dataclass(frozen=True)
class Morph:
    """Where the reference goes on one shape."""

    landmarks: np.ndarray
    sites: list[np.ndarray]
    is_by_number: bool
    """Whether the sites are the shape's own places of the same numbers."""
    is_close: bool


@dataclass(frozen=True)
class ShapeModes:
    """The principal components of the landmarks' positions. A shape's code is its coefficients."""

    mean: np.ndarray
    modes: np.ndarray
    """They are orthonormal, as (mode, landmark, axis)."""
    spreads: np.ndarray

    def code(self, landmarks: np.ndarray) -> np.ndarray:
        """Return the coefficients in units of their spreads."""
        return np.tensordot(self.modes, landmarks - self.mean, 2) / self.spreads


@dataclass(frozen=True)
class Reference:
    """A design's boundary, the sites at which its fields are held, and the landmarks whose positions describe a shape.

    Where the runs share one connectivity, the landmarks are `nodes`. Otherwise they are the samples of the boundary.
    """

    samples: Outline
    sites: list[Sites]
    nodes: Sites | None

    @cached_property
    def _registration(self) -> Registration:
        return Registration(self.samples)

    @cached_property
    def _kernels(self) -> list[np.ndarray]:
        return [self._registration.kernel(sites.points) for sites in ([self.nodes] if self.nodes else self.sites)]

    @cached_property
    def _transfers(self) -> list[csr_array]:
        """The weights that carry a displacement from the nodes to the boundary's samples, and then to the sites."""
        assert self.nodes
        targets = [self._registration.samples.points, *(sites.points for sites in self.sites)]
        return [transfer_matrix(self.nodes.points, points) for points in targets]

    def is_numbered_like(self, shape: Shape, places: Sequence[np.ndarray]) -> bool:
        """Say whether a mesh has the connectivity that the runs share."""
        if self.nodes is None or not self.nodes.are_numbered_like(shape.points):
            return False
        return all(sites.are_numbered_like(points) for sites, points in zip(self.sites, places, strict=True))

    def morph(self, shape: Shape, places: Sequence[np.ndarray], known: ShapeModes | None = None) -> Morph:
        """Morph the reference onto a shape. `known` makes a new mesh deform as runs of one connectivity did."""
        if self.nodes and self.is_numbered_like(shape, places):
            moved = [points[sites.rows] for sites, points in zip(self.sites, places, strict=True)]
            return Morph(shape.points[self.nodes.rows], moved, is_by_number=True, is_close=True)
        outline, registration = outline_of(shape), self._registration
        match = registration.match(outline)
        on_boundary = match.move(registration.samples.points, registration.own_kernel)
        if self.nodes is None:
            moved = [match.move(sites.points, kernel) for sites, kernel in zip(self.sites, self._kernels, strict=True)]
            return Morph(on_boundary, moved, is_by_number=False, is_close=match.is_close)
        if known is None:
            nodes = match.move(self.nodes.points, self._kernels[0])
        else:
            nodes = self.nodes.snap(self._fit_modes(known, outline, on_boundary), shape.points)
        moved = [
            sites.snap(sites.points + transfer @ (nodes - self.nodes.points), points)
            for sites, transfer, points in zip(self.sites, self._transfers[1:], places, strict=True)
        ]
        return Morph(nodes, moved, is_by_number=False, is_close=match.is_close)

    def _fit_modes(self, known: ShapeModes, outline: Outline, positions: np.ndarray) -> np.ndarray:
        """Return the nodes of the likeliest combination of known modes whose boundary lies on the outline."""
        assert self.nodes
        if not len(known.modes):
            return known.mean
        samples, transfer = self._registration.samples, self._transfers[0]
        mean = samples.points + transfer @ (known.mean - self.nodes.points)
        modes = np.stack([transfer @ mode for mode in known.modes], axis=2) * known.spreads
        pairs = pair_pieces(samples, outline.mapped(*box_map(outline.box, samples.box)))
        matcher = Matcher(samples, outline, pairs, STAGES[-1][0])
        code = np.zeros(len(known.modes))
        for _ in range(SHAPE_FIT_STEPS):
            points, normals = matcher.planes(positions)
            normals = self._registration.plane_normals(normals)
            slopes, gaps = np.einsum("sa,sam->sm", normals, modes), ((points - mean) * normals).sum(axis=1)
            noise = np.mean((gaps - slopes @ code) ** 2) + (1e-7 * outline.sizes.max()) ** 2
            code = np.linalg.solve(slopes.T @ slopes + noise * np.eye(len(code)), slopes.T @ gaps)
            positions = mean + modes @ code
        return known.mean + np.tensordot(code * known.spreads, known.modes, 1)
