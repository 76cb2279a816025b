"""Naming the axes of new data as the training data's were named."""

from dataclasses import replace

import numpy as np

from multiop.data.align.with_training import in_trained_units
from multiop.data.build.axis_names import with_dims
from multiop.data.build.complex_parts import as_given
from multiop.data.build.dataset import assemble
from multiop.data.build.labels import tidy_labels
from multiop.data.build.views import holding
from multiop.data.contents import Contents
from multiop.data.operator_data import OperatorData, described
from multiop.data.schema.description import PART, SAMPLE, Variable
from multiop.data.schema.layout import Layout
from multiop.data.schema.roles import Roles, spelled, split_spec
from multiop.errors import MultiopError, listing


def read_as(trained: Layout, contents: Contents, variables: list[Variable]) -> OperatorData:
    """Those variables of `contents`, under the dimension names and in the units of the training data."""
    description = trained.description
    arrays = {}
    for variable in variables:
        if variable.name not in contents.arrays:
            fixes = {"output": "Add it.", "coord": "Add it, or give `predict` the points with --at."}
            fix = f"Add it, or give a description that supplies it. `predict` also takes --set {variable.name}=VALUES."
            raise MultiopError(
                f"The model needs the {variable.role} '{variable.name}', but {contents.origin} has only "
                f"{listing(contents.arrays)}. {fixes.get(variable.role, fix)}"
            )
        if variable.categories:
            contents = contents.adding({variable.name: contents[variable.name].as_labels()})
    shared = [c for c in description.coords if not c.per_sample and c.name in contents.arrays]
    used = {dim for variable in variables for dim in variable.dims}
    shared = [coord for coord in shared if set(trained.point_dims(coord)) <= used]
    specs: dict[str, list[str]] = {role: [] for role in ("input", "param", "output", "coord")}
    for variable in [*variables, *shared]:
        own, dims = _dims_in_file(contents, variable.name), dims_for(variable, contents)
        order = [dim for dim in (SAMPLE, *variable.dims) if dim in dims]
        array = with_dims(variable.name, contents[variable.name], dims)
        values = contents.load(variable.name).reshape(array.shape).transpose([dims.index(dim) for dim in order])
        arrays[variable.name] = holding(array, _of_trained_kind(variable, values, PART in dims), None)
        specs[variable.role].append(spelled(variable.name, order))
        theirs = dict(zip(dims, own, strict=True)) if own and len(own) == len(dims) else {}
        for dim in set(variable.dims) & {*description.gridded, *description.labels}:
            for name in (theirs.get(dim), description.gridded.get(dim), dim):
                if name in contents.arrays and len(contents[name].shape) <= 2:
                    arrays.setdefault(dim, contents[name])
    group = description.group if description.group in contents.arrays else None
    if group is not None:
        arrays.setdefault(group, contents[group])
    roles = Roles.given(
        **{f"{role}s": names for role, names in specs.items()},
        group=group if specs["output"] else None,
        labels=[v.name for v in variables if v.categories],
        log=[v.name for v in [*variables, *shared] if v.log and v.role != "output"],
    )
    return described(*assemble(in_trained_units(trained, replace(contents, arrays=arrays)), roles))


def _of_trained_kind(variable: Variable, values: np.ndarray, has_parts: bool) -> np.ndarray:
    """Labels as training spelled them, and real numbers as complex ones where training had those."""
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
    """The names that the file itself gives to a variable's axes."""
    if contents[name].dims is None and contents.roles is not None:
        for spec in contents.roles.specs:
            if (parts := split_spec(spec, contents.arrays))[0] == name:
                return parts[1]
    return contents[name].dims


def dims_for(variable: Variable, contents: Contents) -> tuple[str, ...]:
    own, shape = _dims_in_file(contents, variable.name), contents[variable.name].shape
    variable = as_given(variable, contents[variable.name], own)
    if own is not None and (by_name := _by_name(variable, own)) is not None:
        return by_name

    sizes = dict(zip(variable.dims, variable.shape, strict=True))
    # As in the training file, then with samples first, then one value for every sample.
    orders = [variable.stored_dims, (SAMPLE,) * variable.per_sample + variable.dims, variable.dims]
    if variable.size == 1 and variable.per_sample:
        orders += [(SAMPLE,), ()]
    long = tuple(n for n in shape if n > 1)
    for lengths in (shape, long):
        for order in orders:
            if len(order) == len(lengths) and all(sizes.get(d, n) == n for d, n in zip(order, lengths, strict=True)):
                return order
    if len(long) == len(variable.stored_dims) > 1 and all(
        sizes.get(dim, n) == n for dim, n in zip(variable.stored_dims[::-1], long, strict=True)
    ):
        raise wrong_shape(
            variable, shape, "It may be transposed. Save it as in training, or name its axes in a description."
        )
    # Otherwise it may be the same function at another resolution.
    for order in orders:
        if len(order) in (len(shape), len(long)):
            return order
    raise wrong_shape(variable, shape)


def _by_name(variable: Variable, own: tuple[str, ...]) -> tuple[str, ...] | None:
    """Axes that are named as in training match by name, and the others in order."""
    own = tuple(SAMPLE if dim == variable.stored_sample and SAMPLE not in own else dim for dim in own)
    expected = (SAMPLE,) * (variable.per_sample and len(own) > len(variable.dims)) + variable.dims
    unmatched = [dim for dim in expected if dim not in own]
    if len(own) != len(expected) or (unmatched == list(expected) and unmatched):
        return None
    return tuple(dim if dim in expected else unmatched.pop(0) for dim in own)


def wrong_shape(variable: Variable, shape: tuple[int | str, ...], fix: str = "Check the file.") -> MultiopError:
    expected = ", ".join([SAMPLE] * variable.per_sample + [str(n) for n in variable.shape])
    return MultiopError(
        f"'{variable.name}' has the shape ({', '.join(map(str, shape))}), but the model was trained on "
        f"({expected}). {fix}"
    )
