"""Scaled samples as tensors: the only form in which a model sees data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

Inputs = Float[Tensor, "sample sensor"]
Params = Float[Tensor, "sample parameter"]
Outputs = Float[Tensor, "sample point"]
Points = tuple[Float[Tensor, "*sample point coordinate"], ...]
"""One entry for each output."""


@dataclass(frozen=True)
class Samples:
    """The variables of each role, flattened and side by side. Training samples are in random order."""

    u: Inputs
    alpha: Params
    y: Outputs
    """Zero where masked."""
    norms: Float[Tensor, " sample"]
    """What each sample's error is relative to."""
    mask: Bool[Tensor, "sample point"] | None = None
    """True where `y` is known."""
    points: Points | None = None
    """Set where each sample has its own."""
    groups: Int[Tensor, " sample"] | None = None
    """Samples that must stay on one side of any validation split."""

    is_filled: bool = False
    """Whether `y` holds estimates, not zeros, where it is masked."""
    scales: Mapping[str, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """The centre and scale of each variable, which broadcast to its shape."""
    quantities: Int[Tensor, " point"] | None = None
    """Where the outputs hold several channels or vectors, the number of the one that each column belongs to."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | Tensor) -> "Samples":
        return Samples(
            self.u[rows],
            self.alpha[rows],
            self.y[rows],
            self.norms[rows],
            None if self.mask is None else self.mask[rows],
            None if self.points is None else tuple(p[rows] if p.ndim == 3 else p for p in self.points),
            None if self.groups is None else self.groups[rows],
            self.is_filled,
            self.scales,
            self.quantities,
        )

    def to(self, device: torch.device) -> "Samples":
        tensors = {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        points = self.points and tuple(at.to(device) for at in self.points)
        return replace(self, **tensors, points=points)  # type: ignore[arg-type]

    def filled(self) -> Outputs:
        """`y` with each gap filled by the mean of the other samples at that point."""
        if self.mask is None or self.is_filled:
            return self.y
        return torch.where(self.mask, self.y, self.y.sum(dim=0) / self.mask.sum(dim=0).clamp_min(1))

    @property
    def has_gaps(self) -> bool:
        """Whether the mask differs between samples."""
        return self.mask is not None and bool((self.mask.any(dim=0) != self.mask.all(dim=0)).any())

    @property
    def gaps_mask(self) -> Tensor | None:
        return self.mask if self.has_gaps else None

    def errors(self, predicted: Outputs) -> Float[Tensor, " sample"]:
        difference = predicted - self.y.to(predicted.dtype)
        return (difference if self.mask is None else difference * self.mask).norm(dim=1) / self.norms
