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
    """They are compared in float32, because a file may have rounded them to that."""
    return np.where(np.isin(values.astype(np.float32), np.array(sentinels, dtype=np.float32)), np.nan, values)


class VariableScaling(nn.Module):
    """(level − centre) / scale, where the level is the value or its logarithm, and the range of each entry.

    `centre`, `scale` and `variation` have an axis for each of the variable's, of length 1 except along its channels.
    So each channel has its own, and shifting a function along its grid commutes with scaling it. An output channel
    that is one constant has the scale 0, and is predicted exactly.
    """

    centre: Tensor
    scale: Tensor
    variation: Tensor
    """Of an output: the root mean square distance of its levels from their training mean. 0 where it has none."""
    lowest: Tensor
    highest: Tensor
    """These two are NaN at the points of a fixed mask."""
    mean: Tensor
    known: Tensor | None
    """(label, entry), where operators have their own sensors or points."""
    sentinels: Tensor | None
    """Numbers such as −9999 that stand for a missing value."""

    def __init__(self, variable: Variable, layout: Layout) -> None:
        super().__init__()
        self.variable, self.layout = variable, layout
        self.by_entry = variable.role == "param" and not layout.is_function(variable)
        self.log_scale = LogScale() if variable.log else None
        for name, start in (("centre", 0.0), ("scale", 1.0), ("variation", 0.0)):
            self.register_buffer(name, torch.full((1,) * len(variable.dims), start, dtype=torch.float64))
        # Where samples have their own points, an entry is no fixed place, and one figure serves for all.
        self.entries = 1 if variable.role == "output" and not layout.geometry.has_common_nodes else variable.size
        for name in ("lowest", "highest", "mean"):
            self.register_buffer(name, torch.zeros(self.entries, dtype=torch.float64))
        described, label = layout.description, label_of(layout.description)
        has_own = {"input": described.sensors_differ, "output": described.points_differ}
        count = len(label.categories or ()) if label and has_own.get(variable.role) else 0
        self.register_buffer("known", torch.ones(count, variable.size, dtype=torch.bool) if count else None)
        self.register_buffer("sentinels", None)

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Take stored tensors, whose shapes depend on the channels that were found in training."""
        state = dict(state)
        if "variation" not in state:
            # Format version 1 has flat figures: one for the whole variable, or one for each entry.
            shape = self.variable.shape if len(state["scale"]) > 1 else self.scale.shape
            state |= {name: state[name].reshape(shape) for name in ("centre", "scale")}
            state["variation"] = self.variation
        for name in ("centre", "scale", "variation", "sentinels"):
            setattr(self, name, state.get(name))
        if "log_scale.knee" in state:
            self.log_scale = LogScale(state["log_scale.knee"], state.get("log_scale.entries"))
        self.load_state_dict(state)

    def range(self) -> dict[str, Any]:
        """For each entry of a short vector, and overall otherwise."""
        if self.variable.categories:
            return {}
        if self.by_entry and 1 < self.variable.size <= LISTED_ENTRIES and not self.lowest.isnan().any():
            return {"min": self.lowest.tolist(), "max": self.highest.tolist()}
        return {"min": float(np.nanmin(self.lowest.numpy())), "max": float(np.nanmax(self.highest.numpy()))}

    def is_logarithmic(self) -> Tensor:
        """For each entry, whether models see its logarithm."""
        entries = None if self.log_scale is None else self.log_scale.entries
        return torch.full((self.variable.size,), self.log_scale is not None) if entries is None else entries

    def with_gaps(self, values: np.ndarray) -> np.ndarray:
        """The values, with NaN in place of the sentinels."""
        return values if self.sentinels is None else with_gaps(values, self.sentinels.tolist())

    def as_tensor(self, values: np.ndarray) -> Tensor:
        """(sample, entry) in float64, with labels as one-hot rows."""
        categories = self.variable.categories
        if categories is None:
            copy = np.array(self.with_gaps(values), dtype=np.float64, order="C")
            return torch.from_numpy(copy).reshape(len(values), -1)
        numbers = {label: number for number, label in enumerate(categories)}
        for label in set(values.ravel().tolist()) - set(numbers):
            raise unknown("label", label, categories, f" among the training values of '{self.variable.name}'")
        return functional.one_hot(torch.tensor([numbers[v] for v in values.ravel()]), len(categories)).double()

    def shape_of(self, width: int) -> tuple[int, ...]:
        """The shape of a sample with so many entries. Only the number of its own points can differ from training."""
        shape = list(self.variable.shape)
        if width != self.variable.size:
            axis = self.variable.dims.index(self.layout.mesh_dims(self.variable)[0])
            shape[axis] = shape[axis] * width // self.variable.size
        return tuple(shape)

    def per_entry(self, figures: Tensor, width: int | None = None, points: Tensor | None = None) -> Tensor:
        """Each channel's figure at each of its entries, or at `points` with the columns of `Layout.points`."""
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
        """(sample, entry) as (sample, channel, entry of that channel)."""
        channel_axes = [axis + 1 for axis, count in enumerate(self.centre.shape) if count > 1]
        shaped = flat.reshape(len(flat), *self.shape_of(flat.shape[1]))
        channels_first = shaped.movedim(channel_axes, list(range(1, len(channel_axes) + 1)))
        return channels_first.reshape(len(flat), self.centre.numel(), -1)

    def to_levels(self, values: Tensor) -> Tensor:
        return values if self.log_scale is None else self.log_scale(values)

    def from_levels(self, levels: Tensor) -> Tensor:
        return levels if self.log_scale is None else self.log_scale.inverse(levels)

    def encode(self, values: Tensor) -> Tensor:
        if self.variable.categories:
            return values
        divisor = self.scale.where(self.scale > 0, math.inf)
        centre, divisor = (self.per_entry(figures, values.shape[-1]) for figures in (self.centre, divisor))
        return (self.to_levels(values) - centre) / divisor

    def levels(self, scaled: Tensor, points: Tensor | None = None, dtype: torch.dtype = torch.float64) -> Tensor:
        """Physical values, or their logarithms. `points` say where the entries lie, if not at the training points."""
        centre, scale = (self.per_entry(figures, scaled.shape[-1], points) for figures in (self.centre, self.scale))
        return torch.addcmul(centre.to(dtype), scaled.to(dtype), scale.to(dtype))

    def decode(self, scaled: Tensor, points: Tensor | None = None) -> Tensor:
        return self.from_levels(self.levels(scaled, points))

    def scaled_mean(self, width: int) -> Tensor:
        """The training mean as a model would give it."""
        if self.entries == 1 and self.centre.numel() > 1:
            return self.mean.new_zeros(width)
        return self.encode(self.mean).expand(width)
