"""Answering at other points where each operator of a label had its own in training."""

from dataclasses import replace

import numpy as np

from multiop.data.align.query import Query
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout


def carried_from_own_points(query: Query, output: Variable, values: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """`Query.carry`, from only those points that each sample's operator has."""
    interpolated = np.empty((len(values), *query.sizes(output).values()))
    masks, numbers = np.unique(absent, axis=0, return_inverse=True)
    for number, mask in enumerate(masks):
        known, rows = ~mask.reshape(output.shape), np.flatnonzero(numbers.ravel() == number)
        kept = {
            dim: np.unique(indices) if dim in query.replaced(output) else np.arange(n)
            for dim, n, indices in zip(output.dims, output.shape, np.nonzero(known), strict=True)
        }
        own_layout = _restricted(query.layout, kept)
        own_output = next(v for v in own_layout.description.outputs if v.name == output.name)
        interpolated[rows] = replace(query, layout=own_layout).interpolate(
            own_output, values[np.ix_(rows, *kept.values())]
        )
    return interpolated


def _restricted(layout: Layout, kept: dict[str, np.ndarray]) -> Layout:
    coordinates = {name: points[kept.get(name, slice(None))] for name, points in layout.coordinates.items()}
    variables = []
    for variable in layout.description.variables:
        indices = [kept.get(dim, np.arange(n)) for dim, n in zip(variable.dims, variable.shape, strict=True)]
        variables.append(variable.model_copy(update={"shape": tuple(map(len, indices))}))
        if variable.role == "coord" and variable.name in coordinates:
            coordinates[variable.name] = layout.coordinates[variable.name][np.ix_(*indices)]
    return Layout(layout.description.model_copy(update={"variables": variables}), coordinates)


def outside_own_domain(query: Query, output: Variable, absent: np.ndarray) -> np.ndarray:
    """(sample, point): beyond the box of its operator's points, by more than their mean spacing."""
    trained, points = query.layout.points(output), query.points(output)
    is_bounded = np.array([period is None for period in query.layout.periods(output)], dtype=bool)
    masks, numbers = np.unique(absent, axis=0, return_inverse=True)
    outside = []
    for mask in masks:
        own = trained[~mask]
        margin = 1.001 * np.ptp(own, axis=0) / [max(1, len(np.unique(column)) - 1) for column in own.T]
        beyond = (points < own.min(axis=0) - margin) | (points > own.max(axis=0) + margin)
        outside.append((beyond & is_bounded).any(axis=1))
    return np.array(outside)[numbers.ravel()]
