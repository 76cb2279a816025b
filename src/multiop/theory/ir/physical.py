"""One output of a surrogate: its module, and the affine maps between that and physical units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from multiop.data.schema.checks import check_positive
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import width
from multiop.errors import MultiopError, listing, unknown
from multiop.models import name_of
from multiop.models.coordinate_network import CoordinateNetwork, Frame
from multiop.surrogate.surrogate import Surrogate
from multiop.theory.checks import as_array
from multiop.theory.ir.box import Box
from multiop.theory.ir.tracing import reads_alpha

FLOAT32_STEP = 2.0**-23


@dataclass(frozen=True)
class Columns:
    """One variable among a module's inputs, which sees (value − centre) · factor."""

    name: str
    role: str
    box: Box
    centre: np.ndarray
    factor: np.ndarray


def published_model(surrogate: Surrogate) -> CoordinateNetwork:
    if not isinstance(surrogate, Surrogate):
        raise MultiopError(f"This takes a Surrogate from fit or load, but got a {type(surrogate).__name__}.")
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
        # Channels with scales of their own occur only in models that cannot be compiled, where this goes unused.
        scale, centre = float(scaling.scale.mean()), float(scaling.centre.mean())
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


def _box(name: str, size: int, trained: Any, boxes: Mapping[str, Any], is_logarithmic: bool = False) -> Box:
    """As the model sees it. A training range is widened, because its ends may have been rounded to float32."""
    box = Box.of(boxes.get(name, trained), size, f"The box of '{name}'")
    if name not in boxes:
        box = Box(box.lower - FLOAT32_STEP * np.abs(box.lower), box.upper + FLOAT32_STEP * np.abs(box.upper))
    if is_logarithmic:
        check_positive(name, box.lower)
    return Box(np.log(box.lower), np.log(box.upper)) if is_logarithmic else box


def _given(surrogate: Surrogate, variable: Variable, boxes: Mapping[str, Any]) -> Columns:
    name, size, scaling = variable.name, width(variable), surrogate._scaling.of[variable.name]
    if variable.categories:
        return Columns(name, variable.role, _box(name, size, (0, 1), boxes), np.zeros(size), np.ones(size))
    lowest, highest = as_array(scaling.lowest), as_array(scaling.highest)
    centre, scale = (as_array(part.expand(variable.shape).flatten()) for part in (scaling.centre, scaling.scale))
    factor = np.where(np.isnan(lowest), 0.0, 1 / scale)
    if not scaling.by_entry:
        ends = as_array(scaling.by_channel(torch.stack([scaling.lowest, scaling.highest])))
        channels = torch.arange(ends.shape[1]).reshape(scaling.centre.shape).expand(variable.shape).flatten().numpy()
        lowest, highest = np.fmin.reduce(ends[0], axis=1)[channels], np.fmax.reduce(ends[1], axis=1)[channels]
    trained = [np.nan_to_num(side, nan=float(variable.log)) for side in (lowest, highest)]
    box = _box(name, size, trained, boxes)
    if scaling.log_scale is not None:
        if scaling.log_scale.knee is None:
            check_positive(name, box.lower)
        box = Box(*(as_array(scaling.to_levels(torch.tensor(side))) for side in (box.lower, box.upper)))
    return Columns(name, variable.role, box, centre, factor)


def _coordinates(surrogate: Surrogate, output: Variable, frame: Frame, boxes: Mapping[str, Any]) -> list[Columns]:
    layout, found, start = surrogate._layout, [], 0
    ranges: dict[str, Any] = {dim: [(min(p := layout.coordinates[dim]), max(p))] for dim in layout.plain_dims(output)}
    ranges |= {coord.name: coord.bounds for coord in layout.mesh_of(output)}
    for name, bounds in ranges.items():
        span = slice(start, start := start + len(bounds))
        centre, radius = as_array(frame.centre[span]), as_array(frame.radius[span])
        box = _box(
            name,
            len(bounds),
            np.transpose(bounds),
            boxes,
            any(c.log and c.name == name for c in layout.mesh_of(output)),
        )
        if frame.periodic[span].any():
            box = _within_period(name, box if name in boxes else None, centre, radius)
        found.append(Columns(name, "coord", box, centre, 1 / radius))
    return found


def _within_period(name: str, box: Box | None, centre: np.ndarray, radius: np.ndarray) -> Box:
    if box is None:
        return Box(centre - radius, centre + radius)
    if np.abs([box.lower - centre, box.upper - centre]).max() > (1 + FLOAT32_STEP) * radius[0]:
        raise MultiopError(
            f"The model reads the periodic '{name}' within one period, from {centre[0] - radius[0]:g} to "
            f"{centre[0] + radius[0]:g}, and a network cannot wrap it. Leave out its box, and wrap values into that."
        )
    return box
