"""Deciding whether `fit` trains a causal surrogate, and along which axis."""

from typing import Any

from multiop.data.operator_data import OperatorData, description_of, layout_of, read_spec_of
from multiop.data.schema.time_names import means_time
from multiop.errors import MultiopError, argument, warn

STEPPING = "stepping-mno"


def causal_route(data: OperatorData, causal: str | None, model: Any) -> tuple[str | None, Any]:
    """Return the time axis to be causal along, or None, with the model to train."""
    if causal is not None and not isinstance(causal, str):
        raise MultiopError(f"{argument('causal')} is the name of the time axis, such as 't', but is {causal!r}.")
    stated = read_spec_of(data).causal
    if causal and stated and causal != stated:
        raise MultiopError(f"The data was read as causal along '{stated}', but `fit` is given '{causal}'. Name one.")
    if time := causal or stated or _padded_time(data):
        return time, model
    if model == STEPPING and (time := _time_of_few_numbers(data)):
        warn(
            f"'{STEPPING}' steps a state on a grid. This state is a few numbers, so it gets {argument('causal', time)}."
        )
        return time, "auto"
    return None, model


def _padded_time(data: OperatorData) -> str | None:
    """Return the time along which the inputs differ in length. No other kind of model takes such inputs."""
    description = description_of(data)
    if (dim := description.padded) is None:
        return None
    names = [description.gridded.get(dim, dim), *(coord.name for coord in description.coords if coord.dims == (dim,))]
    if (time := next(filter(means_time, names), None)) is None:
        raise MultiopError(
            f"The inputs are missing (NaN) after different lengths along '{names[-1]}'. If they are histories in time, "
            f"pass {argument('causal', names[-1])}. Otherwise fill the gaps."
        )
    return time


def _time_of_few_numbers(data: OperatorData) -> str | None:
    """Return the time axis of outputs whose other axes are all channels, if an input could be their first state."""
    layout = layout_of(data)
    description = layout.description
    times = {dim for output in description.outputs for dim in output.dims if not layout.is_channel(dim)}
    if len(times) != 1 or not means_time(time := times.pop()):
        return None
    starts = [set(given.dims) for given in description.inputs]
    return time if all(set(output.dims) - {time} in starts for output in description.outputs) else None
