"""The scaling of one variable."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from multiop.data.geometry.per_operator import label_of
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout
from multiop.errors import unknown
from multiop.surrogate.scaling.log_scale import LogScale

LISTED_ENTRIES = 16


@np.errstate(over="ignore")
def with_gaps(values: np.ndarray, sentinels: list[float]) -> np.ndarray:
    """Replace the sentinels by NaN. They are compared in float32, because a file may have rounded them to that."""
    return np.where(np.isin(values.astype(np.float32), np.array(sentinels, dtype=np.float32)), np.nan, values)


class VariableScaling(nn.Module):
    """Scales one variable as (level − centre) / scale, where a level is a value or its logarithm.

    `centre`, `scale` and `variation` have an axis for each of the variable's, of length 1 except along its channels.
    So each channel has its own, and shifting a function along its grid commutes with scaling it. An output channel
    that is one constant has the scale 0, and is predicted exactly.
    """

    centre: Tensor
    scale: Tensor
    variation: Tensor
    """The root mean square distance of an output's levels from their training mean, or 0 if they do not vary."""
    lowest: Tensor
    highest: Tensor
    """These two are NaN at the points of a fixed mask."""
    mean: Tensor
    known: Tensor | None
    """Where operators differ in their sensors or points, this says which each has, as (label, entry)."""
    sentinels: Tensor | None
    """These numbers, such as −9999, stand for a missing value."""
    limits: Tensor | None
    """An output is clipped to these two bounds, if the user gave any."""

    def __init__(self, variable: Variable, layout: Layout) -> None:
        super().__init__()
        self.variable, self.layout = variable, layout
        self.by_entry = variable.role == "param" and not layout.is_function(variable)
        self.log_scale = LogScale() if variable.log else None
        for name, start in (("centre", 0.0), ("scale", 1.0), ("variation", 0.0)):
            self.register_buffer(name, torch.full((1,) * len(variable.dims), start, dtype=torch.float64))
        # Where samples have their own points, an entry is no fixed place, and one statistic serves for all.
        self.entries = 1 if variable.role == "output" and not layout.geometry.has_common_nodes else variable.size
        for name in ("lowest", "highest", "mean"):
            self.register_buffer(name, torch.zeros(self.entries, dtype=torch.float64))
        self.register_buffer("known", _all_known(variable, layout))
        self.register_buffer("sentinels", None)
        self.register_buffer("limits", None)

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Take stored tensors, whose shapes depend on the channels that were found in training."""
        state = dict(state)
        if "variation" not in state:
            # Format version 1 has flat statistics: one for the whole variable, or one for each entry.
            shape = self.variable.shape if len(state["scale"]) > 1 else self.scale.shape
            state |= {name: state[name].reshape(shape) for name in ("centre", "scale")}
            state["variation"] = self.variation
        for name in ("centre", "scale", "variation", "sentinels", "limits"):
            setattr(self, name, state.get(name))
        if "log_scale.knee" in state:
            self.log_scale = LogScale(state["log_scale.knee"], state.get("log_scale.entries"))
        self.load_state_dict(state)

    def range(self) -> dict[str, Any]:
        """Return the training range as `min` and `max`: for each entry of a short vector, and otherwise overall."""
        if self.variable.categories:
            return {}
        if self.by_entry and 1 < self.variable.size <= LISTED_ENTRIES and not self.lowest.isnan().any():
            return {"min": self.lowest.tolist(), "max": self.highest.tolist()}
        return {"min": float(np.nanmin(self.lowest.numpy())), "max": float(np.nanmax(self.highest.numpy()))}

    def is_logarithmic(self) -> Tensor:
        """Return for each entry whether models see its logarithm."""
        if self.log_scale is not None and self.log_scale.entries is not None:
            return self.log_scale.entries
        return torch.full((self.variable.size,), self.log_scale is not None)

    def with_gaps(self, values: np.ndarray) -> np.ndarray:
        """Return the values with NaN in place of this variable's sentinels."""
        return values if self.sentinels is None else with_gaps(values, self.sentinels.tolist())

    def as_tensor(self, values: np.ndarray | Tensor) -> Tensor:
        """Flatten values to (sample, entry) in float64, with labels as one-hot rows.

        A tensor holds a label as its category's number. An unknown number gives a row of zeros.
        """
        categories = self.variable.categories
        if isinstance(values, Tensor):
            flat = values.reshape(-1, self.variable.size).double()
            if categories is None:
                return flat
            return (flat == torch.arange(len(categories), dtype=flat.dtype, device=flat.device)).double()
        if categories is None:
            copy = np.array(self.with_gaps(values), dtype=np.float64, order="C")
            return torch.from_numpy(copy).reshape(len(values), -1)
        numbers = {label: number for number, label in enumerate(categories)}
        if strangers := set(values.ravel().tolist()) - set(numbers):
            where = f" among the training values of '{self.variable.name}'"
            raise unknown("label", strangers.pop(), categories, where)
        return functional.one_hot(torch.tensor([numbers[v] for v in values.ravel()]), len(categories)).double()

    def shape_of(self, width: int) -> tuple[int, ...]:
        """Return the shape of a sample with so many entries, which differs from training only in its mesh's size."""
        shape = list(self.variable.shape)
        if width != self.variable.size:
            axis = self.variable.dims.index(self.layout.mesh_dims(self.variable)[0])
            shape[axis] = shape[axis] * width // self.variable.size
        return tuple(shape)

    def per_entry(self, figures: Tensor, width: int | None = None, points: Tensor | None = None) -> Tensor:
        """Repeat each channel's figure at its entries, or at `points` with the columns of `Layout.points`."""
        if figures.numel() == 1:
            return figures.reshape(1)
        if points is None:
            return figures.expand(self.shape_of(width or self.variable.size)).flatten()
        place = torch.zeros_like(points[..., 0], dtype=torch.int64)
        for dim, count in zip(self.variable.dims, figures.shape, strict=True):
            if count > 1:
                # An axis of channels has no coordinate of its own, and so lies at i/n.
                column = points[..., self.layout.plain_dims(self.variable).index(dim)]
                place = place * count + (column.nan_to_num() * count).round().long().clamp(0, count - 1)
        return figures.flatten()[place]

    def by_channel(self, flat: Tensor) -> Tensor:
        """Rearrange (sample, entry) as (sample, channel, entry of that channel)."""
        channel_axes = [axis + 1 for axis, count in enumerate(self.centre.shape) if count > 1]
        shaped = flat.reshape(len(flat), *self.shape_of(flat.shape[1]))
        channels_first = shaped.movedim(channel_axes, list(range(1, len(channel_axes) + 1)))
        return channels_first.reshape(len(flat), self.centre.numel(), -1)

    def to_levels(self, values: Tensor) -> Tensor:
        """Take the logarithm of the values, if the variable is on a log scale."""
        return values if self.log_scale is None else self.log_scale(values)

    def from_levels(self, levels: Tensor) -> Tensor:
        """Undo `to_levels`, and clip to any `limits`."""
        values = levels if self.log_scale is None else self.log_scale.inverse(levels)
        if self.limits is None:
            return values
        # Unlike a maximum in ONNX, comparisons leave a NaN as it is.
        low, high = self.limits.to(values)
        return torch.where(values < low, low, torch.where(values > high, high, values))

    def encode(self, values: Tensor) -> Tensor:
        """Scale flattened physical values. The one-hot rows of a label stay as they are."""
        if self.variable.categories:
            return values
        divisor = self.scale.where(self.scale > 0, math.inf)
        centre, divisor = (self.per_entry(figures, values.shape[-1]) for figures in (self.centre, divisor))
        return (self.to_levels(values) - centre).div_(divisor)

    def encode_in_single_precision(self, values: np.ndarray) -> Tensor:
        """Scale values as `encode(as_tensor(values))` does, but twice as fast where they are plain float32."""
        is_extreme = ((self.scale > 0) & (self.scale.log10().abs() > 30)).any()
        if values.dtype != np.float32 or self.log_scale is not None or self.sentinels is not None or is_extreme:
            return self.encode(self.as_tensor(values))
        flat = torch.from_numpy(np.ascontiguousarray(values)).reshape(len(values), -1)
        # What rounding takes from the centre is put back afterwards, so that a large offset costs nothing.
        centre = self.centre.float()
        gain = 1 / self.scale.where(self.scale > 0, math.inf)
        figures = centre, gain, (centre - self.centre) * gain
        centre, gain, correction = (self.per_entry(part.float(), flat.shape[1]) for part in figures)
        return (flat - centre).mul_(gain).add_(correction)

    def levels(self, scaled: Tensor, points: Tensor | None = None, dtype: torch.dtype = torch.float64) -> Tensor:
        """Undo the centre and the scale. `points` say where the entries lie, if not at the training points."""
        centre, scale = (self.per_entry(figures, scaled.shape[-1], points) for figures in (self.centre, self.scale))
        return torch.addcmul(centre.to(dtype), scaled.to(dtype), scale.to(dtype))

    def decode(self, scaled: Tensor, points: Tensor | None = None) -> Tensor:
        """Undo `encode`, to get physical values."""
        return self.from_levels(self.levels(scaled, points))

    def scaled_mean(self, width: int) -> Tensor:
        """Return the training mean as a model would give it, for a sample with so many entries."""
        if self.entries == 1 and self.centre.numel() > 1:
            return self.mean.new_zeros(width)
        return self.encode(self.mean).expand(width)


def _all_known(variable: Variable, layout: Layout) -> Tensor | None:
    """Return the initial `known` of a variable whose entries differ between operators, and otherwise None."""
    description = layout.description
    label = label_of(description)
    differs = {"input": description.sensors_differ, "output": description.points_differ}.get(variable.role)
    if not differs or label is None or not label.categories:
        return None
    return torch.ones(len(label.categories), variable.size, dtype=torch.bool)
