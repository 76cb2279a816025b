"""Giving histories a sample axis and a time axis, whether a file holds many of them or one long record."""

from dataclasses import replace

import numpy as np

from multiop.data.arrays.views import replace_values, view_of
from multiop.data.build.axis_names import with_dims
from multiop.data.build.history_table import group_history_rows, has_rows_of_times
from multiop.data.contents import Array, Contents
from multiop.data.schema import checks
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.layout import SHORTEST_GRID
from multiop.data.schema.roles import ParsedRoles, RoleEntry, role_arguments
from multiop.errors import MultiopError, argument

Dims = tuple[str, ...]


def own_times_name(time: str) -> str:
    """Return the name of the coordinate that holds each history's own times, which cannot be that of their axis."""
    return f"{time}_values"


def arrange_histories(
    contents: Contents, roles: ParsedRoles, time: str, sample_id: str | None = None, *, own_times: bool | None = None
) -> tuple[Contents, ParsedRoles]:
    """Name every axis of the inputs, parameters and outputs, with `time` for the one that they step along.

    Times that all histories share become the coordinate of that axis. Others, or all with `own_times`, become the
    coordinate `own_times_name(time)`.
    """
    fields = roles.names("input", "param", "output")
    if time in fields:
        raise MultiopError(f"{argument('causal', time)} names the time axis, but '{time}' has another role. Remove it.")
    if has_rows_of_times(contents, roles, time, sample_id):
        contents = group_history_rows(contents, roles, time, sample_id)
        roles = roles.with_dims(lambda name: contents[name].dims or ())
    source, axis = _source_of_times(contents, roles, time)
    stated = roles.dims_by_name()
    times = None if source is None else contents[source]
    guess = _BareAxes(contents, roles, axis, times)

    arrays = {}
    for name in fields:
        array, dims = contents[name], stated[name]
        array = guess.named(name, array) if dims is None else _as_stated(name, array, dims, axis)
        array = array.named(*(time if dim == axis else dim for dim in array.sizes))
        arrays[name] = _with_sample_axis(array) if time in array.sizes else array

    entries = [RoleEntry(role, name, arrays[name].dims) for role, name, _ in roles.entries if name in arrays]
    entries += [entry for entry in roles.entries if entry.role == "coord" and entry.name != source]
    others = {name: array for name, array in contents.arrays.items() if name not in (time, own_times_name(time))}
    if source is not None:
        count = max((array.sizes.get(SAMPLE, 1) for array in arrays.values()), default=1)
        values = _rows_of_times(contents, source, stated.get(source) or contents[source].dims, axis, count)
        units = "s" if contents[source].dtype.kind in "mM" else contents[source].units
        shared = np.fmax.reduce(values, axis=0)
        is_shared = len(values) == 1 or bool((values == shared).all())
        if is_shared and not own_times and not np.isnan(shared).any():
            arrays[time] = replace(replace_values(contents[source], shared, (time,)), units=units)
        else:
            arrays[own_times_name(time)] = Array.of(values, (SAMPLE, time), units)
            entries.append(RoleEntry("coord", own_times_name(time), (SAMPLE, time)))
    elif own_times and (lengths := [array.sizes[time] for array in arrays.values() if time in array.sizes]):
        arrays[own_times_name(time)] = Array.of(np.arange(max(lengths), dtype=float)[None], (SAMPLE, time))
        entries.append(RoleEntry("coord", own_times_name(time), (SAMPLE, time)))
    return replace(contents, arrays=others | arrays), replace(roles, entries=tuple(entries))


def _source_of_times(contents: Contents, roles: ParsedRoles, time: str) -> tuple[str | None, str]:
    """Return the variable that holds the times, if any, and what the file or the roles call their axis."""
    stated = roles.dims_by_name()
    if time in contents.arrays:
        dims = [dim for dim in stated.get(time) or contents[time].dims or () if dim != SAMPLE]
        fields = roles.names("input", "param", "output")
        is_named = any(time in (stated[name] or contents[name].dims or ()) for name in fields)
        return time, dims[-1] if dims and not is_named else time
    for name in (*roles.names("coord"), own_times_name(time)):
        if name in contents.arrays and set(stated.get(name) or contents[name].dims or ()) - {SAMPLE} == {time}:
            return name, time
    return None, time


def _rows_of_times(contents: Contents, name: str, dims: Dims | None, axis: str, count: int) -> np.ndarray:
    """Read times as (history, step), with one row if all histories share them."""
    values = checks.as_numbers(name, contents.load(name)).astype(np.float64)
    if values.size == max(values.shape, default=1):
        return values.reshape(1, -1)
    values = np.squeeze(values)
    if values.ndim == 2 and (len(values) != count or (dims is not None and dims[0] == axis)):
        values = values.T
    if values.ndim != 2 or len(values) != count:
        raise MultiopError(
            f"The times '{name}' have the shape {contents[name].shape}. Give one list of them, or one for each of the "
            f"{count} histories."
        )
    return values


def _as_stated(name: str, array: Array, stated: Dims, axis: str) -> Array:
    """Name the axes as stated, with or without one of samples. Names in the file settle their order."""
    other = tuple(dim for dim in stated if dim != SAMPLE) if SAMPLE in stated else (SAMPLE, *stated)
    for dims in (stated, other):
        if array.dims is not None and len(array.dims) == len(dims):
            absent = iter(dim for dim in dims if dim not in array.sizes)
            is_by_name = axis in array.dims or set(array.dims) == set(dims)
            return array.named(*((dim if dim in dims else next(absent) for dim in array.dims) if is_by_name else dims))
    # MATLAB pads a vector to two axes, but a third of length 1 is meant.
    if len(array.shape) == len(other) > 2:
        return array.named(*other)
    for dims in (stated, other, ()):
        if len(array.squeezed(len(dims)).shape) == len(dims):
            return with_dims(name, array, dims)
    return with_dims(name, array, stated)


def _with_sample_axis(array: Array) -> Array:
    if SAMPLE in array.sizes:
        return array
    return view_of(
        array,
        (1, *array.shape),
        array.dtype,
        lambda index: np.asarray(array.read(index[1:]))[None][index[:1]],
        (SAMPLE, *array.sizes),
    )


class _BareAxes:
    """Names the axes of variables whose roles state none, by the example of the first output."""

    def __init__(self, contents: Contents, roles: ParsedRoles, axis: str, times: Array | None) -> None:
        self._axis = axis
        self._count, self._steps, self._sample_dim = 0, 0, SAMPLE
        stated = roles.dims_by_name()
        names = roles.names("output") or roles.names("input")
        if not names or all(stated[name] is not None for name in roles.names("input", "param", "output")):
            return
        example = contents[names[0]]
        if (dims := stated[names[0]]) is not None:
            example = _as_stated(names[0], example, dims, axis)
        if example.dims is None:
            self._count, self._steps = _count_and_steps(names[0], example.squeezed(1).shape, axis, times)
            return
        # A dimension with real coordinates, such as x, is more likely a grid than a count of histories.
        shared = [
            dim
            for dim in example.dims
            if dim != axis and not (dim in contents.arrays and contents[dim].dtype.kind == "f")
            if any(dim in contents[name].sizes for name in roles.names("input", "param"))
        ]
        self._sample_dim = SAMPLE if SAMPLE in example.dims or not shared else shared[0]
        self._count, self._steps = example.sizes.get(self._sample_dim, 0), example.sizes.get(axis, 0)

    def named(self, name: str, array: Array) -> Array:
        if array.dims is not None:
            return array.named(*(SAMPLE if dim == self._sample_dim else dim for dim in array.dims))
        array = array.squeezed(0)
        dims = [f"{name}_{number}" for number in range(len(array.shape))]
        has_samples = array.shape[:1] == (self._count,)
        if has_samples:
            dims[0] = SAMPLE
        if self._steps in array.shape[has_samples:]:
            dims[array.shape.index(self._steps, has_samples)] = self._axis
        return array.named(*dims)


def _count_and_steps(name: str, shape: tuple[int, ...], axis: str, times: Array | None) -> tuple[int, int]:
    """Return the numbers of histories and of steps in an array of this shape. A record has no count."""
    lengths = () if times is None else times.squeezed(1).shape
    if len(shape) == 1 or (not lengths and shape[1:] and shape[1] < min(SHORTEST_GRID, shape[0])):
        return 0, shape[0]
    steps = lengths[-1] if lengths else next(iter(shape[1:]), 0)
    if steps not in shape:
        example = role_arguments(("output", f"{name}:sample,{axis}"))
        raise MultiopError(f"'{name}', of shape {shape}, has no axis as long as '{axis}'. Name its axes: {example}.")
    return shape[0] if steps in shape[1:] else 0, steps
