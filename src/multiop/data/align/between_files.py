"""Files that add samples, in the units of the first and with their points in one order."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from multiop.data.align.points import PointSet, as_rows
from multiop.data.align.unit_conversion import DATED, Target, calendar_of, name_some, units_of
from multiop.data.build.views import placed_along
from multiop.data.contents import Array, Contents
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError, listing, warn

LONGITUDE = ("degrees_east", "degree_east", "degrees_E", "degree_E", "degreesE", "degreeE")

Part = tuple[Contents, dict[str, Array]]
"""A file, and its chosen variables with every axis named."""


def _array(part: Part, name: str) -> Array:
    """A chosen variable, or the coordinate that is named like a dimension."""
    file, chosen = part
    return chosen[name] if name in chosen else file[name].squeezed(1).named(name)


def _with(part: Part, arrays: Mapping[str, Array]) -> Part:
    file, chosen = part
    others = {name: array for name, array in arrays.items() if name not in chosen or name in array.sizes}
    return file.adding(others), {name: arrays.get(name, array) for name, array in chosen.items()}


def _named_like_dimensions(parts: list[Part]) -> list[str]:
    """The dimensions for which every file has a coordinate of that name."""

    def has_coordinate(part: Part, dim: str) -> bool:
        file, chosen = part
        return dim in file.arrays and dim not in chosen and len(file[dim].squeezed(1).shape) == 1

    dims = dict.fromkeys(dim for array in parts[0][1].values() for dim in array.sizes if dim != SAMPLE)
    return [dim for dim in dims if all(has_coordinate(part, dim) for part in parts)]


def in_common_units(parts: list[Part], coords: Collection[str]) -> list[Part]:
    """Each variable in the units of the first file that declares any."""
    if len(parts) == 1:
        return parts
    grids = _named_like_dimensions(parts)
    for name in [*parts[0][1], *grids]:
        arrays = [_array(part, name) for part in parts]
        declared = [
            (part[0], array, units) for part, array in zip(parts, arrays, strict=True) if (units := units_of(array))
        ]
        if not declared:
            continue
        file, first, units = declared[0]
        is_axis = (name in grids or name in coords) and first.sizes.get(SAMPLE, 1) == 1
        has_times = is_axis and any(DATED.fullmatch(own) for _, _, own in declared)
        if not has_times and len({(units_of(array), calendar_of(array)) for array in arrays}) == 1:
            continue
        target = Target(name, units, file.origin, np.ravel(first.read(())) if has_times else None, calendar_of(first))
        parts = [
            _with(part, {name: replace(target.converted(array, part[0].origin), units=units)})
            for part, array in zip(parts, arrays, strict=True)
        ]
        target.report()
    return parts


@dataclass(frozen=True)
class _Axis:
    dim: str
    names: list[str]
    """The coordinates that place its points."""

    def points(self, part: Part) -> np.ndarray:
        """As (point, component)."""
        arrays = [_array(part, name) for name in self.names]
        columns = [np.moveaxis(array.read(()), list(array.sizes).index(self.dim), 0) for array in arrays]
        return np.hstack([as_rows(column) for column in columns])


def _axes(parts: list[Part], coords: Collection[str]) -> list[_Axis]:
    """Those dimensions whose points can be listed apart from every other dimension's."""
    chosen, grids = parts[0][1], _named_like_dimensions(parts)
    field_dims = {dim for name, array in chosen.items() if name not in coords for dim in array.sizes} - {SAMPLE}
    spans = {}
    for name in coords:
        sizes = {dim: n for dim, n in chosen[name].sizes.items() if dim != SAMPLE}
        # Data to predict for has no output to say which axis of a mesh counts its nodes.
        spans[name] = sizes.keys() & field_dims or set(sorted(sizes, key=sizes.__getitem__)[-1:])
    axes = []
    for dim in sorted(field_dims.union(*spans.values())):
        names = [name for name, span in spans.items() if dim in span]
        is_listed = all(
            spans[name] == {dim} and dim in own[name].sizes and own[name].sizes.get(SAMPLE, 1) == 1
            for name in names
            for _, own in parts
        )
        if names and is_listed:
            axes.append(_Axis(dim, names))
        elif dim in grids and not names:
            axes.append(_Axis(dim, [dim]))
    return axes


def on_common_points(
    parts: list[Part],
    coords: Collection[str],
    outputs: Collection[str],
    periodic: Mapping[str, float | None],
    *,
    keeps_own_points: bool,
) -> list[Part]:
    """Where files have the same points in any order, they take one order. Runs that stop early are padded with NaN.

    A file on other points is left as it is, for joining to refuse or to keep as a sample's own.
    """
    for axis in _axes(parts, coords) if len(parts) > 1 else ():
        may_differ = any(SAMPLE in _array(parts[0], name).sizes for name in axis.names)
        if may_differ and keeps_own_points:
            continue
        points = [axis.points(part) for part in parts]
        leader = _leader(points)
        common = PointSet(points[leader], _period(axis, parts[leader], points[leader], periodic))
        places: list[np.ndarray | None] = []
        for part, own in zip(parts, points, strict=True):
            places.append(_places(common, own, part, axis.dim, may_differ))
            if may_differ and places[-1] is None:
                break
        is_mostly_whole = 2 * sum(len(own) == len(common) for own in points) > len(points)
        if not may_differ or (places[-1] is not None and is_mostly_whole):
            parts = _aligned(parts, axis, leader, places, {*outputs, *axis.names})
    return parts


def _leader(points: list[np.ndarray]) -> int:
    """The first of the files with the most points, and among those one whose axis is in order."""

    def is_in_order(own: np.ndarray) -> bool:
        return own.shape[1] == 1 and own.dtype.kind != "U" and len(np.unique(own[1:] > own[:-1])) < 2

    longest = max(map(len, points))
    whole = [number for number, own in enumerate(points) if len(own) == longest]
    return next((number for number in whole if is_in_order(points[number])), whole[0])


def _period(axis: _Axis, part: Part, points: np.ndarray, periodic: Mapping[str, float | None]) -> float | None:
    if points.shape[1] > 1 or len(points) < 2 or points.dtype.kind == "U":
        return None
    if axis.dim in periodic:
        return periodic[axis.dim] or float(np.ptp(points)) * len(points) / (len(points) - 1)
    return 360.0 if _array(part, axis.names[0]).units in LONGITUDE else None


def _places(common: PointSet, points: np.ndarray, part: Part, dim: str, may_differ: bool) -> np.ndarray | None:
    """Fewer points must be one stretch of the common ones, and their start if samples may have their own."""
    places = common.places_of(points)
    if places is None or any(array.sizes.get(dim, len(points)) != len(points) for array in part[1].values()):
        return None
    if len(places) == len(common):
        return places
    is_one_stretch = np.ptp(places) + 1 == len(places) and not (may_differ and places.min() > 0)
    return places if is_one_stretch else None


def _aligned(
    parts: list[Part], axis: _Axis, leader: int, places: list[np.ndarray | None], may_have_gaps: Collection[str]
) -> list[Part]:
    dim, (leading_file, _) = axis.dim, parts[leader]
    names = [*axis.names, *({dim} & set(_named_like_dimensions(parts)))]
    shared = {name: _without_samples(_array(parts[leader], name)) for name in names}
    length = shared[names[0]].sizes[dim]
    aligned, short = [], []
    for part, own in zip(parts, places, strict=True):
        if own is None:
            aligned.append(part)
            continue
        along = {name: array for name, array in part[1].items() if dim in array.sizes and name not in shared}
        if len(own) < length:
            short.append((part[0].origin, len(own)))
            if needed := [name for name in along if name not in may_have_gaps]:
                raise MultiopError(
                    f"{part[0].origin} has {len(own)} of the {length} values of {listing(axis.names)} that "
                    f"{leading_file.origin} has, and the model needs '{needed[0]}' at all of them. If that run "
                    "stopped early, leave it out."
                )
        if not np.array_equal(own, np.arange(length)):
            along = {name: placed_along(array, dim, own, length) for name, array in along.items()}
        aligned.append(_with(part, along | shared))
    if short:
        warn(
            f"Not every run has all {length} values of {listing(axis.names)}: {short[0][0]} has {short[0][1]}. "
            f"What is missing from {name_some(origin for origin, _ in short)} is masked. Check whether the solver "
            "stopped early."
        )
    return aligned


def _without_samples(array: Array) -> Array:
    return array[tuple(0 if dim == SAMPLE else slice(None) for dim in array.sizes)] if SAMPLE in array.sizes else array
