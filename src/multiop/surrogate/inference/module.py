"""A surrogate as a PyTorch module in physical units."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiop.data.schema.checks import as_text
from multiop.data.schema.description import Variable
from multiop.errors import MultiopError, listing
from multiop.models.base import Model
from multiop.surrogate.inference.interpolation import interpolate_differentiably
from multiop.surrogate.inference.physical import PhysicalModel, positions_of
from multiop.surrogate.inference.points import Coordinate, OutputPoints, as_float64, place_points, sample_meshes
from multiop.surrogate.scaling import Scaling

# The dimension along the rows of `at`, named so that it cannot clash with one of the user's.
QUERY_DIM = "/point"


class Differentiable(PhysicalModel):
    """A copy of a model with frozen weights, which checks what it is given. `Surrogate.to_torch` returns it.

    Functions are given at the training sensors. A label is given as itself, or as a tensor of its category's number.
    """

    def __init__(self, model: Model, scaling: Scaling) -> None:
        super().__init__(copy.deepcopy(model).eval().requires_grad_(False), copy.deepcopy(scaling))

    def needed(self, has_points: bool = False) -> tuple[Variable, ...]:
        """Return the variables that `forward` must be given, when it is called with or without `at`."""
        description = self.layout.description
        variables = description.with_role("input", "param")
        # A mesh-free model predicts on the samples' meshes by default. Any other interpolates from them to `at`.
        needs_meshes = not has_points if self.model.mesh_free else has_points
        if needs_meshes:
            variables += tuple(coord for coord in description.coords if coord.per_sample)
        return variables

    def forward(self, given: Mapping[str, Any], at: Any = None) -> dict[str, Tensor]:
        """Predict each output, samples first.

        Args:
            given: The inputs and parameters by name. One without a sample axis serves every sample.
            at: The points to predict at, as (point, coordinate) or (sample, point, coordinate). The outputs are
                then (sample, point, *channel). By default they are at the training points.
        """
        values = self._checked_values(given, self.needed(at is not None))
        if at is not None:
            at = self._checked_points(at, count=next(iter(values.values())).shape[0])
        points, interpolate = None, None
        if self.needs_points(has_query=at is not None):
            points = [self._points(output, values, at) for output in self.layout.description.outputs]
        elif at is not None:
            interpolate = partial(interpolate_differentiably, self.layout, at=at, meshes=values)

        scaled = self.scaled_outputs(*self.scaling.encode_given(values), positions_of(points))
        # Passes over the outputs are much of a cheap model's cost, so they are not in float64 by default.
        outputs = self.physical_outputs(scaled, values, points, interpolate, self.dtype)
        return {name: self._without_unknown_labels(output, values).to(self.dtype) for name, output in outputs.items()}

    @property
    def _device(self) -> torch.device:
        return next(self.scaling.buffers()).device

    def _points(self, output: Variable, values: Mapping[str, Tensor], at: Tensor | None) -> OutputPoints:
        if at is None:
            dims, coordinates = output.dims, sample_meshes(self.layout, values)
        else:
            widths = self._column_widths(output, at.shape[-1])
            columns = at.split(list(widths.values()), dim=-1)
            coordinates = {name: Coordinate(part, (QUERY_DIM,)) for name, part in zip(widths, columns, strict=True)}
            channel_dims = [dim for dim in self.layout.plain_dims(output) if dim not in coordinates]
            dims = (QUERY_DIM, *channel_dims)
        return place_points(self.layout, output, dims, coordinates, self._device).with_padding_filled()

    def _column_widths(self, output: Variable, columns: int) -> dict[str, int]:
        """Return how many columns of `at` each coordinate of an output takes, in their order."""
        widths = dict.fromkeys(self.layout.query_dims([output], columns), 1)
        return widths | {coord.name: self.layout.components(coord) for coord in self.layout.mesh_of(output)}

    def _has_known_label(self, variable: Variable, numbers: Tensor) -> Tensor:
        return self.scaling.of[variable.name].as_tensor(numbers).bool().any(dim=1)

    def _without_unknown_labels(self, output: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        """Answer NaN for a sample with an unknown label, because an exported graph cannot raise an error."""
        for param in self.layout.description.params:
            if param.categories:
                is_known = self._has_known_label(param, values[param.name])
                output = output.where(is_known.reshape(-1, *[1] * (output.ndim - 1)), torch.nan)
        return output

    def _checked_values(self, given: Mapping[str, Any], variables: tuple[Variable, ...]) -> dict[str, Tensor]:
        """Return the variables as float64 tensors, all with the same number of samples."""
        if not isinstance(given, Mapping) or any(variable.name not in given for variable in variables):
            found = listing(given) if isinstance(given, Mapping) else type(given).__name__
            raise MultiopError(f"The module takes a dict with {listing(v.name for v in variables)}, but got {found}.")
        values = {variable.name: self._with_sample_axis(variable, given[variable.name]) for variable in variables}
        if torch.compiler.is_exporting():
            return values
        counts = {name: len(value) for name, value in values.items()}
        if len(set(counts.values()) - {1}) > 1:
            raise MultiopError(f"The numbers of samples differ: {counts}. Give each the same, or one for all.")
        return {name: value.expand(max(counts.values()), *value.shape[1:]) for name, value in values.items()}

    def _with_sample_axis(self, variable: Variable, value: Any) -> Tensor:
        can_check_values = not torch.compiler.is_exporting()
        if can_check_values and 0 in np.shape(value):
            raise MultiopError(f"'{variable.name}' is empty. Give the module at least one sample.")
        if variable.categories and not isinstance(value, Tensor):
            value = self.scaling.of[variable.name].as_tensor(as_text(np.asarray(value))).argmax(dim=1)
        value = as_float64(value, self._device)
        if variable.size == 1 and value.ndim <= 1:
            value = value.reshape(-1, *variable.shape)
        if value.ndim == len(variable.shape):
            value = value[None]
        has_any_length = variable.role == "coord" and self.model.mesh_free
        if value.ndim != len(variable.shape) + 1 or (value.shape[1:] != variable.shape and not has_any_length):
            raise MultiopError(
                f"'{variable.name}' has the shape {tuple(value.shape)}, but the module takes "
                f"({', '.join(['sample', *map(str, variable.shape)])}), with or without the sample axis."
            )
        if variable.categories and can_check_values and not self._has_known_label(variable, value).all():
            raise MultiopError(
                f"As a tensor, '{variable.name}' is a place from 0 among {listing(variable.categories)}."
            )
        return value

    def _checked_points(self, at: Any, count: int) -> Tensor:
        at = as_float64(at, self._device)
        if at.numel() == 0:
            raise MultiopError(f"`at` has the shape {tuple(at.shape)}, and so no points. Give at least one.")
        for output in self.layout.description.outputs:
            widths = self._column_widths(output, at.shape[-1] if at.ndim > 1 else 1)
            names = [name for name, width in widths.items() for _ in range(width)]
            if at.ndim == 1 and len(names) == 1:
                at = at[:, None]
            if at.ndim < 2 or at.shape[-1] != len(names) or at.shape[:-2] not in ((), (count,)):
                raise MultiopError(
                    f"`at` has the shape {tuple(at.shape)}, but '{output.name}' takes (point, {len(names)}) or "
                    f"({count}, point, {len(names)}), with the columns {listing(names)}."
                )
        return at
