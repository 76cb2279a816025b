"""Operators that a label tells apart may each have their own sensors and output points.

They are held on the union of all points, with NaN where an operator has none.
"""

from collections.abc import Collection, Mapping

import numpy as np

from multiop.data.align.between_files import Part
from multiop.data.align.points import PointSet, is_single_precision
from multiop.data.build.views import holding
from multiop.data.contents import check_fits
from multiop.data.schema.description import SAMPLE, Description, Variable
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError

# Shares of the whole extent: points this close are one, and boxes this close are one domain.
SAME_POINT, SAME_DOMAIN = 1e-6, 0.1


def label_of(description: Description) -> Variable | None:
    labels = [param for param in description.params if param.categories]
    return labels[0] if len(labels) == 1 else None


def known_by_label(values: np.ndarray, labels: np.ndarray, categories: Collection[str]) -> np.ndarray:
    """(category, entry): where any of that operator's samples has a value."""
    known = ~np.isnan(values.reshape(len(values), -1))
    return np.stack([known[labels.ravel() == category].any(axis=0) for category in categories])


def with_own_spaces(layout: Layout, arrays: Mapping[str, np.ndarray], has_failed: np.ndarray) -> Description:
    """Check the gaps in inputs and parameters, and note what differs between operators."""
    description, label = layout.description, label_of(layout.description)
    labels = arrays[label.name].ravel() if label else None
    has_own = [
        _has_own_sensors(variable, arrays[variable.name], labels, has_failed)
        for variable in description.with_role("input", "param")
        if not variable.categories
    ]
    has_own_domain = labels is not None and any(_has_own_domain(layout, v, arrays, labels) for v in description.outputs)
    has_own_points = labels is not None and any(_has_own_points(arrays[v.name], labels) for v in description.outputs)
    found = {
        "sensors_differ": any(has_own),
        "points_differ": has_own_points and not layout.geometry.varies,
        "domains_differ": has_own_domain,
    }
    return description.model_copy(update=found)


def _has_own_points(values: np.ndarray, labels: np.ndarray) -> bool:
    if not np.isnan(values.min()):
        return False
    known = known_by_label(values, labels, np.unique(labels))
    # A label whose runs all failed says nothing of its points.
    known = known[known.any(axis=1)]
    return bool((known != known[:1]).any())


def _has_own_sensors(variable: Variable, values: np.ndarray, labels: np.ndarray | None, has_failed: np.ndarray) -> bool:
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


def _has_own_domain(layout: Layout, output: Variable, arrays: Mapping[str, np.ndarray], labels: np.ndarray) -> bool:
    values = arrays[output.name].reshape(len(labels), -1)
    if not (layout.geometry.varies or np.isnan(values.min())):
        return False
    points, boxes, slack = layout.points(output, arrays), [], SAME_DOMAIN
    for category in np.unique(labels):
        rows = labels == category
        known = ~np.isnan(values[rows])
        own = points[rows][known] if points.ndim == 3 else points[known.any(axis=0)]
        if not len(own):
            continue
        boxes.append([np.nanmin(own, axis=0), np.nanmax(own, axis=0)])
        # A few points do not reach the ends of their domain.
        slack = max(slack, 2 / len(own))
    return bool(boxes and (np.ptp(boxes, axis=0) > slack * np.ptp(boxes, axis=(0, 1))).any())


def _tolerance(points: np.ndarray, is_rounded: bool) -> np.ndarray:
    """For each column. `is_rounded` allows for one file's being in float32."""
    rounding = np.finfo(np.float32 if is_rounded else np.float64).eps * np.abs(points).max(axis=0)
    return np.maximum(SAME_POINT * np.ptp(points, axis=0), rounding + 1e-300)


def _distinct(points: np.ndarray, is_rounded: bool) -> np.ndarray:
    order = np.argsort(points, axis=0)
    steps = np.diff(np.take_along_axis(points, order, axis=0), axis=0, prepend=-np.inf)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, (steps > _tolerance(points, is_rounded)).cumsum(axis=0), axis=0)
    return points[np.unique(ranks, axis=0, return_index=True)[1]]


def placed(values: np.ndarray, axis: int, own: np.ndarray, union: np.ndarray) -> np.ndarray | None:
    """Values at `own` points on the union's, or None if some are not among those. Points are rows."""
    from scipy.spatial import KDTree

    # Either side may have come from a file in float32, but a copy lies well short of half way to the next point.
    tolerance = _tolerance(union, is_rounded=True)
    tree = KDTree((union - union[0]) / tolerance)
    distances, places = tree.query((own - union[0]) / tolerance, p=np.inf)
    gaps = tree.query(tree.data[places], [2], p=np.inf)[0][:, 0]
    if (distances > np.minimum(2, gaps / 2.5)).any() or len(set(places)) < len(places):
        return None
    shape = (*values.shape[:axis], len(union), *values.shape[axis + 1 :])
    check_fits("The union of the operators' points", 4 * int(np.prod(shape, dtype=float)))
    whole = np.full(shape, np.nan, np.result_type(values.dtype, np.float32))
    whole[(*[slice(None)] * axis, places)] = values
    return whole


def on_united_points(parts: list[Part], coords: Collection[str]) -> list[Part]:
    """Where each file has one label, and the coordinates of an axis differ between files."""
    first, chosen = parts[0]
    if len(parts) == 1 or not any(array.size == 1 and array.dtype.kind in "USO" for array in chosen.values()):
        return parts
    field_dims = {dim for name, array in chosen.items() if name not in coords for dim in array.dims or ()}
    for dim in sorted(field_dims - {SAMPLE}):
        names = [name for name in coords if dim in chosen[name].sizes]
        if any({SAMPLE, *field_dims} & set(chosen[name].sizes) != {dim} for name in names):
            continue
        if names := names or [dim] * (dim in first.arrays and dim not in chosen):
            parts = _united_along(parts, dim, names)
    return parts


def _united_along(parts: list[Part], dim: str, names: list[str]) -> list[Part]:
    def columns(part: Part, name: str) -> np.ndarray:
        file, chosen = part
        values = np.moveaxis(chosen[name].read(()), list(chosen[name].sizes).index(dim), 0) if name in chosen else None
        return file.load(name).reshape(-1, 1) if values is None else values.reshape(len(values), -1)

    blocks = [[columns(part, name) for name in names] for part in parts]
    widths = [block.shape[1] for block in blocks[0]]
    if any(
        [block.shape[1] for block in own] != widths
        or not all(b.dtype.kind in "fiu" and np.isfinite(b).all() for b in own)
        for own in blocks
    ):
        return parts
    points = [np.hstack(own).astype(np.float64) for own in blocks]
    if all(map(PointSet(points[0]).is_same, points)):
        return parts
    union = _distinct(np.vstack(points), any(is_single_precision(block) for own in blocks for block in own))

    united = []
    for (file, chosen), own in zip(parts, points, strict=True):
        changed = {}
        for name, block in zip(names, np.split(union, np.cumsum(widths)[:-1], axis=1), strict=True):
            stored = chosen.get(name, file[name].named(dim))
            others = [other for other in stored.sizes if other != dim]
            changed[name] = holding(stored, block if others else block[:, 0], (dim, *others))
        for name, array in chosen.items():
            if dim in array.sizes and name not in names:
                fits = array.sizes[dim] == len(own) and array.dtype.kind in "biufc"
                values = placed(array.read(()), list(array.sizes).index(dim), own, union) if fits else None
                if values is None:
                    return parts
                changed[name] = holding(array, values, array.dims)
        united.append((file.adding(changed), {name: changed.get(name, array) for name, array in chosen.items()}))
    return united
