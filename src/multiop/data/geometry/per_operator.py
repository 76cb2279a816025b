"""Operators that a label tells apart may have different sensors and output points.

Their values are held on the union of all points, with NaN where an operator has none.
"""

from collections.abc import Collection, Mapping

import numpy as np

from multiop.data.arrays.points import PointSet, is_single_precision
from multiop.data.arrays.views import replace_values
from multiop.data.contents import Part, check_fits
from multiop.data.schema.description import SAMPLE, Description, Variable
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError

# Shares of the whole extent: points this close are one, and boxes this close are one domain.
SAME_POINT = 1e-6
SAME_DOMAIN = 0.1


def label_of(description: Description) -> Variable | None:
    """Return the label that tells the operators apart, or None unless exactly one parameter is a label."""
    labels = [param for param in description.params if param.categories]
    return labels[0] if len(labels) == 1 else None


def known_by_label(values: np.ndarray, labels: np.ndarray, categories: Collection[str]) -> np.ndarray:
    """Return a (category, entry) mask of where any sample with that label has a value."""
    known = ~np.isnan(values.reshape(len(values), -1))
    return np.stack([known[labels.ravel() == category].any(axis=0) for category in categories])


def with_operator_differences(layout: Layout, arrays: Mapping[str, np.ndarray], has_failed: np.ndarray) -> Description:
    """Check the gaps in inputs and parameters, and note whether operators differ in sensors, points or domains."""
    description = layout.description
    label = label_of(description)
    labels = arrays[label.name].ravel() if label else None
    # Every variable is checked, so this list is not cut short at the first that differs.
    sensors_differ = [
        _sensors_differ(variable, arrays[variable.name], labels, has_failed)
        for variable in description.with_role("input", "param")
        if not variable.categories
    ]
    domains_differ = points_differ = False
    if labels is not None:
        domains_differ = any(_domains_differ(layout, output, arrays, labels) for output in description.outputs)
        points_differ = any(_points_differ(arrays[output.name], labels) for output in description.outputs)
    found = {
        "sensors_differ": any(sensors_differ),
        "points_differ": points_differ and not layout.geometry.varies,
        "domains_differ": domains_differ,
    }
    return description.model_copy(update=found)


def _points_differ(values: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether an output is missing at different points for different labels."""
    if not np.isnan(values.min()):
        return False
    known = known_by_label(values, labels, np.unique(labels))
    # A label whose runs all failed says nothing of its points.
    known = known[known.any(axis=1)]
    return bool((known != known[:1]).any())


def _sensors_differ(variable: Variable, values: np.ndarray, labels: np.ndarray | None, has_failed: np.ndarray) -> bool:
    """Tell whether an input's gaps differ between labels, and refuse gaps that follow neither a mask nor the labels."""
    if not np.isnan(values.min()):
        return False
    missing = np.isnan(values.reshape(len(values), -1))
    stray = (missing & ~missing[~has_failed].all(axis=0)).any(axis=1) & ~has_failed
    if not stray.any():
        return False
    if labels is not None and variable.role == "input":
        categories, numbers = np.unique(labels, return_inverse=True)
        stray = (missing & known_by_label(values, labels, categories)[numbers]).any(axis=1) & ~has_failed
    if stray.any():
        raise MultiopError(
            f"'{variable.name}' has a missing value (NaN) in sample {stray.argmax()} ({stray.sum()} of {len(values)} "
            "samples are affected). NaN in an input or parameter is allowed only as a mask of the same points in "
            "every sample, or in an input for every sample of one label. Fill the gaps, or remove those samples."
        )
    return True


def _domains_differ(layout: Layout, output: Variable, arrays: Mapping[str, np.ndarray], labels: np.ndarray) -> bool:
    """Tell whether the bounding boxes of an output's points differ between labels."""
    values = arrays[output.name].reshape(len(labels), -1)
    if not (layout.geometry.varies or np.isnan(values.min())):
        return False
    points = layout.points(output, arrays)
    boxes = []
    slack = SAME_DOMAIN
    for category in np.unique(labels):
        rows = labels == category
        known = ~np.isnan(values[rows])
        used = points[rows][known] if points.ndim == 3 else points[known.any(axis=0)]
        if not len(used):
            continue
        boxes.append([np.nanmin(used, axis=0), np.nanmax(used, axis=0)])
        # A few points do not reach the ends of their domain.
        slack = max(slack, 2 / len(used))
    return bool(boxes and (np.ptp(boxes, axis=0) > slack * np.ptp(boxes, axis=(0, 1))).any())


def _tolerance(points: np.ndarray, is_rounded: bool) -> np.ndarray:
    """Return the distance within which points are one, for each column. `is_rounded` allows for a file in float32."""
    rounding = np.finfo(np.float32 if is_rounded else np.float64).eps * np.abs(points).max(axis=0)
    return np.maximum(SAME_POINT * np.ptp(points, axis=0), rounding + 1e-300)


def _distinct(points: np.ndarray, is_rounded: bool) -> np.ndarray:
    """Return the points without those that repeat another up to rounding."""
    order = np.argsort(points, axis=0)
    steps = np.diff(np.take_along_axis(points, order, axis=0), axis=0, prepend=-np.inf)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, (steps > _tolerance(points, is_rounded)).cumsum(axis=0), axis=0)
    return points[np.unique(ranks, axis=0, return_index=True)[1]]


def scatter_to_union(values: np.ndarray, axis: int, points: np.ndarray, union: np.ndarray) -> np.ndarray | None:
    """Move one axis of `values` from its `points` to their places in the `union`, with NaN elsewhere.

    Points are rows. The result is None if some are not in the union.
    """
    from scipy.spatial import KDTree

    # Either side may have come from a file in float32, but a copy lies well short of half way to the next point.
    tolerance = _tolerance(union, is_rounded=True)
    tree = KDTree((union - union[0]) / tolerance)
    distances, places = tree.query((points - union[0]) / tolerance, p=np.inf)
    gaps = tree.query(tree.data[places], [2], p=np.inf)[0][:, 0]
    if (distances > np.minimum(2, gaps / 2.5)).any() or len(set(places)) < len(places):
        return None
    shape = (*values.shape[:axis], len(union), *values.shape[axis + 1 :])
    check_fits("The union of the operators' points", 4 * int(np.prod(shape, dtype=float)))
    whole = np.full(shape, np.nan, np.result_type(values.dtype, np.float32))
    whole[(*[slice(None)] * axis, places)] = values
    return whole


def on_united_points(parts: list[Part], coords: Collection[str]) -> list[Part]:
    """Put all files on the union of their points, if each has one label and their coordinates differ."""
    first, selected = parts[0]
    if len(parts) == 1 or not any(array.size == 1 and array.dtype.kind in "USO" for array in selected.values()):
        return parts
    field_dims = {dim for name, array in selected.items() if name not in coords for dim in array.dims or ()}
    for dim in sorted(field_dims - {SAMPLE}):
        names = [name for name in coords if dim in selected[name].sizes]
        if any({SAMPLE, *field_dims} & set(selected[name].sizes) != {dim} for name in names):
            continue
        if not names and dim in first.arrays and dim not in selected:
            names = [dim]
        if names:
            parts = _unite_along(parts, dim, names)
    return parts


def _unite_along(parts: list[Part], dim: str, names: list[str]) -> list[Part]:
    """Put the files on the union of their points along one dimension, or leave them alone if that cannot be done."""

    def columns(part: Part, name: str) -> np.ndarray:
        file, selected = part
        if name not in selected:
            return file.load(name).reshape(-1, 1)
        values = np.moveaxis(selected[name].read(()), list(selected[name].sizes).index(dim), 0)
        return values.reshape(len(values), -1)

    # For each file, one (point, component) block for each coordinate.
    blocks_by_file = [[columns(part, name) for name in names] for part in parts]
    all_blocks = [block for blocks in blocks_by_file for block in blocks]
    widths = [block.shape[1] for block in blocks_by_file[0]]
    if any([block.shape[1] for block in blocks] != widths for blocks in blocks_by_file):
        return parts
    if not all(block.dtype.kind in "fiu" and np.isfinite(block).all() for block in all_blocks):
        return parts
    points = [np.hstack(blocks).astype(np.float64) for blocks in blocks_by_file]
    if all(map(PointSet(points[0]).is_same, points)):
        return parts
    union = _distinct(np.vstack(points), any(map(is_single_precision, all_blocks)))

    united = []
    for (file, selected), file_points in zip(parts, points, strict=True):
        changed = {}
        for name, block in zip(names, np.split(union, np.cumsum(widths)[:-1], axis=1), strict=True):
            stored = selected.get(name, file[name].named(dim))
            others = [other for other in stored.sizes if other != dim]
            changed[name] = replace_values(stored, block if others else block[:, 0], (dim, *others))
        for name, array in selected.items():
            if dim in array.sizes and name not in names:
                fits = array.sizes[dim] == len(file_points) and array.dtype.kind in "biufc"
                values = (
                    scatter_to_union(array.read(()), list(array.sizes).index(dim), file_points, union) if fits else None
                )
                if values is None:
                    return parts
                changed[name] = replace_values(array, values, array.dims)
        united.append((file.adding(changed), {name: changed.get(name, array) for name, array in selected.items()}))
    return united
