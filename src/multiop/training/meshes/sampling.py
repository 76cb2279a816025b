"""One pass over the runs, which keeps a sample of each one's points with their features."""

import math
import time
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from multiop.data.meshes.geometry import shape_of
from multiop.data.meshes.shape import Shape
from multiop.data.meshes.study import MeshData, UnusableRunError
from multiop.data.meshes.task import MeshTask, MeshVariable
from multiop.surrogate.meshes.design import (
    SORTING_DIRECTION,
    Design,
    Encoding,
    Trait,
    UnsuitableRunError,
    as_learned,
    fields_by_support,
    fingerprint,
    morphed_fields,
    output_numbers,
    params_of,
)
from multiop.surrogate.meshes.summaries import RunSummary
from multiop.terminal import Report
from multiop.training.budget import Budget

# Over all runs. A network gains little from more, since neighbouring points tell it the same.
MOST_POINTS = 320_000
FEWEST_POINTS_PER_RUN = 64
# The shares of the memory limit for the features, and for the whole shapes that are kept for morphing.
FEATURE_MEMORY, SHAPE_MEMORY = 0.75, 0.25
# A point is also held in about this many whitened features, once as it is and once mirrored.
WHITENED_VALUES = 2 * 150
FEATURE_TIME = 0.2
# Positions between the places are added as this share of those that are drawn, and up to so many for a small mesh.
SHARE_BETWEEN, ENOUGH_BETWEEN = 0.1, 300
MOST_PLACES_FOR_BETWEEN = 200_000


@dataclass(frozen=True)
class SampledPoints:
    """Some of the points or cells that carry one or more of a run's outputs."""

    indices: np.ndarray
    positions: np.ndarray
    direct: Tensor
    moments: Tensor
    stencils: Tensor | None
    values: dict[str, np.ndarray]

    def first(self, count: int) -> "SampledPoints":
        """Return a smaller sample. The points are in random order."""
        values = {name: of_output[:count] for name, of_output in self.values.items()}
        stencils = None if self.stencils is None else self.stencils[:count]
        return SampledPoints(
            self.indices[:count], self.positions[:count], self.direct[:count], self.moments[:count], stencils, values
        )


@dataclass(frozen=True)
class WholeRun:
    """A run's shape, and each field with its positions."""

    shape: Shape
    positions: dict[str, np.ndarray]
    values: dict[str, np.ndarray]


@dataclass(frozen=True)
class SampledRun:
    """All that training keeps of a run."""

    number: int
    name: str
    fingerprint: str
    params: np.ndarray
    traits: dict[str, Trait]
    code: np.ndarray
    box: tuple[np.ndarray, np.ndarray]
    boundaries: frozenset[str]
    supports: list[SampledPoints]
    between: list[SampledPoints]
    """Positions between the places of each support, with interpolated values."""
    numbers: dict[str, np.ndarray]
    spans: dict[str, float]
    """For each output field, its highest value less its lowest."""
    summary: RunSummary
    last_time: float | None

    def points_of(self, output: str) -> SampledPoints:
        """Return the sampled points that carry an output."""
        return next(points for points in self.supports if output in points.values)


@dataclass
class Sample:
    """The runs that could be used, and the cause for each of the others."""

    runs: list[SampledRun] = field(default_factory=list)
    unusable: dict[int, str] = field(default_factory=dict)
    whole: dict[int, WholeRun] | None = field(default_factory=dict)
    """It is None if the runs are too large to hold."""
    mirror_signs: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """For each axis, the signs that the two kinds of features take in a mirror."""


class Sampler:
    """Draws as many points from each run as the memory and the time allow."""

    def __init__(self, data: MeshData, encoding: Encoding, budget: Budget, gigabytes: float, seed: int) -> None:
        self.data, self.encoding, self.budget, self.seed = data, encoding, budget, seed
        self._bytes = gigabytes * 1e9
        self._supports = fields_by_support(encoding.task)
        self._seconds = 0.0
        self._seconds_per_point = 0.0
        self._whole_bytes = 0

    def sample(self, report: Report) -> Sample:
        """Read every run. Only the features count against the budget, as reading does not for any other data."""
        sample = Sample()
        for number in range(len(self.data)):
            report(number / len(self.data), f"{number:,} of {len(self.data):,} runs")
            try:
                run = self.data.run(number)
                shape = shape_of(run.mesh)
                started = time.monotonic()
                design = self.encoding.design(run, shape)
                sample.runs.append(self._sampled(number, design))
                self._keep_whole(sample, number, design)
                sample.mirror_signs = [design.geometry.mirror_signs(axis) for axis in range(len(shape.axes))]
                self._seconds += time.monotonic() - started
            except (UnusableRunError, UnsuitableRunError) as error:
                sample.unusable[number] = error.cause
        self.budget.restart(self._seconds)
        return sample

    def _sampled(self, number: int, design: Design) -> SampledRun:
        run, geometry = design.run, design.geometry
        count = self._points_per_support(number, design)
        random = np.random.default_rng([self.seed, number])
        started = time.monotonic()
        supports = [_drawn(design, outputs, count, random) for outputs in self._supports]
        pairs = zip(self._supports, supports, strict=True)
        between = [points for outputs, own in pairs if (points := _between(design, outputs, own, count, random))]
        drawn = sum(len(points.positions) for points in (*supports, *between))
        self._seconds_per_point = (time.monotonic() - started) / max(drawn, 1)
        return SampledRun(
            number=number,
            name=run.name,
            fingerprint=fingerprint(self.encoding.task, design),
            params=design.params,
            traits=design.traits,
            code=geometry.code(),
            box=(design.shape.points.min(axis=0), design.shape.points.max(axis=0)),
            boundaries=frozenset(design.shape.named),
            supports=supports,
            between=between,
            numbers={output.name: as_learned(output, run)[0] for output in output_numbers(self.encoding.task)},
            spans={v.name: float(np.ptp(as_learned(v, run))) for outputs in self._supports for v in outputs},
            summary=_summary(self.encoding.task, design),
            last_time=run.mesh.times[-1] if run.mesh.times and not self.encoding.task.times else None,
        )

    def _points_per_support(self, number: int, design: Design) -> int:
        if not self._supports:
            return 0
        direct, moments = design.geometry.features(design.shape.points[:1])
        channels = sum(output.components for outputs in self._supports for output in outputs)
        values = direct.shape[1] + moments.shape[1] + WHITENED_VALUES
        bytes_per_point = 4 * values + 16 * channels * len(self.encoding.task.times or [0])
        count = min(MOST_POINTS, FEATURE_MEMORY * self._bytes / bytes_per_point) / len(self.data)
        if self.budget.seconds and self._seconds_per_point:
            seconds_per_run = (FEATURE_TIME * self.budget.seconds - self._seconds) / (len(self.data) - number)
            count = min(count, seconds_per_run / self._seconds_per_point)
        return max(FEWEST_POINTS_PER_RUN, int(count / len(self._supports)))

    def _keep_whole(self, sample: Sample, number: int, design: Design) -> None:
        if sample.whole is None:
            return
        shape = design.shape
        fields = morphed_fields(self.encoding.task)
        positions = {variable.name: design.places(variable)[0] for variable in fields}
        values = {variable.name: as_learned(variable, design.run) for variable in fields}
        facets = [group.corners for group in (*shape.surface.values(), *shape.named.values())]
        arrays = [shape.points, shape.cell_centres, *facets, *positions.values(), *values.values()]
        self._whole_bytes += sum(array.nbytes for array in arrays)
        sample.whole[number] = WholeRun(shape, positions, values)
        if self._whole_bytes > SHAPE_MEMORY * self._bytes:
            sample.whole = None


def _summary(task: MeshTask, design: Design) -> RunSummary:
    outputs = [as_learned(output, design.run) for output in task.with_role("output")]
    figures = tuple(float(figure) for values in outputs for figure in (values.mean(), values.std()))
    return RunSummary(params={name: own[0].tolist() for name, own in params_of(task, design).items()}, figures=figures)


def _drawn(design: Design, outputs: list[MeshVariable], count: int, random: np.random.Generator) -> SampledPoints:
    """Draw points by their positions, so that renumbering a mesh does not change which are drawn."""
    positions = design.places(outputs[0])[0]
    in_order = _in_order(positions)
    chosen = in_order[random.choice(len(in_order), min(count, len(in_order)), replace=False)]
    values = {output.name: as_learned(output, design.run)[chosen] for output in outputs}
    direct, moments = design.geometry.features(positions[chosen])
    return SampledPoints(chosen, positions[chosen], direct, moments, design.stencils(outputs[0], chosen), values)


def _between(
    design: Design, outputs: list[MeshVariable], drawn: SampledPoints, room: int, random: np.random.Generator
) -> SampledPoints | None:
    """Interpolate between some of the drawn places and two of their neighbours.

    Structured meshes and wall layers have their places at the same few distances from a wall in every run. From those
    alone, a network would learn nothing of the other distances that a finer mesh has.
    """
    positions = design.places(outputs[0])[0]
    if not 1 < len(positions) <= MOST_PLACES_FOR_BETWEEN:
        return None
    wanted = max(math.ceil(SHARE_BETWEEN * len(drawn.indices)), min(ENOUGH_BETWEEN, room - len(drawn.indices)))
    own = drawn.indices[:wanted]
    in_order = _in_order(positions)
    # On a grid, these are the place itself and the nearest along each axis.
    count = min(1 + 2 * (design.shape.cell_dimension or positions.shape[1]), len(positions))
    near = in_order[KDTree(positions[in_order], balanced_tree=False).query(positions[own], count)[1]]
    corners = np.column_stack([own, np.take_along_axis(near, random.integers(1, count, (len(own), 2)), axis=1)])
    weights = random.dirichlet(np.full(3, 0.7), len(own))[:, :, None]
    inside = (weights * positions[corners]).sum(axis=1)
    values = {output.name: (weights * as_learned(output, design.run)[corners]).sum(axis=1) for output in outputs}
    return SampledPoints(own, inside, *design.geometry.features(inside), None, values)


def _in_order(positions: np.ndarray) -> np.ndarray:
    return np.argsort(positions @ SORTING_DIRECTION[: positions.shape[1]])
