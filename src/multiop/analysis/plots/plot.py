"""A sample's target beside each surrogate's prediction and error."""

import math
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from multiop.analysis.plots import panels
from multiop.atomic import check_writable, replacing
from multiop.data.operator_data import OperatorData, layout_of
from multiop.errors import MultiopError, argument, listing
from multiop.surrogate.evaluation.headline import variation_leads
from multiop.surrogate.evaluation.summary import Scored, leading_errors, mean_errors
from multiop.surrogate.meshes.surrogate import MeshSurrogate
from multiop.surrogate.surrogate import Data, Surrogate, fitted_model
from multiop.terminal import numbers, percent, printable

PICTURE_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
CHARACTERS_PER_INCH = 11
PANEL_INCHES = (4.0, 3.1)
ERROR_MAPS_PER_ROW = 4
# Names from files may hold `$`, which Matplotlib would otherwise typeset.
STYLE: dict[Any, Any] = {"text.parse_math": False, "axes.formatter.use_mathtext": False, "font.size": 9}


def check_picture_path(path: Path) -> None:
    """Raise an error, before any work is done, if no picture could be written to `path`."""
    if path.suffix.lower() not in PICTURE_FORMATS:
        raise MultiopError(f"Cannot draw to '{path}': its extension must be one of {listing(PICTURE_FORMATS)}.")
    check_writable(path)


def plot(
    surrogates: Surrogate | Sequence[Surrogate] | Mapping[str, Surrogate],
    data: Data,
    path: str | os.PathLike[str] | None = None,
    *,
    sample: int | str = "median",
) -> Figure:
    """Draw the target, and each surrogate's prediction and error, for one sample of `data`.

    Args:
        surrogates: One surrogate, a list of them, or a dict that names them. They must predict the same outputs.
        data: Arrays or files with the inputs, parameters and true outputs.
        path: A `.png`, `.pdf`, `.svg` or `.jpg` file to save the figure to. By default it is not saved.
        sample: A sample's number, or `median` or `worst` by the first surrogate's error.

    Returns:
        The Matplotlib figure.
    """
    if path is not None:
        check_picture_path(Path(path))
    if isinstance(surrogates, Mapping):
        names, models = list(surrogates), list(surrogates.values())
    else:
        models = [surrogates] if isinstance(surrogates, Surrogate) else list(surrogates)
        names = [model.describe()["model"] for model in models]
    if not models:
        raise MultiopError("There is no surrogate to plot. Give one, or a list of them.")
    if len(models) == 1 and isinstance(models[0], MeshSurrogate):
        # That module draws with this one's style.
        from multiop.analysis.plots.mesh_run import plot_run

        return plot_run(models[0], data, None if path is None else Path(path), sample)
    outputs = [[output.name for output in fitted_model(model).layout.description.outputs] for model in models]
    if any(names_of_outputs != outputs[0] for names_of_outputs in outputs):
        raise MultiopError(
            f"The models predict different outputs ({listing(map(', '.join, outputs))}). Plot them apart."
        )

    titles = [printable(name) for name in names]
    views, errors, truth, title = _compare(models, data, sample)
    columns = max(panels.column_count(view) for view in views)

    with mpl.rc_context(STYLE):
        figure = Figure(
            figsize=(PANEL_INCHES[0] * max(columns, 2.6), PANEL_INCHES[1] * len(views) + 0.4),
            layout="constrained",
        )
        for row, view in zip(figure.subfigures(len(views), 1, squeeze=False)[:, 0], views, strict=True):
            panels.draw(row, view, titles)
        heading = "   ".join([title, *_describe_errors(titles, errors), *parameters_of(truth)[:5]])
        figure.suptitle(textwrap.fill(printable(heading), int(CHARACTERS_PER_INCH * figure.get_figwidth())))
        if path is not None:
            save(figure, Path(path))
    return figure


def _describe_errors(titles: list[str], errors: list[tuple[float, float]]) -> list[str]:
    """List the relative L2 errors, after the errors on the variation if the two differ much."""
    relative, on_variation = (
        ", ".join(f"{title} {percent(error)}" for title, error in zip(titles, measure, strict=True))
        for measure in zip(*errors, strict=True)
    )
    parts = [f"relative L2 error: {relative}"]
    if any(variation_leads(*both) for both in errors):
        parts.insert(0, f"error on the variation: {on_variation}")
    return parts


def plot_errors(surrogates: Mapping[str, Surrogate], data: Data, path: Path, subject: str) -> None:
    """Save a picture of a target beside each surrogate's error map, for the last surrogate's median sample."""
    views, errors, _, title = _compare(list(surrogates.values()), data, "median", chooser=-1)
    count = 1 + len(surrogates)
    rows = math.ceil(count / ERROR_MAPS_PER_ROW)
    columns = math.ceil(count / rows)
    with mpl.rc_context(STYLE):
        figure = Figure(
            figsize=(0.8 * PANEL_INCHES[0] * columns + 1.5, 0.85 * PANEL_INCHES[1] * rows + 0.3), layout="constrained"
        )
        axes = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
        titles = [f"{printable(name)}\n{percent(error)}" for name, (error, _) in zip(surrogates, errors, strict=True)]
        panels.draw_errors(figure, axes, views[-1], titles)
        figure.suptitle(f"{subject}. {title}, with each model's relative L2 error on it")
        save(figure, path)


def save(figure: Figure, path: Path) -> None:
    """Write the figure atomically, in the format of the path's extension."""
    with replacing(path) as scratch:
        FigureCanvasBase(figure).print_figure(scratch, dpi=130)


def _compare(
    models: list[Surrogate], data: Data, sample: int | str, chooser: int = 0
) -> tuple[list[panels.View], list[tuple[float, float]], OperatorData, str]:
    """Return one sample's views, each model's two errors on it, the sample itself and its title.

    The errors of the model at the index `chooser` decide which sample is the median or the worst.
    """
    everything = [fitted_model(model).scored_samples(data) for model in models]
    index, note = _choose_sample(sample, everything[chooser])
    each = [scored.only(index) for scored in everything]
    errors = [mean_errors(scored.sums()) for scored in each]
    return views_of(each), errors, each[0].matched.data, f"Sample {index}{note}"


def views_of(each: Sequence[Scored]) -> list[panels.View]:
    """Make the views of one sample, given as each of several surrogates has matched it."""
    truth = each[0].matched.data
    trained = each[0].predictor.layout
    predictions = [scored.prediction() for scored in each]
    views = []
    for output in trained.description.outputs:
        fields = [truth.dataset[output.name].values[0], *(p[output.name].values[0] for p in predictions)]
        stacked = np.stack([field.reshape(fields[1].shape) for field in fields])
        views += panels.views(output, trained, predictions[0].isel(sample=0), stacked)
    return views[: panels.MOST_VIEWS]


def _choose_sample(sample: int | str, scored: Scored) -> tuple[int, str]:
    """Return the sample's number, and a note for its title that says how it was chosen."""
    count = scored.source.count
    if sample in ("median", "worst"):
        order = scored.rows[np.argsort(leading_errors(scored.sums()))]
        among = f"{len(order):,} held out" if scored.is_holdout else f"{len(order):,}"
        note = f" (the {sample} of {among})"
        return int(order[-1] if sample == "worst" else order[len(order) // 2]), note
    if not str(sample).isdecimal() or int(sample) >= count:
        raise MultiopError(
            f"{argument('sample')} must be median, worst or a number from 0 to {count - 1}, but is '{sample}'."
        )
    return int(sample), ""


def parameters_of(sample: OperatorData) -> list[str]:
    """Write each of one sample's parameters that is short enough to list, as `name = value`."""
    params = [param.name for param in layout_of(sample).description.params if param.size <= 6]
    return [f"{name} = {numbers(sample.dataset[name].values[0].squeeze().tolist())}" for name in params]
