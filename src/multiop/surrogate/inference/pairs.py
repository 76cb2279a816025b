"""Rolling out a model that was trained on pairs of consecutive times, by feeding it its own outputs."""

import math

import numpy as np
import xarray as xr

from multiop.data.align.query import Query
from multiop.data.align.resample import match
from multiop.data.build.complex_parts import with_complex_values
from multiop.data.contents import Contents, check_fits
from multiop.data.schema.checks import as_numbers
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError, argument, listing, warn
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.inference import labels
from multiop.surrogate.inference.predictor import Predictor
from multiop.surrogate.inference.rollout import MOST_TIMES
from multiop.surrogate.uncertainty.ood import OODReport

# A state this share of the training range's width beyond it has left that range.
MARGIN = 0.1


def roll_out_pairs(
    fitted: FittedModel, predictor: Predictor, contents: Contents, until: float, ood_report: OODReport
) -> xr.Dataset:
    """Step each trajectory on to the first time at or after `until`.

    It starts from its last time if `until` is later, and otherwise from its first. Inputs that are no state come from
    the data for as long as that lasts.
    """
    dim = str(fitted.read_spec.pairs)
    states = _states(fitted)
    given = match(predictor.layout, contents, with_outputs=False).given
    times = _times(contents, dim, len(next(iter(given.values()))))
    firsts = np.flatnonzero(np.diff(times, prepend=np.inf) <= 0)
    lasts = np.append(firsts[1:], len(times)) - 1
    step = fitted.read_spec.pair_step or _step_in_data(times, dim)
    is_number = isinstance(until, float | int | np.number)
    starts = lasts if is_number and until > times.max() + 1e-3 * step else firsts
    if np.ptp(times[starts]) > 1e-3 * step:
        raise MultiopError(f"The trajectories would start at different times of '{dim}'. Roll them out one at a time.")
    start = times[starts[0]]
    if not (is_number and 1e-3 < (until - start) / step < MOST_TIMES):
        raise MultiopError(
            f"{argument('until')} is {until!r}, but must be a time after the first, {start:g}, and within "
            f"{MOST_TIMES:,} steps of {step:g}."
        )
    count = math.ceil((until - start) / step - 1e-3)
    size = sum(output.size for output in fitted.layout.description.outputs)
    check_fits(f"A rollout of {count:,} steps", 16 * count * len(starts) * size)
    others = {name: values for name, values in given.items() if name not in states}
    if starts is lasts and count > 1:
        _warn_of_held_inputs(others, np.repeat(firsts, lasts - firsts + 1))

    now = {name: given[name][starts] for name in states}
    ood_report.add({name: values[starts] for name, values in given.items()})
    steps = []
    for number in range(count):
        driven = {name: values[np.minimum(starts + number, lasts)] for name, values in others.items()}
        steps.append(labels.predict_dataset(predictor, driven | now, Query(predictor.layout, {}, {})))
        later = {name: steps[-1][output].values.reshape(now[name].shape) for name, output in states.items()}
        if any((np.isfinite(now[name]) & ~np.isfinite(later[name])).any() for name in states):
            raise MultiopError(
                f"The rollout blows up at {dim} = {start + (number + 1) * step:g}. "
                f"Stop earlier with {argument('until')}."
            )
        now = later
    rollout = xr.concat(steps, dim, data_vars="all", coords="minimal", compat="override", join="override")
    rollout = rollout.assign_coords({dim: start + step * np.arange(1, count + 1)}).transpose(SAMPLE, dim, ...)
    _warn_of_range(fitted, rollout, dim)
    tags = {
        name: tag[starts] for name, tag in labels.tags_of(contents).items() if name != dim and tag.dims == (SAMPLE,)
    }
    return labels.tagged(with_complex_values(rollout), tags)


def _states(fitted: FittedModel) -> dict[str, str]:
    """Map each input that is a state to the output that is its next value, because both come from one array."""
    description, sources = fitted.layout.description, fitted.read_spec.sources

    def array_of(name: str) -> str:
        return (sources[name].array if name in sources else None) or name

    states = {
        given.name: output.name
        for given in description.inputs
        for output in description.outputs
        if array_of(given.name) == array_of(output.name) and given.shape == output.shape
    }
    if not states:
        raise MultiopError(
            f"{argument('until')} feeds a model its own outputs, but no input of this one comes from the same array as "
            f"an output. To learn from histories of inputs, train with {argument('causal', fitted.read_spec.pairs)}."
        )
    return states


def _times(contents: Contents, dim: str, count: int) -> np.ndarray:
    if dim not in contents.arrays or contents[dim].size not in (1, count):
        raise MultiopError(
            f"{argument('until')} needs the time '{dim}' of each state to start from. Add it to the data."
        )
    return np.broadcast_to(as_numbers(dim, contents.load(dim)).astype(np.float64).ravel(), count)


def _step_in_data(times: np.ndarray, dim: str) -> float:
    steps = np.diff(times)
    if not (steps > 0).any():
        raise MultiopError(
            f"This model does not record its step along '{dim}'. Give it at least two consecutive times."
        )
    return float(np.median(steps[steps > 0]))


def _warn_of_held_inputs(others: dict[str, np.ndarray], firsts: np.ndarray) -> None:
    varying = [name for name, values in others.items() if ((values != values[firsts]) & (values == values)).any()]
    if varying:
        warn(f"{listing(varying)}: these vary in time, but keep their last values after the data ends.")


def _warn_of_range(fitted: FittedModel, rollout: xr.Dataset, dim: str) -> None:
    for output in fitted.layout.description.outputs:
        scaling = fitted.scaling.of[output.name]
        lowest, highest = np.nanmin(scaling.lowest.numpy()), np.nanmax(scaling.highest.numpy())
        values, reach = rollout[output.name], MARGIN * (highest - lowest)
        is_outside = ((values < lowest - reach) | (values > highest + reach)).any([d for d in values.dims if d != dim])
        if is_outside.any():
            warn(
                f"The state '{output.name}' leaves its training range of {lowest:.4g} to {highest:.4g} at {dim} = "
                f"{rollout[dim].values[is_outside.values.argmax()]:g}. Do not trust the answers from there on."
            )
