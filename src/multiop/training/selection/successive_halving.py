"""Networks in training: a race between them, and the winner's run to the end of the budget."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch

from multiop.models.base import Network, Proposal, TrainConfig
from multiop.surrogate.io.container import flattened, part_of
from multiop.terminal import percent
from multiop.training.checkpoints import Checkpoints, State
from multiop.training.context import FitContext, Journal, Outcome
from multiop.training.distributed import worker
from multiop.training.loop import Run
from multiop.training.selection.baselines import HARM, Baseline, ClosedForms

# Each heat's share of the budget, which shrinks as the root of a longer one, and the factor of the leader's error
# within which a network stays in after it.
HEATS = (0.02, 2.0), (0.02, 1.3), (0.03, 1.0)
# Past this share no network enters and no further heat starts, so that a short budget still trains one.
CHOOSING_UNTIL = 0.5
REFIT_FROM = 0.85
# Until this many steps, an error falls about in proportion to them, and is discounted for that.
STEPS_TO_JUDGE = 100
RACE_VALUES = 16_000_000
# A window of a streamed set is kept for this many times what it took to load, or for this range of steps.
TURN_OVER_LOAD, STEPS_PER_TURN = 8.0, (200, 2000)
SECONDS_FOR_INTERVALS = 0.3
# The number of a window, or the whole of a small set.
EVERYTHING = -1
VALIDATED_MODEL = "validated model"


@dataclass
class Candidate:
    name: str
    reason: str
    handicap: float
    race_error: float = math.inf


class ModelSelection:
    def __init__(
        self, context: FitContext, checkpoints: Checkpoints, recipe_for: Callable[[Network], TrainConfig]
    ) -> None:
        self.context, self.checkpoints, self.recipe_for = context, checkpoints, recipe_for
        self.entries: list[Candidate] = []
        self.runs: dict[int, Run] = {}
        """Of the entries that are still in."""
        self._prepared: dict[int, tuple[int, int | None]] = {}
        self._followed: tuple[int, int, int | None] | None = None

    def enter(self, name: str, model: Network, proposal: Proposal) -> None:
        self.runs[len(self.entries)] = self._run(model, self.recipe_for(model))
        self.entries.append(Candidate(name, proposal.reason, proposal.handicap))

    def _run(self, model: Network, recipe: TrainConfig) -> Run:
        context = self.context
        return Run(
            model.to(context.loader.device), recipe, context.validation.quick, context.seed, context.process_group
        )

    def state(self) -> State:
        runs, tensors = {}, {"journal": self.context.journal.tensors}
        for number, run in self.runs.items():
            figures, tensors[f"run.{number}"] = run.state()
            tensors[f"model.{number}"] = run.model.state_dict()
            runs[str(number)] = figures | {
                "settings": run.model.settings.model_dump(mode="json"),
                "recipe": asdict(run.recipe),
            }
        content = {"journal": self.context.journal.notes, "entries": list(map(asdict, self.entries)), "runs": runs}
        return content, flattened(tensors)

    def restore(self, state: State, rebuilt: Callable[[str, dict[str, Any], dict[str, torch.Tensor]], Network]) -> None:
        content, tensors = state
        self.context.journal = Journal(content["journal"], part_of(tensors, "journal"))
        self.entries = [Candidate(**entry) for entry in content["entries"]]
        for number, figures in content["runs"].items():
            model = rebuilt(self.entries[int(number)].name, figures["settings"], part_of(tensors, f"model.{number}"))
            self.runs[int(number)] = self._run(model, TrainConfig(**figures["recipe"]))
            self.runs[int(number)].restore(figures, part_of(tensors, f"run.{number}"))

    def _prepare(self, number: int, turn: int, most: int | None = None) -> None:
        context, run = self.context, self.runs[number]
        if self._followed != (number, turn, most):
            self._followed = number, turn, most
            worker.prepare(context.process_group, run.model, run.recipe, max(turn, 0), most)
        if self._prepared.get(number) != (turn, most):
            self._prepared[number] = turn, most
            run.use(None)
            run.use(context.everything if turn == EVERYTHING else context.loader.window(turn)[: context.share][:most])

    def _advance(
        self,
        key: str,
        number: int,
        end: Callable[[], float],
        turn: int = 0,
        most: int | None = None,
        annealing: tuple[float, float] | None = None,
    ) -> float:
        """Train once, until the share of the budget that `end` gives when the batches are ready."""
        context, run, name = self.context, self.runs.get(number), self.entries[number].name

        def on_step() -> None:
            assert run is not None
            error = f", validation error {percent(run.best_error)}" if run.curve else ""
            context.report(context.budget.spent, f"{'training' if annealing else 'trying'} {name}{error}")
            self.checkpoints.after_step(context.budget, context.loader.device, self.state)

        def work() -> float:
            assert run is not None
            self._prepare(number, turn, most)
            until = context.journal.once(f"{key} ends", end)
            run.advance(context.budget, until, on_step, annealing)
            return until

        return context.journal.once(key, work)

    def race(self) -> int:
        """Successive heats at full learning rate. The winner keeps what it has learned."""
        context = self.context
        for heat in range(len(HEATS)):
            if context.journal.once(f"heat {heat} is run", partial(self._is_open, CHOOSING_UNTIL if heat else 1)):
                context.journal.once(f"heat {heat}", partial(self._heat, heat))
        winner = context.journal.once("winner", lambda: min(self.runs, key=self._score))
        self.runs = {winner: self.runs[winner]}
        return winner

    def _is_open(self, until: float) -> bool:
        return len(self.runs) > 1 and self.context.budget.spent < until

    def _score(self, number: int) -> float:
        run = self.runs[number]
        return run.best_error * self.entries[number].handicap * min(1.0, (1 + run.steps) / STEPS_TO_JUDGE)

    def _heat(self, heat: int) -> None:
        budget, most = self.context.budget, max(512, RACE_VALUES // self.context.validation.samples.y.shape[1])
        share, stays_within = HEATS[heat]
        length = share / budget.minutes**0.5
        for number, run in self.runs.items():
            self._advance(f"heat {heat} of {number}", number, lambda: min(1.0, budget.spent + length), most=most)
            self.entries[number].race_error = run.best_error
        lead = min(map(self._score, self.runs))
        self.runs = {n: run for n, run in self.runs.items() if self._score(n) <= stays_within * lead}

    def train(self, number: int, rivals: ClosedForms | None) -> Outcome:
        context = self.context
        start, end = context.journal.once(
            "annealing", partial(self._annealing, number, rivals.best if rivals else None)
        )
        if context.everything is not None:
            return self._train_on_few(number, rivals, start, end)
        run, turn = self.runs[number], 0
        while self._advance(f"turn {turn}", number, partial(self._end_of_turn, end), turn, None, (start, end)) < end:
            turn += 1
            if not context.journal.once(
                f"turn {turn} is taken", lambda: context.budget.spent < end and not run.has_given_up
            ):
                break
        run.use(None)
        return self._outcome(number)

    def _annealing(self, number: int, rival: Baseline | None) -> tuple[float, float]:
        """From now, until just the time for the last measurements is left."""
        context, budget = self.context, self.context.budget
        self._prepare(number, 0)
        started = budget.elapsed
        context.validation.quick(self.runs[number].averaged)
        checks_left = 4 + len(context.validation.samples) / context.validation.watched
        refit_seconds = rival.seconds if rival is not None and context.everything is not None else 0.0
        left = checks_left * (budget.elapsed - started) + refit_seconds + SECONDS_FOR_INTERVALS
        return budget.spent, 1 - min(0.5, budget.share(left))

    def _end_of_turn(self, end: float) -> float:
        loader, budget = self.context.loader, self.context.budget
        if len(loader.windows) == 1:
            return end
        if budget.steps:
            length = min(max(budget.steps / len(loader.windows), STEPS_PER_TURN[0]), STEPS_PER_TURN[1]) / budget.steps
        else:
            length = max(budget.share(TURN_OVER_LOAD * loader.seconds_to_load), budget.share(1.0))
        # A last turn would not be worth its loading if it were short.
        return end if budget.spent + 1.5 * length > end else budget.spent + length

    def _train_on_few(self, number: int, rivals: ClosedForms | None, start: float, end: float) -> Outcome:
        """A small set cannot spare its validation samples: their error is taken early, and then they join in."""
        context, run = self.context, self.runs[number]
        self._advance("first part", number, lambda: start + REFIT_FROM * (end - start), annealing=(start, end))
        if rivals is not None:
            rivals.refine(run.best_error)
        to_beat = rivals.best.error if rivals and rivals.best else math.inf

        def decided() -> dict[str, Any]:
            context.journal.tensors["validated"] = context.validation.predictions(run.best)
            error = context.validation.error(context.journal.tensors["validated"])
            is_learning = run.error <= 1.05 * run.best_error and context.budget.spent < end and error < 2 * to_beat
            context.journal.tensors |= flattened(
                {VALIDATED_MODEL: {name: p.detach().clone() for name, p in run.best.named_parameters()}}
            )
            return {
                "error": error,
                "training error": self._training_error(run.best),
                "goes on": is_learning,
                "refits": is_learning and error < to_beat,
                "curve": [*run.curve],
            }

        decision = context.journal.once("last part is planned", decided)
        if decision["goes on"]:
            self._advance("last part", number, lambda: end, EVERYTHING if decision["refits"] else 0, None, (start, end))
        if not decision["refits"]:
            return self._outcome(number)
        run.curve, held_out = decision["curve"], (context.validation.samples, context.journal.tensors["validated"])
        if self._refit_did_harm(run, decision):
            run.best.load_state_dict(part_of(context.journal.tensors, VALIDATED_MODEL), strict=False)
            return replace(self._outcome(number), refit_did_harm=True)
        return Outcome(self._simplest(run.best), decision["error"], self.entries[number].reason, held_out, True, number)

    def _training_error(self, model: Network) -> float:
        validation = self.context.validation
        return validation.of_samples(self.context.training[: 4 * validation.watched]).quick(model)

    def _refit_did_harm(self, run: Run, decision: dict[str, Any]) -> bool:
        """No unseen sample is left, but a network that has lost its fit to the others is not what was validated."""
        before = decision.get("training error", math.inf)
        return not self._training_error(run.best) <= max(HARM * before, decision["error"])

    def _outcome(self, number: int) -> Outcome:
        validation, model = self.context.validation, self._simplest(self.runs[number].best)
        held_out = validation.samples, validation.predictions(model)
        return Outcome(model, validation.error(held_out[1]), self.entries[number].reason, held_out, entry=number)

    def _simplest(self, model: Network) -> Network:
        simpler, quick = model.simplified(), self.context.validation.quick
        return simpler if simpler is not None and quick(simpler) <= 1.05 * quick(model) else model
