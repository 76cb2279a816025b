"""Placing the points at which a mesh-free model is evaluated, differentiably in their coordinates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout, levels_of
from multiop.surrogate.scaling.whole import fill_padding


@dataclass(frozen=True)
class Coordinate:
    """The values of one coordinate, and the dimensions that they vary along."""

    values: np.ndarray | Tensor
    """The shape is (*dims, component), after a sample axis if the values differ between samples."""
    dims: tuple[str, ...]

    @classmethod
    def of_mesh(cls, layout: Layout, coord: Variable, values: np.ndarray | Tensor) -> "Coordinate":
        """Wrap values that are shaped like a `coord` variable, with or without a sample axis."""
        dims = layout.point_dims(coord)
        has_components = len(coord.dims) > len(dims)
        return cls(values if has_components else values[..., None], dims)


@dataclass(frozen=True)
class OutputPoints:
    """The points at which a model gives one output."""

    positions: Tensor
    """The shape is (point, coordinate) or (sample, point, coordinate), with the columns of `Layout.points`."""
    shape: tuple[int, ...]
    """The shape of one sample of the output at these points."""
    is_padding: Tensor | None = None
    """Which points were given as NaN. Their positions are stand-ins, and their predictions must be masked."""

    def with_padding_filled(self) -> "OutputPoints":
        """Mark the points that are NaN as padding, and move them to where a model can be evaluated."""
        is_padding = self.positions.isnan().any(dim=-1)
        return OutputPoints(fill_padding(self.positions).nan_to_num(), self.shape, is_padding)


def as_float64(values: Any, device: torch.device) -> Tensor:
    """Convert an array, a list or a tensor. A tensor keeps its gradient."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    return tensor.to(device).double()


def sample_meshes(layout: Layout, given: Mapping[str, np.ndarray] | Mapping[str, Tensor]) -> dict[str, Coordinate]:
    """Pick out of `given` the coordinates that differ between samples."""
    coords = [coord for coord in layout.description.coords if coord.per_sample and coord.name in given]
    return {coord.name: Coordinate.of_mesh(layout, coord, given[coord.name]) for coord in coords}


def place_points(
    layout: Layout, output: Variable, dims: Sequence[str], new: Mapping[str, Coordinate], device: torch.device
) -> OutputPoints:
    """List the points of an output whose dimensions are to be `dims`.

    The coordinates are those of training, except for the `new` ones, which are keyed by dimension or mesh coordinate.
    """
    columns: list[Tensor] = []
    for dim in layout.plain_dims(output):
        axis = new.get(dim) or Coordinate(layout.coordinates[dim][:, None], (dim,))
        columns += _columns(as_float64(axis.values, device), axis.dims, dims)
    for coord in layout.mesh_of(output):
        mesh = new.get(coord.name) or Coordinate.of_mesh(layout, coord, layout.coordinates[coord.name])
        columns += _columns(as_float64(levels_of(coord, mesh.values), device), mesh.dims, dims)
    if not columns:
        return OutputPoints(torch.zeros(1, 0, dtype=torch.float64, device=device), ())
    grid = torch.stack(torch.broadcast_tensors(*columns), dim=-1)
    first_axis = -1 - len(dims)
    return OutputPoints(grid.flatten(first_axis, -2), tuple(grid.shape[first_axis:-1]))


def _columns(values: Tensor, varying_dims: tuple[str, ...], dims: Sequence[str]) -> tuple[Tensor, ...]:
    """Split a coordinate into its components, each with an axis for every one of `dims` so that they broadcast."""
    sample_axes = values.ndim - len(varying_dims) - 1
    order = [sample_axes + varying_dims.index(dim) for dim in dims if dim in varying_dims]
    values = values.permute(*range(sample_axes), *order, values.ndim - 1)
    for axis, dim in enumerate(dims, start=sample_axes):
        if dim not in varying_dims:
            values = values.unsqueeze(axis)
    return values.unbind(-1)
