"""The variables of a grid or a fixed set of points, as the terms that formulas are built from."""

from functools import cache

import numpy as np

from multiop.analysis.questions.fields.axes import Components, FieldAxis, GridAxis, PointSet, measure_of_nodes
from multiop.analysis.questions.fields.scope import Scope
from multiop.analysis.questions.fields.terms import Term
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import TENSOR_LENGTHS, Layout, spread
from multiop.errors import MultiopError

AXIS_NAMES = "xyz"


def scope_of(layout: Layout) -> Scope:
    """Return a scope with every input, parameter and output of a layout."""
    if layout.geometry.varies:
        raise MultiopError(
            f"Quantities need points that all samples share, but in this model {layout.geometry.value}. Predict the "
            "fields instead."
        )
    variables = layout.description.with_role("output", "input", "param")
    point_sets: dict[tuple[str, ...], PointSet] = {}
    terms = {v.name: _term(layout, v, point_sets) for v in variables if not v.categories}
    return Scope(terms, [variable.name for variable in variables if variable.categories])


def _term(layout: Layout, variable: Variable, point_sets: dict[tuple[str, ...], PointSet]) -> Term:
    plain, meshed = layout.plain_dims(variable), layout.mesh_dims(variable)
    axes = [_axis(layout, variable, dim) for dim in plain]
    axes = [axis for axis in axes if len(axis) > 1 or not isinstance(axis, Components)]
    if meshed:
        if meshed not in point_sets:
            point_sets[meshed] = _point_set(layout, variable)
        axes.append(point_sets[meshed])
    order = [variable.dims.index(dim) for dim in (*plain, *meshed)]
    entries = np.arange(variable.size).reshape(variable.shape).transpose(order)
    return Term.variable(variable.name, axes, entries.reshape([len(axis) for axis in axes]))


def _axis(layout: Layout, variable: Variable, dim: str) -> FieldAxis:
    description, axis = layout.description, layout.axis(dim)
    is_list = variable.role == "param" and not layout.is_function(variable)
    is_short = layout.is_channel(dim) or is_list or len(axis) in TENSOR_LENGTHS
    if dim in description.labels or (is_short and layout.lacks_positions(dim)):
        return Components(dim, np.arange(len(axis)), labels=description.labels.get(dim, ()))
    return GridAxis.of(dim, axis.points, axis.period, description.gridded.get(dim))


def _point_set(layout: Layout, variable: Variable) -> PointSet:
    description, dims = layout.description, layout.mesh_dims(variable)
    of_nodes = variable.model_copy(update={"dims": dims, "shape": tuple(description.sizes[dim] for dim in dims)})
    coordinates: dict[str, np.ndarray] = {}
    for coord in layout.mesh_of(variable):
        if coord.name not in layout.coordinates:
            continue
        point_dims = layout.point_dims(coord)
        values = layout.coordinates[coord.name]
        components = np.moveaxis(values.reshape(*values.shape[: len(point_dims)], -1), -1, 0)
        for number, component in enumerate(components):
            name = coord.name if len(components) == 1 else f"{coord.name}[{number}]"
            coordinates[name] = spread(component[None], point_dims, of_nodes)[0]
    name, numbers = "_".join(dims), np.arange(of_nodes.size)
    if not coordinates:
        return PointSet(name, numbers)

    # The components of a mesh's one coordinate variable go by x, y and z, unless those names mean something else.
    letters = AXIS_NAMES[: len(coordinates)]
    taken = {*(v.name for v in description.variables), *description.sizes, *description.gridded.values()}
    aliases: dict[str, str] = {}
    if len(layout.mesh_of(variable)) == 1 and len(letters) == len(coordinates) > 1 and not taken & set(letters):
        aliases = dict(zip(coordinates, letters, strict=True))
        coordinates = dict(zip(letters, coordinates.values(), strict=True))
    nodes = np.column_stack(list(coordinates.values()))
    return PointSet(name, numbers, coordinates, aliases, cache(lambda: measure_of_nodes(nodes)))
