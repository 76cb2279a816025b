"""Other points at which to have a variable: a new grid, scattered points, a new mesh, or a mixture."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from multiop.data.build.long_table import POINT
from multiop.data.contents import Contents, from_memory
from multiop.data.geometry import interpolation
from multiop.data.geometry.frame import NOISE
from multiop.data.geometry.rounding import NEGLIGIBLE, last_place, rounding_error, tolerance
from multiop.data.schema.checks import LARGEST, as_numbers
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout, levels_of
from multiop.errors import MultiopError, listing, warn


@dataclass(frozen=True)
class Query:
    """New values for some of a layout's coordinates. Those that share a new dimension vary together."""

    layout: Layout
    values: Mapping[str, np.ndarray]
    """The new points: (point,) for a dimension, and (point, component) for a mesh coordinate."""
    new_dims: Mapping[str, str]
    """For each key of `values`, the dimension of the result that counts its points."""

    def replaced_dims(self, variable: Variable) -> dict[str, str]:
        """Map each of the variable's dimensions that the query replaces to its new dimension."""
        replaced = {dim: self.new_dims[dim] for dim in self.layout.plain_dims(variable) if dim in self.values}
        for coord in self.layout.mesh_of(variable):
            if coord.name in self.values:
                replaced |= dict.fromkeys(self.layout.mesh_dims(variable), self.new_dims[coord.name])
        return replaced

    def sizes(self, variable: Variable) -> dict[str, int]:
        """Return the variable's dimensions at the new points, with their lengths."""
        replaced = self.replaced_dims(variable)
        lengths = {self.new_dims[name]: len(values) for name, values in self.values.items()}
        sizes = {}
        for dim, n in zip(variable.dims, variable.shape, strict=True):
            if dim in replaced:
                sizes[replaced[dim]] = lengths[replaced[dim]]
            else:
                sizes[dim] = n
        return sizes

    def interpolate(self, variable: Variable, values: np.ndarray) -> np.ndarray:
        """Interpolate (sample, *variable.shape) to (sample, *sizes(variable))."""
        replaced = self.replaced_dims(variable)
        dims = list(variable.dims)
        mesh_dims = self.layout.mesh_dims(variable)
        mesh_weights = self._mesh_weights(variable, values) if set(mesh_dims) & set(replaced) else None
        for new_dim in dict.fromkeys(replaced.values()):
            plain = [dim for dim in dims if replaced.get(dim) == new_dim and dim not in mesh_dims]
            meshed = [dim for dim in mesh_dims if replaced.get(dim) == new_dim]
            factors = [interpolation.along_axis(self.layout.axis(dim), self.values[dim]) for dim in plain]
            if meshed:
                factors.append(mesh_weights)
            axes = [dims.index(dim) + 1 for dim in plain + meshed]
            gathered = np.moveaxis(values, axes, range(len(axes)))
            gathered = gathered.reshape(-1, *gathered.shape[len(axes) :])
            values = np.moveaxis(interpolation.apply(interpolation.row_products(factors), gathered, 0), 0, min(axes))
            dims = [dim for dim in dims if dim not in plain + meshed]
            # The new axis is finished, so it takes a name that nothing replaces.
            dims.insert(min(axes) - 1, "")
        return values

    def mesh_points(self, variable: Variable) -> np.ndarray:
        """Return the new points of the variable's mesh, with the columns of `Layout.nodes`."""
        mesh = self.layout.mesh_of(variable)
        return np.hstack([levels_of(c, self.values[c.name]) for c in mesh])

    def _mesh_weights(self, variable: Variable, values: np.ndarray) -> sparse.csr_array:
        mesh = self.layout.shared_mesh(variable)
        points = self.mesh_points(variable)
        stencils = mesh.stencils(points, skips_nodes=True)
        if stencils.is_outside.any():
            warn(
                f"{stencils.is_outside.sum()} of {len(points)} points lie outside the mesh of '{variable.name}'. "
                "They take the nearest node's value."
            )
        if variable.role != "output":
            self.warn_of_gaps(variable)
        axes = [variable.dims.index(dim) + 1 for dim in self.layout.mesh_dims(variable)]
        if count := mesh.beside_cracks(points, stencils, np.moveaxis(values, axes, range(len(axes)))).sum():
            warn(
                f"{count} of {len(points)} points lie beside coincident nodes at which '{variable.name}' has two "
                "values, as along a crack. They may take either side's, unless they are all the nodes in their order."
            )
        return interpolation.on_mesh(stencils, len(mesh.nodes))

    def in_gaps(self, variable: Variable) -> np.ndarray:
        """Mark the points that are off the variable's shared mesh, though within its coordinates' range."""
        coords = self.layout.mesh_of(variable)
        if not coords or coords[0].name not in self.values:
            return np.zeros(0, dtype=bool)
        is_beyond = np.any([beyond_bounds(coord, self.values[coord.name]) for coord in coords], axis=0)
        return self.layout.shared_mesh(variable).in_gaps(self.mesh_points(variable)) & ~is_beyond

    def warn_of_gaps(self, variable: Variable, in_gaps: np.ndarray | None = None) -> None:
        """Warn of points off the mesh. Where each sample has a mesh, the caller passes `in_gaps`."""
        in_gaps = self.in_gaps(variable) if in_gaps is None else in_gaps
        if in_gaps.any():
            names = [coord.name for coord in self.layout.mesh_of(variable)]
            example = ", ".join(f"{value:g}" for name in names for value in self.values[name][in_gaps.argmax()])
            warn(
                f"{in_gaps.sum()} of {len(in_gaps)} points of {listing(names)}, such as ({example}), lie outside the "
                "mesh: in a hole or a notch, or off its surface. Do not trust the answers there."
            )

    def points(self, variable: Variable) -> np.ndarray:
        """Return the new points, with the columns of `Layout.points`."""
        sizes = self.sizes(variable)
        replaced = self.replaced_dims(variable)
        indices = dict(zip(sizes, np.indices(tuple(sizes.values())).reshape(len(sizes), -1), strict=True))
        columns = [np.zeros((math.prod(sizes.values()), 0))]
        for dim in self.layout.plain_dims(variable):
            columns.append(self.values.get(dim, self.layout.coordinates[dim])[indices[replaced.get(dim, dim)], None])
        if mesh_dims := self.layout.mesh_dims(variable):
            if mesh_dims[0] in replaced:
                columns.append(self.mesh_points(variable)[indices[replaced[mesh_dims[0]]]])
            else:
                nodes = self.layout.points(variable)[:, len(columns) - 1 :].reshape(*variable.shape, -1)
                columns.append(nodes[tuple(indices[dim] if dim in mesh_dims else 0 for dim in variable.dims)])
        return np.hstack(columns)

    def warn_outside(self) -> None:
        """Warn of points beyond the range of the training points, or in a hole of the mesh."""
        for dim in set(self.values) & set(self.layout.description.sizes):
            axis = self.layout.axis(dim)
            values = self.values[dim]
            margin = 1.001 * abs(axis.spacing) if len(axis) > 1 else tolerance(axis.points, values)
            lowest, highest = axis.points.min(), axis.points.max()
            outside = (values < lowest - margin) | (values > highest + margin)
            if axis.period is None and outside.any():
                warn(
                    f"{outside.sum()} of {len(values)} values of '{dim}', such as {values[outside][0]:g}, lie "
                    f"outside the training range of {lowest:g} to {highest:g}. Do not trust the answers there."
                )
        for coord in [coord for coord in self.layout.description.coords if coord.name in self.values]:
            values = self.values[coord.name]
            if (outside := beyond_bounds(coord, values)).any():
                warn(
                    f"{outside.sum()} of {len(values)} points of '{coord.name}' lie outside the range of the "
                    "training points. Do not trust the answers there."
                )
        for mesh, output in {self.layout.mesh_of(v): v for v in self.layout.description.outputs}.items():
            if not any(coord.per_sample for coord in mesh):
                self.warn_of_gaps(output)


def beyond_bounds(coord: Variable, points: np.ndarray) -> np.ndarray:
    """Mark the points, given as rows of components, that lie outside a coordinate's training range."""
    lowest, highest = np.transpose(coord.bounds)
    extents = highest - lowest
    margin = 0.02 * extents
    for number, bounds in enumerate(np.array(coord.bounds)):
        if extents[number] <= max(2 * last_place(bounds), NOISE * extents.max()):
            # A constant component has no range to measure by, so only rounding may move it.
            rounding = max(rounding_error(points[..., number]), rounding_error(bounds))
            margin[number] = max(rounding, NEGLIGIBLE * extents.max(), NOISE)
    return ((points < lowest - margin) | (points > highest + margin)).any(axis=-1)


def query_from(layout: Layout, at: Any) -> Query:
    """Read a user's `at`: coordinates by name, or one array of scattered points with a column for each."""
    description = layout.description
    dims = layout.query_dims(description.outputs)
    mesh = {coord.name: coord for output in description.outputs for coord in layout.mesh_of(output)}
    contents = from_memory(at if isinstance(at, Mapping | Contents) else {POINT: at})
    aliases = {description.gridded.get(dim, dim): dim for dim in dims} | {name: name for name in [*dims, *mesh]}
    if contents.is_table:
        folded = {name.casefold(): key for name, key in aliases.items()}
        aliases = {name: folded[name.casefold()] for name in contents.arrays if name.casefold() in folded} | aliases
    found = {aliases[name]: name for name in contents.arrays if name in aliases}
    if not found and len(contents.arrays) == 1 and contents.arrays[next(iter(contents.arrays))].dims is None:
        (name,) = contents.arrays
        if len(contents[name].shape) == 2 or not isinstance(at, Mapping):
            return _query_from_rows(layout, _finite_points(name, contents.load(name)), mesh)
    columns_of_mesh = tuple(f"{name}_" for name in found.values())
    strays = [name for name in contents.arrays if name not in aliases and not name.startswith(columns_of_mesh)]
    # A file may hold other things too, unless one of them could be the coordinate that it lacks.
    lacking = {*mesh, *(dim for dim in dims if not layout.may_be_channel(dim))} - set(found)
    could_be_misnamed = bool(lacking) and any(len(contents[name].squeezed(1).shape) == 1 for name in strays)
    if not found or could_be_misnamed or (strays and isinstance(at, dict)):
        raise MultiopError(
            f"The points to predict at must be given as the coordinates {listing([*dims, *mesh])}, but "
            f"{contents.origin} has {listing(strays or contents.arrays)}. Rename or remove them."
        )

    values, new_dims = {}, {}
    for key, name in found.items():
        points = _finite_points(name, contents.load(name))
        named = contents[name].dims
        components = layout.components(mesh[key]) if key in mesh else 1
        if points.ndim == 2 and points.shape[0] == components != points.shape[1]:
            points = points.T
            named = named[::-1] if named else None
        if components > 1:
            lists_points = points.shape[-1] == components
            wanted = f"points with {components} components"
        else:
            lists_points = points.size == max(points.shape, default=1)
            wanted = "points"
        if not lists_points:
            raise MultiopError(
                f"'{name}' has the shape {points.shape}, but must list {wanted}. For scattered points, give one "
                f"array with the columns {listing([*dims, *mesh])}."
            )
        values[key] = points.reshape(-1, components) if key in mesh else points.ravel()
        trained_dims = layout.point_dims(mesh[key]) if key in mesh else (key,)
        default = trained_dims[0] if len(trained_dims) == 1 else POINT
        new_dims[key] = named[0] if named and len(named) <= 2 and named[0] != name else default
    return _check_query(Query(layout, values, new_dims), mesh)


def _query_from_rows(layout: Layout, table: np.ndarray, mesh: Mapping[str, Variable]) -> Query:
    outputs = layout.description.outputs
    dims = layout.query_dims(outputs, columns=table.shape[-1] if table.ndim else 1)
    if table.ndim == 1 and len(dims) + sum(map(layout.components, mesh.values())) != len(table):
        dims = layout.query_dims(outputs, columns=1)
    widths = [1] * len(dims) + [layout.components(coord) for coord in mesh.values()]
    table = table.reshape(-1, 1) if table.ndim < 2 and sum(widths) == 1 else np.atleast_2d(table)
    if table.ndim != 2 or table.shape[1] != sum(widths):
        raise MultiopError(
            f"The points have the shape {table.shape}, but each row needs {sum(widths)} values: "
            f"{listing([*dims, *mesh])}."
        )
    parts = dict(zip([*dims, *mesh], np.split(table, np.cumsum(widths)[:-1], axis=1), strict=True))
    values = {name: part if name in mesh else part[:, 0] for name, part in parts.items()}
    return _check_query(Query(layout, values, dict.fromkeys(values, POINT)), mesh)


def _finite_points(name: str, values: np.ndarray) -> np.ndarray:
    if values.size:
        numbers = as_numbers(name, values).astype(np.float64)
        if (np.abs(numbers) <= LARGEST).all():
            return numbers
    raise MultiopError(f"The points '{name}' are empty, or have missing or infinite values. Repair them.")


def _check_query(query: Query, mesh: Mapping[str, Variable]) -> Query:
    for output in query.layout.description.outputs:
        names = [coord.name for coord in query.layout.mesh_of(output)]
        lengths = {len(query.values[name]) if name in query.values else None for name in names}
        if len(lengths) > 1:
            raise MultiopError(f"A point of the mesh needs all of {listing(names)}, with equal lengths.")
    for name in set(mesh) & set(query.values):
        # This refuses values that its log scale does not reach.
        levels_of(mesh[name], query.values[name])
    return query
