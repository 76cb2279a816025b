"""Samples at a random part of their points, for models whose cost grows with the number of points."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from multiop.data.schema.layout import Geometry, Layout
from multiop.models.batch import Samples

# Where samples have unrelated points and this many values in all, validation uses only some of the nodes.
MANY_VALUES = 2_000_000
VALIDATION_VALUES = 100_000
FEWEST_NODES = 32
FEWEST_SAMPLES = 32


def at_some_points(samples: Samples, layout: Layout, most: int) -> tuple[Samples, list[Tensor]]:
    """Return the samples at about `most` points that all of them share, and the numbers of each output's points."""
    outputs = layout.description.outputs
    points = samples.points or tuple(torch.from_numpy(layout.points(output)).to(samples.device) for output in outputs)
    sizes = samples.output_sizes(outputs)
    # Outputs of one size get the same points, as models that treat them as one vector need.
    chosen = [_some_of(size, max(1, most // len(sizes))).to(samples.device) for size in sizes]
    columns = torch.cat([sum(sizes[:number]) + numbers for number, numbers in enumerate(chosen)])
    thinned = replace(
        samples,
        y=samples.y[:, columns],
        mask=None if samples.mask is None else samples.mask[:, columns],
        points=tuple(at[..., numbers, :] for at, numbers in zip(points, chosen, strict=True)),
        quantities=None if samples.quantities is None else samples.quantities[columns],
    )
    return thinned, chosen


def _some_of(count: int, most: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:most].sort().values


def validates_at_some_nodes(layout: Layout, sample_count: int) -> bool:
    """Whether the samples lie on one large cloud of nodes each, of which a part says as much as the whole."""
    outputs = layout.description.outputs
    is_large = sample_count * sum(output.size for output in outputs) > MANY_VALUES
    is_one_cloud = len({output.dims for output in outputs}) == 1 and len(layout.mesh_dims(outputs[0])) == 1
    return layout.geometry is Geometry.SCATTERED and is_large and is_one_cloud


def at_some_nodes(samples: Samples, layout: Layout) -> Samples:
    """Return the first samples, each at a random part of its nodes, with all its times and channels there."""
    assert samples.points is not None
    outputs = layout.description.outputs
    shape, axis = outputs[0].shape, outputs[0].dims.index(layout.mesh_dims(outputs[0])[0])
    before, nodes, after = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    values_per_node = len(outputs) * before * after
    samples = samples[: max(FEWEST_SAMPLES, VALIDATION_VALUES // (FEWEST_NODES * values_per_node))]
    kept = min(nodes, max(FEWEST_NODES, VALIDATION_VALUES // (len(samples) * values_per_node)))

    # Nodes that have values come before the padding.
    has_values = samples.known().reshape(len(samples), -1, nodes, after).any(dim=3).any(dim=1)
    draws = torch.rand(has_values.shape, generator=torch.Generator().manual_seed(0)).to(samples.device)
    chosen = (draws + has_values).topk(kept, dim=1).indices
    numbers = torch.arange(samples.values_per_sample, device=samples.device).reshape(-1, nodes, after)
    columns = numbers[:, chosen].transpose(0, 1).flatten(1)
    rows = torch.arange(len(samples), device=samples.device)[:, None]
    of_first_output = columns[:, : before * kept * after]
    return replace(
        samples,
        y=samples.y[rows, columns],
        norms=samples.norms * math.sqrt(kept / nodes),
        mask=None if samples.mask is None else samples.mask[rows, columns],
        points=tuple(at[rows, of_first_output] for at in samples.points or ()),
        quantities=None if samples.quantities is None else samples.quantities[columns[0]],
    )
