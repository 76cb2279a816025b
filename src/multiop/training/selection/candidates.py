"""The networks that a fit has in training: taking their steps, and storing them in a checkpoint."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from torch import Tensor

from multiop.models.base import Network, TrainConfig
from multiop.models.field_network import FieldNet
from multiop.surrogate.io.container import flattened, part_of
from multiop.terminal import percent
from multiop.training.checkpoints import Checkpoints, State
from multiop.training.coarse import RunWithCoarse
from multiop.training.context import FitContext
from multiop.training.journal import Journal, Key
from multiop.training.loop import Run
from multiop.training.selection.forecast import CurvePoint
from multiop.training.threads import ThreadTuner

# In place of a window's number, this stands for the training and validation samples of a small set together.
REFIT_WINDOW = -1

Rebuild = Callable[[str, dict[str, Any], dict[str, Tensor]], Network]
"""Makes a network again from its name, its settings and its tensors."""


@dataclass
class Candidate:
    """A network that was tried. This record stays after the network has been dropped."""

    name: str
    reason: str
    """Why the model proposed itself for this data."""
    options: dict[str, Any] = field(default_factory=dict)
    fold: int = 0
    """The fold that validates it. Any but the first marks a further member of an average."""
    floor: float = 0.0
    """The validation error that its basis allows at best."""
    error: float = math.inf
    """Its validation error after its last turn in the race."""
    curve: list[CurvePoint] = field(default_factory=list)
    is_favourite: bool = False
    """Whether it wins a race that is too short to judge it."""

    def to_json(self) -> dict[str, Any]:
        """Return the fields under their names in the checkpoint format."""
        fields = asdict(self)
        fields["race_error"] = fields.pop("error")
        return fields

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Read what `to_json` gave. Format version 1 has only the name, the reason and the error."""
        return cls(
            stored["name"],
            stored["reason"],
            stored.get("options", {}),
            stored.get("fold", 0),
            stored.get("floor", 0.0),
            stored["race_error"],
            [CurvePoint(*point) for point in stored.get("curve", ())],
            stored.get("is_favourite", False),
        )


class CandidatePool:
    """The candidates, numbered in the order in which they were added, and the runs of those that remain."""

    def __init__(self, context: FitContext, checkpoints: Checkpoints) -> None:
        self.context = context
        self.checkpoints = checkpoints
        self.candidates: list[Candidate] = []
        self.runs: dict[int, Run] = {}
        # The window and the limit on its samples that each run has batches of.
        self._loaded: dict[int, tuple[int, int | None]] = {}
        self._thread_tuner = ThreadTuner(context.most_threads)

    def add(self, candidate: Candidate, model: Network, config: TrainConfig) -> int:
        """Make a network the next candidate, and return its number."""
        number = len(self.candidates)
        self.runs[number] = self._new_run(model, config, candidate.fold)
        self.candidates.append(candidate)
        return number

    def drop_losers(self, winner: int) -> None:
        """Free the runs that lost the race. A resumed fit may have members of an average already, which stay."""
        self.runs = {
            number: run for number, run in self.runs.items() if number == winner or self.candidates[number].fold
        }

    def train(
        self,
        stage: str,
        number: int,
        end: Callable[[], float],
        *,
        window: int = 0,
        most_samples: int | None = None,
        annealing: tuple[float, float] | None = None,
        most_steps: int | None = None,
    ) -> float:
        """Train one candidate until a share of the budget is spent, and return that share.

        `end` gives the share, and is asked once the batches are ready. `stage` is the journal's key for this work,
        so a resumed fit does not repeat it. The learning rate is constant, or falls to zero between the two shares of
        `annealing`. The training ends sooner if the candidate reaches `most_steps`.
        """
        context = self.context
        activity = f"{'training' if annealing else 'trying'} {self.candidates[number].name}"

        def after_step() -> None:
            self._thread_tuner.after_step()
            run = self.runs[number]
            error = f", validation error {percent(run.best_error)}" if run.curve else ""
            context.report(context.budget.spent, activity + error)
            self.checkpoints.after_step(context.budget, context.loader.device, self.state)

        def take_steps() -> float:
            self.load_window(number, window, most_samples)
            until = context.journal.once(Key.END_OF_STAGE.format(stage=stage), end)
            with self._thread_tuner.tuning(self.candidates[number].name):
                self.runs[number].advance(context.budget, until, after_step, annealing, most_steps or math.inf)
            return until

        return context.journal.once(stage, take_steps)

    def load_window(self, number: int, window: int, most_samples: int | None = None) -> None:
        """Have a candidate draw its batches from the first samples of a window, in every process."""
        context, run = self.context, self.runs[number]
        if self._loaded.get(number) != (window, most_samples):
            self._loaded[number] = window, most_samples
            # The last window must be released before the next is read.
            run.use(None)
            if window == REFIT_WINDOW:
                run.use(context.refit_samples)
            elif (fold := self.candidates[number].fold) and context.refit_samples is not None:
                run.use(context.refit_samples[context.folds[fold].others])
            else:
                samples = context.loader.window(window)[: context.local_count][:most_samples]
                run.use(samples, window=window, most_samples=most_samples)

    def state(self) -> State:
        """Return what a checkpoint holds of the journal, the candidates and their runs."""
        runs = {}
        tensors = {"journal": self.context.journal.tensors}
        for number, run in self.runs.items():
            figures, tensors[f"run.{number}"] = run.state()
            tensors[f"model.{number}"] = run.model.state_dict()
            runs[str(number)] = figures | {
                "settings": run.model.settings.model_dump(mode="json"),
                "recipe": asdict(run.recipe),
            }
        candidates = [candidate.to_json() for candidate in self.candidates]
        return {"journal": self.context.journal.notes, "entries": candidates, "runs": runs}, flattened(tensors)

    def restore(self, state: State, rebuild: Rebuild) -> None:
        """Go back to what `state` returned."""
        content, tensors = state
        self.context.journal = Journal(content["journal"], part_of(tensors, "journal"))
        self.candidates = [Candidate.from_json(stored) for stored in content["entries"]]
        for key, figures in content["runs"].items():
            number = int(key)
            model = rebuild(self.candidates[number].name, figures["settings"], part_of(tensors, f"model.{number}"))
            self.runs[number] = self._new_run(model, TrainConfig(**figures["recipe"]), self.candidates[number].fold)
            self.runs[number].restore(figures, part_of(tensors, f"run.{number}"))

    def _new_run(self, model: Network, config: TrainConfig, fold: int) -> Run:
        context = self.context
        model = model.to(context.loader.device)
        validation = context.validation_on(slice(fold, fold + 1))
        if context.coarse is not None and isinstance(model, FieldNet) and model.settings.with_coarse_runs:
            return RunWithCoarse(model, config, validation.quick, context.seed + fold, context.coarse)
        return Run(model, config, validation.quick, context.seed + fold, context.process_group)
