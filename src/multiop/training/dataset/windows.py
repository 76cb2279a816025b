"""The samples that one process trains on: all at once, or a window of them at a time."""

import math
import time

import numpy as np
import torch

from multiop.data.operator_data import OperatorData
from multiop.models.batch import Samples
from multiop.models.closed_form.reduction import with_reduction
from multiop.surrogate.scaling import Scaling

# A window is made of runs of neighbouring samples, each long enough to be read quickly.
BYTES_PER_RUN = 1_000_000
FEWEST_RUNS = 64


def windows_of(rows: np.ndarray, size: int, bytes_per_sample: int, seed: int) -> list[np.ndarray]:
    """Split the rows into equal windows of at most `size` from all over the data, each in random order."""
    if len(rows) <= size:
        return [rows]
    random = np.random.default_rng(seed)
    run_length = max(1, min(BYTES_PER_RUN // bytes_per_sample, size // FEWEST_RUNS))
    places_of_runs = random.permutation(math.ceil(len(rows) / run_length))
    places = places_of_runs[np.arange(len(rows)) // run_length]
    shuffled = np.sort(rows)[np.argsort(places, kind="stable")]
    return [random.permutation(window) for window in np.array_split(shuffled, math.ceil(len(rows) / size))]


class WindowLoader:
    """Reads and scales one window of rows at a time, and holds it on the device until another is asked for."""

    def __init__(
        self,
        data: OperatorData,
        scaling: Scaling,
        windows: list[np.ndarray],
        groups: np.ndarray | None,
        device: torch.device,
    ) -> None:
        self.data = data
        self.scaling = scaling
        self.windows = windows
        self.groups = groups
        self.device = device
        self.seconds_to_load = 0.0
        self._held: dict[int, Samples] = {}

    def read(self, rows: np.ndarray) -> Samples:
        """Return any rows of the data, scaled and on the device, without holding them."""
        return self.scaling.samples(self.data, rows, self.groups).to(self.device)

    def window(self, turn: int = 0) -> Samples:
        """Return the window of this turn. Only one is in memory, once the caller has let go of the last."""
        number = turn % len(self.windows)
        if number not in self._held:
            started = time.monotonic()
            self._held.clear()
            self._held[number] = self.read(self.windows[number])
            self.seconds_to_load = time.monotonic() - started
        return self._held[number]

    def with_validation(self, rows: np.ndarray) -> Samples:
        """Return the only window followed by these rows. The window becomes a view of the result."""
        everything = self._for_closed_forms(self.read(np.concatenate([self.windows[0], rows])))
        self._held[0] = everything[: len(self.windows[0])]
        return everything

    def prepare_first_window(self) -> None:
        """Load the window that the closed forms are solved on."""
        self._held[0] = self._for_closed_forms(self.window())

    def _for_closed_forms(self, samples: Samples) -> Samples:
        """Find the bases of wide samples once, for every closed form and every fold."""
        return with_reduction(samples) if self.scaling.layout.geometry.has_common_nodes else samples
