"""What training on a study of meshes produces, and its prediction for one design."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from multiop.data.meshes.task import MeshVariable
from multiop.data.schema.description import Record
from multiop.models.meshes.morph import MorphModel
from multiop.models.meshes.network import NAME as MESH_MNO
from multiop.surrogate.inference.predictor import LOWER, UPPER
from multiop.surrogate.io.container import FORMAT_VERSION
from multiop.surrogate.meshes.design import (
    Design,
    Encoding,
    as_learned,
    as_stored,
    fields_by_support,
    input_fields,
    morphed_fields,
    output_numbers,
)
from multiop.surrogate.meshes.familiarity import Familiarity
from multiop.surrogate.meshes.fields import FieldModel
from multiop.surrogate.meshes.numbers import NumberModel, plain_figures
from multiop.surrogate.meshes.summaries import RunSummary
from multiop.surrogate.scaling.limits import Limits

MORPH = "morph"
# The features of so many points are held at once.
POINTS_AT_ONCE = 32_768


class MeshTraining(Record):
    """How a surrogate of meshes was made. Its errors are mean relative L2 errors on runs that were left out."""

    samples: int
    validation_samples: int
    chosen: dict[str, str]
    """The model that predicts each output."""
    errors: dict[str, dict[str, float | None]]
    """By output, the error of each model and baseline."""
    spreads: dict[str, float]
    """Each output's root mean square distance from its mean over all runs and points."""
    mirrored_axes: tuple[str, ...]
    """The axes along which the study proved symmetric, so that the network learned from mirror images too."""
    named_runs: tuple[dict[str, Any], ...]
    steps: int
    seconds: float | None
    interrupted: bool
    settings: dict[str, Any]
    versions: dict[str, str]
    seen: tuple[str, ...]
    held_out: tuple[str, ...]
    """The fingerprints of the runs that were trained on, and of those that `holdout` kept from training."""


@dataclass(frozen=True)
class Prediction:
    """One design's outputs, each as (time, place, component)."""

    values: dict[str, np.ndarray]
    bounds: dict[str, tuple[np.ndarray, np.ndarray]]
    doubt: str | None
    """What is unusual about the design, if anything is."""

    def with_bounds(self, name: str) -> dict[str, np.ndarray]:
        """Return an output, and its bounds if there are any, under the names that users get."""
        bounds = zip((name + LOWER, name + UPPER), self.bounds.get(name, ()), strict=False)
        return {name: self.values[name], **dict(bounds)}


@dataclass(frozen=True)
class FittedMeshModel:
    """Everything that the file of a surrogate of meshes holds."""

    encoding: Encoding
    fields: FieldModel | None
    morph: MorphModel | None
    """It is kept only if it predicts some output better than the network."""
    numbers: NumberModel | None
    familiarity: Familiarity
    training: MeshTraining
    limits: Limits
    """The lowest and highest value of some outputs, to which their predictions are clipped."""
    runs: tuple[RunSummary, ...]

    def predict(self, design: Design, share: float | None = None) -> Prediction:
        """Predict every output, with the bounds that hold this `share` of the true values."""
        task, code = self.encoding.task, design.geometry.code()
        found: list[tuple[MeshVariable, list[np.ndarray]]] = []
        morphed = self._morphed(design)
        for outputs in fields_by_support(task):
            found += zip(outputs, self._fields_on_one_support(design, outputs, morphed, share), strict=True)
        if self.numbers is not None:
            predicted = self.numbers.predict(plain_figures(design.params, design.traits, code), share)
            found += zip(output_numbers(task), predicted, strict=True)
        values, bounds = {}, {}
        for output, arrays in found:
            low, high = self.limits.get(output.name, (-np.inf, np.inf))
            values[output.name], *ends = (as_stored(output, array).clip(low, high) for array in arrays)
            if ends:
                bounds[output.name] = ends[0], ends[1]
        return Prediction(values, bounds, self.familiarity.doubt(design.traits, code))

    def _morphed(self, design: Design) -> dict[str, np.ndarray]:
        if self.morph is None or self.fields is None:
            return {}
        fields = morphed_fields(self.encoding.task)
        inputs = [as_learned(given, design.run) for given in input_fields(self.encoding.task)]
        params = self.fields.standard_params(design.params).cpu().numpy()
        predicted = self.morph.predict(design.shape, params, [design.places(field)[0] for field in fields], inputs)
        pairs = zip(fields, predicted, strict=False)
        return {output.name: values for output, values in pairs if self.training.chosen[output.name] == MORPH}

    @torch.no_grad()
    def _fields_on_one_support(
        self, design: Design, outputs: list[MeshVariable], morphed: dict[str, np.ndarray], share: float | None
    ) -> list[list[np.ndarray]]:
        """Return each output's values, and with a `share` its two bounds, as (place, channel)."""
        model = self.fields
        assert model is not None
        if share is None and all(output.name in morphed for output in outputs):
            return [[morphed[output.name]] for output in outputs]
        positions, centres = design.places(outputs[0])[0], model.centres(design.params)
        parts: dict[str, list[list[np.ndarray]]] = {output.name: [] for output in outputs}
        for start in range(0, len(positions), POINTS_AT_ONCE):
            points = np.arange(start, min(start + POINTS_AT_ONCE, len(positions)))
            rows = model.rows(*design.geometry.features(positions[points]), design.params)
            stencils = design.stencils(outputs[0], points) if model.speckle else None
            average = model.by_member(rows, stencils).mean(dim=0)
            for name, of_output in parts.items():
                centre = average[:, model.channels[name]]
                if name in morphed:
                    centre = model.scaled(name, morphed[name][points], centres)
                scaled = [centre]
                if share is not None:
                    half_width = model.intervals.half_widths(name, rows, share)
                    scaled += [centre - half_width, centre + half_width]
                of_output.append([model.unscaled(name, values, centres) for values in scaled])
        return [[np.concatenate(pieces) for pieces in zip(*of_output, strict=True)] for of_output in parts.values()]

    def describe(self) -> dict[str, Any]:
        """Return the model, its variables and its training, under the keys of `multiop inspect --json`."""
        task, features, chosen = self.encoding.task, self.encoding.features, list(self.training.chosen.values())
        training = self.training.model_dump(mode="json", exclude={"seen", "held_out"})
        errors = [self.training.errors[name][model] for name, model in self.training.chosen.items()]
        speckled = self.fields.speckled_outputs() if self.fields else []
        measured = [error for error in errors if error is not None]
        return {
            "model": MESH_MNO if MESH_MNO in chosen else chosen[0],
            "parameters": sum(weights.numel() for weights in self.fields.parameters()) if self.fields else 0,
            "settings": self.fields.sizes.options.model_dump() if self.fields else {},
            "embeds_training_data": bool(self.morph or self.numbers or self.runs[0].params),
            "variables": [variable.model_dump(mode="json") for variable in task.variables],
            "meshes": {
                "axes": ["xyz"[axis] for axis in features.axes],
                "cell_dimension": features.cell_dimension,
                "boundaries": list(features.named_groups),
                "times": list(task.times),
                "ranges": self.familiarity.ranges,
            },
            "speckled_outputs": [name for name in speckled if self.training.chosen[name] == MESH_MNO],
            "training": training | {"validation_error": float(np.mean(measured)) if measured else None},
            "format_version": FORMAT_VERSION,
        }
