"""Advancing a causal surrogate by one input at a time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiop.data.align.histories import label_numbers
from multiop.errors import MultiopError, listing, unknown, warn
from multiop.surrogate.causal.fitted import CausalModel, Dynamics
from multiop.surrogate.causal.ranges import INPUT_MARGIN, OUTPUT_MARGIN, bounds


def advance(dynamics: Dynamics, state: Tensor, encoded: Mapping[str, Tensor], pace: Tensor) -> tuple[Tensor, Tensor]:
    """Take one step, and return the outputs side by side with the next state.

    The state has one more entry than the model's, which says whether it has started. So zeros start a history as those
    of training started.
    """
    model = dynamics.model
    forcing = dynamics.encoder.forcing(encoded, pace)
    has_started = state[:, -1:] > 0.5
    before = state[:, :-1].where(has_started, forcing @ model.start.T)
    after = model.step(before, forcing, pace)
    if not model.starts_before:
        after = after.where(has_started, before)
    return dynamics.encoder.outputs.decode(after[:, : model.rank]), torch.cat([after, torch.ones_like(pace)], dim=1)


class Stepper:
    """A running copy of a system, which `Surrogate.stepper` returns.

        stepper = surrogate.stepper({"h": 500.0, "k": 15.0})
        outputs = stepper.step({"current": 80.0, "coolant": 295.0})

    A value may have a first axis of samples, to run several copies at once, and the outputs then have it too. Gradients
    flow to every tensor that was given, through all the steps since.

    Attributes:
        state: All that the stepper remembers, as a (sample, entry) tensor. Keep it and assign it again to try several
            futures from one present. Assign `state.detach()` to stop gradients.
    """

    def __init__(self, fitted: CausalModel, params: Mapping[str, Any], state: Tensor | None = None) -> None:
        self._dynamics = fitted.dynamics
        encoder = fitted.encoder
        variables = {name: variable for name, (variable, _) in encoder.variables.items()}
        self._inputs = [name for name, variable in variables.items() if encoder.clock.dim in variable.dims]
        self._shapes = {v.name: encoder.shape_of(v) for v in (*variables.values(), *fitted.layout.description.outputs)}
        self._first = torch.zeros(1, fitted.dynamics.model.size + 1, dtype=torch.float64) if state is None else state
        self._has_samples = len(self._first) > 1
        self._params = self._tensors(params, [name for name in variables if name not in self._inputs], "parameter")
        self._bounds = bounds(encoder.outputs, OUTPUT_MARGIN)
        self._given_bounds = {
            name: bounds(encoding, INPUT_MARGIN)
            for name, (v, encoding) in encoder.variables.items()
            if not v.categories
        }
        self.reset()

    def reset(self) -> None:
        """Go back to the state before the first step."""
        self.state = self._first
        self._has_warned, self._steps = False, 0
        encoder = self._dynamics.encoder
        # Encoding again gives each run its own graph, and sees what an optimiser has done to the parameters.
        self._encoded = {name: encoder.encode(name, values.double()) for name, values in self._params.items()}

    def step(self, inputs: Mapping[str, Any] | None = None, *, dt: Any = None) -> dict[str, Tensor]:
        """Advance by one step, and return the outputs at its end as float64 tensors in physical units.

        Args:
            inputs: The value over this step of each input that varies in time.
            dt: The length of the step, for a model that was trained on several. By default it is the usual one.
        """
        encoder = self._dynamics.encoder
        given = self._tensors(inputs or {}, self._inputs, "input")
        encoded = self._encoded | {name: encoder.encode(name, values.double()) for name, values in given.items()}
        pace = self._pace(dt)
        if not isinstance(self.state, Tensor):
            self.state = _as_tensor("state", self.state)
        counts = {len(values) for values in (self.state, pace, *encoded.values())}
        if len(counts - {1}) > 1:
            raise MultiopError(f"The values are for {listing(sorted(counts))} samples. Give each one, or as many.")
        count = max(counts)
        outputs, state = advance(self._dynamics, self.state.expand(count, -1), encoded, pace.expand(count, 1))
        if not state.isfinite().all():
            raise MultiopError(
                "The state is no longer finite: an input or a parameter is missing, infinite or off its log scale, or "
                "the rollout has blown up. The step was not taken."
            )
        self.state = state
        self._steps += 1
        self._check_range(outputs, given | self._params if self._steps == 1 else given, pace)
        leading = (count,) if self._has_samples or count > 1 else ()
        return {
            name: outputs[:, at].reshape(leading + self._shapes[name]) for name, at in encoder.output_columns.items()
        }

    __call__ = step

    def _pace(self, dt: Any) -> Tensor:
        clock = self._dynamics.encoder.clock
        if dt is None:
            return torch.ones(1, 1, dtype=torch.float64)
        steps = _as_tensor("dt", dt).double().reshape(-1, 1)
        if not (steps > 0).all():
            raise MultiopError(f"dt must be above 0, but is {dt!r}.")
        clock.check(steps.detach().numpy())
        return steps / clock.usual

    def _tensors(self, given: Mapping[str, Any], names: list[str], kind: str) -> dict[str, Tensor]:
        """Return each of these values as (sample or 1, entry)."""
        if not isinstance(given, Mapping):
            raise MultiopError(f"Give the {kind}s {listing(names)} in a dict by name, not as {type(given).__name__}.")
        for name in given:
            if name not in names:
                raise unknown(kind, str(name), names, " for the stepper")
        tensors = {}
        for name in names:
            if name not in given:
                raise MultiopError(f"The stepper needs the {kind} '{name}', but got only {listing(given)}.")
            variable, shape = self._dynamics.encoder.variables[name][0], self._shapes[name]
            value = label_numbers(variable, np.asarray(given[name])) if variable.categories else given[name]
            tensor = _as_tensor(name, value)
            is_one = tensor.shape == shape or tensor.numel() == math.prod(shape) == 1 > tensor.ndim
            if not is_one and (tensor.ndim == 0 or tensor.shape[1:] != shape or not len(tensor)):
                raise MultiopError(
                    f"'{name}' has the shape {tuple(tensor.shape)}, but one step of it has {shape}, after an optional "
                    "axis of samples."
                )
            self._has_samples |= not is_one
            tensors[name] = tensor.reshape(-1, math.prod(shape))
        return tensors

    def _check_range(self, outputs: Tensor, given: Mapping[str, Tensor], pace: Tensor) -> None:
        """Warn once in a run, of the first values that lie outside the training range."""
        if self._has_warned:
            return
        encoder, ends = self._dynamics.encoder, self._given_bounds
        names = [name for name in ends if name in given and _are_outside(given[name], *ends[name]).any()]
        if encoder.clock.is_uneven:
            shortest, longest = (
                encoder.clock.shortest * (1 - OUTPUT_MARGIN),
                encoder.clock.longest * (1 + OUTPUT_MARGIN),
            )
            names += ["dt"] * bool(_are_outside(pace * encoder.clock.usual, shortest, longest).any())
        if names:
            subject = listing(names)
        elif (are_outside := _are_outside(outputs, *self._bounds)).any():
            subject = "The state " + listing(n for n, at in encoder.output_columns.items() if are_outside[:, at].any())
        else:
            return
        self._has_warned = True
        warn(f"{subject} has left its training range at step {self._steps:,}. Do not trust the steps from here on.")


def _are_outside(values: Tensor, lowest: Tensor | float, highest: Tensor | float) -> Tensor:
    return (values < lowest) | (values > highest)


def _as_tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    try:
        return torch.from_numpy(np.array(value, dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise MultiopError(f"'{name}' must hold numbers, but is {str(value)[:40]!r}.") from error
