"""A mesh or one of its boundaries, made ready to be drawn with any field on it."""

from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection

from multiop.analysis.plots.raster import Raster, rasterise
from multiop.data.meshes.simplices import Cells

# The rows point to the right, up and at the viewer, who looks from +x, −y and +z.
CAMERA = np.array([[0.8, 0.6, 0.0], [-0.3, 0.4, 0.75**0.5], [0.6 * 0.75**0.5, -0.8 * 0.75**0.5, 0.5]])
LIGHT = np.array([-1.0, 2.0, 2.0]) / 3
AMBIENT_LIGHT = 0.55
PIXELS = 1000
# A plane region that is longer than this is stretched across.
MOST_ASPECT = 8.0
MOST_MARKS = 20_000
# The edges of cells are drawn only where they take up less than this share of the picture.
MOST_EDGE_PIXELS = 0.2
# A step in depth of this share of the picture's size is the outline of a nearer part.
OUTLINE_STEP = 0.015


class Scene:
    """Cells in the plane of two axes, or seen obliquely if they span all three."""

    def __init__(self, cells: Cells, axes: tuple[int, ...]) -> None:
        self.cells, self.axes = cells, axes
        simplices = cells.simplices()
        self.corners, self.point_ids, self.cell_ids = simplices.corners, simplices.point_ids, simplices.cell_ids
        self.is_oblique = len(axes) == 3
        self.points = simplices.points @ CAMERA.T if self.is_oblique else simplices.points[:, [*axes, 3 - sum(axes)]]
        self.low, extents = self.points[:, :2].min(axis=0), np.ptp(self.points[:, :2], axis=0)
        self.extents = np.maximum(extents, 1e-9 * extents.max() or 1.0)
        aspect = self.extents[1] / self.extents[0]
        self.aspect = float(np.clip(aspect, 1 / MOST_ASPECT, MOST_ASPECT))
        """The height of the picture over its width."""

    @cached_property
    def _raster(self) -> Raster | None:
        """The pixels of the triangles. The wall of a mesh that is one cell thick is seen edge on, and has none."""
        if self.corners.shape[1] < 3:
            return None
        counts = np.ceil(PIXELS * np.array([1, self.aspect]) / max(1, self.aspect)).astype(int)
        in_pixels = np.c_[(self.points[:, :2] - self.low) / self.extents * counts - 0.5, self.points[:, 2]]
        raster = rasterise(in_pixels, self.corners, *counts)
        return raster if np.mean(raster.triangles >= 0) > 1 / PIXELS else None

    @cached_property
    def _brightness(self) -> np.ndarray:
        """The shading of each pixel, with darker lines along the edges of cells and the outlines of nearer parts."""
        assert self._raster
        triangles = self._raster.triangles
        is_drawn = triangles >= 0
        brightness = np.ones(triangles.shape)
        if self.is_oblique:
            corners = self.points[self.corners]
            normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
            facing = np.sign(normals[:, 2]) * (normals @ LIGHT) / (np.linalg.norm(normals, axis=1) + 1e-300)
            brightness = (AMBIENT_LIGHT + (1 - AMBIENT_LIGHT) * facing.clip(0))[triangles]
        is_edge = _steps(np.where(is_drawn, self.cell_ids[triangles], -1)) > 0
        if is_edge[is_drawn].mean() < MOST_EDGE_PIXELS:
            brightness[is_edge] *= 0.8
        if self.is_oblique:
            depths = np.maximum(self._raster.depths, self.points[:, 2].min() - self.extents.max())
            brightness[_steps(depths) > OUTLINE_STEP * self.extents.max()] *= 0.4
        return brightness

    def _at_corners(self, values: np.ndarray, location: str, rows: np.ndarray) -> np.ndarray:
        if location == "cells":
            return values[self.cell_ids[rows], None]
        ids = self.point_ids[self.corners[rows]]
        if ids.min(initial=0) >= 0:
            return values[ids]
        return np.where(ids >= 0, values[ids], self.cells.means(values)[self.cell_ids[rows], None])

    def draw(self, axis: Axes, values: np.ndarray, location: str, colours: ScalarMappable) -> None:
        """Draw one value for each point or cell."""
        if self._raster:
            is_drawn = self._raster.triangles >= 0
            shown = self._at_corners(values, location, self._raster.triangles[is_drawn])
            image = np.zeros((*is_drawn.shape, 4), dtype=np.uint8)
            # Rounding in the weights must not speckle a constant.
            at_pixels = shown[:, 0] + ((shown - shown[:, :1]) * self._raster.weights[is_drawn]).sum(axis=1)
            image[is_drawn] = colours.to_rgba(at_pixels, bytes=True)
            image[..., :3] = image[..., :3] * self._brightness[..., None]
            (left, bottom), (right, top) = self.low, self.low + self.extents
            stretch = 1 if self.is_oblique else self.aspect * self.extents[0] / self.extents[1]
            axis.imshow(image, origin="lower", extent=(left, right, bottom, top), aspect=stretch)
        else:
            self._draw_marks(axis, values, location, colours)
        if self.is_oblique:
            axis.set_axis_off()
            _draw_triad(axis)
        else:
            axis.set(xlabel="xyz"[self.axes[0]], ylabel="xyz"[self.axes[1]])

    def _draw_marks(self, axis: Axes, values: np.ndarray, location: str, colours: ScalarMappable) -> None:
        """Draw a curve as lines, or a cloud as dots, with the nearest on top."""
        rows = np.arange(len(self.corners))
        if len(rows) > MOST_MARKS:
            rows = np.random.default_rng(0).choice(rows, MOST_MARKS, replace=False)
        rows = rows[np.argsort(self.points[self.corners[rows, 0], 2], kind="stable")]
        marks = self.points[self.corners[rows], :2]
        tints = colours.to_rgba(self._at_corners(values, location, rows).mean(axis=1))
        if marks.shape[1] == 1:
            size = np.clip(20_000 / len(rows), 2, 36)
            axis.scatter(marks[:, 0, 0], marks[:, 0, 1], c=tints, s=size, linewidths=0, rasterized=True)
        else:
            axis.add_collection(LineCollection(list(marks), colors=tints, linewidths=4, capstyle="round"))
        if not self.is_oblique:
            # The middle of the scale of errors is nearly white.
            axis.set_facecolor("0.8")
        middle, reach = self.low + self.extents / 2, 0.54 * self.extents
        reach = np.maximum(reach, reach.max() / MOST_ASPECT)
        axis.set_aspect("equal")
        axis.set(xlim=middle[0] + reach[0] * np.array([-1, 1]), ylim=middle[1] + reach[1] * np.array([-1, 1]))


def _steps(image: np.ndarray) -> np.ndarray:
    """Return how much each pixel differs from the one above it or to its right, whichever is more."""
    return np.maximum(*(np.abs(np.diff(image, axis=axis, append=image.take([-1], axis))) for axis in (0, 1)))


def _draw_triad(axis: Axes) -> None:
    for name, direction in zip("xyz", CAMERA[:2].T, strict=True):
        axis.annotate(
            name,
            (0.0, 0.0),
            tuple(24 * direction),
            xycoords="axes fraction",
            textcoords="offset points",
            arrowprops={"arrowstyle": "<-", "color": "0.4", "shrinkA": 0, "shrinkB": 0},
            color="0.4",
            ha="center",
            va="center",
        )
