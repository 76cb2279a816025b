"""One call of `fit` that learns from an equation: its budget, and the plain fits that it is made of."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from multiop import terminal
from multiop.data.operator_data import OperatorData
from multiop.errors import MultiopWarning, warn
from multiop.surrogate.surrogate import Surrogate, fitted_model
from multiop.training.budget import Budget

# The share of the budget in which the runs alone show what they can do: if it hardly matters, and if it does.
GLANCE_SHARE, TRIAL_SHARE = 0.02, 0.12
# With more runs than this, their model may well be as good as any solver, so it always gets a trial.
FEW_RUNS = 100
# An equation that is this close to the runs, relative to their variation, agrees with them.
AGREEMENT = 0.01
# The equation is used only where the runs alone err by this many times its distance from them. That leaves room for
# what a longer training would gain on a short trial.
REQUIRED_LEAD = 3.0
LEAST_SHARE = 0.1


@dataclass(frozen=True)
class Job:
    """The caller's arguments, with the one budget that solving, trials and training share."""

    fit: Callable[..., Surrogate]
    keywords: dict[str, Any]
    """The arguments of `fit` that every plain fit takes as they are."""
    budget: Budget

    @property
    def progress(self) -> bool:
        """Whether the caller wants to see the progress."""
        return bool(self.keywords["progress"])

    def fit_with_the_rest(self, data: OperatorData) -> Surrogate:
        """Spend what is left of the budget on a plain fit."""
        return self.fit(data, **self.keywords, **self._share(max(LEAST_SHARE, 1 - self.budget.spent)))

    def _share(self, share: float) -> dict[str, float]:
        budget = self.budget
        return (
            {"time": share * budget.seconds}
            if budget.seconds
            else {"steps": max(1, round(share * (budget.steps or 0)))}
        )

    def try_runs_alone(self, runs: OperatorData, mismatch: float) -> Surrogate:
        """Fit the runs in a small share of the budget, to see whether an equation that far from them can help."""
        share = GLANCE_SHARE if mismatch <= AGREEMENT and len(runs) <= FEW_RUNS else TRIAL_SHARE
        with warnings.catch_warnings(), terminal.progress("Trying the runs alone", shown=self.progress):
            # The final fit says the same of the runs.
            warnings.simplefilter("ignore", MultiopWarning)
            trial = self.fit(runs, **self.keywords | {"progress": False}, **self._share(share))
        self.budget.steps_taken += fitted_model(trial).training.steps
        if fitted_model(trial).training.interrupted:
            warn("Training was interrupted before the equation was used. This is a first model of the runs alone.")
        return trial

    def fall_back_on_runs(self, runs: OperatorData, why: str) -> Surrogate:
        """Warn, and fit the runs alone. With a budget in steps, that gives the very model of a fit with no equation."""
        warn(f"{why} The model is trained on the runs alone.")
        self.budget.steps_taken = 0
        return self.recorded(self.fit_with_the_rest(runs), "The equation was left out", {"equation_used": False})

    def recorded(self, surrogate: Surrogate, sentence: str, facts: dict[str, Any]) -> Surrogate:
        """Record the whole budget in place of the last fit's, with what the equation contributed."""
        fitted, budget = fitted_model(surrogate), self.budget
        training = fitted.training
        changes = {
            "choice": f"{training.choice}. {sentence}",
            "seconds": round(budget.elapsed, 2) if budget.seconds else None,
            "settings": training.settings | {"time": budget.seconds, "steps": budget.steps} | facts,
        }
        return Surrogate(replace(fitted, training=training.model_copy(update=changes)))


def error_of(surrogate: Surrogate) -> float:
    """Return the validation error on the outputs' variation."""
    error = fitted_model(surrogate).training.variation_error
    return float("inf") if error is None else error
