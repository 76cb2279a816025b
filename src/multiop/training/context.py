"""What every stage of one fit shares, and what the selection of a model hands back."""

from dataclasses import dataclass, field
from functools import cached_property

import torch

from multiop.data.schema.layout import Layout
from multiop.models.base import Model
from multiop.models.batch import Outputs, Samples
from multiop.terminal import Report
from multiop.training.budget import Budget
from multiop.training.dataset.folds import Fold, folds_of
from multiop.training.dataset.windows import WindowLoader
from multiop.training.distributed.group import ProcessGroup
from multiop.training.journal import Journal
from multiop.training.validation import Validation


@dataclass
class FitContext:
    """The scaled samples, the budget and the journal of one fit."""

    layout: Layout
    loader: WindowLoader
    validation: Validation
    refit_samples: Samples | None
    """The training samples followed by the validation samples, if the set is too small to spare those."""
    local_count: int | None
    """How many of the loaded samples this process takes its steps on, or None for all of them."""
    training_count: int
    """The number of training samples in all windows of all processes."""
    budget: Budget
    report: Report
    seed: int
    process_group: ProcessGroup
    most_threads: int | None = None
    """If it is set, steps may take any number of threads up to this one."""
    coarse: Samples | None = None
    """The runs of a coarser solver, at the training points."""
    journal: Journal = field(default_factory=Journal)

    @property
    def training(self) -> Samples:
        """The first window of training samples, which is all of them unless the set is streamed or shared."""
        return self.loader.window()

    @cached_property
    def folds(self) -> list[Fold]:
        """The ways to split a small set for cross-validation. The first holds out the validation samples."""
        return [] if self.refit_samples is None else folds_of(self.refit_samples, len(self.training))

    def validation_on(self, folds: slice) -> Validation:
        """Return the measures on the samples that these folds hold out, in their order."""
        if self.refit_samples is None or folds == slice(0, 1):
            return self.validation
        return self.validation.of_samples(self.refit_samples[torch.cat([fold.held for fold in self.folds[folds]])])


@dataclass
class Outcome:
    """The model that was selected, with the evidence for it."""

    model: Model
    error: float
    """The error on the first `folds` folds, measured before any refit."""
    reason: str
    """The words that follow "Chosen because"."""
    held_out: tuple[Samples, Outputs]
    """Samples, and what was predicted for them by a version of the model that had not seen them."""
    refitted: bool = False
    """Whether the model went on to learn from the validation samples."""
    candidate: int | None = None
    """The network's number among the candidates, or None for a closed form."""
    folds: int = 1
    """How many folds `error` is from. The first is the validation samples, and `held_out` begins with all of them."""
    refit_did_harm: bool = False
    """Whether the model that went on to learn from the validation samples failed its check, and was dropped."""
