"""A description with its coordinates: all that a model may know before it sees values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from multiop.data.geometry.deformation import distance_from, share_one_order
from multiop.data.geometry.mesh import Mesh, mesh_of_nodes
from multiop.data.schema.axis import Axis
from multiop.data.schema.checks import check_not_negative, check_positive
from multiop.data.schema.description import Description, Variable

# Unless it is periodic, a shorter axis is taken for channels, such as a velocity's components.
SHORTEST_GRID = 6
# A symmetric tensor in Voigt's notation, and a full one.
TENSOR_LENGTHS = 6, 9
# Meshes whose nodes move less than this, by `displacement`, are one mesh that deforms.
MOST_DISPLACEMENT = 0.3


class Geometry(Enum):
    """The kinds of output points that a data set can have."""

    FIXED = "all samples share one grid or mesh"
    DEFORMING = "one mesh deforms from sample to sample"
    SCATTERED = "each sample has unrelated points"

    @property
    def varies(self) -> bool:
        """Whether each sample carries the positions of its points."""
        return self is not Geometry.FIXED

    @property
    def has_common_nodes(self) -> bool:
        """Whether the nth output value means the same in every sample."""
        return self is not Geometry.SCATTERED


@dataclass(frozen=True)
class Layout:
    description: Description
    coordinates: Mapping[str, np.ndarray]
    """Of every dimension, and of every `coord` variable that all samples share, or its mean if it deforms."""

    def axis(self, dim: str) -> Axis:
        period = self.description.periodic.get(self.description.along.get(dim, dim))
        return Axis(self.coordinates[dim], period)

    @property
    def geometry(self) -> Geometry:
        """How the output points of one sample relate to those of another."""
        if not any(coord.per_sample for output in self.description.outputs for coord in self.mesh_of(output)):
            return Geometry.FIXED
        return Geometry.DEFORMING if self.description.deforms else Geometry.SCATTERED

    def mesh_of(self, variable: Variable) -> tuple[Variable, ...]:
        """The `coord` variables that place this variable's points."""
        return tuple(c for c in self.description.coords if set(self.point_dims(c)) <= set(variable.dims))

    def with_mesh(self, meshes: Mapping[str, np.ndarray]) -> "Layout":
        """As if every sample had this one sample's points."""
        variables = [v.model_copy(update={"per_sample": v.role != "coord"}) for v in self.description.variables]
        return Layout(self.description.model_copy(update={"variables": variables}), {**self.coordinates, **meshes})

    def point_dims(self, coord: Variable) -> tuple[str, ...]:
        return tuple(dim for dim in coord.dims if dim in self.description.field_dims)

    def mesh_dims(self, variable: Variable) -> tuple[str, ...]:
        covered = {dim for coord in self.mesh_of(variable) for dim in coord.dims}
        return tuple(dim for dim in variable.dims if dim in covered)

    def plain_dims(self, variable: Variable) -> tuple[str, ...]:
        """The dimensions that no mesh covers."""
        return tuple(dim for dim in variable.dims if dim not in self.mesh_dims(variable))

    def is_channel(self, dim: str) -> bool:
        """Whether there is nothing between the entries of this dimension."""
        described = self.description
        if dim in described.labels or len(self.axis(dim)) == 1:
            return True
        placed = dim in described.gridded or self.axis(dim).period is not None
        return not placed and len(self.axis(dim)) < SHORTEST_GRID

    def is_unplaced(self, dim: str) -> bool:
        """Whether nothing that was declared, such as a coordinate or a period, makes this dimension a grid."""
        described = self.description
        return dim not in described.gridded and dim not in described.along and self.axis(dim).period is None

    def may_be_channel(self, dim: str) -> bool:
        """Whether it lies beside a mesh and has no coordinate, as a tensor's components do, or unnamed times."""
        is_placed = dim in self.description.gridded or self.axis(dim).period is not None
        outputs = [output for output in self.description.outputs if dim in output.dims]
        return not is_placed and all(self.mesh_of(output) for output in outputs)

    def placed_dims(self, outputs: Iterable[Variable], columns: int | None = None) -> list[str]:
        """The plain dimensions along which a list of points places these outputs. The others are kept whole.

        Points with too few `columns` for all of them leave out what may be a tensor, or all that may be channels.
        """
        outputs = list(outputs)
        dims = list(dict.fromkeys(d for output in outputs for d in self.plain_dims(output) if not self.is_channel(d)))
        optional = [dim for dim in dims if self.may_be_channel(dim)]
        tensors = [dim for dim in optional if self.description.sizes[dim] in TENSOR_LENGTHS]
        mesh = {coord.name: self.components(coord) for output in outputs for coord in self.mesh_of(output)}
        for left_out in ([], tensors[-1:], optional):
            if columns == len(dims) - len(left_out) + sum(mesh.values()):
                return [dim for dim in dims if dim not in left_out]
        return dims

    def is_function(self, param: Variable) -> bool:
        """Whether a parameter samples a function, rather than listing unrelated numbers."""
        described = self.description
        placed = {dim for variable in described.with_role("input", "output") for dim in variable.dims}
        return any(
            dim in described.along or dim in described.periodic or (dim in placed and not self.is_channel(dim))
            for dim in param.dims
        )

    def dim_along(self, variable: Variable, dim: str) -> str | None:
        """The variable's own dimension on the physical axis that `dim` samples."""
        along = self.description.along
        return next((own for own in variable.dims if along.get(own, own) == along.get(dim, dim)), None)

    def shared_grid(self) -> tuple[str, ...]:
        """The grid axes of every output along which an input, or failing that a parameter, also varies."""
        described = self.description
        grid = [
            dim
            for dim in described.outputs[0].dims
            if all(dim in self.plain_dims(output) for output in described.outputs)
            and not self.is_channel(dim)
            and len(self.axis(dim)) >= SHORTEST_GRID
        ]
        of_inputs, of_params = (
            tuple(dim for dim in grid if any(self.dim_along(variable, dim) for variable in variables))
            for variables in (described.inputs, described.params)
        )
        return of_inputs or of_params

    def periods(self, variable: Variable) -> list[float | None]:
        """One for each column of `points`."""
        components = sum(self.components(coord) for coord in self.mesh_of(variable))
        return [self.axis(dim).period for dim in self.plain_dims(variable)] + [None] * components

    def points(self, variable: Variable, own: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        """Where each value lies: (point, coordinate), after a sample axis if samples have their `own`.

        The columns are the plain dimensions in order, then the components of each mesh coordinate.
        """
        dims = self.plain_dims(variable)
        variable = variable.model_copy(update={"shape": self.shape_with(variable, own or {})})
        columns = [spread(self.coordinates[dim][None], (dim,), variable) for dim in dims]
        columns += self._mesh_columns(variable, own or {})
        if not columns:
            return np.zeros((1, 0))
        stacked = np.stack(np.broadcast_arrays(*columns), axis=-1)
        return stacked if any(coord.per_sample for coord in self.mesh_of(variable)) else stacked[0]

    def nodes(self, variable: Variable, own: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        """The points of its mesh alone, without its other axes."""
        sizes = {dim: self.description.sizes[dim] for dim in self.mesh_dims(variable)}
        return self.points(variable.model_copy(update={"dims": tuple(sizes), "shape": tuple(sizes.values())}), own)

    def shared_mesh(self, variable: Variable) -> Mesh:
        """Its mesh, which all samples share."""
        return mesh_of_nodes(self.nodes(variable), tuple(map(self.components, self.mesh_of(variable))))

    def shape_with(self, variable: Variable, own: Mapping[str, np.ndarray]) -> tuple[int, ...]:
        """New samples with their own points may have another number of them."""
        sizes = dict(zip(variable.dims, variable.shape, strict=True))
        for coord in self.mesh_of(variable):
            if coord.per_sample and coord.name in own:
                sizes.update(zip(self.point_dims(coord), own[coord.name].shape[1:], strict=False))
        return tuple(sizes.values())

    def _mesh_columns(self, variable: Variable, own: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Each component of the mesh at each of the variable's points, as (sample or 1, point)."""
        columns = []
        for coord in self.mesh_of(variable):
            values = own[coord.name] if coord.per_sample else self.coordinates[coord.name][None]
            values = levels_of(coord, values)
            dims = self.point_dims(coord)
            values = values.reshape(*values.shape[: len(dims) + 1], -1)
            columns += [spread(component, dims, variable) for component in np.moveaxis(values, -1, 0)]
        return columns

    def components(self, coord: Variable) -> int:
        return coord.shape[-1] if len(coord.dims) > len(self.point_dims(coord)) else 1


def levels_of(coord: Variable, values: Any) -> Any:
    """A coordinate as models see it, from an array or a tensor. Zero lies 1 below the logarithm of its knee."""
    if not coord.log:
        return values
    if isinstance(values, np.ndarray):
        (check_positive if coord.knee is None else check_not_negative)(coord.name, values)
    above = values if coord.knee is None else values.clip(min=coord.knee)
    levels = np.log(above) if isinstance(above, np.ndarray) else above.log()
    return levels if coord.knee is None else levels + (values - above) / coord.knee


def displacement(meshes: np.ndarray, reference: np.ndarray) -> float:
    """How far the samples' nodes lie from their place in `reference`, as a share of its size.

    It is NaN if any are missing, and infinite if the samples number their nodes differently.
    """
    distance = distance_from(meshes, reference)
    return np.inf if distance < MOST_DISPLACEMENT and not share_one_order(meshes) else distance


def spread(values: np.ndarray, dims: tuple[str, ...], variable: Variable) -> np.ndarray:
    """Repeat (sample, *dims) over the variable's other dimensions, as (sample, point)."""
    order = [dims.index(dim) + 1 for dim in variable.dims if dim in dims]
    shape = [n if dim in dims else 1 for dim, n in zip(variable.dims, variable.shape, strict=True)]
    aligned = values.transpose(0, *order).reshape(len(values), *shape)
    return np.broadcast_to(aligned, (len(values), *variable.shape)).reshape(len(values), -1)


def width(variable: Variable) -> int:
    """Its columns in a model's tensors, where a label takes one for each category."""
    return variable.size * len(variable.categories or (None,))


def total_width(variables: Iterable[Variable]) -> int:
    return sum(map(width, variables))


def columns(variables: tuple[Variable, ...]) -> dict[str, slice]:
    """Where each variable lies once they are flattened and set side by side."""
    ends = np.cumsum([width(variable) for variable in variables], dtype=int).tolist()
    return {v.name: slice(end - width(v), end) for v, end in zip(variables, ends, strict=True)}
