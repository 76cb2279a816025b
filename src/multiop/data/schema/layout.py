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
    """The variables of a data set and the points at which they are given."""

    description: Description
    coordinates: Mapping[str, np.ndarray]
    """The points of each dimension and each shared `coord` variable, and the mean of a mesh that deforms."""

    def axis(self, dim: str) -> Axis:
        """Return a dimension's points with its period, which is that of any dimension that it lies along."""
        period = self.description.periodic.get(self.description.along.get(dim, dim))
        return Axis(self.coordinates[dim], period)

    @property
    def geometry(self) -> Geometry:
        """How the output points of one sample relate to those of another."""
        if not any(coord.per_sample for output in self.description.outputs for coord in self.mesh_of(output)):
            return Geometry.FIXED
        return Geometry.DEFORMING if self.description.deforms else Geometry.SCATTERED

    def mesh_of(self, variable: Variable) -> tuple[Variable, ...]:
        """Return the `coord` variables that give the positions of this variable's points."""
        return tuple(c for c in self.description.coords if set(self.point_dims(c)) <= set(variable.dims))

    def with_mesh(self, meshes: Mapping[str, np.ndarray]) -> "Layout":
        """Return the layout that the data would have if all samples shared these mesh coordinates."""
        variables = [v.model_copy(update={"per_sample": v.role != "coord"}) for v in self.description.variables]
        return Layout(self.description.model_copy(update={"variables": variables}), {**self.coordinates, **meshes})

    def point_dims(self, coord: Variable) -> tuple[str, ...]:
        """Return the dimensions that count a coordinate's points, without that of its components."""
        return tuple(dim for dim in coord.dims if dim in self.description.field_dims)

    def mesh_dims(self, variable: Variable) -> tuple[str, ...]:
        """Return the variable's dimensions that count the nodes of its mesh."""
        covered = {dim for coord in self.mesh_of(variable) for dim in coord.dims}
        return tuple(dim for dim in variable.dims if dim in covered)

    def plain_dims(self, variable: Variable) -> tuple[str, ...]:
        """Return the variable's dimensions that no mesh covers: its grid axes and channels."""
        return tuple(dim for dim in variable.dims if dim not in self.mesh_dims(variable))

    def is_channel(self, dim: str) -> bool:
        """Return whether the dimension lists separate quantities, with nothing to interpolate between."""
        description = self.description
        if dim in description.labels or len(self.axis(dim)) == 1:
            return True
        has_positions = dim in description.gridded or self.axis(dim).period is not None
        return not has_positions and len(self.axis(dim)) < SHORTEST_GRID

    def lacks_positions(self, dim: str) -> bool:
        """Return whether no coordinate, period or `along` declares this dimension to be a grid."""
        description = self.description
        return dim not in description.gridded and dim not in description.along and self.axis(dim).period is None

    def may_be_channel(self, dim: str) -> bool:
        """Return whether it lies beside a mesh and has no coordinate, like a tensor's components."""
        has_positions = dim in self.description.gridded or self.axis(dim).period is not None
        outputs = [output for output in self.description.outputs if dim in output.dims]
        return not has_positions and all(self.mesh_of(output) for output in outputs)

    def query_dims(self, outputs: Iterable[Variable], columns: int | None = None) -> list[str]:
        """Return the grid dimensions that a list of query points has columns for. The others are kept whole.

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
        """Return whether a parameter samples a function, rather than listing unrelated numbers."""
        description = self.description
        function_dims = {dim for variable in description.with_role("input", "output") for dim in variable.dims}
        return any(
            dim in description.along
            or dim in description.periodic
            or (dim in function_dims and not self.is_channel(dim))
            for dim in param.dims
        )

    def dim_along(self, variable: Variable, dim: str) -> str | None:
        """Return the variable's dimension on the physical axis that `dim` samples, if it has one."""
        along = self.description.along
        return next((other for other in variable.dims if along.get(other, other) == along.get(dim, dim)), None)

    def shared_grid(self) -> tuple[str, ...]:
        """Return the grid axes of every output along which an input, or else a parameter, also varies."""
        description = self.description
        grid = [
            dim
            for dim in description.outputs[0].dims
            if all(dim in self.plain_dims(output) for output in description.outputs)
            and not self.is_channel(dim)
            and len(self.axis(dim)) >= SHORTEST_GRID
        ]
        for variables in (description.inputs, description.params):
            shared = tuple(dim for dim in grid if any(self.dim_along(variable, dim) for variable in variables))
            if shared:
                return shared
        return ()

    def periods(self, variable: Variable) -> list[float | None]:
        """Return the period of each column of `points`, or None where it has none."""
        components = sum(self.components(coord) for coord in self.mesh_of(variable))
        return [self.axis(dim).period for dim in self.plain_dims(variable)] + [None] * components

    def points(self, variable: Variable, meshes: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        """Return where each value lies, as (point, coordinate).

        Where each sample has a mesh, `meshes` holds its coordinates by name, and the result has a sample axis first.
        The columns are the plain dimensions in order, then the components of each mesh coordinate.
        """
        dims = self.plain_dims(variable)
        variable = variable.model_copy(update={"shape": self.shape_with(variable, meshes or {})})
        columns = [spread(self.coordinates[dim][None], (dim,), variable) for dim in dims]
        columns += self._mesh_columns(variable, meshes or {})
        if not columns:
            return np.zeros((1, 0))
        stacked = np.stack(np.broadcast_arrays(*columns), axis=-1)
        return stacked if any(coord.per_sample for coord in self.mesh_of(variable)) else stacked[0]

    def nodes(self, variable: Variable, meshes: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        """Return the points of the variable's mesh alone, without its other axes."""
        sizes = {dim: self.description.sizes[dim] for dim in self.mesh_dims(variable)}
        return self.points(variable.model_copy(update={"dims": tuple(sizes), "shape": tuple(sizes.values())}), meshes)

    def shared_mesh(self, variable: Variable) -> Mesh:
        """Return the variable's mesh, where all samples share one."""
        return mesh_of_nodes(self.nodes(variable), tuple(map(self.components, self.mesh_of(variable))))

    def shape_with(self, variable: Variable, meshes: Mapping[str, np.ndarray]) -> tuple[int, ...]:
        """Return the variable's shape on these samples' meshes, which may have another number of nodes."""
        sizes = dict(zip(variable.dims, variable.shape, strict=True))
        for coord in self.mesh_of(variable):
            if coord.per_sample and coord.name in meshes:
                sizes.update(zip(self.point_dims(coord), meshes[coord.name].shape[1:], strict=False))
        return tuple(sizes.values())

    def _mesh_columns(self, variable: Variable, meshes: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Return each component of the mesh at each of the variable's points, as (sample or 1, point)."""
        columns = []
        for coord in self.mesh_of(variable):
            values = meshes[coord.name] if coord.per_sample else self.coordinates[coord.name][None]
            values = levels_of(coord, values)
            dims = self.point_dims(coord)
            values = values.reshape(*values.shape[: len(dims) + 1], -1)
            columns += [spread(component, dims, variable) for component in np.moveaxis(values, -1, 0)]
        return columns

    def components(self, coord: Variable) -> int:
        """Return the number of spatial components of a coordinate, such as 2 for (node, xy)."""
        return coord.shape[-1] if len(coord.dims) > len(self.point_dims(coord)) else 1


def levels_of(coord: Variable, values: Any) -> Any:
    """Return a coordinate's values as models see them, from an array or a tensor.

    On a log scale that is the logarithm. Below a knee it follows the tangent, so zero lies 1 below the knee's level.
    """
    if not coord.log:
        return values
    if isinstance(values, np.ndarray):
        check = check_positive if coord.knee is None else check_not_negative
        check(coord.name, values)
    above = values if coord.knee is None else values.clip(min=coord.knee)
    levels = np.log(above) if isinstance(above, np.ndarray) else above.log()
    return levels if coord.knee is None else levels + (values - above) / coord.knee


def displacement(meshes: np.ndarray, reference: np.ndarray) -> float:
    """Return how far the samples' nodes lie from their place in `reference`, as a share of its size.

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
    """Count the variable's columns in a model's tensors, where a label takes one for each category."""
    if variable.categories:
        return variable.size * len(variable.categories)
    return variable.size


def total_width(variables: Iterable[Variable]) -> int:
    """Count the columns of these variables side by side."""
    return sum(map(width, variables))


def columns(variables: tuple[Variable, ...]) -> dict[str, slice]:
    """Return the columns that each variable takes once they are flattened and set side by side."""
    ends = np.cumsum([width(variable) for variable in variables], dtype=int).tolist()
    return {v.name: slice(end - width(v), end) for v, end in zip(variables, ends, strict=True)}
