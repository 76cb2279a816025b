"""Trying the morph, which serves designs of one topology."""

import time
import warnings
from dataclasses import dataclass

import numpy as np

from multiop.data.meshes.task import MeshTask
from multiop.errors import MultiopError, argument
from multiop.models.meshes.morph import MorphModel, MorphRun, fit_morph
from multiop.surrogate.meshes.design import input_fields, morphed_fields
from multiop.surrogate.meshes.fields import FieldModel
from multiop.training.budget import Budget
from multiop.training.meshes.sampling import Sample, SampledRun

# The share of the budget that it may take under `auto`, and when it is asked for.
SHARE, SHARE_WHEN_NAMED = 0.2, 0.8


@dataclass(frozen=True)
class Morphing:
    """The model, and the runs as it reads them. `names` are those of its outputs, and then of its inputs."""

    model: MorphModel
    runs: list[MorphRun]
    names: list[str]

    def left_out(self, place: int, run: SampledRun) -> dict[str, np.ndarray]:
        """Predict the sampled points of the run at this place in the list, with that run left out."""
        own = self.runs[place]
        with warnings.catch_warnings(action="ignore"):
            predicted = self.model.predict(own.shape, own.params, own.places, without_run=place)
        return {name: values[run.points_of(name).indices] for name, values in zip(self.names, predicted, strict=False)}


def try_morphing(
    task: MeshTask,
    fields: FieldModel,
    sample: Sample,
    runs: list[SampledRun],
    budget: Budget,
    is_named: bool,
) -> Morphing | None:
    """Return None where the designs cannot be morphed, or raise an error if the morph was asked for."""
    if sample.whole is None:
        if is_named:
            raise MultiopError(f"Morphing holds all the runs at once, and these need a larger {argument('memory')}.")
        return None
    names = [variable.name for variable in morphed_fields(task)]
    morph_runs = []
    for run in runs:
        whole, params = sample.whole[run.number], fields.standard_params(run.params).numpy()
        positions, values = [whole.positions[name] for name in names], [whole.values[name] for name in names]
        morph_runs.append(MorphRun(whole.shape, params, positions, values, len(input_fields(task))))
    seconds = budget.seconds and budget.seconds * (SHARE_WHEN_NAMED if is_named else SHARE)
    model = fit_morph(morph_runs, deadline=seconds and time.perf_counter() + seconds)
    if model is None:
        if is_named:
            raise MultiopError(
                "These designs cannot be morphed onto each other. Their holes or features differ, or matching them "
                f"needs more {argument('time')}. Leave out {argument('model')}."
            )
        return None
    return Morphing(model, morph_runs, names)
