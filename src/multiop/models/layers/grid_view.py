"""Flat tensors seen as channels on the grid that inputs and outputs share."""

import math

import torch
from jaxtyping import Float, Shaped
from torch import Tensor, nn

from multiop.data.geometry.interpolation import along_axis
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout, width
from multiop.models.batch import Inputs, Outputs, Params

OnGrid = Float[Tensor, "sample *grid _channel"]

NO_SHARED_GRID = "no input shares a grid axis with the outputs"


class GridView(nn.Module):
    """Turns variables that vary along the grid into channels, resampled if their sensors lie elsewhere.

    The rest, usually the parameter vector, are the sample's `constants`.
    """

    def __init__(self, layout: Layout, *, with_params: bool = True) -> None:
        super().__init__()
        described = layout.description
        self.layout = layout
        self.dims = layout.shared_grid()
        self.axes = [layout.axis(dim) for dim in self.dims]
        self.shape = tuple(len(axis) for axis in self.axes)
        self.given = described.with_role("input", "param")
        self.on_grid = [v for v in self.given if any(self._dims_on_grid(v)) and (with_params or v.role == "input")]
        self.channels = [self._channels(v) for v in self.on_grid]
        self.constants = [width(v) for v in self.given if v not in self.on_grid]
        self.output_channels = [self._channels(v) for v in described.outputs]
        for index, variable in enumerate(self.on_grid):
            for position, (sensor_dim, dim) in enumerate(zip(self._dims_on_grid(variable), self.dims, strict=True)):
                if sensor_dim not in (None, dim):
                    weights = along_axis(layout.axis(str(sensor_dim)), layout.axis(dim).points).toarray()
                    self.register_buffer(f"resample_{index}_{position}", torch.from_numpy(weights).float())

    def _dims_on_grid(self, variable: Variable) -> list[str | None]:
        """Return the variable's dimension along each axis of the grid, or None where it has none."""
        return [self.layout.dim_along(variable, dim) for dim in self.dims]

    def _channels(self, variable: Variable) -> int:
        on_grid = self._dims_on_grid(variable)
        return math.prod(n for dim, n in zip(variable.dims, variable.shape, strict=True) if dim not in on_grid)

    def _order(self, variable: Variable) -> list[int]:
        """Return its axes with those of the grid first, counting the sample axis."""
        grid = [variable.dims.index(dim) + 1 for dim in self._dims_on_grid(variable) if dim]
        return [0, *grid, *(i for i in range(1, len(variable.dims) + 1) if i not in grid)]

    def _channels_last(self, flat: Tensor, variable: Variable) -> Tensor:
        sizes = dict(zip(variable.dims, variable.shape, strict=True))
        grid = [sizes[dim] if dim else 1 for dim in self._dims_on_grid(variable)]
        return flat.unflatten(1, variable.shape).permute(self._order(variable)).reshape(flat.shape[0], *grid, -1)

    def forward(self, u: Inputs, alpha: Params) -> tuple[OnGrid, Float[Tensor, "sample constant"]]:
        """Return the channels on the grid, and the constants."""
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

    def to_grid(self, y: Shaped[Tensor, "sample point"]) -> Shaped[Tensor, "sample *grid channel"]:
        """Arrange flat outputs, or their mask, as channels on the grid. Other axes, such as time, become channels."""
        outputs = self.layout.description.outputs
        parts = y.split([v.size for v in outputs], dim=1)
        fields = [self._channels_last(flat, v) for v, flat in zip(outputs, parts, strict=True)]
        return fields[0] if len(fields) == 1 else torch.cat(fields, dim=-1)

    def from_grid(self, fields: OnGrid) -> Outputs:
        """Flatten channels on the grid to outputs, which undoes `to_grid`."""
        flats = []
        outputs = self.layout.description.outputs
        for variable, field in zip(outputs, fields.split(self.output_channels, dim=-1), strict=True):
            order = self._order(variable)
            unfolded = field.reshape(-1, *(variable.shape[i - 1] for i in order[1:]))
            flats.append(unfolded.permute([order.index(i) for i in range(len(order))]).flatten(1))
        return flats[0] if len(flats) == 1 else torch.cat(flats, dim=1)
