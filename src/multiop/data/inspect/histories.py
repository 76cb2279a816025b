"""Recognising histories, so that `multiop inspect` can propose `--causal`."""

import shlex
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from multiop.data.build.long_table import run_column
from multiop.data.build.padding import CELL, with_cells_padded
from multiop.data.contents import Array, Contents
from multiop.data.schema.description import SAMPLE, Description
from multiop.data.schema.roles import Roles, format_spec
from multiop.data.schema.time_names import means_time
from multiop.errors import MultiopError, listing

FEWEST_STEPS = 8
STEPS_LOOKED_AT, HISTORIES_LOOKED_AT, ROWS_LOOKED_AT = 4096, 16, 200_000
# A variable responds to others if their recent values leave this share of its variance, or less, unexplained.
RESPONSE = 0.5
LAGS = 3
# NetCDF files keep the edges of cells, and further clocks, under such names.
OF_COORDINATES = ("_bnds", "_bounds", "_reference_time")


def causal_hint(description: Description) -> list[str]:
    """Suggest --causal if an input and every output share a time axis."""
    shared = [dim for u in description.inputs for dim in u.dims if all(dim in y.dims for y in description.outputs)]
    names = [description.gridded.get(dim, dim) for dim in shared if dim not in description.periodic]
    return [
        f"The inputs and outputs share the time '{name}'. If no output depends on a later input, --causal "
        f"{shlex.quote(name)} gives a model that keeps to that, and takes histories of any length."
        for name in list(filter(means_time, names))[:1]
    ]


def roles_of_histories(contents: Contents) -> tuple[Roles, str, str | None, str] | None:
    """Return roles, the time axis, the column of runs and what to check, if several variables vary along a time."""
    has_cells = any(map(CELL.fullmatch, contents.arrays))
    names = [CELL.sub(r"\1", name) for name in contents.arrays]
    dims = [dim for array in contents.arrays.values() for dim in array.sizes]
    time = next(filter(means_time, [*dims, *names]), "t" if has_cells else None)
    if time is None:
        return None
    contents = with_cells_padded(contents, None, time)
    sample_id = run_column(contents)
    arrays = {
        name: array
        for name, array in contents.arrays.items()
        if array.dtype.kind in "biuf"
        and name not in (time, sample_id, *dims)
        and not CELL.fullmatch(name)
        and not (array.dims and name.endswith(OF_COORDINATES))
    }
    try:
        if contents.is_table and (roles := _of_a_driven_field(contents, arrays, time, sample_id)):
            return roles, time, sample_id, _caveat(roles.outputs, time)
        if contents.is_table:
            found = _in_table(contents, arrays, time, sample_id)
        else:
            found = _in_arrays(contents, arrays, time)
    except MultiopError:
        return None
    if found is None or len(found[0]) < 2:
        return None
    series, specs, params = found
    outputs = _responses(series)
    if not outputs:
        return None
    roles = Roles.given(
        inputs=[specs[name] for name in series if name not in outputs],
        params=params,
        outputs=[specs[name] for name in outputs],
    )
    return roles, time, sample_id, _caveat(outputs, time)


def _caveat(outputs: Sequence[str], time: str) -> str:
    return (
        f"The roles are a guess, with {listing(outputs)} as what responds to the others. Check them. --causal says "
        f"that no output depends on a later input along '{time}': leave it out if one does."
    )


def _of_a_driven_field(contents: Contents, arrays: dict[str, Array], time: str, sample_id: str | None) -> Roles | None:
    """Recognise a table with a row for each time and point, in which some columns vary in time alone."""
    keys = [time] if sample_id is None else [sample_id, time]
    if time not in contents.arrays or any(len(contents[name].shape) != 1 for name in (*keys, *arrays)):
        return None
    table = pd.DataFrame({name: contents[name][:ROWS_LOOKED_AT].read(()) for name in (*keys, *arrays)})
    points = table.groupby(keys).size().max()
    if not points > 1 or table[time].nunique() < FEWEST_STEPS:
        return None
    at_one_time = table.groupby(keys).nunique().max()
    in_one_run = table.groupby(sample_id).nunique().max() if sample_id else table.nunique()
    in_space = [name for name in arrays if at_one_time[name] > 1]
    coords = [name for name in in_space if table[name].nunique() <= points]
    outputs = [name for name in in_space if name not in coords]
    inputs = [name for name in arrays if name not in in_space and in_one_run[name] > 1]
    params = [name for name in arrays if in_one_run[name] == 1 and table[name].nunique() > 1]
    if not (coords and outputs and inputs) or table.duplicated([*keys, *coords]).any():
        return None
    return Roles.given(inputs=inputs, params=params, outputs=outputs, coords=coords)


Found = tuple[dict[str, np.ndarray], dict[str, str], list[str]]
"""Some values of each variable that varies in time as (history, step), the specs of those, and the parameters."""


def _in_table(contents: Contents, arrays: dict[str, Array], time: str, sample_id: str | None) -> Found | None:
    if time not in contents.arrays or any(len(contents[name].shape) != 1 for name in (time, *arrays)):
        return None
    times = contents[time][:STEPS_LOOKED_AT].read(())
    if times.dtype.kind not in "iufmM":
        return None
    length = int(np.append(times[1:] > times[:-1], False).argmin()) + 1
    if length < FEWEST_STEPS or (length < len(times) and sample_id is None):
        return None
    columns = {name: array[:STEPS_LOOKED_AT].read(()).astype(np.float64) for name, array in arrays.items()}
    is_within = times[1:] > times[:-1]
    series = {name: values[None] for name, values in columns.items() if np.diff(values)[is_within].any()}
    params = [name for name, values in columns.items() if name not in series and np.ptp(values) > 0]
    return series, {name: name for name in series}, params


def _in_arrays(contents: Contents, arrays: dict[str, Array], time: str) -> Found | None:
    named = [array.sizes[time] for array in arrays.values() if time in array.sizes]
    steps = named[0] if named else contents[time].squeezed(1).shape[-1:][0] if contents[time].shape else 0
    arrays = {name: array if array.dims else array.squeezed(0) for name, array in arrays.items()}
    timed = {n: a for n, a in arrays.items() if (time in a.dims if a.dims else steps in a.shape[:2])}
    if steps < FEWEST_STEPS or len(timed) < 2:
        return None
    # The smallest says whether there are samples, since a field's other axes could be taken for them.
    smallest = min(timed.values(), key=lambda array: array.size)
    is_record = len(smallest.shape) == 1 or (smallest.dims[0] == time if smallest.dims else smallest.shape[1] != steps)
    count = 0 if is_record else smallest.shape[0]
    if any(
        array.shape[: 1 if is_record else 2] != ((steps,) if is_record else (count, steps)) for array in timed.values()
    ):
        return None
    others = {name: array for name, array in arrays.items() if name not in timed}
    # A coordinate may happen to have as many points as there are samples.
    lengths = {length for array in timed.values() for length in array.shape[2:]}
    params = [
        name
        for name, array in others.items()
        if array.shape[:1] == (count,) and not (count in lengths and _is_rising_vector(array))
    ]
    vectors = {name: array.size for name, array in others.items() if name not in params and len(array.shape) == 1}
    if not named and steps in vectors.values():
        # Another coordinate is as long, so an axis of that length may be either.
        return None
    grids = {n: name for name, n in vectors.items() if Counter(vectors.values())[n] == 1}

    def spec(name: str) -> str:
        array, leading = timed[name], (time,) if is_record else (SAMPLE, time)
        rest = [grids.get(n, f"{name}_{axis}") for axis, n in enumerate(array.shape)][len(leading) :]
        rest = list(array.dims[len(leading) :]) if array.dims else rest
        is_distinct = len(set(rest)) == len(rest)
        return format_spec(name, (*leading, *(rest if is_distinct else (f"{name}_{n}" for n in range(len(rest))))))

    def some_values(array: Array) -> np.ndarray:
        corner = (slice(STEPS_LOOKED_AT),) if is_record else (slice(HISTORIES_LOOKED_AT), slice(STEPS_LOOKED_AT))
        middle = tuple(n // 2 for n in array.shape[len(corner) :])
        return np.atleast_2d(array[(*corner, *middle)].read(())).astype(np.float64)

    return {name: some_values(array) for name, array in timed.items()}, {name: spec(name) for name in timed}, params


def _is_rising_vector(array: Array) -> bool:
    return len(array.shape) == 1 and bool((np.diff(array.read(())) > 0).all())


def _responses(series: dict[str, np.ndarray]) -> list[str]:
    """Return the variables whose steps the others help to foresee, or else the one that they help most.

    Two outputs foresee each other, so at least the variable that gains least is an input.
    """
    shares = {name: _unexplained(name, series) for name in series}
    ranked = sorted(shares, key=shares.__getitem__)
    chosen = [name for name in ranked[:-1] if shares[name] < RESPONSE] or ranked[:1]
    return [name for name in series if name in chosen]


def _unexplained(name: str, series: dict[str, np.ndarray]) -> float:
    """Return the share of a variable's one-step error that is left once the past of the others is known too."""

    def past(values: np.ndarray) -> np.ndarray:
        steps = values.shape[1]
        return np.stack([values[:, LAGS - lag : steps - lag].ravel() for lag in range(LAGS + 1)], axis=1)

    own = past(series[name])
    others = [past(values) for other, values in series.items() if other != name]
    # The present of an output would explain its input, so only the roughest variables are taken at the present.
    roughness = _roughness(series[name])
    rougher = [_roughness(values) > roughness for other, values in series.items() if other != name]
    others = [columns if is_rougher else columns[:, 1:] for columns, is_rougher in zip(others, rougher, strict=True)]
    table = np.hstack([own, *others])
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) < FEWEST_STEPS:
        return 1.0
    table = (table - table.mean(axis=0)) / (table.std(axis=0) + 1e-300)

    def error(columns: np.ndarray) -> float:
        return float(np.square(table[:, 0] - columns @ np.linalg.lstsq(columns, table[:, 0])[0]).mean()) + 1e-20

    regressors = table[:, 1:]
    return error(np.hstack([regressors, regressors[:, LAGS:] ** 2])) / error(regressors[:, :LAGS])


def _roughness(values: np.ndarray) -> float:
    changes, known = np.diff(values, axis=1), values[np.isfinite(values)]
    changes = changes[np.isfinite(changes)]
    return float(np.square(changes).mean() / (known.var() + 1e-300)) if changes.size else 0.0
