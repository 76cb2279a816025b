"""A surrogate's parameters as the columns of a table of designs: one for each number, vector entry and label."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from multiop.analysis.questions.distributions import Variation
from multiop.data.schema.checks import reads_as_number
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import columns
from multiop.errors import MultiopError, argument, listing, unknown, warn
from multiop.surrogate.design import MOST_COLUMNS
from multiop.surrogate.fitted import FittedModel

Table = dict[str, np.ndarray]


@dataclass(frozen=True)
class Column:
    """One parameter or entry, with how it varied in training, or else with its one value there."""

    name: str
    variable: Variable
    variation: Variation | None
    constant: float | str


class DesignColumns:
    """Converts between tables of designs, what a surrogate is given, and points among which distances make sense."""

    def __init__(self, fitted: FittedModel) -> None:
        description = fitted.layout.description
        functions = [variable.name for variable in description.inputs]
        functions += [p.name for p in description.params if fitted.layout.is_function(p) or p.size > MOST_COLUMNS]
        functions += [coord.name for coord in description.coords if coord.per_sample]
        if functions:
            raise MultiopError(
                f"Designs hold numbers and labels, but this surrogate also takes the function or mesh "
                f"{listing(functions)}. Train one on the parameters alone, or leave the model out for an even spread."
            )
        self.fitted = fitted
        self.columns = {column.name: column for param in description.params for column in self._columns_of(param)}

    def _columns_of(self, param: Variable) -> list[Column]:
        if labels := param.categories:
            variation = Variation(param.name, "labels", labels=labels) if len(labels) > 1 else None
            return [Column(param.name, param, variation, labels[0])]
        scaling = self.fitted.scaling.of[param.name]
        found = []
        ranges = zip(scaling.lowest.tolist(), scaling.highest.tolist(), scaling.is_logarithmic(), strict=True)
        for entry, (low, high, is_log) in enumerate(ranges):
            name = f"{param.name}_{entry}" if param.size > 1 else param.name
            variation = Variation(name, "log" if is_log and low > 0 else "uniform", (low, high))
            found.append(Column(name, param, variation if low < high else None, low))
        return found

    def _name_meant(self, name: str) -> str:
        """`alpha[0]` and `alpha_0` are one entry."""
        return name if name in self.columns else re.sub(r"\[(\d+)\]$", r"_\1", name)

    def settled(self, vary: Sequence[Variation], fixed: Mapping[str, Any]) -> tuple[list[Variation], dict[str, Any]]:
        """Return how each column varies, and the values of the others. By default a column does as in training."""
        stated = {self._name_meant(one.name): replace(one, name=self._name_meant(one.name)) for one in vary}
        constants = {self._name_meant(name): value for name, value in fixed.items()}
        for name, variation in stated.items():
            if name not in self.columns:
                raise unknown("parameter", name, self.columns, " in the model")
            if self.columns[name].variable.categories and not variation.labels:
                raise MultiopError(f"'{name}' is a label, and has no range. List some of its labels with commas.")
            self._check_values(name, variation.labels)
        if others := [name for name in constants if name not in self.columns]:
            warn(
                f"The model has no parameter {listing(others)}, but only {listing(self.columns)}. Its value is copied."
            )
        variations = []
        for name, column in self.columns.items():
            if name in constants:
                self._check_values(name, [str(constants[name])])
            elif chosen := stated.get(name, column.variation):
                variations.append(chosen)
            else:
                constants[name] = column.constant
        if not variations:
            raise MultiopError(f"Every parameter is fixed, so there is one design. Free one, with {argument('vary')}.")
        return variations, constants

    def _check_values(self, name: str, values: Sequence[str]) -> None:
        labels = self.columns[name].variable.categories
        for value in values:
            if labels and value not in labels:
                raise unknown("label", value, labels, f" among the training values of '{name}'")
            if not labels and not (reads_as_number(value) and np.isfinite(float(value))):
                raise MultiopError(f"'{name}' is a number, and cannot be '{value}'.")

    def given(self, table: Table) -> Table:
        """Return the parameters as a surrogate takes them, samples first."""
        given = {}
        for param in self.fitted.layout.description.params:
            entries = np.column_stack([table[c.name] for c in self.columns.values() if c.variable is param])
            given[param.name] = entries.astype(str if param.categories else float).reshape(-1, *param.shape)
        return given

    def table(self, given: Mapping[str, np.ndarray]) -> Table:
        """Undo `given`."""
        params = self.fitted.layout.description.params
        entries = (entry for param in params for entry in given[param.name].reshape(-1, param.size).T)
        return dict(zip(self.columns, entries, strict=True))

    def stored_runs(self) -> Table | None:
        """Return the designs that the surrogate learned from, if it keeps them."""
        if self.fitted.design is None:
            return None
        params = self.fitted.layout.description.params
        given = {}
        for param, places in zip(params, columns(params).values(), strict=True):
            scaled = self.fitted.design[:, places]
            if param.categories:
                given[param.name] = np.array(param.categories)[scaled.argmax(dim=1).numpy()]
            else:
                given[param.name] = self.fitted.scaling.of[param.name].decode(scaled).numpy()
        return self.table(given)

    def points(self, *tables: Table) -> list[np.ndarray]:
        """Return each table's designs on the model's own scales, with every column spanning 0 to 1 over them all."""
        scaled = [self.fitted.scaling.given(self.given(table))[1].numpy() for table in tables]
        # A column that was constant in training has no scale, and so its values stand in.
        constant = [
            name for name, column in self.columns.items() if not (column.variation or column.variable.categories)
        ]
        scaled = [
            np.column_stack([s, *(t[n].astype(float) for n in constant)]) for s, t in zip(scaled, tables, strict=True)
        ]
        every = np.concatenate(scaled)
        lowest, spans = every.min(axis=0), np.ptp(every, axis=0)
        varies = spans > 1e-6 * np.abs(every).max(axis=0)
        return [(part - lowest)[:, varies] / spans[varies] for part in scaled]
