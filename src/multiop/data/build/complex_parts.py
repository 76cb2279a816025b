"""A complex variable is held as a real one with a last axis of two channels, its real and imaginary parts."""

from dataclasses import replace

import numpy as np
import xarray as xr

from multiop.data.arrays.views import view_of
from multiop.data.build.axis_names import NamedVariable
from multiop.data.contents import Array, Contents, Index
from multiop.data.schema.description import PART, Variable
from multiop.errors import MultiopError

PART_LABELS = ("real", "imag")


def parts_of(values: np.ndarray) -> np.ndarray:
    """Stack the real and imaginary parts on a new last axis. Where either is NaN, both are."""
    parts = np.stack([values.real, values.imag], axis=-1)
    parts[np.isnan(values)] = np.nan
    return parts


def with_parts(
    contents: Contents, named: list[NamedVariable], log: tuple[str, ...]
) -> tuple[Contents, list[NamedVariable]]:
    """Give each complex input, parameter and output a last axis for its two parts."""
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
    return replace(view_of(array, (*array.shape, 2), np.finfo(array.dtype).dtype, read, dims), is_vector=True)


def without_parts(variable: Variable) -> Variable:
    """Describe a variable as an array of complex numbers, without the axis of its parts."""
    if not variable.is_complex:
        return variable
    stored_dims = tuple(dim for dim in variable.stored_dims if dim != PART)
    return variable.model_copy(
        update={"dims": variable.dims[:-1], "shape": variable.shape[:-1], "stored_dims": stored_dims}
    )


def as_given(variable: Variable, array: Array, dims: tuple[str, ...] | None) -> Variable:
    """Describe a variable as new data holds it: as its parts, or as complex or real numbers."""
    has_parts = PART in dims if dims is not None else array.shape[1:] == variable.shape
    return variable if has_parts and array.dtype.kind != "c" else without_parts(variable)


def with_complex_values(dataset: xr.Dataset) -> xr.Dataset:
    """Turn each variable that has an axis of parts back into complex numbers."""
    if PART not in dataset.dims:
        return dataset
    complex_variables = {}
    for name, variable in dataset.data_vars.items():
        if variable.dims[-1:] == (PART,):
            values = variable.values[..., 0] + 1j * variable.values[..., 1]
            complex_variables[name] = xr.Variable(variable.dims[:-1], values, variable.attrs)
    return dataset.assign(complex_variables).drop_vars(PART, errors="ignore")
