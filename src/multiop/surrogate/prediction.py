"""Running a model in batches, and labelling what it gives."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from multiop.data.contents import Contents, check_fits
from multiop.data.description import SAMPLE
from multiop.data.layout import MOST_DISPLACEMENT, Layout, displacement
from multiop.data.queries import Query
from multiop.errors import MultiopError, warn
from multiop.models.model import Model
from multiop.surrogate.own_points import carried_from_own_points, outside_own_domain
from multiop.surrogate.scaling import Scaling
from multiop.terminal import Report

VALUES_PER_BATCH = 1_000_000
# Each batch builds the interpolation weights again, so those batches are larger.
VALUES_PER_INTERPOLATION = 16_000_000

Arrays = Mapping[str, np.ndarray]


def batch_size(model: Model) -> int:
    return max(1, VALUES_PER_BATCH // model.values_per_sample())


@torch.no_grad()
def predictions(
    model: Model, scaling: Scaling, given: Arrays, query: Query, report: Report
) -> Iterator[tuple[slice, Arrays]]:
    """Each output in physical units at the query's points, for one run of samples after another."""
    layout, count = model.layout, len(next(iter(given.values())))
    is_direct = model.mesh_free and (bool(query.values) or layout.is_ragged)
    answer, step = _at_any_points if is_direct else _from_nodes, batch_size(model)
    if query.values and not is_direct:
        points = sum(math.prod(query.sizes(v).values()) + v.size for v in layout.description.outputs)
        step = max(step, VALUES_PER_INTERPOLATION // points)
    for start in range(0, count, step):
        rows = slice(start, min(start + step, count))
        arrays = {name: values[rows] for name, values in given.items()}
        answers = answer(model, scaling, arrays, query)
        if query.values and layout.description.points_differ and layout.description.domains_differ:
            for output in layout.description.outputs:
                outside = outside_own_domain(query, output, scaling.absent(output.name, arrays).numpy())
                answers[output.name][outside.reshape(answers[output.name].shape)] = np.nan
        yield rows, answers
        report(rows.stop / count, f"{rows.stop:,} of {count:,} samples")


def _at_any_points(model: Model, scaling: Scaling, arrays: Arrays, query: Query) -> Arrays:
    layout, outputs = model.layout, model.layout.description.outputs
    own = None if query.values else scaling.points(arrays)
    points = own or tuple(torch.from_numpy(query.points(output)) for output in outputs)
    scaled = _finite(model(*(side.to(model.dtype) for side in scaling.given(arrays)), points))
    answers = {}
    for output, part in zip(outputs, scaled.split([at.shape[-2] for at in points], dim=1), strict=True):
        values = scaling.of[output.name].decode(part).numpy()
        if own:
            values = np.where(np.isnan(layout.points(output, arrays)).any(axis=-1), np.nan, values)
        shape = layout.shape_with(output, arrays) if own else query.sizes(output).values()
        answers[output.name] = values.reshape(len(values), *shape)
    return answers


def _from_nodes(model: Model, scaling: Scaling, arrays: Arrays, query: Query) -> Arrays:
    layout, outputs = model.layout, model.layout.description.outputs
    meshes = {coord.name: arrays[coord.name] for coord in layout.description.coords if coord.per_sample}
    _check_nodes_correspond(layout, meshes)
    batches = zip(*(side.to(model.dtype).split(batch_size(model)) for side in scaling.given(arrays)), strict=True)
    scaled = _finite(torch.cat([model(*batch) for batch in batches]))
    answers = {}
    for output, part in zip(outputs, scaled.split([output.size for output in outputs], dim=1), strict=True):
        values = scaling.of[output.name].decode(part).masked_fill_(scaling.absent(output.name, arrays), np.nan).numpy()
        values = values.reshape(len(values), *output.shape)
        if meshes and query.values:
            own = (layout.with_mesh({name: mesh[i] for name, mesh in meshes.items()}) for i in range(len(values)))
            each = zip(own, values, strict=True)
            answers[output.name] = np.concatenate([replace(query, layout=m).carry(output, v[None]) for m, v in each])
        elif query.values and layout.description.points_differ:
            absent = scaling.absent(output.name, arrays).numpy()
            answers[output.name] = carried_from_own_points(query, output, values, absent)
        else:
            answers[output.name] = query.carry(output, values)
    return answers


def _check_nodes_correspond(layout: Layout, meshes: Arrays) -> None:
    for name, mesh in meshes.items():
        reference = layout.coordinates.get(name)
        if reference is not None and not (
            mesh.shape[1:] == reference.shape and displacement(mesh, reference) < 3 * MOST_DISPLACEMENT
        ):
            raise MultiopError(
                f"The model predicts node by node on one mesh that deforms, but '{name}' is another mesh, or is in "
                "another order. Keep the training order of the nodes, or train with --model mno."
            )


def labelled(model: Model, scaling: Scaling, given: Arrays, query: Query, report: Report) -> xr.Dataset:
    layout, count = model.layout, len(next(iter(given.values())))
    dtype = np.dtype(np.float64 if model.dtype == torch.float64 else np.float32)
    points = sum(math.prod(query.sizes(output).values()) for output in layout.description.outputs)
    check_fits(f"A prediction of {count:,} samples at {points:,} points", dtype.itemsize * count * points)
    wholes: dict[str, np.ndarray] = {}
    for rows, answers in predictions(model, scaling, given, query, report):
        for name, values in answers.items():
            if name not in wholes:
                wholes[name] = np.empty((count, *values.shape[1:]), dtype)
            wholes[name][rows] = values
    variables = {
        v.name: ((SAMPLE, *query.sizes(v)), wholes[v.name], {"units": v.units} if v.units else {})
        for v in layout.description.outputs
    }
    return xr.Dataset(variables, _coordinates(layout, given, query))


def tagged(prediction: xr.Dataset, contents: Contents) -> xr.Dataset:
    for name in contents.tags:
        sizes = zip(contents[name].dims or (), contents[name].shape, strict=True)
        # A parameter on the output's own axis keeps its points when `at` moves the output's.
        dims = [dim if prediction.sizes.get(dim, n) == n else f"{name}_{dim}" for dim, n in sizes]
        prediction.coords[name] = dims, contents.load(name)
    return prediction


def _finite(scaled: Tensor) -> Tensor:
    if not scaled.isfinite().all():
        warn("Some predictions overflowed, and are not numbers. Their inputs lie far outside the training range.")
    return scaled


def _coordinates(layout: Layout, given: Arrays, query: Query) -> dict[str, tuple]:
    described = layout.description
    coords: dict[str, tuple] = {}
    for output in described.outputs:
        for dim in layout.plain_dims(output):
            if dim in query.values:
                coords[dim] = (query.new_dims[dim], query.values[dim])
            elif dim in described.labels:
                coords[dim] = (dim, list(described.labels[dim]))
            elif not layout.is_channel(dim):
                coords[dim] = (dim, layout.coordinates[dim])
        for coord in layout.mesh_of(output):
            components = coord.dims[len(layout.point_dims(coord)) :]
            if coord.name in query.values:
                values = query.values[coord.name]
                coords[coord.name] = (
                    (query.new_dims[coord.name], *components),
                    values if components else values[:, 0],
                )
            elif coord.per_sample:
                coords[coord.name] = ((SAMPLE, *coord.dims), given[coord.name])
            else:
                coords[coord.name] = (coord.dims, layout.coordinates[coord.name])
    return coords
