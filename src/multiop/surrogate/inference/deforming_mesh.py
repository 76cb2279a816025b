"""Predicting node by node for samples whose meshes are one mesh that deforms."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from multiop.data.align.query import Query
from multiop.data.geometry.deformation import MOST_COMPONENTS, MOST_REVERSED, distance_from, reversed_shares
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import MOST_DISPLACEMENT, Layout
from multiop.errors import MultiopError, argument, listing, warn

Meshes = Mapping[str, np.ndarray]
"""The samples' values of each coordinate that differs between them."""


def check_nodes_correspond(layout: Layout, meshes: Meshes) -> None:
    """Refuse meshes that are not the training mesh deformed, and warn of nodes that seem to be renumbered."""
    if names := other_meshes(layout, meshes):
        raise MultiopError(
            f"The model predicts node by node on one mesh that deforms, but '{names[0]}' is another mesh, or is in "
            f"another order. Keep the training order of the nodes, or train with {argument('model', 'mno')}."
        )
    if meshes and renumbered(layout, meshes).any():
        warn(
            f"The nodes of {listing(meshes)} seem to be in another order than in training, for neighbours have changed "
            "places. The model predicts node by node, so its values would then belong to other nodes. Keep the "
            f"training order of the nodes, or train with {argument('model', 'mno')}."
        )


def other_meshes(layout: Layout, meshes: Meshes) -> list[str]:
    """Return the coordinates that have another number of nodes than the mean training mesh, or lie far from it."""
    references = {name: layout.coordinates[name] for name in meshes if name in layout.coordinates}
    return [
        name
        for name, reference in references.items()
        if meshes[name].shape[1:] != reference.shape
        or not distance_from(meshes[name], reference) < 3 * MOST_DISPLACEMENT
    ]


def renumbered(layout: Layout, meshes: Meshes) -> np.ndarray:
    """Return which samples number their nodes otherwise than the mean training mesh does."""
    count = len(next(iter(meshes.values())))
    found = np.full(count, False)
    for coords, output in {layout.mesh_of(output): output for output in layout.description.outputs}.items():
        if any(coord.name in meshes for coord in coords):
            mean = layout.with_mesh({}).shared_mesh(output)
            reference = (mean.nodes - mean.frame.centre) @ mean.frame.metric
            if reference.shape[1] <= MOST_COMPONENTS:
                nodes = (layout.nodes(output, meshes) - mean.frame.centre) @ mean.frame.metric
                found |= reversed_shares(nodes, reference) > MOST_REVERSED
    return found


def interpolate_from_sample_meshes(query: Query, output: Variable, values: np.ndarray, meshes: Meshes) -> np.ndarray:
    """Interpolate as `Query.interpolate` does, but from the nodes of each sample's mesh."""
    interpolated, in_gaps = [], []
    for number in range(len(values)):
        layout = query.layout.with_mesh({name: mesh[number] for name, mesh in meshes.items()})
        sample_query = replace(query, layout=layout)
        interpolated.append(sample_query.interpolate(output, values[number : number + 1]))
        in_gaps.append(sample_query.in_gaps(output))
    query.warn_of_gaps(output, np.any(in_gaps, axis=0))
    return np.concatenate(interpolated)


def warn_of_gaps_in_mean_mesh(query: Query) -> None:
    """Warn of query points in holes of the mean mesh, for a mesh-free model, which is not given the samples' meshes.

    The outer boundary moves between samples, so only enclosed gaps count.
    """
    on_mean = replace(query, layout=query.layout.with_mesh({}))
    for coords, output in {query.layout.mesh_of(v): v for v in query.layout.description.outputs}.items():
        if any(coord.per_sample for coord in coords) and (in_gaps := on_mean.in_gaps(output)).any():
            stencils = on_mean.layout.shared_mesh(output).stencils(on_mean.mesh_points(output))
            query.warn_of_gaps(output, in_gaps & ~stencils.is_outside)
