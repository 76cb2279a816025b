"""A study to try meshes on: plates with holes under tension, meshed and solved with SciPy alone.

A unit plate is in plane stress, with a Young's modulus of 1. Its left edge is held in x and its bottom edge in y, and
its right edge is pulled by a unit traction. It has one to three holes of random shape, and no parameters.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array, csc_array
from scipy.sparse.linalg import splu
from scipy.spatial import Delaunay, KDTree

from multiop.atomic import replacing
from multiop.data.meshes.files.library import require_pyvista
from multiop.errors import MultiopError

POISSON = 0.3
ELASTICITY = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
# Cells grow with the distance from a hole at this rate, up to the largest size.
LARGEST_CELL, GROWTH = 0.04, 0.25
POINTS_PER_HOLE = 48
SMOOTHING_STEPS = 3


@dataclass(frozen=True)
class Hole:
    """A circle whose radius ripples twice and three times in a turn. The ripples are complex amplitudes."""

    centre: complex
    radius: float
    ripples: tuple[complex, complex] = (0, 0)

    def radii(self, angles: np.ndarray) -> np.ndarray:
        waves = self.ripples[0] * np.exp(2j * angles) + self.ripples[1] * np.exp(3j * angles)
        return self.radius * (1 + waves.real)

    def rim(self) -> np.ndarray:
        angles = np.linspace(0, 2 * np.pi, POINTS_PER_HOLE, endpoint=False)
        return self.centre + self.radii(angles) * np.exp(1j * angles)

    def clearance(self, points: np.ndarray) -> np.ndarray:
        """Return how far points are from the rim along its radii, which is negative within the hole."""
        return np.abs(points - self.centre) - self.radii(np.angle(points - self.centre))


def random_holes(rng: np.random.Generator) -> list[Hole]:
    """Draw one to three holes that keep clear of each other and of the plate's edges."""
    count = rng.integers(1, 4)
    holes: list[Hole] = []
    while len(holes) < count:
        centre, radius = complex(*rng.uniform(0.24, 0.76, 2)), rng.uniform(0.06, 0.11)
        twice, thrice = rng.uniform(0, [0.22, 0.08]) * np.exp(2j * np.pi * rng.random(2))
        if any(abs(centre - hole.centre) < 1.3 * (radius + hole.radius) + 0.06 for hole in holes):
            # Starting again, because two holes can leave no room for a third.
            holes = []
        holes.append(Hole(centre, radius, (twice, thrice)))
    return holes


def mesh_plate(holes: Sequence[Hole]) -> tuple[np.ndarray, np.ndarray]:
    """Return the points and the anticlockwise triangles of a plate, graded towards its holes."""
    side = np.linspace(0, 1, round(1 / LARGEST_CELL), endpoint=False)
    fixed = np.concatenate([side, 1 + 1j * side, 1 - side + 1j, 1j - 1j * side, *(hole.rim() for hole in holes)])
    layers = [_ring(hole, number) for number in range(1, 9) for hole in holes]
    steps = np.arange(2 * len(side))
    lattice = LARGEST_CELL * (steps + steps[:, None] % 2 / 2 + 1j * 0.75**0.5 * steps[:, None]).ravel()
    points = fixed
    for candidates, spacing in [*layers, (lattice, LARGEST_CELL)]:
        is_free = KDTree(_xy(points)).query(_xy(candidates))[0] > 0.65 * spacing
        is_free &= np.abs(_xy(candidates) - 0.5).max(axis=1) < 0.5 - LARGEST_CELL / 2
        points = np.r_[points, candidates[is_free & _are_solid(candidates, holes) & (spacing <= LARGEST_CELL)]]

    def triangulate() -> np.ndarray:
        triangles = Delaunay(_xy(points)).simplices
        return triangles[_are_solid(points[triangles].mean(axis=1), holes)]

    for _ in range(SMOOTHING_STEPS):
        triangles = triangulate()
        sums = np.zeros_like(points)
        np.add.at(sums, triangles, points[triangles].mean(axis=1, keepdims=True))
        points[len(fixed) :] = (sums / np.bincount(triangles.ravel()))[len(fixed) :]
    return _xy(points), triangulate()


def _xy(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points.real, points.imag])


def _are_solid(points: np.ndarray, holes: Sequence[Hole]) -> np.ndarray:
    return np.min([np.ones(len(points)), *(hole.clearance(points) for hole in holes)], axis=0) > 0


def _ring(hole: Hole, number: int) -> tuple[np.ndarray, float]:
    """Return the points of one of the ever coarser rings round a hole, and their spacing."""
    finest = 2 * np.pi * hole.radius / POINTS_PER_HOLE
    offset = 0.8 * finest * ((1 + GROWTH) ** number - 1) / GROWTH
    spacing = finest + GROWTH * offset
    count = round(2 * np.pi * (hole.radius + offset) / spacing)
    angles = 2 * np.pi * (np.arange(count) + number / 2) / count
    return hole.centre + (hole.radii(angles) + offset) * np.exp(1j * angles), spacing


def _assemble(blocks: np.ndarray, numbers: np.ndarray) -> csc_array:
    rows, columns = np.broadcast_arrays(numbers[:, :, None], numbers[:, None])
    return coo_array((blocks.ravel(), (rows.ravel(), columns.ravel()))).tocsc()


def solve_plate(points: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the displacement and the stress (xx, yy, xy) at the points, by quadratic finite elements."""
    following, last = [1, 2, 0], [2, 0, 1]
    pairs = np.sort(np.stack([triangles[:, following], triangles[:, last]], axis=2), axis=2)
    keys, edge_of = np.unique(pairs @ [len(points), 1], return_inverse=True)
    edges = np.column_stack(np.divmod(keys, len(points)))
    nodes = np.r_[points, points[edges].mean(axis=1)]
    elements = np.c_[triangles, len(points) + edge_of.reshape(-1, 3)]

    opposite = points[triangles[:, last]] - points[triangles[:, following]]
    areas = np.linalg.det(opposite[:, :2]) / 2
    slopes = opposite[..., ::-1] * [-1, 1] / (2 * areas[:, None, None])
    # The middles of the edges integrate quadratics exactly. These are their barycentric coordinates.
    shares = (1 - np.eye(3))[None, :, :, None] / 2
    at_corners = (4 * shares - 1) * slopes[:, None]
    at_edges = 4 * (shares[:, :, following] * slopes[:, None, last] + shares[:, :, last] * slopes[:, None, following])
    gradients = np.concatenate([at_corners, at_edges], axis=2)
    strains = np.zeros((len(triangles), 3, 3, 12))
    strains[:, :, 0, 0::2] = strains[:, :, 2, 1::2] = gradients[..., 0]
    strains[:, :, 1, 1::2] = strains[:, :, 2, 0::2] = gradients[..., 1]
    stresses = ELASTICITY @ strains
    unknowns = (2 * elements[..., None] + [0, 1]).reshape(-1, 12)
    blocks = strains.reshape(-1, 9, 12).transpose(0, 2, 1) @ stresses.reshape(-1, 9, 12)
    stiffness = _assemble(blocks * areas[:, None, None] / 3, unknowns)

    pulled = np.flatnonzero((points[edges, 0] > 1 - 1e-9).all(axis=1))
    lengths = np.ptp(points[edges[pulled], 1], axis=1)
    load = np.zeros_like(nodes)
    np.add.at(load[:, 0], np.c_[edges[pulled], len(points) + pulled], lengths[:, None] * [1 / 6, 1 / 6, 2 / 3])
    free = np.flatnonzero(nodes.ravel() > 1e-9)
    factors = splu(stiffness[free][:, free], "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    displacement = np.zeros(nodes.size)
    displacement[free] = factors.solve(load.ravel()[free])

    # The stress jumps between elements, and is projected on the continuous linear functions.
    at_middles = np.einsum("tqsu,tu->tqs", stresses, displacement[unknowns])
    moments = np.zeros((len(points), 3))
    np.add.at(moments, triangles, shares[0, :, :, 0].T @ at_middles * areas[:, None, None] / 3)
    mass = _assemble(areas[:, None, None] * (1 + np.eye(3)) / 12, triangles)
    return displacement.reshape(-1, 2)[: len(points)], splu(mass).solve(moments)


def write_plate_runs(folder: str | os.PathLike[str], first: int, count: int) -> list[Path]:
    """Write runs with `displacement` and `von_mises` as `run_0000.vtu` and so on. A run's number fixes its holes."""
    pyvista = require_pyvista()

    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MultiopError(f"Cannot make the folder '{folder}': {error.strerror}. Choose another path.") from error
    paths = [folder / f"run_{number:04}.vtu" for number in range(first, first + count)]
    for number, path in enumerate(paths, first):
        points, triangles = mesh_plate(random_holes(np.random.default_rng(number)))
        displacement, stress = solve_plate(points, triangles)
        xx, yy, xy = stress.T
        # Three components, so that ParaView can warp the plate by them.
        points, displacement = (np.pad(vectors, [(0, 0), (0, 1)]) for vectors in (points, displacement))
        grid = pyvista.UnstructuredGrid({pyvista.CellType.TRIANGLE: triangles}, points)
        grid.point_data["displacement"] = displacement.astype(np.float32)
        grid.point_data["von_mises"] = np.sqrt(xx**2 - xx * yy + yy**2 + 3 * xy**2).astype(np.float32)
        with replacing(path) as scratch:
            grid.save(scratch)
    return paths
