"""Histories of any length as arrays, on the points and in the units of the training data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from multiop.data.align.with_training import TRAINING, in_trained_units
from multiop.data.arrays.labels import tidy_labels
from multiop.data.arrays.points import PointSet
from multiop.data.arrays.unit_conversion import Target
from multiop.data.build.history_axes import own_times_name
from multiop.data.contents import Contents, check_fits
from multiop.data.schema import checks
from multiop.data.schema.description import SAMPLE, Variable
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError, listing, unknown


@dataclass(frozen=True)
class Histories:
    """Samples that step along one axis, in float64, with NaN after each one's end."""

    timed: dict[str, np.ndarray]
    """The variables that vary in time, as (history, step, entry)."""
    fixed: dict[str, np.ndarray]
    """The others, as (history, entry). A label is its index among the sorted labels."""
    times: np.ndarray
    """(history, step). Its padding marks where each history ends."""
    tags: dict[str, np.ndarray] = field(default_factory=dict)
    """Values that only identify the histories."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        steps = max(1, int(self.lengths[rows].max(initial=0)))
        return replace(
            self,
            timed={name: values[rows, :steps] for name, values in self.timed.items()},
            fixed={name: values[rows] for name, values in self.fixed.items()},
            times=self.times[rows, :steps],
            tags={name: values[rows] for name, values in self.tags.items()},
        )

    @property
    def is_active(self) -> np.ndarray:
        """A (history, step) mask of the steps before each history's end."""
        return ~np.isnan(self.times)

    @property
    def lengths(self) -> np.ndarray:
        """The number of steps in each history."""
        return self.is_active.sum(axis=1)

    def stretches(self, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Self:
        """Return the steps from `starts` up to `stops` of these rows, each as a history of its own."""
        steps = starts[:, None] + np.arange(int((stops - starts).max()))
        is_within = steps < stops[:, None]
        steps = steps.clip(max=self.times.shape[1] - 1)
        return replace(
            self,
            timed={n: np.where(is_within[..., None], v[rows[:, None], steps], np.nan) for n, v in self.timed.items()},
            fixed={name: values[rows] for name, values in self.fixed.items()},
            times=np.where(is_within, self.times[rows[:, None], steps], np.nan),
            tags={name: values[rows] for name, values in self.tags.items()},
        )


def step_shape(variable: Variable, time: str) -> dict[str, int]:
    """Return the dimensions of one time of a variable, with their lengths."""
    return {dim: n for dim, n in zip(variable.dims, variable.shape, strict=True) if dim != time}


def histories_of(trained: Layout, contents: Contents, time: str, time_units: str | None, step: float) -> Histories:
    """Read contents that `arrange_histories` has named. Outputs may be absent, and times then go up by `step`.

    Where nothing says how long the histories are, they have the training times.
    """
    description = trained.description
    for variable in description.with_role("input", "param"):
        if variable.name not in contents.arrays:
            raise MultiopError(
                f"The model needs the {variable.role} '{variable.name}', but {contents.origin} has only "
                f"{listing(contents.arrays)}. Add it."
            )
    contents = in_trained_units(trained, contents)
    variables = [v for v in description.with_role("input", "param", "output") if v.name in contents.arrays]
    values = {variable.name: _values(trained, variable, contents, time) for variable in variables}
    times = _times(contents, time, time_units)

    driving = {v.name: values[v.name].shape[1] for v in variables if v.role != "output" and time in v.dims}
    lengths = {name: n for name, n in driving.items() if time in contents[name].sizes}
    lengths |= {} if times is None else {time: times.shape[1]}
    observed = {v.name: values[v.name].shape[1] for v in variables if v.role == "output"}
    steps = _agreed(lengths, "steps") if lengths else max(observed.values(), default=description.sizes[time])
    if longer := [name for name, n in observed.items() if n > steps]:
        raise MultiopError(f"'{longer[0]}' has {observed[longer[0]]} steps, but the inputs have {steps}. Check them.")
    if times is None:
        known = trained.coordinates[time]
        is_trained = not lengths and steps == len(known)
        times = (known if is_trained else known[0] + step * np.arange(steps))[None]
    counts = {name: len(array) for name, array in (*values.items(), (time, times)) if len(array) != 1}
    count = _agreed(counts, "samples") if counts else 1
    if not (count and steps):
        raise MultiopError(
            f"There are {count} histories of {steps} steps in {contents.origin}. Give at least one step."
        )
    check_fits(f"{count:,} histories", 8 * count * steps * sum(array.shape[2] for array in values.values()))

    timed, fixed = {}, {}
    for variable in variables:
        array = values[variable.name]
        if variable.role == "output" and array.shape[1] < steps:
            array = np.pad(array, ((0, 0), (0, steps - array.shape[1]), (0, 0)), constant_values=np.nan)
        if time in variable.dims:
            timed[variable.name] = np.broadcast_to(array, (count, steps, array.shape[2]))
        else:
            fixed[variable.name] = np.broadcast_to(array[:, 0], (count, array.shape[2]))
    has_inputs = [~np.isnan(timed[name]).all(axis=2) for name in driving]
    is_used = np.broadcast_to(~np.isnan(times), (count, steps)) & (np.any(has_inputs, axis=0) if has_inputs else True)
    # A gap within a history stays in it, for `check_inputs` to name.
    is_active = np.logical_or.accumulate(is_used[:, ::-1], axis=1)[:, ::-1]
    if (is_active & np.isnan(times)).any():
        raise MultiopError(f"The times '{time}' have a missing value (NaN) within a history. Fill it in.")
    tags = {name: contents.load(name).ravel() for name in contents.tags if contents[name].size == count}
    return Histories(timed, fixed, np.where(is_active, times, np.nan), tags)


def check_inputs(histories: Histories, is_read: Mapping[str, np.ndarray], time: str, numbers: np.ndarray) -> None:
    """Refuse times that do not rise, and gaps in the entries of inputs that a model reads.

    `numbers` are the samples' numbers, for the message.
    """
    if (is_empty := histories.lengths == 0).any():
        raise MultiopError(f"Sample {numbers[is_empty.argmax()]} has no inputs at any time. Remove or repair it.")
    if (faults := np.argwhere(np.isinf(histories.times[:, 1:]) | (np.diff(histories.times, axis=1) <= 0))).size:
        row, step = faults[0]
        raise MultiopError(
            f"'{time}' must rise, but goes from {histories.times[row, step]:g} to {histories.times[row, step + 1]:g} "
            f"in sample {numbers[row]}. Sort the history by time, and give each step its own."
        )
    for name, entries in is_read.items():
        values = histories.timed[name] if name in histories.timed else histories.fixed[name][:, None]
        is_bad = (~(np.abs(values) < checks.LARGEST) & entries).any(axis=2) & histories.is_active
        if is_bad.any():
            row, step = np.argwhere(is_bad)[0]
            when = f", at {time} = {histories.times[row, step]:g}" if name in histories.timed else ""
            raise MultiopError(
                f"'{name}' is missing or infinite in sample {numbers[row]}{when}. An input may be NaN only after its "
                "history has ended. Fill the gap."
            )


def _agreed(counts: dict[str, int], what: str) -> int:
    (first, count), *others = counts.items()
    for name, other in others:
        if other != count:
            raise MultiopError(f"'{name}' has {other} {what}, but '{first}' has {count}. Give each as many.")
    return count


def _times(contents: Contents, time: str, units: str | None) -> np.ndarray | None:
    name = next((name for name in (own_times_name(time), time) if name in contents.arrays), None)
    if name is None:
        return None
    array = contents[name]
    if units:
        target = Target(time, units, TRAINING, is_strict=False)
        array = target.convert(array, contents.origin)
        target.report()
    return np.atleast_2d(array.read(())).astype(np.float64)


def label_numbers(variable: Variable, values: np.ndarray) -> np.ndarray:
    """Return the index of each label among those of training."""
    categories = variable.categories or ()
    labels = tidy_labels(checks.as_text(values), categories)
    for label in np.unique(labels).tolist():
        if label not in categories:
            raise unknown("label", label, categories, f" of '{variable.name}' in the model")
    return np.array([categories.index(label) for label in labels.flat], dtype=float).reshape(values.shape)


def _values(trained: Layout, variable: Variable, contents: Contents, time: str) -> np.ndarray:
    """Read a variable as (history, step, entry), where either of the first two axes may have length 1."""
    array, values = contents[variable.name], contents.load(variable.name)
    if values.dtype.kind == "c":
        raise MultiopError(f"'{variable.name}' is complex, but the model was trained on real values of it.")
    values = label_numbers(variable, values) if variable.categories else checks.as_numbers(variable.name, values)
    sizes = step_shape(variable, time)
    own = [dim for dim in array.sizes if dim not in (SAMPLE, time)]
    own = list(sizes) if set(own) == set(sizes) else own
    found = [array.sizes[dim] for dim in own]
    if [n for n in found if n > 1] != [n for n in sizes.values() if n > 1] or (time in array.sizes) > (
        time in variable.dims
    ):
        expected = ", ".join([SAMPLE, *(dim if dim == time else f"{dim} {sizes[dim]}" for dim in variable.dims)])
        raise MultiopError(
            f"'{variable.name}' has the shape {array.shape}, but the model was trained on ({expected}). A causal "
            "surrogate takes any number of steps, but only the training points."
        )
    order = [list(array.sizes).index(dim) for dim in (SAMPLE, time, *own) if dim in array.sizes]
    leading = array.sizes.get(SAMPLE, 1), array.sizes.get(time, 1)
    values = values.transpose(order).reshape(*leading, *sizes.values())
    for axis, dim in enumerate(sizes, start=2):
        if (places := _places(trained, dim, contents)) is not None:
            values = values.take(np.argsort(places), axis)
    return values.reshape(*leading, math.prod(sizes.values())).astype(np.float64, copy=False)


def _places(trained: Layout, dim: str, contents: Contents) -> np.ndarray | None:
    """Return where each of the new data's points lies among the training points, unless their order is the same."""
    description = trained.description
    names = [coord.name for coord in description.coords if trained.point_dims(coord) == (dim,)]
    if names:
        known = np.column_stack([trained.coordinates[name] for name in names])
    elif dim in description.labels:
        names, known = [dim], np.array(description.labels[dim])[:, None]
    elif dim in description.gridded:
        names = [dim if dim in contents.arrays else description.gridded[dim]]
        known = trained.coordinates[dim][:, None]
    if not names or not all(name in contents.arrays for name in names):
        return None
    columns = [np.atleast_1d(np.squeeze(contents.load(name))) for name in names]
    points = np.column_stack([column if len(column) == len(known) else column.T for column in columns])
    places = PointSet(known, trained.axis(dim).period).places_of(points) if points.shape == known.shape else None
    if places is None:
        raise MultiopError(
            f"{listing(names)} in {contents.origin} has other points than in training. A causal surrogate works only "
            "on the training points: interpolate to those."
        )
    return None if (places == np.arange(len(places))).all() else places
