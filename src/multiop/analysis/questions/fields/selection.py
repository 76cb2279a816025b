"""Selecting parts of a field: by a coordinate's value or range, by a component, or by a boundary's name."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from multiop.analysis.questions.fields.axes import SAME_PLACE, Components, GridAxis, PointSet, measure_of_nodes
from multiop.analysis.questions.fields.terms import Term, elementwise
from multiop.data.geometry.mesh import Mesh
from multiop.errors import MultiopError, listing, unknown


def place_of_coordinate(term: Term, name: str) -> int | None:
    """Return the place of the term's axis that has this coordinate, if it has one."""
    return next((place for place, axis in enumerate(term.axes) if axis.coordinate_name(name)), None)


def _tolerance(values: np.ndarray) -> float:
    return SAME_PLACE * float(np.ptp(values)) + 1e-7 * float(np.abs(values).max())


def _outward(value: float, lowest: float, highest: float, tolerance: float) -> float:
    return float(value >= highest - tolerance) - float(value <= lowest + tolerance)


def _with_cut(term: Term, outward: float) -> Term:
    return replace(term, cuts=(*term.cuts, outward))


def within(term: Term, place: int, name: str, comparison: str, limit: float) -> Term:
    """Keep the points whose coordinate lies on one side of a limit."""
    axis = term.axes[place]
    values = axis.coordinates[str(axis.coordinate_name(name))]
    is_upper = comparison[0] == "<"
    slack = _tolerance(values) if comparison.endswith("=") else -_tolerance(values)
    is_kept = (limit - values if is_upper else values - limit) + slack >= 0
    if not is_kept.any():
        raise MultiopError(
            f"No point has {name}{comparison}{limit:g}: '{name}' runs from {values.min():g} to {values.max():g}."
        )
    term = term.take(place, np.flatnonzero(is_kept))
    kept = term.axes[place]
    if isinstance(axis, GridAxis) and isinstance(kept, GridAxis) and axis.cells.min() < limit < axis.cells.max():
        return term.with_axis(place, kept.ending_at(limit, is_upper=is_upper))
    return term


def where(term: Term, condition: Term) -> Term:
    """Keep the points at which a condition holds. If that differs between samples, the others become NaN."""
    names = [axis.name for axis in term.axes]
    if strays := [axis.name for axis in condition.axes if axis.name not in names]:
        raise MultiopError(f"A condition varies along {listing(strays)}, but the field that it selects from does not.")
    if not condition.needs:
        holds = condition.constant_values() > 0
        if not holds.any():
            raise MultiopError("No point meets the selection's condition.")
        if len(condition.axes) == 1:
            place = names.index(condition.axes[0].name)
            is_kept = np.isin(term.axes[place].numbers, condition.axes[0].numbers[holds])
            if is_kept.any():
                return term.take(place, np.flatnonzero(is_kept))
    return elementwise(lambda values, holds: np.where(holds > 0, values, np.nan), term, condition)


def at_values(term: Term, place: int, values: Mapping[str, float]) -> Term:
    """Fix some coordinates of one axis. Between points the field is interpolated linearly."""
    axis = term.axes[place]
    values = {str(axis.coordinate_name(name)): value for name, value in values.items()}
    if isinstance(axis, GridAxis):
        return _along_grid(term, place, axis, values[axis.name])
    assert isinstance(axis, PointSet)
    free = [name for name, points in axis.coordinates.items() if name not in values and np.ptp(points) > 0]
    return _on_plane(term, place, axis, values) if free else _at_point(term, place, axis, values)


def _along_grid(term: Term, place: int, axis: GridAxis, value: float) -> Term:
    order = np.argsort(axis.points)
    points, tolerance = axis.points[order], _tolerance(axis.points)
    outward = _outward(value, points[0], points[-1], tolerance)
    if axis.period is not None:
        value, outward = points[0] + (value - points[0]) % axis.period, 0.0
        order, points = np.append(order, order[0]), np.append(points, points[0] + axis.period)
    elif not axis.cells.min() - tolerance <= value <= axis.cells.max() + tolerance:
        raise MultiopError(
            f"{axis.name}={value:g} lies outside the points, which run from {points[0]:g} to {points[-1]:g}."
        )
    nearest = np.abs(points - value).argmin()
    if abs(points[nearest] - value) <= tolerance or not points[0] < value < points[-1]:
        term = term.at(place, order[[nearest]], np.ones(1))
    else:
        after = np.searchsorted(points, value)
        share = (value - points[after - 1]) / (points[after] - points[after - 1])
        term = term.at(place, order[[after - 1, after]], np.array([1 - share, share]))
    return term if axis.is_time else _with_cut(term, outward)


def _spelled(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={value:g}" for name, value in values.items())


def _at_point(term: Term, place: int, axis: PointSet, values: Mapping[str, float]) -> Term:
    nodes = axis.nodes
    point = np.array([[values.get(name, points[0]) for name, points in axis.coordinates.items()]])
    distances = np.abs(nodes - point).max(axis=1)
    if distances.min() <= _tolerance(nodes):
        return term.at(place, distances.argmin()[None], np.ones(1))
    if len(nodes) > 1:
        mesh = Mesh(nodes, (nodes.shape[1],))
        stencils = mesh.stencils(point)
        if not stencils.is_outside[0] and (nodes.shape[1] == 1 or not mesh.in_gaps(point)[0]):
            return term.at(place, stencils.corners[0], stencils.weights[0])
    nearest = dict(zip(axis.coordinates, nodes[distances.argmin()], strict=True))
    raise MultiopError(f"The point {_spelled(values)} lies outside the mesh. The nearest node has {_spelled(nearest)}.")


def _on_plane(term: Term, place: int, axis: PointSet, values: Mapping[str, float]) -> Term:
    """Keep the nodes on a plane or a line, weighted by the area or the length that they stand for in it."""
    tolerance = _tolerance(axis.nodes)
    is_kept = np.all([np.abs(axis.coordinates[name] - value) <= tolerance for name, value in values.items()], axis=0)
    if not is_kept.any():
        raise MultiopError(
            f"No node has {_spelled(values)}. Give all of {listing(axis.coordinates)} for the value at a point, or a "
            "range such as 0.4<x<0.6."
        )
    term = term.take(place, np.flatnonzero(is_kept))
    for name, value in values.items():
        term = _with_cut(term, _outward(value, axis.coordinates[name].min(), axis.coordinates[name].max(), tolerance))
    plane = term.axes[place]
    assert isinstance(plane, PointSet)
    nodes = np.where([name in values for name in plane.coordinates], 0.0, plane.nodes)
    return term.with_axis(place, plane.weighted(cache(lambda: measure_of_nodes(nodes))))


def by_number(term: Term, number: float, place: int | None = None) -> Term:
    """Take one component, counting from 0. By default it is one of the first axis of components."""
    if place is None:
        places = [place for place, axis in enumerate(term.axes) if isinstance(axis, Components)]
        if not places:
            raise MultiopError(f"[{number:g}] picks a component, but this field has none. For a point, write x=…")
        place = places[0]
    count = len(term.axes[place])
    if number != int(number) or not -count <= number < count:
        raise MultiopError(f"'{term.axes[place].name}' has the entries 0 to {count - 1}, and no entry {number:g}.")
    return term.at(place, np.array([int(number) % count]), np.ones(1))


def by_name(term: Term, name: str, axis_name: str | None = None) -> Term:
    """Take the component or the boundary that has this name, along any axis or a named one."""
    known: list[str] = []
    for place, axis in enumerate(term.axes):
        if isinstance(axis, Components) and axis_name in (None, axis.name):
            if name in axis.labels:
                return by_number(term, axis.labels.index(name), place)
            known += axis.labels
        if isinstance(axis, PointSet) and axis_name in (None, "boundary"):
            if name in axis.boundaries:
                return _on_boundary(term, place, axis, name)
            known += axis.boundaries
    if known:
        raise unknown("component or boundary", name, known)
    raise MultiopError(
        f"'{name}' names no component or boundary, since this field has none with names. Select a side by its "
        "coordinate, as in [x=0], and a component by its number, as in [0]."
    )


def _on_boundary(term: Term, place: int, axis: PointSet, name: str) -> Term:
    boundary = axis.boundaries[name]
    _, kept, rows = np.intersect1d(axis.numbers, boundary.numbers, return_indices=True)
    if not len(kept):
        raise MultiopError(f"None of the selected points lies on the boundary '{name}'.")
    term = term.take(place, kept)
    points = replace(axis.take(kept), normals=boundary.normals[rows])
    return term.with_axis(place, points.weighted(lambda: boundary.areas[rows]))
