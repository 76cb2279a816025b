"""Training `mesh-mno` on points drawn from all runs at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from multiop.errors import MultiopError, argument
from multiop.models.base import TrainConfig
from multiop.surrogate.io.container import flattened, part_of
from multiop.surrogate.meshes.fields import FieldModel
from multiop.terminal import Report
from multiop.training.budget import Budget
from multiop.training.checkpoints import Checkpoints, State
from multiop.training.distributed.group import ProcessGroup, StepOrder
from multiop.training.meshes.sampling import SampledRun
from multiop.training.optim.schedules import optimiser_for, rate_factor
from multiop.training.threads import ThreadTuner

RECIPE = TrainConfig(learning_rate=5e-3, batch_size=512, weight_decay=0.03)
# A run whose field is weaker than this share of the typical one counts no more than one at that share.
WEAKEST_RUN = 0.2
STEPS_PER_REPORT = 50
# The order with which other processes get the state to train from.
TRAIN = "train on meshes"


@dataclass(frozen=True)
class TrainingRows:
    """The sampled points of all runs, one after another."""

    features: Tensor
    targets: Tensor
    weights: Tensor
    """Each output's weight at each point, which is 0 where the point does not carry it."""
    runs: Tensor
    """The place of each point's run in the list of runs."""

    @classmethod
    def of(cls, model: FieldModel, runs: list[SampledRun]) -> Self:
        """Whiten the features and scale the outputs."""
        parts = []
        for place, run in enumerate(runs):
            for points in run.supports:
                features = model.rows(points.direct, points.moments, run.params)
                targets = features.new_zeros(len(features), len(model.output_centre))
                weights = features.new_zeros(len(features), len(model.channels))
                for number, (name, channels) in enumerate(model.channels.items()):
                    if name in points.values:
                        targets[:, channels] = scaled = model.scaled(name, points.values[name])
                        strength = scaled.square().mean().sqrt().clamp_min(WEAKEST_RUN)
                        weights[:, number] = 1 / (strength * scaled.shape[1] ** 0.5)
                parts.append((features, targets, weights, torch.full_like(weights[:, 0], place, dtype=torch.long)))
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class NetworkTraining:
    """Trains every member on the runs that it does not leave out."""

    def __init__(
        self,
        model: FieldModel,
        rows: TrainingRows,
        left_out: list[np.ndarray],
        recipe: TrainConfig,
        process_group: ProcessGroup,
    ) -> None:
        self.model, self.network, self.rows, self.recipe = model, model.network, rows, recipe
        self.process_group = process_group
        self.optimiser = optimiser_for(self.network, recipe)
        self._parameters = list(self.network.parameters())
        self._seen = [
            (~torch.isin(rows.runs, torch.from_numpy(runs).to(rows.runs))).nonzero()[:, 0] for runs in left_out
        ]
        self._outputs_of_channels = rows.targets.new_zeros(rows.targets.shape[1], len(model.channels))
        for number, channels in enumerate(model.channels.values()):
            self._outputs_of_channels[channels, number] = 1
        self._began_at: float | None = None

    def loss(self) -> Tensor:
        """Draw a batch for each member, and return the mean size of the errors, summed over the members."""
        size = (self.recipe.batch_size,)
        drawn = torch.stack([seen[torch.randint(len(seen), size, device=seen.device)] for seen in self._seen])
        features, targets, weights = (
            table.index_select(0, drawn.flatten()).unflatten(0, drawn.shape)
            for table in (self.rows.features, self.rows.targets, self.rows.weights)
        )
        squares = (self.network(features) - targets).square() @ self._outputs_of_channels
        errors = squares * weights.square() if self.recipe.loss == "mse" else (squares + 1e-12).sqrt() * weights
        return errors.sum() / self.recipe.batch_size

    def step(self, rate: float) -> Tensor:
        """Take one step with the mean gradient of all processes, and return their mean loss."""
        loss = self.loss()
        loss.backward()
        loss = self.process_group.average_gradients(self._parameters, loss.detach())
        self.optimiser.step(rate)
        return loss

    def run(self, budget: Budget, until: float, checkpoints: Checkpoints, tuner: ThreadTuner, report: Report) -> None:
        """Take steps, with a rate that decays to nothing when the share `until` of the budget is spent."""
        if self._began_at is None:
            self._began_at = min(budget.spent, until / 2)
        with tuner.tuning("mesh"):
            while (spent := budget.spent) < until or not budget.steps_taken:
                progress = min(max((spent - self._began_at) / (until - self._began_at), 0), 1)
                rate = self.recipe.learning_rate * rate_factor(self.recipe, budget.steps_taken, progress)
                if self.process_group.size > 1:
                    self.process_group.order_step(StepOrder(run=1, rate=rate))
                loss = self.step(rate)
                budget.steps_taken += 1
                if budget.steps_taken % STEPS_PER_REPORT == 0:
                    _check_is_finite(loss)
                    report(spent, f"mesh-mno, step {budget.steps_taken:,}")
                tuner.after_step()
                checkpoints.after_step(budget, self.rows.features.device, self.state)
        _check_is_finite(self.loss())

    def state(self) -> State:
        """Return what a checkpoint holds."""
        tensors = flattened({"fields": self.model.state_dict(), "optimiser": self.optimiser.state()})
        return {"began_at": self._began_at}, tensors

    def restore(self, state: State) -> None:
        """Go back to what `state` returned."""
        content, tensors = state
        self._began_at = content["began_at"]
        self.network.load_state_dict(part_of(tensors, "fields.network"))
        self.optimiser.restore(part_of(tensors, "optimiser"))


def _check_is_finite(loss: Tensor) -> None:
    if not loss.isfinite():
        raise MultiopError(f"Training diverged. Try a smaller {argument('learning_rate')}.")
