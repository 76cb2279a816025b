"""Supplying values for every sample, and repeating the samples over several such values."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from multiop.data.align.axes import read_as
from multiop.data.build.complex_parts import without_parts
from multiop.data.contents import Array, Contents, check_fits
from multiop.data.schema.description import SAMPLE, Variable
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError, unknown

SOURCE_SAMPLE = "source_sample"


def with_values(
    layout: Layout, contents: Contents | None, values: Mapping[str, list[list[np.ndarray]]], *, with_points: bool
) -> Contents:
    """Repeat every sample of `contents` for every combination of the values, the last name varying fastest.

    `values` has, for each --set of a name, the choices for each of its entries. Only the command calls this.
    """
    description = layout.description
    given = {variable.name: variable for variable in description.with_role("input", "param")}
    for name in values:
        if name not in given:
            raise unknown("input or parameter", name, given, " in the model")
    rest = [variable for name, variable in given.items() if name not in values]
    per_sample_coords = [coord for coord in description.coords if coord.per_sample and with_points]
    if contents is None and rest:
        raise MultiopError(
            f"The model also needs the {rest[0].role} '{rest[0].name}'. Give a data file that holds it, or "
            f"supply it with --set {rest[0].name}=VALUES."
        )
    arrays = {}
    tags = []
    sizes = {**description.sizes, SAMPLE: 1}
    if contents is not None and (rest or per_sample_coords):
        dataset = read_as(layout, contents, rest + per_sample_coords).dataset
        arrays = {str(name): Array.of(v.values, tuple(map(str, v.dims))) for name, v in dataset.variables.items()}
        sizes |= {str(dim): n for dim, n in dataset.sizes.items()}
        tags = [name for name in contents.tags if name not in values]
        arrays |= {name: contents[name] for name in tags if name not in arrays}
    given = {name: without_parts(variable) for name, variable in given.items()}
    rows = {}
    for name, settings in values.items():
        row_shape = tuple(sizes[dim] for dim in given[name].dims)
        rows[name] = np.concatenate([_as_rows(given[name], entries, row_shape, layout) for entries in settings])

    count = sizes[SAMPLE]
    shape = (count, *map(len, rows.values()))
    per_sample = sum(variable.size for variable in description.variables)
    check_fits(f"A sweep of {math.prod(shape):,} samples", 8 * per_sample * math.prod(shape))
    source, *choices = np.indices(shape).reshape(len(shape), -1)
    for name, array in arrays.items():
        if array.dims and array.dims[0] == SAMPLE:
            arrays[name] = Array.of(array.read(())[source], array.dims, array.units)
    for (name, table), choice in zip(rows.items(), choices, strict=True):
        arrays[name] = Array.of(table[choice], (SAMPLE, *given[name].dims))
    tags += [name for name in rows if given[name].role == "param"]
    if 1 < count < len(source):
        arrays[SOURCE_SAMPLE] = Array.of(source, (SAMPLE,))
        tags.append(SOURCE_SAMPLE)
    return replace(contents or Contents({}), arrays=arrays, roles=None, tags=tuple(tags))


def _as_rows(variable: Variable, entries: list[np.ndarray], shape: tuple[int, ...], layout: Layout) -> np.ndarray:
    """Return the samples of one --set. A range sweeps its entry, and a lone one sweeps a constant function."""
    size = math.prod(shape)
    gridded = layout.description.gridded
    is_function = variable.role == "input" or layout.is_function(variable) or any(d in gridded for d in variable.dims)
    if size == 1 or (len(entries) == 1 and is_function):
        return np.repeat(np.concatenate(entries), size).reshape(-1, *shape)
    if len(entries) != size:
        raise MultiopError(
            f"'{variable.name}' has {size} values in each sample, but --set gave {len(entries)}. Give {size}. To "
            "sweep, repeat --set, or write START:STOP:COUNT in place of a value."
        )
    count = math.prod(map(len, entries))
    check_fits(f"A sweep of {count:,} samples", 8 * size * count)
    return np.array(list(itertools.product(*entries))).reshape(-1, *shape)
