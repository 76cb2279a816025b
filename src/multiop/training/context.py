"""What every stage of one fit shares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch import Tensor

from multiop.data.schema.layout import Layout
from multiop.models.base import Model
from multiop.models.batch import Outputs, Samples
from multiop.terminal import Report
from multiop.training.budget import Budget
from multiop.training.dataset.windows import WindowLoader
from multiop.training.distributed.group import ProcessGroup
from multiop.training.validation import Validation

Note = TypeVar("Note")


@dataclass
class Journal:
    """Decisions and finished work. A resumed fit runs the same code, and passes over what is noted here."""

    notes: dict[str, Any] = field(default_factory=dict)
    """As JSON."""
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def once(self, key: str, work: Callable[[], Note]) -> Note:
        if key not in self.notes:
            self.notes[key] = work()
        return self.notes[key]


@dataclass
class FitContext:
    layout: Layout
    loader: WindowLoader
    validation: Validation
    everything: Samples | None
    """Of a set that is too small to spare its validation samples: the training samples, followed by those."""
    share: int | None
    """How many of its training samples are this process's own, if not all."""
    count: int
    """Of the training samples of all processes."""
    budget: Budget
    report: Report
    seed: int
    process_group: ProcessGroup
    journal: Journal = field(default_factory=Journal)

    @property
    def training(self) -> Samples:
        return self.loader.window()


@dataclass
class Outcome:
    model: Model
    error: float
    choice: str
    held_out: tuple[Samples, Outputs]
    """Samples, and what the model or its like predicted without having seen them."""
    refitted: bool = False
    entry: int | None = None
    refit_did_harm: bool = False
    """Whether the model that went on to learn from the validation samples failed its check, and was dropped."""
