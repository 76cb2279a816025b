"""Networks in training: a race between them, and the winner's run to the end of the budget."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch

from multiop.models.base import Network, Proposal, Recipe
from multiop.surrogate.io.container import flattened, part_of
from multiop.terminal import percent
from multiop.training.checkpoints import Checkpoints, State
from multiop.training.context import Journal, Outcome, Workshop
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
class Entry:
    name: str
    reason: str
    handicap: float
    race_error: float = math.inf


class Contest:
    def __init__(self, workshop: Workshop, checkpoints: Checkpoints, recipe_for: Callable[[Network], Recipe]) -> None:
        self.workshop, self.checkpoints, self.recipe_for = workshop, checkpoints, recipe_for
        self.entries: list[Entry] = []
        self.runs: dict[int, Run] = {}
        """Of the entries that are still in."""
        self._prepared: dict[int, tuple[int, int | None]] = {}
        self._followed: tuple[int, int, int | None] | None = None

    def enter(self, name: str, model: Network, proposal: Proposal) -> None:
        self.runs[len(self.entries)] = self._run(model, self.recipe_for(model))
        self.entries.append(Entry(name, proposal.reason, proposal.handicap))

    def _run(self, model: Network, recipe: Recipe) -> Run:
        shop = self.workshop
        return Run(model.to(shop.supply.device), recipe, shop.validation.quick, shop.seed, shop.team)

    def state(self) -> State:
        runs, tensors = {}, {"journal": self.workshop.journal.tensors}
        for number, run in self.runs.items():
            figures, tensors[f"run.{number}"] = run.state()
            tensors[f"model.{number}"] = run.model.state_dict()
            runs[str(number)] = figures | {
                "settings": run.model.settings.model_dump(mode="json"),
                "recipe": asdict(run.recipe),
            }
        content = {"journal": self.workshop.journal.notes, "entries": list(map(asdict, self.entries)), "runs": runs}
        return content, flattened(tensors)

    def restore(self, state: State, rebuilt: Callable[[str, dict[str, Any], dict[str, torch.Tensor]], Network]) -> None:
        content, tensors = state
        self.workshop.journal = Journal(content["journal"], part_of(tensors, "journal"))
        self.entries = [Entry(**entry) for entry in content["entries"]]
        for number, figures in content["runs"].items():
            model = rebuilt(self.entries[int(number)].name, figures["settings"], part_of(tensors, f"model.{number}"))
            self.runs[int(number)] = self._run(model, Recipe(**figures["recipe"]))
            self.runs[int(number)].restore(figures, part_of(tensors, f"run.{number}"))

    def _prepare(self, number: int, turn: int, most: int | None = None) -> None:
        shop, run = self.workshop, self.runs[number]
        if self._followed != (number, turn, most):
            self._followed = number, turn, most
            worker.prepare(shop.team, run.model, run.recipe, max(turn, 0), most)
        if self._prepared.get(number) != (turn, most):
            self._prepared[number] = turn, most
            run.use(None)
            run.use(shop.everything if turn == EVERYTHING else shop.supply.window(turn)[: shop.share][:most])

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
        shop, run, name = self.workshop, self.runs.get(number), self.entries[number].name

        def on_step() -> None:
            assert run is not None
            error = f", validation error {percent(run.best_error)}" if run.curve else ""
            shop.report(shop.budget.spent, f"{'training' if annealing else 'trying'} {name}{error}")
            self.checkpoints.after_step(shop.budget, shop.supply.device, self.state)

        def work() -> float:
            assert run is not None
            self._prepare(number, turn, most)
            until = shop.journal.once(f"{key} ends", end)
            run.advance(shop.budget, until, on_step, annealing)
            return until

        return shop.journal.once(key, work)

    def race(self) -> int:
        """Successive heats at full learning rate. The winner keeps what it has learned."""
        shop = self.workshop
        for heat in range(len(HEATS)):
            if shop.journal.once(f"heat {heat} is run", partial(self._is_open, CHOOSING_UNTIL if heat else 1)):
                shop.journal.once(f"heat {heat}", partial(self._heat, heat))
        winner = shop.journal.once("winner", lambda: min(self.runs, key=self._score))
        self.runs = {winner: self.runs[winner]}
        return winner

    def _is_open(self, until: float) -> bool:
        return len(self.runs) > 1 and self.workshop.budget.spent < until

    def _score(self, number: int) -> float:
        run = self.runs[number]
        return run.best_error * self.entries[number].handicap * min(1.0, (1 + run.steps) / STEPS_TO_JUDGE)

    def _heat(self, heat: int) -> None:
        budget, most = self.workshop.budget, max(512, RACE_VALUES // self.workshop.validation.samples.y.shape[1])
        share, stays_within = HEATS[heat]
        length = share / budget.minutes**0.5
        for number, run in self.runs.items():
            self._advance(f"heat {heat} of {number}", number, lambda: min(1.0, budget.spent + length), most=most)
            self.entries[number].race_error = run.best_error
        lead = min(map(self._score, self.runs))
        self.runs = {n: run for n, run in self.runs.items() if self._score(n) <= stays_within * lead}

    def train(self, number: int, rivals: ClosedForms | None) -> Outcome:
        shop = self.workshop
        start, end = shop.journal.once("annealing", partial(self._annealing, number, rivals.best if rivals else None))
        if shop.everything is not None:
            return self._train_on_few(number, rivals, start, end)
        run, turn = self.runs[number], 0
        while self._advance(f"turn {turn}", number, partial(self._end_of_turn, end), turn, None, (start, end)) < end:
            turn += 1
            if not shop.journal.once(f"turn {turn} is taken", lambda: shop.budget.spent < end and not run.has_given_up):
                break
        run.use(None)
        return self._outcome(number)

    def _annealing(self, number: int, rival: Baseline | None) -> tuple[float, float]:
        """From now, until just the time for the last measurements is left."""
        shop, budget = self.workshop, self.workshop.budget
        self._prepare(number, 0)
        started = budget.elapsed
        shop.validation.quick(self.runs[number].averaged)
        checks_left = 4 + len(shop.validation.samples) / shop.validation.watched
        refit_seconds = rival.seconds if rival is not None and shop.everything is not None else 0.0
        left = checks_left * (budget.elapsed - started) + refit_seconds + SECONDS_FOR_INTERVALS
        return budget.spent, 1 - min(0.5, budget.share(left))

    def _end_of_turn(self, end: float) -> float:
        supply, budget = self.workshop.supply, self.workshop.budget
        if len(supply.windows) == 1:
            return end
        if budget.steps:
            length = min(max(budget.steps / len(supply.windows), STEPS_PER_TURN[0]), STEPS_PER_TURN[1]) / budget.steps
        else:
            length = max(budget.share(TURN_OVER_LOAD * supply.seconds_to_load), budget.share(1.0))
        # A last turn would not be worth its loading if it were short.
        return end if budget.spent + 1.5 * length > end else budget.spent + length

    def _train_on_few(self, number: int, rivals: ClosedForms | None, start: float, end: float) -> Outcome:
        """A small set cannot spare its validation samples: their error is taken early, and then they join in."""
        shop, run = self.workshop, self.runs[number]
        self._advance("first part", number, lambda: start + REFIT_FROM * (end - start), annealing=(start, end))
        if rivals is not None:
            rivals.refine(run.best_error)
        to_beat = rivals.best.error if rivals and rivals.best else math.inf

        def decided() -> dict[str, Any]:
            shop.journal.tensors["validated"] = shop.validation.predictions(run.best)
            error = shop.validation.error(shop.journal.tensors["validated"])
            is_learning = run.error <= 1.05 * run.best_error and shop.budget.spent < end and error < 2 * to_beat
            shop.journal.tensors |= flattened(
                {VALIDATED_MODEL: {name: p.detach().clone() for name, p in run.best.named_parameters()}}
            )
            return {
                "error": error,
                "training error": self._training_error(run.best),
                "goes on": is_learning,
                "refits": is_learning and error < to_beat,
                "curve": [*run.curve],
            }

        decision = shop.journal.once("last part is planned", decided)
        if decision["goes on"]:
            self._advance("last part", number, lambda: end, EVERYTHING if decision["refits"] else 0, None, (start, end))
        if not decision["refits"]:
            return self._outcome(number)
        run.curve, held_out = decision["curve"], (shop.validation.samples, shop.journal.tensors["validated"])
        if self._refit_did_harm(run, decision):
            run.best.load_state_dict(part_of(shop.journal.tensors, VALIDATED_MODEL), strict=False)
            return replace(self._outcome(number), refit_did_harm=True)
        return Outcome(self._simplest(run.best), decision["error"], self.entries[number].reason, held_out, True, number)

    def _training_error(self, model: Network) -> float:
        validation = self.workshop.validation
        return validation.of_samples(self.workshop.training[: 4 * validation.watched]).quick(model)

    def _refit_did_harm(self, run: Run, decision: dict[str, Any]) -> bool:
        """No unseen sample is left, but a network that has lost its fit to the others is not what was validated."""
        before = decision.get("training error", math.inf)
        return not self._training_error(run.best) <= max(HARM * before, decision["error"])

    def _outcome(self, number: int) -> Outcome:
        validation, model = self.workshop.validation, self._simplest(self.runs[number].best)
        held_out = validation.samples, validation.predictions(model)
        return Outcome(model, validation.error(held_out[1]), self.entries[number].reason, held_out, entry=number)

    def _simplest(self, model: Network) -> Network:
        simpler, quick = model.simplified(), self.workshop.validation.quick
        return simpler if simpler is not None and quick(simpler) <= 1.05 * quick(model) else model
