"""What training and `auto` may ask of a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from multiop.data.schema.description import Record
from multiop.data.schema.layout import Layout
from multiop.models.batch import Inputs, Outputs, Params, Points, Samples

Size = Annotated[int, Field(ge=1, le=4096)]
Depth = Annotated[int, Field(ge=1, le=64)]
Count = Annotated[int, Field(ge=0)]
Loss = Literal["relative-l2", "mse"]
Preference = Literal["accuracy", "speed"]
Optimizer = Literal["soap", "adamw"]


@dataclass(frozen=True)
class Draw:
    """`draw(n, k)` gives k random whole numbers below n, from the run's own stream."""

    random: torch.Generator
    device: torch.device
    progress: float = 0.0
    """Of the training, from 0 to 1."""

    def __call__(self, below: int, count: int) -> Tensor:
        return torch.randint(below, (count,), generator=self.random).to(self.device)


BatchErrors = Callable[[Draw], Tensor]
"""Draws a batch, and gives each row's error relative to its sample's norm."""

OWN_POINTS = "each sample has its own points"


@dataclass(frozen=True)
class TrainConfig:
    learning_rate: float
    batch_size: int
    weight_decay: float = 0.0
    loss: Loss = "relative-l2"
    optimizer: Optimizer = "soap"
    steps_per_basis: int = 30
    """How often SOAP renews its bases. More often pays where the matrices are small beside the batch."""
    schedule: Literal["linear", "cosine"] = "linear"
    clip: float | None = None
    """The largest norm of the whole gradient."""
    averaged: bool = True
    """Whether the result is a running average of the weights."""
    operators_per_batch: int | None = None
    points_per_batch: int | None = None
    """These two apply to models whose trunk is a network."""


@dataclass(frozen=True)
class Proposal:
    """Options worth a place in `auto`'s race, and the evidence for them."""

    reason: str
    options: dict[str, Any] = field(default_factory=dict)
    handicap: float = 1.0
    """Multiplies its error in the race: above 1 for a model that starts fast and levels off early."""


class Model(nn.Module):
    """Maps scaled inputs and parameters to scaled outputs on the training points.

    The constructor takes only what a surrogate file stores: `cls(layout, settings)` followed by
    `load_state_dict` restores a model exactly.
    """

    Settings: ClassVar[type[Record]]
    """Every option and size, resolved."""
    dtype: ClassVar[torch.dtype] = torch.float32
    mesh_free: ClassVar[bool] = False
    """Whether `forward` takes any points. The others are interpolated."""
    guard_extrapolation: ClassVar[bool] = False
    """Whether it can turn sharply just past the parameters' range, and so is checked there. Not for a mesh-free one."""

    time_dim: str | None = None
    """The axis that it steps along, if it does. The same weights then serve a layout with more times."""

    def __init__(self, layout: Layout, settings: Any) -> None:
        super().__init__()
        self.layout, self.settings = layout, settings

    @classmethod
    def unsupported_reason(cls, layout: Layout) -> str | None:
        """Why this model cannot take such data, if it cannot."""
        return None if cls.mesh_free or layout.geometry.has_common_nodes else OWN_POINTS

    @classmethod
    def grid_dims(cls, layout: Layout) -> tuple[str, ...]:
        """Dimensions along which it needs one centre and scale, even if they are short enough to be channels."""
        return ()

    @classmethod
    def can_be_compiled(cls, options: Mapping[str, Any]) -> bool:
        """Whether `theory` can rewire it with these options, which needs a scaling that affine layers undo."""
        return False

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        raise NotImplementedError

    @property
    def embeds_training_data(self) -> bool:
        return False

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def values_per_sample(self) -> int:
        """Roughly the largest tensor that one prediction needs, to size batches by."""
        return sum(variable.size for variable in self.layout.description.variables)


class ClosedForm(Model):
    """A model that needs no training loop."""

    dtype = torch.float64
    is_quick: ClassVar[bool] = False
    """Whether it may be chosen for users who prefer speed."""

    @classmethod
    def solve(cls, layout: Layout, samples: Samples, must_hurry: Callable[[], bool] = lambda: False) -> Self:
        """Cross-validate and fit. The search ends early once `must_hurry()`."""
        raise NotImplementedError

    def parameter_count(self) -> int:
        return sum(buffer.numel() for buffer in self.buffers())

    @classmethod
    def rough_error(cls, layout: Layout, samples: Samples) -> float | None:
        """A quick cross-validated error, from a model that is flexible enough to compare two scalings by."""
        return None

    def refit(self, samples: Samples) -> Self:
        """Solve again on other samples, keeping what cross-validation chose."""
        raise NotImplementedError


class Network(Model):
    """A model that the training loop fits."""

    Options: ClassVar[type[Record]]
    """What a user may choose."""
    long_run_options: ClassVar[dict[str, Any]] = {}
    """The defaults that change where there is much data and time."""

    @classmethod
    def option_obstacle(cls, layout: Layout, options: Mapping[str, Any]) -> str | None:
        """Why it cannot take such data with these options, though it can with others."""
        return None

    @classmethod
    def build(cls, layout: Layout, samples: Samples, **options: Any) -> Self:
        """An untrained model, with its sizes and bases taken from the samples."""
        raise NotImplementedError

    @classmethod
    def proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        raise NotImplementedError

    @classmethod
    def quick_proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        """For users who prefer speed: those whose predictions cost about as little as `pod-mno`'s."""
        return []

    def recipe(self, sample_count: int) -> TrainConfig:
        raise NotImplementedError

    def batch_errors(self, samples: Samples, recipe: TrainConfig) -> BatchErrors:
        """The errors of a random batch. Models replace it with a cheaper equal."""

        def errors(draw: Draw) -> Tensor:
            batch = samples[draw(len(samples), recipe.batch_size)]
            return batch.errors(self(batch.u.float(), batch.alpha.float(), batch.points))

        return errors

    def simplified(self) -> Self | None:
        """A copy with a symmetry made exact, which replaces this model if it validates as well."""
        return None
