"""The pictures of predicted quantities, their errors, their sensitivities and their distributions."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from multiop.analysis.plots import panels
from multiop.analysis.plots.plot import PANEL_INCHES, STYLE, save
from multiop.analysis.questions.fields.axes import GridAxis, PointSet
from multiop.analysis.questions.fields.terms import Term
from multiop.analysis.questions.quantities import Values
from multiop.analysis.questions.syntax import Condition
from multiop.errors import MultiopError
from multiop.surrogate.inference.predictor import LOWER, UPPER
from multiop.terminal import percent, printable

PANELS_PER_ROW = 3
LONGEST_LINE = 44
MOST_MARKERS = 2000
MOST_MAPS = 9
BINS = 50
RED = "C3"


def label(text: str) -> str:
    """Make a user's name fit a panel. A leading space keeps Matplotlib from hiding one that starts with _."""
    return textwrap.fill(printable(f" {text}" if text.startswith("_") else text), LONGEST_LINE)


@contextmanager
def drawing(count: int, path: Path, title: str = "", per_row: int = PANELS_PER_ROW) -> Iterator[list[Axes]]:
    """Yield so many panels, and then save their figure."""
    columns = min(count, per_row)
    rows = math.ceil(count / columns)
    with mpl.rc_context(STYLE):
        width = PANEL_INCHES[0] * max(columns, 1.4)
        figure = Figure(figsize=(width, PANEL_INCHES[1] * rows + 0.5), layout="constrained")
        yield [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
        if title:
            figure.suptitle(textwrap.fill(printable(title), int(12 * width)))
        save(figure, path)


def _thinned(count: int) -> slice:
    return slice(None, None, math.ceil(count / MOST_MARKERS))


def draw_predictions(found: Mapping[str, Values], params: Values, path: Path) -> None:
    """Draw each number against the one parameter that varies, or else with the samples in its order."""
    names = [name for name, values in found[""].items() if values.ndim == 1]
    if not names:
        raise MultiopError("Only a quantity that is one number for each sample can be drawn. For a field, use plot.")
    varying = [name for name, values in params.items() if (values != values[0]).any()]
    is_sweep = len(varying) == 1 and params[varying[0]].dtype.kind in "fiu"
    with drawing(len(names), path) as axes:
        for axis, name in zip(axes, names, strict=True):
            values = found[""][name]
            rows = np.argsort(params[varying[0]] if is_sweep else values)
            x = params[varying[0]][rows] if is_sweep else np.arange(len(rows))
            x, rows = x[_thinned(len(x))], rows[_thinned(len(x))]
            axis.plot(x, values[rows], marker="o" if len(x) <= 32 else None, markersize=3, label="prediction")
            if LOWER in found and len(x) > 32:
                axis.fill_between(x, found[LOWER][name][rows], found[UPPER][name][rows], alpha=0.25, label="interval")
            elif LOWER in found:
                axis.vlines(x, found[LOWER][name][rows], found[UPPER][name][rows], alpha=0.4, lw=3, label="interval")
            axis.set(ylabel=label(name), xlabel=label(varying[0]) if is_sweep else "samples, in order of this quantity")
        axes[0].legend(frameon=False)


def draw_parity(truth: Values, found: Mapping[str, Values], path: Path) -> None:
    """Draw each quantity's predictions against its true values."""
    with drawing(len(truth), path) as axes:
        for axis, (name, whole) in zip(axes, truth.items(), strict=True):
            some = _thinned(whole.size)
            true = whole.ravel()[some]
            if LOWER in found:
                axis.vlines(true, found[LOWER][name].ravel()[some], found[UPPER][name].ravel()[some], alpha=0.25, lw=1)
            axis.plot(true, found[""][name].ravel()[some], "o", markersize=2.5)
            if (known := true[np.isfinite(true)]).size:
                axis.plot(*[[known.min(), known.max()]] * 2, color="0.4", linewidth=0.8)
            axis.set(title=label(name), xlabel="true", ylabel="predicted")


def draw_sensitivity(facts: Mapping[str, Any], terms: Mapping[str, Term], maps: Values, path: Path) -> None:
    """Draw bars for each quantity. For a field, add its total indices as curves, or as a map for each parameter."""
    views = {name: _views(name, term, maps[name], facts["total"][name]) for name, term in terms.items()}
    counts = [1 + (min(1, len(some)) if not some or some[0].is_curve else len(some)) for some in views.values()]
    with drawing(sum(counts), path, "Sobol indices: the share of the variance that each parameter causes") as axes:
        free = iter(axes)
        for name, some in views.items():
            _draw_indices(next(free), name, facts)
            if some and some[0].is_curve:
                _draw_index_curves(next(free), name, some)
                continue
            for view in some:
                axis = next(free)
                panels.draw_error_field(axes[0].figure, axis, view, is_pooled=False)  # type: ignore[arg-type]
                axis.collections[0].set_clim(0, 1)


def _draw_indices(axis: Axes, name: str, facts: Mapping[str, Any]) -> None:
    total, first, errors = (
        np.nan_to_num(list(facts[key][name].values())) for key in ("total", "first", "sampling_error")
    )
    order = np.argsort(total)
    factors = [label(factor) for factor in np.array(list(facts["total"][name]))[order]]
    places = np.arange(len(order))
    axis.barh(places + 0.19, total[order], 0.38, xerr=errors[order], label="total", error_kw={"lw": 0.8})
    axis.barh(places - 0.19, first[order], 0.38, color="0.7", label="alone (first order)")
    axis.set_yticks(places, factors)
    axis.set(title=label(name), xlim=(0, 1.02))
    axis.legend(frameon=False, loc="lower right")


def _draw_index_curves(axis: Axes, name: str, views: Sequence[panels.View]) -> None:
    for view in views:
        ((coordinate, x),) = view.coordinates.items()
        order = np.argsort(x)
        axis.plot(x[order], view.fields[0][order], label=view.title.partition("\n")[0])
    axis.set(title=label(f"{name}: total index"), xlabel=label(coordinate), ylim=(0, 1.02))
    axis.legend(frameon=False, fontsize=8)


def _views(name: str, term: Term, maps: np.ndarray, overall: Mapping[str, float]) -> list[panels.View]:
    """Cut a field's maps down to its points or its last two grid axes, for the parameters that matter most."""
    places = [place for place, axis in enumerate(term.axes) if isinstance(axis, PointSet) and axis.coordinates]
    places = (
        places[-1:]
        or [place for place, axis in enumerate(term.axes) if isinstance(axis, GridAxis) and len(axis) > 1][-2:]
    )
    if term.is_number or not places:
        return []
    cuts = []
    index: list[int | slice] = []
    for place, axis in enumerate(term.axes):
        entry = len(axis) - 1 if axis.is_time else len(axis) // 2 if isinstance(axis, GridAxis) else 0
        index.append(slice(None) if place in places else entry)
        if place not in places and len(axis) > 1:
            cuts.append(
                f"{axis.name}={axis.points[entry]:.4g}" if isinstance(axis, GridAxis) else f"{axis.name} {entry}"
            )
    coordinates = {key: values for place in places for key, values in term.axes[place].coordinates.items()}
    coordinates = {key: values for key, values in coordinates.items() if np.ptp(values) > 0}
    factors = list(overall)
    return [
        panels.View(
            f"{label(factors[number])}\n{label(', '.join([f'total index of {name}', *cuts]))}",
            coordinates,
            maps[number][tuple(index)][None],
        )
        for number in np.argsort([-share for share in overall.values()])[:MOST_MAPS]
    ]


def draw_distributions(facts: Mapping[str, Any], values: Values, events: Sequence[Condition], path: Path) -> None:
    """Draw a histogram of each quantity, with the failing designs in red. An event of none gets one of its margin."""
    names = [*facts["quantities"]]
    names += [event.text for event in events if not event.margin.expression.symbols() & set(facts["quantities"])]
    fails = np.any([event.holds(values[event.text]) for event in events] or [np.zeros(facts["samples"])], axis=0)
    title = ""
    if events:
        title = (
            f"Probability of {' or '.join(event.text for event in events)}: {percent(facts['probability'])} "
            f"({percent(facts['confidence'])} bounds {percent(facts['lower'])} to {percent(facts['upper'])})"
        )
    with drawing(len(names), path, title) as axes:
        for axis, name in zip(axes, names, strict=True):
            is_known = np.isfinite(values[name])
            groups = [values[name][is_known & ~fails], values[name][is_known & fails]]
            weights = [np.full(len(group), 100 / len(fails)) for group in groups]
            axis.hist(groups, BINS, weights=weights, stacked=True, color=["C0", RED], label=["sound", "fails"])
            axis.set(xlabel=label(name if name in facts["quantities"] else f"margin of {name}"), ylabel="% of designs")
            for limit in limits_of(name, events):
                axis.axvline(limit, color=RED, linewidth=1, linestyle="--")
        if events:
            axes[0].legend(frameon=False)


def limits_of(name: str, conditions: Sequence[Condition]) -> list[float]:
    """Return the plain numbers that the conditions compare a quantity with."""
    limits = []
    for condition in conditions:
        for side, other in ((condition.left, condition.right), (condition.right, condition.left)):
            sign, other = (-1, other.arguments[0]) if other.operation == "negative" else (1, other)
            if side.operation == "symbol" and side.name == name and other.operation == "number":
                limits.append(sign * other.number)
    return limits
