"""A trained model together with its variables' description, scaling and provenance."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from pydantic import ValidationError

from multiop import terminal
from multiop.data.contents import Contents, from_memory
from multiop.data.description import Variable
from multiop.data.gathering import Paths
from multiop.data.layout import Layout
from multiop.data.matching import Matched, match, warn_of_unused_points
from multiop.data.operator_data import OperatorData, variable_lines
from multiop.data.queries import query_from
from multiop.data.recipe import Recipe
from multiop.data.rereading import read_for
from multiop.errors import MultiopError, listing, warn
from multiop.models import MODELS, name_of
from multiop.models.model import Model
from multiop.models.own_model import OWN, OwnModel
from multiop.surrogate import evaluation, prediction, storage
from multiop.surrogate.metadata import Metadata, Training
from multiop.surrogate.provenance import fingerprints
from multiop.surrogate.scaling import Scaling

Data = OperatorData | xr.Dataset | Mapping[str, Any] | Contents | Paths


class Surrogate:
    """Predicts the outputs for any inputs and parameters, in physical units. Made by `fit` or `load`."""

    def __init__(
        self,
        model: Model,
        scaling: Scaling,
        recipe: Recipe,
        training: Training,
        seen: np.ndarray,
        held_out: np.ndarray,
    ) -> None:
        self._model, self._scaling, self._training = model.cpu().eval(), scaling, training
        self._layout, self._recipe, self._seen, self._held_out = model.layout, recipe, seen, held_out

    def predict(self, data: Data, *, at: Any = None, progress: bool = False) -> xr.Dataset:
        """The outputs, samples first. `data` is arrays or files, and needs only the inputs and parameters.

        A variable without a sample axis serves every sample. `at` takes other points: a dict of coordinates
        for a new grid, such as `{"x": xs}`; DataArrays that share a dimension, for scattered points; or one
        array with a row for each point and a column for each coordinate.
        """
        query = None if at is None else query_from(self._layout, at)
        own_points = {coord.name for coord in self._layout.description.coords if coord.per_sample}
        if query is not None and own_points and not own_points & set(query.values):
            raise MultiopError(f"Each sample has its own points, so other points need {listing(own_points)}.")
        contents, with_points = self._contents(data, with_outputs=False), self._needs_own_points(query is not None)
        matched = match(self._layout, contents, with_outputs=False, with_points=with_points)
        if query is None:
            warn_of_unused_points(contents, matched.query)
        return prediction.tagged(self._predicted(replace(matched, query=query or matched.query), progress), contents)

    def evaluate(self, data: Data, *, progress: bool = False) -> dict[str, Any]:
        """Errors on `data`, beside the training mean's, under the keys of `multiop evaluate --json`.

        `relative_l2` is the mean over samples of ‖prediction − truth‖₂ / (‖truth‖₂ + 10⁻⁵). Given the data
        that it was fitted on with a `holdout`, it scores the held-out samples alone.
        """
        matched = self._with_outputs(data)
        rows, seen = self._scored(matched)
        scores_holdout = len(rows) < len(seen)
        matched = matched.rows(rows) if scores_holdout else matched
        if trained_on := int(seen[rows].sum()):
            warn(
                f"The model was trained on {trained_on} of these {len(rows)} samples, so the error flatters it. "
                "Score other samples, or train with --holdout 0.2."
            )
        result = evaluation.summary(matched, self._scaling, self._sums(matched, progress), rows)
        return result | {"trained_on": trained_on, "holdout_only": scores_holdout}

    def describe(self) -> dict[str, Any]:
        """The model, its variables with their ranges, and how it was trained, as `multiop inspect --json`."""
        description = self._layout.description
        variables = [
            variable.model_dump(mode="json", include={"name", "role", "dims", "shape", "units", "categories", "log"})
            | (self._scaling.of[variable.name].range() if variable.role != "coord" else _range_of_points(variable))
            for variable in description.variables
        ]
        return {
            "model": name_of(self._model),
            "parameters": self._model.parameter_count(),
            "settings": self._model.settings.model_dump(mode="json"),
            "embeds_training_data": self._model.embeds_training_data,
            "variables": variables,
            "periodic": description.periodic,
            "training": self._training.model_dump(mode="json"),
            "format_version": storage.FORMAT_VERSION,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically."""
        coordinates = {
            str(i): torch.tensor(self._layout.coordinates[name])
            for i, name in enumerate(self._layout.description.coordinate_names)
        }
        parts = {
            "model": self._model.state_dict(),
            "scaling": self._scaling.state_dict(),
            "coordinates": coordinates,
            "samples": {"seen": torch.from_numpy(self._seen), "held_out": torch.from_numpy(self._held_out)},
        }
        if isinstance(self._model, OwnModel):
            parts["own"] = {"signature": self._model.signature()}
        metadata = Metadata(
            model=name_of(self._model),
            settings=self._model.settings.model_dump(mode="json"),
            description=self._layout.description,
            recipe=self._recipe,
            training=self._training,
        )
        tensors = {f"{part}.{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
        storage.write(Path(path), tensors, metadata.model_dump(mode="json"))

    def __repr__(self) -> str:
        error = terminal.percent(self._training.validation_error)
        title = f"Surrogate: {name_of(self._model)}, validation error {error}"
        return "\n".join([title, *variable_lines(self._layout.description)])

    def _rewritten(self, model: Model, how: str) -> "Surrogate":
        """With another model of the same variables, whose error is not measured."""
        changes = {"choice": how, "validation_error": None, "contenders": (), "curve": ()}
        training = self._training.model_copy(update=changes)
        return Surrogate(model, self._scaling, self._recipe, training, self._seen, self._held_out)

    def _needs_own_points(self, has_other_points: bool) -> bool:
        return not (has_other_points and self._model.mesh_free)

    def _contents(self, data: Data, *, with_outputs: bool) -> Contents:
        if isinstance(data, os.PathLike | Sequence):
            return read_for(self._layout, self._recipe, data, with_outputs=with_outputs)
        return from_memory(data.dataset if isinstance(data, OperatorData) else data)

    def _with_outputs(self, data: Data) -> Matched:
        return match(self._layout, self._contents(data, with_outputs=True), with_outputs=True)

    def _scored(self, matched: Matched) -> tuple[np.ndarray, np.ndarray]:
        """The rows to score, and which of all rows the model was trained on."""
        marks = fingerprints(matched.data)
        held_out, seen = np.isin(marks, self._held_out), np.isin(marks, self._seen)
        return np.flatnonzero(held_out | ~seen) if held_out.any() else np.arange(len(marks)), seen

    def _predicted(self, matched: Matched, progress: bool = False) -> xr.Dataset:
        with terminal.progress("Predicting", shown=progress) as report:
            return prediction.labelled(self._model, self._scaling, matched.given, matched.query, report)

    def _sums(self, matched: Matched, progress: bool = False) -> evaluation.Sums:
        with terminal.progress("Evaluating", shown=progress) as report:
            answers = prediction.predictions(self._model, self._scaling, matched.given, matched.query, report)
            return evaluation.sums_of_squares(matched, self._scaling, answers)


def _range_of_points(coord: Variable) -> dict[str, Any]:
    return dict(zip(("min", "max"), np.transpose(coord.bounds).squeeze().tolist(), strict=True))


def load(path: str | os.PathLike[str], *, model: torch.nn.Module | None = None) -> Surrogate:
    """Open a surrogate file. Nothing in it is unpickled or run.

    A file that holds your own module needs `model`: one constructed like it, a copy of which gets the weights.
    """
    path = Path(path)
    tensors, content = storage.read(path)

    def part(prefix: str) -> dict[str, torch.Tensor]:
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    if storage.NETWORK in content:
        raise MultiopError(f"'{path}' is a compiled network, not a surrogate. Run it with multiop.theory.load_network.")
    if (name := content.get("model")) not in (*MODELS, OWN):
        raise MultiopError(f"'{path}' holds a model, '{name}', that this release does not have. Upgrade multiop.")
    try:
        metadata = Metadata.model_validate(content)
        names = metadata.description.coordinate_names
        layout = Layout(
            metadata.description, {name: tensors[f"coordinates.{i}"].numpy() for i, name in enumerate(names)}
        )
        restored, scaling = _restored(path, metadata, layout, part("model."), model), Scaling(layout)
        scaling.load_state_dict(part("scaling."))
        seen, held_out = tensors["samples.seen"].numpy(), tensors["samples.held_out"].numpy()
    except (ValidationError, RuntimeError, LookupError) as error:
        raise storage.damaged(path, "its tensors and its description disagree") from error
    if isinstance(restored, OwnModel):
        stored = tensors["own.signature"]
        if (restored.signature() - stored).norm() > 1e-3 * stored.norm():
            warn(
                f"With the weights of '{path}', this module gives other values than the one that was trained. "
                "Its predictions are wrong unless it is random: construct it as it was, with the same activations."
            )
    return Surrogate(restored, scaling, metadata.recipe, metadata.training, seen, held_out)


def _restored(
    path: Path, metadata: Metadata, layout: Layout, state: dict[str, torch.Tensor], module: torch.nn.Module | None
) -> Model:
    if metadata.model != OWN:
        if module is not None:
            raise MultiopError(f"'{path}' holds the built-in model '{metadata.model}'. Leave out model=.")
        kind = MODELS[metadata.model]
        with torch.random.fork_rng(devices=[]):
            model = kind(layout, kind.Settings.model_validate(metadata.settings))
        model.load_state_dict(state)
        return model
    name = metadata.settings["module"]
    if not isinstance(module, torch.nn.Module):
        raise MultiopError(
            f"'{path}' holds the weights of a module of your own, {name}, but no code. Open it from Python with "
            f"one constructed like it: multiop.load(path, model={name}(…))."
        )
    model = OwnModel(layout, module)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        first = str(error).splitlines()[1].strip().replace("operators.0.", "")[:300]
        raise MultiopError(
            f"The weights in '{path}' are those of a {name}, and do not fit this {type(module).__name__}: {first} "
            "Construct it as it was for training."
        ) from error
    return model
