"""Choosing which parameters to put on a log scale, among those that span decades."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from multiop.data.operator_data import OperatorData
from multiop.data.schema.layout import columns
from multiop.models import MODELS
from multiop.models.base import ClosedForm
from multiop.models.batch import Samples
from multiop.models.closed_form.reduction import reduced
from multiop.models.layers.pca import is_wide
from multiop.surrogate.scaling import LISTED_ENTRIES, Scaling
from multiop.surrogate.scaling.log_scale import LogScale
from multiop.training.objective import seeded

# A parameter spans decades if its largest value is this many times its smallest positive one. An even spread from 0
# would reach the first ratio, so with zeros among the values the second applies.
WIDE_RATIO = 30
WIDE_RATIO_WITH_ZEROS = 1000
# The cross-validation takes this many samples, or down to a quarter of them if they have too many values.
SAMPLES = 128
MOST_VALUES = 8_000_000
FEWEST_SAMPLES = 5
# A scale replaces the one that spreads the values more evenly only if it lowers the error to this share.
CLEAR_GAIN = 0.9

ParameterEntry = tuple[str, int]
"""A parameter's name, and a place in it."""


def log_entries(scaling: Scaling, data: OperatorData, rows: np.ndarray, groups: np.ndarray | None) -> dict[str, Tensor]:
    """Return, as a mask for each parameter, the entries whose logarithms cross-validate better on these rows."""
    values = _spanning_decades(scaling, data, rows)
    if not values or len(rows) < FEWEST_SAMPLES:
        return {}
    size = sum(of.variable.size for of in scaling.of.values())
    rows = rows[: int(np.clip(MOST_VALUES // size, SAMPLES // 4, SAMPLES))]
    samples = scaling.samples(data, rows, groups)
    if scaling.layout.geometry.has_common_nodes and not is_wide(samples.alpha):
        samples = reduced(samples)
    spans = columns(scaling.layout.description.params)
    logarithms = {entry: _standard_logarithms(column)[: len(rows)] for entry, column in values.items()}

    def error(chosen: set[ParameterEntry]) -> float:
        alpha = samples.alpha.clone()
        for name, place in chosen:
            alpha[:, spans[name].start + place] = logarithms[name, place]
        return _rough_error(scaling, replace(samples, alpha=alpha))

    # Start from the scale that spreads each entry more evenly, and then try the other scale for one entry at a time.
    chosen = {entry for entry, column in values.items() if _skew(_standard_logarithms(column)) < _skew(column)}
    least = error(chosen)
    for entry in values:
        toggled = chosen ^ {entry}
        toggled_error = error(toggled)
        if toggled_error < CLEAR_GAIN * least:
            chosen, least = toggled, toggled_error
    entries = {name: torch.zeros(scaling.of[name].variable.size, dtype=torch.bool) for name, _ in sorted(chosen)}
    for name, place in chosen:
        entries[name][place] = True
    return entries


def _spanning_decades(scaling: Scaling, data: OperatorData, rows: np.ndarray) -> dict[ParameterEntry, Tensor]:
    found = {}
    described = scaling.layout.description
    components = {name for names in described.vectors for name in names}
    for param in described.params:
        of = scaling.of[param.name]
        is_listed = of.by_entry and param.size <= LISTED_ENTRIES and not param.categories
        if not is_listed or param.log or param.name in components:
            continue
        for place, column in enumerate(of.as_tensor(data.dataset[param.name].values[rows]).T):
            needed = WIDE_RATIO if of.lowest[place] > 0 else WIDE_RATIO_WITH_ZEROS
            if of.lowest[place] >= 0 and column.max() > 0 and column.max() >= needed * column[column > 0].min():
                found[param.name, place] = column
    return found


def _standard_logarithms(column: Tensor) -> Tensor:
    logarithms = LogScale(column[column > 0].min() / 10)(column)
    return (logarithms - logarithms.mean()) / logarithms.std(correction=0)


def _skew(column: Tensor) -> float:
    return float(((column - column.mean()) / column.std()).pow(3).mean().abs())


@seeded(0)
def _rough_error(scaling: Scaling, samples: Samples) -> float:
    """Return the cross-validated error of the first closed form that can give one."""
    for kind in MODELS.values():
        if issubclass(kind, ClosedForm) and not kind.unsupported_reason(scaling.layout):
            error = kind.rough_error(scaling.layout, samples)
            if error is not None:
                return error
    return 1.0
