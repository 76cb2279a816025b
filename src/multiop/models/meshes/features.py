"""What `mesh-mno` sees: a design's geometry and input fields, from each query point."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import PositiveFloat
from scipy.spatial import KDTree
from scipy.stats import qmc
from torch import Tensor

from multiop.data.meshes.shape import Shape
from multiop.data.schema.description import Record
from multiop.models.meshes.boundary import Boundary, no_facets, normal_weights
from multiop.models.meshes.moments import Moments, monomials

# All lengths are shares of the study's size. These are the depths of the layers along a boundary.
LAYER_DEPTHS = (0.004, 0.015, 0.06)
INPUT_SCALES = (0.03, 0.1, 0.3)
ANCHORS = 64
TINY = 1e-30


class FeatureSettings(Record):
    """What all designs of a study share, so that their features can be compared."""

    axes: tuple[int, ...]
    cell_dimension: int
    origin: tuple[float, ...]
    extents: tuple[float, ...]
    """The sides of a typical design's bounding box."""
    size: PositiveFloat
    surface_groups: tuple[str, ...]
    named_groups: tuple[str, ...]
    scales: tuple[PositiveFloat, ...]
    """The length scales of the boundary's moments, from the smallest."""
    moment_order: int


@dataclass(frozen=True)
class InputField:
    """An input's values as (place, channel), with the positions and the measures of those places."""

    positions: np.ndarray
    measures: np.ndarray
    values: np.ndarray


class Geometry:
    """One design, prepared to give the features of any points in it."""

    def __init__(self, settings: FeatureSettings, shape: Shape, inputs: Sequence[InputField] = ()) -> None:
        self.settings = settings
        points = self.in_study_units(shape.points)
        self.lowest, self.highest = points.min(axis=0), points.max(axis=0)
        self.measure = float(shape.point_measures.sum()) / settings.size**shape.cell_dimension

        absent = no_facets(len(settings.axes))
        groups = [shape.surface.get(name, absent) for name in settings.surface_groups]
        groups += [shape.named.get(name, absent) for name in settings.named_groups]
        # Triangles are too many to cut as finely as segments.
        longest_side = settings.scales[0] * (0.5 if len(settings.axes) < 3 else 1.25)
        self.boundaries = [Boundary(group, np.array(settings.origin), settings.size, longest_side) for group in groups]
        self._boundary_moments = [self._moments_of(boundary) for boundary in self.boundaries]
        self._inputs = [_InputAverages(self.in_study_units(field.positions), field) for field in inputs]

    def in_study_units(self, positions: np.ndarray) -> np.ndarray:
        """Return positions from the study's origin, as shares of its size."""
        return (positions - np.array(self.settings.origin)) / self.settings.size

    def _moments_of(self, boundary: Boundary) -> list[Moments]:
        weights, order = normal_weights(boundary.normals), self.settings.moment_order
        return [
            Moments(boundary.centres, boundary.measures / scale**boundary.facet_dimension, weights, scale, order)
            for scale in self.settings.scales
        ]

    def features(self, positions: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return, for each position, the features that a network reads as they are, and the many moments."""
        points = self.in_study_units(positions)
        queries = torch.from_numpy(points).float()
        middle, extents = (self.lowest + self.highest) / 2, self.highest - self.lowest
        within_box = (points - middle) / np.maximum(extents, 1e-6)
        overall = torch.tensor([*middle, *extents, self.measure], dtype=torch.float32)
        direct = [queries, torch.from_numpy(within_box).float(), overall.expand(len(points), -1)]
        moments = []
        for boundary, by_scale in zip(self.boundaries, self._boundary_moments, strict=True):
            seen = [sources.at(queries) for sources in by_scale]
            direct += _nearest_wall(torch.from_numpy(boundary.distances(points)).float(), seen[0], points.shape[1])
            moments += [of_scale.flatten(1) for of_scale in seen]
        for averages in self._inputs:
            direct += averages.at(points, queries)
        return torch.cat(direct, dim=1), torch.cat(moments, dim=1)

    def mirror_signs(self, axis: int) -> tuple[Tensor, Tensor]:
        """Return the sign that each of the `features` takes when the design is reflected in the study's middle plane.

        Input fields count as scalars, which keep their signs.
        """
        axes = len(self.settings.axes)
        vector = np.where(np.arange(axes) == axis, -1.0, 1.0)
        direct = [vector, vector, vector, np.ones(axes + 1)]
        direct += [np.ones(1 + len(LAYER_DEPTHS)), vector, vector, vector] * len(self.boundaries)
        for averages in self._inputs:
            direct += [np.ones(averages.channels * (1 + len(INPUT_SCALES)))]
            direct += [vector.repeat(averages.channels)] * len(INPUT_SCALES)
        of_scale = np.outer(monomials(vector[None], self.settings.moment_order), normal_weights(vector[None]))
        moments = np.tile(of_scale.ravel(), len(self.boundaries) * len(self.settings.scales))
        return torch.from_numpy(np.concatenate(direct)).float(), torch.from_numpy(moments).float()

    def code(self) -> np.ndarray:
        """Describe the whole design by its distances and input values at fixed points of the study's box."""
        box = np.array(self.settings.extents) / self.settings.size
        anchors = (qmc.Halton(len(box), scramble=False).random(ANCHORS + 1)[1:] - 0.5) * box
        queries = torch.from_numpy(anchors).float()
        distances = [boundary.distances(anchors) for boundary in self.boundaries]
        inputs = [averages.at(anchors, queries)[2].numpy().ravel() for averages in self._inputs]
        return np.concatenate([*distances, *inputs])


def _nearest_wall(distances: Tensor, finest: Tensor, axes: int) -> list[Tensor]:
    """Give the distance, its layers, and the wall's normal and direction.

    The last two are averages under the finest kernel, so they do not jump where two facets are equally near.
    """
    distances = distances[:, None]
    total = finest[:, 0, :1].clamp_min(TINY)
    normal = finest[:, 0, 1 : 1 + axes] / total
    offset = finest[:, 1 : 1 + axes, 0] / total
    direction = offset / (1 + offset.square().sum(dim=1, keepdim=True)).sqrt()
    return [distances, (-distances / torch.tensor(LAYER_DEPTHS)).exp(), normal, direction, direction * distances]


class _InputAverages:
    """An input field's nearest value, and its means and slopes over ever larger neighbourhoods."""

    def __init__(self, positions: np.ndarray, field: InputField) -> None:
        self._tree = KDTree(positions, balanced_tree=False)
        self._values, self.channels = torch.from_numpy(field.values).float(), field.values.shape[1]
        weights = np.hstack([np.ones((len(positions), 1)), field.values])
        measures = field.measures / max(field.measures.sum(), TINY)
        self._moments = [Moments(positions, measures, weights, scale, order=1) for scale in INPUT_SCALES]

    def at(self, points: np.ndarray, queries: Tensor) -> list[Tensor]:
        """Return the nearest values, the means from the finest scale on, and then the slopes."""
        means, slopes = [], []
        for sources in self._moments:
            moments = sources.at(queries)
            moments = moments / moments[:, :1, :1].clamp_min(TINY)
            means.append(moments[:, 0, 1:])
            slopes.append((moments[:, 1:, 1:] - moments[:, 1:, :1] * moments[:, :1, 1:]).flatten(1))
        return [self._values[self._tree.query(points)[1]], *means, *slopes]
