"""Hints that the command prints: where data may have been misread, and flags that would allow a better model."""

import shlex

import numpy as np

from multiop.data.arrays.labels import letter_case_warning
from multiop.data.build.complex_parts import without_parts
from multiop.data.inspect.histories import causal_hint
from multiop.data.operator_data import OperatorData, description_of, layout_of, overview_of, read_spec_of
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import format_spec

SAMPLES_LOOKED_AT, VALUES_LOOKED_AT = 64, 2_000_000


def advice(data: OperatorData) -> list[str]:
    """Return sentences on what to check in the data, and on flags that may help."""
    some = overview_of(data)
    if read_spec_of(data).causal or description_of(data).padded:
        return []
    return _caveats(some, len(data)) + causal_hint(description_of(data)) + (_shared_axis(some) or _periodic_axes(some))


def _caveats(data: OperatorData, count: int) -> list[str]:
    description = layout_of(data).description
    fields = [without_parts(variable) for variable in description.with_role("input", "output")]
    caveats = []
    # Only all the samples can show that a parameter is constant.
    if len(data) == count:
        for param in description.params:
            values = data.dataset[param.name].values
            if param.size == 1 and (values == values.flat[0]).all():
                caveats.append(
                    f"'{param.name}' is {values.flat[0]} in every sample, so the model cannot learn its effect."
                )
    caveats += filter(None, (letter_case_warning(param.name, param.categories or ()) for param in description.params))
    if all(v.dims and v.dims[-1].startswith("dim_") and v.shape[-1] == count for v in fields):
        flag = f"--output {format_spec(fields[-1].name, (*fields[-1].dims, SAMPLE))}"
        caveats.append(
            f"The first and last axes are equally long, and the samples were taken to be on the first. If they "
            f"are on the last, name the axes of each variable, as in {flag}."
        )
    return caveats


def _shared_axis(data: OperatorData) -> list[str]:
    """Suggest one name for axes of an input and an output that are equally long."""
    layout = layout_of(data)
    description = layout.description
    if layout.shared_grid() or description.coords or not description.inputs:
        return []
    u, y = without_parts(description.inputs[0]), without_parts(description.outputs[0])
    grid = [dim for dim in u.dims if not layout.is_channel(dim)]
    # Axes that already have one name need no advice.
    if all(layout.dim_along(y, dim) for dim in grid):
        return []
    # Space usually comes last, after time.
    partners: dict[str, str] = {}
    for dim in reversed(grid):
        equal = [d for d in y.dims if description.sizes[d] == description.sizes[dim] and d not in partners]
        if dim in equal:
            partners[dim] = dim
        elif equal:
            partners[equal[-1]] = dim
    if not grid or len(partners) < len(grid):
        return []
    taken = {*data.dataset.variables, *description.sizes}
    fresh = [name for name in ("x", "y", "z", "s", "r", "q", "s1", "s2", "s3") if name not in taken]
    names = {dim: fresh.pop(0) if dim.startswith("dim_") and fresh else dim for dim in grid}
    names |= {output_dim: names[input_dim] for output_dim, input_dim in partners.items()}
    flags = [
        word for v in (u, y) for word in (f"--{v.role}", format_spec(v.name, (names.get(d, d) for d in v.stored_dims)))
    ]
    return [
        f"'{u.name}' and '{y.name}' have axes of equal length. If they are the same grid, naming it allows more "
        f"accurate models: {shlex.join(flags)}, and --periodic {names[grid[-1]]} if it wraps round."
    ]


def _periodic_axes(data: OperatorData) -> list[str]:
    """Suggest the axes whose step from end to start is as small as any, and whose ends are not pinned."""
    layout = layout_of(data)
    variable = layout.description.outputs[0]
    count = int(np.clip(VALUES_LOOKED_AT // variable.size, SAMPLES_LOOKED_AT // 8, SAMPLES_LOOKED_AT))
    output = data.dataset[variable.name].isel({SAMPLE: slice(count)})
    hints = []
    for dim in layout.shared_grid():
        values = np.nan_to_num(np.moveaxis(output.values, output.dims.index(dim), 0))
        inside, across = np.abs(np.diff(values, axis=0)).mean(), np.abs(values[0] - values[-1]).mean()
        ends_vary = values[0].std(axis=0).mean() > 0.5 * values.std(axis=1).mean()
        if layout.axis(dim).period is None and across < 1.5 * inside and ends_vary:
            hints.append(
                f"'{dim}' looks periodic. If it is, --periodic {shlex.quote(dim)} gives a more accurate model."
            )
    return hints
