"""A table with a row for each time, or for each time and point, grouped into histories."""

import math
from dataclasses import replace

import numpy as np

from multiop.data.arrays.views import replace_values
from multiop.data.build.long_table import POINT, number_rows, run_column
from multiop.data.contents import Array, Contents, check_fits
from multiop.data.schema import checks
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import ParsedRoles
from multiop.data.schema.time_names import means_time
from multiop.errors import MultiopError, argument, in_callers_terms, warn


def has_rows_of_times(contents: Contents, roles: ParsedRoles, time: str, sample_id: str | None) -> bool:
    """Return whether the variables are columns whose rows are times, rather than arrays or rows of whole histories."""
    for _, name, dims in roles.entries:
        array = contents[name]
        is_wide = dims is not None and set(dims) == {SAMPLE, time} and len(array.squeezed(1).shape) == 2
        if name != time and (is_wide or time in array.sizes):
            return False
    return contents.is_table or sample_id is not None


def group_history_rows(contents: Contents, roles: ParsedRoles, time: str, sample_id: str | None) -> Contents:
    """Return the variables as (sample, time, …), with NaN after each history's end.

    The column `sample_id` tells the histories apart, or else the parameters do. Without a column of times, the rows of
    each are its steps in order.
    """
    names = [name for name in (*roles.names(), roles.group) if name and name != time and contents[name].shape]
    columns = {name: contents.load(name).reshape(contents[name].squeezed(1).shape) for name in names}
    if not columns and time not in contents.arrays:
        return contents
    count = contents[next(iter(columns), time)].shape[0]
    for name, values in columns.items():
        if len(values) != count:
            raise MultiopError(f"'{name}' has {len(values)} rows, but the other columns have {count}. Check it.")
    fixed = [name for name in columns if name in roles.names("param") or name == roles.group]
    if sample_id is None and (runs := run_column(contents)) not in names:
        sample_id = runs
    ids = None if sample_id is None else _as_key(contents.load(sample_id).ravel())
    keys = [ids] if ids is not None else [_as_key(columns[name]) for name in fixed] or [np.zeros(count)]
    samples, firsts = number_rows(keys)

    arrays = {name: _one_for_each(contents, name, columns[name], samples, firsts) for name in fixed}
    tags: tuple[str, ...] = ()
    if sample_id is not None and ids is not None and sample_id != SAMPLE:
        arrays[sample_id], tags = Array.of(ids[firsts], (SAMPLE,)), (sample_id,)

    has_times = time in contents.arrays
    if not has_times and (others := [name for name in contents.arrays if means_time(name) and name not in names]):
        warn(
            f"{contents.origin} has no column '{time}', so its rows are taken as equal steps. If '{others[0]}' holds "
            f"the times, pass {argument('causal', others[0])}."
        )
    times = _numbers(contents, time, contents.load(time).ravel()) if has_times else np.arange(count, dtype=float)
    steps = _step_numbers(samples, times)
    coords = {name: _numbers(contents, name, columns[name]) for name in roles.names("coord") if name in columns}
    slots, space, points = _points(contents, coords, count)
    shape = len(firsts), int(steps.max()) + 1, int(slots.max()) + 1
    if len(np.unique(np.ravel_multi_index((samples, steps, slots), shape))) < count:
        fix = "Remove the repeated rows" if sample_id else f"Name the column of runs with {argument('sample_id')}"
        raise MultiopError(
            f"Rows of one history in {contents.origin} repeat the same '{time}'. {fix}. If they are different "
            f"points, name their coordinates with {argument('coords')}."
        )

    stated = roles.dims_by_name()
    for name in [name for name in roles.names("input", "output") if name in columns]:
        values = checks.as_numbers(name, columns[name])
        check_fits(f"'{name}', padded to its longest history,", 8 * math.prod(shape) * values[0].size)
        padded = np.full((*shape, *values.shape[1:]), np.nan)
        padded[samples, steps, slots] = values
        dims = (SAMPLE, time, space, f"{name}_component")[: padded.ndim]
        arrays[name] = replace_values(contents[name], *_without_idle_axes(padded, dims, stated[name]))
    if has_times:
        padded = np.full(shape[:2], np.nan)
        padded[samples, steps] = times
        units = "s" if contents[time].dtype.kind in "mM" else contents[time].units
        arrays[time] = Array.of(padded, (SAMPLE, time), units)
    kept = {name: array for name, array in contents.arrays.items() if name != POINT or name in columns}
    return replace(contents, arrays=kept | arrays | points, tags=tags)


def _as_key(values: np.ndarray) -> np.ndarray:
    return checks.as_text(values) if values.dtype == object else values


def _numbers(contents: Contents, name: str, values: np.ndarray) -> np.ndarray:
    numbers = checks.as_numbers(name, values).astype(np.float64)
    if not np.isfinite(numbers).all():
        row = np.argwhere(~np.isfinite(numbers))[0, 0]
        raise MultiopError(
            f"'{name}' is missing or infinite in data row {row + 1} of {contents.origin}. "
            "Fill it in, or remove the row."
        )
    return numbers


def _one_for_each(contents: Contents, name: str, values: np.ndarray, samples: np.ndarray, firsts: np.ndarray) -> Array:
    differs = (values != values[firsts][samples]).reshape(len(samples), -1).any(axis=1)
    if differs.any():
        fix = in_callers_terms(command="make it an --input", python="name it in inputs=")
        raise MultiopError(
            f"'{name}' is missing or changes within one history, at data row {differs.argmax() + 1} of "
            f"{contents.origin}. If it varies in time, {fix}."
        )
    return replace_values(contents[name], values[firsts], (SAMPLE, f"{name}_entry")[: values.ndim])


def _step_numbers(samples: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the place of each row's time among the distinct times of its history."""
    # A complex number holds each pair of a history and a time, and sorts by the history first.
    pairs, numbers = np.unique(samples + 1j * times, return_inverse=True)
    return numbers - np.searchsorted(pairs.real, samples)


def _points(contents: Contents, coords: dict[str, np.ndarray], count: int) -> tuple[np.ndarray, str, dict[str, Array]]:
    """Return each row's place among the points, the dimension that counts them, and their coordinates."""
    if not coords:
        return np.zeros(count, dtype=int), POINT, {}
    _, firsts, slots = np.unique(np.column_stack(list(coords.values())), axis=0, return_index=True, return_inverse=True)
    name, values = next(iter(coords.items()))
    space = name if len(coords) == 1 and values.ndim == 1 else POINT
    points = {
        name: replace_values(contents[name], values[firsts], (space, f"{name}_component")[: values.ndim])
        for name, values in coords.items()
    }
    return slots.ravel(), space, points


def _without_idle_axes(
    values: np.ndarray, dims: tuple[str, ...], stated: tuple[str, ...] | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Drop the axis of points from a column that repeats one value over them, and time if the roles leave it out."""
    highest = np.fmax.reduce(values, axis=2)
    if stated is None:
        is_uniform = np.array_equal(highest, np.fmin.reduce(values, axis=2), equal_nan=True)
    else:
        is_uniform = values.shape[2] == 1 or len(set(stated) - set(dims[:2])) < values.ndim - 2
    if is_uniform:
        values, dims = highest, (*dims[:2], *dims[3:])
    if stated is not None and dims[1] not in stated:
        values, dims = values[:, 0], (SAMPLE, *dims[2:])
    return values, dims
