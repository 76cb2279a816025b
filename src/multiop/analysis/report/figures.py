"""The pictures of a report."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from multiop.analysis.plots import panels
from multiop.analysis.plots.plot import PANEL_INCHES, views_of
from multiop.surrogate.evaluation.summary import Scored
from multiop.terminal import percent, printable

COLUMNS = 3
MOST_PANELS, MOST_ENTRIES, MOST_DOTS, MOST_LABELS, BINS = 24, 16, 4000, 20, 10
VIEWS_PER_CASE = 3
FAMILIAR, UNFAMILIAR = "C0", "C3"


def _grid(count: int) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / COLUMNS)
    figure = Figure(figsize=(PANEL_INCHES[0] * COLUMNS, PANEL_INCHES[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, COLUMNS, number + 1) for number in range(count)]


def _in_percent(axes: Axes, name: str) -> None:
    """A logarithmic axis of errors."""
    axis = getattr(axes, f"{name}axis")
    axes.set(**{f"{name}scale": "log"})
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else range(1, 10)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: percent(value)))
    axis.set_minor_formatter(NullFormatter())


def _positive(errors: Any) -> np.ndarray:
    return np.nan_to_num(np.asarray(errors, dtype=float), nan=1e6, posinf=1e6).clip(1e-16, 1e6)


def overview(errors: np.ndarray, baselines: Mapping[str, float], curve: Sequence[Sequence[float]]) -> Figure:
    figure, (bars, spread, *rest) = _grid(3 if curve else 2)
    values, places = _positive(list(baselines.values())), -np.arange(len(baselines))
    drawn = bars.barh(places, values, color=[FAMILIAR] + ["0.7"] * (len(values) - 1), tick_label=list(baselines))
    bars.bar_label(drawn, [percent(value) for value in baselines.values()], padding=3)
    bars.set(title="Validation error against baselines", xscale="log")
    bars.set_xlim(values.min() / 3, values.max() * (3 * values.max() / values.min()) ** 0.3)
    errors = _positive(errors)
    spread.hist(errors, np.geomspace(errors.min() / 1.2, errors.max() * 1.2, 40).tolist(), color=FAMILIAR)
    spread.set(title="Error of each sample in this data", ylabel="samples")
    for axes in (bars, spread):
        _in_percent(axes, "x")
    for axes in rest:
        steps, found = np.transpose(curve)
        axes.plot(steps, _positive(found), marker="o", markersize=3)
        axes.set(title="Validation error during training", xlabel="step")
        _in_percent(axes, "y")
    return figure


def against_parameters(scored: Scored, errors: np.ndarray, is_unfamiliar: np.ndarray) -> Figure:
    """A function is shown by its mean."""
    layout, scaling, count = scored.predictor.layout, scored.predictor.scaling, len(errors)
    series: list[tuple[str, np.ndarray, Any]] = []
    for variable in layout.description.params or layout.description.inputs:
        values, of = scored.matched.given[variable.name].reshape(count, -1), scaling.of[variable.name]
        units = f" [{variable.units}]" if variable.units else ""
        if variable.size > MOST_ENTRIES or (variable.size > 1 and not of.by_entry):
            series.append((f"mean of {variable.name}{units}", np.nanmean(values, axis=1), None))
            continue
        is_log = of.is_logarithmic() & (of.lowest > 0)
        for entry, column in enumerate(values.T):
            title = variable.name + f"[{entry}]" * (variable.size > 1) + units
            series.append(
                (title, column, None if variable.categories else (of.lowest[entry], of.highest[entry], is_log[entry]))
            )
    figure, everything = _grid(min(len(series), MOST_PANELS))
    errors, dots = _positive(errors), slice(None, None, math.ceil(count / MOST_DOTS))
    for axes, (title, values, trained) in zip(everything, series, strict=False):
        x = values
        if values.dtype.kind in "US":
            labels, x = np.unique(values, return_inverse=True)
            ticks = np.arange(len(labels))[:: math.ceil(len(labels) / MOST_LABELS)]
            axes.set_xticks(ticks, [printable(label)[:20] for label in labels[ticks]], rotation=90 * (len(ticks) > 4))
        if trained is not None:
            axes.axvspan(float(trained[0]), float(trained[1]), color="0.93", zorder=0)
            if trained[2]:
                axes.set_xscale("log")
                axes.xaxis.set(
                    major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_formatter=NullFormatter()
                )
        colours = np.where(is_unfamiliar, UNFAMILIAR, FAMILIAR)[dots]
        axes.scatter(x[dots], errors[dots], c=colours, s=8 if count > 200 else 20, alpha=0.5, linewidths=0)
        if count >= 5 * BINS and values.dtype.kind not in "US":
            groups = np.array_split(np.argsort(x), BINS)
            axes.plot(
                [np.median(x[g]) for g in groups], [np.median(errors[g]) for g in groups], color="black", linewidth=1.2
            )
        axes.set(xlabel=printable(title), ylabel="error")
        _in_percent(axes, "y")
    return figure


def over_domain(scored: Scored) -> Figure:
    """The root mean square error at each point. Where samples have their own, each point of some of them."""
    matched, layout = scored.matched, scored.predictor.layout
    squares: dict[str, np.ndarray] = {}
    for rows, answers in scored.predictor.batches(matched.given, matched.query):
        for name, values in answers.items():
            errors = np.square(values - matched.data.dataset[name].values[rows].reshape(values.shape))
            sums = np.stack([np.nansum(errors, axis=0), (~np.isnan(errors)).sum(axis=0)])
            squares[name] = squares.get(name, 0) + sums
    points, views = scored.only(int(scored.rows[0])).prediction().isel(sample=0), []
    for output in layout.description.outputs:
        total, counts = squares[output.name]
        if layout.geometry.has_common_nodes:
            views += panels.views(output, layout, points, np.sqrt(total / np.where(counts, counts, np.nan))[None])
        else:
            views += _pooled(scored, output.name)
    figure, everything = _grid(min(len(views), panels.MOST_VIEWS))
    for axes, view in zip(everything, views, strict=False):
        panels.draw_sizes(figure, axes, view, is_pooled=not layout.geometry.has_common_nodes)
    return figure


def _pooled(scored: Scored, name: str) -> list[panels.View]:
    layout = scored.predictor.layout
    output = next(output for output in layout.description.outputs if output.name == name)
    some = Scored(scored.predictor, scored.everything, scored.rows[: math.ceil(MOST_DOTS / output.size)], 0)
    predicted: xr.Dataset = some.prediction()
    errors = np.abs(predicted[name].values - some.matched.data.dataset[name].values.reshape(predicted[name].shape))
    each = [panels.views(output, layout, predicted.isel(sample=row), error[None]) for row, error in enumerate(errors)]
    return [
        panels.View(
            alike[0].title,
            {key: np.concatenate([view.coordinates[key] for view in alike]) for key in alike[0].coordinates},
            np.concatenate([view.fields for view in alike], axis=1),
            alike[0].is_logarithmic,
        )
        for alike in zip(*each, strict=True)
    ]


def case(scored: Scored, name: str) -> Figure:
    views = views_of([scored])[-VIEWS_PER_CASE:]
    figure = Figure(figsize=(PANEL_INCHES[0] * COLUMNS, PANEL_INCHES[1] * len(views)), layout="constrained")
    for row, view in zip(figure.subfigures(len(views), 1, squeeze=False)[:, 0], views, strict=True):
        panels.draw(row, view, [name])
    return figure
