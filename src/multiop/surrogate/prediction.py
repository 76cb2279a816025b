"""Running a model in batches, and labelling what it gives."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
import xarray as xr

from multiop.data.contents import check_fits
from multiop.data.description import SAMPLE
from multiop.data.layout import Layout
from multiop.data.queries import Query
from multiop.models.model import Model
from multiop.surrogate.scaling import Scaling
from multiop.terminal import Report

VALUES_PER_BATCH = 1_000_000
# Each batch builds the interpolation weights again, so those batches are larger.
VALUES_PER_INTERPOLATION = 16_000_000


def batch_size(model: Model) -> int:
    return max(1, VALUES_PER_BATCH // model.values_per_sample())


@torch.no_grad()
def predictions(
    model: Model, scaling: Scaling, given: Mapping[str, np.ndarray], query: Query, report: Report
) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
    """Each output in physical units at the query's points, for one run of samples after another."""
    layout = model.layout
    outputs, count = layout.description.outputs, len(next(iter(given.values())))
    device = next(iter(model.state_dict().values())).device
    shapes = {output.name: tuple(query.sizes(output).values()) for output in outputs}
    answers_directly = model.mesh_free and (bool(query.values) or layout.is_ragged)
    has_own_points = layout.is_ragged and any(c.name in given for c in layout.description.coords)
    fixed = None
    if answers_directly and not has_own_points:
        fixed = tuple(torch.from_numpy(query.points(output)) for output in outputs)
    per_sample = sum(int(np.prod(shape)) for shape in shapes.values()) + sum(
        output.size for output in outputs
    )
    step = batch_size(model)
    if query.values and not answers_directly:
        step = max(step, VALUES_PER_INTERPOLATION // per_sample)

    for start in range(0, count, step):
        rows = slice(start, min(start + step, count))
        arrays = {name: values[rows] for name, values in given.items()}
        u, alpha = (side.to(device, model.dtype) for side in scaling.given(arrays))
        points = scaling.points(arrays) if has_own_points else fixed
        points = points and tuple(at.to(device) for at in points)
        batches = zip(u.split(batch_size(model)), alpha.split(batch_size(model)), strict=True)
        scaled = torch.cat([model(*batch, points) for batch in batches]).cpu()
        sizes = [at.shape[-2] for at in points] if points else [output.size for output in outputs]
        answers = {}
        for output, part in zip(outputs, scaled.split(sizes, dim=1), strict=True):
            values = scaling.of[output.name].decode(part).numpy()
            if has_own_points:
                values = values + 0 * layout.points(output, arrays).sum(axis=-1)
                answers[output.name] = values.reshape(len(values), *layout.shape_with(output, arrays))
            elif answers_directly:
                answers[output.name] = values.reshape(len(values), *shapes[output.name])
            else:
                values[:, scaling.of[output.name].lowest.isnan().numpy()] = np.nan
                answers[output.name] = query.carry(output, values.reshape(len(values), *output.shape))
        report(rows.stop / count, f"{rows.stop:,} of {count:,} samples")
        yield rows, answers


def labelled(
    model: Model, scaling: Scaling, given: Mapping[str, np.ndarray], query: Query, report: Report
) -> xr.Dataset:
    layout, count = model.layout, len(next(iter(given.values())))
    dtype = np.dtype(np.float64 if model.dtype == torch.float64 else np.float32)
    points = sum(int(np.prod(list(query.sizes(output).values()))) for output in layout.description.outputs)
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


def _coordinates(layout: Layout, given: Mapping[str, np.ndarray], query: Query) -> dict[str, tuple]:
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
