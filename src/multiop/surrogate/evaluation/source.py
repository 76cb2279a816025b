"""Data with known outputs, which is matched to a model a part at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from multiop.data.align.resample import Matched, match
from multiop.data.contents import Contents, SampleOrigin
from multiop.data.files.file_set import FileSet
from multiop.data.operator_data import bytes_per_sample
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError
from multiop.memory import release_freed_memory

# Each part of a file is matched afresh, mesh and all, so parts are large. Smaller files are read once, whole.
BYTES_PER_PART = 128_000_000
MOST_BYTES_TO_HOLD = 500_000_000


@dataclass(frozen=True)
class MatchedSource:
    """Samples in memory or in files. `read` returns those at any ascending rows."""

    count: int
    read: Callable[[np.ndarray], Matched]
    bytes_per_sample: int
    origins: Sequence[SampleOrigin] = ()
    """Where each sample came from, if that is known."""

    @classmethod
    def in_memory(cls, matched: Matched, origins: Sequence[SampleOrigin]) -> Self:
        """Serve samples that are matched already. Neighbouring rows are not copied."""

        def read(rows: np.ndarray) -> Matched:
            is_run = rows[-1] - rows[0] + 1 == len(rows)
            return matched.rows(slice(rows[0], rows[-1] + 1) if is_run else rows)

        count = len(matched.data)
        return cls(count, read, bytes_per_sample(matched.data), origins if len(origins) == count else ())

    @classmethod
    def in_files(cls, files: FileSet, layout: Layout) -> Self:
        """Serve samples that stay in their files."""

        def read(rows: np.ndarray) -> Matched:
            try:
                return match(layout, contents_at(files, layout, rows), with_outputs=True)
            except MultiopError as error:
                raise MultiopError(f"Counting from sample {rows[0]:,}: {error}") from error

        return cls(len(files), read, files.bytes_per_sample, files.origins())

    def parts(self, rows: np.ndarray) -> Iterator[tuple[slice, Matched]]:
        """Yield places among the rows, with the samples there."""
        count = -(-len(rows) * self.bytes_per_sample // BYTES_PER_PART)
        # Equal parts leave no last one that is too short to show the data's form.
        ends = np.unique(np.linspace(0, len(rows), max(count, 1) + 1).astype(int)).tolist()
        for places in map(slice, ends, ends[1:]):
            if places.start:
                release_freed_memory()
            yield places, self.read(rows[places])

    def changed(self, change: Callable[[Matched], Matched]) -> Self:
        """Return the source whose samples pass through `change` as they are read."""
        return replace(self, read=lambda rows: change(self.read(rows)))


def is_too_large_to_hold(files: FileSet) -> bool:
    """Whether the files' samples should be read a part at a time."""
    return files.can_stream and len(files) * files.bytes_per_sample > MOST_BYTES_TO_HOLD


def contents_at(files: FileSet, layout: Layout, rows: np.ndarray) -> Contents:
    """Return some samples of the files, each with its own mesh if the layout's samples have one."""
    return files.some(rows, [coord.name for coord in layout.description.coords if coord.per_sample])[0]
