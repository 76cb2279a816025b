"""One row of a plot: an output cut down to a curve, a map or a cloud of points, and drawn."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogLocator
from matplotlib.tri import Triangulation
from scipy.spatial import KDTree

from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout
from multiop.terminal import printable

MOST_VIEWS = 8
CUTS = 3
# A panel has too few pixels to show more nodes than this.
MOST_NODES, EXTREME_NODES = 20_000, 200
# A logarithmic colour scale of errors spans this factor.
ERROR_RANGE = 1000
FEWEST_DIGITS, MOST_DIGITS = 5, 14
# A triangle this much longer than its nodes' neighbourhoods spans a hole, or a bay in the boundary.
LONGEST_EDGE, NEIGHBOURS = 1.3, 14


@dataclass(frozen=True)
class View:
    """One cut through an output that is small enough to draw: a number, a curve, a map or scattered points."""

    title: str
    coordinates: dict[str, np.ndarray]
    """There is one for a curve, and two for a map. Scattered points have two or three of equal length."""
    fields: np.ndarray
    """The first is the target, and the others are the predictions."""
    is_logarithmic: bool = False

    @property
    def is_curve(self) -> bool:
        """Say whether the view has only one coordinate."""
        return len(self.coordinates) < 2

    @property
    def is_number(self) -> bool:
        """Say whether each field is a single value."""
        return self.fields[0].size == 1


def column_count(view: View) -> int:
    """Count the panels in a view's row. Curves and bars share two, but each field and each error has its own map."""
    return 2 if view.is_curve or view.is_number else 2 * len(view.fields) - 1


def views(output: Variable, layout: Layout, prediction: xr.Dataset, fields: np.ndarray) -> list[View]:
    """Make a view for each channel, and for a few cuts along any axis beyond the two that a map shows."""
    dims = [str(dim) for dim in prediction[output.name].dims]
    mesh = layout.mesh_of(output)
    plain = [dim for dim in dims if dim in layout.plain_dims(output)]
    grids = [dim for dim in plain if not layout.is_channel(dim)]
    if mesh:
        shown = [dim for dim in dims if dim not in plain]
    elif grids:
        shown = grids[-2:]
    else:
        shown = plain[-1:]
    cuts = {
        dim: range(size) if layout.is_channel(dim) else _cut_indices(size)
        for dim, size in zip(dims, fields.shape[1:], strict=True)
        if dim not in shown
    }
    coordinates: dict[str, np.ndarray] = {}
    for coord in mesh:
        first_cut = prediction[output.name].isel(dict.fromkeys(cuts, 0), drop=True)
        positions = prediction[coord.name].broadcast_like(first_cut)
        columns = positions.transpose(*shown, ...).values.reshape(-1, layout.components(coord)).T
        coordinates |= {f"{coord.name}[{i}]" if len(columns) > 1 else coord.name: c for i, c in enumerate(columns)}
    if not mesh:
        coordinates = {dim: prediction[dim].values for dim in shown}

    found = []
    for indices in itertools.islice(itertools.product(*cuts.values()), MOST_VIEWS):
        at = dict(zip(cuts, indices, strict=True))
        labels = [f"{dim} = {_label(prediction[dim].values[i])}" for dim, i in at.items() if prediction.sizes[dim] > 1]
        title = ", ".join([output.name + (f" [{output.units}]" if output.units else ""), *labels])
        cut = fields[(slice(None), *(at.get(dim, slice(None)) for dim in dims))]
        cut = cut.reshape(len(cut), -1) if mesh or not shown else cut
        is_logarithmic = len(mesh) == 1 and mesh[0].log and mesh[0].knee is None
        view = View(printable(title), coordinates or {"": np.zeros(1)}, cut, is_logarithmic)
        found.append(_at_drawn_nodes(view) if mesh and not view.is_curve else view)
    return found


def _at_drawn_nodes(view: View) -> View:
    """Keep a random part of a large mesh, with the nodes of the extreme values and of the largest errors."""
    target, *predictions = view.fields
    if len(target) <= MOST_NODES:
        return view
    nodes = [np.random.default_rng(0).choice(len(target), MOST_NODES, replace=False)]
    for sizes in (target, -target, *(np.abs(predicted - target) for predicted in predictions)):
        nodes.append(np.nan_to_num(sizes, nan=-np.inf).argpartition(-EXTREME_NODES)[-EXTREME_NODES:])
    kept = np.unique(np.concatenate(nodes))
    coordinates = {name: values[kept] for name, values in view.coordinates.items()}
    return replace(view, coordinates=coordinates, fields=view.fields[:, kept])


def _cut_indices(size: int) -> np.ndarray:
    """Space the cuts evenly along an axis. They end at its last point, and leave out its first."""
    return np.unique(np.linspace(0, size - 1, CUTS + 1).round().astype(int)[1:])


def _label(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.4g}"


def draw(row: SubFigure, view: View, names: list[str]) -> None:
    """Draw the target, the prediction of each model in `names`, and their errors, in one row of panels."""
    axes = row.subplots(1, column_count(view))
    if view.is_number:
        _draw_bars(axes, view, names)
    elif view.is_curve:
        _draw_curves(axes, view, names)
    else:
        _draw_maps(row, axes, view, names)


def _draw_bars(axes: Any, view: View, names: list[str]) -> None:
    values = view.fields.ravel()
    colours = [f"C{number}" for number in range(len(names))]
    for axis, title, labels, heights, palette in (
        (axes[0], view.title, ["target", *names], values, ["0.7", *colours]),
        (axes[1], "error (prediction − target)", names, values[1:] - values[0], colours),
    ):
        bars = axis.bar(range(len(labels)), heights, 0.5, color=palette, tick_label=labels)
        axis.bar_label(bars, fmt=_distinguishing_format(heights))
        axis.set(title=title, xlim=(-1, len(labels)))
        axis.margins(y=0.12)


def _distinguishing_format(values: np.ndarray) -> str:
    """Choose enough digits for different values to read differently, as they would not beside a large offset."""

    def count_labels(digits: int) -> int:
        return len({f"{value:.{digits}g}" for value in values})

    enough = next(n for n in range(FEWEST_DIGITS, MOST_DIGITS + 1) if count_labels(n) == count_labels(MOST_DIGITS))
    return f"%.{enough}g"


def _curve_order(x: np.ndarray) -> np.ndarray:
    """Sort a curve's points by position, but leave labels in their order."""
    return np.argsort(x) if x.dtype.kind in "fi" else np.arange(len(x))


def _draw_curves(axes: Any, view: View, names: list[str]) -> None:
    ((label, x),) = view.coordinates.items()
    order = _curve_order(x)
    x = x[order]
    target, *predictions = view.fields[:, order]
    marker = "o" if len(x) <= 32 else None
    lines = axes[0].plot(x, target, color="0.7", linewidth=3.5, marker=marker, markersize=7)
    for number, predicted in enumerate(predictions):
        style = {"color": f"C{number}", "marker": marker, "markersize": 3, "linewidth": 1.2}
        lines += axes[0].plot(x, predicted, **style)
        axes[1].plot(x, predicted - target, **style)
    # The labels are passed outright, because Matplotlib hides labels that start with an underscore.
    axes[0].legend(lines, ["target", *(f" {name}" if name.startswith("_") else name for name in names)], frameon=False)
    axes[1].axhline(0, color="0.7", linewidth=0.8, zorder=0)
    for axis, title in zip(axes, (view.title, "error (prediction − target)"), strict=True):
        axis.set(title=title, xlabel=printable(label))
        if view.is_logarithmic:
            _use_log_x(axis, x)


def _draw_maps(row: SubFigure, axes: Any, view: View, names: list[str]) -> None:
    """Draw all values on one colour scale, and all errors on another."""
    target, *predictions = view.fields
    errors = [predicted - target for predicted in predictions]
    known = view.fields[np.isfinite(view.fields)]
    scale = {"cmap": "viridis", "vmin": known.min(), "vmax": known.max()} if known.size else {}
    largest = float(np.nan_to_num(np.abs(errors)).max()) or 1.0
    count = len(view.fields)
    titles = [
        f"{view.title}: target",
        *(f"prediction: {name}" for name in names),
        *(f"error: {name}" for name in names),
    ]
    for position, (axis, field) in enumerate(zip(axes, [target, *predictions, *errors], strict=True)):
        colours = scale if position < count else {"cmap": "RdBu_r", "vmin": -largest, "vmax": largest}
        drawn = _draw_map(axis, view, field, colours)
        axis.set_title(titles[position])
        if position in (count - 1, len(axes) - 1):
            row.colorbar(drawn, ax=axis).formatter.set_powerlimits((-3, 4))  # type: ignore[attr-defined]


def draw_errors(figure: Figure, axes: list[Axes], view: View, titles: list[str]) -> None:
    """Draw the target, then each absolute error on one colour scale, which is logarithmic so that none is hidden."""
    target, *predictions = view.fields
    errors = np.abs(np.array(predictions) - target)
    largest = float(np.nan_to_num(errors, posinf=0).max()) or 1.0
    colours = {"cmap": "magma", "norm": LogNorm(largest / ERROR_RANGE, largest, clip=True)}
    figure.colorbar(_draw_map(axes[0], view, target, {"cmap": "viridis"}), cax=axes[0].inset_axes((1.03, 0, 0.05, 1)))
    drawn = [_draw_map(axis, view, error + 1e-30, colours) for axis, error in zip(axes[1:], errors, strict=True)]
    figure.colorbar(drawn[0], ax=axes, label="absolute error", extend="min", aspect=40, format="%g")
    for axis, title in zip(axes, [f"{view.title}: target", *titles], strict=True):
        axis.set_title(title)


def draw_error_field(figure: Figure, axis: Axes, view: View, *, is_pooled: bool) -> None:
    """Draw a view whose one field is an error. Pooled points come from several samples, and are not joined."""
    (field,) = view.fields
    axis.set_title(view.title)
    if not view.is_curve:
        figure.colorbar(_draw_map(axis, view, field, {"cmap": "magma", "vmin": 0}), ax=axis, format="%.2g")
        return
    ((label, x),) = view.coordinates.items()
    order = _curve_order(x)
    is_dotted = is_pooled or x.dtype.kind not in "fi" or len(x) == 1
    axis.plot(x[order], field[order], "o" if is_dotted else "-", markersize=2.5 if is_pooled else 5)
    axis.set(xlabel=printable(label), ylim=(0, None))
    if view.is_logarithmic:
        _use_log_x(axis, x)


def _use_log_x(axis: Axes, x: np.ndarray) -> None:
    axis.set_xscale("log")
    axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if np.nanmax(x) < 1e3 * np.nanmin(x) else (1,)))
    axis.xaxis.set_major_formatter("{x:g}")
    axis.xaxis.set_minor_formatter("")


def _draw_map(axis: Axes, view: View, field: np.ndarray, colours: dict[str, Any]) -> Any:
    """Draw a field on a grid, a mesh or scattered points, and return what a colour bar can describe."""
    axis.set_facecolor("0.9")
    if field.ndim == 2:
        (y_name, y), (x_name, x) = view.coordinates.items()
        axis.set(xlabel=printable(x_name), ylabel=printable(y_name))
        rows, cols = np.argsort(y), np.argsort(x)
        return axis.pcolormesh(x[cols], y[rows], field[rows][:, cols], shading="nearest", rasterized=True, **colours)
    # A mesh in three dimensions is seen along the axis in which it is thinnest.
    widest = sorted(view.coordinates, key=lambda name: np.nanstd(view.coordinates[name]))[-2:]
    (x_name, x), (y_name, y) = ((name, c) for name, c in view.coordinates.items() if name in widest)
    axis.set(xlabel=printable(x_name), ylabel=printable(y_name))
    known = np.isfinite(x) & np.isfinite(y) & np.isfinite(field)
    x, y, field = x[known], y[known], field[known]
    if len(x) and 0.25 < np.ptp(x) / (np.ptp(y) or np.inf) < 4:
        axis.set_aspect("equal", adjustable="box")
    triangles = triangulation(x, y) if len(view.coordinates) == 2 else None
    if triangles is None:
        return axis.scatter(x, y, c=field, s=12, linewidths=0, **colours)
    return axis.tripcolor(triangles, field, shading="gouraud", rasterized=True, **colours)


def triangulation(x: np.ndarray, y: np.ndarray) -> Triangulation | None:
    """Triangulate the points, or return None if they fill no area, as on an airfoil's surface."""
    try:
        mesh = Triangulation(x, y)
    except (ValueError, RuntimeError):
        return None
    corners = (x + 1j * y)[mesh.triangles]
    edges = np.abs(corners - np.roll(corners, 1, axis=1))
    nodes = np.column_stack([x, y])
    spacing = KDTree(nodes).query(nodes, [min(NEIGHBOURS, len(x))])[0][:, 0]
    too_long = edges.max(axis=1) > LONGEST_EDGE * spacing[mesh.triangles].max(axis=1)
    mesh.set_mask(too_long)
    # Inside a filled region there are two triangles to a node. Along a curve there is at most one.
    return mesh if (~too_long).sum() > 1.2 * len(x) else None
