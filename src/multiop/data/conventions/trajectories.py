"""The task that a stored trajectory poses: from its first time to all later ones."""

from dataclasses import replace

import numpy as np

from multiop.data.contents import Array, Contents
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError

STORED_TIME, LATER_TIME = "time", "t"
ELAPSED = "elapsed"
"""The time from each sample's first frame to its later ones. It is the coordinate where their steps differ."""
# Times are the same if they differ by less than this share of the shortest step.
SAME_TIME = 1e-3


def first_and_later(field: Array) -> tuple[Array, Array]:
    """Split a trajectory into its first frame, and its later frames along the dimension `t`."""
    assert field.dims is not None
    leading = (slice(None),) * field.dims.index(STORED_TIME)
    later = field[(*leading, slice(1, None))]
    return field[(*leading, 0)], later.named(*(LATER_TIME if dim == STORED_TIME else dim for dim in field.dims))


def time_axes(times: Array) -> dict[str, Array]:
    """Return the coordinates of all stored frames, `time`, and of those after the first, `t`."""
    return {STORED_TIME: times.named(STORED_TIME), LATER_TIME: times[1:].named(LATER_TIME)}


def with_times(contents: Contents, times: np.ndarray, count: int, units: str | None = None) -> Contents:
    """Add the time axes of `count` trajectories, from a row of `times` for each or one for all.

    Trajectories that start at different times are timed from their own starts.
    """
    rows = np.atleast_2d(times)
    elapsed = rows - rows[:, :1]
    since_start = np.broadcast_to(elapsed[:, 1:], (count, rows.shape[1] - 1))
    contents = contents.adding({ELAPSED: Array.of(since_start, (SAMPLE, LATER_TIME), units)})
    if not _have_same_steps(list(rows)):
        return _with_per_sample_times(contents)
    has_one_start = (np.abs(rows[:, 0] - rows[0, 0]) <= _tolerance(rows[0])).all()
    shared = rows[0] if has_one_start else elapsed[np.abs(rows[:, 0]).argmin()]
    return contents.adding(time_axes(Array.of(shared, units=units)))


def _tolerance(times: np.ndarray) -> float:
    """Return the difference below which times are equal. Single precision rounds late times far more than early."""
    rounding = 4 * np.finfo(np.float32).eps * np.abs(times).max() if times.dtype.itemsize <= 4 else 0.0
    return float(rounding + SAME_TIME * np.abs(np.diff(times)).min()) if len(times) > 1 else 0.0


def _have_same_steps(series: list[np.ndarray]) -> bool:
    """Tell whether series of times have the same steps. Some may stop before the longest does."""
    longest = max(series, key=len)
    allowed = _tolerance(longest)
    return all(
        np.allclose(times - times[0], longest[: len(times)] - longest[0], rtol=0, atol=max(allowed, _tolerance(times)))
        for times in series
    )


def _with_per_sample_times(contents: Contents) -> Contents:
    """Replace the shared time axes by the elapsed time of each sample."""
    roles = contents.roles
    assert roles is not None
    arrays = {name: array for name, array in contents.arrays.items() if name not in (STORED_TIME, LATER_TIME)}
    coords = tuple(dict.fromkeys([*roles.coords, ELAPSED]))
    return replace(contents, arrays=arrays, roles=roles.model_copy(update={"coords": coords, "along": {}}))


def on_common_clock(files: list[Contents], trained_times: np.ndarray | None = None) -> list[Contents]:
    """Time the trajectories of files that start at different times alike, and like those a model was trained on."""
    if not files or not all(file.convention and ELAPSED in file.arrays for file in files):
        return files
    series = [file.load(STORED_TIME) for file in files if STORED_TIME in file.arrays]
    if len(series) < len(files) or not _have_same_steps(series):
        if trained_times is not None:
            where = files[0].origin if len(files) == 1 else f"{files[0].origin} and the other files"
            raise MultiopError(
                f"The trajectories in {where} have different time steps, but the model was trained on one series of "
                "times. Give those with equal steps together, or train on trajectories with different steps."
            )
        return list(map(_with_per_sample_times, files))
    clock = max(series, key=len)
    if any(abs(times[0] - clock[0]) > _tolerance(clock) for times in series):
        clock = clock - clock[0]
    if trained_times is not None and len(clock) > 1:
        clock = _shift_to_trained_times(clock, trained_times)
    return [
        file.adding(time_axes(Array.of(clock[: len(times)], units=file[STORED_TIME].units)))
        for file, times in zip(files, series, strict=True)
    ]


def _shift_to_trained_times(clock: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Shift times to match a model's. It remembers only the later times, so the start is one step before them."""
    shared = min(len(clock) - 1, len(trained))
    if _have_same_steps([clock[1:], trained.astype(clock.dtype)]):
        shifted = clock.astype(np.float64) - clock[1] + trained[0]
        shifted[1 : shared + 1] = trained[:shared]
        return shifted
    if abs(clock[1] - trained[0]) <= _tolerance(clock):
        return clock
    return clock - clock[0] + 2 * trained[0] - trained[1]
