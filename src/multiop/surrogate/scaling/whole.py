"""The scaling of all variables, which turns data into `Samples`."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from multiop.data.files.streamed import StreamedData
from multiop.data.geometry.per_operator import label_of
from multiop.data.operator_data import OperatorData, description_of
from multiop.data.schema.checks import check_not_negative, check_positive
from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout, columns
from multiop.errors import MultiopError, warn
from multiop.models.batch import Inputs, Outputs, Params, Points, Samples
from multiop.surrogate.io.container import part_of
from multiop.surrogate.scaling import statistics, version_1
from multiop.surrogate.scaling.extents import Extents, extents_of
from multiop.surrogate.scaling.log_scale import LogScale
from multiop.surrogate.scaling.moments import VALUES_PER_CHUNK, counts_and_means
from multiop.surrogate.scaling.statistics import ScalingRules
from multiop.surrogate.scaling.variable import VariableScaling

CHUNKS_PER_READ = 16
VALUES_FOR_STATISTICS = 4_000_000
# Larger sets are held in float32 whatever their type: only the closed-form models could use the rest.
MOST_FLOAT64_VALUES = 30_000_000
# An output this many times its variation away from zero keeps only five digits of that variation in float32.
FAR_FROM_ZERO = 100
# In the loss, no sample counts as smaller than this share of the median one.
SMALLEST_NORM = 0.5

Values = Mapping[str, np.ndarray] | Mapping[str, Tensor]
"""Variables by name, samples first, in physical units."""


class Scaling(nn.Module):
    """Holds one `VariableScaling` for each input, parameter and output, in that order, and by name in `of`."""

    has_loss_of_version_1: Tensor | None
    """This is set where a fit goes on from a checkpoint of that format version."""

    def __init__(self, layout: Layout, sentinels: Mapping[str, list[float]] | None = None) -> None:
        super().__init__()
        self.layout = layout
        variables = layout.description.with_role("input", "param", "output")
        self.of = {variable.name: VariableScaling(variable, layout) for variable in variables}
        self.variables = nn.ModuleList(self.of.values())
        self.register_buffer("has_loss_of_version_1", None)
        for name, numbers in (sentinels or {}).items():
            self.of[name].sentinels = torch.tensor(numbers, dtype=torch.float64)

    @classmethod
    def restored(cls, layout: Layout, state: Mapping[str, Tensor]) -> Self:
        """Rebuild a scaling from its `state_dict`."""
        scaling = cls(layout)
        scaling.has_loss_of_version_1 = state.get("has_loss_of_version_1")
        for number, variable in enumerate(scaling.of.values()):
            variable.restore(part_of(state, f"variables.{number}"))
        return scaling

    @classmethod
    def measured(
        cls,
        layout: Layout,
        data: OperatorData,
        rows: np.ndarray,
        extents: Extents | None = None,
        rules: ScalingRules = ScalingRules(),  # noqa: B008 - it is frozen
    ) -> Self:
        """Measure centres and scales on the first of the rows, and take ranges from the extents or all the data."""
        scaling = cls(layout, rules.sentinels)
        extents = extents or scaling.extents(data)
        arrays = scaling._first_values(data, rows)
        for number, (name, of) in enumerate(scaling.of.items()):
            if of.variable.categories:
                continue
            of.lowest.copy_(torch.from_numpy(extents[f"{number}.lowest"]))
            of.highest.copy_(torch.from_numpy(extents[f"{number}.highest"]))
            if of.known is not None:
                of.known.copy_(torch.from_numpy(extents[f"{number}.known"]))
            counts, mean = counts_and_means(arrays[name], of.as_tensor)
            if of.entries < len(mean):
                counts, mean = counts.sum(), counts @ mean / counts.sum()
            of.mean.copy_(torch.where(counts > 0, mean, (of.lowest + of.highest) / 2))
            if of.variable.log or name in rules.log_entries:
                of.log_scale = _log_scale(of, extents[f"{number}.least_positive"], rules.log_entries.get(name))
        found = statistics.channel_statistics(scaling.of, arrays, layout.description, rules)
        statistics.set_scales(scaling.of, found, rules)
        if rules.as_version_1:
            scaling.has_loss_of_version_1 = torch.tensor(True)
            for name, of in scaling.of.items():
                if not of.variable.categories:
                    version_1.set_scale(of, arrays[name])
        return scaling

    def _first_values(self, data: OperatorData, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: data.dataset[name].values[rows[: max(64, VALUES_FOR_STATISTICS // of.variable.size)]]
            for name, of in self.of.items()
        }

    def extents(self, data: OperatorData) -> Extents:
        """Measure the range of every entry in one block of samples."""
        return extents_of(data, self.of.values())

    def widened(self, data: OperatorData, rows: np.ndarray, extents: Extents, rules: ScalingRules) -> Self:
        """Return a copy for further training on these rows, which scales alike but whose ranges cover theirs too."""
        wider = copy.deepcopy(self)
        wider.has_loss_of_version_1 = torch.tensor(True) if rules.as_version_1 else None
        for name, numbers in rules.sentinels.items():
            wider.of[name].sentinels = torch.tensor(numbers, dtype=torch.float64)
        for number, (name, of) in enumerate(wider.of.items()):
            if of.variable.categories:
                continue
            lowest, highest = (torch.from_numpy(extents[f"{number}.{end}"]) for end in ("lowest", "highest"))
            is_masked = of.lowest.isnan()
            if unused := int((is_masked & ~lowest.isnan()).sum()):
                warn(f"'{name}' has values at {unused} points that were masked for the first model. They stay masked.")
            if of.log_scale is not None and of.log_scale.knee is None:
                check_positive(name, lowest.numpy())
            of.lowest.copy_(of.lowest.fmin(lowest).masked_fill(is_masked, math.nan))
            of.highest.copy_(of.highest.fmax(highest).masked_fill(is_masked, math.nan))
        found = statistics.channel_statistics(wider.of, wider._first_values(data, rows), self.layout.description, rules)
        for of in wider.outputs:
            statistics.update_variation(of, found[of.variable.name])
        return wider

    @property
    def outputs(self) -> list[VariableScaling]:
        """The scalings of the outputs, in their order."""
        return [self.of[output.name] for output in self.layout.description.outputs]

    def output_sizes(self, points: Points | None) -> list[int]:
        """Count each output's entries. At `points` there may be another number of them than in training."""
        return [at.shape[-2] for at in points] if points else [of.variable.size for of in self.outputs]

    @property
    def needs_float64(self) -> bool:
        """Whether an output lies so far from zero that float32 would blur its variation."""
        return any(
            bool(((of.centre.abs() > FAR_FROM_ZERO * of.variation) & (of.variation > 0)).any())
            for of in self.outputs
            if of.log_scale is None
        )

    def absent(self, name: str, given: Values) -> Tensor:
        """Return which entries of a variable had no value in training, for each sample if its label decides that."""
        scaling, label = self.of[name], label_of(self.layout.description)
        if scaling.known is None or label is None:
            return scaling.lowest.isnan()
        operators = self.of[label.name].as_tensor(given[label.name]).int().argmax(dim=1)
        return ~scaling.known[operators]

    def encode_given(self, given: Values) -> tuple[Inputs, Params]:
        """Scale the inputs and the parameters, and set each side by side, differentiably and without checks."""
        description = self.layout.description
        return self._side_by_side(description.inputs, given), self._side_by_side(description.params, given)

    def _side_by_side(self, variables: tuple[Variable, ...], given: Values) -> Tensor:
        if not variables:
            count = given[next(iter(given))].shape[0]
            return torch.zeros(count, 0, dtype=torch.float64, device=next(self.buffers()).device)
        parts = [self._encode_masked(variable, given) for variable in variables]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def _encode_masked(self, variable: Variable, given: Values) -> Tensor:
        """Scale one variable, with 0 at the entries that had no value in training."""
        scaling = self.of[variable.name]
        flat = scaling.as_tensor(given[variable.name])
        if variable.categories:
            return flat
        absent = self.absent(variable.name, given)
        if torch.is_grad_enabled():
            # A NaN there would be masked in the result, but not in the gradient.
            flat = flat.masked_fill(absent, 1.0)
        return scaling.encode(flat).masked_fill_(absent, 0.0)

    @torch.no_grad()
    def given(self, arrays: Mapping[str, np.ndarray]) -> tuple[Inputs, Params]:
        """Scale the inputs and the parameters as `encode_given` does, and refuse values that cannot be scaled."""
        description = self.layout.description
        for variable in description.with_role("input", "param"):
            log_scale = self.of[variable.name].log_scale
            if log_scale is not None and log_scale.knee is None:
                check_positive(variable.name, arrays[variable.name])
        u, alpha = self.encode_given(arrays)
        _check_no_gaps(u, description.inputs)
        _check_no_gaps(alpha, description.params)
        return u, alpha

    def points(self, arrays: Mapping[str, np.ndarray]) -> Points | None:
        """Return each sample's points for every output, or None if all samples share the training points."""
        if not self.layout.geometry.varies:
            return None
        each = (self.layout.points(output, arrays) for output in self.layout.description.outputs)
        tensors = (torch.from_numpy(points).double() for points in each)
        return tuple(fill_padding(points) if points.sum().isnan() else points for points in tensors)

    def samples(self, data: OperatorData, rows: np.ndarray, groups: np.ndarray | None = None) -> Samples:
        """Scale these rows of the data for training, in chunks, so that the only whole copy is the result."""
        per_sample = sum(variable.size for variable in self.layout.description.variables if variable.per_sample)
        wholes: list[Tensor] = []
        meshes: list[Tensor] = []
        has_mask, is_large = False, per_sample * len(data) > MOST_FLOAT64_VALUES
        for places, chunk in _chunks(data, rows, math.ceil(VALUES_PER_CHUNK / per_sample)):
            y, norms = self._targets(chunk, is_large and not self.has_loss_of_version_1)
            has_mask = has_mask or bool(y.sum().isnan())
            parts = (*self.given(chunk), y, norms)
            positions = self.points(chunk) or ()
            if not wholes:
                is_precise = any(values.dtype == np.float64 for values in chunk.values())
                dtype = np.float64 if is_precise and not is_large else np.float32
                wholes = [_allocated(len(rows), part, dtype) for part in parts]
                meshes = [_allocated(len(rows), at, np.float64) if at.ndim == 3 else at for at in positions]
            own_points = [pair for pair in zip(meshes, positions, strict=True) if pair[0].ndim == 3]
            for whole, part in (*zip(wholes, parts, strict=True), *own_points):
                whole[places] = part if isinstance(places, slice) else part.to(whole.dtype)
        u, alpha, y, norms = wholes
        mask = y.isnan().logical_not_() if has_mask else None
        points = tuple(meshes) or None
        return Samples(
            u,
            alpha,
            y.nan_to_num_() if has_mask else y,
            version_1.floor_norms(norms) if self.has_loss_of_version_1 else _floor_norms(norms.float(), y.shape[1]),
            mask,
            points,
            None if groups is None else torch.from_numpy(groups[rows]),
            scales={name: (of.centre, of.scale) for name, of in self.of.items()},
            quantities=self._quantities(self.output_sizes(points)),
        )

    def _targets(self, arrays: Mapping[str, np.ndarray], is_single: bool) -> tuple[Outputs, Tensor]:
        """Return the scaled outputs, and each sample's distance from its mean, which no choice of a zero changes."""
        parts, squares = [], []
        for of in self.outputs:
            values = arrays[of.variable.name]
            scaled = of.encode_in_single_precision(values) if is_single else of.encode(of.as_tensor(values))
            if self.layout.geometry.varies:
                is_padding = np.isnan(self.layout.points(of.variable, arrays)).any(axis=-1)
                scaled.masked_fill_(torch.from_numpy(is_padding), torch.nan)
            parts.append(scaled)
            if self.has_loss_of_version_1:
                squares.append(version_1.squared_sizes(of, scaled))
            elif of.log_scale is None:
                squares.append(_squared_deviations(of.by_channel(scaled)).double())
            else:
                # An error in a logarithm is already relative.
                squares.append((~scaled.isnan()).sum(dim=1).double())
        y = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        return y, torch.stack(squares).sum(dim=0).sqrt()

    def _quantities(self, sizes: list[int]) -> Tensor | None:
        """Number each column of the outputs by its channel, or by the vector that it is part of."""
        vectors = self.layout.description.vectors
        numbers: dict[object, int] = {}
        parts = []
        for of, size in zip(self.outputs, sizes, strict=True):
            vector = next((names for names in vectors if of.variable.name in names), None)
            keys = [vector or (of.variable.name, channel) for channel in range(of.centre.numel())]
            of_channels = torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys])
            parts.append(of.per_entry(of_channels.reshape(of.centre.shape), size).expand(size))
        return torch.cat(parts) if len(numbers) > 1 else None


def fill_padding(points: Tensor) -> Tensor:
    """Move the NaN rows of (..., point, coordinate) to the mean of the others, where a model can be evaluated."""
    return torch.where(points.isnan(), points.nanmean(dim=-2, keepdim=True), points)


def _check_no_gaps(scaled: Tensor, variables: tuple[Variable, ...]) -> None:
    # A sum is the quickest way to see that there is no NaN.
    if scaled.sum().isnan() and (is_missing := scaled.isnan()).any():
        name = next(name for name, at in columns(variables).items() if is_missing[:, at].any())
        raise MultiopError(f"'{name}' is missing (NaN) at points where the training data had values. Fill the gaps.")


def _log_scale(scaling: VariableScaling, least_positive: np.ndarray, entries: Tensor | None) -> LogScale:
    """Choose a log scale. If it must reach zero, or the user did not ask for it, it gets a knee."""
    if entries is not None:
        return LogScale(torch.from_numpy(least_positive / 10).where(entries, 1.0).double(), entries)
    check_not_negative(scaling.variable.name, scaling.lowest.numpy())
    if not (scaling.lowest == 0).any():
        return LogScale()
    knee = torch.from_numpy(least_positive if scaling.by_entry else least_positive.min(keepdims=True))
    return LogScale(knee.nan_to_num(posinf=1.0).double())


def _squared_deviations(channels: Tensor) -> Tensor:
    """Sum, for each sample, the squared distances from the mean of each of its channels."""
    means = channels.mean(dim=2, keepdim=True)
    if means.isnan().any():
        return (channels - channels.nanmean(dim=2, keepdim=True)).square().nansum(dim=(1, 2))
    return (channels - means).square_().sum(dim=(1, 2))


def _floor_norms(norms: Tensor, width: int) -> Tensor:
    """Raise small norms. A flat sample, such as a run without load, has no size and counts as a typical one."""
    is_flat = norms <= 1e-4 * norms.max().clamp_min(math.sqrt(width) / 100)
    if is_flat.all():
        return torch.full_like(norms, math.sqrt(width))
    median = norms[~is_flat].median()
    return norms.hypot(SMALLEST_NORM * median).where(~is_flat, median)


def _allocated(count: int, part: Tensor, dtype: type[np.floating]) -> Tensor:
    """Return room for `count` rows like the part's. NumPy asks for huge pages, which are far quicker to fill."""
    return torch.from_numpy(np.empty((count, *part.shape[1:]), dtype))


def _chunks(data: OperatorData, rows: np.ndarray, size: int) -> Iterator[tuple[slice | Tensor, dict[str, np.ndarray]]]:
    """Yield places among the rows, with their values. Files are read in their own order, many chunks at once."""
    names = [variable.name for variable in description_of(data).variables if variable.per_sample]
    if not isinstance(data, StreamedData):
        arrays = {name: data.dataset[name].values for name in names}
        for places in (slice(start, start + size) for start in range(0, len(rows), size)):
            yield places, {name: values[rows[places]] for name, values in arrays.items()}
        return
    order = np.argsort(rows)
    for start in range(0, len(rows), CHUNKS_PER_READ * size):
        read = order[start : start + CHUNKS_PER_READ * size]
        dataset = data[rows[read]].dataset
        arrays = {name: dataset[name].values for name in names}
        for some in (slice(at, at + size) for at in range(0, len(read), size)):
            yield torch.from_numpy(read[some]), {name: values[some] for name, values in arrays.items()}
