"""Scaled samples as tensors: the `Batch` that training sees, and `Samples`, its dense form."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from multiop.data.schema.description import Variable
from multiop.memory import release_freed_memory

if TYPE_CHECKING:
    from multiop.models.closed_form.bases import Bases

Inputs = Float[Tensor, "sample sensor"]
Params = Float[Tensor, "sample parameter"]
Outputs = Float[Tensor, "sample point"]
Points = tuple[Float[Tensor, "... _point _coordinate"], ...]
"""The positions of each output's values, after a sample axis if they differ between samples."""

# Every output value counts as a float64, so that a batch is cut at the same places in any precision.
BYTES_PER_VALUE = 8
MANY_VALUES = 8_000_000


class OutputValues(NamedTuple):
    """One output of one or more samples that have equally many values, each tensor as (sample, point)."""

    predicted: Tensor
    true: Tensor
    known: Tensor


AddUp = Callable[[Variable, OutputValues], np.ndarray]
"""Sums something over the points of an output. The first axis of the result is that of the samples."""


@runtime_checkable
class Batch(Protocol):
    """Some scaled samples, in any arrangement. Training, validation and intervals ask nothing else of data.

    The predictions for a batch are one tensor, which the batch alone knows how to read: `Samples` has a row for each
    sample, and a packed form would have a row for each node. Predictions for consecutive batches concatenate along
    the first axis to the predictions for all their samples.
    """

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice | Tensor) -> Self: ...

    @property
    def device(self) -> torch.device:
        """The device that holds the tensors."""

    @property
    def values_per_sample(self) -> int:
        """The number of output values in a sample, on average."""

    def to(self, device: torch.device) -> Self:
        """Return the same samples on a device."""

    def chunks(self, most_bytes: int) -> Iterator[Self]:
        """Yield the samples in order, in runs whose outputs take at most so many bytes, or else one at a time."""

    def errors(self, predicted: Tensor) -> Tensor:
        """Return each sample's L2 error relative to its norm. It is differentiable."""

    def with_rms_errors(self) -> Self:
        """Return the same samples with norms that make `errors` the root mean square error."""

    def sums(self, predicted: Tensor, outputs: Sequence[Variable], add_up: AddUp, most_bytes: int) -> list[np.ndarray]:
        """Return, for each output, what `add_up` gives for each sample. It is shown about `most_bytes` at a time.

        The predictions may be for only the first few samples, and then so are the sums.
        """

    def constant_predictions(self, outputs: Sequence[Variable], values_of: Callable[[Variable, int], Tensor]) -> Tensor:
        """Return the predictions that give every sample `values_of(output, its number of values)`."""

    def to_dense(self, predicted: Tensor, count: int) -> tuple["Samples", Tensor]:
        """Return the first `count` samples and their predictions as rows of one width, padded and masked if need be."""


def bytes_of(batch: Batch, count: int) -> int:
    """Return the size of so many of the batch's samples on average, as `chunks` counts it."""
    return count * batch.values_per_sample * BYTES_PER_VALUE


@dataclass(frozen=True)
class Samples:
    """The dense `Batch`: a row for each sample, with the variables of each role flattened and side by side.

    Training samples are in random order, so the first few are a fair subset.
    """

    u: Inputs
    alpha: Params
    y: Outputs
    """It is zero where masked."""
    norms: Float[Tensor, " sample"]
    """Each sample's error is relative to its norm."""
    mask: Bool[Tensor, "sample point"] | None = None
    """It is true where `y` is known."""
    points: Points | None = None
    """They are set where the points differ between samples."""
    groups: Int[Tensor, " sample"] | None = None
    """Samples of one group must stay on one side of any validation split."""

    is_filled: bool = False
    """Whether `y` holds estimates, not zeros, where it is masked."""
    scales: Mapping[str, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """These are the centre and scale of each variable, which broadcast to its shape."""
    quantities: Int[Tensor, " point"] | None = None
    """Where the outputs hold several channels or vectors, this numbers the one that each column belongs to."""
    bases: "Bases | None" = None
    """They are set on the result of `closed_form.reduction.reduced`, whose columns are their coefficients."""
    reduction: "Samples | None" = field(default=None, init=False)
    """That result for these samples, if it is known. It follows a choice of rows, and `replace` forgets it."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | Tensor) -> "Samples":
        chosen = Samples(
            _rows_of(self.u, rows),
            self.alpha[rows],
            _rows_of(self.y, rows),
            self.norms[rows],
            None if self.mask is None else self.mask[rows],
            None if self.points is None else tuple(at[rows] if at.ndim == 3 else at for at in self.points),
            None if self.groups is None else self.groups[rows],
            self.is_filled,
            self.scales,
            self.quantities,
            self.bases,
        )
        return chosen if self.reduction is None else chosen.remembering(self.reduction[rows])

    def remembering(self, reduction: "Samples") -> "Samples":
        """Return the same samples with their `reduction`."""
        result = replace(self)
        object.__setattr__(result, "reduction", reduction)
        return result

    @property
    def device(self) -> torch.device:
        return self.y.device

    @property
    def values_per_sample(self) -> int:
        return self.y.shape[1]

    def to(self, device: torch.device) -> "Samples":
        if device == self.device:
            return self
        tensors = {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        points = None if self.points is None else tuple(at.to(device) for at in self.points)
        return replace(self, **tensors, points=points)  # type: ignore[arg-type]

    def chunks(self, most_bytes: int) -> Iterator["Samples"]:
        return (self[rows] for rows in self._runs(len(self), most_bytes))

    def errors(self, predicted: Outputs) -> Float[Tensor, " sample"]:
        difference = predicted - self.y.to(predicted.dtype)
        if self.mask is not None:
            difference = difference * self.mask
        return difference.norm(dim=1) / self.norms

    def with_rms_errors(self) -> "Samples":
        return replace(self, norms=torch.full_like(self.norms, math.sqrt(self.values_per_sample)))

    def sums(self, predicted: Outputs, outputs: Sequence[Variable], add_up: AddUp, most_bytes: int) -> list[np.ndarray]:
        sizes = self.output_sizes(outputs)
        by_output = (whole.split(sizes, dim=1) for whole in (predicted, self.y, self.known()))
        sums = []
        for output, found, true, known in zip(outputs, *by_output, strict=True):
            runs = self._runs(len(predicted), most_bytes)
            parts = [add_up(output, OutputValues(found[rows], true[rows], known[rows])) for rows in runs]
            sums.append(np.concatenate(parts))
        return sums

    def constant_predictions(
        self, outputs: Sequence[Variable], values_of: Callable[[Variable, int], Tensor]
    ) -> Outputs:
        row = torch.cat(list(map(values_of, outputs, self.output_sizes(outputs))))
        return row.expand(len(self), -1)

    def to_dense(self, predicted: Tensor, count: int) -> tuple["Samples", Outputs]:
        return self[:count], predicted[:count]

    def _runs(self, count: int, most_bytes: int) -> list[slice]:
        step = max(1, most_bytes // bytes_of(self, 1))
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]

    def output_sizes(self, outputs: Sequence[Variable]) -> list[int]:
        """Return each output's number of columns. Samples with `points` may have more or fewer than its size."""
        if self.points:
            return [at.shape[-2] for at in self.points]
        return [output.size for output in outputs]

    def known(self) -> Bool[Tensor, "sample point"]:
        """Return the mask, or a read-only view that is true everywhere if there is none."""
        return torch.tensor(True, device=self.device).expand_as(self.y) if self.mask is None else self.mask

    def filled(self) -> Outputs:
        """Return `y` with each gap filled by the mean of the other samples at that point."""
        if self.mask is None or self.is_filled:
            return self.y
        return torch.where(self.mask, self.y, self.y.sum(dim=0) / self.mask.sum(dim=0).clamp_min(1))

    @property
    def has_gaps(self) -> bool:
        """Whether the mask differs between samples."""
        return self.mask is not None and bool((self.mask.any(dim=0) != self.mask.all(dim=0)).any())

    @property
    def gaps_mask(self) -> Tensor | None:
        """The mask if it differs between samples, and otherwise None."""
        return self.mask if self.has_gaps else None


def _rows_of(whole: Tensor, rows: slice | Tensor) -> Tensor:
    """Choose rows. NumPy copies many values twice as fast as PyTorch, since it asks for huge pages."""
    if isinstance(rows, Tensor) and whole.is_cpu and len(rows) * whole.shape[1] > MANY_VALUES:
        release_freed_memory()
        return torch.from_numpy(whole.numpy()[rows.numpy()])
    return whole[rows]


def require_dense(batch: Batch) -> Samples:
    """Narrow a batch to `Samples`, for code that reads their columns."""
    if not isinstance(batch, Samples):
        raise TypeError(
            f"This model reads dense Samples, but got a {type(batch).__name__}. "
            "A model for another form of batch overrides `predict`."
        )
    return batch
