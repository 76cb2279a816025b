"""Training `mesh-mno` on points drawn from all runs at once."""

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
from multiop.training.meshes.rows import TrainingRows
from multiop.training.optim.schedules import optimiser_for, rate_factor
from multiop.training.threads import ThreadTuner

# A rate of 1e-2 does as well on real studies, but the loss can explode where the fields are very smooth.
RECIPE = TrainConfig(learning_rate=6e-3, batch_size=1024, weight_decay=0.1)
# A batch is picked from this many times as many rows. A row's chance is a floor, plus its last error as a multiple of
# the typical one, up to a limit.
CANDIDATES_PER_ROW, LEAST_CHANCE, MOST_DIFFICULTY = 6, 0.4, 30.0
# How quickly each output's typical error follows that of the batches.
TYPICAL_ERROR_RATE = 0.02
STEPS_PER_REPORT = 50
# The order with which other processes get the state to train from.
TRAIN = "train on meshes"


class NetworkTraining:
    """Trains every member on the runs that it does not leave out.

    Most of a field's error lies at a few points, such as those of a notch. Drawing points by their last error, with
    the error's size as the loss, lowers the squared error with far less noise than an even draw would.
    """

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
        self._difficulties = rows.targets.new_ones(len(rows.runs))
        self._typical_errors = rows.targets.new_ones(len(model.channels))
        self._began_at: float | None = None

    def _draw(self) -> Tensor:
        size = (CANDIDATES_PER_ROW * self.recipe.batch_size,)
        among = torch.stack([seen.take(torch.randint(len(seen), size, device=seen.device)) for seen in self._seen])
        chances = LEAST_CHANCE + self._difficulties.take(among)
        return among.gather(1, torch.multinomial(chances, self.recipe.batch_size, replacement=True))

    def loss(self) -> Tensor:
        """Draw a batch for each member, and return the mean size of the errors, summed over the members."""
        drawn = self._draw()
        features, targets, weights = (
            table.index_select(0, drawn.flatten()).unflatten(0, drawn.shape)
            for table in (self.rows.features, self.rows.targets, self.rows.weights)
        )
        squares = (self.network(features) - targets).square() @ self._outputs_of_channels
        if self.recipe.loss == "mse":
            return (squares * weights.square()).sum() / self.recipe.batch_size
        errors = (squares + 1e-12).sqrt() * weights
        with torch.no_grad():
            typical = self._typical_errors.lerp_(errors.mean(dim=(0, 1)), TYPICAL_ERROR_RATE).clamp_min_(1e-6)
            difficulties = (errors / typical).mean(dim=2).nan_to_num_().clamp_max_(MOST_DIFFICULTY)
            self._difficulties.scatter_reduce_(0, drawn.flatten(), difficulties.flatten(), "amax", include_self=False)
        # Without this, an output with much noise, such as a stress, would drown a smooth one.
        emphasis = typical.sqrt().mean() / typical.sqrt()
        return (errors * emphasis).sum() / self.recipe.batch_size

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
        errors = {"difficulties": self._difficulties, "typical": self._typical_errors}
        tensors = flattened({"fields": self.model.state_dict(), "optimiser": self.optimiser.state(), "errors": errors})
        return {"began_at": self._began_at}, tensors

    def restore(self, state: State) -> None:
        """Go back to what `state` returned."""
        content, tensors = state
        self._began_at = content["began_at"]
        self.network.load_state_dict(part_of(tensors, "fields.network"))
        self.optimiser.restore(part_of(tensors, "optimiser"))
        self._typical_errors.copy_(tensors["errors.typical"])
        # With a budget in time, another number of points may have been drawn.
        if tensors["errors.difficulties"].shape == self._difficulties.shape:
            self._difficulties.copy_(tensors["errors.difficulties"])


def _check_is_finite(loss: Tensor) -> None:
    if not loss.isfinite():
        raise MultiopError(f"Training diverged. Try a smaller {argument('learning_rate')}.")
