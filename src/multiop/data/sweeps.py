"""Supplying values for every sample, and repeating the samples over several such values."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from multiop.data.contents import Array, Contents, check_fits
from multiop.data.description import SAMPLE, Variable
from multiop.data.layout import Layout
from multiop.data.matching import read_as
from multiop.errors import MultiopError, unknown

SOURCE_SAMPLE = "source_sample"


def with_values(
    layout: Layout, contents: Contents | None, values: Mapping[str, np.ndarray], *, with_points: bool
) -> tuple[Contents, list[str]]:
    """Every sample of `contents` with every combination of the values, the last name varying fastest.

    Also gives the names of the variables that tell the combinations apart.
    """
    description = layout.description
    given = {variable.name: variable for variable in description.with_role("input", "param")}
    for name in set(values) - set(given):
        raise unknown("input or parameter", name, given, " in the model")
    rows = {name: _as_rows(given[name], numbers, layout) for name, numbers in values.items()}
    rest = [variable for name, variable in given.items() if name not in values]
    own_points = [coord for coord in description.coords if coord.per_sample and with_points]
    if contents is None and rest:
        raise MultiopError(
            f"The model also needs the {rest[0].role} '{rest[0].name}'. Give a data file that holds it, or "
            f"supply it with --set {rest[0].name}=VALUES."
        )
    arrays, count = {}, 1
    if contents is not None and (rest or own_points):
        dataset = read_as(layout, contents, rest + own_points).dataset
        arrays = {str(name): Array.of(v.values, tuple(map(str, v.dims))) for name, v in dataset.variables.items()}
        count = dataset.sizes[SAMPLE]

    shape = (count, *map(len, rows.values()))
    per_sample = sum(variable.size for variable in description.variables)
    check_fits(f"A sweep of {math.prod(shape):,} samples", 8 * per_sample * math.prod(shape))
    source, *choices = np.indices(shape).reshape(len(shape), -1)
    for name, array in arrays.items():
        if array.dims and array.dims[0] == SAMPLE:
            arrays[name] = Array.of(array.read(())[source], array.dims)
    for (name, table), choice in zip(rows.items(), choices, strict=True):
        arrays[name] = Array.of(table[choice], (SAMPLE, *given[name].dims))
    labels = [name for name in rows if given[name].role == "param"]
    if 1 < count < len(source):
        arrays[SOURCE_SAMPLE] = Array.of(source, (SAMPLE,))
        labels.append(SOURCE_SAMPLE)
    return replace(contents or Contents({}), arrays=arrays, roles=None), labels


def _as_rows(variable: Variable, numbers: np.ndarray, layout: Layout) -> np.ndarray:
    is_function = (
        variable.role == "input"
        or layout.is_function(variable)
        or any(dim in layout.description.gridded for dim in variable.dims)
    )
    if numbers.size == 1 and is_function:
        numbers = np.repeat(numbers, variable.size)
    if numbers.size % variable.size:
        raise MultiopError(
            f"'{variable.name}' has {variable.size} values in each sample, but --set gave {numbers.size}. "
            f"Give {variable.size}, or a multiple of that to sweep."
        )
    return numbers.reshape(-1, *variable.shape)
