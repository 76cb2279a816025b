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

from multiop import __version__
from multiop.analysis.plots.plot import STYLE, parameters_of
from multiop.analysis.report import figures as report_figures
from multiop.atomic import check_writable, replacing
from multiop.data.quality.screening import listed
from multiop.errors import MultiopError
from multiop.surrogate.evaluation import summary
from multiop.surrogate.evaluation.headline import both_errors
from multiop.surrogate.surrogate import Data, Surrogate
from multiop.surrogate.uncertainty.ood import OODReport
from multiop.terminal import numbers, percent, printable, tried

WORST_CASES = 3


def report(surrogate: Surrogate, data: Data, path: str | os.PathLike[str], *, progress: bool = False) -> dict[str, Any]:
    """Write an HTML page of the errors on `data`, the worst cases and the training. Returns what `evaluate` does."""
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise MultiopError(f"Cannot write a report to '{path}': its extension must be '.html'.")
    check_writable(path)
    scored, facts, ood_report = surrogate._scored(data), surrogate.describe(), OODReport(surrogate._parts.ood_detector)
    is_unfamiliar, sums = ood_report.add(scored.matched.given, scored.rows), scored.sums(progress)
    result: dict[str, Any] = summary.summary(scored, sums) | {"unfamiliar": ood_report.reported()}
    training, errors = facts["training"], summary.leading_errors(sums)
    baselines = _validation_errors(facts["model"], training)

    with mpl.rc_context(STYLE):
        measured = {name: error for name, error in baselines.items() if error is not None}
        figures = {
            "overview": _embedded(report_figures.overview(errors, measured, training["curve"])),
            "parameters": _embedded(report_figures.against_parameters(scored, errors, is_unfamiliar)),
            "domain": _embedded(report_figures.over_domain(scored)),
        }
        cases = [
            {
                "sample": int(scored.rows[place]),
                "error": float(errors[place]),
                "parameters": parameters_of((one := scored.only(int(scored.rows[place]))).matched.data),
                "figure": _embedded(report_figures.case(one, facts["model"])),
            }
            for place in np.argsort(-np.nan_to_num(errors, nan=np.inf))[:WORST_CASES]
        ]
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("multiop.analysis.report", ""),
        autoescape=True,
        finalize=printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters |= {"percent": percent, "numbers": numbers, "tried": tried}
    files = [data] if isinstance(data, str | os.PathLike) else data if isinstance(data, list | tuple) else []
    page = pages.get_template("report.html").render(
        facts=facts,
        training=training,
        result=result,
        variation_leads=summary.is_ranked_by_variation(sums),
        headline=both_errors(result["relative_l2"], result["variation_error"]),
        failed=listed(result["failed"]).split("\n  ")[1:],
        unfamiliar=int(is_unfamiliar.sum()),
        figures=figures,
        cases=cases,
        files=[Path(file).name for file in files],
        has_own_points=not surrogate._layout.geometry.has_common_nodes,
        version=__version__,
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return result


def _validation_errors(model: str, training: dict[str, Any]) -> dict[str, float | None]:
    """Of the model and then its baselines, in the measure that they were chosen by."""
    is_on_variation = "variation_error" in training
    errors = {model: training["variation_error" if is_on_variation else "validation_error"]}
    for name, error in training["variation_baselines" if is_on_variation else "baselines"].items():
        errors.setdefault("training mean" if name == "mean" else name, error)
    return errors


def _embedded(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
