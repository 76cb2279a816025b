"""The picture of an optimum: its neighbourhood or its front, and the solver's runs on the way there."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from multiop.analysis.questions.figures import RED, drawing, label, limits_of
from multiop.analysis.questions.optimization.problem import Search
from multiop.analysis.questions.quantities import Values, rows_of

POINTS_PER_CUT = 25
MOST_CUTS = 6
BAND = 0.9
BEST: dict[str, Any] = {
    "marker": "*",
    "markersize": 13,
    "color": "C1",
    "markeredgecolor": "k",
    "markeredgewidth": 0.5,
    "ls": "",
}


def draw_optimum(facts: Mapping[str, Any], search: Search, best: Values, path: Path) -> None:
    """Draw a front, or the objective and the constraints along each parameter through the best design."""
    problem = search.problem
    status = "solved by the solver" if facts["verified"] else "predicted, not solved"
    history = facts.get("history", [])
    if len(problem.signs) > 1:
        with drawing(1, path, f"Pareto front ({status})") as (axis,):
            _draw_front(axis, facts, history)
        return
    (objective,) = problem.signs
    limited = [name for name in facts["quantities"] if name != objective and limits_of(name, problem.conditions)]
    others = [c.text for c in problem.conditions if not any(limits_of(name, [c]) for name in facts["quantities"])]
    names, factors = [objective, *limited, *others], list(problem.space.variations)[:MOST_CUTS]
    columns = len(factors) + bool(history)
    title = f"Best design ({status}): {objective} = {facts['quantities'][objective]:.5g}"
    if not columns:
        with drawing(1, path, title) as (axis,):
            axis.barh([label(name) for name in facts["quantities"]], list(facts["quantities"].values()))
        return
    with drawing(len(names) * columns, path, f"{title}. Bands are the surrogate's 90% intervals.", columns) as axes:
        at_best = facts["quantities"] | facts["margins"]
        for column, factor in enumerate(factors):
            _draw_cut(axes[column::columns], names, factor, search, best, at_best)
        for axis, name in zip(axes[columns - 1 :: columns] if history else [], names, strict=False):
            _draw_history(axis, name, history)
        for number, axis in enumerate(axes):
            name = names[number // columns]
            for limit in [0.0] if name in others else limits_of(name, problem.conditions):
                axis.axhline(limit, color=RED, linewidth=1, linestyle="--")
            if number % columns == 0:
                axis.set_ylabel(label(f"margin of {name}" if name in others else name))


def _draw_cut(
    axes: Sequence[Axes], names: Sequence[str], factor: str, search: Search, best: Values, at_best: Mapping[str, float]
) -> None:
    space = search.problem.space
    variation, slot = space.variations[factor], space.slots[factor]
    x = np.array(variation.labels) if variation.labels else variation.ppf(np.linspace(0, 1, POINTS_PER_CUT))
    chosen = space.columns(best)[factor]
    if not slot.variable.categories:
        x = np.unique(np.append(x.astype(float), chosen))
    given = rows_of(best, np.zeros(len(x), dtype=int))
    flat = given[slot.variable.name].reshape(len(x), -1).astype(x.dtype)
    flat[:, slot.entry] = x
    given[slot.variable.name] = flat.reshape(len(x), *slot.variable.shape)
    values, (lower, upper) = search.everything.values(given), search.everything.bounds(given, BAND)
    if slot.variable.categories:
        x, chosen = (np.array([label(text) for text in texts]) for texts in (x, chosen))
    for axis, name in zip(axes, names, strict=True):
        if variation.labels:
            axis.vlines(x, lower[name], upper[name], alpha=0.4, linewidth=4)
        else:
            axis.fill_between(x, lower[name], upper[name], alpha=0.25, linewidth=0)
        axis.plot(x, values[name], "o" if variation.labels else "-")
        axis.plot(chosen, at_best[name], **BEST)
        axis.set_xlabel(label(factor))


def _draw_history(axis: Axes, name: str, history: Sequence[Mapping[str, Any]]) -> None:
    values = np.array([(run["quantities"] | run["margins"])[name] for run in history])
    _draw_runs(axis, np.arange(1, len(history) + 1), values, history)
    axis.set_xlabel("run of the solver")
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    axis.legend(frameon=False, fontsize=8)


def _draw_runs(axis: Axes, x: np.ndarray, y: np.ndarray, history: Sequence[Mapping[str, Any]]) -> None:
    is_feasible = np.array([run["feasible"] for run in history])
    for rows, marker, colour, text in ((is_feasible, "o", "C2", "feasible"), (~is_feasible, "x", RED, "infeasible")):
        if rows.any():
            axis.plot(x[rows], y[rows], marker, color=colour, markersize=5, label=text)


def _draw_front(axis: Axes, facts: Mapping[str, Any], history: Sequence[Mapping[str, Any]]) -> None:
    first, second = facts["objectives"]

    def columns(designs: Sequence[Mapping[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
        x, y = np.array([[design["quantities"][first], design["quantities"][second]] for design in designs]).T
        return x, y

    axis.plot(*columns(facts["front"]), "o-", markersize=3, linewidth=1, label="front")
    if history:
        _draw_runs(axis, *columns(history), history)
    axis.plot(facts["quantities"][first], facts["quantities"][second], **BEST, label="compromise")
    axis.set(
        xlabel=label(f"{first} ({facts['objectives'][first]})"),
        ylabel=label(f"{second} ({facts['objectives'][second]})"),
    )
    axis.legend(frameon=False)
