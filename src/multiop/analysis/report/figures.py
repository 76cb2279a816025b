"""The pictures of a report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
MOST_PANELS = 24
MOST_DOTS = 4000
MOST_LABELS = 20
BINS = 10
VIEWS_PER_CASE = 3
COLOUR = "C0"
OOD_COLOUR = "C3"


def _grid(count: int) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / COLUMNS)
    figure = Figure(figsize=(PANEL_INCHES[0] * COLUMNS, PANEL_INCHES[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, COLUMNS, number + 1) for number in range(count)]


def _use_log_percent(axes: Axes, name: str) -> None:
    """Make the axis `x` or `y` logarithmic, and label it in percent."""
    axis = getattr(axes, f"{name}axis")
    axes.set(**{f"{name}scale": "log"})
    low, high = axis.get_view_interval()
    if high > 300 * low:
        multiples = [1]
    elif high > 5 * low:
        multiples = [1, 2, 5]
    else:
        multiples = list(range(1, 10))
    axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_major_formatter(FuncFormatter(lambda value, _: percent(value)))
    axis.set_minor_formatter(NullFormatter())


def _clip_for_log_scale(errors: Any) -> np.ndarray:
    return np.nan_to_num(np.asarray(errors, dtype=float), nan=1e6, posinf=1e6).clip(1e-16, 1e6)


def draw_overview(errors: np.ndarray, baselines: Mapping[str, float], curve: Sequence[Sequence[float]]) -> Figure:
    """Draw the model's error beside its baselines', a histogram of `errors`, and any curve of (step, error)."""
    figure, (bars, spread, *rest) = _grid(3 if curve else 2)
    values = _clip_for_log_scale(list(baselines.values()))
    places = -np.arange(len(baselines))
    drawn = bars.barh(places, values, color=[COLOUR] + ["0.7"] * (len(values) - 1), tick_label=list(baselines))
    bars.bar_label(drawn, [percent(value) for value in baselines.values()], padding=3)
    bars.set(title="Validation error against baselines", xscale="log")
    bars.set_xlim(values.min() / 3, values.max() * (3 * values.max() / values.min()) ** 0.3)
    errors = _clip_for_log_scale(errors)
    spread.hist(errors, np.geomspace(errors.min() / 1.2, errors.max() * 1.2, 40).tolist(), color=COLOUR)
    spread.set(title="Error of each sample in this data", ylabel="samples")
    for axes in (bars, spread):
        _use_log_percent(axes, "x")
    for axes in rest:
        steps, found = np.transpose(curve)
        axes.plot(steps, _clip_for_log_scale(found), marker="o", markersize=3)
        axes.set(title="Validation error during training", xlabel="step")
        _use_log_percent(axes, "y")
    return figure


@dataclass(frozen=True)
class Series:
    """One number or label for each sample, which the errors are drawn against."""

    title: str
    values: np.ndarray
    training_range: tuple[float, float] | None = None
    is_logarithmic: bool = False


def _series_of(scored: Scored) -> list[Series]:
    """Make a series of each parameter's entries, or the inputs' if there are none. A function gives its mean."""
    description = scored.predictor.layout.description
    found = []
    for variable in description.params or description.inputs:
        scaling = scored.predictor.scaling.of[variable.name]
        units = f" [{variable.units}]" if variable.units else ""
        if variable.name in scored.survey.means:
            found.append(Series(f"mean of {variable.name}{units}", scored.survey.means[variable.name][scored.rows]))
            continue
        values = scored.survey.short_values[variable.name][scored.rows].reshape(len(scored.rows), -1)
        if variable.size > 1 and not scaling.by_entry:
            found.append(Series(f"mean of {variable.name}{units}", np.nanmean(values, axis=1)))
            continue
        is_logarithmic = scaling.is_logarithmic() & (scaling.lowest > 0)
        for entry, column in enumerate(values.T):
            title = f"{variable.name}[{entry}]{units}" if variable.size > 1 else f"{variable.name}{units}"
            if variable.categories:
                found.append(Series(title, column))
            else:
                training_range = float(scaling.lowest[entry]), float(scaling.highest[entry])
                found.append(Series(title, column, training_range, bool(is_logarithmic[entry])))
    return found


def draw_against_parameters(scored: Scored, errors: np.ndarray, is_unfamiliar: np.ndarray) -> Figure:
    """Draw each sample's error against each parameter, over its training range, with a running median."""
    all_series = _series_of(scored)
    figure, all_axes = _grid(min(len(all_series), MOST_PANELS))
    count = len(errors)
    errors = _clip_for_log_scale(errors)
    dots = slice(None, None, math.ceil(count / MOST_DOTS))
    colours = np.where(is_unfamiliar, OOD_COLOUR, COLOUR)[dots]
    for axes, series in zip(all_axes, all_series, strict=False):
        x = series.values
        is_text = x.dtype.kind in "US"
        if is_text:
            labels, x = np.unique(x, return_inverse=True)
            ticks = np.arange(len(labels))[:: math.ceil(len(labels) / MOST_LABELS)]
            rotation = 90 if len(ticks) > 4 else 0
            axes.set_xticks(ticks, [printable(label)[:20] for label in labels[ticks]], rotation=rotation)
        if series.training_range is not None:
            axes.axvspan(*series.training_range, color="0.93", zorder=0)
        if series.is_logarithmic:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.scatter(x[dots], errors[dots], c=colours, s=8 if count > 200 else 20, alpha=0.5, linewidths=0)
        if count >= 5 * BINS and not is_text:
            bins = np.array_split(np.argsort(x), BINS)
            medians = [[np.median(values[rows]) for rows in bins] for values in (x, errors)]
            axes.plot(*medians, color="black", linewidth=1.2)
        axes.set(xlabel=printable(series.title), ylabel="error")
        _use_log_percent(axes, "y")
    return figure


def draw_over_domain(scored: Scored) -> Figure:
    """Draw the root mean square error at each point or, if points differ by sample, the errors of some samples."""
    layout = scored.predictor.layout
    squares: dict[str, np.ndarray] = {}
    for matched, rows, answers in scored.batches() if layout.geometry.has_common_nodes else ():
        for name, values in answers.items():
            errors = np.square(values - matched.data.dataset[name].values[rows].reshape(values.shape))
            sums = np.stack([np.nansum(errors, axis=0), (~np.isnan(errors)).sum(axis=0)])
            squares[name] = squares.get(name, 0) + sums
    points = scored.only(int(scored.rows[0])).prediction().isel(sample=0)
    views = []
    for output in layout.description.outputs:
        if layout.geometry.has_common_nodes:
            total, counts = squares[output.name]
            views += panels.views(output, layout, points, np.sqrt(total / np.where(counts, counts, np.nan))[None])
        else:
            views += _pooled_views(scored, output.name)
    figure, all_axes = _grid(min(len(views), panels.MOST_VIEWS))
    for axes, view in zip(all_axes, views, strict=False):
        panels.draw_error_field(figure, axes, view, is_pooled=not layout.geometry.has_common_nodes)
    return figure


def _pooled_views(scored: Scored, name: str) -> list[panels.View]:
    """Make views of an output's absolute error, with the points of the first few samples put together."""
    layout = scored.predictor.layout
    output = next(output for output in layout.description.outputs if output.name == name)
    some = scored.only(*scored.rows[: math.ceil(MOST_DOTS / output.size)])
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


def draw_case(scored: Scored, name: str) -> Figure:
    """Draw one sample's target, prediction and error, in its last few views. `name` is the model's."""
    views = views_of([scored])[-VIEWS_PER_CASE:]
    figure = Figure(figsize=(PANEL_INCHES[0] * COLUMNS, PANEL_INCHES[1] * len(views)), layout="constrained")
    for row, view in zip(figure.subfigures(len(views), 1, squeeze=False)[:, 0], views, strict=True):
        panels.draw(row, view, [name])
    return figure
