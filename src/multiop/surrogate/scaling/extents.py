"""The range of every entry of every variable, measured one block of samples at a time."""

from collections.abc import Iterable

import numpy as np

from multiop.data.geometry.per_operator import known_by_label, label_of
from multiop.data.operator_data import OperatorData
from multiop.surrogate.scaling.variable import VariableScaling

Extents = dict[str, np.ndarray]
"""The statistics of the Nth variable are under `N.lowest`, `N.highest`, `N.least_positive` and `N.known`."""


def extents_of(data: OperatorData, scalings: Iterable[VariableScaling]) -> Extents:
    """Measure the extents of one block of samples, leaving out missing values."""
    found = {}
    for number, scaling in enumerate(scalings):
        variable = scaling.variable
        if variable.categories:
            continue
        values = scaling.with_gaps(data.dataset[variable.name].values)
        axis = 0 if scaling.entries > 1 else None
        found[f"{number}.lowest"] = np.fmin.reduce(values, axis, keepdims=True).ravel()
        found[f"{number}.highest"] = np.fmax.reduce(values, axis, keepdims=True).ravel()
        if variable.log or scaling.by_entry:
            positive = np.where(values > 0, values, np.inf)
            found[f"{number}.least_positive"] = positive.min(axis, keepdims=True).ravel()
        label = label_of(scaling.layout.description)
        if scaling.known is not None and label:
            labels = data.dataset[label.name].values
            found[f"{number}.known"] = known_by_label(values, labels, label.categories or ())
    return found


def united(first: Extents, second: Extents) -> Extents:
    """Return the extents of two sets of samples together."""
    both = dict(first)
    for key, values in second.items():
        outermost = np.fmin if key.endswith(("lowest", "least_positive")) else np.fmax
        both[key] = outermost(first.get(key, values), values)
    return both
