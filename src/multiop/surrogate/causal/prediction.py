"""Predicting histories: from their first values if there are any, on to a later time, and with labels."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from multiop import terminal
from multiop.data.align.histories import Histories, histories_of, label_numbers, step_shape
from multiop.data.arrays.unit_conversion import DATED
from multiop.data.build.history_axes import own_times_name
from multiop.data.contents import Array, Contents, check_fits
from multiop.data.files.read_histories import Source, read_histories
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError, argument, listing, warn
from multiop.surrogate.causal.fitted import CausalModel, Rollout
from multiop.surrogate.causal.intervals import checked_share
from multiop.surrogate.causal.ranges import RangeReport
from multiop.surrogate.inference.predictor import LOWER, UPPER
from multiop.surrogate.inference.request import UNFAMILIAR

MOST_ADDED_STEPS = 1_000_000


def predict_histories(
    fitted: CausalModel, histories: Histories, interval: float | None, until: float | None, progress: bool
) -> tuple[xr.Dataset, list[dict[str, Any]]]:
    """Return the labelled predictions, and the histories that are unlike those of training."""
    share = None if interval is None else checked_share(interval)
    encoder = fitted.encoder
    suffixes = ("",) if share is None else ("", LOWER, UPPER)
    bounds = {name + suffix for name in encoder.output_columns for suffix in suffixes[1:]}
    if taken := bounds & {variable.name for variable in fitted.layout.description.variables}:
        raise MultiopError(f"An interval would be named {listing(taken)}, as a variable is. Rename that variable.")
    encoder.check(histories, np.arange(len(histories)))
    extended = histories if until is None else _until(fitted, histories, until)
    given = first_values(fitted, histories, np.maximum(histories.lengths, extended.lengths))
    histories, given = extended, np.minimum(given, extended.lengths)

    shape = (*histories.times.shape, len(encoder.outputs.centre))
    check_fits(f"A prediction of {shape[0]:,} histories of {shape[1]:,} steps", 8 * len(suffixes) * math.prod(shape))
    results = {suffix: np.full(shape, np.nan) for suffix in suffixes}
    is_unfamiliar = np.zeros(len(histories), dtype=bool)
    ranges = RangeReport(fitted)
    with terminal.progress("Predicting", shown=progress) as report:
        for rollout in fitted.dynamics.rollouts(histories, given):
            _check_finite(fitted, rollout)
            is_unfamiliar[rollout.rows] = ranges.add(rollout, rollout.rows)
            answers = [rollout.outputs, *(() if share is None else _interval(fitted, rollout, share))]
            for whole, answer in zip(results.values(), answers, strict=True):
                whole[rollout.rows, : answer.shape[1]] = answer.numpy()
            report(ranges.count / len(histories), f"{ranges.count:,} of {len(histories):,} samples")
    dataset = _labelled(fitted, histories, results)
    if share is not None and UNFAMILIAR not in dataset.variables:
        dataset.coords[UNFAMILIAR] = SAMPLE, is_unfamiliar
    return dataset, ranges.reported()


def first_values(fitted: CausalModel, histories: Histories, lengths: np.ndarray) -> np.ndarray:
    """Count the steps of each history that hold the first values of its outputs.

    Outputs that go on to the last of the `lengths` steps are an answer and no start, so they count as none. An output
    that is whole also gives the model nothing beyond the first values of the others.
    """
    counts = np.zeros(len(histories), dtype=int)
    steps = np.arange(1, histories.times.shape[1] + 1)
    for name in fitted.encoder.output_columns.keys() & histories.timed.keys():
        has_values = np.isfinite(histories.timed[name]).any(axis=2) & histories.is_active
        last = (has_values * steps).max(axis=1)
        counts = np.maximum(counts, np.where(last < lengths, last, 0))
    return counts


def with_settings(
    fitted: CausalModel, data: Source | None, settings: Mapping[str, list[list[np.ndarray]]]
) -> Histories:
    """Read histories, and repeat them for every combination of the values that the command's --set gives."""
    encoder = fitted.encoder
    contents = read_histories(fitted.read_spec, data) if data else Contents({}, "--set")
    choices = {}
    for name, repeats in settings.items():
        variable = encoder.variables[name][0]
        sizes = step_shape(variable, encoder.clock.dim)
        choices[name] = np.concatenate([_choices(name, entries, math.prod(sizes.values())) for entries in repeats])
        contents = contents.adding({name: Array.of(choices[name][0].reshape(tuple(sizes.values())), tuple(sizes))})
    histories = histories_of(fitted.layout, contents, encoder.clock.dim, encoder.clock.units, encoder.clock.usual)

    shape = (len(histories), *map(len, choices.values()))
    per_history = sum(values[0].size for values in histories.timed.values()) + histories.times.shape[1]
    check_fits(f"A sweep of {math.prod(shape):,} samples", 8 * per_history * math.prod(shape))
    source, *picks = np.indices(shape).reshape(len(shape), -1)
    swept = histories[source]
    for (name, table), pick in zip(choices.items(), picks, strict=True):
        variable = encoder.variables[name][0]
        values = label_numbers(variable, table)[pick] if variable.categories else table[pick]
        if name in swept.timed:
            swept.timed[name] = np.broadcast_to(values[:, None], swept.timed[name].shape)
        else:
            swept.fixed[name] = values
        if table.shape[1] == 1:
            swept.tags[name] = table[pick, 0]
    if 1 < len(histories) < len(swept):
        swept.tags["source_sample"] = source
    return swept


def _choices(name: str, entries: list[np.ndarray], size: int) -> np.ndarray:
    """Return the (choice, entry) values of one --set. A lone number serves every entry."""
    if size == 1 or len(entries) == 1:
        return np.repeat(np.concatenate(entries), size).reshape(-1, size)
    if len(entries) != size:
        raise MultiopError(f"'{name}' has {size} values at a time, but --set gave {len(entries)}. Give {size}, or one.")
    check_fits("The sweep", 8 * size * math.prod(map(len, entries)))
    return np.array(list(itertools.product(*entries)))


def _until(fitted: CausalModel, histories: Histories, until: float) -> Histories:
    """End each history at the first time at or after `until`. Beyond their ends, the inputs keep their last values."""
    clock, times, lengths = fitted.encoder.clock, histories.times, histories.lengths
    last = times[np.arange(len(times)), lengths - 1]
    is_number = isinstance(until, float | int | np.number)
    if not (is_number and times[:, 0].max() <= until < last.min() + MOST_ADDED_STEPS * clock.usual):
        raise MultiopError(
            f"{argument('until')} is {until!r}, but must be a time from the first, {times[:, 0].max():g}, and within "
            f"{MOST_ADDED_STEPS:,} steps of {clock.usual:g} after the last."
        )
    slack = 1e-3 * clock.shortest
    added = np.ceil((until - slack - last) / clock.usual).clip(min=0).astype(int)
    stops = np.where(added > 0, lengths + added, (times < until - slack).sum(axis=1) + 1)
    per_step = sum(values.shape[2] for values in histories.timed.values()) + 1
    check_fits(f"{stops.max():,} steps", 8 * per_step * len(times) * int(stops.max()))

    steps = np.arange(stops.max())
    rows, kept = np.arange(len(times))[:, None], np.minimum(steps, lengths[:, None] - 1)
    inputs = [name for name in histories.timed if name in fitted.encoder.variables]
    timed = {
        name: values[rows, kept] if name in inputs else np.where((steps == kept)[..., None], values[rows, kept], np.nan)
        for name, values in histories.timed.items()
    }
    varying = [name for name in inputs if (np.abs(np.diff(histories.timed[name], axis=1)) > 0).any()]
    if varying and added.any():
        warn(f"The inputs end at {clock.dim} = {last.min():g}. After that, {listing(varying)} keep their last values.")
    later = times[rows, kept] + (steps - kept) * clock.usual
    return replace(histories, timed=timed, times=np.where(steps < stops[:, None], later, np.nan))


def _check_finite(fitted: CausalModel, rollout: Rollout) -> None:
    is_known = fitted.encoder.outputs.is_known
    is_wild = (~rollout.outputs[..., is_known].isfinite()).any(dim=2).numpy() & rollout.histories.is_active
    if is_wild.any():
        row, step = np.argwhere(is_wild)[0]
        raise MultiopError(
            f"The rollout of sample {rollout.rows[row]} blows up by {fitted.encoder.clock.dim} = "
            f"{rollout.histories.times[row, step]:g}. Stop earlier with {argument('until')}, or check its inputs."
        )


def _interval(fitted: CausalModel, rollout: Rollout, share: float) -> tuple[Tensor, Tensor]:
    as_trained, from_values = (intervals.half_widths(share, rollout.ahead) for intervals in fitted.intervals)
    reach = from_values.where(torch.from_numpy(rollout.given > 0)[:, None, None], as_trained)
    encoding = fitted.encoder.outputs
    levels = encoding.levels(rollout.outputs)
    return encoding.values(levels - reach), encoding.values(levels + reach)


def _labelled(fitted: CausalModel, histories: Histories, results: dict[str, np.ndarray]) -> xr.Dataset:
    encoder, layout = fitted.encoder, fitted.layout
    description, time = layout.description, encoder.clock.dim
    variables, coords = {}, {}
    for output in description.outputs:
        sizes = step_shape(output, time)
        for suffix, joined in results.items():
            values = joined[..., encoder.output_columns[output.name]].reshape(*joined.shape[:2], *sizes.values())
            variable = xr.Variable((SAMPLE, time, *sizes), values, _units(output.units))
            variables[output.name + suffix] = variable.transpose(SAMPLE, *output.dims)
        for dim in sizes:
            if dim in description.labels:
                coords[dim] = xr.Variable(dim, list(description.labels[dim]))
            elif dim in description.gridded:
                coords[dim] = xr.Variable(dim, layout.coordinates[dim], _units(description.grid_units.get(dim)))
        for coord in layout.mesh_of(output):
            coords[coord.name] = xr.Variable(coord.dims, layout.coordinates[coord.name], _units(coord.units))

    shared = np.fmax.reduce(histories.times, axis=0)
    if ((histories.times == shared) | ~histories.is_active).all() and not np.isnan(shared).any():
        coords[time] = xr.Variable(time, shared, _units(encoder.clock.units))
    else:
        coords[own_times_name(time)] = xr.Variable((SAMPLE, time), histories.times, _units(encoder.clock.units))
    coords |= {name: xr.Variable(SAMPLE, values) for name, values in histories.tags.items()}
    return xr.Dataset(variables, coords)


def _units(units: str | None) -> dict[str, str]:
    """Times stay plain numbers, as in other predictions."""
    return {"units": units} if units and not DATED.fullmatch(units) else {}
