"""From histories in physical units to what a causal model reads, and back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from multiop.data.align.histories import Histories, check_inputs, step_shape
from multiop.data.schema.checks import check_positive
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout
from multiop.models.causal.sequences import Sequences
from multiop.surrogate.causal.clock import Clock
from multiop.surrogate.causal.encoding import FEW, Encoding, channels_of, logs_of

MOST_OUTPUT_MODES, MOST_INPUT_MODES = 64, 24
SMALLEST_OUTPUT_MODE, SMALLEST_INPUT_MODE = 1e-8, 1e-4


def given_variables(layout: Layout, time: str) -> list[Variable]:
    """List the inputs and parameters in the order of the forcing: those that vary in time, parameters, other inputs."""
    return sorted(layout.description.with_role("param", "input"), key=lambda variable: time not in variable.dims)


@dataclass(frozen=True)
class Encoder:
    """The encodings of a surrogate's variables. The outputs share one, and every other variable has its own."""

    layout: Layout
    clock: Clock
    given: tuple[Encoding, ...]
    """These are in the order of `given_variables`."""
    outputs: Encoding

    @classmethod
    def fitted(cls, layout: Layout, clock: Clock, histories: Histories) -> Self:
        """Measure the training histories."""

        def rows_of(variable: Variable) -> Tensor:
            if variable.name in histories.timed:
                return torch.tensor(histories.timed[variable.name][histories.is_active])
            return _with_labels_spread(variable, torch.tensor(histories.fixed[variable.name]))

        given = []
        for variable in given_variables(layout, clock.dim):
            rows, channels = rows_of(variable), channels_of(layout, [variable], clock.dim)
            most = MOST_INPUT_MODES if rows.shape[1] > FEW and not variable.categories else 0
            given.append(Encoding.fitted(rows, channels, logs_of(variable, rows), most, SMALLEST_INPUT_MODE))

        outputs = layout.description.outputs
        parts = [rows_of(output) for output in outputs]
        is_log = torch.cat([logs_of(output, part) for output, part in zip(outputs, parts, strict=True)])
        rows = torch.cat(parts, dim=1)
        rows = rows[~rows.isnan().all(dim=1)]
        # A few sensors that drop out separately are kept as they are, so that each gap is only its own.
        keeps_entries = rows.shape[1] <= FEW and bool(rows.isnan().any())
        channels, most = channels_of(layout, outputs, clock.dim), 0 if keeps_entries else MOST_OUTPUT_MODES
        return cls(layout, clock, tuple(given), Encoding.fitted(rows, channels, is_log, most, SMALLEST_OUTPUT_MODE))

    @cached_property
    def variables(self) -> dict[str, tuple[Variable, Encoding]]:
        """Each input and parameter with its encoding, in the order of the forcing."""
        variables = given_variables(self.layout, self.clock.dim)
        return {v.name: (v, encoding) for v, encoding in zip(variables, self.given, strict=True)}

    @cached_property
    def output_columns(self) -> dict[str, slice]:
        """The entries that each output takes, once those of one time are set side by side."""
        outputs = self.layout.description.outputs
        ends = np.cumsum([0, *(math.prod(self.shape_of(output)) for output in outputs)]).tolist()
        return {output.name: slice(*ends[number : number + 2]) for number, output in enumerate(outputs)}

    def shape_of(self, variable: Variable) -> tuple[int, ...]:
        """Return the shape of one time of one sample."""
        return tuple(step_shape(variable, self.clock.dim).values())

    @property
    def drives(self) -> int:
        """The number of leading columns of the forcing that vary in time."""
        timed = [encoding.width for variable, encoding in self.variables.values() if self.clock.dim in variable.dims]
        return self.clock.is_uneven + sum(timed)

    @property
    def fixed_inputs(self) -> slice:
        """The columns of the forcing that hold inputs with no time axis."""
        end = self.clock.is_uneven + sum(encoding.width for encoding in self.given)
        fixed = [of.width for v, of in self.variables.values() if v.role == "input" and self.clock.dim not in v.dims]
        return slice(end - sum(fixed), end)

    def encode(self, name: str, values: Tensor) -> Tensor:
        """Encode one input or parameter, whose entries lie along the last axis."""
        variable, encoding = self.variables[name]
        return encoding.encode(_with_labels_spread(variable, values))

    def forcing(self, encoded: Mapping[str, Tensor], pace: Tensor) -> Tensor:
        """Join the encoded inputs and parameters, which broadcast to the leading axes of `pace`."""
        parts = [encoded[name].expand(*pace.shape[:-1], -1) for name in self.variables]
        return torch.cat([*([pace.log()] if self.clock.is_uneven else []), *parts, torch.ones_like(pace)], dim=-1)

    def check(self, histories: Histories, numbers: np.ndarray) -> None:
        """Refuse histories that cannot be encoded. `numbers` are the samples' numbers, for the message."""
        read = {name: of.is_known.numpy() for name, (v, of) in self.variables.items() if not v.categories}
        check_inputs(histories, read, self.clock.dim, numbers)
        self.clock.check(self.clock.steps(histories.times))
        for name in read:
            if (is_log := self.variables[name][1].is_log.numpy()).any():
                check_positive(name, (histories.timed | histories.fixed)[name][..., is_log])

    def joined_outputs(self, histories: Histories) -> Tensor:
        """Return the outputs side by side as (history, step, entry), with NaN for any that the histories lack."""
        joined = np.full((*histories.times.shape, len(self.outputs.centre)), np.nan)
        for name, columns in self.output_columns.items():
            if name in histories.timed:
                joined[..., columns] = histories.timed[name]
        joined[~histories.is_active] = np.nan
        joined[np.isinf(joined)] = np.nan
        return torch.from_numpy(joined)

    def sequences(self, histories: Histories, observed_steps: int | None = None) -> Sequences:
        """Encode histories. With `observed_steps`, the outputs after that many steps are left unknown."""
        is_active = torch.from_numpy(histories.is_active)[..., None]
        pace = torch.from_numpy(self.clock.steps(histories.times) / self.clock.usual)[..., None]
        pace = pace.where(is_active, 1.0) if self.clock.is_uneven else torch.ones_like(pace)
        values = histories.timed | {name: fixed[:, None] for name, fixed in histories.fixed.items()}
        forcing = self.forcing({name: self.encode(name, torch.tensor(values[name])) for name in self.variables}, pace)
        outputs = torch.full((*histories.times.shape, self.outputs.width), torch.nan, dtype=torch.float64)
        if observed_steps != 0:
            observed = self.joined_outputs(histories)[:, :observed_steps]
            outputs[:, :observed_steps] = self.outputs.encode_with_gaps(observed)
        return Sequences(forcing.where(is_active, 0.0), pace * is_active, outputs)


def _with_labels_spread(variable: Variable, values: Tensor) -> Tensor:
    """Give a label one entry for each category, which is 1 for its own."""
    if not variable.categories:
        return values
    return (values == torch.arange(len(variable.categories), dtype=torch.float64)).double()
