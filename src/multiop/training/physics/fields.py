"""What a residual function is given: the variables on the outputs' grid, and their derivatives."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from multiop.data.schema.axis import Axis
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout
from multiop.equations.for_data import output_grid
from multiop.errors import MultiopError, argument, listing, unknown

FEWEST_POINTS = 4


class ResidualGrid:
    """The outputs' grid, with finite differences over `width` points in space, and `time_width` in time.

    If the times begin after 0 and each output `u` has an input `u0`, the grid begins with t = 0.
    """

    def __init__(self, layout: Layout, width: int, time_width: int | None = None) -> None:
        self.layout = layout
        description = layout.description
        self.time_dim, _ = output_grid(layout)
        self.dims = description.outputs[0].dims
        self.axes = {dim: layout.axis(dim) for dim in self.dims}
        if not self.dims or any(len(axis) < FEWEST_POINTS or layout.is_channel(dim) for dim, axis in self.axes.items()):
            raise MultiopError(
                f"A residual needs outputs on a grid with at least {FEWEST_POINTS} points on each axis, but "
                f"'{description.outputs[0].name}' has the shape {description.outputs[0].shape}. Give each component a "
                "variable of its own."
            )
        space = set(self.dims) - {self.time_dim}
        starts = {v.name for v in description.inputs if set(v.dims) == space} if self.time_dim else set()
        self.starts = {v.name: f"{v.name}0" for v in description.outputs if f"{v.name}0" in starts}
        """The input that holds each output at t = 0, where there is one."""
        self.adds_start = False
        if self.time_dim and len(self.starts) == len(description.outputs) and self.axes[self.time_dim].points[0] > 0:
            self.adds_start = True
            self.axes[self.time_dim] = Axis(np.concatenate([[0.0], self.axes[self.time_dim].points]))
        self.shape = tuple(map(len, self.axes.values()))
        self._widths = {dim: (time_width or width) if dim == self.time_dim else width for dim in self.dims}
        self._matrices: dict[tuple[str, int], Tensor] = {}

    def aligned(self, variable: Variable, values: Tensor) -> Tensor:
        """Give (sample, *variable.shape) the grid's axes, of length 1 where it does not vary, if it lies on them."""
        if variable.size == 1:
            return values.reshape(-1, *[1] * len(self.dims))
        if not set(variable.dims) <= set(self.dims):
            return values
        order = [1 + variable.dims.index(dim) for dim in self.dims if dim in variable.dims]
        shape = [self.layout.description.sizes[dim] if dim in variable.dims else 1 for dim in self.dims]
        return values.permute(0, *order).reshape(-1, *shape)

    def fields(self, values: Mapping[str, Tensor]) -> "Fields":
        """Wrap the physical values of the variables, each as (sample, *its shape)."""
        variables = [variable for variable in self.layout.description.variables if variable.name in values]
        aligned = {variable.name: self.aligned(variable, values[variable.name]) for variable in variables}
        if self.adds_start:
            axis = 1 + self.dims.index(str(self.time_dim))
            for variable in variables:
                if self.time_dim in variable.dims and set(variable.dims) <= set(self.dims):
                    later = aligned[variable.name]
                    first = (
                        aligned[self.starts[variable.name]] if variable.role == "output" else later.narrow(axis, 0, 1)
                    )
                    aligned[variable.name] = torch.cat([first, later], dim=axis)
        like = aligned[self.layout.description.outputs[0].name]
        for number, (dim, axis_of_dim) in enumerate(self.axes.items(), start=1):
            shape = [-1 if place == number else 1 for place in range(like.ndim)]
            aligned[dim] = like.new_tensor(axis_of_dim.points).view(shape)
        return Fields(self, aligned)

    def derivative(self, values: Tensor, dim: str, order: int) -> Tensor:
        """Differentiate values that broadcast to (sample, *grid)."""
        if (dim, order) not in self._matrices:
            has_positions = dim in self.layout.description.gridded or self.axes[dim].period is not None
            if not has_positions:
                raise MultiopError(
                    f"The residual differentiates along '{dim}', but the data does not say where its points lie. Store "
                    f"them as a variable named '{dim}', or name one with {argument('coords', f'NAME:{dim}')}."
                )
            axis = self.axes[dim]
            if dim not in self.layout.description.gridded and axis.period is not None:
                axis = Axis(axis.points * axis.period, axis.period)
            self._matrices[dim, order] = torch.from_numpy(difference_matrix(axis, order, self._widths[dim]))
        place = 1 + self.dims.index(dim)
        values = values.expand(*values.shape[:place], self.shape[place - 1], *values.shape[place + 1 :])
        return along(self._matrices[dim, order].to(values), values, place)


def along(matrix: Tensor, values: Tensor, axis: int) -> Tensor:
    """Multiply each line of the values along an axis by a matrix."""
    return (values.movedim(axis, -1) @ matrix.T).movedim(-1, axis)


def difference_matrix(axis: Axis, order: int, width: int) -> np.ndarray:
    """Return the matrix that differentiates the polynomial through the `width` points nearest to each point."""
    count = axis.ring or len(axis)
    width = min(max(width, order + 1 + order % 2), count)
    if order >= width:
        raise MultiopError(f"A derivative of order {order} needs more than the {count} points of its axis.")
    matrix = np.zeros((len(axis), len(axis)))
    for row, point in enumerate(axis.points):
        first = row - width // 2 if axis.period else int(np.clip(row - width // 2, 0, count - width))
        turns, columns = np.divmod(first + np.arange(width), count)
        distances = axis.points[columns] + turns * math.copysign(axis.period or 0.0, axis.spacing) - point
        reach = np.abs(distances).max()
        weights = np.linalg.inv(np.vander(distances / reach, increasing=True))[order]
        matrix[row, columns] = math.factorial(order) * weights / reach**order
    return matrix


class Fields(Mapping[str, Tensor]):
    """The variables and coordinates by name, as keys or attributes, each broadcasting to (sample, *grid).

    A name such as `u_x`, `u_xxy` or `u_t` is a derivative, and `derivative` differentiates any expression.
    """

    def __init__(self, grid: ResidualGrid, values: dict[str, Tensor]) -> None:
        self._grid, self._values = grid, values

    def derivative(self, values: Tensor, axes: str) -> Tensor:
        """Differentiate an expression of the fields along one dimension, or along several letters such as `"xxy"`."""
        grid = self._grid
        dims = self._dims_in(axes)
        if dims is None:
            raise unknown("dimension", axes, grid.dims, " to differentiate along")
        if not isinstance(values, Tensor) or values.ndim != 1 + len(grid.dims):
            raise MultiopError(f"`derivative` takes a tensor with the axes {listing(['sample', *grid.dims])}.")
        for dim in dict.fromkeys(dims):
            values = grid.derivative(values, dim, dims.count(dim))
        return values

    def _dims_in(self, axes: str) -> list[str] | None:
        grid = self._grid
        dims = [axes] if axes in grid.dims else [(grid.time_dim or "t") if one == "t" else one for one in axes]
        return dims if dims and set(dims) <= set(grid.dims) else None

    def __getitem__(self, name: str) -> Tensor:
        if name in self._values:
            return self._values[name]
        base, _, axes = name.rpartition("_")
        if base not in self._values or self._dims_in(axes) is None:
            raise unknown("field", name, self._values, " for the residual, nor a derivative of one")
        return self.derivative(self._values[base], axes)

    def __getattr__(self, name: str) -> Tensor:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
