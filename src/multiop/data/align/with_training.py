"""Bringing new data to the units of the training data, and its points to the same order."""

import numpy as np

from multiop.data.arrays.points import PointSet
from multiop.data.arrays.unit_conversion import Target
from multiop.data.contents import Contents
from multiop.data.operator_data import OperatorData, layout_of, wrap_checked
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError, listing

TRAINING = "the training data"


def targets_of(trained: Layout) -> dict[str, Target]:
    """Return the training units for each name under which new data may hold a variable or a coordinate."""
    description = trained.description
    targets = {v.name: Target(v.name, v.units, TRAINING, is_strict=False) for v in description.variables if v.units}
    for dim, units in description.grid_units.items():
        for name in (dim, description.gridded[dim]):
            targets[name] = Target(name, units, TRAINING, trained.coordinates[dim], is_strict=False)
    return targets


def in_trained_units(trained: Layout, contents: Contents) -> Contents:
    """Convert the variables that declare other units than in training, and warn of each."""
    converted = {}
    for name, target in targets_of(trained).items():
        if name in contents.arrays:
            converted[name] = target.convert(contents[name], contents.origin)
            target.report()
    return contents.adding(converted)


def in_training_order(data: OperatorData, trained: Layout) -> tuple[OperatorData, dict[str, np.ndarray]]:
    """Sort the axes and meshes that have the training points into the training order.

    Return the data, and the coordinates that were reordered, in the order that they had.
    """
    found = layout_of(data)
    dataset = data.dataset
    reordered: dict[str, np.ndarray] = {}
    for dim, labels in found.description.labels.items():
        expected = trained.description.labels.get(dim, ())
        if sorted(labels) != sorted(expected):
            raise MultiopError(f"'{dim}' has the labels {listing(labels)}, but the model knows {listing(expected)}.")
        if labels != expected:
            dataset = dataset.sel({dim: list(expected)})
    for dim, names in _listed_axes(trained, found).items():
        known, points = (np.column_stack([layout.coordinates[name] for name in names]) for layout in (trained, found))
        period = trained.axis(dim).period if names == [dim] else None
        places = PointSet(known, period).places_of(points) if points.shape == known.shape else None
        if places is None:
            continue
        if (places != np.arange(len(places))).any():
            dataset = dataset.isel({dim: np.argsort(places)})
            reordered |= {name: found.coordinates[name] for name in names}
        dataset = dataset.assign({name: (dataset[name].dims, trained.coordinates[name]) for name in names})
    return wrap_checked(dataset, found.description), reordered


def _listed_axes(trained: Layout, found: Layout) -> dict[str, list[str]]:
    """Return the dimensions whose points both layouts have, each with the coordinates that list them."""
    meshes: dict[str, list[Variable]] = {}
    for coord in trained.description.coords:
        for dim in trained.point_dims(coord):
            meshes.setdefault(dim, []).append(coord)
    axes = {dim: [dim] for dim in trained.description.gridded if dim in found.description.gridded and dim not in meshes}
    shared = {coord.name for coord in found.description.coords if not coord.per_sample}
    for dim, coords in meshes.items():
        if all(coord.name in shared and trained.point_dims(coord) == (dim,) for coord in coords):
            axes[dim] = [coord.name for coord in coords]
    return axes
