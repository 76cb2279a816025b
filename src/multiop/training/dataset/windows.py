"""The samples that one process trains on: all at once, or a window of them at a time."""

import math
import time

import numpy as np
import torch

from multiop.data.operator_data import OperatorData
from multiop.models.batch import Samples
from multiop.surrogate.scaling import Scaling

# A window is made of runs of neighbouring samples, each long enough to be read quickly.
BYTES_PER_RUN = 1_000_000
FEWEST_RUNS = 64


def windows_of(rows: np.ndarray, size: int, bytes_per_sample: int, seed: int) -> list[np.ndarray]:
    """Equal windows of at most `size` rows from all over the data, each in random order."""
    if len(rows) <= size:
        return [rows]
    random, length = np.random.default_rng(seed), max(1, min(BYTES_PER_RUN // bytes_per_sample, size // FEWEST_RUNS))
    runs = random.permutation(math.ceil(len(rows) / length))[np.arange(len(rows)) // length]
    shuffled = np.sort(rows)[np.argsort(runs, kind="stable")]
    return [random.permutation(window) for window in np.array_split(shuffled, math.ceil(len(rows) / size))]


class WindowLoader:
    def __init__(
        self,
        data: OperatorData,
        scaling: Scaling,
        windows: list[np.ndarray],
        groups: np.ndarray | None,
        device: torch.device,
    ) -> None:
        self.data, self.scaling, self.windows, self.groups, self.device = data, scaling, windows, groups, device
        self.seconds_to_load = 0.0
        self._held: dict[int, Samples] = {}

    def read(self, rows: np.ndarray) -> Samples:
        return self.scaling.samples(self.data, rows, self.groups).to(self.device)

    def window(self, turn: int = 0) -> Samples:
        """Only one is in memory, once the caller has let go of the last."""
        number = turn % len(self.windows)
        if number not in self._held:
            started = time.monotonic()
            self._held.clear()
            self._held[number] = self.read(self.windows[number])
            self.seconds_to_load = time.monotonic() - started
        return self._held[number]

    def with_validation(self, rows: np.ndarray) -> Samples:
        """The only window followed by these rows, of which the window then is a view."""
        everything = self.read(np.concatenate([self.windows[0], rows]))
        self._held[0] = everything[: len(self.windows[0])]
        return everything
