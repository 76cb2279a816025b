"""A surrogate as a PyTorch module in physical units."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from multiop.data.geometry.per_operator import label_of
from multiop.data.schema.checks import as_text
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import levels_of
from multiop.errors import MultiopError, listing
from multiop.models.base import Model
from multiop.surrogate.inference.extrapolation import Extrapolation
from multiop.surrogate.inference.interpolation import interpolated
from multiop.surrogate.scaling import Scaling


def _one_hot(places: Tensor, count: int) -> Tensor:
    return places.reshape(-1, 1) == torch.arange(count, dtype=places.dtype, device=places.device)


class Differentiable(nn.Module):
    """The weights are frozen. Tensors are on the training sensors, and a label is itself, or as a tensor its place."""

    def __init__(self, model: Model, scaling: Scaling) -> None:
        super().__init__()
        self.model, self.scaling = copy.deepcopy(model).eval().requires_grad_(False), copy.deepcopy(scaling)
        self.layout, self.extrapolation = model.layout, Extrapolation(scaling)
        self.dtype = torch.float64 if scaling.needs_float64 else model.dtype
        self._masked = {name for name, of in scaling.of.items() if of.known is not None or of.lowest.isnan().any()}

    def needed(self, has_points: bool = False) -> tuple[Variable, ...]:
        described = self.layout.description
        uses_own_points = self.model.mesh_free != has_points
        return described.with_role("input", "param") + tuple(
            coord for coord in described.coords if coord.per_sample and uses_own_points
        )

    def forward(self, given: Mapping[str, Any], at: Any = None) -> dict[str, Tensor]:
        described, mesh_free = self.layout.description, self.model.mesh_free
        values = self._with_sample_axis(given, self.needed(at is not None))
        count = next(iter(values.values())).shape[0]
        label = label_of(described)
        u, alpha = (self._scaled(side, values, label) for side in (described.inputs, described.params))
        at = None if at is None else self._checked_points(at, count)
        points = (
            tuple(self._own_points(v, values) if at is None else self._with_channels(v, at) for v in described.outputs)
            if mesh_free and (at is not None or self.layout.geometry.varies)
            else None
        )
        scaled = self.extrapolation(self.model, u, alpha, points and tuple(part.nan_to_num() for part in points))
        sizes = [part.shape[-2] for part in points] if points else [output.size for output in described.outputs]

        answers = {}
        for number, (output, part) in enumerate(zip(described.outputs, scaled.split(sizes, dim=1), strict=True)):
            # Passes over the outputs are much of a cheap model's cost, so they are in float64 only where it matters.
            scaling = self.scaling.of[output.name]
            dtype = torch.float64 if output.log else self.dtype
            answer = scaling.levels(part, points[number] if points else None, dtype)
            if points:
                answer = answer.masked_fill(points[number].isnan().any(dim=-1), torch.nan)
                shape = self._own_shape(output, values) if at is None else (at.shape[-2], *self._channels(output, at))
                answer = answer.reshape(count, *shape)
            else:
                if output.name in self._masked:
                    answer = answer.masked_fill(self._absent(output, values, label), torch.nan)
                answer = answer.reshape(count, *output.shape)
                answer = answer if at is None else interpolated(self.layout, output, answer.double(), at, values)
            if output.log:
                answer = scaling.from_levels(answer.nan_to_num()).where(~answer.isnan(), torch.nan)
            for name, categories in ((v.name, v.categories) for v in described.params if v.categories):
                # An exported graph cannot raise an error.
                is_known = _one_hot(values[name], len(categories)).any(dim=1)
                answer = answer.where(is_known.reshape(-1, *[1] * (answer.ndim - 1)), torch.nan)
            answers[output.name] = answer.to(self.dtype)
        return answers

    @property
    def _device(self) -> torch.device:
        return next(self.scaling.buffers()).device

    def _with_sample_axis(self, given: Mapping[str, Any], variables: tuple[Variable, ...]) -> dict[str, Tensor]:
        if not isinstance(given, Mapping) or any(variable.name not in given for variable in variables):
            found = listing(given) if isinstance(given, Mapping) else type(given).__name__
            raise MultiopError(f"The module takes a dict with {listing(v.name for v in variables)}, but got {found}.")
        values = {}
        for variable in variables:
            value = given[variable.name]
            if not torch.compiler.is_exporting() and 0 in np.shape(value):
                raise MultiopError(f"'{variable.name}' is empty. Give the module at least one sample.")
            if variable.categories and not isinstance(value, Tensor):
                value = self.scaling.of[variable.name].as_tensor(as_text(np.asarray(value))).argmax(dim=1)
            value = (
                (value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))).to(self._device).double()
            )
            if variable.size == 1 and value.ndim <= 1:
                value = value.reshape(-1, *variable.shape)
            value = value[None] if value.ndim == len(variable.shape) else value
            has_any_length = variable.role == "coord" and self.model.mesh_free
            if value.ndim != len(variable.shape) + 1 or (value.shape[1:] != variable.shape and not has_any_length):
                raise MultiopError(
                    f"'{variable.name}' has the shape {tuple(value.shape)}, but the module takes "
                    f"({', '.join(['sample', *map(str, variable.shape)])}), with or without the sample axis."
                )
            if (
                variable.categories
                and not torch.compiler.is_exporting()
                and not _one_hot(value, len(variable.categories)).any(dim=1).all()
            ):
                raise MultiopError(
                    f"As a tensor, '{variable.name}' is a place from 0 among {listing(variable.categories)}."
                )
            values[variable.name] = value
        if torch.compiler.is_exporting():
            return values
        counts = {name: len(value) for name, value in values.items()}
        if len(set(counts.values()) - {1}) > 1:
            raise MultiopError(f"The numbers of samples differ: {counts}. Give each the same, or one for all.")
        return {name: value.expand(max(counts.values()), *value.shape[1:]) for name, value in values.items()}

    def _absent(self, variable: Variable, values: Mapping[str, Tensor], label: Variable | None) -> Tensor:
        scaling = self.scaling.of[variable.name]
        if scaling.known is None or label is None:
            return scaling.lowest.isnan()
        return ~scaling.known[_one_hot(values[label.name], len(scaling.known)).int().argmax(dim=1)]

    def _scaled(self, variables: tuple[Variable, ...], values: Mapping[str, Tensor], label: Variable | None) -> Tensor:
        first = next(iter(values.values()))
        parts = []
        for variable in variables:
            flat, scaling = values[variable.name].reshape(-1, variable.size), self.scaling.of[variable.name]
            if variable.categories:
                parts.append(_one_hot(flat, len(variable.categories)).double())
            else:
                absent = self._absent(variable, values, label)
                parts.append(scaling.encode(flat.masked_fill(absent, 1.0)).masked_fill(absent, 0.0))
        return (torch.cat(parts, dim=1) if parts else first.new_zeros(first.shape[0], 0)).to(self.model.dtype)

    def _channels(self, output: Variable, at: Tensor) -> tuple[int, ...]:
        sizes = dict(zip(output.dims, output.shape, strict=True))
        placed = self.layout.placed_dims([output], at.shape[-1])
        return tuple(sizes[dim] for dim in self.layout.plain_dims(output) if dim not in placed)

    def _checked_points(self, at: Any, count: int) -> Tensor:
        at = (at if isinstance(at, Tensor) else torch.from_numpy(np.array(at))).to(self._device).double()
        if at.numel() == 0:
            raise MultiopError(f"`at` has the shape {tuple(at.shape)}, and so no points. Give at least one.")
        for output in self.layout.description.outputs:
            names = self.layout.placed_dims([output], at.shape[-1] if at.ndim > 1 else 1)
            names += [c.name for c in self.layout.mesh_of(output) for _ in range(self.layout.components(c))]
            at = at[:, None] if at.ndim == 1 and len(names) == 1 else at
            if at.shape[-1:] != (len(names),) or at.shape[:-2] not in ((), (count,)) or at.ndim < 2:
                raise MultiopError(
                    f"`at` has the shape {tuple(at.shape)}, but '{output.name}' takes (point, {len(names)}) or "
                    f"({count}, point, {len(names)}), with the columns {listing(names)}."
                )
        return at

    def _with_channels(self, output: Variable, at: Tensor) -> Tensor:
        """Each point once for every channel, in the columns of `Layout.points`."""
        layout, channels, given = self.layout, self._channels(output, at), iter(at.unbind(-1))
        shape, ones, columns, channel = (*at.shape[:-1], *channels), [1] * len(channels), [], 0
        placed = layout.placed_dims([output], at.shape[-1])
        for dim in layout.plain_dims(output):
            if dim not in placed:
                channel += 1
                columns.append(at.new_tensor(layout.coordinates[dim]).reshape(-1, *ones[channel:]))
            else:
                columns.append(next(given).reshape(*at.shape[:-1], *ones))
        for coord in layout.mesh_of(output):
            for _ in range(layout.components(coord)):
                column = next(given).reshape(*at.shape[:-1], *ones)
                columns.append(levels_of(coord, column))
        return torch.stack([column.expand(shape) for column in columns], dim=-1).flatten(at.ndim - 2, -2)

    def _own_shape(self, output: Variable, values: Mapping[str, Tensor]) -> tuple[int, ...]:
        return self.layout.shape_with(output, values)  # type: ignore[arg-type]

    def _own_points(self, output: Variable, values: Mapping[str, Tensor]) -> Tensor:
        """As `Layout.points`."""
        layout, shape, first = self.layout, self._own_shape(output, values), next(iter(values.values()))
        placed: list[tuple[Tensor, tuple[str, ...]]] = [
            (first.new_tensor(layout.coordinates[dim])[None], (dim,)) for dim in layout.plain_dims(output)
        ]
        for coord in layout.mesh_of(output):
            mesh = values[coord.name] if coord.per_sample else first.new_tensor(layout.coordinates[coord.name])[None]
            mesh, dims = levels_of(coord, mesh), layout.point_dims(coord)
            placed += [(part, dims) for part in (mesh.unbind(-1) if len(coord.dims) > len(dims) else [mesh])]
        columns = []
        for column, dims in placed:
            order = [dims.index(dim) + 1 for dim in output.dims if dim in dims]
            lengths = [n if dim in dims else 1 for dim, n in zip(output.dims, shape, strict=True)]
            columns.append(column.permute(0, *order).reshape(-1, *lengths).expand(first.shape[0], *shape).flatten(1))
        return torch.stack(columns, dim=-1)
