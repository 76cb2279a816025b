"""From `OperatorData` to checked histories, with the layout and the recipe that a causal surrogate keeps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from multiop.data.align.histories import Histories, check_inputs, histories_of
from multiop.data.build.dataset import assemble
from multiop.data.build.history_axes import arrange_histories, own_times_name
from multiop.data.contents import from_memory
from multiop.data.operator_data import OperatorData, description_of, layout_of, read_spec_of, wrap_checked
from multiop.data.quality.screening import Finding, as_facts, describe_runs
from multiop.data.schema.description import SAMPLE, Description
from multiop.data.schema.layout import Layout
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import Roles, format_spec, role_arguments, split_spec
from multiop.errors import MultiopError, argument, in_callers_terms, unknown, warn
from multiop.surrogate.causal.clock import Clock
from multiop.surrogate.causal.evaluation import failures

FEWEST_STEPS = 12


@dataclass(frozen=True)
class HistoryData:
    """The histories that can be learned from."""

    histories: Histories
    layout: Layout
    clock: Clock
    read_spec: ReadSpec
    groups: np.ndarray | None
    left_out: tuple[dict[str, Any], ...]


def history_data(data: OperatorData, time: str, *, keep_failed: bool) -> HistoryData:
    """Check the data, and leave out the runs that failed."""
    read_spec = read_spec_of(data)
    if read_spec.pairs:
        raise MultiopError(f"{argument('causal')} learns from whole histories. Remove `pairs` from the description.")
    arranged = _along(data, time)
    description = description_of(arranged)
    _check_variables(description, time)
    coordinate = arranged.dataset.variables.get(own_times_name(time), arranged.dataset.variables.get(time))
    units = None if coordinate is None else coordinate.attrs.get("units")
    layout = _without_times(layout_of(arranged), time)
    histories = histories_of(layout, from_memory(arranged.dataset), time, None, 1.0)

    failed = failures(histories, [output.name for output in description.outputs], keep_failed=keep_failed)
    facts = as_facts([Finding(sample=row, kind="failed", cause=cause) for row, cause in failed.items()], data)
    rows = np.setdiff1d(np.arange(len(histories)), list(failed))
    if not len(rows):
        raise MultiopError(f"Every run has failed, so there is nothing to learn from:{describe_runs(facts)}")
    if facts:
        warn(f"{len(facts):,} failed run(s) are left out:{describe_runs(facts)}")
    histories = histories[rows]
    given = {v.name: (histories.timed | histories.fixed)[v.name] for v in description.with_role("input", "param")}
    is_read = {name: ~np.isnan(values).reshape(-1, values.shape[-1]).all(axis=0) for name, values in given.items()}
    check_inputs(histories, is_read, time, rows)
    if (steps := int((histories.lengths - 1).sum())) < FEWEST_STEPS or np.median(histories.lengths) < 3:
        raise MultiopError(
            f"The {len(histories):,} histories take {steps} step(s) along '{time}' in all, but learning needs at least "
            f"{FEWEST_STEPS}, and three times in most. Check which axis is time."
        )

    longest = histories.times[histories.lengths.argmax()]
    variables = [
        v.model_copy(
            update={"shape": tuple(len(longest) if d == time else n for d, n in zip(v.dims, v.shape, strict=True))}
        )
        for v in layout.description.variables
    ]
    layout = Layout(
        layout.description.model_copy(update={"variables": tuple(variables)}), {**layout.coordinates, time: longest}
    )
    groups = None
    if description.group:
        groups = np.unique(arranged.dataset[description.group].values[rows], return_inverse=True)[1]
    recipe = read_spec.with_changes(causal=time, roles=_with_axes(read_spec.roles, data, description))
    left_out = tuple(fact | {"left_out": True} for fact in facts)
    return HistoryData(histories, layout, Clock.of(time, units, histories.times), recipe, groups, left_out)


def _along(data: OperatorData, time: str) -> OperatorData:
    """Return the data with its time axis under this name, which may have been that of a coordinate."""
    description, dataset = description_of(data), data.dataset
    if time in description.sizes and not any(coord.dims == (time,) for coord in description.coords):
        return wrap_checked(dataset, description)
    names = {name: dim for dim, name in description.gridded.items()}
    if time not in (*description.sizes, *names, *(coord.name for coord in description.coords)):
        error = unknown("dimension", time, dict.fromkeys([*description.field_dims, *names]), " to be causal along")
        example = role_arguments(("output", f"{description.outputs[0].name}:sample,{time}"))
        raise MultiopError(f"{error} To name an axis, write {example}.")
    if time in names and names[time] != time:
        dataset = dataset.assign({time: dataset[names[time]].variable.to_base_variable()}).drop_vars(names[time])
    contents = from_memory(dataset)
    arranged = arrange_histories(contents, Roles.of(description).parse(contents.arrays), time)
    return wrap_checked(*assemble(*arranged, allows_padding=True))


def _check_variables(description: Description, time: str) -> None:
    for variable in description.variables:
        if variable.role == "output" and time not in variable.dims:
            raise MultiopError(
                f"The output '{variable.name}' has no axis '{time}', but every output of a causal surrogate varies "
                "along it. Name that axis, or train another surrogate for this output."
            )
        if variable.is_complex:
            raise MultiopError(f"'{variable.name}' is complex, which a causal surrogate is not. Give its two parts.")
        is_times = variable.name == own_times_name(time)
        if variable.role == "coord" and not is_times and (variable.per_sample or time in variable.dims):
            fix = in_callers_terms(command="", python=f" For a table, give {argument('causal', time)} to `read`.")
            raise MultiopError(
                f"The points '{variable.name}' differ between samples or times, but a causal surrogate needs one "
                f"grid or mesh for all.{fix}"
            )
    if time in description.periodic or time in description.labels:
        raise MultiopError(f"'{time}' is periodic or has labels, so it is no time to be causal along. Check it.")


def _without_times(layout: Layout, time: str) -> Layout:
    """Return the layout with steps numbered from 0, since each history brings its own times."""
    description = layout.description
    changes = {
        "variables": tuple(v for v in description.variables if v.name != own_times_name(time)),
        "gridded": {dim: name for dim, name in description.gridded.items() if dim != time},
        "grid_units": {dim: units for dim, units in description.grid_units.items() if dim != time},
        "deforms": False,
        "padded": None,
    }
    coordinates = {**layout.coordinates, time: np.arange(description.sizes[time], dtype=float)}
    return Layout(description.model_copy(update=changes), coordinates)


def _with_axes(roles: Roles, data: OperatorData, description: Description) -> Roles:
    """State the axes of every input, parameter and output, so that new data needs no guess."""
    variables = {variable.name: variable for variable in description.with_role("input", "param", "output")}
    stored = {variable.name: variable for variable in description_of(data).variables}

    def with_axes(spec: str) -> str:
        name, dims = split_spec(spec, stored)
        if name not in variables:
            return spec
        renamed = dict(zip(stored[name].dims, variables[name].dims, strict=True))
        dims = tuple(renamed.get(dim, dim) for dim in dims or stored[name].stored_dims)
        return format_spec(name, (dim for dim in dims if dim != SAMPLE or len(data) > 1))

    return (roles if roles.outputs else Roles.of(description_of(data))).map_specs(with_axes)
