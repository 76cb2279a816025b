"""The objective of a fit to a residual: a few runs and many unsolved inputs in each batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from multiop.models.base import Draw, Model, Network, TrainConfig
from multiop.models.batch import Batch, Samples, require_dense
from multiop.training.loop import Run
from multiop.training.physics.residual_error import ResidualError

SHARE_OF_RUNS = 1 / 8


@dataclass(frozen=True)
class UnsolvedSamples:
    """The unsolved inputs, both scaled for the network and in physical units for the residual."""

    scaled: Samples
    """Their outputs are placeholders."""
    given: Mapping[str, Tensor]


class ResidualTerm:
    """The mean relative error of a batch: measured for its runs, and estimated from the residual for the others."""

    def __init__(
        self, model: Network, recipe: TrainConfig, runs: Samples, unsolved: UnsolvedSamples, error: ResidualError
    ) -> None:
        self.model, self.unsolved, self.error = model, unsolved, error
        self.is_squared = recipe.loss == "mse"
        self.runs = runs.with_rms_errors() if self.is_squared else runs
        self.typical_norm = self.runs.norms.median()
        self.run_count = max(1, round(SHARE_OF_RUNS * recipe.batch_size))
        self.unsolved_count = max(1, recipe.batch_size - self.run_count)

    def draw(self, draw: Draw) -> tuple[Tensor, Tensor]:
        return draw(len(self.runs), self.run_count), draw(len(self.unsolved.scaled), self.unsolved_count)

    def loss(self, minibatch: tuple[Tensor, Tensor]) -> Tensor:
        run_rows, rows = minibatch
        runs, scaled, dtype = self.runs[run_rows], self.unsolved.scaled, self.model.dtype
        u, alpha = torch.cat([runs.u, scaled.u[rows]]), torch.cat([runs.alpha, scaled.alpha[rows]])
        of_runs, of_others = self.model(u.to(dtype), alpha.to(dtype), None).split([len(run_rows), len(rows)])
        given = {name: values[rows] for name, values in self.unsolved.given.items()}
        errors = torch.cat([runs.errors(of_runs), self.error.distances(given, of_others) / self.typical_norm])
        return errors.square().mean() if self.is_squared else errors.mean()


class ResidualRun(Run):
    """The usual training loop, with a `ResidualTerm` as its objective."""

    def __init__(
        self,
        model: Network,
        recipe: TrainConfig,
        validate: Callable[[Model], float],
        seed: int,
        unsolved: UnsolvedSamples,
        error: ResidualError,
    ) -> None:
        super().__init__(model, recipe, validate, seed)
        self.unsolved, self.residual_error = unsolved, error

    def use(self, samples: Batch | None, *, window: int | None = None, most_samples: int | None = None) -> None:
        super().use(samples, window=window, most_samples=most_samples)
        if samples is not None and self._objective is not None:
            runs = require_dense(samples)
            self._objective.terms = [ResidualTerm(self.model, self.recipe, runs, self.unsolved, self.residual_error)]
