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
from multiop.errors import MultiopError, argument, listing, unknown
from multiop.models import name_of
from multiop.models.coordinate_network import CoordinateNetwork, Frame
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.surrogate import Surrogate, fitted_model
from multiop.theory.checks import as_array, spell_compilable_models
from multiop.theory.ir.box import Box
from multiop.theory.ir.tracing import reads_alpha

FLOAT32_STEP = 2.0**-23


@dataclass(frozen=True)
class Columns:
    """The columns that one variable takes among a module's inputs. The module sees (value − centre) · factor."""

    name: str
    role: str
    box: Box
    centre: np.ndarray
    factor: np.ndarray


def published_model(surrogate: Surrogate) -> CoordinateNetwork:
    """Return the surrogate's model, or raise an error if it is not one of the published architectures."""
    if not isinstance(surrogate, Surrogate):
        raise MultiopError(f"This takes a Surrogate from fit or load, but got a {type(surrogate).__name__}.")
    model = fitted_model(surrogate).model
    if not isinstance(model, CoordinateNetwork):
        raise MultiopError(
            f"The theorems are about the published architectures, but this surrogate is a {name_of(model)}. "
            f"Train one with {spell_compilable_models()}."
        )
    return model


@dataclass(frozen=True)
class Physical:
    """A module with the maps from and to physical units, in which the output is offset + scale · module(inputs)."""

    module: nn.Module
    columns: list[Columns]
    offset: float
    scale: float
    is_logarithmic: bool

    @classmethod
    def of(cls, surrogate: Surrogate, output: str | None = None, boxes: Mapping[str, Any] | None = None) -> Self:
        """Take one output of a surrogate. A variable that `boxes` does not name gets its training range."""
        parts = {part[0].name: part for part in published_model(surrogate).parts}
        if output is None and len(parts) > 1:
            raise MultiopError(f"The surrogate has the outputs {listing(parts)}. Choose one with {argument('output')}.")
        if output is not None and output not in parts:
            raise unknown("output", output, parts)
        variable, module, frame = parts[output or next(iter(parts))]
        fitted = fitted_model(surrogate)
        description = fitted.layout.description
        boxes = dict(boxes or {})
        given = description.inputs + (description.params if reads_alpha(module) else ())
        columns = [_given_columns(fitted, v, boxes) for v in given]
        columns += _coordinate_columns(fitted, variable, frame, boxes)
        for name in boxes.keys() - {found.name for found in columns}:
            raise unknown("input", name, (found.name for found in columns), " to give a box")
        scaling = fitted.scaling.of[variable.name]
        mean, spread = frame.levels[0].tolist()
        # Channels with scales of their own occur only in models that cannot be compiled, where this goes unused.
        scale, centre = float(scaling.scale.mean()), float(scaling.centre.mean())
        is_logarithmic = any(v.log for v in (*given, variable, *fitted.layout.mesh_of(variable)))
        return cls(module, columns, centre + scale * mean, scale * spread, is_logarithmic)

    def all_columns(self, part: str) -> np.ndarray:
        """Return the `centre` or the `factor` of every column, in the order of the module's inputs."""
        return np.concatenate([getattr(columns, part) for columns in self.columns])

    @property
    def box(self) -> Box:
        """Return the box of all inputs, in physical units."""
        return Box(*(np.concatenate([getattr(c.box, side) for c in self.columns]) for side in ("lower", "upper")))

    @property
    def scaled_box(self) -> Box:
        """Return the box of all inputs, as the module sees them."""
        centre, factor = self.all_columns("centre"), self.all_columns("factor")
        return Box((self.box.lower - centre) * factor, (self.box.upper - centre) * factor)

    @property
    def counts(self) -> tuple[int, int, int]:
        """Count the columns of u, of α and of x."""
        u, alpha, x = (sum(len(c.box) for c in self.columns if c.role == role) for role in ("input", "param", "coord"))
        return u, alpha, x


def _box(name: str, size: int, trained: Any, boxes: Mapping[str, Any], is_logarithmic: bool = False) -> Box:
    """Return the box given for `name`, or else its training range, widened in case it was rounded to float32."""
    box = Box.of(boxes.get(name, trained), size, f"The box of '{name}'")
    if name not in boxes:
        box = Box(box.lower - FLOAT32_STEP * np.abs(box.lower), box.upper + FLOAT32_STEP * np.abs(box.upper))
    if not is_logarithmic:
        return box
    check_positive(name, box.lower)
    return Box(np.log(box.lower), np.log(box.upper))


def _given_columns(fitted: FittedModel, variable: Variable, boxes: Mapping[str, Any]) -> Columns:
    """Describe the columns of an input or a parameter."""
    name = variable.name
    size = width(variable)
    scaling = fitted.scaling.of[name]
    if variable.categories:
        return Columns(name, variable.role, _box(name, size, (0, 1), boxes), np.zeros(size), np.ones(size))
    lowest, highest = as_array(scaling.lowest), as_array(scaling.highest)
    centre, scale = (as_array(part.expand(variable.shape).flatten()) for part in (scaling.centre, scaling.scale))
    factor = np.where(np.isnan(lowest), 0.0, 1 / scale)
    if not scaling.by_entry:
        # Every point of a function may take the whole range of its channel.
        ends = as_array(scaling.by_channel(torch.stack([scaling.lowest, scaling.highest])))
        channels = torch.arange(ends.shape[1]).reshape(scaling.centre.shape).expand(variable.shape).flatten().numpy()
        lowest, highest = np.fmin.reduce(ends[0], axis=1)[channels], np.fmax.reduce(ends[1], axis=1)[channels]
    # A masked entry has no range, so it gets a value that its scale allows.
    trained = [np.nan_to_num(side, nan=1.0 if variable.log else 0.0) for side in (lowest, highest)]
    box = _box(name, size, trained, boxes)
    if scaling.log_scale is not None:
        if scaling.log_scale.knee is None:
            check_positive(name, box.lower)
        box = Box(*(as_array(scaling.to_levels(torch.tensor(side))) for side in (box.lower, box.upper)))
    return Columns(name, variable.role, box, centre, factor)


def _coordinate_columns(fitted: FittedModel, output: Variable, frame: Frame, boxes: Mapping[str, Any]) -> list[Columns]:
    """Describe the columns of each coordinate of an output: its grid's axes, and then its mesh's."""
    layout = fitted.layout
    mesh = layout.mesh_of(output)
    ranges: dict[str, Any] = {
        dim: [(min(layout.coordinates[dim]), max(layout.coordinates[dim]))] for dim in layout.plain_dims(output)
    }
    ranges |= {coord.name: coord.bounds for coord in mesh}
    logarithmic = {coord.name for coord in mesh if coord.log}
    found = []
    start = 0
    for name, bounds in ranges.items():
        span = slice(start, start + len(bounds))
        start = span.stop
        centre, radius = as_array(frame.centre[span]), as_array(frame.radius[span])
        box = _box(name, len(bounds), np.transpose(bounds), boxes, name in logarithmic)
        if frame.periodic[span].any():
            box = _within_period(name, box if name in boxes else None, centre, radius)
        found.append(Columns(name, "coord", box, centre, 1 / radius))
    return found


def _within_period(name: str, box: Box | None, centre: np.ndarray, radius: np.ndarray) -> Box:
    """Return the box of a periodic coordinate: one whole period, or the user's if it lies inside that."""
    if box is None:
        return Box(centre - radius, centre + radius)
    if np.abs([box.lower - centre, box.upper - centre]).max() > (1 + FLOAT32_STEP) * radius[0]:
        raise MultiopError(
            f"The model reads the periodic '{name}' within one period, from {centre[0] - radius[0]:g} to "
            f"{centre[0] + radius[0]:g}, and a network cannot wrap it. Leave out its box, and wrap values into that."
        )
    return box
