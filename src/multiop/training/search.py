"""Finding the best model within a budget: solve the closed forms, race the networks, train the winner.

Nothing here knows a model by name. It asks each whether it applies, and what it proposes.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from multiop.data.layout import Layout
from multiop.models import MODELS
from multiop.models.model import ClosedForm, Model, Network, Proposal
from multiop.models.own_model import OwnModel
from multiop.models.samples import Samples
from multiop.surrogate.metadata import Contender
from multiop.terminal import Report, percent
from multiop.training.budget import Budget
from multiop.training.choice import Choice
from multiop.training.loop import Run
from multiop.training.validation import Validation

# Fractions of the budget.
CLOSED_FORMS_UNTIL = 0.25
FIRST_HEAT, LATER_HEAT = 0.02, 0.03
REFIT_FROM = 0.85
# After each heat, a network stays in while its error is within this factor of the leader's.
STAYS_WITHIN = (2.0, 1.3, 1.0)
RACE_VALUES = 16_000_000
# No float32 network gets below this error, or gains this factor after the race.
SOLVED, OUT_OF_REACH = 1e-5, 50.0
MOST_SAMPLES_TO_REFIT = 4096
ROUNDS_FOR_GAPS = 4


@dataclass
class Entry:
    name: str
    proposal: Proposal
    run: Run
    race_error: float = math.inf

    @property
    def score(self) -> float:
        return self.run.best_error * self.proposal.handicap


@dataclass
class Outcome:
    model: Model
    error: float
    choice: str
    refitted: bool = False
    run: Run | None = None
    seconds: float = 0.0
    """Set aside for solving it again."""


@dataclass
class Search:
    layout: Layout
    samples: Samples
    """The training samples, followed by the validation samples."""
    validation: Validation
    budget: Budget
    report: Report
    seed: int
    recipe_changes: dict[str, Any]
    solved: dict[str, Outcome] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)

    @property
    def training(self) -> Samples:
        return self.samples[: len(self.samples) - len(self.validation.samples)]

    @property
    def is_small(self) -> bool:
        return len(self.samples) <= MOST_SAMPLES_TO_REFIT

    @property
    def contenders(self) -> tuple[Contender, ...]:
        return tuple(
            Contender(model=e.name, reason=e.proposal.reason, error=finite(e.race_error))
            for e in self.entries
            if len(self.entries) > 1
        )

    def best(self) -> Outcome:
        """What `auto` does."""
        self._solve_closed_forms()
        rival = min(self.solved.values(), key=lambda outcome: outcome.error, default=None)
        if rival is not None:
            # Of two fits that are both exact, the first listed is the simpler.
            rival = next((outcome for outcome in self.solved.values() if outcome.error <= SOLVED / 10), rival)
            if rival.error <= SOLVED:
                return self._refit(rival, "it fits the validation samples to rounding, leaving nothing to gain")
            if self.budget.spent >= 1:
                return self._refit(rival, "the budget ended before any network could train")
        for name, kind in self._applicable(Network):
            self.entries += [
                self._enter(name, kind, proposal) for proposal in kind.proposals(self.layout, self.training)
            ]
        leader = self._race()
        if (
            rival is not None
            and len(self.entries) > 1
            and leader.run.best_error > OUT_OF_REACH * rival.error
            and leader.run.steps > 100
        ):
            return self._refit(rival, f"the best network, {leader.name}, was too far behind to catch up")
        outcome = self._train(leader, rival)
        # On few samples a network can lead by chance, so it must lead by about a standard error.
        if rival is not None and rival.error <= outcome.error * (1 + len(self.validation.samples) ** -0.5):
            return self._refit(
                rival,
                f"the best network, {leader.name}, did not clearly beat it ({percent(finite(outcome.error))})",
            )
        won = "it led the race on validation error, and " if len(self.entries) > 1 else ""
        return replace(outcome, choice=won + leader.proposal.reason)

    def named(self, choice: Choice) -> Outcome:
        """The model that the user chose, with the closed forms as baselines."""
        kind, asked = MODELS.get(choice.name, OwnModel), Proposal("it was asked for", choice.options)
        if choice.trained is not None:
            self.entries = [self._entry(choice.name, choice.trained, Proposal("it was given to train further"))]
        elif choice.module is not None:
            self.entries = [self._entry(choice.name, OwnModel.around(choice.module, self.layout, self.training), asked)]
        elif issubclass(kind, Network):
            self.entries = [self._enter(choice.name, kind, asked)]
        self._solve_closed_forms(until=CLOSED_FORMS_UNTIL / 2 if self.entries else 0.6)
        return (
            self._train(self.entries[0], None) if self.entries else self._refit(self.solved[choice.name], asked.reason)
        )

    def _applicable(self, base: type[Model]) -> Iterable[tuple[str, Any]]:
        return [(n, kind) for n, kind in MODELS.items() if issubclass(kind, base) and not kind.obstacle(self.layout)]

    def _solve_closed_forms(self, until: float = CLOSED_FORMS_UNTIL) -> None:
        for name, kind in self._applicable(ClosedForm):
            self.report(self.budget.spent, f"solving {name}")
            started = self.budget.elapsed
            model = self._solution(kind, lambda: self.budget.spent > until)
            self.solved[name] = Outcome(
                model, self.validation.full(model), "", seconds=min(self.budget.elapsed - started, 2.0)
            )

    def _solution(self, kind: type[ClosedForm], must_hurry: Callable[[], bool]) -> ClosedForm:
        """Cross-validation needs whole outputs, so gaps are estimated by each fit for the next."""
        samples = self.training
        has_gaps = self.is_small and self.layout.has_common_nodes and not kind.mesh_free and samples.has_gaps
        model = kind.solve(self.layout, samples, must_hurry).to(samples.y.device)
        for _ in range(ROUNDS_FOR_GAPS * has_gaps):
            if samples.mask is None or must_hurry():
                break
            estimates = model(samples.u.double(), samples.alpha.double())
            filled = replace(samples, y=torch.where(samples.mask, samples.y, estimates), is_filled=True)
            again = kind.solve(self.layout, filled, must_hurry).to(samples.y.device)
            model = min(model, again, key=self.validation.quick)
        return model

    def _refit(self, outcome: Outcome, choice: str) -> Outcome:
        """Solve again with every sample of a small set, or with as many as the model takes of a large one."""
        assert isinstance(outcome.model, ClosedForm)
        if self.is_small:
            return Outcome(outcome.model.refit(self.samples), outcome.error, choice, refitted=True)
        if self.budget.spent < 1 - self.budget.share(5.0):
            fuller = outcome.model.refit(self.training).to(self.samples.y.device)
            outcome = min(outcome, Outcome(fuller, self.validation.full(fuller), ""), key=lambda o: o.error)
        return replace(outcome, choice=choice)

    def _enter(self, name: str, kind: type[Network], proposal: Proposal) -> Entry:
        return self._entry(name, kind.build(self.layout, self.training, **proposal.options), proposal)

    def _entry(self, name: str, model: Network, proposal: Proposal) -> Entry:
        model.to(self.samples.y.device)
        recipe = replace(model.recipe(len(self.training)), **self.recipe_changes)
        return Entry(name, proposal, Run(model, recipe, self.validation.quick, self.seed))

    def _progress(self, entry: Entry, doing: str) -> Callable[[], None]:
        def report() -> None:
            error = f", validation error {percent(entry.run.best_error)}" if entry.run.curve else ""
            self.report(self.budget.spent, f"{doing} {entry.name}{error}")

        return report

    def _race(self) -> Entry:
        """Successive heats at full learning rate. The winner keeps what it has learned."""
        running = self.entries
        for heat, factor in enumerate(STAYS_WITHIN):
            if len(running) == 1 or self.budget.spent >= 1:
                break
            for entry in running:
                if heat == 0:
                    entry.run.use(self.training[: max(512, RACE_VALUES // self.samples.y.shape[1])])
                until = min(1.0, self.budget.spent + (LATER_HEAT if heat else FIRST_HEAT))
                entry.run.advance(self.budget, until, self._progress(entry, "trying"))
                entry.race_error = entry.run.best_error
            lead = min(entry.score for entry in running)
            running = [entry for entry in running if entry.score <= factor * lead]
        for entry in self.entries:
            entry.run.use(None)
        return min(running, key=lambda entry: entry.score)

    def _train(self, entry: Entry, rival: Outcome | None) -> Outcome:
        run, budget, on_step = entry.run, self.budget, self._progress(entry, "training")
        run.use(self.training)
        started = budget.elapsed
        self.validation.quick(run.averaged)
        checks_left = 4 + len(self.validation.samples) / self.validation.watched
        refit_seconds = rival.seconds if rival is not None and self.is_small else 0.0
        annealing = start, end = (
            budget.spent,
            1 - budget.share(checks_left * (budget.elapsed - started) + refit_seconds),
        )

        run.advance(budget, start + REFIT_FROM * (end - start) if self.is_small else end, on_step, annealing)
        if not self.is_small:
            model = self._simplest(run.best)
            return Outcome(model, self.validation.full(model), entry.proposal.reason, run=run)
        # A small set cannot spare its validation samples: the error is taken now, and then they join in.
        error = self.validation.full(run.best)
        is_still_learning = run.error <= 1.05 * run.best_error and budget.spent < end
        refits = is_still_learning and (rival is None or error < rival.error)
        is_still_learning &= rival is None or error < 2 * rival.error
        if refits:
            run.use(self.samples)
        if is_still_learning:
            curve = list(run.curve)
            run.advance(budget, end, on_step, annealing)
            run.curve, error = (curve, error) if refits else (run.curve, self.validation.full(run.best))
        return Outcome(self._simplest(run.best), error, entry.proposal.reason, refits, run)

    def _simplest(self, model: Network) -> Network:
        simpler = model.simplified()
        is_as_good = simpler is not None and self.validation.quick(simpler) <= 1.05 * self.validation.quick(model)
        return simpler if simpler is not None and is_as_good else model


def finite(error: float) -> float | None:
    """JSON has no infinity."""
    return error if math.isfinite(error) else None
