"""Predictions as a Dataset, with their names, units and coordinates."""

import math
from collections.abc import Mapping

import numpy as np
import torch
import xarray as xr

from multiop.data.align.query import Query
from multiop.data.arrays.unit_conversion import DATED
from multiop.data.build.long_table import POINT
from multiop.data.contents import Contents, check_fits
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.layout import Layout
from multiop.surrogate.inference.predictor import Arrays, Predictor


def values_per_sample(predictor: Predictor, query: Query) -> int:
    """Count the values in one sample's prediction, with those of its intervals."""
    return len(predictor.suffixes) * sum(math.prod(query.sizes(v).values()) for v in query.layout.description.outputs)


def predict_dataset(predictor: Predictor, given: Arrays, query: Query) -> xr.Dataset:
    """Predict at the query's points, in float32 unless the model or an output needs float64."""
    layout = predictor.layout
    count = len(next(iter(given.values())))
    dtype = np.dtype(np.float64 if predictor.physical.dtype == torch.float64 else np.float32)
    points = values_per_sample(predictor, query)
    check_fits(f"A prediction at {points:,} points", dtype.itemsize * count * points)
    wholes: dict[str, np.ndarray] = {}
    for rows, answers in predictor.batches(given, query):
        for name, values in answers.items():
            if name not in wholes:
                wholes[name] = np.empty((count, *values.shape[1:]), dtype)
            wholes[name][rows] = values
    variables = {
        v.name + suffix: ((SAMPLE, *query.sizes(v)), wholes[v.name + suffix], {"units": v.units} if v.units else {})
        for v in layout.description.outputs
        for suffix in predictor.suffixes
    }
    return xr.Dataset(variables, _coordinates(layout, given, query))


def tags_of(contents: Contents) -> dict[str, xr.Variable]:
    """Load the variables that only identify samples, such as the values of a sweep, for results to repeat."""
    return {name: xr.Variable(contents[name].dims or (), contents.load(name)) for name in contents.tags}


def tagged(result: xr.Dataset, tags: Mapping[str, xr.Variable], rows: slice = slice(None)) -> xr.Dataset:
    """Add these rows of the tags to `result` as coordinates, and return it."""
    for name, whole in tags.items():
        tag = whole.isel({SAMPLE: rows}, missing_dims="ignore")
        # A parameter on the output's own axis keeps its points when `at` moves the output's.
        dims = [dim if result.sizes.get(dim, n) == n else f"{name}_{dim}" for dim, n in tag.sizes.items()]
        result.coords[name] = dims, tag.values
    return result


def _coordinates(layout: Layout, given: Arrays, query: Query) -> dict[str, tuple]:
    description = layout.description
    coords: dict[str, tuple] = {}
    for output in description.outputs:
        for dim in layout.plain_dims(output):
            if dim in query.values:
                coords[dim] = (query.new_dims[dim], query.values[dim])
            elif dim in description.labels:
                coords[dim] = (dim, list(description.labels[dim]))
            elif not layout.is_channel(dim):
                coords[dim] = (dim, layout.coordinates[dim])
        for coord in layout.mesh_of(output):
            components = coord.dims[len(layout.point_dims(coord)) :]
            if coord.name in query.values:
                values = query.values[coord.name]
                dims = (query.new_dims[coord.name], *components)
                coords[coord.name] = (dims, values if components else values[:, 0])
            elif coord.per_sample:
                coords[coord.name] = ((SAMPLE, *coord.dims), given[coord.name])
            else:
                coords[coord.name] = (coord.dims, layout.coordinates[coord.name])
    units = description.grid_units | {coord.name: coord.units for coord in description.coords if coord.units}
    # A run's rows lie along `point`, so their coordinate is also given under its column's name.
    if POINT in coords and (column := description.gridded.get(POINT)):
        coords.setdefault(column, coords[POINT])
        if POINT in units:
            units[column] = units[POINT]
    # Times stay plain numbers, because the dates of the training runs are not those of new ones.
    attributes = {name: {"units": text} for name, text in units.items() if not DATED.fullmatch(text)}
    return {name: (*coord, attributes.get(name, {})) for name, coord in coords.items()}
