"""The geometry of a mesh as plain arrays, which is all that a model sees of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

OUTER, HOLES = "outer", "holes"


@dataclass(frozen=True)
class Facets:
    """Flat pieces of a boundary: segments in a plane, or triangles in space."""

    corners: np.ndarray
    """Its shape is (facet, corner, axis). A facet of a point cloud has one corner."""
    normals: np.ndarray
    """Unit normals that point out of the body, as (facet, axis). A point cloud's are zero."""
    measures: np.ndarray
    """The length or area of each facet. A point cloud's are one."""

    @property
    def centres(self) -> np.ndarray:
        return self.corners.mean(axis=1)


@dataclass(frozen=True)
class Shape:
    """A mesh in as many dimensions as it spans. Points and cells keep the file's order."""

    axes: tuple[int, ...]
    """Which of x, y and z the arrays keep. A flat mesh, or one that is a single cell thick, keeps two."""
    cell_dimension: int
    """0 for a point cloud, 1 for a curve, 2 for a surface or a plane region, and 3 for a volume."""
    points: np.ndarray
    cell_centres: np.ndarray
    point_measures: np.ndarray
    cell_measures: np.ndarray
    surface: Mapping[str, Facets]
    """The boundary as the geometry alone gives it, under `OUTER` and, if there are any, `HOLES`.

    A curve, a surface in space and a point cloud are their own boundary, under `OUTER`.
    """
    named: Mapping[str, Facets]
    """The boundaries that the file names, without the two flat sides of a mesh that is one cell thick."""
