"""Learning from an equation as text: check it against the runs, solve the unsolved inputs, and fit them all."""

from collections.abc import Mapping

import numpy as np

from multiop import terminal
from multiop.data.operator_data import OperatorData
from multiop.devices import checked_device, isolated_torch_state
from multiop.equations.for_data import EquationForData
from multiop.errors import MultiopError, argument, listing, warn
from multiop.surrogate.surrogate import Surrogate, fitted_model
from multiop.terminal import percent
from multiop.training.dataset.split import FEWEST_SAMPLES
from multiop.training.physics.coefficients import inputs_for_log_scale, on_log_scale
from multiop.training.physics.job import AGREEMENT, REQUIRED_LEAD, Job, error_of
from multiop.training.physics.solving import Solutions, solve_within
from multiop.training.physics.unsolved import joined, rows_in_random_order, with_outputs

# The shares of the budget for solving the runs' inputs, and then the others.
CHECKING_SHARE, SOLVING_SHARE = 0.05, 0.22
MOST_CHECKED_RUNS = 32
FEWEST_SOLVED = 16
# A budget in steps solves one input for each step, but at least this many.
FEWEST_SOLVED_IN_STEPS = 64
CHECK_IT = "Check its signs, its units and its boundary conditions."


def fit_to_equation(
    job: Job, equation: EquationForData, runs: OperatorData | None, unsolved: OperatorData
) -> Surrogate:
    """Fit the runs together with as many solutions as the budget allows, unless the runs alone would do better."""
    rows = rows_in_random_order(unsolved, runs, job.keywords["seed"])
    facts: dict[str, object] = {"equation": list(equation.spec.equation), "equation_used": True}
    can_fit_runs = runs is not None and len(runs) >= FEWEST_SAMPLES
    if runs is not None:
        verdict = _check_against_runs(job, equation, runs)
        if isinstance(verdict, Surrogate):
            return verdict
        facts["equation_mismatch"] = verdict

    if job.budget.steps:
        rows = rows[: max(FEWEST_SOLVED_IN_STEPS, job.budget.steps)]
    found = _solve(job, equation, unsolved, rows, SOLVING_SHARE, FEWEST_SOLVED, "Solving the equation")
    if len(found.rows) < min(FEWEST_SAMPLES, len(rows)):
        if runs is not None and can_fit_runs:
            return job.fall_back_on_runs(runs, _why_not_solved(found))
        raise MultiopError(_why_not_solved(found))
    if found.failures:
        warn(f"{len(found.failures):,} input(s) could not be solved, and are left out. The first: {found.failures[0]}")
    if job.progress:
        terminal.say(f"Solved the equation for {len(found.rows):,} of {len(unsolved):,} inputs.")

    solved = with_outputs(unsolved[found.rows], found.outputs)
    samples = solved if runs is None else joined(runs, solved)
    # A model that is trained further keeps its own scales.
    logs = [] if job.keywords["init"] else inputs_for_log_scale(job, samples, unsolved)
    surrogate = job.fit_with_the_rest(on_log_scale(samples, logs))
    count = 0 if runs is None else len(runs)
    sentence = f"Its samples are {count:,} run(s) and {len(solved):,} solutions of the equation"
    if logs:
        sentence += f". They follow the logarithm of {listing(logs)} more simply, so that must stay positive"
    return job.recorded(surrogate, sentence, facts | {"runs": count, "solved": len(solved)})


def _solve(
    job: Job, equation: EquationForData, data: OperatorData, rows: np.ndarray, share: float, fewest: int, title: str
) -> Solutions:
    device, until = checked_device(job.keywords["device"]), job.budget.spent + share
    with (
        isolated_torch_state(job.keywords["seed"], job.keywords["threads"], device),
        terminal.progress(title, shown=job.progress) as report,
    ):
        return solve_within(equation, data, rows, job.budget, until, fewest, device, report)


def _why_not_solved(found: Solutions) -> str:
    if found.failures:
        return f"The equation could not be solved. {found.failures[0]}"
    return f"Solving the equation takes longer than the budget allows. Raise {argument('time')}, or its tolerance."


def _check_against_runs(job: Job, equation: EquationForData, runs: OperatorData) -> Surrogate | float:
    """Return how far the equation's solutions are from the runs, or the runs' own model if it should be left out."""
    rows = np.random.default_rng(job.keywords["seed"]).permutation(len(runs))[:MOST_CHECKED_RUNS]
    found = _solve(job, equation, runs, rows, CHECKING_SHARE, min(len(rows), FEWEST_SAMPLES), "Checking the equation")
    can_fit_runs = len(runs) >= FEWEST_SAMPLES
    if len(found.rows) <= len(found.failures):
        if can_fit_runs:
            return job.fall_back_on_runs(runs, _why_not_solved(found))
        raise MultiopError(_why_not_solved(found))
    by_run = mismatches(found.outputs, {name: runs.dataset[name].values[found.rows] for name in found.outputs})
    is_compared = ~np.isnan(by_run)
    if not is_compared.any():
        raise MultiopError("The runs hold no values to check the equation against. Repair them, or leave them out.")

    # A run that failed is no evidence, but only a fit tells which those are. Until then the median stands in.
    mismatch = float(np.median(by_run[is_compared]))
    if can_fit_runs and REQUIRED_LEAD * mismatch >= 1:
        return job.fall_back_on_runs(runs, f"The equation contradicts the runs: {_distance(mismatch)}. {CHECK_IT}")
    if not can_fit_runs:
        if mismatch > AGREEMENT:
            warn(f"The equation is used, but it differs from the runs: {_distance(mismatch)}. {CHECK_IT}")
        return mismatch

    trial = job.try_runs_alone(runs, mismatch)
    training = fitted_model(trial).training
    if training.interrupted:
        return trial
    is_sound = is_compared & ~np.isin(found.rows, [run["sample"] for run in training.named_runs if run["left_out"]])
    mismatch = float(by_run[is_sound].mean()) if is_sound.any() else mismatch
    both = f"{_distance(mismatch)}, and a short fit of the runs alone errs by {percent(error_of(trial))}"
    if REQUIRED_LEAD * mismatch >= error_of(trial):
        if mismatch <= AGREEMENT:
            return job.fall_back_on_runs(runs, f"The equation has little to add to the runs: {both}.")
        return job.fall_back_on_runs(runs, f"The equation contradicts the runs: {both}. {CHECK_IT}")
    if mismatch > AGREEMENT:
        warn(
            f"The equation differs from the runs: {both}. So it is used, but the model will follow it and not the "
            f"runs. Unless the runs are that noisy or that coarse, look again. {CHECK_IT}"
        )
    return mismatch


def _distance(mismatch: float) -> str:
    return f"its solutions are {percent(min(mismatch, 1e4))} of their variation away from them"


@np.errstate(all="ignore")
def mismatches(solutions: Mapping[str, np.ndarray], runs: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return each run's distance from its solution in its worst output, or NaN if it holds no numbers.

    That is relative to how the solutions vary, which a run that diverged cannot inflate.
    """
    by_output = []
    for name, values in solutions.items():
        values = values.reshape(len(values), -1)
        centre = values.mean(axis=0) if len(values) >= FEWEST_SAMPLES else values.mean()
        variation = np.sqrt(np.square(values - centre).mean()) + 1e-5 * np.abs(values).max() + 1e-300
        squares = np.square(values - runs[name].reshape(values.shape))
        by_output.append(np.sqrt(np.nansum(squares, axis=1) / (~np.isnan(squares)).sum(axis=1)) / variation)
    return np.fmax.reduce(by_output)
