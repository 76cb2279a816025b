"""Fields on a mesh: the prediction, and beside it the truth and the error."""

import os
import textwrap
from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, SubFigure

from multiop.analysis.plots.plot import CHARACTERS_PER_INCH, PANEL_INCHES, STYLE, check_picture_path, save
from multiop.analysis.plots.scenes import Scene
from multiop.data.meshes.geometry import spanned_axes
from multiop.data.meshes.mesh import Mesh, MeshField
from multiop.data.meshes.simplices import Cells
from multiop.errors import MultiopError, unknown
from multiop.terminal import percent, printable


def plot_mesh_fields(
    mesh: Mesh,
    predicted: Mapping[str, MeshField],
    path: str | os.PathLike[str] | None,
    *,
    truth: Mapping[str, MeshField] | None = None,
    title: str | None = None,
) -> Figure:
    """Draw a row for each field, at its last time. A field of several components is drawn as its magnitude.

    Args:
        mesh: The mesh that the fields lie on.
        predicted: The fields to draw, by name.
        path: A `.png`, `.pdf`, `.svg` or `.jpg` file to save the figure to, or None.
        truth: The solver's fields. Those that have a prediction are drawn beside it, with its error.
        title: The figure's heading. By default it is the mesh's name.

    Returns:
        The Matplotlib figure.
    """
    if path is not None:
        check_picture_path(Path(path))
    if not predicted:
        raise MultiopError("There is no field on the mesh to plot.")
    truth = truth or {}
    for name, field in predicted.items():
        _check_field(mesh, name, field, truth.get(name))
    body = Cells(mesh.grid)
    axes = spanned_axes(body)
    scenes = {
        boundary: Scene(body if boundary is None else Cells(mesh.boundaries[boundary]), axes)
        for boundary in {field.boundary for field in predicted.values()}
    }
    columns = 3 if truth.keys() & predicted.keys() else 1
    width = PANEL_INCHES[0] * (columns + 0.6)
    heights = [0.8 + min(0.85 * width / columns * scenes[f.boundary].aspect, 3.6) for f in predicted.values()]
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(width, sum(heights) + 0.4), layout="constrained")
        rows = figure.subfigures(len(predicted), 1, squeeze=False, height_ratios=heights)[:, 0]
        for row, (name, field) in zip(rows, predicted.items(), strict=True):
            _draw_row(row, scenes[field.boundary], name, field, truth.get(name))
        heading = printable(mesh.name if title is None else title)
        figure.suptitle(textwrap.fill(heading, int(CHARACTERS_PER_INCH * width)))
        if path is not None:
            save(figure, Path(path))
    return figure


def _check_field(mesh: Mesh, name: str, field: MeshField, true: MeshField | None) -> None:
    if field.boundary is not None and field.boundary not in mesh.boundaries:
        raise unknown("boundary", field.boundary, mesh.boundaries, f" in '{mesh.name}'")
    grid = mesh.grid if field.boundary is None else mesh.boundaries[field.boundary]
    count = grid.n_points if field.location == "points" else grid.n_cells
    if field.values.shape[1] != count or not count:
        raise MultiopError(
            f"Cannot plot '{name}': it has {field.values.shape[1]:,} values, for {count:,} {field.location}"
            f" of '{field.boundary or mesh.name}'."
        )
    if true is not None and len({(f.location, f.boundary, f.values.shape[1:]) for f in (field, true)}) > 1:
        raise MultiopError(f"Cannot compare '{name}': its prediction and its truth have other places or components.")


def _draw_row(row: SubFigure, scene: Scene, name: str, field: MeshField, true: MeshField | None) -> None:
    values = [np.asarray(given.values[-1], dtype=float) for given in (field, true) if given is not None]
    is_scalar = values[0].shape[1] == 1

    def shown(components: np.ndarray) -> np.ndarray:
        return components[:, 0] if is_scalar else np.linalg.norm(components, axis=1)

    label = name if is_scalar else f"|{name}|"
    label += f" [{field.units}]" if field.units else ""
    label += f" on {field.boundary}" if field.boundary and not name.startswith(f"{field.boundary}/") else ""
    label += ", last time" if len(field.values) > 1 else ""
    maps = [shown(components) for components in values]
    on_values = _colours("viridis", *_bounds(np.concatenate(maps)))
    panels = [(f"{label}: {kind}", each, on_values) for kind, each in zip(("prediction", "target"), maps, strict=False)]
    if true is not None:
        difference = values[0] - values[1]
        is_known = np.isfinite(difference)
        size = np.linalg.norm(values[1][is_known])
        note = f": {percent(float(np.linalg.norm(difference[is_known]) / size))}" if size else ""
        largest = _bounds(np.abs(shown(difference)))[1] or 1.0
        on_errors = _colours("RdBu_r", -largest, largest) if is_scalar else _colours("Reds", 0, largest)
        heading = "error (prediction − target)" if is_scalar else "error |prediction − target|"
        panels.append((heading + note, shown(difference), on_errors))
    axes = row.subplots(1, len(panels), squeeze=False)[0]
    for number, (axis, (heading, drawn, colours)) in enumerate(zip(axes, panels, strict=True)):
        scene.draw(axis, drawn, field.location, colours)
        axis.set_title(printable(heading))
        if number or len(panels) == 1:
            bar = row.colorbar(colours, cax=axis.inset_axes((1.03, 0, 0.04, 1)))
            bar.formatter.set_powerlimits((-3, 4))  # type: ignore[attr-defined]


def _bounds(values: np.ndarray) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    return (float(known.min()), float(known.max())) if known.size else (0.0, 1.0)


def _colours(palette: str, low: float, high: float) -> ScalarMappable:
    margin = 0.0 if high > low else 0.1 * abs(low) or 1.0
    return ScalarMappable(Normalize(low - margin, high + margin), mpl.colormaps[palette].with_extremes(bad="0.6"))
