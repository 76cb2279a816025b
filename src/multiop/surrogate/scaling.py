"""Between physical values and the scaled, flattened tensors that models see."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from multiop.data.description import Variable
from multiop.data.layout import Layout
from multiop.data.operator_data import OperatorData, layout_of
from multiop.data.own_spaces import known_by_label, label_of
from multiop.errors import MultiopError, unknown, warn
from multiop.models.samples import Inputs, Outputs, Params, Points, Samples

LISTED_ENTRIES = 16
VALUES_PER_CHUNK, CHUNKS_PER_READ = 250_000, 16
VALUES_FOR_STATISTICS = 4_000_000
# Larger sets are held in float32 whatever their type: only the closed-form models could use the rest.
MOST_FLOAT64_VALUES = 30_000_000
# No sample's error counts as relative to less than this share of the typical norm.
SMALLEST_NORM = 1e-2

Extents = dict[str, np.ndarray]
"""The `lowest`, `highest` and `known` of each variable, by its number."""


class VariableScaling(nn.Module):
    """(value − centre) / scale, and the range of each entry in all the data given. NaN there is a fixed mask.

    A function has one centre and scale, so that shifting it commutes with scaling. A vector has one for each
    entry. Outputs are not centred, because errors are relative to their whole size.
    """

    centre: Tensor
    scale: Tensor
    lowest: Tensor
    highest: Tensor
    mean: Tensor
    known: Tensor | None
    """(label, entry), where operators have their own sensors or points."""

    def __init__(self, variable: Variable, layout: Layout) -> None:
        super().__init__()
        self.variable = variable
        self.by_entry = variable.role == "param" and not layout.is_function(variable)
        for name in ("centre", "scale"):
            self.register_buffer(name, torch.ones(variable.size if self.by_entry else 1, dtype=torch.float64))
        # Where samples have their own points, an entry is no fixed place, and one figure serves for all.
        self.entries = 1 if variable.role == "output" and not layout.has_common_nodes else variable.size
        for name in ("lowest", "highest", "mean"):
            self.register_buffer(name, torch.zeros(self.entries, dtype=torch.float64))
        described, label = layout.description, label_of(layout.description)
        has_own = {"input": described.sensors_differ, "output": described.points_differ}
        count = len(label.categories or ()) if label and has_own.get(variable.role) else 0
        self.register_buffer("known", torch.ones(count, variable.size, dtype=torch.bool) if count else None)

    def measure(self, values: np.ndarray) -> None:
        if self.variable.categories:
            return
        some = self.as_tensor(values)
        mean = some.reshape(-1, self.entries).nanmean(dim=0)
        self.mean.copy_(torch.where(mean.isnan(), (self.lowest + self.highest) / 2, mean))
        some = some.log() if self.variable.log else some
        some = some if self.by_entry else some.reshape(-1, 1)
        is_plain_output = self.variable.role == "output" and not self.variable.log
        self.centre.copy_(torch.zeros(1) if is_plain_output else some.nanmean(dim=0).nan_to_num())
        spread = (some - self.centre).square().nanmean(dim=0).sqrt()
        # A constant varies only by rounding, which must not be blown up to size 1.
        varies = spread > 1e-12 * self.centre.abs()
        self.scale.copy_(torch.where(varies, spread, torch.where(self.centre == 0, 1.0, self.centre.abs())))

    def range(self) -> dict[str, Any]:
        """For each entry of a short vector, and overall otherwise."""
        if self.variable.categories:
            return {}
        if self.by_entry and 1 < self.variable.size <= LISTED_ENTRIES and not self.lowest.isnan().any():
            return {"min": self.lowest.tolist(), "max": self.highest.tolist()}
        return {"min": float(np.nanmin(self.lowest.numpy())), "max": float(np.nanmax(self.highest.numpy()))}

    def as_tensor(self, values: np.ndarray) -> Tensor:
        """(sample, entry) in float64, with labels as one-hot rows."""
        categories = self.variable.categories
        if categories is None:
            return torch.from_numpy(np.array(values, dtype=np.float64, order="C")).reshape(len(values), -1)
        numbers = {label: number for number, label in enumerate(categories)}
        for label in set(values.ravel().tolist()) - set(numbers):
            raise unknown("label", label, categories, f" among the training values of '{self.variable.name}'")
        return functional.one_hot(torch.tensor([numbers[v] for v in values.ravel()]), len(categories)).double()

    def encode(self, values: Tensor) -> Tensor:
        if self.variable.categories:
            return values
        return ((values.log() if self.variable.log else values) - self.centre) / self.scale

    def levels(self, scaled: Tensor) -> Tensor:
        """Physical values, or their logarithms."""
        return torch.addcmul(self.centre, scaled.double(), self.scale)

    def decode(self, scaled: Tensor) -> Tensor:
        values = self.levels(scaled)
        return values.exp() if self.variable.log else values


class Scaling(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        variables = layout.description.with_role("input", "param", "output")
        self.of = {variable.name: VariableScaling(variable, layout) for variable in variables}
        self.variables = nn.ModuleList(self.of.values())

    @property
    def needs_float64(self) -> bool:
        """Whether an output lies so far from zero that float32 would blur its variation."""
        outputs = [self.of[output.name] for output in self.layout.description.outputs if not output.log]
        return any(bool((of.centre.abs() > 100 * of.scale).any()) for of in outputs)

    def extents(self, data: OperatorData) -> Extents:
        label, found = label_of(self.layout.description), {}
        for number, (name, variable) in enumerate(self.of.items()):
            values, axis = data.dataset[name].values, 0 if variable.entries > 1 else None
            if not variable.variable.categories:
                found[f"{number}.lowest"] = np.fmin.reduce(values, axis, keepdims=True).ravel()
                found[f"{number}.highest"] = np.fmax.reduce(values, axis, keepdims=True).ravel()
            if variable.known is not None and label:
                labels = data.dataset[label.name].values
                found[f"{number}.known"] = known_by_label(values, labels, label.categories or ())
        return found

    @classmethod
    def measured(cls, layout: Layout, data: OperatorData, rows: np.ndarray, extents: Extents | None = None) -> Self:
        """Centres and scales come from the first of the rows, and ranges from the extents, or all the data."""
        scaling = cls(layout)
        for key, values in (extents or scaling.extents(data)).items():
            scaling.variables.get_buffer(key).copy_(torch.from_numpy(values))
        for name, variable in scaling.of.items():
            variable.measure(
                data.dataset[name].values[rows[: max(64, VALUES_FOR_STATISTICS // variable.variable.size)]]
            )
        return scaling

    def widened(self, extents: Extents) -> Self:
        """A copy that scales alike, with ranges that cover these too."""
        wider = copy.deepcopy(self)
        for number, (name, variable) in enumerate(wider.of.items()):
            if variable.variable.categories:
                continue
            lowest, highest = (torch.from_numpy(extents[f"{number}.{end}"]) for end in ("lowest", "highest"))
            is_masked = variable.lowest.isnan()
            if unused := int((is_masked & ~lowest.isnan()).sum()):
                warn(f"'{name}' has values at {unused} points that were masked for the first model. They stay masked.")
            variable.lowest.copy_(variable.lowest.fmin(lowest).masked_fill(is_masked, math.nan))
            variable.highest.copy_(variable.highest.fmax(highest).masked_fill(is_masked, math.nan))
        return wider

    def absent(self, name: str, arrays: Mapping[str, np.ndarray]) -> Tensor:
        """The entries that had no value in training: for each sample where that depends on its label."""
        scaling, label = self.of[name], label_of(self.layout.description)
        if scaling.known is None or label is None:
            return scaling.lowest.isnan()
        return ~scaling.known[self.of[label.name].as_tensor(arrays[label.name]).argmax(dim=1)]

    def given(self, arrays: Mapping[str, np.ndarray]) -> tuple[Inputs, Params]:
        count = len(next(iter(arrays.values())))
        described, sides = self.layout.description, []
        for variables in (described.inputs, described.params):
            parts = [torch.zeros(count, 0, dtype=torch.float64)]
            for variable in variables:
                scaling = self.of[variable.name]
                scaled = scaling.encode(scaling.as_tensor(arrays[variable.name]))
                if not variable.categories:
                    scaled.masked_fill_(self.absent(variable.name, arrays), 0)
                if scaled.isnan().any():
                    raise MultiopError(
                        f"'{variable.name}' is missing (NaN) at points where the training data had values. "
                        "Fill the gaps."
                    )
                parts.append(scaled)
            sides.append(torch.cat(parts, dim=1))
        return sides[0], sides[1]

    def points(self, arrays: Mapping[str, np.ndarray]) -> Points | None:
        """Each sample's own points. Padding takes a valid point's place, and is masked elsewhere."""
        if not self.layout.is_ragged:
            return None
        filled = []
        for output in self.layout.description.outputs:
            points = torch.from_numpy(self.layout.points(output, arrays)).double()
            filled.append(torch.where(points.isnan(), points.nanmean(dim=-2, keepdim=True), points))
        return tuple(filled)

    def physical(self, scaled: Outputs) -> Outputs:
        outputs = self.layout.description.outputs
        parts = scaled.split([output.size for output in outputs], dim=1)
        return torch.cat([self.of[v.name].decode(part) for v, part in zip(outputs, parts, strict=True)], dim=1)

    def samples(self, data: OperatorData, rows: np.ndarray, groups: np.ndarray | None = None) -> Samples:
        """Built in chunks, so that the only whole copy is the result."""
        described, wholes, has_mask = self.layout.description, list[Tensor](), False
        per_sample = sum(variable.size for variable in described.variables if variable.per_sample)
        own = {c.name: np.empty((len(rows), *c.shape)) for c in layout_of(data).description.coords if c.per_sample}
        for places, chunk in _chunks(data, rows, math.ceil(VALUES_PER_CHUNK / per_sample)):
            y, norms = self._targets(chunk)
            has_mask = has_mask or bool(y.sum().isnan())
            parts = (*self.given(chunk), y, norms)
            is_precise = any(values.dtype == np.float64 for values in chunk.values())
            dtype = torch.float64 if is_precise and per_sample * len(data) <= MOST_FLOAT64_VALUES else torch.float32
            wholes = wholes or [torch.empty(len(rows), *part.shape[1:], dtype=dtype) for part in parts]
            for whole, part in zip(wholes, parts, strict=True):
                whole[torch.from_numpy(places)] = part.to(whole.dtype)
            for name, values in own.items():
                values[places] = chunk[name]
        u, alpha, y, norms = wholes
        mask = ~y.isnan() if has_mask else None
        return Samples(
            u,
            alpha,
            y.nan_to_num_() if has_mask else y,
            norms.float().clamp_min(SMALLEST_NORM * (float(norms.median()) or float(norms.mean()) or 1.0)),
            mask,
            self.points(own),
            None if groups is None else torch.from_numpy(groups[rows]),
            scales={name: (float(of.centre), float(of.scale)) for name, of in self.of.items() if not of.by_entry},
        )

    def _targets(self, arrays: Mapping[str, np.ndarray]) -> tuple[Outputs, Tensor]:
        parts, squares = [], []
        for output in self.layout.description.outputs:
            scaling = self.of[output.name]
            parts.append(scaling.encode(scaling.as_tensor(arrays[output.name])))
            if self.layout.is_ragged:
                parts[-1] += torch.from_numpy(0 * self.layout.points(output, arrays).sum(axis=-1))
            # An error in a logarithm is already relative.
            size = (0 * parts[-1] + 1) / scaling.scale if output.log else parts[-1]
            squares.append(size.square().nansum(dim=1))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1), torch.stack(squares).sum(dim=0).sqrt()


def united(first: Extents, second: Extents) -> Extents:
    return {key: (np.fmin if key.endswith("lowest") else np.fmax)(first.get(key, v), v) for key, v in second.items()}


def _chunks(data: OperatorData, rows: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Places among the rows, with their values. They are read in the data's own order, many chunks at once."""
    order, names = np.argsort(rows), [v.name for v in layout_of(data).description.variables if v.per_sample]
    for start in range(0, len(rows), CHUNKS_PER_READ * size):
        places = order[start : start + CHUNKS_PER_READ * size]
        dataset = data[rows[places]].dataset
        arrays = {name: dataset[name].values for name in names}
        for at in range(0, len(places), size):
            yield places[at : at + size], {name: values[at : at + size] for name, values in arrays.items()}
