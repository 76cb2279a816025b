"""One output of a surrogate: its module, and the affine maps between that and physical units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import nn

from multiop.data.description import Variable
from multiop.data.layout import width
from multiop.errors import MultiopError, listing, unknown
from multiop.models import name_of
from multiop.models.coordinate_network import CoordinateNetwork, Frame
from multiop.surrogate.surrogate import Surrogate
from multiop.theory.box import Box
from multiop.theory.checks import as_array
from multiop.theory.tracing import reads_alpha


@dataclass(frozen=True)
class Columns:
    """One variable among a module's inputs, which sees (value − centre) · factor."""

    name: str
    role: str
    box: Box
    centre: np.ndarray
    factor: np.ndarray


def published_model(surrogate: Surrogate) -> CoordinateNetwork:
    if not isinstance(model := surrogate._model, CoordinateNetwork):
        raise MultiopError(
            f"The theorems are about the published architectures, but this surrogate is a {name_of(model)}. "
            "Train one with --model net, deeponet, monet or mno."
        )
    return model


@dataclass(frozen=True)
class Physical:
    """The output is offset + scale · module(inputs)."""

    module: nn.Module
    columns: list[Columns]
    offset: float
    scale: float
    is_logarithmic: bool

    @classmethod
    def of(cls, surrogate: Surrogate, output: str | None = None, boxes: Mapping[str, Any] | None = None) -> Self:
        parts = {part[0].name: part for part in published_model(surrogate).parts}
        if output is None and len(parts) > 1:
            raise MultiopError(f"The surrogate has the outputs {listing(parts)}. Choose one with --output.")
        if output is not None and output not in parts:
            raise unknown("output", output, parts)
        variable, module, frame = parts[output or next(iter(parts))]
        described, boxes = surrogate._layout.description, dict(boxes or {})
        given = described.inputs + (described.params if reads_alpha(module) else ())
        columns = [_given(surrogate, v, boxes) for v in given] + _coordinates(surrogate, variable, frame, boxes)
        for name in boxes.keys() - {found.name for found in columns}:
            raise unknown("input", name, (found.name for found in columns), " to give a box")
        scaling, (mean, spread) = surrogate._scaling.of[variable.name], frame.levels[0].tolist()
        scale, centre = float(scaling.scale), float(scaling.centre)
        is_logarithmic = any(v.log for v in (*given, variable, *surrogate._layout.mesh_of(variable)))
        return cls(module, columns, centre + scale * mean, scale * spread, is_logarithmic)

    def joined(self, part: str) -> np.ndarray:
        return np.concatenate([getattr(columns, part) for columns in self.columns])

    @property
    def box(self) -> Box:
        return Box(*(np.concatenate([getattr(c.box, side) for c in self.columns]) for side in ("lower", "upper")))

    @property
    def scaled_box(self) -> Box:
        centre, factor = self.joined("centre"), self.joined("factor")
        return Box((self.box.lower - centre) * factor, (self.box.upper - centre) * factor)

    @property
    def counts(self) -> tuple[int, int, int]:
        u, alpha, x = (sum(len(c.box) for c in self.columns if c.role == role) for role in ("input", "param", "coord"))
        return u, alpha, x


def _box(name: str, size: int, trained: Any, boxes: Mapping[str, Any]) -> Box:
    return Box.of(boxes.get(name, trained), size, f"The box of '{name}'")


def _given(surrogate: Surrogate, variable: Variable, boxes: Mapping[str, Any]) -> Columns:
    name, size, scaling = variable.name, width(variable), surrogate._scaling.of[variable.name]
    if variable.categories:
        return Columns(name, variable.role, _box(name, size, (0, 1), boxes), np.zeros(size), np.ones(size))
    lowest, highest = as_array(scaling.lowest), as_array(scaling.highest)
    factor = np.where(np.isnan(lowest), 0.0, 1 / as_array(scaling.scale))
    if not scaling.by_entry:
        lowest, highest = np.nanmin(lowest), np.nanmax(highest)
    trained = [np.nan_to_num(np.log(side) if variable.log else side) for side in (lowest, highest)]
    centre = np.broadcast_to(as_array(scaling.centre), size)
    return Columns(name, variable.role, _box(name, size, trained, boxes), centre, factor)


def _coordinates(surrogate: Surrogate, output: Variable, frame: Frame, boxes: Mapping[str, Any]) -> list[Columns]:
    layout, found, start = surrogate._layout, [], 0
    ranges = {dim: [(min(points := layout.coordinates[dim]), max(points))] for dim in layout.plain_dims(output)}
    ranges |= {c.name: (np.log(c.bounds) if c.log else np.array(c.bounds)).tolist() for c in layout.mesh_of(output)}
    for name, bounds in ranges.items():
        span = slice(start, start := start + len(bounds))
        box = _box(name, len(bounds), np.transpose(bounds), boxes)
        centre, radius = as_array(frame.centre[span]), as_array(frame.radius[span])
        if frame.periodic[span].any() and np.abs([box.lower - centre, box.upper - centre]).max() > 1.000001 * radius[0]:
            raise MultiopError(
                f"The box of '{name}' must lie within one period, from {centre[0] - radius[0]:g} to "
                f"{centre[0] + radius[0]:g}. Wrap other values into it."
            )
        found.append(Columns(name, "coord", box, centre, 1 / radius))
    return found
