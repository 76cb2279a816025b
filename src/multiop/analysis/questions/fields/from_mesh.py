"""The variables of one design with its own mesh, as the terms that formulas are built from."""

from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree

from multiop.analysis.questions.fields.axes import Boundary, Components, FieldAxis, GridAxis, PointSet
from multiop.analysis.questions.fields.scope import Scope
from multiop.analysis.questions.fields.terms import Term
from multiop.data.meshes.shape import Facets
from multiop.data.meshes.task import MeshTask, MeshVariable
from multiop.surrogate.meshes.design import Design


def scope_of_design(task: MeshTask, design: Design, values: Mapping[str, np.ndarray]) -> Scope:
    """Return a scope with every variable of `values`, each of which is (time, place, component)."""
    point_sets: dict[tuple[str, str | None], PointSet] = {}
    terms = {}
    for variable in (variable for variable in task.variables if not variable.categories):
        times, _, components = values[variable.name].shape
        axes: list[FieldAxis] = [GridAxis.of("t", np.array(task.times))] if times > 1 else []
        if variable.location != "run":
            support = variable.location, variable.boundary
            if support not in point_sets:
                point_sets[support] = _point_set(design, variable)
            axes.append(point_sets[support])
        if components > 1:
            labels = tuple("xyz"[:components]) if components == len(design.shape.axes) == 3 else ()
            axes.append(Components(f"{components} components", np.arange(components), labels=labels))
        entries = np.arange(values[variable.name].size).reshape([len(axis) for axis in axes])
        terms[variable.name] = Term.variable(variable.name, axes, entries)
    return Scope(terms, [variable.name for variable in task.variables if variable.categories])


def _point_set(design: Design, variable: MeshVariable) -> PointSet:
    positions, measures = design.places(variable)
    coordinates = {"xyz"[axis]: along for axis, along in zip(design.shape.axes, positions.T, strict=True)}
    named = {**design.shape.surface, **design.shape.named}
    if variable.boundary is not None:
        named = {name: facets for name, facets in named.items() if name == variable.boundary}
    tree = KDTree(positions, balanced_tree=False)
    boundaries = {name: _boundary(facets, tree, variable.location == "points") for name, facets in named.items()}
    name = " of ".join(filter(None, (variable.location, variable.boundary)))
    return PointSet(name, np.arange(len(positions)), coordinates, {}, lambda: measures, boundaries)


def _boundary(facets: Facets, places: KDTree, is_at_points: bool) -> Boundary:
    """Share each facet among its corners, or give it to the nearest cell."""
    sites = facets.corners if is_at_points else facets.centres[:, None]
    numbers, owners = np.unique(places.query(sites)[1], return_inverse=True)
    shares = np.repeat(facets.measures / sites.shape[1], sites.shape[1])
    areas = np.bincount(owners.ravel(), shares)
    vectors = np.zeros((len(numbers), facets.normals.shape[1]))
    np.add.at(vectors, owners.ravel(), shares[:, None] * np.repeat(facets.normals, sites.shape[1], axis=0))
    # At an edge the mean normal is shorter than 1, which keeps the force exact.
    return Boundary(numbers, areas, vectors / np.where(areas > 0, areas, 1)[:, None])
