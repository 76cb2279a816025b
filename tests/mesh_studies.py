"""Studies of meshes whose fields are known exactly: a square with round holes, meshed anew for each design."""

import numpy as np
import pyvista
from scipy.spatial import Delaunay

import multiop

QUICK = {"model": "mesh-mno", "options": {"width": 32, "depth": 2}, "batch_size": 128, "progress": False}


def square_with_holes(centres, radius=0.12, spacing=0.07, seed=0):
    """Triangulate the unit square. The inner points are shaken, so that no two meshes share a connectivity."""
    along = np.linspace(0, 1, round(1 / spacing) + 1)
    points = np.stack(np.meshgrid(along, along), axis=-1).reshape(-1, 2)
    is_inner = ((points > 0) & (points < 1)).all(axis=1)
    points[is_inner] += np.random.default_rng(seed).uniform(-0.2, 0.2, (is_inner.sum(), 2)) * spacing
    angles = np.linspace(0, 2 * np.pi, round(1.4 / spacing), endpoint=False)
    for centre in centres:
        points = points[np.linalg.norm(points - centre, axis=1) > radius + spacing / 2]
    rims = [centre + radius * np.c_[np.cos(angles), np.sin(angles)] for centre in centres]
    points = np.concatenate([points, *rims])
    triangles = Delaunay(points).simplices
    for centre in centres:
        triangles = triangles[np.linalg.norm(points[triangles].mean(axis=1) - centre, axis=1) > radius]
    return pyvista.UnstructuredGrid({pyvista.CellType.TRIANGLE: triangles}, np.c_[points, np.zeros(len(points))])


def flow_past(centres, speed, points, radius=0.12):
    """The sum of the potential flows past each cylinder alone, as (point, 2)."""
    z = points[:, 0] + 1j * points[:, 1]
    velocity = speed * (np.ones_like(z) - sum(radius**2 / (z - complex(*centre)) ** 2 for centre in centres))
    return np.c_[velocity.real, -velocity.imag]


def design(seed, holes=1, spacing=0.07):
    """A solved run. It has a velocity on its points, a pressure on its cells, and its speed and drag as field data."""
    random = np.random.default_rng(seed)
    speed, first = random.uniform(1, 2), random.uniform([0.25, 0.25], [0.75, 0.75] if holes == 1 else [0.3, 0.75])
    centres = [first, np.array([0.72, random.uniform(0.25, 0.75)])][:holes]
    mesh = square_with_holes(centres, spacing=spacing, seed=seed)
    mesh.point_data["U"] = flow_past(centres, speed, mesh.points)
    mesh.cell_data["p"] = 10 - np.square(flow_past(centres, speed, mesh.cell_centers().points)).sum(axis=1) / 2
    mesh.field_data["speed"] = [speed]
    mesh.field_data["drag"] = [speed**2 * (1 + first[1])]
    return mesh


def with_nodal_averages(mesh):
    """Add `S`, a wave that is known on the cells and averaged to the nodes, as solvers do with a stress."""
    x, y, _ = mesh.cell_centers().points.T
    mesh.cell_data["S"] = np.sin(6 * x) + np.cos(5 * y)
    mesh.point_data["S"] = mesh.cell_data_to_point_data()["S"]
    del mesh.cell_data["S"]
    return mesh


def designs(count, first=0, **how):
    return [design(seed, **how) for seed in range(first, first + count)]


def fit(meshes, outputs=("U", "p"), params="speed", inputs=(), steps=300, **arguments):
    data = multiop.OperatorData(meshes, params=params, inputs=inputs, outputs=list(outputs))
    return multiop.fit(data, steps=steps, **(QUICK | arguments))


def renumbered(mesh, seed=0):
    """Return the same mesh with its points and cells in another order, and each new point's old number."""
    random = np.random.default_rng(seed)
    points, cells = random.permutation(mesh.n_points), random.permutation(mesh.n_cells)
    triangles = np.argsort(points)[mesh.cells_dict[pyvista.CellType.TRIANGLE]][cells]
    other = pyvista.UnstructuredGrid({pyvista.CellType.TRIANGLE: triangles[:, ::-1]}, mesh.points[points])
    other.field_data["speed"] = mesh.field_data["speed"]
    return other, points


def relative_error(predicted, truth):
    return np.linalg.norm(predicted - truth) / np.linalg.norm(truth)
