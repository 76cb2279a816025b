"""A weighted average of fitted models, which `auto` makes where cross-validation favours it."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from multiop.data.schema.description import Record
from multiop.data.schema.layout import Layout
from multiop.models.base import Draw, ErrorEstimator, Model, Network, TrainConfig
from multiop.models.batch import Batch, Inputs, Outputs, Params, Points

AVERAGE = "average"
MOST_MEMBERS = 64


class Member(Record):
    """One model of an average: its key in `MODELS`, its settings and its weight."""

    model: str
    settings: dict[str, Any]
    weight: PositiveFloat


class AverageSettings(Record):
    """The members. Their weights add up to 1, and the networks come first."""

    members: Annotated[tuple[Member, ...], Field(min_length=1, max_length=MOST_MEMBERS)]


class Average(Network):
    """G = Σ_m w_m G_m. It is not in `MODELS`, since it is put together from fitted models and cannot be asked for."""

    Settings = AverageSettings

    def __init__(self, layout: Layout, settings: AverageSettings) -> None:
        # The registry imports this module, to name an average in files.
        from multiop.models import MODELS

        super().__init__(layout, settings)
        kinds = [MODELS[member.model] for member in settings.members]
        self.weights: list[float] = [member.weight for member in settings.members]
        self.models = [
            kind(layout, kind.Settings.model_validate(member.settings))
            for kind, member in zip(kinds, settings.members, strict=True)
        ]
        self.members = nn.ModuleList(self.models)
        self.dtype = max((kind.dtype for kind in kinds), key=lambda dtype: dtype.itemsize)
        self.mesh_free = all(kind.mesh_free for kind in kinds)
        self.guard_extrapolation = any(kind.guard_extrapolation for kind in kinds)
        self.time_dim = self.models[0].time_dim

    @classmethod
    def of(cls, models: Sequence[Model], weights: Sequence[float]) -> Self:
        """Return the average of copies of these models, with weights in these proportions."""
        from multiop.models import name_of

        members = tuple(
            Member(model=name_of(model), settings=model.settings.model_dump(mode="json"), weight=weight / sum(weights))
            for model, weight in zip(models, weights, strict=True)
        )
        with torch.random.fork_rng(devices=[]):
            average = cls(models[0].layout, AverageSettings(members=members))
        for member, model in zip(average.models, models, strict=True):
            member.load_state_dict(model.state_dict())
        return average.to(next(models[0].parameters()).device).eval()

    @staticmethod
    def can_join(network: Model, closed_form: Model) -> bool:
        """Tell whether an average of the two could still do all that the network can with its inputs."""
        takes_same_points = network.mesh_free == closed_form.mesh_free or not network.layout.geometry.varies
        return takes_same_points and network.time_dim is None

    @property
    def networks(self) -> list[Network]:
        """The members that can be trained."""
        return [model for model in self.models if isinstance(model, Network)]

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        first, *others = (
            weight * model(u.to(model.dtype), alpha.to(model.dtype), points).to(self.dtype)
            for model, weight in zip(self.models, self.weights, strict=True)
        )
        return sum(others, start=first)

    @property
    def embeds_training_data(self) -> bool:
        return any(model.embeds_training_data for model in self.models)

    def parameter_count(self) -> int:
        return sum(model.parameter_count() for model in self.models)

    def values_per_sample(self) -> int:
        return max(model.values_per_sample() for model in self.models)

    def recipe(self, sample_count: int) -> TrainConfig:
        return self.networks[0].recipe(sample_count)

    def error_estimator(self, batch: Batch, recipe: TrainConfig) -> ErrorEstimator[Any]:
        """Each network learns by itself, because members that made up for each other would gain nothing as a mean."""
        estimators = [network.error_estimator(batch, recipe) for network in self.networks]

        def draw_for_each(draw: Draw) -> list[Any]:
            return [estimator.draw(draw) for estimator in estimators]

        def errors(minibatches: list[Any]) -> Tensor:
            return torch.cat([one.errors(minibatch) for one, minibatch in zip(estimators, minibatches, strict=True)])

        return ErrorEstimator(draw_for_each, errors)
