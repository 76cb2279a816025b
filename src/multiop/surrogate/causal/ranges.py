"""Noticing inputs, parameters and states that lie outside their training ranges."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiop.errors import warn
from multiop.surrogate.causal.encoding import Encoding
from multiop.surrogate.causal.fitted import CausalModel, Rollout

# These are shares of a range's width. A state that training only approached is no cause for alarm.
INPUT_MARGIN, OUTPUT_MARGIN, STATE_MARGIN = 0.05, 0.1, 0.5
# No entry of the state has a margin narrower than this share of the widest one, since minor modes do little.
MINOR_STATE = 0.05
LISTED_SAMPLES = 5
STATE = "state"


def bounds(encoding: Encoding, margin: float) -> tuple[Tensor, Tensor]:
    """Return the training range of each entry, widened by this share on its own scale."""
    lowest, highest = encoding.levels(encoding.lowest), encoding.levels(encoding.highest)
    reach = margin * (highest - lowest) + 1e-6 * highest.abs()
    return encoding.values(lowest - reach), encoding.values(highest + reach)


def state_bounds(fitted: CausalModel) -> tuple[Tensor, Tensor]:
    """Return the widened range of each entry of the state."""
    lowest, highest = fitted.state_range
    reach = STATE_MARGIN * (highest - lowest)
    reach = reach.clamp(min=MINOR_STATE * float(reach.max()) + 1e-9)
    return lowest - reach, highest + reach


@dataclass
class RangeReport:
    """Collects the flagged histories of one rollout after another, so as to warn once of each cause."""

    fitted: CausalModel
    count: int = 0
    _samples: dict[tuple[str, str], list[int]] = field(default_factory=dict)
    _first_times: dict[str, float] = field(default_factory=dict)

    def add(self, rollout: Rollout, numbers: np.ndarray) -> np.ndarray:
        """Check a rollout of the samples with these numbers, and return which of them are flagged."""
        histories = rollout.histories
        self.count += len(histories)
        flagged = np.zeros(len(histories), dtype=bool)
        for name, cause, is_outside in self._checks(rollout):
            is_outside = is_outside & histories.is_active
            # The state is named only where no variable explains it.
            rows = np.flatnonzero(is_outside.any(axis=1) & ~(flagged & (name == STATE)))
            if len(rows):
                flagged[rows] = True
                self._samples.setdefault((name, cause), []).extend(numbers[rows].tolist())
                if name not in histories.fixed:
                    self._first_times.setdefault(cause, histories.times[rows[0], is_outside[rows[0]].argmax()])
        return flagged

    def reported(self) -> list[dict[str, Any]]:
        """Warn of what was collected, and return it as the `unfamiliar` entry of a command's JSON."""
        for (_, cause), samples in self._samples.items():
            listed = [str(sample) for sample in samples[:LISTED_SAMPLES]] + ["…"] * (len(samples) > LISTED_SAMPLES)
            if cause in self._first_times:
                listed[0] += f" (from {self.fitted.encoder.clock.dim} = {self._first_times[cause]:g})"
            warn(
                f"{cause} in {len(samples):,} of {self.count:,} samples: {', '.join(listed)}. "
                "Do not trust their answers."
            )
        return [{"variable": name, "cause": cause, "samples": rows} for (name, cause), rows in self._samples.items()]

    def _checks(self, rollout: Rollout) -> Iterator[tuple[str, str, np.ndarray]]:
        """Yield a variable, a cause, and a mask that broadcasts to (history, step)."""
        encoder, histories = self.fitted.encoder, rollout.histories
        clock = encoder.clock
        steps = clock.steps(histories.times)
        is_outside = (steps < clock.shortest * (1 - OUTPUT_MARGIN)) | (steps > clock.longest * (1 + OUTPUT_MARGIN))
        limits = f"{clock.shortest:.4g} to {clock.longest:.4g}"
        yield clock.dim, f"A step of '{clock.dim}' lies outside its training range of {limits}", is_outside

        for name, (variable, encoding) in encoder.variables.items():
            if not variable.categories:
                values = histories.timed[name] if name in histories.timed else histories.fixed[name][:, None]
                is_outside = _is_outside(torch.tensor(values), *bounds(encoding, INPUT_MARGIN))
                yield name, f"'{name}' lies outside its training range{_limits(encoding, slice(None))}", is_outside
        lowest, highest = bounds(encoder.outputs, OUTPUT_MARGIN)
        for name, at in encoder.output_columns.items():
            is_outside = _is_outside(rollout.outputs[..., at], lowest[at], highest[at])
            yield name, f"The state '{name}' leaves its training range{_limits(encoder.outputs, at)}", is_outside
        is_outside = _is_outside(rollout.states, *state_bounds(self.fitted)) & (rollout.ahead > 0)
        yield STATE, "The model's state leaves its training range", is_outside


def _is_outside(values: Tensor, lowest: Tensor, highest: Tensor) -> np.ndarray:
    return ((values < lowest) | (values > highest)).any(dim=-1).numpy()


def _limits(encoding: Encoding, entries: slice) -> str:
    """Word the range of a variable, unless its channels have several."""
    if len(encoding.channels[entries].unique()) > 1:
        return ""
    return f" of {float(encoding.lowest[entries][0]):.4g} to {float(encoding.highest[entries][0]):.4g}"
