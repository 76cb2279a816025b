"""A first look at a few runs, which settles the size, the boundaries and the scales that all runs share."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from multiop.data.meshes.geometry import shape_of
from multiop.data.meshes.shape import HOLES, OUTER, Shape
from multiop.data.meshes.study import MeshData, UnusableRunError
from multiop.data.meshes.task import MeshTask, Run
from multiop.errors import MultiopError
from multiop.models.meshes.features import FeatureSettings
from multiop.surrogate.meshes.design import Encoding, UnsuitableRunError, as_learned
from multiop.surrogate.meshes.familiarity import named_runs

PILOT_RUNS = 7
MOST_NAMED_GROUPS = 8
# Named boundaries that cover this share of the whole boundary take the place of the outer one and the holes.
COVERS = 0.98
# The boundary's scales and the order of its moments. Each costs far more in three dimensions.
IN_A_PLANE = (0.015, 0.04, 0.1, 0.25), 2
IN_SPACE = (0.03, 0.08, 0.25), 1


@dataclass(frozen=True)
class _Glance:
    """What the pilot keeps of a run."""

    kind: tuple[int, tuple[int, ...]]
    lowest: np.ndarray
    highest: np.ndarray
    named: dict[str, float]
    """Each named boundary's share of the whole boundary."""
    input_levels: dict[str, tuple[float, float]]

    @classmethod
    def at(cls, task: MeshTask, run: Run, shape: Shape) -> "_Glance":
        whole = sum(facets.measures.sum() for facets in shape.surface.values()) or 1.0
        named = {name: float(facets.measures.sum() / whole) for name, facets in shape.named.items()}
        fields = {v.name: as_learned(v, run) for v in task.with_role("param", "input") if v.location != "run"}
        levels = {name: (float(values.mean()), float(values.std())) for name, values in fields.items()}
        return cls(
            (shape.cell_dimension, shape.axes), shape.points.min(axis=0), shape.points.max(axis=0), named, levels
        )


def encoding_for(data: MeshData) -> Encoding:
    """Settle the encoding from medians and majorities, so that one bad run among the few changes nothing."""
    glances = _glances(data)
    kind = Counter(glance.kind for glance in glances).most_common(1)[0][0]
    glances = [glance for glance in glances if glance.kind == kind]
    lowest = np.median([glance.lowest for glance in glances], axis=0)
    highest = np.median([glance.highest for glance in glances], axis=0)
    named = _named_groups(glances)
    is_covered = all(sum(glance.named.get(name, 0) for name in named) >= COVERS for glance in glances)
    scales, order = IN_SPACE if len(lowest) == 3 else IN_A_PLANE
    features = FeatureSettings(
        axes=kind[1],
        cell_dimension=kind[0],
        origin=tuple((lowest + highest) / 2),
        extents=tuple(highest - lowest),
        size=float((highest - lowest).max()) or 1.0,
        surface_groups=() if is_covered else (OUTER, HOLES),
        named_groups=named,
        scales=scales,
        moment_order=order,
    )
    levels = {
        name: _typical_level([glance.input_levels[name] for glance in glances]) for name in glances[0].input_levels
    }
    return Encoding(task=data.task, features=features, input_levels=levels)


def _glances(data: MeshData) -> list[_Glance]:
    """Read runs from all over the study, and further ones in place of any that cannot be used."""
    spread = np.linspace(0, len(data) - 1, PILOT_RUNS).round().astype(int).tolist()
    glances, failures = [], []
    for number in dict.fromkeys([*spread, *range(len(data))]):
        try:
            run = data.run(number)
            glances.append(_Glance.at(data.task, run, shape_of(run.mesh)))
        except (UnusableRunError, UnsuitableRunError) as error:
            failures.append((data.names[number], error.cause))
        if len(glances) == PILOT_RUNS:
            break
    if not glances:
        raise MultiopError(f"None of the {len(data):,} runs can be used:{named_runs(failures)}")
    return glances


def _named_groups(glances: list[_Glance]) -> tuple[str, ...]:
    """A name that only one run has, such as a mesher's own number, says nothing about the others."""
    counts = Counter(name for glance in glances for name in glance.named)
    common = [name for name in sorted(counts) if counts[name] >= min(2, len(glances))]
    return tuple(sorted(sorted(common, key=lambda name: -counts[name])[:MOST_NAMED_GROUPS]))


def _typical_level(levels: list[tuple[float, float]]) -> tuple[float, float]:
    means, deviations = np.transpose(levels)
    centre = float(np.median(means))
    return centre, float(np.median(np.hypot(means - centre, deviations))) or abs(centre) or 1.0
