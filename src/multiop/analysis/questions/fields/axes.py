"""The three kinds of axis that a field can have: components, one direction of a grid, and a set of points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from multiop.data.geometry.cells import Cells
from multiop.data.geometry.frame import frame_of
from multiop.data.geometry.manifold import is_curved_manifold

TIME_NAMES = ("t", "time")
# Two coordinates are equal within this share of their extent, since files round them.
SAME_PLACE = 2e-6
MOST_DIMENSIONS_TO_MEASURE = 3


@dataclass(frozen=True, eq=False)
class FieldAxis:
    """One axis of a field, or the part of it that was selected."""

    name: str
    numbers: np.ndarray
    """The place of each entry in the whole axis, ascending."""
    coordinates: Mapping[str, np.ndarray] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names for some of the `coordinates`."""

    def __len__(self) -> int:
        return len(self.numbers)

    def coordinate_name(self, name: str) -> str | None:
        """Return the key in `coordinates` that this name stands for, if any."""
        name = self.aliases.get(name, name)
        return name if name in self.coordinates else None

    def take(self, places: np.ndarray) -> Self:
        """Keep these entries."""
        coordinates = {name: values[places] for name, values in self.coordinates.items()}
        return replace(self, numbers=self.numbers[places], coordinates=coordinates)

    def weights(self) -> np.ndarray | None:
        """Return the length, area or volume that each entry stands for, or None if that is not known."""
        return np.ones(len(self))

    @property
    def is_time(self) -> bool:
        """Whether its name says that it is time, which is no part of a volume or a boundary."""
        return any(name.casefold() in TIME_NAMES for name in (*self.coordinates, *self.aliases))


@dataclass(frozen=True, eq=False)
class Components(FieldAxis):
    """Separate values at each point, such as those of a vector or a tensor."""

    labels: tuple[str, ...] = ()

    def take(self, places: np.ndarray) -> Self:
        return replace(super().take(places), labels=tuple(self.labels[n] for n in places) if self.labels else ())


@dataclass(frozen=True, eq=False)
class GridAxis(FieldAxis):
    """One direction of a grid. Each point stands for the stretch up to halfway to its neighbours."""

    cells: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    """The two ends of each point's stretch."""
    period: float | None = None

    @classmethod
    def of(cls, name: str, points: np.ndarray, period: float | None = None, alias: str | None = None) -> Self:
        """Make a whole axis. It ends at its outermost points, unless it is periodic or they are cell centres."""
        points = np.asarray(points, dtype=np.float64)
        order = np.argsort(points)
        first, last = points[order[[0, -1]]]
        steps = np.diff(points[order])
        reach = 0.0
        if period is not None:
            reach = max(0.0, (first + period - last) / 2)
        elif len(steps) and np.allclose(steps, 2 * first, rtol=1e-3, atol=0):
            # Even points that start half a step from zero are the centres of cells.
            reach = first
        edges = np.concatenate([[first - reach], points[order][:-1] + steps / 2, [last + reach]])
        cells = np.column_stack([edges[:-1], edges[1:]])[np.argsort(order)]
        return cls(name, np.arange(len(points)), {name: points}, {alias: name} if alias else {}, cells, period)

    @property
    def points(self) -> np.ndarray:
        """The coordinate of each entry."""
        return self.coordinates[self.name]

    def take(self, places: np.ndarray) -> Self:
        return replace(super().take(places), cells=self.cells[places], period=None)

    def ending_at(self, limit: float, *, is_upper: bool) -> Self:
        """Move one end of the axis to where a selection cut it, so that an integral runs exactly to there."""
        cells = self.cells.copy()
        cells[self.points.argmax() if is_upper else self.points.argmin(), int(is_upper)] = limit
        return replace(self, cells=cells)

    def weights(self) -> np.ndarray | None:
        lengths = self.cells[:, 1] - self.cells[:, 0]
        return lengths if lengths.any() else None


@dataclass(frozen=True)
class Boundary:
    """Some points of a set, with the area that each stands for and its unit normal out of the domain."""

    numbers: np.ndarray
    areas: np.ndarray
    normals: np.ndarray
    """Its shape is (point, coordinate)."""


@dataclass(frozen=True, eq=False)
class PointSet(FieldAxis):
    """The nodes or cells of a mesh, or scattered points."""

    measure: Callable[[], np.ndarray | None] = lambda: None
    """It gives the weights of the whole set by their `numbers`. It may be slow, and is called only for an integral."""
    boundaries: Mapping[str, Boundary] = field(default_factory=dict)
    normals: np.ndarray | None = None
    """They are set once a boundary has been selected."""

    @property
    def nodes(self) -> np.ndarray:
        """The positions, as (point, coordinate)."""
        return np.column_stack(list(self.coordinates.values()))

    @property
    def is_time(self) -> bool:
        return len(self.coordinates) == 1 and super().is_time

    def take(self, places: np.ndarray) -> Self:
        return replace(super().take(places), normals=None if self.normals is None else self.normals[places])

    def weights(self) -> np.ndarray | None:
        whole = self.measure()
        return None if whole is None else whole[self.numbers]

    def weighted(self, measure: Callable[[], np.ndarray | None]) -> Self:
        """Return the same points with other weights, which `measure` gives for them alone."""

        def of_whole_set() -> np.ndarray | None:
            if (weights := measure()) is None:
                return None
            whole = np.zeros(self.numbers[-1] + 1)
            whole[self.numbers] = weights
            return whole

        return replace(self, measure=of_whole_set)


def measure_of_nodes(nodes: np.ndarray) -> np.ndarray | None:
    """Share out among (point, coordinate) nodes the simplices between them, except those that bridge a hole.

    Nodes on a curved line or surface enclose a region that is not their domain, so they have no measure.
    """
    distinct, numbers, copies = np.unique(nodes, axis=0, return_inverse=True, return_counts=True)
    if len(distinct) < 2:
        return None
    places = frame_of(distinct, (nodes.shape[1],))(distinct)
    dimensions = places.shape[1]
    if dimensions > MOST_DIMENSIONS_TO_MEASURE or is_curved_manifold(places):
        return None
    cells = Cells(places)
    corners = cells.corners
    if nodes.shape[1] > 1:
        corners = corners[cells.sizes <= cells.farthest_in_domain(places[corners].mean(axis=1), corners[:, 0])]
    edges = distinct[corners[:, 1:]] - distinct[corners[:, :1]]
    volumes = np.sqrt(np.linalg.det(edges @ edges.transpose(0, 2, 1)).clip(0))
    # A simplex has 1/d! of its parallelepiped's volume, and d + 1 corners.
    shares = np.repeat(volumes / np.prod(np.arange(1, dimensions + 2)), dimensions + 1)
    return (np.bincount(corners.ravel(), shares, len(distinct)) / copies)[numbers.ravel()]
