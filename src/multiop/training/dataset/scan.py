"""One pass over the samples, which checks them and keeps a few numbers for each."""

import math
import zlib
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from multiop.data.files.streamed import BYTES_PER_PART
from multiop.data.operator_data import OperatorData, bytes_per_sample, operator_keys
from multiop.data.quality.run_statistics import RunStatistics, statistics_of, summarised_variables
from multiop.data.schema.layout import Layout
from multiop.surrogate.io.container import flattened, part_of
from multiop.surrogate.io.fingerprints import fingerprints
from multiop.surrogate.scaling import Extents, Scaling, united
from multiop.terminal import Report

# Each process takes every nth block, so that a file in any order gives all of them a fair share.
FEWEST_BLOCKS_EACH = 16


def blocks_of(data: OperatorData, processes: int) -> list[slice]:
    """Cut the samples into blocks that are small enough to hold, and to deal out among the processes."""
    size = max(1, BYTES_PER_PART // bytes_per_sample(data))
    if processes > 1:
        size = min(size, math.ceil(len(data) / (FEWEST_BLOCKS_EACH * processes)))
    return [slice(start, min(start + size, len(data))) for start in range(0, len(data), size)]


def rank_of_samples(data: OperatorData, processes: int) -> np.ndarray:
    """Return the rank of the process that reads each sample."""
    block_size = blocks_of(data, processes)[0].stop
    return (np.arange(len(data)) // block_size) % processes


@dataclass(frozen=True)
class DataScan:
    """What the pass has found. The scans of all processes add up to that of the whole data."""

    fingerprints: np.ndarray
    """A hash of each sample, by which a surrogate recognises it."""
    operator_keys: np.ndarray
    """A hash that is equal for the samples of one operator or group."""
    checksums: np.ndarray
    """A checksum of all values for each block."""
    extents: Extents
    statistics: dict[str, np.ndarray]
    """Under `N.FIELD`, the `RunStatistics` of the Nth variable that each sample has."""

    @classmethod
    def of_share(cls, data: OperatorData, layout: Layout, rank: int, processes: int, report: Report) -> Self:
        """Scan the blocks of one process, and leave zeros for the samples of the others."""
        blocks = blocks_of(data, processes)
        scaling = Scaling(layout)
        extents = Extents()
        hashes = np.zeros(len(data), dtype=np.int64)
        keys = np.zeros(len(data), dtype=np.int64)
        checksums = np.zeros(len(blocks), dtype=np.int64)
        statistics: dict[str, np.ndarray] = {}
        for number in range(rank, len(blocks), processes):
            rows = blocks[number]
            block = data[rows]
            hashes[rows] = fingerprints(block)
            keys[rows] = operator_keys(block)
            extents = united(extents, scaling.extents(block))
            for place, of_variable in enumerate(statistics_of(block, layout, len(data)).values()):
                for name, figures in vars(of_variable).items():
                    key = f"{place}.{name}"
                    if key not in statistics:
                        statistics[key] = np.zeros((len(data), *figures.shape[1:]), figures.dtype)
                    statistics[key][rows] = figures
            checksums[number] = _checksum(block)
            report(rows.stop / len(data), f"{rows.stop:,} of {len(data):,} samples")
        return cls(hashes, keys, checksums, extents, statistics)

    def __add__(self, other: "DataScan") -> "DataScan":
        statistics = dict(self.statistics)
        for key, figures in other.statistics.items():
            statistics[key] = statistics[key] + figures if key in statistics else figures
        return DataScan(
            self.fingerprints + other.fingerprints,
            self.operator_keys + other.operator_keys,
            self.checksums + other.checksums,
            united(self.extents, other.extents),
            statistics,
        )

    def run_statistics(self, layout: Layout) -> dict[str, RunStatistics]:
        """Return the statistics of every run, by the variables' names."""
        return {
            variable.name: RunStatistics(*(self.statistics[f"{place}.{part.name}"] for part in fields(RunStatistics)))
            for place, variable in enumerate(summarised_variables(layout))
        }

    def tensors(self) -> dict[str, Tensor]:
        """Return the scan as named tensors, to send to another process."""
        hashes = {"fingerprints": self.fingerprints, "operator_keys": self.operator_keys, "checksums": self.checksums}
        parts = {"hashes": hashes, "extents": self.extents, "statistics": self.statistics}
        return flattened({part: _as_tensors(arrays) for part, arrays in parts.items()})

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        """Read what `tensors` gave."""

        def arrays(part: str) -> dict[str, np.ndarray]:
            return {name: tensor.numpy() for name, tensor in part_of(tensors, part).items()}

        return cls(**arrays("hashes"), extents=arrays("extents"), statistics=arrays("statistics"))


def _as_tensors(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _checksum(block: OperatorData) -> int:
    checksum = 0
    for _, variable in sorted(block.dataset.variables.items()):
        values = variable.values.astype(str) if variable.dtype == object else variable.values
        checksum = zlib.crc32(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data, checksum)
    return checksum


def extents_of_rows(data: OperatorData, scaling: Scaling, rows: np.ndarray) -> Extents:
    """Measure the ranges in a second pass, for when the scan's include runs or values that training leaves out."""
    block_size = blocks_of(data, 1)[0].stop
    extents = Extents()
    for start in range(0, len(rows), block_size):
        extents = united(extents, scaling.extents(data[rows[start : start + block_size]]))
    return extents
