"""Bringing files that add samples to the units of the first, and their points to one order."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from multiop.data.arrays.points import PointSet, as_rows
from multiop.data.arrays.unit_conversion import DATED, Target, calendar_of, name_some, units_of
from multiop.data.arrays.views import scatter_along
from multiop.data.contents import Array, Part
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError, argument, listing, warn

LONGITUDE = ("degrees_east", "degree_east", "degrees_E", "degree_E", "degreesE", "degreeE")


def _array(part: Part, name: str) -> Array:
    """Return a variable that has a role, or the coordinate that is named like a dimension."""
    file, variables = part
    return variables[name] if name in variables else file[name].squeezed(1).named(name)


def _with_arrays(part: Part, arrays: Mapping[str, Array]) -> Part:
    file, variables = part
    others = {name: array for name, array in arrays.items() if name not in variables or name in array.sizes}
    return file.adding(others), {name: arrays.get(name, array) for name, array in variables.items()}


def _named_like_dimensions(parts: list[Part]) -> list[str]:
    """List the dimensions for which every file has a coordinate of that name."""

    def has_coordinate(part: Part, dim: str) -> bool:
        file, variables = part
        return dim in file.arrays and dim not in variables and len(file[dim].squeezed(1).shape) == 1

    dims = dict.fromkeys(dim for array in parts[0][1].values() for dim in array.sizes if dim != SAMPLE)
    return [dim for dim in dims if all(has_coordinate(part, dim) for part in parts)]


def in_common_units(parts: list[Part], coords: Collection[str]) -> list[Part]:
    """Convert each variable to the units of the first file that declares any."""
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
        has_times = is_axis and any(DATED.fullmatch(other) for _, _, other in declared)
        if not has_times and len({(units_of(array), calendar_of(array)) for array in arrays}) == 1:
            continue
        target = Target(name, units, file.origin, np.ravel(first.read(())) if has_times else None, calendar_of(first))
        parts = [
            _with_arrays(part, {name: replace(target.convert(array, part[0].origin), units=units)})
            for part, array in zip(parts, arrays, strict=True)
        ]
        target.report()
    return parts


@dataclass(frozen=True)
class _Axis:
    """A dimension with a list of points that files can be compared by."""

    dim: str
    names: list[str]
    """The coordinates that place its points."""

    def points(self, part: Part) -> np.ndarray:
        """Read its points in one file, as (point, component)."""
        arrays = [_array(part, name) for name in self.names]
        columns = [np.moveaxis(array.read(()), list(array.sizes).index(self.dim), 0) for array in arrays]
        return np.hstack([as_rows(column) for column in columns])


def _axes(parts: list[Part], coords: Collection[str]) -> list[_Axis]:
    """Find the dimensions whose points can be listed apart from every other dimension's."""
    variables = parts[0][1]
    grids = _named_like_dimensions(parts)
    field_dims = {dim for name, array in variables.items() if name not in coords for dim in array.sizes} - {SAMPLE}
    spans = {}
    for name in coords:
        sizes = {dim: n for dim, n in variables[name].sizes.items() if dim != SAMPLE}
        # Data to predict for has no output to say which axis of a mesh counts its nodes.
        longest = sorted(sizes, key=sizes.__getitem__)[-1:]
        spans[name] = (sizes.keys() & field_dims) or set(longest)
    axes = []
    for dim in sorted(field_dims.union(*spans.values())):
        names = [name for name, span in spans.items() if dim in span]
        is_listed = all(
            spans[name] == {dim} and dim in arrays[name].sizes and arrays[name].sizes.get(SAMPLE, 1) == 1
            for name in names
            for _, arrays in parts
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
    per_sample_points: bool,
) -> list[Part]:
    """Give one order to files that have the same points, and pad runs that stop early with NaN.

    A file on other points is left as it is, for concatenation to refuse or to keep as that sample's mesh.
    """
    if len(parts) == 1:
        return parts
    for axis in _axes(parts, coords):
        may_differ = any(SAMPLE in _array(parts[0], name).sizes for name in axis.names)
        if may_differ and per_sample_points:
            continue
        points = [axis.points(part) for part in parts]
        reference = _reference_file(points)
        common = PointSet(points[reference], _period(axis, parts[reference], points[reference], periodic))
        places: list[np.ndarray | None] = []
        for part, file_points in zip(parts, points, strict=True):
            places.append(_places(common, file_points, part, axis.dim, may_differ))
            if may_differ and places[-1] is None:
                break
        is_mostly_whole = 2 * sum(len(file_points) == len(common) for file_points in points) > len(points)
        if not may_differ or (places[-1] is not None and is_mostly_whole):
            parts = _align_along(parts, axis, reference, places, {*outputs, *axis.names})
    return parts


def _reference_file(points: list[np.ndarray]) -> int:
    """Choose the file whose order the others take: the first with the most points, sorted if there is one."""

    def is_in_order(file_points: np.ndarray) -> bool:
        return (
            file_points.shape[1] == 1
            and file_points.dtype.kind != "U"
            and len(np.unique(file_points[1:] > file_points[:-1])) < 2
        )

    longest = max(map(len, points))
    whole = [number for number, file_points in enumerate(points) if len(file_points) == longest]
    return next((number for number in whole if is_in_order(points[number])), whole[0])


def _period(axis: _Axis, part: Part, points: np.ndarray, periodic: Mapping[str, float | None]) -> float | None:
    if points.shape[1] > 1 or len(points) < 2 or points.dtype.kind == "U":
        return None
    if axis.dim in periodic:
        return periodic[axis.dim] or float(np.ptp(points)) * len(points) / (len(points) - 1)
    return 360.0 if _array(part, axis.names[0]).units in LONGITUDE else None


def _places(common: PointSet, points: np.ndarray, part: Part, dim: str, may_differ: bool) -> np.ndarray | None:
    """Locate a file's points among the common ones, or return None.

    Fewer points must be one stretch of the common ones, and their start if points may differ by sample.
    """
    places = common.places_of(points)
    if places is None or any(array.sizes.get(dim, len(points)) != len(points) for array in part[1].values()):
        return None
    if len(places) == len(common):
        return places
    is_one_stretch = np.ptp(places) + 1 == len(places) and not (may_differ and places.min() > 0)
    return places if is_one_stretch else None


def _align_along(
    parts: list[Part], axis: _Axis, reference: int, places: list[np.ndarray | None], may_have_gaps: Collection[str]
) -> list[Part]:
    """Move each file's values to their `places` along the axis. A file without places is left as it is."""
    dim = axis.dim
    reference_file = parts[reference][0]
    names = [*axis.names, *({dim} & set(_named_like_dimensions(parts)))]
    shared = {name: _without_samples(_array(parts[reference], name)) for name in names}
    length = shared[names[0]].sizes[dim]
    aligned, short = [], []
    for part, file_places in zip(parts, places, strict=True):
        if file_places is None:
            aligned.append(part)
            continue
        along = {name: array for name, array in part[1].items() if dim in array.sizes and name not in shared}
        if len(file_places) < length:
            short.append((part[0].origin, len(file_places)))
            if needed := [name for name in along if name not in may_have_gaps]:
                raise MultiopError(
                    f"{part[0].origin} has {len(file_places)} of the {length} values of {listing(axis.names)} that "
                    f"{reference_file.origin} has, and the model needs '{needed[0]}' at all of them. If that run "
                    f"stopped early, leave it out. Histories of different lengths need {argument('causal')}."
                )
        if not np.array_equal(file_places, np.arange(length)):
            along = {name: scatter_along(array, dim, file_places, length) for name, array in along.items()}
        aligned.append(_with_arrays(part, along | shared))
    if short:
        warn(
            f"Not every run has all {length} values of {listing(axis.names)}: {short[0][0]} has {short[0][1]}. "
            f"What is missing from {name_some(origin for origin, _ in short)} is masked. Check whether the solver "
            "stopped early."
        )
    return aligned


def _without_samples(array: Array) -> Array:
    return array[tuple(0 if dim == SAMPLE else slice(None) for dim in array.sizes)] if SAMPLE in array.sizes else array
