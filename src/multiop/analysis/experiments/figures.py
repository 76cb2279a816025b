"""Pictures of designs: each pair of parameters against one another."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from multiop.analysis.experiments.designs import Columns
from multiop.analysis.plots.plot import STYLE, check_picture_path, save
from multiop.data.files.run_folder import WAITING, Run
from multiop.data.schema.checks import reads_as_number
from multiop.terminal import printable

__all__ = ["check_picture_path", "draw_runs", "draw_suggestions"]

MOST_PARAMETERS = 7
PANEL_INCHES = 2.0
# Positive values that span this factor, and crowd at their lower end, get a logarithmic axis.
LOG_SPAN = 30
MARKERS: dict[str, dict[str, Any]] = {
    "earlier runs": {"color": "0.65", "marker": "o"},
    "suggested": {"color": "C1", "marker": "D"},
    "done": {"color": "C0", "marker": "o"},
    "failed": {"color": "C3", "marker": "X"},
    "waiting": {"color": "0.65", "marker": "."},
}


def draw_suggestions(designs: Columns, earlier: Columns | None, path: Path) -> None:
    """Save a picture of the suggested designs, among the runs that a model has learned from."""
    groups = {"earlier runs": earlier} if earlier else {}
    _draw_pairs(groups | {"suggested": designs}, path)


def draw_runs(runs: Sequence[Run], path: Path) -> None:
    """Save a picture of which designs the solver finished, and on which it failed."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.status if run.succeeded or run.status == WAITING else "failed", []).append(run)
    names = runs[0].values
    _draw_pairs({title: {n: [run.values[n] for run in some] for n in names} for title, some in groups.items()}, path)


def _draw_pairs(groups: Mapping[str, Columns], path: Path) -> None:
    counts = [len(next(iter(group.values()))) for group in groups.values()]
    titles = np.repeat(list(groups), counts)
    names = list(list(groups.values())[-1])
    columns = {name: _as_drawn([value for group in groups.values() for value in group[name]]) for name in names}
    columns = {name: values for name, values in columns.items() if len(set(values.tolist())) > 1} or columns
    if len(columns) == 1:
        columns = {"design number": np.arange(1.0, len(titles) + 1), **columns}
    shown = list(columns.items())[:MOST_PARAMETERS]
    count = len(shown) - 1
    with mpl.rc_context(STYLE):
        side = max(4.5, PANEL_INCHES * count + 0.8)
        figure = Figure(figsize=(side, side), layout="constrained")
        axes = figure.subplots(count, count, sharex="col", sharey="row", squeeze=False)
        for (row, column), axis in np.ndenumerate(axes):
            if column > row:
                axis.set_visible(False)
                continue
            (x_name, x), (y_name, y) = shown[column], shown[row + 1]
            handles = [axis.scatter(x[titles == t], y[titles == t], s=24, linewidths=0, **MARKERS[t]) for t in groups]
            for values, which, set_scale in ((x, axis.xaxis, axis.set_xscale), (y, axis.yaxis, axis.set_yscale)):
                if _is_logarithmic(values):
                    set_scale("log")
                    which.set_major_formatter("{x:g}")
                    which.set_minor_formatter("")
            axis.set(xlabel=printable(x_name), ylabel=printable(y_name))
            axis.label_outer()
        labels = [f"{title} ({number})" for title, number in zip(groups, counts, strict=True)]
        figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
        if len(columns) > len(shown):
            figure.supxlabel(f"The first {len(shown)} of {len(columns)} parameters")
        save(figure, path)


def _as_drawn(values: list[Any]) -> np.ndarray:
    cells = [str(value) for value in values]
    return np.array([float(c) for c in cells] if all(map(reads_as_number, cells)) else [printable(c) for c in cells])


def _is_logarithmic(values: np.ndarray) -> bool:
    if values.dtype.kind != "f" or values.min() <= 0:
        return False
    return bool(values.max() > LOG_SPAN * values.min() and np.median(values) < values.max() / 4)
