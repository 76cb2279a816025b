"""The base classes of all models, and how to write one.

A new model is one file in this package. Import it in `__init__.py`, and give it a line in `MODELS`, whose key is its
name for `fit` and in saved files.
Subclass `Network` if it is trained by gradient descent, and `ClosedForm` if it is solved directly. This is a whole
network:

    class AffineOptions(Record):
        rank: Size = 16

    class Affine(Network):
        Options = Settings = AffineOptions

        def __init__(self, layout: Layout, settings: AffineOptions) -> None:
            super().__init__(layout, settings)
            features = total_width(layout.description.with_role("input", "param"))
            points = total_width(layout.description.outputs)
            self.layers = nn.Sequential(nn.Linear(features, settings.rank), nn.Linear(settings.rank, points))

        def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
            return self.layers(torch.cat([u, alpha], dim=1))

`Record` comes from `multiop.data.schema.description`, `Layout` and `total_width` from `multiop.data.schema.layout`,
and the tensor types from `multiop.models.batch`. Scaling, training, validation, saving, interpolation, intervals and
export then work as for any other model. Every other method has a default, and says when to override it.
`mno/pod.py` is a short example that takes its sizes from the data, and `closed_form/ridge.py` one of a closed form.

The tests run over `MODELS`, and expect a saved file of each model: `tests/fixtures/make.py` writes it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

import torch
from pydantic import Field
from torch import Tensor, nn

from multiop.data.schema.description import Record
from multiop.data.schema.layout import Geometry, Layout
from multiop.models.batch import Batch, Inputs, Outputs, Params, Points, Samples, require_dense

Size = Annotated[int, Field(ge=1, le=4096)]
Depth = Annotated[int, Field(ge=1, le=64)]
Count = Annotated[int, Field(ge=0)]
Loss = Literal["relative-l2", "mse"]
Preference = Literal["accuracy", "speed"]
Optimizer = Literal["soap", "adamw"]
Minibatch = TypeVar("Minibatch")

# Below this many training samples, networks are trained with weight decay.
FEW_SAMPLES = 4096
POINTS_DIFFER = "each sample has its own points"
# How a refusal words a geometry. Any other is worded as `Geometry` describes it.
GEOMETRY_REASONS = {Geometry.FIXED: "all samples share their points", Geometry.SCATTERED: POINTS_DIFFER}


@dataclass(frozen=True)
class Draw:
    """The random numbers of a training step: `draw(n, k)` gives k whole numbers below n."""

    random: torch.Generator
    device: torch.device
    progress: float = 0.0
    """How far the learning rate's schedule has got, from 0 to 1."""

    def __call__(self, below: int, count: int) -> Tensor:
        return torch.randint(below, (count,), generator=self.random).to(self.device, non_blocking=True)


@dataclass(frozen=True)
class ErrorEstimator(Generic[Minibatch]):
    """A network's errors on random minibatches, with the choice of a minibatch apart from its evaluation."""

    draw: Callable[[Draw], Minibatch]
    """It chooses samples, and perhaps points or times in them. It does not run the network."""
    errors: Callable[[Minibatch], Tensor]
    """It runs the network, and gives each row's error relative to its sample's norm. It draws nothing."""


@dataclass(frozen=True)
class TrainConfig:
    """The settings of the training loop for one network."""

    learning_rate: float
    batch_size: int
    weight_decay: float = 0.0
    loss: Loss = "relative-l2"
    optimizer: Optimizer = "soap"
    steps_per_basis: int = 30
    """How often SOAP renews its bases. More often pays where the matrices are small beside the batch."""
    schedule: Literal["linear", "cosine"] = "linear"
    clip: float | None = None
    """The whole gradient is scaled down to at most this norm."""
    averaged: bool = True
    """Whether the result is a running average of the weights."""
    operators_per_batch: int | None = None
    points_per_batch: int | None = None
    """These two apply to models whose trunk is a network."""


def uniform_rows(batch: Batch, recipe: TrainConfig) -> Callable[[Draw], Tensor]:
    """Return the plainest draw of a minibatch: whole samples, each as likely, with replacement."""
    count = len(batch)
    return lambda draw: draw(count, recipe.batch_size)


@dataclass(frozen=True)
class Proposal:
    """Options of a network that `auto` should try, and the evidence for them."""

    reason: str
    """It is shown to the user if this candidate is chosen."""
    options: dict[str, Any] = field(default_factory=dict)
    multiplications: float = 0.0
    """About how many `build` takes, where that could be a noticeable part of a short budget."""
    is_fallback: bool = False
    """Whether another proposal uses the form of this data more directly, so that a short budget can skip this one."""
    is_favourite: bool = False
    """Whether it usually ends best on such data, but starts too slowly for a short race to show that."""


class Model(nn.Module):
    """A map from scaled inputs and parameters to scaled outputs. It knows nothing of units or files.

    The constructor takes only what a surrogate file stores: `cls(layout, settings)` followed by `load_state_dict`
    must restore a model exactly. So a size that comes from the data's values belongs in the settings, and a tensor
    that does belongs in a buffer.
    """

    Settings: ClassVar[type[Record]]
    """It holds every option and size that the constructor needs, and is saved as JSON."""
    dtype: torch.dtype = torch.float32
    """`forward` gets `u` and `alpha` in this type."""
    geometries: ClassVar[tuple[Geometry, ...]] = (Geometry.FIXED, Geometry.DEFORMING)
    """The model takes these kinds of output points. The default suits one that gives a value for each node."""
    mesh_free: bool = False
    """Whether `forward` answers at any `points`. The outputs of other models are interpolated."""
    guard_extrapolation: bool = False
    """Whether it can turn sharply just past the parameters' range, and so is checked there. Not for a mesh-free one."""

    time_dim: str | None = None
    """The axis that it steps along, if it does. The same weights then serve a layout with more times."""

    def __init__(self, layout: Layout, settings: Any) -> None:
        super().__init__()
        self.layout = layout
        self.settings = settings

    @classmethod
    def unsupported_reason(cls, layout: Layout) -> str | None:
        """Say why this model cannot take such data, as a clause for a message, or return None if it can.

        This checks `geometries`. Override it for further needs, such as a periodic grid, and call it from there.
        """
        geometry = layout.geometry
        if geometry in cls.geometries:
            return None
        return GEOMETRY_REASONS.get(geometry, geometry.value)

    @classmethod
    def grid_dims(cls, layout: Layout) -> tuple[str, ...]:
        """Name the dimensions along which it needs one centre and scale, even if they are as short as channels."""
        return ()

    @classmethod
    def can_be_compiled(cls, options: Mapping[str, Any]) -> bool:
        """Say whether `theory` can rewire it with these options, which needs a scaling that affine layers undo."""
        return False

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        """Return the outputs of each sample, flattened and side by side.

        `u` holds the input functions and `alpha` the parameters, likewise flattened, with labels as one-hot columns.
        Either may have no columns. Only a `mesh_free` model reads `points`, and None means the layout's points.
        For export to ONNX, read the number of samples as `u.shape[0]`, never `len(u)`.
        """
        raise NotImplementedError

    def predict(self, batch: Batch) -> Tensor:
        """Return the predictions for a batch. Only a model for another form of batch than `Samples` overrides this."""
        samples = require_dense(batch)
        return self(samples.u.to(self.dtype), samples.alpha.to(self.dtype), samples.points)

    @property
    def embeds_training_data(self) -> bool:
        """Whether training samples can be read back from the saved model, which users are then told."""
        return False

    def parameter_count(self) -> int:
        """Count the numbers that were fitted."""
        return sum(parameter.numel() for parameter in self.parameters())

    def values_per_sample(self) -> int:
        """Estimate the size of the largest tensor that one prediction needs. Batches are sized by it."""
        return sum(variable.size for variable in self.layout.description.variables)


class ClosedForm(Model):
    """A model that needs no training loop. Every fit solves each one that takes the data, as a baseline.

    That is so even when another model is named, so keep it cheap. `auto` may choose it. If its buffers hold training
    samples, override `embeds_training_data`, so that users are told before they share the file.

    A subclass gives `Settings`, a constructor, `forward`, `solve` and `refit`, and keeps its result in buffers.
    """

    dtype = torch.float64
    is_quick: ClassVar[bool] = False
    """Whether it may be chosen for users who prefer speed."""

    @classmethod
    def solve(cls, layout: Layout, samples: Samples, must_hurry: Callable[[], bool] = lambda: False) -> Self:
        """Choose the settings by cross-validation, and fit. The search ends early once `must_hurry()`."""
        raise NotImplementedError

    def refit(self, samples: Samples) -> Self:
        """Return a new model that is solved on other samples, with what cross-validation chose for this one."""
        raise NotImplementedError

    def parameter_count(self) -> int:
        return sum(buffer.numel() for buffer in self.buffers())

    @classmethod
    def rough_error(cls, layout: Layout, samples: Samples) -> float | None:
        """Return a quick cross-validated error, if the model is flexible enough to compare two scalings by."""
        return None


class Network(Model):
    """A model that the training loop fits. A subclass gives `Options`, `Settings`, a constructor and `forward`."""

    Options: ClassVar[type[Record]]
    """It holds what a user may choose, each with a default. `Settings` adds what `build` finds in the data."""
    long_run_options: ClassVar[dict[str, Any]] = {}
    """These defaults change where there is much data and time."""

    @classmethod
    def option_obstacle(cls, layout: Layout, options: Mapping[str, Any]) -> str | None:
        """Say why it cannot take such data with these options, though it can with others."""
        return None

    @classmethod
    def build(cls, layout: Layout, samples: Samples, **options: Any) -> Self:
        """Return an untrained model with the user's options. Override this to take sizes or bases from the samples."""
        return cls(layout, cls.Settings(**options))

    @classmethod
    def proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        """Return the variants that `auto` should try on this data. With none, it is trained only when named."""
        return []

    @classmethod
    def quick_proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        """Return the variants for users who prefer speed, whose predictions cost about as little as `pod-mno`'s."""
        return []

    def recipe(self, sample_count: int) -> TrainConfig:
        """Return how to train it on so many samples, unless the user says otherwise."""
        if sample_count < FEW_SAMPLES:
            return TrainConfig(learning_rate=5e-3, batch_size=min(128, 2 * sample_count), weight_decay=0.03)
        return TrainConfig(learning_rate=1e-2, batch_size=512)

    def error_estimator(self, batch: Batch, recipe: TrainConfig) -> ErrorEstimator[Any]:
        """Return how training draws a minibatch of these samples, and finds its errors.

        This draws whole samples and calls `predict`. Override it only for speed, such as to encode every input once
        or to draw some of the points. It is called without gradients, once for each set of training samples.
        """

        def errors(rows: Tensor) -> Tensor:
            minibatch = batch[rows]
            return minibatch.errors(self.predict(minibatch))

        return ErrorEstimator(uniform_rows(batch, recipe), errors)

    def closest_outputs(self, batch: Batch) -> Outputs | None:
        """Return the true outputs as nearly as any weights could give them, if a truncated basis sets a limit."""
        return None

    def foreseen_outputs(self, batch: Batch) -> Outputs | None:
        """Return outputs with the errors to expect once training has settled, if early predictions hide those."""
        return None

    def simplified(self) -> Self | None:
        """Return a copy with a symmetry made exact, which replaces this model if it validates as well."""
        return None
