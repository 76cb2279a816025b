"""Flat tensors seen as channels on the grid that inputs and outputs share."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from multiop.data.geometry.interpolation import along_axis
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout, width
from multiop.models.batch import Inputs, Outputs, Params

OnGrid = Float[Tensor, "sample *grid channel"]

NO_SHARED_GRID = "no input shares a grid axis with the outputs"


class GridView(nn.Module):
    """Variables that vary along the grid become channels, resampled if they have their own sensors.

    The rest, usually the parameter vector, are the sample's `constants`.
    """

    def __init__(self, layout: Layout, *, with_params: bool = True) -> None:
        super().__init__()
        described = layout.description
        self.layout, self.dims = layout, layout.shared_grid()
        self.axes = [layout.axis(dim) for dim in self.dims]
        self.shape = tuple(len(axis) for axis in self.axes)
        self.given = described.with_role("input", "param")
        self.on_grid = [v for v in self.given if any(self._own_dims(v)) and (with_params or v.role == "input")]
        self.channels = [self._channels(v) for v in self.on_grid]
        self.constants = [width(v) for v in self.given if v not in self.on_grid]
        self.output_channels = [self._channels(v) for v in described.outputs]
        for index, variable in enumerate(self.on_grid):
            for position, (own, dim) in enumerate(zip(self._own_dims(variable), self.dims, strict=True)):
                if own not in (None, dim):
                    weights = along_axis(layout.axis(str(own)), layout.axis(dim).points).toarray()
                    self.register_buffer(f"resample_{index}_{position}", torch.from_numpy(weights).float())

    def _own_dims(self, variable: Variable) -> list[str | None]:
        return [self.layout.dim_along(variable, dim) for dim in self.dims]

    def _channels(self, variable: Variable) -> int:
        own = self._own_dims(variable)
        return math.prod(n for dim, n in zip(variable.dims, variable.shape, strict=True) if dim not in own)

    def _order(self, variable: Variable) -> list[int]:
        """Its axes with the grid's first, counting the sample axis."""
        grid = [variable.dims.index(own) + 1 for own in self._own_dims(variable) if own]
        return [0, *grid, *(i for i in range(1, len(variable.dims) + 1) if i not in grid)]

    def _channels_last(self, flat: Tensor, variable: Variable) -> OnGrid:
        sizes = dict(zip(variable.dims, variable.shape, strict=True))
        grid = [sizes[own] if own else 1 for own in self._own_dims(variable)]
        return flat.unflatten(1, variable.shape).permute(self._order(variable)).reshape(flat.shape[0], *grid, -1)

    def forward(self, u: Inputs, alpha: Params) -> tuple[OnGrid, Float[Tensor, "sample constant"]]:
        parts = torch.cat([u, alpha], dim=1).split([width(v) for v in self.given], dim=1)
        fields: list[Tensor] = []
        constants = [u[:, :0]]
        for variable, flat in zip(self.given, parts, strict=True):
            if variable not in self.on_grid:
                constants.append(flat)
                continue
            field = self._channels_last(flat, variable)
            for position in range(len(self.dims)):
                weights = getattr(self, f"resample_{len(fields)}_{position}", None)
                if weights is not None:
                    field = (field.movedim(position + 1, -1) @ weights.T.to(field)).movedim(-1, position + 1)
            fields.append(field.expand(-1, *self.shape, -1))
        return torch.cat(fields, dim=-1), torch.cat(constants, dim=1)

    def to_grid(self, y: Outputs) -> OnGrid:
        outputs = self.layout.description.outputs
        parts = y.split([v.size for v in outputs], dim=1)
        fields = [self._channels_last(flat, v) for v, flat in zip(outputs, parts, strict=True)]
        return fields[0] if len(fields) == 1 else torch.cat(fields, dim=-1)

    def from_grid(self, fields: OnGrid) -> Outputs:
        flats = []
        outputs = self.layout.description.outputs
        for variable, field in zip(outputs, fields.split(self.output_channels, dim=-1), strict=True):
            order = self._order(variable)
            unfolded = field.reshape(-1, *(variable.shape[i - 1] for i in order[1:]))
            flats.append(unfolded.permute([order.index(i) for i in range(len(order))]).flatten(1))
        return flats[0] if len(flats) == 1 else torch.cat(flats, dim=1)
