"""Samples that stay in their files until some are asked for."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import xarray as xr

from multiop.data.build.dataset import assemble
from multiop.data.contents import SampleOrigin
from multiop.data.files.file_set import FileSet
from multiop.data.formats.chunked import write_parts
from multiop.data.operator_data import OperatorData, wrap_checked
from multiop.data.schema.description import SAMPLE, Description
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import Roles
from multiop.errors import MultiopError, argument

OVERVIEW_SAMPLES = 64
BYTES_PER_PART = 16_000_000


class StreamedData(OperatorData):
    """Data that is read on demand: `data[rows]` reads those samples alone, and `dataset` all of them."""

    def __init__(self, files: FileSet, read_spec: ReadSpec) -> None:
        self._files = files
        self._read_spec = read_spec

    def __len__(self) -> int:
        return len(self._files)

    @property
    def _bytes_per_sample(self) -> int:
        return self._files.bytes_per_sample

    def fits_in(self, gigabytes: float) -> bool:
        """Return whether all the samples would fit in this much memory."""
        return len(self) * self._bytes_per_sample <= 1e9 * gigabytes

    def load(self) -> OperatorData:
        """Read all the samples into memory."""
        data = wrap_checked(*assemble(*self._files.whole(), allows_padding=True), self._read_spec)
        data._origins = self._origins
        return data

    @cached_property
    def _origins(self) -> Sequence[SampleOrigin]:  # type: ignore[override]
        return self._files.origins()

    @cached_property
    def dataset(self) -> xr.Dataset:  # type: ignore[override]
        """All the values, which are read on first use."""
        return self.load().dataset

    @cached_property
    def _overview(self) -> OperatorData:
        """Samples from all over the set, with every label among them."""
        count = int(np.clip(4 * BYTES_PER_PART // self._bytes_per_sample, 2, OVERVIEW_SAMPLES))
        rows = np.union1d(np.linspace(0, len(self) - 1, count).astype(int), self._files.first_of_each_label())
        try:
            return wrap_checked(*assemble(*self._files.some(rows), allows_padding=True), self._read_spec)
        except MultiopError as error:
            raise MultiopError(f"Among {len(rows)} samples from all over the data, counted from 0: {error}") from error

    @property
    def _description(self) -> Description:  # type: ignore[override]
        return self._overview._description

    def __getitem__(self, samples: int | slice | Sequence[int] | np.ndarray) -> OperatorData:
        wanted = np.atleast_1d(np.arange(len(self))[samples])
        rows, order = np.unique(wanted, return_inverse=True)
        expected = self._description
        per_sample_coords = [coord.name for coord in expected.coords if coord.per_sample]
        try:
            dataset, found = assemble(*self._files.some(rows, per_sample_coords))
        except MultiopError as error:
            raise MultiopError(f"Counting from sample {rows[0]:,}: {error}") from error
        if _shapes(found) != _shapes(expected):
            raise MultiopError(
                f"Some samples from {rows[0]:,} on have their own points, where most share theirs. Give a "
                f"{argument('memory')} that holds all the data."
            )
        is_sorted = np.array_equal(rows, wanted)
        return wrap_checked(dataset if is_sorted else dataset.isel({SAMPLE: order}), expected, self._read_spec)

    def save(self, path: str | os.PathLike[str]) -> None:
        step = max(1, BYTES_PER_PART // self._bytes_per_sample)
        parts = (self[start : start + step].dataset for start in range(0, len(self), step))
        write_parts(parts, len(self), Path(path), lambda first: Roles.of(self._description))


def _shapes(description: Description) -> list[tuple[str, tuple[str, ...], tuple[int, ...]]]:
    return [(variable.name, variable.full_dims, variable.shape) for variable in description.variables]
