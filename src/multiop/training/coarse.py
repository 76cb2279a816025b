"""Cheap runs of a coarser solver, from which a network learns beside the fine ones."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from multiop.data.align.resample import match
from multiop.data.contents import from_memory
from multiop.data.files.read_as_trained import read_for
from multiop.data.operator_data import OperatorData, layout_of, read_spec_of, wrap_checked
from multiop.errors import MultiopError, argument, warn
from multiop.models.base import Model, TrainConfig
from multiop.models.batch import Batch, Samples
from multiop.models.field_network import FieldNet
from multiop.surrogate.fitted import Data
from multiop.surrogate.scaling import Scaling
from multiop.training.loop import Run
from multiop.training.objective import DataTerm

# A coarse run has diverged if it reaches this many times as far from the mean as any fine run.
DIVERGED = 30.0
# The coarse runs count by the root of how many more they are, up to this factor. A few fine runs would otherwise bend
# the network to themselves.
MOST_WEIGHT = 4.0


def read_coarse(coarse: Data, fine: OperatorData) -> OperatorData:
    """Read the coarse runs as the fine ones were read, and interpolate them to the fine points."""
    layout, read_spec = layout_of(fine), read_spec_of(fine)
    if layout.geometry.varies:
        raise MultiopError(
            f"{argument('coarse')} needs fine runs that share their points, but {layout.geometry.value}."
        )
    if isinstance(coarse, os.PathLike | Sequence):
        contents = read_for(layout, read_spec, coarse, with_outputs=True).whole()[0]
    else:
        contents = from_memory(coarse.dataset if isinstance(coarse, OperatorData) else coarse)
    arrays = match(layout, contents, with_outputs=True, resamples_outputs=True).given
    # The groups of the fine runs say nothing of these.
    description = layout.description
    description = description if description.group in arrays else description.model_copy(update={"group": None})
    values = {**layout.coordinates, **arrays}
    variables = {variable.name: (variable.full_dims, values[variable.name]) for variable in description.variables}
    coords = {dim: layout.coordinates[dim] for dim in description.gridded}
    return wrap_checked(xr.Dataset(variables, coords), description, read_spec)


def scaled_coarse(coarse: OperatorData, scaling: Scaling, fine: Samples) -> Samples:
    """Scale the coarse runs as the fine ones are, and leave out those that failed."""
    samples = scaling.samples(coarse, np.arange(len(coarse))).to(fine.device)
    is_sound = samples.known().any(dim=1) & (samples.y.abs().amax(dim=1) <= DIVERGED * fine.y.abs().max())
    if not is_sound.any():
        raise MultiopError("No coarse run holds values of the size of the fine runs'. Check their units.")
    if not is_sound.all():
        failed = (~is_sound).nonzero()[:, 0].tolist()
        warn(f"{len(failed):,} coarse run(s) failed or diverged, and are left out. The first is sample {failed[0]}.")
    return samples[torch.nonzero(is_sound)[:, 0]]


class CoarseTerm(DataTerm):
    """The misfit to the coarse runs, which the network is told are coarse."""

    def __init__(self, model: FieldNet, recipe: TrainConfig, samples: Samples) -> None:
        self.is_squared = recipe.loss == "mse"
        samples = samples.with_rms_errors() if self.is_squared else samples
        self.estimator = model.error_estimator(samples, recipe, are_coarse=True)
        self.weight = 1.0

    def loss(self, minibatch: Any) -> Tensor:
        return self.weight * super().loss(minibatch)


class RunWithCoarse(Run):
    """The usual training loop, with a `CoarseTerm` in its objective."""

    def __init__(
        self, model: FieldNet, recipe: TrainConfig, validate: Callable[[Model], float], seed: int, coarse: Samples
    ) -> None:
        super().__init__(model, recipe, validate, seed)
        with torch.no_grad():
            self._coarse_term = CoarseTerm(model, recipe, coarse)
        self._coarse_count = len(coarse)

    def use(self, samples: Batch | None, *, window: int | None = None, most_samples: int | None = None) -> None:
        super().use(samples, window=window, most_samples=most_samples)
        if self._objective is not None and samples is not None:
            self._coarse_term.weight = float(np.clip((self._coarse_count / len(samples)) ** 0.5, 1, MOST_WEIGHT))
            self._objective.terms.append(self._coarse_term)
