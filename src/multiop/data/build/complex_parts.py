"""A complex variable is held as a real one with a last axis of two channels, its real and imaginary parts."""

from dataclasses import replace

import numpy as np
import xarray as xr

from multiop.data.build.axis_names import Named
from multiop.data.build.views import derived_from
from multiop.data.contents import Array, Contents, Index
from multiop.data.schema.description import PART, Variable
from multiop.errors import MultiopError

PART_LABELS = ("real", "imag")


def parts_of(values: np.ndarray) -> np.ndarray:
    """A value with either part missing is missing."""
    parts = np.stack([values.real, values.imag], axis=-1)
    parts[np.isnan(values)] = np.nan
    return parts


def with_parts(contents: Contents, named: list[Named], log: tuple[str, ...]) -> tuple[Contents, list[Named]]:
    """Each complex input, parameter and output with the further axis."""
    arrays, variables = {}, []
    for variable in named:
        array = contents[variable.name]
        if array.dtype.kind == "c" and variable.role != "coord":
            arrays[variable.name] = _as_parts(array)
            variable = replace(variable, shape=(*variable.shape, 2), dims=(*variable.dims, PART))
        if PART in variable.dims:
            if variable.name in log:
                raise MultiopError(f"'{variable.name}' is complex, so it has no log scale. Leave that out.")
            arrays[PART] = Array.of(np.array(PART_LABELS), (PART,))
        variables.append(variable)
    return contents.adding(arrays), variables


def _as_parts(array: Array) -> Array:
    rank = len(array.shape)

    def read(index: Index) -> np.ndarray:
        return parts_of(np.asarray(array.read(index[:rank])))[(..., *index[rank:])]

    dims = None if array.dims is None else (*array.dims, PART)
    return replace(derived_from(array, (*array.shape, 2), np.finfo(array.dtype).dtype, read, dims), is_vector=True)


def without_parts(variable: Variable) -> Variable:
    """The variable as its complex values have it."""
    if not variable.is_complex:
        return variable
    stored_dims = tuple(dim for dim in variable.stored_dims if dim != PART)
    return variable.model_copy(
        update={"dims": variable.dims[:-1], "shape": variable.shape[:-1], "stored_dims": stored_dims}
    )


def as_given(variable: Variable, array: Array, dims: tuple[str, ...] | None) -> Variable:
    """New data may hold a complex variable as its parts, as complex numbers, or as real ones."""
    has_parts = PART in dims if dims is not None else array.shape[1:] == variable.shape
    return variable if has_parts and array.dtype.kind != "c" else without_parts(variable)


def with_complex_values(dataset: xr.Dataset) -> xr.Dataset:
    if PART not in dataset.dims:
        return dataset
    joined = {}
    for name, variable in dataset.data_vars.items():
        if variable.dims[-1:] == (PART,):
            values = variable.values[..., 0] + 1j * variable.values[..., 1]
            joined[name] = xr.Variable(variable.dims[:-1], values, variable.attrs)
    return dataset.assign(joined).drop_vars(PART, errors="ignore")
