"""`explore`: writing the page."""

import base64
import hashlib
import os
from collections.abc import Mapping
from importlib import resources
from numbers import Integral
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np

from multiop import __version__, terminal
from multiop.analysis.explore.controls import Case, Controls, Values
from multiop.analysis.explore.emulation import CHECKED_DESIGNS, centres_for, emulate, spread_points
from multiop.analysis.explore.interpolant import packed
from multiop.analysis.explore.results import Result
from multiop.analysis.questions.quantities import QuantityModel, check_are_numbers, joined, terms_of
from multiop.analysis.questions.scenarios import check_has_errors
from multiop.analysis.questions.syntax import Quantities, as_quantities
from multiop.atomic import check_writable, replacing
from multiop.data.align.query import Query
from multiop.errors import MultiopError, argument, warn
from multiop.surrogate.fitted import Data, FittedModel
from multiop.surrogate.inference.predictor import LOWER, UPPER
from multiop.surrogate.surrogate import Surrogate, fitted_model

DEFAULT_INTERVAL = 0.9
SCRIPTS = ("evaluate.js", "draw.js", "page.js")
MOST_VALUES, MOST_SLIDERS = 1_000_000, 32
# Nobody can see a smaller difference, and predictions in float32 may differ by as much among themselves.
NEGLIGIBLE_ERROR = 1e-5


def explore(
    surrogate: Surrogate,
    path: str | os.PathLike[str],
    *,
    data: Data | None = None,
    quantities: Quantities = (),
    interval: float | None = None,
    examples: int = 6,
    title: str | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Write one offline HTML page, on which a slider for each parameter redraws the prediction.

    The page interpolates between many predictions. A warning says if it differs from the surrogate by more than the
    surrogate's own error.

    Args:
        surrogate: A model from `fit` or `load`, on a grid or on a mesh of one topology.
        path: The `.html` file to write.
        data: Examples of the input functions or of a deforming mesh, in any form that `predict` takes. By default the
            examples are made from the average and the principal components of the training functions.
        quantities: Texts such as `"outlet=max(S[t=1, x>0.9])"`, whose values are listed.
        interval: The share of true values that the intervals hold. The default is 0.9.
        examples: The most examples to pick from.
        title: The page's heading. By default it names the outputs.
        progress: Whether to show the progress on standard error.

    Returns:
        What `multiop explore --json` prints. For each of its `results`, `page_error` is the page's difference from
            `predict` and `surrogate_error` the surrogate's own, both as shares of how much the result varies.
    """
    path, fitted = Path(path), fitted_model(surrogate)
    _check_arguments(fitted, path, examples)
    controls = Controls.of(fitted, data, examples)
    if len(controls.sliders) > MOST_SLIDERS:
        raise MultiopError(f"A page has at most {MOST_SLIDERS} sliders, but would need {len(controls.sliders)}.")
    if interval is None and fitted.intervals is not None:
        interval = DEFAULT_INTERVAL
    predict = _Predictions(fitted, quantities, interval)
    cases = controls.cases()
    results = predict.results(controls, cases)

    emulations = []
    with terminal.progress("Sampling", shown=progress) as report:
        for number, case in enumerate(cases):
            report(number / len(cases), f"{number + 1} of {len(cases)} combinations of labels and examples")
            emulations.append(emulate(predict, results, controls, case, 1 / len(cases)))
    errors = {
        result.name: {
            "page_error": float(np.mean([one.error for one in each])),
            "surrogate_error": result.surrogate_error,
        }
        for result, each in zip(results, zip(*emulations, strict=True), strict=True)
    }
    _warn_of_differences(errors)

    outputs = [output.name for output in fitted.layout.description.outputs]
    content = {
        "interval": interval,
        "sliders": [slider.for_page() for slider in controls.sliders],
        "pickers": controls.menus(),
        "results": [result.facts for result in results],
        "centres": packed(centres_for(controls), "<f8"),
        "palettes": [packed(mpl.colormaps[name](range(256), bytes=True)[:, :3], "u1") for name in ("viridis", "magma")],
        "cases": [
            {
                "example": case.example,
                "warnings": _warnings(fitted, controls, case),
                "results": [e.for_page for e in each],
            }
            for case, each in zip(cases, emulations, strict=True)
        ],
    }
    page = _render(
        content=content,
        title=terminal.printable(title or f"Explore {', '.join(outputs)}"),
        model=surrogate.describe()["model"],
        samples=fitted.training.samples,
        surrogate_error=fitted.training.variation_error,
        page_error=max(errors[name]["page_error"] or 0.0 for name in outputs),
    )
    with replacing(path) as scratch:
        scratch.write_bytes(page)
    return {
        "path": str(path),
        "bytes": len(page),
        "sliders": [slider.for_page()["name"] for slider in controls.sliders],
        "menus": {menu["name"]: menu["options"] for menu in controls.menus()},
        "results": errors,
    }


def _check_arguments(fitted: FittedModel, path: Path, examples: int) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise MultiopError(f"Cannot write a page to '{path}': its extension must be '.html'.")
    check_writable(path)
    if not isinstance(examples, Integral) or examples < 1:
        raise MultiopError(f"{argument('examples')} must be a whole number of at least 1, but is {examples!r}.")
    description = fitted.layout.description
    if not fitted.layout.geometry.has_common_nodes or description.sensors_differ:
        raise MultiopError(
            "A page needs one grid, or one mesh that may deform, but this surrogate's samples have unrelated points. "
            "Predict on one set of points, and train a surrogate on those predictions."
        )
    if (size := sum(output.size for output in description.outputs)) > MOST_VALUES:
        raise MultiopError(
            f"A page holds outputs of up to {MOST_VALUES:,} values, but these have {size:,}. Train a surrogate on a "
            "slice or a coarser grid."
        )


class _Predictions:
    """Predicts the quantities and then the outputs, each with its interval."""

    def __init__(self, fitted: FittedModel, quantities: Quantities, interval: float | None) -> None:
        self.fitted, self.interval = fitted, interval
        self.predictor = fitted.predictor(interval=interval)
        self.quantities = None
        if parsed := as_quantities(quantities):
            terms = terms_of(fitted.layout, parsed)
            check_are_numbers(terms)
            self.quantities = QuantityModel(fitted, terms)
            if interval is not None:
                check_has_errors(fitted, interval)

    def results(self, controls: Controls, cases: list[Case]) -> list[Result]:
        """Describe what a call returns, in its order."""
        results = []
        if self.quantities is not None:
            positions = controls.inside_training_range(spread_points(len(controls.sliders), CHECKED_DESIGNS, seed=3))
            values = joined([self.quantities.values(controls.given(case, positions)) for case in cases])
            results = [Result.of_quantity(self.fitted, name, found) for name, found in values.items()]
        return results + [Result.of_output(self.fitted, v, controls) for v in self.fitted.layout.description.outputs]

    def __call__(self, given: Values) -> list[Mapping[str, np.ndarray]]:
        answers: list[Mapping[str, np.ndarray]] = []
        if self.quantities is not None:
            parts = {"": self.quantities.values(given)}
            if self.interval is not None:
                parts[LOWER], parts[UPPER] = self.quantities.bounds(given, self.interval)
            answers = [{suffix: values[name] for suffix, values in parts.items()} for name in parts[""]]
        layout = self.fitted.layout
        fields = joined([dict(batch) for _, batch in self.predictor.batches(given, Query(layout, {}, {}))])
        suffixes = self.predictor.suffixes
        return answers + [{suffix: fields[v.name + suffix] for suffix in suffixes} for v in layout.description.outputs]


def _warnings(fitted: FittedModel, controls: Controls, case: Case) -> list[str]:
    """Say in what way a case's functions are unlike those of training."""
    given = controls.given(case, np.full((1, len(controls.sliders)), 0.5))
    checks = fitted.ood_detector.checks(*fitted.scaling.given(given))
    return [check.cause for check in checks if check.is_flagged.any() and check.variable not in controls.middles]


def _warn_of_differences(errors: Mapping[str, Mapping[str, Any]]) -> None:
    for name, found in errors.items():
        if found["surrogate_error"] is not None and found["page_error"] > max(
            found["surrogate_error"], NEGLIGIBLE_ERROR
        ):
            warn(
                f"The page differs from the surrogate by {terminal.percent(found['page_error'])} of the variation of "
                f"'{name}', which is more than the surrogate's own error of "
                f"{terminal.percent(found['surrogate_error'])}. Use `predict` where that matters."
            )


def _render(**facts: Any) -> bytes:
    """Fill in the template. Its policy lets the browser run the one script with this hash, and fetch nothing."""
    folder = resources.files("multiop.analysis.explore")
    script = "\n".join(['"use strict";', *((folder / name).read_text(encoding="utf-8") for name in SCRIPTS)])
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = terminal.percent
    template = environment.from_string((folder / "page.html").read_text(encoding="utf-8"))
    return template.render(script=script, script_hash=f"sha256-{digest}", version=__version__, **facts).encode()
