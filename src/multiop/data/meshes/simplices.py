"""A grid's cells as arrays: their sizes and centres, and the segments or triangles of what can be seen of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pyvista

# No mesh is aligned with this direction, so it picks the same corner of a polygon however that is numbered.
SKEW_DIRECTION = np.array([1.0, np.pi / 7, np.e / 17])


@dataclass(frozen=True)
class Simplices:
    """Vertices, segments or triangles, with the points and cells of the grid that they came from."""

    points: np.ndarray
    corners: np.ndarray
    """Rows of `points`, as (simplex, corner)."""
    point_ids: np.ndarray
    """The grid's number for each of `points`, or -1 where a curved cell was split at a point that the grid lacks."""
    cell_ids: np.ndarray
    """The grid's number for the cell of each simplex."""


class Cells:
    """The cells of a grid. Only those of the highest dimension make up the body; the others mark parts of it."""

    def __init__(self, grid: "pyvista.UnstructuredGrid") -> None:
        from vtkmodules.util.numpy_support import vtk_to_numpy

        # Without the fields, which every filter would copy.
        self.grid = type(grid)()
        self.grid.CopyStructure(grid)
        self.points = np.asarray(grid.points, dtype=np.float64)
        self.offsets, self.connectivity = np.zeros(1, dtype=np.int64), np.zeros(0, dtype=np.int64)
        dimensions = np.zeros(grid.n_cells, dtype=np.int8)
        if grid.n_cells:
            self.offsets = vtk_to_numpy(grid.GetCells().GetOffsetsArray())
            self.connectivity = vtk_to_numpy(grid.GetCells().GetConnectivityArray())
            types = np.asarray(grid.celltypes)
            for kind in np.flatnonzero(np.bincount(types)):
                is_of_kind = types == kind
                dimensions[is_of_kind] = self.grid.GetCell(int(is_of_kind.argmax())).GetCellDimension()
        self.counts = np.diff(self.offsets)
        self.dimension = int(dimensions.max(initial=0))
        self.is_body = dimensions == self.dimension

    def means(self, values: np.ndarray) -> np.ndarray:
        """Average one value for each point over each cell."""
        sums = np.zeros(len(self.counts))
        has_points = self.counts > 0
        if has_points.any():
            sums[has_points] = np.add.reduceat(values[self.connectivity], self.offsets[:-1][has_points], dtype=float)
        return sums / np.maximum(self.counts, 1)

    def shares(self, values: np.ndarray) -> np.ndarray:
        """Divide one value for each cell equally among its points, and add up what each point gets."""
        weights = np.repeat(values / np.maximum(self.counts, 1), self.counts)
        return np.bincount(self.connectivity, weights, len(self.points))

    @cached_property
    def centres(self) -> np.ndarray:
        """The mean of each cell's points."""
        return np.column_stack([self.means(np.ascontiguousarray(column)) for column in self.points.T])

    @cached_property
    def body_points(self) -> np.ndarray:
        """The points that the body's cells use. A deck often has others, such as the reference node of a load."""
        return self.points[self.shares(self.is_body) > 0] if self.dimension else self.points

    def sizes(self) -> np.ndarray:
        """Return the length, area or volume of each cell of the body, and zero for the others."""
        if self.dimension == 0:
            return np.ones(len(self.counts))
        wanted = {name: number == self.dimension for number, name in enumerate(("length", "area", "volume"), 1)}
        sized = self.grid.compute_cell_sizes(**wanted)
        return np.abs(np.asarray(sized.cell_data[max(wanted, key=wanted.__getitem__).title()])) * self.is_body

    def simplices(self) -> Simplices:
        """Return the surface of a volume as triangles, or else the body itself. Curved cells split at their nodes."""
        if self.dimension == 0:
            numbers = np.arange(len(self.points))
            cell_ids = np.full(len(self.points), -1)
            cell_ids[self.connectivity] = np.repeat(np.arange(len(self.counts)), self.counts)
            return Simplices(self.points, numbers[:, None], numbers, cell_ids)
        grid = type(self.grid)()
        grid.CopyStructure(self.grid)
        grid.point_data["point"] = np.arange(len(self.points))
        grid.cell_data["cell"] = np.arange(len(self.counts))
        if not self.is_body.all():
            grid = grid.extract_cells(np.flatnonzero(self.is_body))
        surface = grid.extract_surface(pass_pointid=False, pass_cellid=False, algorithm=None)
        if surface.n_strips:
            surface = surface.triangulate()
        points = np.array(surface.points, dtype=np.float64)
        if self.dimension == 1:
            corners, sources = _segments(np.asarray(surface.line_offsets), np.asarray(surface.line_connectivity))
        else:
            corners, sources = _fans(np.asarray(surface.face_offsets), np.asarray(surface.face_connectivity), points)
        # VTK interpolates the numbers at a point that it adds, and then they name a point that lies elsewhere.
        point_ids = np.asarray(surface.point_data["point"]).clip(0, len(self.points) - 1)
        is_moved = np.abs(self.points[point_ids] - points).max(axis=1) > 1e-7 * np.ptp(points, axis=0).max()
        cell_ids = np.asarray(surface.cell_data["cell"])[sources]
        return Simplices(points, corners, np.where(is_moved, -1, point_ids), cell_ids)


def enumerate_parts(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For wholes of so many parts each, return each part's whole and its number within that."""
    wholes = np.repeat(np.arange(len(counts)), counts)
    return wholes, np.arange(len(wholes)) - (np.cumsum(counts) - counts)[wholes]


def _segments(offsets: np.ndarray, connectivity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lines, steps = enumerate_parts(np.maximum(np.diff(offsets) - 1, 0))
    return connectivity[(offsets[lines] + steps)[:, None] + np.arange(2)], lines


def _fans(offsets: np.ndarray, connectivity: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split each polygon into the triangles round one corner, and return them with the polygon of each."""
    counts = np.diff(offsets)
    polygons, numbers = enumerate_parts(counts)
    heights = (points @ SKEW_DIRECTION)[connectivity]
    is_lowest = heights == np.minimum.reduceat(heights, offsets[:-1])[polygons]
    apexes = np.zeros(len(counts), dtype=np.int64)
    apexes[polygons[is_lowest]] = numbers[is_lowest]
    polygons, steps = enumerate_parts(np.maximum(counts - 2, 0))
    turns = apexes[polygons, None] + np.column_stack([np.zeros_like(steps), steps + 1, steps + 2])
    return connectivity[offsets[polygons, None] + turns % counts[polygons, None]], polygons
