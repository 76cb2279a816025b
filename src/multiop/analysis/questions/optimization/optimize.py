"""`optimize`: the best design that meets some constraints, or the front of two objectives."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from multiop import terminal
from multiop.analysis.experiments.command import SolverCommand
from multiop.analysis.experiments.runner import run_designs
from multiop.analysis.questions.distributions import Variations
from multiop.analysis.questions.meshes.loop import MeshSolverLoop
from multiop.analysis.questions.meshes.response import ResponseSurface, check_meshes, model_of_parameters
from multiop.analysis.questions.optimization.figures import draw_optimum
from multiop.analysis.questions.optimization.loop import SolverLoop, check_can_be_solved
from multiop.analysis.questions.optimization.problem import Problem, Search, compromise
from multiop.analysis.questions.quantities import Values, check_are_numbers, rows_of, terms_of
from multiop.analysis.questions.results import Destination, check_destinations
from multiop.analysis.questions.scenarios import check_has_errors, checked_share
from multiop.analysis.questions.space import RangeCheck, Space, checked_count
from multiop.analysis.questions.syntax import Condition, Conditions, Quantities, Quantity, as_conditions, as_quantities
from multiop.data.files.run_folder import constant_columns, is_run_folder
from multiop.data.formats import write_file
from multiop.data.schema.description import SAMPLE
from multiop.equations.custom.expression import ExpressionNode
from multiop.errors import MultiopError, argument, in_callers_terms, listing, warn
from multiop.surrogate.fitted import Data
from multiop.surrogate.meshes.surrogate import MeshSurrogate
from multiop.surrogate.surrogate import Surrogate
from multiop.terminal import percent
from multiop.training.arguments import checked_seed

DEFAULT_RUNS = 10
INTERVAL = 0.9


def optimize(
    surrogate: Surrogate,
    quantities: Quantities = (),
    *,
    minimize: Quantities = (),
    maximize: Quantities = (),
    subject_to: Conditions = (),
    vary: Variations = (),
    fixed: Mapping[str, Any] | None = None,
    draws: Data | None = None,
    meshes: Any = None,
    confidence: float = 0.95,
    command: Sequence[str] | None = None,
    runs: int | None = None,
    jobs: int | None = None,
    timeout: float | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    path: Destination = None,
    plot: Destination = None,
    device: str = "cpu",
    progress: bool = False,
) -> dict[str, Any]:
    """Find the best design, on the surrogate alone or with the solver in the loop.

        multiop.optimize(surrogate, "peak=max(von_mises(stress))", minimize="width*height", subject_to="peak<200")

    A parameter that is neither varied nor fixed is free within its training range. Two objectives give a Pareto front.

    Args:
        surrogate: The surrogate, which is left as it is.
        quantities: One `name=expression`, a list of them, or a dict from names to expressions.
        minimize: The name of a quantity or an expression, or a list of them.
        maximize: The same, for objectives to make large.
        subject_to: Conditions such as `"peak<200"`, which must all hold.
        vary: Other ranges, as `"rate=0.3:0.5"`, a list of such texts, or a dict by name.
        fixed: The values of the parameters that are not free.
        draws: A table, or a file, whose rows are the only choices for its inputs and parameters.
        meshes: If each design has its own mesh, a folder of meshed designs with their `runs.csv`. With a command it
            is by default the folder of the runs.
        confidence: The probability with which each constraint is to hold in spite of the surrogate's error. With 0.5
            the prediction is taken as it is.
        command: The solver's program and arguments, as `run` takes them. The best design is then one that it solved.
        runs: The most designs to solve. The default is 10.
        jobs: How many designs are proposed and solved at once.
        timeout: The seconds after which a run is stopped, and counts as failed.
        scheduler: The address of a Dask scheduler, whose workers then start the solver.
        seed: The seed of the search.
        path: With a command, the folder of the runs, whose earlier runs count too. Otherwise, a `.csv`, `.nc`, `.npz`
            or `.mat` file to write the best design or the front to.
        plot: A picture file in which to draw the front, or the neighbourhood of the best design.
        device: Where the model runs, such as "cpu" or "cuda".
        progress: Whether to show the progress on standard error.

    Returns:
        What `multiop optimize --json` prints: the `best` parameters, their `quantities`, and whether the design is
            `feasible` and `verified`. A verified design was solved, and its quantities are the solver's. An unverified
            one has 90% `intervals`. With two objectives, `best` is a compromise from the `front`.
    """
    parsed, signs = _quantities_and_signs(quantities, minimize, maximize)
    conditions, seed = as_conditions(subject_to), checked_seed(seed)
    check_destinations(None if command else path, plot)
    make_loop: Callable[..., SolverLoop] = SolverLoop
    if isinstance(surrogate, MeshSurrogate) and command:
        in_folder = path if path is not None and is_run_folder(Path(path)) else None
        check_meshes(surrogate, in_folder if meshes is None else meshes)
        surface = ResponseSurface(surrogate, parsed, conditions, progress)
        earlier = [] if meshes is None else surface.measure(meshes, predicts_unsolved=True)
        solved = [] if in_folder is None else surface.measure(in_folder, predicts_unsolved=False)
        fitted, parsed, conditions = surface.fit([*earlier, *solved], seed), surface.quantities, surface.conditions
        make_loop = partial(MeshSolverLoop, surface, earlier)
    else:
        fitted, parsed, conditions = model_of_parameters(surrogate, meshes, parsed, conditions, seed, progress)
    problem = _problem(Space(fitted, vary, fixed, draws), parsed, signs, conditions, confidence)
    check_has_errors(fitted, max(problem.level, INTERVAL))

    loop = None
    if command:
        folder = _checked_folder(problem, command, path)
        batch = checked_count("jobs", 1 if jobs is None else jobs, 1)
        solve = partial(
            run_designs,
            folder=folder,
            command=command,
            jobs=jobs,
            timeout=timeout,
            scheduler=scheduler,
            progress=progress,
        )
        loop = make_loop(problem, folder, solve, seed, device, progress)
        loop.run(checked_count("runs", DEFAULT_RUNS if runs is None else runs, 1), batch)
    elif any(option is not None for option in (runs, jobs, timeout, scheduler)):
        fix = in_callers_terms(
            command="Write it last, as in -- python solve.py {rate} {folder}", python="Give command="
        )
        raise MultiopError(f"There are options for running a solver, but its command is missing. {fix}.")

    search = Search(problem, fitted, device) if loop is None else loop.search()
    if loop is not None and loop.solved is not None and len(rows := loop.confirmed()):
        given, values = rows_of(loop.solved.given, rows), rows_of(loop.solved.values, rows)
        facts = _describe(problem, given, values) | {"feasible": True, "verified": True}
    else:
        if loop is not None:
            warn("No design that the solver has solved meets the constraints. The result is only a prediction.")
        facts, given, values = _predicted_best(search, seed, progress)
    facts["runs"] = 0 if loop is None else len(loop.proposed)
    if loop is not None:
        facts |= {"path": str(path), "failed_runs": int(loop.has_failed.sum()), "retrained": loop.retrainings}
        facts["history"] = _history(loop)
    elif path is not None:
        columns = problem.space.columns(given) | {
            quantity.name: values[quantity.name] for quantity in problem.quantities
        }
        write_file(xr.Dataset({name: (SAMPLE, column) for name, column in columns.items()}), Path(path))
    if plot is not None:
        draw_optimum(facts, search, rows_of(given, np.array([compromise(problem.costs(values))])), Path(plot))
    return facts


def _problem(
    space: Space, quantities: list[Quantity], signs: dict[str, float], conditions: list[Condition], confidence: float
) -> Problem:
    for variation in space.variations.values():
        if not variation.is_range:
            raise MultiopError(
                f"'{variation.name}' is given a distribution, but a design is chosen from a range, such as 0.3:0.6. "
                "To see what scatter does to a design, use propagate."
            )
    quantities, conditions = _without_fields(space, quantities, signs, conditions)
    problem = Problem(space, quantities, signs, conditions, checked_share("confidence", confidence, 0.5))
    check_are_numbers(terms_of(space.fitted.layout, problem.formulas))
    return problem


def _without_fields(
    space: Space, quantities: list[Quantity], objectives: Collection[str], conditions: list[Condition]
) -> tuple[list[Quantity], list[Condition]]:
    """A quantity that is a field cannot be reported for a design, so it is written out where others use it."""
    terms = terms_of(space.fitted.layout, quantities)
    fields: dict[str, ExpressionNode] = {}

    def written_out(node: ExpressionNode) -> ExpressionNode:
        if node.operation == "symbol" and node.name in fields:
            return fields[node.name]
        return replace(node, arguments=tuple(map(written_out, node.arguments)))

    numbers = []
    for quantity in quantities:
        if terms[quantity.name].axes and quantity.name not in objectives:
            fields[quantity.name] = written_out(quantity.expression)
        else:
            numbers.append(replace(quantity, expression=written_out(quantity.expression)))
    return numbers, [replace(one, left=written_out(one.left), right=written_out(one.right)) for one in conditions]


def _quantities_and_signs(
    quantities: Quantities, minimize: Quantities, maximize: Quantities
) -> tuple[list[Quantity], dict[str, float]]:
    """Return the quantities with the objectives among them, and the sign that makes each objective a cost."""
    parsed = as_quantities(quantities)
    objectives = [
        (quantity, sign) for texts, sign in ((minimize, 1.0), (maximize, -1.0)) for quantity in as_quantities(texts)
    ]
    signs = {quantity.name: sign for quantity, sign in objectives}
    if len(signs) != len(objectives) or not 1 <= len(signs) <= 2:
        raise MultiopError(
            f"Give one objective, or two different ones for a Pareto front, with {argument('minimize')} or "
            f"{argument('maximize')}. Hold any further one to a limit with {argument('subject_to')}."
        )
    names = [quantity.name for quantity in parsed]
    new = [one for one, _ in objectives if one.name not in names or one.expression.name != one.name]
    return as_quantities([*parsed, *new]), signs


def _checked_folder(problem: Problem, command: Sequence[str], path: str | os.PathLike[str] | None) -> Path:
    if path is None:
        fix = in_callers_terms(command="-o runs", python="path='runs'")
        raise MultiopError(f"The solver's runs need a folder. Pass {fix}.")
    check_can_be_solved(problem, problem.space.fitted)
    # A slip in the command should not wait for the first search to end.
    solver = SolverCommand(command, [*problem.space.slots, *constant_columns(Path(path))])
    if unused := [name for name in problem.space.variations if not solver.uses(name)]:
        fixing = in_callers_terms(command="--set", python="fixed=")
        raise MultiopError(
            f"The command does not pass {listing(unused)} to the solver, whose results would then be of other designs. "
            f"Add {{{unused[0]}}} to it, or fix that parameter with {fixing}."
        )
    return Path(path)


def _describe(problem: Problem, given: Values, values: Values) -> dict[str, Any]:
    """Describe the best of these designs, and all of them if they are a front."""
    costs = problem.costs(values)
    row = compromise(costs)
    best = problem.describe(given, values, row)
    facts = {
        "best": best["design"],
        "quantities": best["quantities"],
        "objectives": {name: "minimize" if sign > 0 else "maximize" for name, sign in problem.signs.items()},
        "margins": best["margins"],
        "confidence": problem.confidence,
    }
    if len(problem.signs) > 1:
        facts["front"] = [problem.describe(given, values, row) for row in range(len(costs))]
    return facts


def _predicted_best(search: Search, seed: int, progress: bool) -> tuple[dict[str, Any], Values, Values]:
    problem = search.problem
    with terminal.progress("Searching", shown=progress) as report:
        front = search.run(np.random.default_rng(seed), report=lambda share: report(share, "")).front()
    given = problem.space.given(front.points)
    values = search.everything.values(given)
    if not np.isfinite(problem.costs(values)).all():
        raise MultiopError(
            "An objective has no value at any feasible design. Check its selections, roots and logarithms."
        )
    violation = front.violations[0]
    if violation > 1:
        warn("No design was found that meets the constraints. This one comes nearest.")
    elif violation > 0:
        warn(
            f"No design meets the constraints with a confidence of {percent(problem.confidence)}. This one comes "
            f"nearest, and is predicted to meet them. Add runs, or lower {argument('confidence')}."
        )
    best = rows_of(given, np.array([compromise(problem.costs(values))]))
    range_check = RangeCheck(search.everything.fitted)
    range_check.add(given)
    range_check.warn()
    lower, upper = search.everything.bounds(best, INTERVAL)
    intervals = {q.name: [float(lower[q.name][0]), float(upper[q.name][0])] for q in problem.quantities}
    facts = _describe(problem, given, values) | {"intervals": intervals, "feasible": bool(violation == 0)}
    return facts | {"verified": False}, given, values


def _history(loop: SolverLoop) -> list[dict[str, Any]]:
    """Describe the solved designs of this problem that the first surrogate had not learned from."""
    if (solved := loop.solved) is None:
        return []
    is_feasible, is_inside = loop.problem.is_feasible(solved.values), loop.problem.space.contains(solved.given)
    return [
        loop.problem.describe(solved.given, solved.values, row) | {"feasible": bool(is_feasible[row])}
        for row in loop.new_rows()
        if is_inside[row]
    ]
