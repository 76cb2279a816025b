"""`report`: one self-contained page on how a surrogate does on some data."""

import base64
import io
import os
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from multiop import __version__, terminal
from multiop.analysis.plots.mesh_run import plot_run
from multiop.analysis.plots.plot import STYLE, parameters_of
from multiop.analysis.report import figures
from multiop.atomic import check_writable, replacing
from multiop.data.quality.screening import describe_runs
from multiop.errors import MultiopError
from multiop.surrogate.evaluation import summary
from multiop.surrogate.evaluation.headline import both_errors
from multiop.surrogate.meshes.surrogate import MeshSurrogate
from multiop.surrogate.surrogate import Data, Surrogate, fitted_model
from multiop.surrogate.uncertainty.ood import OODReport
from multiop.terminal import numbers, percent, printable, tried

WORST_CASES = 3


def report(surrogate: Surrogate, data: Data, path: str | os.PathLike[str], *, progress: bool = False) -> dict[str, Any]:
    """Write one self-contained HTML page of a surrogate's errors on `data`, its worst cases and its training.

    Args:
        surrogate: A model from `fit` or `load`.
        data: Arrays or files with the inputs, parameters and true outputs.
        path: The `.html` file to write.
        progress: Whether to show a progress bar.

    Returns:
        The same errors as `Surrogate.evaluate`.
    """
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise MultiopError(f"Cannot write a report to '{path}': its extension must be '.html'.")
    check_writable(path)
    if isinstance(surrogate, MeshSurrogate):
        return _report_on_meshes(surrogate, data, path, progress)
    fitted = fitted_model(surrogate)
    with terminal.progress("Reading", shown=progress):
        scored = fitted.scored_samples(data)
    facts = surrogate.describe()
    ood_report = OODReport(fitted.ood_detector)
    sums = scored.sums(progress, ood_report)
    is_unfamiliar = ood_report.is_flagged(scored.rows)
    result: dict[str, Any] = summary.summary(scored, sums) | {"unfamiliar": ood_report.reported()}
    training = facts["training"]
    errors = summary.leading_errors(sums)
    baselines = _validation_errors(facts["model"], training)

    with mpl.rc_context(STYLE), terminal.progress("Drawing", shown=progress):
        measured = {name: error for name, error in baselines.items() if error is not None}
        pictures = {
            "overview": _as_data_url(figures.draw_overview(errors, measured, training["curve"])),
            "parameters": _as_data_url(figures.draw_against_parameters(scored, errors, is_unfamiliar)),
            "domain": _as_data_url(figures.draw_over_domain(scored)),
        }
        cases = _worst_cases(scored, errors, facts["model"])
    page = _template("report.html").render(
        facts=facts,
        training=training,
        result=result,
        variation_leads=summary.is_ranked_by_variation(sums),
        headline=both_errors(result["relative_l2"], result["variation_error"]),
        failed=describe_runs(result["failed"]).split("\n  ")[1:],
        unfamiliar=int(is_unfamiliar.sum()),
        figures=pictures,
        cases=cases,
        files=_file_names(data),
        has_own_points=not fitted.layout.geometry.has_common_nodes,
        version=__version__,
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return result


def _report_on_meshes(surrogate: MeshSurrogate, data: Any, path: Path, progress: bool) -> dict[str, Any]:
    result = surrogate.evaluate(data, progress=progress)
    facts = surrogate.describe()
    ranked = sorted(result["runs"], key=lambda run: run["relative_l2"])
    shown = {"The median run": ranked[len(ranked) // 2], "The worst run": ranked[-1]}
    pictures = {}
    if any(variable["role"] == "output" and variable["location"] != "run" for variable in facts["variables"]):
        with mpl.rc_context(STYLE):
            pictures = {
                title: _as_data_url(plot_run(surrogate, data, None, run["name"])) for title, run in shown.items()
            }
    page = _template("meshes.html").render(facts=facts, result=result, pictures=pictures, version=__version__)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return result


def _worst_cases(scored: summary.Scored, errors: np.ndarray, model: str) -> list[dict[str, Any]]:
    """Describe and draw the samples with the largest errors. One that is NaN counts as the largest."""
    cases = []
    for place in np.argsort(-np.nan_to_num(errors, nan=np.inf))[:WORST_CASES]:
        row = int(scored.rows[place])
        sample = scored.only(row)
        cases.append(
            {
                "sample": row,
                "error": float(errors[place]),
                "parameters": parameters_of(sample.matched.data),
                "figure": _as_data_url(figures.draw_case(sample, model)),
            }
        )
    return cases


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("multiop.analysis.report", ""),
        autoescape=True,
        finalize=printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"percent": percent, "numbers": numbers, "tried": tried}
    return environment.get_template(name)


def _file_names(data: Data) -> list[str]:
    """List the names of the data's files. Data in memory has none."""
    if isinstance(data, str | os.PathLike):
        return [Path(data).name]
    if isinstance(data, list | tuple):
        return [Path(file).name for file in data]
    return []


def _validation_errors(model: str, training: dict[str, Any]) -> dict[str, float | None]:
    """Return the errors of the model and then of its baselines, in the measure that they were chosen by."""
    is_on_variation = "variation_error" in training
    errors = {model: training["variation_error" if is_on_variation else "validation_error"]}
    for name, error in training["variation_baselines" if is_on_variation else "baselines"].items():
        errors.setdefault("training mean" if name == "mean" else name, error)
    return errors


def _as_data_url(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
