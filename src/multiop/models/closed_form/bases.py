"""The truncated bases in which a closed form takes wide inputs and gives wide outputs."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from multiop.data.schema.description import Record
from multiop.models.base import Count

# A squared distance below this share of a squared norm is rounding in float32.
ROUNDING = 1e-5


@dataclass(frozen=True)
class Basis:
    """Values ≈ mean + coefficients @ modes, with the strongest mode first. The modes are orthonormal, or nearly so."""

    mean: Float[Tensor, " value"]
    modes: Float[Tensor, "mode value"]
    remainder: float = 0.0
    """The mean squared distance of the training values from the modes' span."""

    def truncated(self, rank: int) -> Self:
        """Return the first modes, which share their memory with these."""
        return replace(self, modes=self.modes[:rank])


class BasisSizes(Record):
    """The number of modes in each of a model's `Bases`."""

    inputs: Count | None
    params: Count | None
    outputs: tuple[tuple[Count, Count], ...]
    """Each quantity's numbers of modes and of values."""
    single_precision: bool


@dataclass(frozen=True)
class Bases:
    """The bases of the inputs, the parameters and the outputs. A side without one keeps its own columns."""

    inputs: Basis | None = None
    params: Basis | None = None
    outputs: tuple[Basis, ...] = ()
    """There is one for each quantity, so that each can have its own penalty."""
    order: Int[Tensor, " value"] | None = None
    """With several quantities, this gives each output column's place among their values side by side."""

    @property
    def sizes(self) -> BasisSizes | None:
        """What a model's constructor needs to know of them, or None if there is no basis."""
        present = [basis for basis in (self.inputs, self.params, *self.outputs) if basis is not None]
        if not present:
            return None
        return BasisSizes(
            inputs=None if self.inputs is None else len(self.inputs.modes),
            params=None if self.params is None else len(self.params.modes),
            outputs=tuple((len(basis.modes), len(basis.mean)) for basis in self.outputs),
            single_precision=present[0].modes.dtype == torch.float32,
        )


class StoredBasis(nn.Module):
    """A `Basis` as buffers. Its values and coefficients are float64, whatever the precision of its modes."""

    mean: Tensor
    modes: Tensor
    remainder: Tensor

    def __init__(self, rank: int, width: int, dtype: torch.dtype) -> None:
        super().__init__()
        # These are large, and are always replaced or loaded, so their memory is not touched here.
        self.register_buffer("mean", torch.empty(width, dtype=torch.float64))
        self.register_buffer("modes", torch.empty(rank, width, dtype=dtype))
        self.register_buffer("remainder", torch.zeros((), dtype=torch.float64))

    def share(self, basis: Basis) -> None:
        """Take the tensors of a basis without copying them."""
        self.mean, self.modes, self.remainder = basis.mean, basis.modes, basis.mean.new_tensor(basis.remainder)

    def project(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the coefficients, and how much more than in training the squared distance from the span is."""
        centred = values - self.mean
        coefficients = (centred.to(self.modes.dtype) @ self.modes.T).to(values.dtype)
        beyond = (1 - ROUNDING) * centred.square().sum(dim=1) - coefficients.square().sum(dim=1)
        return coefficients, (beyond - self.remainder).clamp_min(0)

    def expand(self, coefficients: Tensor) -> Tensor:
        """Return the values that have these coefficients."""
        return (coefficients.to(self.modes.dtype) @ self.modes).to(coefficients.dtype).add_(self.mean)


class StoredBases(nn.Module):
    """Maps between the columns of `Samples` and those that a closed form works on. With no sizes they are the same."""

    order: Tensor | None

    def __init__(self, sizes: BasisSizes | None, inputs: int, params: int, outputs: int) -> None:
        super().__init__()
        sizes = sizes or BasisSizes(inputs=None, params=None, outputs=(), single_precision=False)
        dtype = torch.float32 if sizes.single_precision else torch.float64
        self.inputs = None if sizes.inputs is None else StoredBasis(sizes.inputs, inputs, dtype)
        self.params = None if sizes.params is None else StoredBasis(sizes.params, params, dtype)
        self.outputs = nn.ModuleList(StoredBasis(rank, width, dtype) for rank, width in sizes.outputs)
        self.register_buffer("order", torch.empty(outputs, dtype=torch.int32) if len(sizes.outputs) > 1 else None)
        self.output_ranks = [rank for rank, _ in sizes.outputs]
        self.feature_widths = [sizes.inputs or inputs, sizes.params or params]
        """The numbers of columns that `features` has for the inputs and for the parameters."""
        self.target_width = sum(self.output_ranks) or outputs
        """The number of columns that `expand` takes."""

    def share(self, bases: Bases) -> None:
        """Take the tensors of the bases whose sizes it was made with."""
        pairs = zip(
            [self.inputs, self.params, *self.outputs], [bases.inputs, bases.params, *bases.outputs], strict=True
        )
        for stored, basis in pairs:
            if isinstance(stored, StoredBasis) and basis is not None:
                stored.share(basis)
        if self.order is not None:
            self.order = bases.order

    def features(self, u: Tensor, alpha: Tensor) -> tuple[Tensor, list[Tensor | None]]:
        """Return the features side by side, and for each side with a basis the squared distance that they omit."""
        sides = [
            (values, None) if basis is None else basis.project(values)
            for basis, values in ((self.inputs, u), (self.params, alpha))
        ]
        return torch.cat([features for features, _ in sides], dim=1), [omitted for _, omitted in sides]

    def expand(self, targets: Tensor) -> Tensor:
        """Return the outputs."""
        bases = [basis for basis in self.outputs if isinstance(basis, StoredBasis)]
        if not bases:
            return targets
        parts = [basis.expand(part) for basis, part in zip(bases, targets.split(self.output_ranks, dim=1), strict=True)]
        return parts[0] if self.order is None else torch.cat(parts, dim=1).index_select(1, self.order)
