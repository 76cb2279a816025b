"""A few numbers for each run, from which failed runs and copies are found without reading the data again."""

import functools
import math
import zlib
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from multiop.data.files.streamed import BYTES_PER_PART
from multiop.data.operator_data import OperatorData, bytes_per_sample
from multiop.data.schema.checks import LARGEST
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout

NINES = (-99, -99.9, -99.99, -999, -999.25, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -8888)
POSITIVE_NINES = (9999, 9999.9, 99999, 999999)
INTEGER_LIMITS = (-32768, -32767, 32767, 65535, -(2**31), 2**31 - 1)
# NetCDF's own is among them.
FILL_VALUES = tuple(sign * size for size in (1e9, 1e10, 1e20, 1e30, 1e34, 1e35, 9.96921e36, 1e38) for sign in (1, -1))
SENTINELS = np.array(NINES + POSITIVE_NINES + INTEGER_LIMITS + FILL_VALUES, dtype=np.float32)
# A longer parameter vector is summarised as a whole, like a function.
MOST_ENTRIES = 16
# An axis with no coordinate is taken to hold channels if it is no longer than this.
MOST_UNSURE_CHANNELS = 12
PROJECTIONS = 3
# Fewer steps that go up and down in turn could be a narrow peak beside a jump.
ZIGZAG_STEPS = 5
# In fewer places than this, noise alone makes some runs seem far rougher than others.
FEWEST_ZIGZAG_PLACES = 20
# Oscillations are looked for in sets of up to this many values, where that takes no noticeable time.
MOST_VALUES_FOR_ZIGZAG = 20_000_000


@dataclass(frozen=True)
class RunStatistics:
    """A summary of one variable in each run. Each array is (sample, channel), and leaves out gaps and the sentinel."""

    lowest: np.ndarray
    highest: np.ndarray
    sentinel: np.ndarray
    """A number such as −9999 that is the least or the greatest value, or else NaN."""
    is_infinite: np.ndarray
    has_gaps: np.ndarray
    zigzag: np.ndarray
    """The mean size of steps that go up and down in turn. It is 0 for a smooth field, and for a shock."""
    projections: np.ndarray
    """(sample, channel, direction): weighted means, which are equal only for equal values."""

    @classmethod
    @np.errstate(invalid="ignore", over="ignore")
    def of(cls, block: OperatorData, layout: Layout, variable: Variable, total_samples: int) -> Self:
        """Summarise a variable in one block of samples, out of `total_samples` in the whole set."""
        values = block.dataset[variable.name].values
        if variable.categories:
            values = np.array([zlib.crc32(label.encode()) % 2**20 for label in values.ravel().tolist()], dtype=float)
            values = values.reshape(-1, *variable.shape)
        channels = _channels_first(layout, variable, values)
        rows = channels.reshape(*channels.shape[:2], -1)
        lowest, highest = rows.min(axis=2), np.fmax.reduce(rows, axis=2)
        has_gaps = np.isnan(lowest)
        if has_gaps.any():
            lowest = np.fmin.reduce(rows, axis=2)
        is_infinite = np.fmax(-lowest, highest) >= np.float64(LARGEST)
        sentinel = np.full(lowest.shape, np.nan)
        if not variable.categories and variable.role != "coord":
            for end in (highest, lowest):
                sentinel = np.where(np.isin(end.astype(np.float32), SENTINELS), end, sentinel)
        if is_infinite.any() or not np.isnan(sentinel).all():
            rows = np.where((rows == sentinel[..., None]) | (np.abs(rows) >= np.float64(LARGEST)), np.nan, rows)
            lowest, highest = np.fmin.reduce(rows, axis=2), np.fmax.reduce(rows, axis=2)
        zigzag = np.zeros(lowest.shape)
        # Points that differ between samples come in any order, so their values need not vary smoothly.
        is_ordered_output = variable.role == "output" and not layout.geometry.varies
        if is_ordered_output and variable.size * total_samples <= MOST_VALUES_FOR_ZIGZAG:
            zigzag = _zigzag(rows.reshape(channels.shape))
        if layout.geometry.varies and variable.role in ("output", "coord"):
            rows = np.sort(rows, axis=2)
        projections = _projections(rows)
        return cls(lowest.astype(float), highest.astype(float), sentinel, is_infinite, has_gaps, zigzag, projections)

    def figures(self, rows: np.ndarray) -> np.ndarray:
        """Return the lowest value, the highest and the projections of these runs, as (row, channel, figure)."""
        return np.dstack([self.lowest, self.highest, self.projections])[rows]


def reach(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """Return how far each run reaches from the usual level, which no choice of a zero changes."""
    middles = (lowest + highest) / 2
    if np.isnan(middles).all():
        return np.zeros(len(middles))
    level = np.nanmedian(middles)
    return np.nan_to_num(np.maximum(highest - level, level - lowest))


def _channels_first(layout: Layout, variable: Variable, values: np.ndarray) -> np.ndarray:
    """Rearrange a variable's values as (sample, channel, *grid)."""
    if variable.role == "coord":
        return values[:, None]
    if variable.role == "param" and variable.size <= MOST_ENTRIES:
        return values.reshape(len(values), -1)
    dims = [dim for dim in layout.plain_dims(variable) if layout.is_channel(dim)]
    # Only the values could tell whether a short axis with no coordinate holds channels, so it is taken to.
    unplaced = [dim for dim in layout.plain_dims(variable) if dim in dims or layout.lacks_positions(dim)]
    short = [dim for dim in unplaced if dim in dims or layout.description.sizes[dim] <= MOST_UNSURE_CHANNELS]
    if math.prod(layout.description.sizes[dim] for dim in short) <= MOST_ENTRIES:
        dims = short
    axes = [variable.dims.index(dim) + 1 for dim in dims]
    moved = np.moveaxis(values, axes, range(1, len(axes) + 1))
    return moved.reshape(len(values), -1, *moved.shape[len(axes) + 1 :])


def _zigzag(channels: np.ndarray) -> np.ndarray:
    largest = np.zeros(channels.shape[:2])
    for axis in range(2, channels.ndim):
        length = channels.shape[axis] - ZIGZAG_STEPS
        if length * math.prod(channels.shape[2:]) / channels.shape[axis] >= FEWEST_ZIGZAG_PLACES:
            steps = np.moveaxis(np.diff(channels, axis=axis), axis, -1)
            # With every other step turned round, those of an oscillation all have one sign.
            steps[..., ::2] *= -1
            windows = [steps[..., start : start + length] for start in range(ZIGZAG_STEPS)]
            least, greatest = functools.reduce(np.minimum, windows), functools.reduce(np.maximum, windows)
            sizes = np.fmax(np.maximum(least, -greatest), 0)
            largest = np.maximum(largest, sizes.reshape(*largest.shape, -1).mean(axis=2))
    return largest


def _projections(rows: np.ndarray) -> np.ndarray:
    weights = _directions(rows.shape[2]).astype(rows.dtype, copy=False)
    # Unlike a matrix product, einsum gives equal rows equal results wherever they stand.
    projections = np.einsum("scp,dp->scd", rows, weights)
    if np.isnan(projections).any():
        projections = np.einsum("scp,dp->scd", np.nan_to_num(rows), weights)
    return projections.astype(float)


@functools.lru_cache(maxsize=4)
def _directions(size: int) -> np.ndarray:
    """Draw directions of mean 0, so that a large offset costs no precision. The mean itself shows in the range."""
    directions = np.random.default_rng(0).standard_normal((PROJECTIONS, size))
    return (directions - directions.mean(axis=1, keepdims=True)) / math.sqrt(size)


def summarised_variables(layout: Layout) -> list[Variable]:
    """Return the variables that have statistics, which are those that each sample has its own values of."""
    return [variable for variable in layout.description.variables if variable.per_sample]


def statistics_of(block: OperatorData, layout: Layout, total_samples: int) -> dict[str, RunStatistics]:
    """Summarise each variable in one block of samples, out of `total_samples` in the whole set."""
    return {v.name: RunStatistics.of(block, layout, v, total_samples) for v in summarised_variables(layout)}


def statistics_in_blocks(data: OperatorData, layout: Layout, total_samples: int) -> list[dict[str, RunStatistics]]:
    """Summarise the samples a block at a time, so that no temporary array is large."""
    step = max(1, BYTES_PER_PART // bytes_per_sample(data))
    return [statistics_of(data[start : start + step], layout, total_samples) for start in range(0, len(data), step)]


def concatenate_statistics(blocks: list[dict[str, RunStatistics]]) -> dict[str, RunStatistics]:
    """Join the statistics of consecutive blocks of samples, variable by variable."""
    joined = {}
    for name in blocks[0]:
        arrays = {
            field.name: np.concatenate([getattr(block[name], field.name) for block in blocks])
            for field in fields(RunStatistics)
        }
        joined[name] = RunStatistics(**arrays)
    return joined
