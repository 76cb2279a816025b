"""One pass over the samples, which checks them and keeps a few numbers for each."""

import math
import zlib
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from multiop.data.files.streamed import BYTES_PER_PART
from multiop.data.operator_data import OperatorData, operator_keys
from multiop.data.quality.run_statistics import RunStatistics, statistics_of, summarised_variables
from multiop.data.schema.layout import Layout
from multiop.surrogate.io.container import flattened, part_of
from multiop.surrogate.io.fingerprints import fingerprints
from multiop.surrogate.scaling import Extents, Scaling, united
from multiop.terminal import Report

# Each process takes every nth block, so that a file in any order gives all of them a fair share.
FEWEST_BLOCKS_EACH = 16


def blocks_of(data: OperatorData, processes: int) -> list[slice]:
    size = max(1, BYTES_PER_PART // data._bytes_per_sample)
    if processes > 1:
        size = min(size, math.ceil(len(data) / (FEWEST_BLOCKS_EACH * processes)))
    return [slice(start, min(start + size, len(data))) for start in range(0, len(data), size)]


def owners_of(data: OperatorData, processes: int) -> np.ndarray:
    """The process that reads each sample."""
    return np.arange(len(data)) // blocks_of(data, processes)[0].stop % processes


@dataclass(frozen=True)
class DataScan:
    marks: np.ndarray
    """By which a surrogate recognises each sample."""
    keys: np.ndarray
    """Equal for the samples of one operator or group."""
    checksums: np.ndarray
    """Of every value, block by block."""
    extents: Extents
    statistics: dict[str, np.ndarray]
    """Under `N.FIELD`, the `RunStatistics` of the Nth variable that each sample has."""

    @classmethod
    def of_share(cls, data: OperatorData, layout: Layout, rank: int, processes: int, report: Report) -> Self:
        """With zeros for the other processes' samples."""
        blocks, scaling, extents = blocks_of(data, processes), Scaling(layout), Extents()
        marks, keys, checksums = (np.zeros(n, dtype=np.int64) for n in (len(data), len(data), len(blocks)))
        statistics: dict[str, np.ndarray] = {}
        for number in range(rank, len(blocks), processes):
            rows = blocks[number]
            block = data[rows]
            marks[rows], keys[rows] = fingerprints(block), operator_keys(block)
            extents = united(extents, scaling.extents(block))
            for place, of in enumerate(statistics_of(block, layout, len(data)).values()):
                for part, figures in vars(of).items():
                    if (key := f"{place}.{part}") not in statistics:
                        statistics[key] = np.zeros((len(data), *figures.shape[1:]), figures.dtype)
                    statistics[key][rows] = figures
            for _, variable in sorted(block.dataset.variables.items()):
                values = variable.values.astype(str) if variable.dtype == object else variable.values
                checksums[number] = zlib.crc32(
                    np.ascontiguousarray(values).reshape(-1).view(np.uint8).data, int(checksums[number])
                )
            report(rows.stop / len(data), f"{rows.stop:,} of {len(data):,} samples")
        return cls(marks, keys, checksums, extents, statistics)

    def __add__(self, other: "DataScan") -> "DataScan":
        statistics = self.statistics | {
            key: self.statistics[key] + figures if key in self.statistics else figures
            for key, figures in other.statistics.items()
        }
        each = self.marks + other.marks, self.keys + other.keys, self.checksums + other.checksums
        return DataScan(*each, united(self.extents, other.extents), statistics)

    def run_statistics(self, layout: Layout) -> dict[str, RunStatistics]:
        return {
            variable.name: RunStatistics(*(self.statistics[f"{place}.{part.name}"] for part in fields(RunStatistics)))
            for place, variable in enumerate(summarised_variables(layout))
        }

    def tensors(self) -> dict[str, Tensor]:
        arrays = {
            "each": {"marks": self.marks, "keys": self.keys, "checksums": self.checksums},
            "extents": self.extents,
            "statistics": self.statistics,
        }
        return flattened({part: {n: torch.from_numpy(v) for n, v in named.items()} for part, named in arrays.items()})

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        each, extents, statistics = (
            {name: tensor.numpy() for name, tensor in part_of(tensors, part).items()}
            for part in ("each", "extents", "statistics")
        )
        return cls(**each, extents=extents, statistics=statistics)


def extents_of_rows(data: OperatorData, scaling: Scaling, rows: np.ndarray) -> Extents:
    """A second pass, for when the survey's extents include runs or values that training leaves out."""
    step, extents = blocks_of(data, 1)[0].stop, Extents()
    for start in range(0, len(rows), step):
        extents = united(extents, scaling.extents(data[rows[start : start + step]]))
    return extents
