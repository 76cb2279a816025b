"""What training produces, with the interface that the rest of the library uses."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from torch import Tensor

from multiop import terminal
from multiop.data.align.resample import match
from multiop.data.contents import Contents, from_memory
from multiop.data.files.file_set import FileSet, Paths
from multiop.data.files.read_as_trained import read_for
from multiop.data.operator_data import OperatorData
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout
from multiop.data.schema.read_spec import ReadSpec
from multiop.equations.family import Family
from multiop.errors import MultiopError, argument, listing, warn
from multiop.models import name_of
from multiop.models.average import Average
from multiop.models.base import Model
from multiop.surrogate.evaluation.scored_samples import scored_samples
from multiop.surrogate.evaluation.source import MatchedSource, contents_at, is_too_large_to_hold
from multiop.surrogate.evaluation.summary import Scored, residual_summary, summary
from multiop.surrogate.inference import rollout
from multiop.surrogate.inference.predictor import LOWER, UPPER, Predictor
from multiop.surrogate.io.container import FORMAT_VERSION
from multiop.surrogate.io.metadata import Training
from multiop.surrogate.scaling import Scaling
from multiop.surrogate.uncertainty.intervals import ConformalIntervals
from multiop.surrogate.uncertainty.ood import OODDetector, OODReport

Data = OperatorData | xr.Dataset | Mapping[str, Any] | Contents | Paths


@dataclass(frozen=True)
class FittedModel:
    """A trained model with everything else that a surrogate file holds.

    Users see it through `Surrogate`. The library's other packages get it from `fitted_model(surrogate)`.
    """

    model: Model
    scaling: Scaling
    ood_detector: OODDetector
    intervals: ConformalIntervals | None
    """A model that was rewritten after training has none."""
    read_spec: ReadSpec
    """New files are read as the training files were."""
    training: Training
    seen: np.ndarray
    """The fingerprints of the samples that the model was trained or validated on."""
    held_out: np.ndarray
    """The fingerprints of the samples that `holdout` kept from training."""
    design: Tensor | None = None
    """The scaled parameters of the runs, if they are few and have no input functions."""

    @property
    def layout(self) -> Layout:
        """The variables and the points that the model was trained on."""
        return self.model.layout

    def open_files(self, paths: Paths, *, with_outputs: bool) -> FileSet:
        """Open files as the training files were opened, without loading their values."""
        return read_for(self.layout, self.read_spec, paths, with_outputs=with_outputs)

    def read_contents(self, data: Data, *, with_outputs: bool) -> Contents:
        """Return the named arrays of files or of data in memory, not yet matched to the model's variables."""
        if isinstance(data, os.PathLike | Sequence):
            return self.open_files(data, with_outputs=with_outputs).whole()[0]
        return from_memory(data.dataset if isinstance(data, OperatorData) else data)

    def later_time(self, contents: Contents) -> float | None:
        """Return the last time in `contents`, if it lies past the training times and the model can step on to it."""
        name = self.layout.description.gridded.get(str(self.model.time_dim), "")
        has_times = name in contents.arrays and contents[name].dtype.kind in "fiu"
        return rollout.later_time(self.model, contents.load(name) if has_times else None)

    def predictor(self, device: str = "cpu", *, interval: float | None = None, until: float | None = None) -> Predictor:
        """Return what runs the model on `device`: with intervals of a given coverage, or on to a later time."""
        if interval is not None:
            intervals = self._checked_intervals(until)
            return Predictor(self.model, self.scaling, device, (intervals, intervals.checked_level(interval)))
        if until is not None:
            return Predictor(*rollout.extend_in_time(self.model, self.scaling, until), device)
        return Predictor(self.model, self.scaling, device)

    def _checked_intervals(self, until: float | None) -> ConformalIntervals:
        if until is not None:
            raise MultiopError(
                f"Intervals are calibrated on the training times alone. Leave out {argument('interval')}."
            )
        if self.intervals is None:
            raise MultiopError(
                f"This model was rewritten after training, so it has no intervals. Train it with {argument('init')}."
            )
        description = self.layout.description
        bounds = {output.name + suffix for output in description.outputs for suffix in (LOWER, UPPER)}
        if taken := bounds & {variable.name for variable in description.variables}:
            raise MultiopError(f"An interval would be named {listing(taken)}, as a variable is. Rename that variable.")
        return self.intervals

    def scored_samples(self, data: Data, device: str = "cpu", *, keep_failed: bool = False) -> Scored:
        """Read data with known outputs, and select the samples that an error is measured on."""
        files = self.open_files(data, with_outputs=True) if isinstance(data, os.PathLike | Sequence) else None
        if files is not None and is_too_large_to_hold(files):
            predictor = self.predictor(device, until=self.later_time(contents_at(files, self.layout, np.arange(1))))
            source = MatchedSource.in_files(files, predictor.layout)
        else:
            contents = self.read_contents(data, with_outputs=True) if files is None else files.whole()[0]
            predictor = self.predictor(device, until=self.later_time(contents))
            matched = match(predictor.layout, contents, with_outputs=True)
            source = MatchedSource.in_memory(matched, [] if files is None else files.origins())
        return scored_samples(self, predictor, source, keep_failed=keep_failed)

    def evaluate(
        self, data: Data, family: Family | None, device: str, *, keep_failed: bool, progress: bool
    ) -> dict[str, Any]:
        """Return what `Surrogate.evaluate` does, with the residual in the equation of `family` if there is one."""
        with terminal.progress("Reading", shown=progress):
            scored = self.scored_samples(data, device, keep_failed=keep_failed)
        if scored.trained_on:
            warn(
                f"The model was trained on {scored.trained_on} of these {len(scored.rows)} samples, so the error "
                f"flatters it. Score other samples, or train with {argument('holdout', 0.2)}."
            )
        ood_report = OODReport(self.ood_detector)
        sums = scored.sums(progress, ood_report)
        residual = {} if family is None else {"residual": residual_summary(scored, family)}
        return summary(scored, sums) | residual | {"unfamiliar": ood_report.reported()}

    def describe(self) -> dict[str, Any]:
        """Return the model, its variables and its training, under the keys of `multiop inspect --json`."""
        description = self.layout.description
        # An average goes by its first network, so that the name is always one that `fit` takes.
        leading, average = self.model, {}
        if isinstance(self.model, Average):
            leading = self.model.models[0]
            members = self.model.settings.members
            average = {"average_of": [{"model": member.model, "weight": member.weight} for member in members]}
        return {
            "model": name_of(leading),
            **average,
            "parameters": self.model.parameter_count(),
            "settings": leading.settings.model_dump(mode="json"),
            "embeds_training_data": self.model.embeds_training_data,
            "embeds_design": self.design is not None,
            "variables": [self._describe_variable(variable) for variable in description.variables],
            "periodic": description.periodic,
            "training": self.training.model_dump(mode="json"),
            "format_version": FORMAT_VERSION,
        }

    def _describe_variable(self, variable: Variable) -> dict[str, Any]:
        keys = {"name", "role", "dims", "shape", "units", "categories", "log"}
        facts = variable.model_dump(mode="json", include=keys)
        if variable.role == "coord":
            lowest, highest = np.transpose(variable.bounds).squeeze().tolist()
            return facts | {"min": lowest, "max": highest}
        scaling = self.scaling.of[variable.name]
        facts |= scaling.range()
        if scaling.log_scale is not None and not variable.log:
            # Training put these entries on a log scale by itself.
            facts["log_entries"] = scaling.is_logarithmic().nonzero()[:, 0].tolist()
        return facts

    def with_model(self, model: Model, how: str) -> "FittedModel":
        """Return a copy with another model of the same variables, and so without measured errors or intervals.

        `how` says where that model came from, as in "it was pruned to 4 terms".
        """
        unmeasured: dict[str, Any] = {
            "validation_error": None,
            "variation_error": None,
            "variation_by_output": {},
            "contenders": (),
            "curve": (),
        }
        training = self.training.model_copy(update={"choice": how, **unmeasured})
        return replace(self, model=model, intervals=None, training=training)
