"""Which axis of the outputs is time, for a model that steps along it."""

import re

from jaxtyping import Float
from torch import Tensor

from multiop.data.schema.layout import Layout
from multiop.data.schema.time_names import TIME_WORDS

State = Float[Tensor, "sample point"]

SPACE_WORDS = re.compile(
    r"n?[xyz]s?|r|radius|depth|height|altitude|elevation|lat|lon|latitude|longitude|space|distance|angle"
    r"|(position|location|level|layer|node|cell|point|station|sensor|probe)s?"
)
# A state's first step is at most this many times as large as its second, unless it only loses its fine detail.
LARGEST_FIRST_STEP = 3.0
# Where it does, it holds the next state about this many times.
SMOOTHING_GAINS = 0.8, 3.0


def time_dim(layout: Layout) -> str | None:
    """Return the one evenly spaced axis that every output has and no input or parameter, if there is such."""
    described = layout.description
    dims = [
        dim
        for dim in described.outputs[0].dims
        if all(dim in layout.plain_dims(output) for output in described.outputs)
        and not any(layout.dim_along(given, dim) for given in described.with_role("input", "param"))
        and dim not in described.labels
        and described.sizes[dim] > 1
    ]
    if len(dims) != 1:
        return None
    axis = layout.axis(dims[0])
    return dims[0] if axis.is_even and axis.period is None else None


def time_obstacle(layout: Layout) -> str | None:
    """Say why the outputs have no axis to step along, as far as the axes and their names tell."""
    dim = time_dim(layout)
    if dim is None:
        return "the outputs do not have exactly one evenly spaced axis that inputs and parameters lack"
    if is_named_time(layout, dim):
        return None
    for other in layout.description.outputs[0].dims:
        if is_named_time(layout, other):
            return (
                f"what it is given varies along the time '{other}', and so is a history and no state to start from. "
                f"It would step along '{dim}' instead"
            )
    if _is_named(layout, dim, SPACE_WORDS):
        return f"it would step along '{dim}', which is an axis of space. If that axis is time, name it 't'"
    return None


def is_named_time(layout: Layout, dim: str) -> bool:
    """Say whether a word in the name of the dimension, or of its coordinate, means time."""
    return _is_named(layout, dim, TIME_WORDS)


def _is_named(layout: Layout, dim: str, words: re.Pattern[str]) -> bool:
    names = f"{dim} {layout.description.gridded.get(dim, '')}".casefold()
    return any(words.fullmatch(word) for word in re.findall(r"[a-z]+", names))


def earliest_first(layout: Layout, values: Tensor, axis: int) -> Tensor:
    """Turn the time axis round if it is stored from the latest time to the earliest. This is its own inverse."""
    is_descending = layout.axis(str(time_dim(layout))).spacing < 0
    return values.flip(axis) if is_descending else values


def could_precede(start: State, first: State, second: State) -> bool:
    """Say whether `start` leads to `first` about as `first` leads to `second`, which a forcing does not."""
    if (first - start).norm() <= LARGEST_FIRST_STEP * (second - first).norm() + 1e-3 * first.norm():
        return True
    start, first = start - start.mean(dim=0), first - first.mean(dim=0)
    gain = float((start * first).sum() / first.square().sum())
    return SMOOTHING_GAINS[0] < gain < SMOOTHING_GAINS[1]
