"""What training on histories produces, and its rollouts."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiop.data.align.histories import Histories, histories_of
from multiop.data.files.read_histories import Source, read_histories
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout
from multiop.data.schema.read_spec import ReadSpec
from multiop.models.causal.observer import Observer
from multiop.models.causal.state_space import StateSpace
from multiop.surrogate.causal.encoder import Encoder
from multiop.surrogate.causal.intervals import GrowingIntervals
from multiop.surrogate.io.container import FORMAT_VERSION
from multiop.surrogate.io.metadata import Training

VALUES_PER_PART = 8_000_000


class Rollout(NamedTuple):
    """Some histories with their predictions."""

    rows: np.ndarray
    histories: Histories
    given: np.ndarray
    """How many first values of each history's outputs the model saw."""
    states: Tensor
    outputs: Tensor
    """(history, step, entry) in physical units, with NaN after each history's end."""

    @property
    def ahead(self) -> np.ndarray:
        """The (history, step) number of steps since the last value that was given, which is 1 for the next."""
        return np.arange(1, self.outputs.shape[1] + 1) - self.given[:, None]


@dataclass(frozen=True)
class Dynamics:
    """A model with what takes it to physical units."""

    encoder: Encoder
    model: StateSpace
    observer: Observer

    @torch.no_grad()
    def rollouts(self, histories: Histories, given: np.ndarray) -> Iterator[Rollout]:
        """Predict a part of the histories at a time."""
        per_step = len(self.encoder.outputs.centre) + self.model.size
        per_history = histories.times.shape[1] * per_step + self.model.weights.numel()
        step = max(1, VALUES_PER_PART // per_history)
        for start in range(0, len(histories), step):
            rows = np.arange(start, min(start + step, len(histories)))
            part = histories[rows]
            sequences = self.encoder.sequences(part, int(given[rows].max()))
            states = self.observer.states(self.model, sequences, torch.from_numpy(given[rows]))
            outputs = self.encoder.outputs.decode(states[..., : self.model.rank])
            yield Rollout(rows, part, given[rows], states, outputs.where(sequences.is_active[..., None], torch.nan))


@dataclass(frozen=True)
class CausalModel:
    """A trained causal model with everything else that its file holds."""

    name: str
    dynamics: Dynamics
    state_range: Tensor
    """The lowest and the highest value of each entry of the state in the training rollouts."""
    intervals: tuple[GrowingIntervals, GrowingIntervals]
    """The first are for histories that start as in training, and the second for those that first values start."""
    read_spec: ReadSpec
    training: Training
    seen: Tensor
    """The fingerprints of the histories that the model was trained or validated on."""
    held_out: Tensor
    """Rows of a history's fingerprint, and the step from which `holdout` kept it from training."""

    @property
    def encoder(self) -> Encoder:
        """The encodings of the variables."""
        return self.dynamics.encoder

    @property
    def layout(self) -> Layout:
        """The variables and the points that the model was trained on."""
        return self.encoder.layout

    def read(self, data: Source | Histories) -> Histories:
        """Read new data as the training data was read."""
        if isinstance(data, Histories):
            return data
        clock = self.encoder.clock
        return histories_of(self.layout, read_histories(self.read_spec, data), clock.dim, clock.units, clock.usual)

    def describe(self) -> dict[str, Any]:
        """Return the model, its variables and its training, under the keys of `multiop inspect --json`."""
        model, clock = self.dynamics.model, self.encoder.clock
        return {
            "model": self.name,
            "causal": clock.dim,
            "parameters": model.parameter_count,
            "settings": {
                "modes": model.rank,
                "states": model.size,
                "hidden_units": len(model.hidden),
                "time_step": [clock.shortest, clock.longest] if clock.is_uneven else clock.usual,
            },
            "embeds_training_data": False,
            "variables": [self._describe_variable(variable) for variable in self.layout.description.variables],
            "periodic": self.layout.description.periodic,
            "training": self.training.model_dump(mode="json"),
            "format_version": FORMAT_VERSION,
        }

    def _describe_variable(self, variable: Variable) -> dict[str, Any]:
        facts = variable.model_dump(
            mode="json", include={"name", "role", "dims", "shape", "units", "categories", "log"}
        )
        if variable.role == "coord":
            lowest, highest = np.transpose(variable.bounds).squeeze().tolist()
            return facts | {"min": lowest, "max": highest}
        if variable.categories:
            return facts
        encoder = self.encoder
        encoding = encoder.outputs if variable.role == "output" else encoder.variables[variable.name][1]
        columns = encoder.output_columns.get(variable.name, slice(None))
        return facts | {"min": float(encoding.lowest[columns].min()), "max": float(encoding.highest[columns].max())}


@np.errstate(over="ignore")
def fingerprints(histories: Histories) -> np.ndarray:
    """Return a 64-bit hash of each history's values in float32, which its padding does not change."""
    hashes = []
    for row, length in enumerate(histories.lengths):
        parts = [values[row, :length] for _, values in sorted(histories.timed.items())]
        parts += [values[row] for _, values in sorted(histories.fixed.items())]
        content = b"".join(np.nan_to_num(part).astype("<f4").tobytes() for part in parts)
        hashes.append(hashlib.blake2b(content, digest_size=8).digest())
    return np.frombuffer(b"".join(hashes), "<i8").copy()
