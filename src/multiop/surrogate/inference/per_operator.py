"""Predicting at other points when each operator of a label was trained on different points."""

from dataclasses import replace

import numpy as np

from multiop.data.align.query import Query
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout


def interpolate_from_operator_points(
    query: Query, output: Variable, values: np.ndarray, absent: np.ndarray
) -> np.ndarray:
    """Interpolate as `Query.interpolate` does, but from only those points that each sample's operator has."""
    interpolated = np.empty((len(values), *query.sizes(output).values()))
    masks, numbers = np.unique(absent, axis=0, return_inverse=True)
    for number, mask in enumerate(masks):
        known = ~mask.reshape(output.shape)
        rows = np.flatnonzero(numbers.ravel() == number)
        kept = {
            dim: np.unique(indices) if dim in query.replaced_dims(output) else np.arange(n)
            for dim, n, indices in zip(output.dims, output.shape, np.nonzero(known), strict=True)
        }
        layout = _restrict_layout(query.layout, kept)
        kept_output = next(v for v in layout.description.outputs if v.name == output.name)
        kept_values = values[np.ix_(rows, *kept.values())]
        interpolated[rows] = replace(query, layout=layout).interpolate(kept_output, kept_values)
    return interpolated


def _restrict_layout(layout: Layout, kept: dict[str, np.ndarray]) -> Layout:
    coordinates = {name: points[kept.get(name, slice(None))] for name, points in layout.coordinates.items()}
    variables = []
    for variable in layout.description.variables:
        indices = [kept.get(dim, np.arange(n)) for dim, n in zip(variable.dims, variable.shape, strict=True)]
        variables.append(variable.model_copy(update={"shape": tuple(map(len, indices))}))
        if variable.role == "coord" and variable.name in coordinates:
            coordinates[variable.name] = layout.coordinates[variable.name][np.ix_(*indices)]
    return Layout(layout.description.model_copy(update={"variables": variables}), coordinates)


def outside_operator_domain(query: Query, output: Variable, absent: np.ndarray) -> np.ndarray:
    """Return, as (sample, point), what lies beyond the box of the operator's points by more than their spacing."""
    trained, points = query.layout.points(output), query.points(output)
    is_bounded = np.array([period is None for period in query.layout.periods(output)], dtype=bool)
    masks, numbers = np.unique(absent, axis=0, return_inverse=True)
    outside = []
    for mask in masks:
        known = trained[~mask]
        margin = 1.001 * np.ptp(known, axis=0) / [max(1, len(np.unique(column)) - 1) for column in known.T]
        beyond = (points < known.min(axis=0) - margin) | (points > known.max(axis=0) + margin)
        outside.append((beyond & is_bounded).any(axis=1))
    return np.array(outside)[numbers.ravel()]
