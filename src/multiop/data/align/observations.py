"""Measured outputs for a model: on a grid or at scattered probes, for many samples or just one."""

import math
from dataclasses import dataclass, replace

import numpy as np

from multiop.data.align.query import Query, query_from
from multiop.data.align.resample import match
from multiop.data.align.with_training import in_trained_units
from multiop.data.arrays.views import replace_values
from multiop.data.build.complex_parts import as_given, parts_of
from multiop.data.build.long_table import POINT, group_rows
from multiop.data.contents import Array, Contents
from multiop.data.schema.checks import as_numbers, check_finite
from multiop.data.schema.description import PART, SAMPLE, Variable
from multiop.data.schema.layout import Layout
from multiop.data.schema.roles import ParsedRoles, RoleEntry
from multiop.errors import MultiopError, listing


@dataclass(frozen=True)
class Observations:
    """Measured outputs, with the inputs and parameters that are `given` and the points of measurement."""

    given: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    """Each output as (sample, point), at the query's points, and NaN where nothing was measured."""
    query: Query

    def __len__(self) -> int:
        return len(next(iter(self.outputs.values())))

    def __getitem__(self, rows: slice) -> "Observations":
        given = {name: values[rows] for name, values in self.given.items()}
        outputs = {name: values[rows] for name, values in self.outputs.items()}
        return Observations(given, outputs, self.query)


def observations_in(layout: Layout, contents: Contents) -> Observations:
    """Read observations from `contents`, which has every input and parameter, and any of the outputs."""
    outputs = [output for output in layout.description.outputs if output.name in contents.arrays]
    if not outputs:
        raise MultiopError(
            f"The observations need {listing(v.name for v in layout.description.outputs)}, but {contents.origin} has "
            f"only {listing(contents.arrays)}."
        )
    contents = in_trained_units(layout, contents)
    probes = _probes(layout, contents, outputs[0])
    if probes is None:
        for output in outputs:
            contents = _with_scalar_axes(layout, contents, output)
        per_sample_coords = [
            coord for coord in layout.description.coords if coord.per_sample and coord.name in contents.arrays
        ]
        single = {
            v.name: _with_sample_axis(contents[v.name])
            for v in (*outputs, *per_sample_coords)
            if _is_one_sample(contents[v.name], v)
        }
        matched = match(layout, contents.adding(single), with_outputs=True, outputs=outputs)
        values = {v.name: matched.data.dataset[v.name].values.reshape(len(matched.data), -1) for v in outputs}
        return Observations(matched.given, values, matched.query)

    query = query_from(layout, Contents(probes))
    query.warn_outside()
    rest = replace(contents, arrays={name: array for name, array in contents.arrays.items() if name not in probes})
    given = match(layout, rest, with_outputs=False).given
    values = {output.name: _at_probes(contents, output, query) for output in outputs}
    counts = {name: len(array) for name, array in (given | values).items()}
    if len(set(counts.values()) - {1}) > 1:
        raise MultiopError(f"The numbers of samples in {contents.origin} differ: {counts}. Give each the same.")
    count = max(counts.values())
    return Observations(_broadcast_samples(given, count), _broadcast_samples(values, count), query)


def _broadcast_samples(arrays: dict[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
    return {name: np.broadcast_to(array, (count, *array.shape[1:])) for name, array in arrays.items()}


def by_sample(layout: Layout, contents: Contents) -> Contents:
    """Group a table with a row for each probe by its `sample` column, or else by its parameters."""
    description = layout.description
    outputs = [output.name for output in description.outputs if output.name in contents.arrays]
    names = [*_axis_names(layout, description.outputs[0]), *(c.name for c in layout.mesh_of(description.outputs[0]))]
    if not (contents.is_table and outputs) or contents[outputs[0]].dims is not None:
        return contents
    rows = contents[outputs[0]].shape

    def is_column(name: str) -> bool:
        return name in contents.arrays and contents[name].dims is None and contents[name].shape[:1] == rows

    if not names or not all(map(is_column, names)):
        return contents
    entries = [RoleEntry("param", param.name) for param in description.params if is_column(param.name)]
    entries += [RoleEntry("output", name) for name in outputs]
    entries += [RoleEntry("coord", name) for name in names]
    sample_id = SAMPLE if is_column(SAMPLE) else None
    return group_rows(contents, ParsedRoles(tuple(entries)), sample_id, layout.geometry.varies)


def _axis_names(layout: Layout, output: Variable) -> list[str]:
    return [layout.description.gridded.get(d, d) for d in layout.plain_dims(output) if not layout.is_channel(d)]


def _probes(layout: Layout, contents: Contents, output: Variable) -> dict[str, Array] | None:
    """Return the output's coordinates if several of them list the same scattered points, and None otherwise."""
    names = [*_axis_names(layout, output), *(coord.name for coord in layout.mesh_of(output))]
    if len(names) < 2 or layout.geometry.varies or any(name not in contents.arrays for name in names):
        return None
    if any(not contents[name].shape for name in names):
        return None
    arrays = {name: contents[name].squeezed(1) for name in names}
    measured = contents[output.name]
    shapes = {array.shape[:1] for array in arrays.values() if array.shape}
    dims = {array.dims[:1] for array in arrays.values() if array.dims}
    # Without names, only the output's last axis may be as long as the coordinates. Two such axes are a grid.
    has_one_point_axis = measured.shape[-1:] in shapes and measured.shape[-2:-1] not in shapes
    is_listed = len(dims) == 1 if dims else has_one_point_axis
    if len(shapes) > 1 or not is_listed:
        return None
    return {name: array.named(*(POINT, "component")[: len(array.shape)]) for name, array in arrays.items()}


def _at_probes(contents: Contents, output: Variable, query: Query) -> np.ndarray:
    array = contents[output.name]
    sizes = query.sizes(output)
    values = contents.load(output.name)
    if output.is_complex and PART not in array.sizes and values.dtype.kind in "biufc":
        array = replace_values(array, parts_of(values.astype(np.complex128)), array.dims and (*array.dims, PART))
        values = array.read(())
    values = as_numbers(output.name, values)
    if array.dims is not None:
        order = [SAMPLE, *sizes]
        known = []
        for dim, n in array.sizes.items():
            if dim in order:
                known.append(dim)
            else:
                known.append(POINT if n == sizes[POINT] else SAMPLE)
        values = values.transpose(np.argsort([order.index(dim) for dim in known], kind="stable"))
    if values.shape[-len(sizes) :] != tuple(sizes.values()) or values.ndim > len(sizes) + 1:
        raise MultiopError(
            f"'{output.name}' has the shape {array.shape}, but at these probes it needs "
            f"({', '.join([SAMPLE, *map(str, sizes.values())])})."
        )
    values = values.reshape(-1, math.prod(sizes.values()))
    check_finite(output.name, values)
    return values


def _with_scalar_axes(layout: Layout, contents: Contents, output: Variable) -> Contents:
    """Restore an axis of length 1 for each scalar coordinate, such as `isel(t=-1)` leaves."""
    for place, dim in enumerate(output.dims):
        name = layout.description.gridded.get(dim, "")
        array = contents[output.name]
        if name in contents.arrays and not contents[name].shape:
            axis = 0 if array.dims else place - len(as_given(output, array, array.dims).dims)
            wider = replace_values(array, np.expand_dims(array.read(()), axis), array.dims and (dim, *array.dims))
            contents = contents.adding({output.name: wider, name: Array.of(contents.load(name)[None], (dim,))})
    return contents


def _is_one_sample(array: Array, output: Variable) -> bool:
    output = as_given(output, array, array.dims)
    return len(array.shape) == len(output.dims) and not {SAMPLE, output.stored_sample} & set(array.sizes)


def _with_sample_axis(array: Array) -> Array:
    return replace_values(array, array.read(())[None], array.dims and (SAMPLE, *array.dims))
