"""What the page shows: each output with its axes and its mesh, and each quantity."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from multiop.analysis.explore.controls import Controls
from multiop.analysis.explore.interpolant import packed
from multiop.analysis.plots.panels import triangulation
from multiop.data.build.long_table import POINT
from multiop.data.schema.description import PART, Variable
from multiop.data.schema.layout import Layout
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.scaling import VariableScaling
from multiop.surrogate.scaling.limits import limits_of


@dataclass(frozen=True)
class Result:
    """An output or a quantity, whose values the page holds as one row."""

    name: str
    variation: np.ndarray
    """How much each value varies between designs. Errors are shares of that, so that no unit matters."""
    surrogate_error: float | None
    facts: dict[str, Any]
    """What the page needs to draw it."""
    order: tuple[int, ...] = ()
    """The output's axes in the page's order: channels, then grid axes, then those of the mesh."""
    scaling: VariableScaling | None = None
    nodes: np.ndarray | None = None
    """The (node, axis) positions of an output on a mesh."""
    limits: tuple[float, float] | None = None
    """The bounds that the user gave an output."""

    @classmethod
    def of_output(cls, fitted: FittedModel, output: Variable, controls: Controls) -> Self:
        """Describe one of a surrogate's outputs."""
        layout, scaling = fitted.layout, fitted.scaling.of[output.name]
        plain = layout.plain_dims(output)
        channels = [dim for dim in plain if layout.is_channel(dim)]
        dims = [*channels, *(dim for dim in plain if dim not in channels)]
        order = tuple(output.dims.index(dim) for dim in (*dims, *layout.mesh_dims(output)))

        def by_channel(figures: torch.Tensor) -> np.ndarray:
            arranged = figures.numpy().transpose(order)
            return arranged.reshape(int(np.prod(arranged.shape[: len(channels)])), -1)

        # Files of format version 1 have only the scale, and a constant output has neither.
        variation = scaling.variation.where(scaling.variation > 0, scaling.scale.where(scaling.scale > 0, 1.0))
        lowest, highest = (by_channel(ends.reshape(output.shape)) for ends in (scaling.lowest, scaling.highest))
        ranges = np.column_stack([np.fmin.reduce(lowest, axis=1), np.fmax.reduce(highest, axis=1)])
        knee = None if scaling.log_scale is None else scaling.log_scale.knee
        names, meshes = _meshes(layout, output, controls)
        is_log = len(names) == 1 and layout.mesh_of(output)[0].log
        facts = {
            "name": output.name,
            "units": output.units,
            "axes": [_axis(layout, dim) for dim in dims],
            "mesh": mesh_for_page(names, meshes, is_log=is_log) if meshes else None,
            "ranges": np.nan_to_num(ranges).tolist(),
            "log": scaling.log_scale is not None,
            "knee": None if knee is None else float(knee.flatten()[0]),
        }
        error = fitted.training.variation_by_output.get(output.name, fitted.training.variation_error)
        error = fitted.training.validation_error if error is None else error
        variations = by_channel(variation.expand(output.shape)).ravel()
        limits = limits_of(fitted.scaling).get(output.name)
        return cls(output.name, variations, error, facts, order, scaling, meshes[0] if meshes else None, limits)

    @classmethod
    def of_quantity(cls, name: str, values: np.ndarray, surrogate_error: float | None) -> Self:
        """Describe a quantity, given its values at designs from all over the ranges."""
        known = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        ranges = [[float(known.min()), float(known.max())]]
        facts = {"name": name, "units": None, "axes": [], "mesh": None, "ranges": ranges, "log": False, "knee": None}
        variation = max(known.std(), 1e-6 * np.abs(known).max()) or 1.0
        return cls(name, np.array([variation]), surrogate_error, facts)

    def for_page(self) -> dict[str, Any]:
        """Return what the page needs to draw it. JSON has no infinity, so an open bound is None."""
        limits = [end if np.isfinite(end) else None for end in self.limits or (-np.inf, np.inf)]
        return {"log": False, "knee": None, "mesh": None, "limits": limits} | self.facts

    def places(self) -> np.ndarray:
        """Say where each value lies, as (value, feature) numbers of about unit size. Each channel has a feature."""
        tables = [
            np.eye(count) if axis["channel"] else np.linspace(-2, 2, count)[:, None]
            for axis in self.facts["axes"]
            if (count := len(axis["values"])) > 1
        ]
        if self.nodes is not None:
            tables.append((self.nodes - self.nodes.mean(axis=0)) / (self.nodes.std(axis=0).max() or 1.0))
        rows = np.indices([len(table) for table in tables]).reshape(len(tables), len(self.variation))
        return np.hstack([np.zeros((len(self.variation), 0)), *map(np.ndarray.__getitem__, tables, rows)])

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """Return predictions as (sample, value) in the page's order, as levels that are shares of the variation."""
        rows = values.transpose(0, *(axis + 1 for axis in self.order)).reshape(len(values), -1).astype(np.float64)
        if self.scaling is not None:
            rows = self.scaling.to_levels(torch.from_numpy(rows)).numpy()
        return rows / self.variation


def _axis(layout: Layout, dim: str) -> dict[str, Any]:
    description = layout.description
    values: list[Any] = layout.coordinates[dim].tolist()
    if dim in description.labels or dim == PART:
        values = list(description.labels.get(dim, ("real", "imaginary")))
    elif layout.lacks_positions(dim):
        values = list(range(len(values)))
    name = description.gridded.get(dim, dim) if dim == POINT else dim
    units = description.grid_units.get(dim)
    return {"name": f"{name} [{units}]" if units else name, "values": values, "channel": layout.is_channel(dim)}


def _meshes(layout: Layout, output: Variable, controls: Controls) -> tuple[list[str], list[np.ndarray]]:
    """Return the names of the output's coordinates, and its nodes, once or for each example. A grid has neither."""
    coords = layout.mesh_of(output)
    if not coords:
        return [], []
    names = []
    for coord in coords:
        count, units = layout.components(coord), f" [{coord.units}]" if coord.units else ""
        names += [f"{coord.name}[{i}]{units}" for i in range(count)] if count > 1 else [coord.name + units]
    if layout.geometry.varies:
        examples = controls.examples.values()
        meshes = [layout.nodes(output, {name: v[None] for name, v in example.items()})[0] for example in examples]
    else:
        meshes = [layout.nodes(output)]
    return names, meshes


def mesh_for_page(names: list[str], meshes: list[np.ndarray], *, is_log: bool = False) -> dict[str, Any]:
    """Describe one set of nodes, or one for each example. In a plane they are joined by triangles."""
    # A flat mesh is often stored with three coordinates.
    spread = np.flatnonzero(np.ptp(np.concatenate(meshes), axis=0) > 0)
    kept = spread if len(spread) else np.arange(1)
    joined = triangulation(*np.mean(meshes, axis=0)[:, kept].T) if len(kept) == 2 else None
    return {
        "names": [names[column] for column in kept],
        "axes": len(names),
        "kept": kept.tolist(),
        "nodes": [[packed(nodes[:, column], "<f8") for column in kept] for nodes in meshes],
        "triangles": None if joined is None else packed(joined.get_masked_triangles(), "<u4"),
        "log": is_log,
    }
