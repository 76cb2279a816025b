"""What `mesh-mno` trains on: the sampled points of all runs, each as one row."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from multiop.data.schema.description import Record
from multiop.surrogate.meshes.fields import FieldModel
from multiop.training.meshes.sampling import SampledPoints, SampledRun

# A run whose field is weaker than this share of the typical one counts no more than one at that share.
WEAKEST_RUN = 0.2
# A mirrored row has this in a feature of its own, so that the network can learn where a symmetry is not exact.
MIRROR_MARK = 0.5
# An interpolated value is less exact than the solver's, so it yields to those wherever both are near.
WEIGHT_BETWEEN = 0.3


class Mirror(Record):
    """The sign that everything takes when a run is reflected along one of its axes."""

    axis: int
    direct: tuple[float, ...]
    moments: tuple[float, ...]
    params: tuple[float, ...]
    channels: tuple[float, ...]


@dataclass(frozen=True)
class TrainingRows:
    """The sampled points of all runs, one after another."""

    features: Tensor
    targets: Tensor
    weights: Tensor
    """Each output's weight at each point, which is 0 where the point does not carry it."""
    runs: Tensor
    """The place of each point's run in the list of runs."""

    @classmethod
    def of(cls, model: FieldModel, runs: Sequence[SampledRun], mirrors: Sequence[Mirror] = ()) -> Self:
        """Whiten the features and scale the outputs. With mirrors, each point is also reflected in one of them."""
        reflected = [(mirror, slice(number, None, len(mirrors))) for number, mirror in enumerate(mirrors)]
        return cls._of_views(model, runs, [(None, slice(None)), *reflected])

    @classmethod
    def mirrored(cls, model: FieldModel, runs: Sequence[SampledRun], mirror: Mirror) -> Self:
        """Return the rows of the mirror images alone."""
        return cls._of_views(model, runs, [(mirror, slice(None))])

    @classmethod
    def _of_views(cls, model: FieldModel, runs: Sequence[SampledRun], views: list[tuple[Mirror | None, slice]]) -> Self:
        supports = [(place, points, 1.0) for place, run in enumerate(runs) for points in run.supports]
        supports += [(place, points, WEIGHT_BETWEEN) for place, run in enumerate(runs) for points in run.between]
        count = sum(len(points.direct[chosen]) for _, points, _ in supports for _, chosen in views)
        # Joining the parts afterwards would hold them all twice.
        tables: list[Tensor] = []
        start = 0
        for (place, points, weight), (mirror, chosen) in itertools.product(supports, views):
            features, targets, weights, places = _rows_of(model, runs[place], points, place, mirror, chosen)
            parts = features, targets, weight * weights, places
            tables = tables or [part.new_empty(count, *part.shape[1:]) for part in parts]
            for table, part in zip(tables, parts, strict=True):
                table[start : start + len(part)] = part
            start += len(parts[0])
        return cls(*tables)


def _rows_of(
    model: FieldModel, run: SampledRun, points: SampledPoints, place: int, mirror: Mirror | None, chosen: slice
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the fields of `TrainingRows` for some of a run's points."""
    direct, moments, params = points.direct[chosen], points.moments[chosen], run.params
    signs = np.ones(len(model.output_centre))
    if mirror is None:
        features = model.rows(direct, moments, params)
    else:
        params, signs = params * mirror.params, np.array(mirror.channels)
        features = model.rows(direct * torch.tensor(mirror.direct), moments * torch.tensor(mirror.moments), params)
        features[:, -1 - mirror.axis] = MIRROR_MARK
    own_centres, centres = model.centres(run.params), model.centres(params)
    targets = features.new_zeros(len(features), len(model.output_centre))
    weights = features.new_zeros(len(features), len(model.channels))
    for number, (name, channels) in enumerate(model.channels.items()):
        if name in points.values:
            values = points.values[name]
            strength = model.scaled(name, values, own_centres).square().mean().sqrt().clamp_min(WEAKEST_RUN)
            targets[:, channels] = model.scaled(name, values[chosen] * signs[channels], centres)
            weights[:, number] = 1 / (strength * values.shape[1] ** 0.5)
    return features, targets, weights, torch.full_like(weights[:, 0], place, dtype=torch.long)
