"""Triangles turned into pixels once, with a depth buffer, so that each field on them is only a look-up."""

from dataclasses import dataclass

import numpy as np

from multiop.data.meshes.simplices import enumerate_parts

TRIANGLES_PER_BLOCK = 100_000


@dataclass(frozen=True)
class Raster:
    """What each pixel shows. Row 0 is the lowest."""

    triangles: np.ndarray
    """The nearest triangle at each pixel, or -1."""
    weights: np.ndarray
    """The barycentric coordinates there, as (row, column, corner)."""
    depths: np.ndarray
    """They grow towards the viewer, and are -inf where there is no triangle."""


def rasterise(points: np.ndarray, corners: np.ndarray, width: int, height: int) -> Raster:
    """Draw triangles whose points are a column, a row and a depth. Pixels have their centres at whole numbers."""
    triangles, weights = np.full(height * width, -1), np.zeros((height * width, 3), dtype=np.float32)
    depths = np.full(height * width, -np.inf)
    for start in range(0, len(corners), TRIANGLES_PER_BLOCK):
        block = points[corners[start : start + TRIANGLES_PER_BLOCK]]
        owners, pixels, shares = _fragments(block[..., 0], block[..., 1], width, height)
        nearness = np.einsum("fc,fc->f", shares, block[owners, :, 2])
        np.maximum.at(depths, pixels, nearness)
        is_seen = nearness == depths[pixels]
        triangles[pixels[is_seen]], weights[pixels[is_seen]] = start + owners[is_seen], shares[is_seen]
    return Raster(triangles.reshape(height, width), weights.reshape(height, width, 3), depths.reshape(height, width))


def _whole_numbers(low: np.ndarray, high: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """List the whole numbers in each interval that are also in range(limit), with the interval of each."""
    first, last = np.ceil(low - 1e-6).clip(0, limit), np.floor(high + 1e-6).clip(-1, limit - 1)
    owners, steps = enumerate_parts((last - first + 1).clip(0).astype(np.int64))
    return owners, first.astype(np.int64)[owners] + steps


def _fragments(x: np.ndarray, y: np.ndarray, width: int, height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the triangle, the pixel and the barycentric coordinates of every pixel that each triangle covers."""
    following, last = [1, 2, 0], [2, 0, 1]
    constants = x[:, following] * y[:, last] - x[:, last] * y[:, following]
    areas = constants.sum(axis=1, keepdims=True)
    visible = np.flatnonzero(np.abs(areas) > 1e-9)
    x, y, constants, areas = x[visible], y[visible], constants[visible], areas[visible]
    # Each barycentric coordinate is linear along a row, and the row's span is where none is negative.
    per_column, per_row = (y[:, following] - y[:, last]) / areas, (x[:, last] - x[:, following]) / areas
    owners, rows = _whole_numbers(y.min(axis=1), y.max(axis=1), height)
    slopes, intercepts = per_column[owners], (constants / areas)[owners] + per_row[owners] * rows[:, None]
    zeros = -intercepts / np.where(slopes == 0, 1, slopes)
    is_rising, is_falling = slopes > 1e-12, slopes < -1e-12
    left = np.where(is_rising, zeros, x.min(axis=1)[owners, None]).max(axis=1)
    right = np.where(is_falling, zeros, x.max(axis=1)[owners, None]).min(axis=1)
    spans, columns = _whole_numbers(left, right, width)
    shares = intercepts[spans] + slopes[spans] * columns[:, None]
    return visible[owners[spans]], rows[spans] * width + columns, shares
