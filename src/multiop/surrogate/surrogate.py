"""A trained model together with its variables' description, scaling and provenance."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from multiop.data.align.query import query_from
from multiop.data.contents import Contents, from_memory
from multiop.data.files.file_set import Gathering, Paths
from multiop.data.files.streamed import BYTES_PER_PART
from multiop.data.formats.chunked import joined_parts, write_parts
from multiop.data.operator_data import OperatorData, variable_lines
from multiop.data.schema.description import Variable
from multiop.equations import OwnEquation, family_for
from multiop.errors import MultiopError, listing, warn
from multiop.models import name_of
from multiop.models.base import Model
from multiop.surrogate.evaluation import summary
from multiop.surrogate.evaluation.headline import both_errors
from multiop.surrogate.fitted import Data as Data
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.inference import rollout
from multiop.surrogate.inference.module import Differentiable
from multiop.surrogate.inference.predictor import Predictor
from multiop.surrogate.inference.request import Answering
from multiop.surrogate.io import container, file, onnx_export
from multiop.surrogate.uncertainty.ood import OODReport


class Surrogate:
    """Predicts the outputs for any inputs and parameters, in physical units. Made by `fit` or `load`."""

    def __init__(self, parts: FittedModel) -> None:
        self._parts, self._model, self._scaling = parts, parts.model.cpu().eval(), parts.scaling
        self._layout = parts.model.layout

    def predict(
        self,
        data: Data,
        *,
        at: Any = None,
        interval: float | None = None,
        until: float | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> xr.Dataset:
        """The outputs, samples first. `data` is arrays or files, and needs only the inputs and parameters.

        A variable without a sample axis serves every sample. `at` takes other points: a dict of coordinates
        for a new grid, such as `{"x": xs}`; DataArrays that share a dimension, for scattered points; or one
        array with a row for each point and a column for each coordinate.

        `interval=0.9` adds `NAME_lower` and `NAME_upper`, which hold that share of the true values. `until` takes
        a stepping model on to a later time. Inputs and parameters unlike those of training give a warning.
        """
        answering = self._answering(at, interval, until, device)
        prediction = joined_parts(*answering.parts(*self._sources(data), progress))
        answering.ood_report.reported()
        return prediction

    def predict_to(
        self,
        path: str | os.PathLike[str],
        data: Data,
        *,
        at: Any = None,
        interval: float | None = None,
        until: float | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> dict[str, Any]:
        """Write what `predict` gives, and return the facts of `multiop predict --json`.

        A `.nc` file is written part by part, so that it and the data may be larger than memory.
        """
        answering = self._answering(at, interval, until, device)
        parts, count = answering.parts(*self._sources(data), progress)
        sizes = write_parts(parts, count, Path(path))
        return {"path": str(path), "samples": count, "outputs": sizes, "unfamiliar": answering.ood_report.reported()}

    def evaluate(
        self,
        data: Data,
        *,
        equation: str | os.PathLike[str] | OwnEquation | None = None,
        keep_failed: bool = False,
        device: str = "cpu",
        progress: bool = False,
    ) -> dict[str, Any]:
        """Errors on `data`, beside the training mean's, under the keys of `multiop evaluate --json`.

        `relative_l2` is the mean over samples of ‖prediction − truth‖₂ / (‖truth‖₂ + 10⁻⁵). `variation_error` is
        relative to how much each output varies between samples instead, so that no unit or zero changes it.

        Given the data that it was fitted on with a `holdout`, it scores the held-out samples alone. Runs that failed
        are named and left out, unless `keep_failed`. With an `equation`, as `generate` takes it, there is also the
        `residual` of the predictions in it.
        """
        family = None if equation is None else family_for(equation)
        scored = self._scored(data, device, keep_failed=keep_failed)
        if scored.trained_on:
            warn(
                f"The model was trained on {scored.trained_on} of these {len(scored.rows)} samples, so the error "
                "flatters it. Score other samples, or train with --holdout 0.2."
            )
        ood_report = OODReport(self._parts.ood_detector)
        ood_report.add(scored.matched.given, scored.rows)
        residual = {} if family is None else {"residual": summary.residual_summary(scored, family)}
        return summary.summary(scored, scored.sums(progress)) | residual | {"unfamiliar": ood_report.reported()}

    def to_torch(self) -> torch.nn.Module:
        """A copy as a PyTorch module in physical units, differentiable in the inputs, parameters and points.

        `module({"u0": u0, "alpha": alpha}, at=points)` gives a dict of the outputs, samples first. `at` is
        optional, and is (point, coordinate) or (sample, point, coordinate).
        """
        return Differentiable(self._model, self._scaling)

    def export(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Write an ONNX model on the training points, and return its inputs' and outputs' shapes."""
        return onnx_export.export(Differentiable(self._model, self._scaling), self._parts.ood_detector, Path(path))

    def describe(self) -> dict[str, Any]:
        """The model, its variables with their ranges, and how it was trained, as `multiop inspect --json`."""
        description = self._layout.description
        variables = [
            variable.model_dump(mode="json", include={"name", "role", "dims", "shape", "units", "categories", "log"})
            | (self._scaling.of[variable.name].range() if variable.role != "coord" else _range_of_points(variable))
            | self._chosen_log_scale(variable)
            for variable in description.variables
        ]
        return {
            "model": name_of(self._model),
            "parameters": self._model.parameter_count(),
            "settings": self._model.settings.model_dump(mode="json"),
            "embeds_training_data": self._model.embeds_training_data,
            "variables": variables,
            "periodic": description.periodic,
            "training": self._parts.training.model_dump(mode="json"),
            "format_version": container.FORMAT_VERSION,
        }

    def _chosen_log_scale(self, variable: Variable) -> dict[str, list[int]]:
        """The entries of a parameter that training put on a log scale by itself."""
        scaling = self._scaling.of.get(variable.name)
        if scaling is None or variable.log or scaling.log_scale is None:
            return {}
        return {"log_entries": scaling.is_logarithmic().nonzero()[:, 0].tolist()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically."""
        file.write(Path(path), self._parts)

    def __repr__(self) -> str:
        training = self._parts.training
        error = both_errors(training.validation_error, training.variation_error)
        title = f"Surrogate: {name_of(self._model)}, validation error {error}"
        return "\n".join([title, *variable_lines(self._layout.description)])

    def _rewritten(self, model: Model, how: str) -> "Surrogate":
        return Surrogate(self._parts.with_model(model, how))

    def _predictor(self, device: str = "cpu", interval: float | None = None, until: float | None = None) -> Predictor:
        return self._parts.predictor(device, interval=interval, until=until)

    def _answering(self, at: Any, interval: float | None, until: float | None, device: str) -> Answering:
        query = None if at is None else query_from(self._layout, at)
        if until is None and query is not None:
            until = rollout.later_time(self._model, query.values.get(str(self._model.time_dim)))
        predictor = self._predictor(device, interval, until)
        if query is not None:
            query = replace(query, layout=predictor.layout)
            query.warn_outside()
        own_points = {coord.name for coord in self._layout.description.coords if coord.per_sample}
        if query is not None and own_points and not own_points & set(query.values):
            raise MultiopError(f"Each sample has its own points, so other points need {listing(own_points)}.")
        predictor.guard = (
            None if self._model.time_dim is None else rollout.Guard(predictor.scaling, self._model.time_dim)
        )
        return Answering(predictor, query, OODReport(self._parts.ood_detector), is_stretched=until is not None)

    def _later_time(self, contents: Contents) -> float | None:
        return self._parts.later_time(contents)

    def _gathering(self, paths: Paths, *, with_outputs: bool) -> Gathering:
        return self._parts.open_files(paths, with_outputs=with_outputs)

    def _contents(self, data: Data, *, with_outputs: bool) -> Contents:
        return self._parts.read_contents(data, with_outputs=with_outputs)

    def _sources(self, data: Data) -> tuple[Iterator[Contents], int | None]:
        """The data in parts that fit in memory, and its number of samples if there are several."""
        if isinstance(data, OperatorData) and len(data) > (step := max(1, BYTES_PER_PART // data._bytes_per_sample)):
            return (from_memory(data[at : at + step].dataset) for at in range(0, len(data), step)), len(data)
        if not isinstance(data, os.PathLike | Sequence):
            return iter([self._contents(data, with_outputs=False)]), None
        files = self._gathering(data, with_outputs=False)
        if not files.can_stream or len(files) <= (step := max(1, BYTES_PER_PART // files.bytes_per_sample)):
            return iter([files.whole()[0]]), None
        own_points = [coord.name for coord in self._layout.description.coords if coord.per_sample]
        parts = np.array_split(np.arange(len(files)), range(step, len(files), step))
        return (files.some(rows, own_points)[0] for rows in parts), len(files)

    def _scored(self, data: Data, device: str = "cpu", *, keep_failed: bool = False) -> summary.Scored:
        return self._parts.scored_samples(data, device, keep_failed=keep_failed)


def fitted_model(surrogate: Surrogate) -> FittedModel:
    """Return the fitted model behind a surrogate. This is for the library's other packages, not for users."""
    return surrogate._parts


def _range_of_points(coord: Variable) -> dict[str, Any]:
    return dict(zip(("min", "max"), np.transpose(coord.bounds).squeeze().tolist(), strict=True))


def load(path: str | os.PathLike[str], *, model: torch.nn.Module | None = None) -> Surrogate:
    """Open a surrogate file. Nothing in it is unpickled or run.

    A file that holds your own module needs `model`: one constructed like it, a copy of which gets the weights.
    """
    return Surrogate(file.read(Path(path), model))
