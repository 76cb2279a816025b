"""A shape's boundary as points with normals, in connected pieces whose topology is known."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from multiop.data.meshes import orientation
from multiop.data.meshes.shape import HOLES, Shape

MOST_POINTS = 20_000
# No point of a curve or of a surface is much further than this from a sample, as a share of its piece's size.
SPACINGS = {1: 0.002, 2: 0.03}
# Facets whose normals have a smaller product meet in a ridge, such as a trailing edge.
RIDGE_COSINE = -0.3
# How much a turn of the normal counts beside a step of a piece's size, when samples are spread evenly.
NORMAL_WEIGHT = 0.12
# The steps of a sequence that fills a square evenly (Roberts, 2018).
EVEN_STEPS = np.array([0.7548776662466927, 0.5698402909980532])


@dataclass(frozen=True)
class Outline:
    """Samples of a boundary. Those of a ridge or of an open rim have the direction in which it sticks out as normal."""

    points: np.ndarray
    normals: np.ndarray
    pieces: np.ndarray
    is_ridge: np.ndarray
    boxes: np.ndarray
    """The bounds of each piece, as (piece, low or high, axis)."""
    kinds: np.ndarray
    """For each piece, whether it is a hole, and its Euler characteristic."""

    @property
    def box(self) -> np.ndarray:
        return np.array([self.boxes[:, 0].min(axis=0), self.boxes[:, 1].max(axis=0)])

    @property
    def sizes(self) -> np.ndarray:
        """The longest side of each piece's box."""
        return _longest_sides(self.boxes)

    @property
    def topology(self) -> tuple[int, list[list[int]]]:
        """What two shapes must share for one to be morphed into the other."""
        return self.points.shape[1], sorted(self.kinds.tolist())

    def take(self, rows: np.ndarray) -> Self:
        """Keep some of the samples."""
        kept = {name: getattr(self, name)[rows] for name in ("points", "normals", "pieces", "is_ridge")}
        return replace(self, **kept)

    def mapped(self, scale: np.ndarray, shift: np.ndarray) -> Self:
        """Stretch each axis, and then shift it."""
        moved = {"points": self.points * scale + shift, "boxes": self.boxes * scale + shift}
        return replace(self, normals=_unit(self.normals / scale), **moved)

    def thinned(self, count: int) -> Self:
        """Keep samples that are far apart in position or in normal, so that small curved features get their share."""
        features = self.points / self.sizes[self.pieces, None], NORMAL_WEIGHT * self.normals
        columns = np.column_stack(features).T.astype(np.float32, order="C")
        parts = 2 * self.pieces + self.is_ridge
        gaps = np.full(len(parts), np.inf, dtype=np.float32)
        rows: list[int] = []
        while len(rows) < count and gaps[row := int(gaps.argmax())] > 0:
            rows.append(row)
            squares = np.square(columns - columns[:, row, None]).sum(axis=0)
            np.minimum(gaps, squares, out=gaps, where=parts == parts[row])
        return self.take(np.sort(rows))


def outline_of(shape: Shape) -> Outline:
    """Sample a shape's boundary. The result does not depend on how the mesh is numbered."""
    groups = shape.surface.values()
    corners = np.concatenate([facets.corners for facets in groups])
    normals = np.concatenate([facets.normals for facets in groups])
    is_hole = np.concatenate([np.full(len(facets.normals), name == HOLES) for name, facets in shape.surface.items()])
    points, numbers = orientation.weld(corners.reshape(-1, corners.shape[2]))
    numbers = np.sort(numbers.reshape(corners.shape[:2]), axis=1)
    if numbers.shape[1] == 1:
        pieces, box = np.zeros(len(points), dtype=np.int64), np.array([points.min(axis=0), points.max(axis=0)])
        return _capped(Outline(points, np.zeros_like(points), pieces, pieces > 0, box[None], np.zeros((1, 2), int)))

    piece_of_point = orientation.pieces_of_points(len(points), numbers)
    pieces, count = piece_of_point[numbers[:, 0]], piece_of_point.max() + 1
    boxes = np.stack([np.full((count, points.shape[1]), bound) for bound in (np.inf, -np.inf)], axis=1)
    np.minimum.at(boxes[:, 0], piece_of_point, points)
    np.maximum.at(boxes[:, 1], piece_of_point, points)
    sides, ridges, ridge_normals = _sides_and_ridges(points, numbers, normals)
    euler = np.bincount(piece_of_point) + (-1) ** (numbers.shape[1] - 1) * np.bincount(pieces)
    if numbers.shape[1] == 3:
        euler -= np.bincount(piece_of_point[sides[:, 0]])
    kinds = np.column_stack([np.bincount(pieces, is_hole) > 0, euler])

    sizes, ridge_pieces = _longest_sides(boxes), piece_of_point[ridges[:, 0]]
    on_facets, facets = _samples(points[numbers], sizes[pieces])
    on_ridges, of_ridges = _samples(points[ridges], sizes[ridge_pieces])
    outline = Outline(
        points=np.r_[on_facets, on_ridges],
        normals=np.r_[normals[facets], ridge_normals[of_ridges]],
        pieces=np.r_[pieces[facets], ridge_pieces[of_ridges]],
        is_ridge=np.arange(len(facets) + len(of_ridges)) >= len(facets),
        boxes=boxes,
        kinds=kinds,
    )
    return _capped(outline)


def _longest_sides(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(np.ptp(boxes, axis=1).max(axis=1), 1e-30)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)


def _capped(outline: Outline) -> Outline:
    if len(outline.points) <= MOST_POINTS:
        return outline
    # Samples of the small parts come first, so that none of those is lost.
    parts = 2 * outline.pieces + outline.is_ridge
    ranks = np.random.default_rng(0).random(len(parts)) * np.bincount(parts)[parts]
    return outline.take(np.sort(ranks.argpartition(MOST_POINTS)[:MOST_POINTS]))


def _sides_and_ridges(points: np.ndarray, numbers: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the facets' distinct sides, those that are rims or ridges, and the directions in which these stick out."""
    sides = orientation.sides(numbers).reshape(-1, numbers.shape[1] - 1)
    _, firsts, side_of, counts = np.unique(
        sides[:, 0] * len(points) + sides[:, -1], return_index=True, return_inverse=True, return_counts=True
    )
    sums = np.column_stack([np.bincount(side_of, np.tile(column, numbers.shape[1])) for column in normals.T])
    is_acute = (counts == 2) & (np.square(sums).sum(axis=1) < 2 + 2 * RIDGE_COSINE) & normals.any()
    is_ridge = (counts == 1) | is_acute
    rows = np.flatnonzero(is_ridge[side_of])
    outward = points[sides[rows, 0]] - points[numbers.T.ravel()[rows]]
    along = _unit(points[sides[rows, -1]] - points[sides[rows, 0]])
    directions = np.zeros_like(sums)
    np.add.at(directions, side_of[rows], _unit(outward - along * (outward * along).sum(axis=1, keepdims=True)))
    return sides[firsts], sides[firsts[is_ridge]], _unit(directions[is_ridge])


def _samples(corners: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre of each small simplex and several points of each large one, with the simplex of each."""
    dimension = corners.shape[1] - 1
    if dimension == 0:
        return corners[:, 0], np.arange(len(corners))
    edges = (corners[:, 1:] - corners[:, :1]) / (SPACINGS[dimension] * sizes[:, None, None])
    needed = np.linalg.norm(edges, axis=2).max(axis=1)
    if dimension == 2:
        needed = np.maximum(needed, np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1))
    counts = np.maximum(needed.astype(np.int64), 1)
    rows = np.repeat(np.arange(len(corners)), counts)
    steps = (np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows])[:, None]
    shares = (steps + 0.5) / counts[rows, None] if dimension == 1 else (1 / 3 + steps * EVEN_STEPS) % 1
    shares = np.where(shares.sum(axis=1, keepdims=True) > 1, 1 - shares, shares)
    return corners[rows, 0] + np.einsum("se,sea->sa", shares, corners[rows, 1:] - corners[rows, :1]), rows
