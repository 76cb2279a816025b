"""Predicting only some entries of the outputs. A model that answers at any points is run at those alone."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from multiop.analysis.questions.fields.terms import Read, reader_of
from multiop.data.schema.layout import columns
from multiop.models.average import Average
from multiop.models.base import Model
from multiop.models.batch import Inputs, Outputs, Params
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.inference.predictor import Arrays, batch_size

VALUES_PER_BATCH = 250_000
MOST_SAMPLES_PER_BATCH = 4096


class SelectedOutputs:
    """Runs a model for the `entries` of each output, and sets them side by side as its `columns` of the whole."""

    def __init__(self, fitted: FittedModel, needs: Mapping[str, np.ndarray], device: str) -> None:
        self.predictor = fitted.predictor(device)
        self.scaling = fitted.scaling
        layout, model = fitted.layout, self.predictor.model
        outputs = layout.description.outputs
        self.entries = {output.name: needs.get(output.name, np.zeros(0, dtype=int)) for output in outputs}
        starts = columns(outputs)
        self.columns = torch.cat([torch.from_numpy(starts[name].start + some) for name, some in self.entries.items()])
        self.owners = torch.cat([torch.full((len(some),), n) for n, some in enumerate(self.entries.values())])
        """The number of the output that each column belongs to."""

        members = model.models if isinstance(model, Average) else [model]
        self.step = batch_size(model, self.predictor.device)
        """How many samples to run at once."""
        if any(member.mesh_free for member in members):
            # A network wants a point for every output, so one that is not needed gets its first.
            asked = [some if len(some) else np.zeros(1, dtype=int) for some in self.entries.values()]
            self._positions = tuple(
                torch.from_numpy(layout.points(output)[some]).to(self.predictor.device)
                for output, some in zip(outputs, asked, strict=True)
            )
            is_needed = [bool(len(some)) for some in self.entries.values()]
            self._is_needed = torch.from_numpy(np.repeat(is_needed, list(map(len, asked))))
            if not model.guard_extrapolation:
                width = len(self._is_needed) + sum(variable.size for variable in layout.description.inputs)
                at_points = int(np.clip(VALUES_PER_BATCH // width, 1, MOST_SAMPLES_PER_BATCH))
                self.step = min(
                    [at_points, *(batch_size(m, self.predictor.device) for m in members if not m.mesh_free)]
                )

    @torch.no_grad()
    def scaled(self, u: Inputs, alpha: Params) -> Outputs:
        """Return the scaled values of the selected columns."""
        if not len(self.columns):
            return torch.zeros(len(u), 0, dtype=torch.float64)
        u, alpha = u.to(self.predictor.device), alpha.to(self.predictor.device)
        model = self.predictor.model
        if model.guard_extrapolation:
            return self.predictor.physical.scaled_outputs(u, alpha, None).cpu()[:, self.columns].double()
        return self._run(model, u, alpha)

    def _run(self, model: Model, u: Inputs, alpha: Params) -> Outputs:
        if isinstance(model, Average):
            parts = [
                weight * self._run(member, u, alpha) for member, weight in zip(model.models, model.weights, strict=True)
            ]
            return torch.stack(parts).sum(dim=0)
        u, alpha = u.to(model.dtype), alpha.to(model.dtype)
        if model.mesh_free:
            return model(u, alpha, self._positions).cpu()[:, self._is_needed].double()
        return model(u, alpha).cpu()[:, self.columns].double()

    def reader(self, scaled: Outputs, given: Arrays) -> Read:
        """Return what reads the selected entries in physical units, and the given inputs and parameters."""
        values = {}
        parts = scaled.split([len(some) for some in self.entries.values()], dim=1)
        for of, part, (name, some) in zip(self.scaling.outputs, parts, self.entries.items(), strict=True):
            if len(some):
                centre, scale = (_at(of.per_entry(figures), some) for figures in (of.centre, of.scale))
                is_absent = _at(self.scaling.absent(name, given), some)
                values[name] = of.from_levels(centre + scale * part).masked_fill_(is_absent, torch.nan).numpy()
        read_given = reader_of(given)

        def read(name: str, entries: np.ndarray) -> np.ndarray:
            if name not in values:
                return read_given(name, entries)
            return values[name][:, np.searchsorted(self.entries[name], entries)]

        return read

    @torch.no_grad()
    def half_widths(self, fitted: FittedModel, level: float, u: Inputs, alpha: Params) -> Outputs:
        """Return the reach of the points' own intervals at the selected columns."""
        assert fitted.intervals is not None
        if fitted.model.mesh_free:
            positions = tuple(at.cpu() for at in self._positions)
            predicted = fitted.model(u.to(fitted.model.dtype), alpha.to(fitted.model.dtype), positions)
            return fitted.intervals.half_widths(level, u, alpha, positions, predicted)[:, self._is_needed]
        parts = []
        step = batch_size(self.predictor.model, self.predictor.device)
        for some_u, some_alpha in zip(u.split(step), alpha.split(step), strict=True):
            device = self.predictor.device
            predicted = self.predictor.physical.scaled_outputs(some_u.to(device), some_alpha.to(device), None)
            parts.append(
                fitted.intervals.half_widths(level, some_u, some_alpha, None, predicted.cpu())[:, self.columns]
            )
        return torch.cat(parts)


def _at(figures: Tensor, entries: np.ndarray) -> Tensor:
    """Pick entries from figures that may have only one for all."""
    return figures if figures.shape[-1] == 1 else figures[..., torch.from_numpy(entries)]
