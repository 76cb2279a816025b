"""How `auto` chooses a causal model: the closed forms first, and then a race of networks."""

from dataclasses import dataclass, replace

from multiop import terminal
from multiop.training.budget import Budget
from multiop.training.causal.closed_form import LINEAR, RANDOM_FEATURES, Regression
from multiop.training.causal.design_search import DesignSearch, Solved
from multiop.training.causal.network import LATENT_LINEAR, LATENT_NETWORK, NetworkRun, Sizes
from multiop.training.causal.problem import Candidate, Problem
from multiop.training.causal.starts import with_best_start, with_common_start

MODEL_NAMES = LINEAR, RANDOM_FEATURES, LATENT_LINEAR, LATENT_NETWORK
# The shares of the budget by which the closed forms and the networks must end.
CLOSED_FORMS_END, NETWORKS_END = 0.45, 0.93
# Networks do not get below this error, so they are not tried against a closed form that does.
BEYOND_NETWORKS = 3e-4
MOST_NETWORK_RANK = 8
MOST_COEFFICIENTS = 1100
# Pairs of latent states and hidden units, in the order in which they are tried.
SHAPES = (2, 0), (6, 0), (2, 12), (1, 6), (4, 24), (0, 12), (6, 12)
HEAT_ITERATIONS = 24
HEATS_END = 0.6
# A network with this many times the leader's error after its heat is given up.
HOPELESS = 12.0


@dataclass
class Selection:
    """Fits the candidates that `name` allows within the budget."""

    problem: Problem
    name: str
    budget: Budget
    seed: int
    report: terminal.Report

    def __post_init__(self) -> None:
        self._closed_forms: list[Solved] = []
        self._runs: list[NetworkRun] = []

    def candidates(self) -> list[Candidate]:
        """Return the best candidate of each kind, in order of complexity."""
        search = DesignSearch(self.problem, self.seed, self._can_afford)
        self._closed_forms.append(search.linear())
        if self.name == RANDOM_FEATURES or (self.name == "auto" and self._lowest_error() > 1e-6):
            self._closed_forms.append(search.random_features())
        is_open = self._lowest_error() > BEYOND_NETWORKS and not self.budget.is_out_of_time
        if self.name in (LATENT_LINEAR, LATENT_NETWORK) or (self.name == "auto" and is_open):
            self._race()
        best: dict[str, Candidate] = {}
        for candidate in sorted(self._all(), key=lambda candidate: candidate.error):
            best.setdefault(candidate.name, candidate)
        started = [replace(one, model=with_best_start(one, self.problem)) for one in best.values()]
        scored = [replace(one, error=self.problem.score(one.model, one.observer)) for one in started]
        return sorted(scored, key=lambda candidate: MODEL_NAMES.index(candidate.name))

    def refitted(self, chosen: Candidate, everything: Problem) -> Candidate | None:
        """Learn from the validation data too. Return None if there is no time for that, or it does harm."""
        if self.budget.is_out_of_time:
            return None
        solved = next((solved for solved in self._closed_forms if solved.candidate.name == chosen.name), None)
        if solved is None:
            run = min((run for run in self._runs if run.best.name == chosen.name), key=lambda run: run.best.error)
            again = run.refitted(everything, lambda: self.budget.is_out_of_time)
        else:
            again = Regression(everything, solved.design, self.seed).solve(solved.ridge)
        if again is None:
            return None
        refitted = replace(chosen, model=again[0], observer=again[1])
        if chosen.model.starts_before and not chosen.model.start[:, :-1].any():
            model = with_common_start(replace(refitted.model, start=chosen.model.start), everything)
        else:
            model = with_best_start(refitted, everything)
        return replace(refitted, model=model) if self.problem.score(model, refitted.observer) <= chosen.error else None

    def _all(self) -> list[Candidate]:
        return [*(solved.candidate for solved in self._closed_forms), *(run.best for run in self._runs)]

    def _lowest_error(self) -> float:
        return min(candidate.error for candidate in self._all())

    def _can_afford(self, seconds: float) -> bool:
        self.report(min(self.budget.spent, 1.0), "closed forms")
        end = {"auto": CLOSED_FORMS_END, LATENT_LINEAR: 0.1, LATENT_NETWORK: 0.1}.get(self.name, 0.7)
        return self.budget.spent + self.budget.share(seconds) < end

    @property
    def _networks_end(self) -> float:
        """The share of the budget that leaves time to solve the leading closed form again."""
        leading = [solved.seconds for solved in self._closed_forms if solved.candidate.error == self._lowest_error()]
        return NETWORKS_END - self.budget.share(sum(leading))

    def _sizes(self) -> list[Sizes]:
        """List the networks that are affordable, and whose modes can hold a better answer than the best so far."""
        problem, lowest = self.problem, self._lowest_error()
        rank = min(problem.rank_for(min(0.2 * lowest, 0.02)), MOST_NETWORK_RANK)
        if self.name == "auto" and problem.left_out[rank] > 0.7 * lowest:
            return []
        sizes = [Sizes(rank, latent, width) for latent, width in SHAPES]
        if self.name != "auto":
            sizes = [one for one in sizes if bool(one.width) == (self.name == LATENT_NETWORK)]
        affordable = [one for one in sizes if one.coefficients(problem) <= MOST_COEFFICIENTS]
        return affordable or ([] if self.name == "auto" else [min(sizes, key=lambda one: one.coefficients(problem))])

    def _race(self) -> None:
        """Give each network a heat, and then the rest of the budget to the leaders in turn."""
        began = self.budget.spent
        for sizes in self._sizes():
            if self._runs and self.budget.spent > began + HEATS_END * (NETWORKS_END - began):
                break
            self._runs.append(NetworkRun(self.problem, sizes, self.seed + len(self._runs)))
            self._train(self._runs[-1], HEAT_ITERATIONS)
        while self.budget.spent < self._networks_end:
            bar = HOPELESS * self._lowest_error() if self.name == "auto" else float("inf")
            going = [run for run in self._runs if not run.has_ended and run.best.error <= bar]
            if not going:
                return
            # A larger network has more left to gain, so its error counts for less.
            leader = min(going, key=lambda run: run.best.error / run.sizes.coefficients(self.problem) ** 0.5)
            self._train(leader, HEAT_ITERATIONS)

    def _train(self, run: NetworkRun, iterations: int) -> None:
        for _ in range(iterations):
            if run.has_ended or self.budget.spent >= self._networks_end:
                run.check()
                return
            run.advance()
            self.budget.steps_taken += 1
            self.report(min(self.budget.spent, 1.0), f"networks, error {terminal.percent(self._lowest_error())}")
