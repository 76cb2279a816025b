"""Quantities of a surrogate's outputs for any table of inputs and parameters, with their bounds."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from multiop.analysis.questions.fields.from_layout import scope_of
from multiop.analysis.questions.fields.terms import Read, Term, merged_needs
from multiop.analysis.questions.scenarios import ErrorScenarios
from multiop.analysis.questions.selected_outputs import SelectedOutputs
from multiop.analysis.questions.syntax import (
    Condition,
    Quantities,
    Quantity,
    as_quantities,
    parse_condition,
    parse_quantity,
)
from multiop.data.align.resample import match
from multiop.data.contents import from_memory
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError, listing
from multiop.models.batch import Inputs, Params
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.inference.predictor import Arrays
from multiop.surrogate.surrogate import Surrogate, fitted_model

__all__ = ["Condition", "Quantity", "QuantityModel", "parse_condition", "parse_quantity", "quantity_values"]

Values = dict[str, np.ndarray]


class Correction(Protocol):
    """What runs of the solver have shown of a surrogate's error, as functions of the scaled parameters."""

    def shifts(self, alpha: Params) -> Params:
        """Return what to add to the parameters."""

    def offsets(self, name: str, alpha: Params) -> np.ndarray:
        """Return what to add to a quantity."""

    def remaining(self, alpha: Params) -> Tensor:
        """Return the share of the error that is still unknown."""


def terms_of(layout: Layout, quantities: Sequence[Quantity]) -> dict[str, Term]:
    """Settle the meaning of quantities for a layout. Each may use those before it."""
    scope = scope_of(layout)
    return {quantity.name: scope.define(quantity) for quantity in quantities}


def check_are_numbers(terms: Mapping[str, Term]) -> None:
    """Refuse a quantity that is still a field."""
    for name, term in terms.items():
        if not term.is_number:
            left = listing(axis.name for axis in term.axes if len(axis) > 1)
            raise MultiopError(
                f"'{name}' must be one number for each design, but still varies along {left}. Take its max, min, mean "
                "or integral, or select one place, as in [x=0.5] or [0]."
            )


@np.errstate(all="ignore")
def compute(terms: Mapping[str, Term], read: Read, count: int) -> Values:
    """Return each term's values for so many samples: (sample,) for a number, and (sample, *axes) for a field."""
    values = {}
    for name, term in terms.items():
        whole = np.broadcast_to(term.compute(read), (count, *map(len, term.axes)))
        values[name] = np.array(whole.reshape(count) if term.is_number else whole)
    return values


def joined(parts: Sequence[Values], axis: int = 0) -> Values:
    """Concatenate the values of several batches."""
    return {name: np.concatenate([part[name] for part in parts], axis=axis) for name in parts[0]}


def rows_of(given: Arrays, rows: slice | np.ndarray) -> Values:
    """Select some samples."""
    return {name: values[rows] for name, values in given.items()}


def count_of(given: Arrays) -> int:
    """Count the samples."""
    return len(next(iter(given.values())))


class QuantityModel:
    """Predicts some quantities in batches, so that no field is held for more than one batch.

    Its methods take every input and parameter by name, as (sample, *shape) in physical units.
    """

    def __init__(
        self, fitted: FittedModel, terms: Mapping[str, Term], device: str = "cpu", correction: Correction | None = None
    ) -> None:
        self.fitted, self.terms, self.correction = fitted, terms, correction
        self.outputs = outputs = SelectedOutputs(fitted, merged_needs(list(terms.values())), device)
        self.scenarios = cache(lambda level: ErrorScenarios(fitted, outputs, level))

    def _batches(self, given: Arrays) -> Iterator[tuple[Values, Inputs, Params]]:
        for start in range(0, count_of(given), self.outputs.step):
            some = rows_of(given, slice(start, start + self.outputs.step))
            yield some, *self.fitted.scaling.given(some)

    def _shifted(self, alpha: Params) -> Params:
        return alpha if self.correction is None else alpha + self.correction.shifts(alpha)

    def _with_offsets(self, values: Values, alpha: Params) -> Values:
        if self.correction is None:
            return values
        return {name: found + self.correction.offsets(name, alpha) for name, found in values.items()}

    def values(self, given: Arrays) -> Values:
        """Return the predicted quantities, samples first."""
        parts = []
        for some, u, alpha in self._batches(given):
            read = self.outputs.reader(self.outputs.scaled(u, self._shifted(alpha)), some)
            parts.append(self._with_offsets(compute(self.terms, read, len(alpha)), alpha))
        return joined(parts)

    def in_scenarios(self, given: Arrays, level: float) -> Values:
        """Return the quantities as they would be with each of the surrogate's plausible errors, scenarios first."""
        scenarios = self.scenarios(level)
        if not len(self.outputs.columns):
            return {name: np.stack([values] * scenarios.count) for name, values in self.values(given).items()}
        parts = []
        for some, u, alpha in self._batches(given):
            count = len(alpha)
            strengths = torch.ones(count).double() if self.correction is None else self.correction.remaining(alpha)
            groups = []
            for scaled in scenarios.groups(u, self._shifted(alpha), strengths):
                repeated = rows_of(some, np.arange(len(scaled)) % count)
                found = compute(self.terms, self.outputs.reader(scaled, repeated), len(scaled))
                groups.append({name: values.reshape(-1, count, *values.shape[1:]) for name, values in found.items()})
            parts.append(self._with_offsets(joined(groups), alpha))
        return joined(parts, axis=1)

    def bounds(self, given: Arrays, level: float) -> tuple[Values, Values]:
        """Return the ends of the interval that holds each true quantity with the probability `level`."""
        lowers, uppers = [], []
        for start in range(0, count_of(given), self.outputs.step):
            some = rows_of(given, slice(start, start + self.outputs.step))
            values = self.values(some)
            scenarios, found = self.scenarios(level), self.in_scenarios(some, level)
            ends = {name: scenarios.bounds(found[name], values[name]) for name in values}
            lowers.append({name: lower for name, (lower, _) in ends.items()})
            uppers.append({name: upper for name, (_, upper) in ends.items()})
        return joined(lowers), joined(uppers)


def quantity_values(surrogate: Surrogate, quantities: Quantities, table: Mapping[str, Any]) -> Values:
    """Evaluate quantities for a table with a column for each input and parameter, without warning of its range."""
    fitted = fitted_model(surrogate)
    given = match(fitted.layout, from_memory(table), with_outputs=False).given
    return QuantityModel(fitted, terms_of(fitted.layout, as_quantities(quantities))).values(given)
