"""Naming the axes of new data as the training data's were named."""

from dataclasses import replace

import numpy as np

from multiop.data.align.with_training import in_trained_units
from multiop.data.arrays.labels import tidy_labels
from multiop.data.arrays.views import replace_values
from multiop.data.build.axis_names import with_dims
from multiop.data.build.complex_parts import as_given
from multiop.data.build.dataset import assemble
from multiop.data.contents import Contents
from multiop.data.operator_data import OperatorData, wrap_checked
from multiop.data.schema.description import PART, SAMPLE, Variable
from multiop.data.schema.layout import Layout
from multiop.data.schema.roles import ROLES, ParsedRoles, RoleEntry
from multiop.errors import MultiopError, argument, in_callers_terms, listing


def read_as(trained: Layout, contents: Contents, variables: list[Variable]) -> OperatorData:
    """Read these variables of `contents`, under the dimension names and in the units of the training data."""
    description = trained.description
    for variable in variables:
        if variable.name not in contents.arrays:
            raise _missing_variable(variable, contents)
        if variable.categories:
            contents = contents.adding({variable.name: contents[variable.name].as_labels()})
    shared = [c for c in description.coords if not c.per_sample and c.name in contents.arrays]
    used = {dim for variable in variables for dim in variable.dims}
    shared = [coord for coord in shared if set(trained.point_dims(coord)) <= used]
    arrays = {}
    entries = []
    for variable in [*variables, *shared]:
        file_dims = _dims_in_file(contents, variable.name)
        dims = dims_for(variable, contents)
        order = [dim for dim in (SAMPLE, *variable.dims) if dim in dims]
        array = with_dims(variable.name, contents[variable.name], dims)
        values = contents.load(variable.name).reshape(array.shape).transpose([dims.index(dim) for dim in order])
        arrays[variable.name] = replace_values(array, _of_trained_kind(variable, values, PART in dims), None)
        entries.append(RoleEntry(variable.role, variable.name, tuple(order)))
        name_in_file = dict(zip(dims, file_dims, strict=True)) if file_dims and len(file_dims) == len(dims) else {}
        for dim in set(variable.dims) & {*description.gridded, *description.labels}:
            for name in (name_in_file.get(dim), description.gridded.get(dim), dim):
                if name in contents.arrays and len(contents[name].shape) <= 2:
                    arrays.setdefault(dim, contents[name])
    group = description.group if description.group in contents.arrays else None
    if group is not None:
        arrays.setdefault(group, contents[group])
    has_outputs = any(variable.role == "output" for variable in variables)
    roles = ParsedRoles(
        tuple(sorted(entries, key=lambda entry: ROLES.index(entry.role))),
        group=group if has_outputs else None,
        labels=tuple(v.name for v in variables if v.categories),
        log=tuple(v.name for v in [*variables, *shared] if v.log and v.role != "output"),
    )
    return wrap_checked(*assemble(in_trained_units(trained, replace(contents, arrays=arrays)), roles))


def _missing_variable(variable: Variable, contents: Contents) -> MultiopError:
    if variable.role == "output":
        fix = "Add it."
    elif variable.role == "coord":
        fix = f"Add it, or give `predict` the points with {argument('at')}."
    else:
        fix = "Add it, or give a description that supplies it."
        fix += in_callers_terms(command=f" `predict` also takes --set {variable.name}=VALUES.", python="")
    return MultiopError(
        f"The model needs the {variable.role} '{variable.name}', but {contents.origin} has only "
        f"{listing(contents.arrays)}. {fix}"
    )


def _of_trained_kind(variable: Variable, values: np.ndarray, has_parts: bool) -> np.ndarray:
    """Spell labels as training did, and make real numbers complex where training had those."""
    if variable.categories:
        return tidy_labels(values, variable.categories)
    if values.dtype.kind == "c" and not variable.is_complex:
        raise MultiopError(
            f"'{variable.name}' is complex, but the model was trained on real values of it. Give its real part."
        )
    if variable.is_complex and not has_parts and values.dtype.kind in "biuf":
        return values.astype(np.result_type(values.dtype, np.complex64))
    return values


def _dims_in_file(contents: Contents, name: str) -> tuple[str, ...] | None:
    """Return the names that the file itself gives to a variable's axes."""
    if contents[name].dims is None and contents.roles is not None:
        entries = contents.roles.parse(contents.arrays).entries
        return next((entry.dims for entry in entries if entry.name == name), None)
    return contents[name].dims


def dims_for(variable: Variable, contents: Contents) -> tuple[str, ...]:
    """Name the axes of a variable in new data as in training: by their names, or else by their lengths."""
    file_dims = _dims_in_file(contents, variable.name)
    shape = contents[variable.name].shape
    variable = as_given(variable, contents[variable.name], file_dims)
    if file_dims is not None and (by_name := _by_name(variable, file_dims)) is not None:
        return by_name

    sizes = dict(zip(variable.dims, variable.shape, strict=True))
    # As in the training file, then with samples first, then one value for every sample.
    orders = [variable.stored_dims, variable.full_dims, variable.dims]
    if variable.size == 1 and variable.per_sample:
        orders += [(SAMPLE,), ()]
    squeezed = tuple(n for n in shape if n > 1)
    for lengths in (shape, squeezed):
        for order in orders:
            if len(order) == len(lengths) and all(sizes.get(d, n) == n for d, n in zip(order, lengths, strict=True)):
                return order
    if len(squeezed) == len(variable.stored_dims) > 1 and all(
        sizes.get(dim, n) == n for dim, n in zip(variable.stored_dims[::-1], squeezed, strict=True)
    ):
        raise wrong_shape(
            variable, shape, "It may be transposed. Save it as in training, or name its axes in a description."
        )
    # Otherwise it may be the same function at another resolution.
    for order in orders:
        if len(order) in (len(shape), len(squeezed)):
            return order
    raise wrong_shape(variable, shape)


def _by_name(variable: Variable, file_dims: tuple[str, ...]) -> tuple[str, ...] | None:
    """Axes that are named as in training match by name, and the others in order."""
    file_dims = tuple(SAMPLE if dim == variable.stored_sample and SAMPLE not in file_dims else dim for dim in file_dims)
    expected = variable.full_dims if len(file_dims) > len(variable.dims) else variable.dims
    unmatched = [dim for dim in expected if dim not in file_dims]
    no_name_matches = bool(expected) and len(unmatched) == len(expected)
    if len(file_dims) != len(expected) or no_name_matches:
        return None
    return tuple(dim if dim in expected else unmatched.pop(0) for dim in file_dims)


def wrong_shape(variable: Variable, shape: tuple[int | str, ...], fix: str = "Check the file.") -> MultiopError:
    """Make the error for a variable whose shape is not that of training."""
    lengths = [str(n) for n in variable.shape]
    expected = ", ".join([SAMPLE, *lengths] if variable.per_sample else lengths)
    return MultiopError(
        f"'{variable.name}' has the shape ({', '.join(map(str, shape))}), but the model was trained on "
        f"({expected}). {fix}"
    )
