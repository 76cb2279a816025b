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
from multiop.analysis.explore.arrays import ArraySubject
from multiop.analysis.explore.emulation import centres_for, emulate
from multiop.analysis.explore.interpolant import packed
from multiop.analysis.explore.meshes import MeshSubject
from multiop.analysis.explore.subject import Subject
from multiop.analysis.questions.syntax import Quantities
from multiop.atomic import check_writable, replacing
from multiop.errors import MultiopError, argument, warn
from multiop.surrogate.fitted import Data
from multiop.surrogate.meshes.surrogate import MeshSurrogate, fitted_mesh_model
from multiop.surrogate.surrogate import Surrogate, fitted_model

SCRIPTS = ("evaluate.js", "draw.js", "page.js")
MOST_SLIDERS = 32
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
            examples are made from the average and the principal components of the training functions. If each design
            has its own mesh, it is a folder of meshed designs with their `runs.csv`, and is required.
        quantities: Texts such as `"outlet=max(S[t=1, x>0.9])"`, whose values are listed.
        interval: The share of true values that the intervals hold. The default is 0.9.
        examples: The most examples to pick from.
        title: The page's heading. By default it names the outputs.
        progress: Whether to show the progress on standard error.

    Returns:
        What `multiop explore --json` prints. For each of its `results`, `page_error` is the page's difference from
            `predict` and `surrogate_error` the surrogate's own, both as shares of how much the result varies.
    """
    _check_arguments(path := Path(path), examples)
    subject: Subject
    if isinstance(surrogate, MeshSurrogate):
        subject = MeshSubject(fitted_mesh_model(surrogate), data, quantities, interval, progress)
    else:
        subject = ArraySubject(fitted_model(surrogate), data, examples, quantities, interval)
    controls, results, cases = subject.controls, subject.results, subject.controls.cases()
    if len(controls.sliders) > MOST_SLIDERS:
        raise MultiopError(f"A page has at most {MOST_SLIDERS} sliders, but would need {len(controls.sliders)}.")

    emulations = []
    with terminal.progress("Sampling", shown=progress) as report:
        for number, case in enumerate(cases):
            report(number / len(cases), f"{number + 1} of {len(cases)} combinations of labels and examples")
            emulations.append(emulate(subject, case, 1 / len(cases)))
    errors = {
        result.name: {
            "page_error": float(np.mean([one.error for one in each])),
            "surrogate_error": result.surrogate_error,
        }
        for result, each in zip(results, zip(*emulations, strict=True), strict=True)
        if not result.facts.get("is_hidden")
    }
    _warn_of_differences(errors)

    outputs, facts = subject.outputs, surrogate.describe()
    content = {
        "interval": subject.interval,
        "sliders": [slider.for_page() for slider in controls.sliders],
        "pickers": controls.menus(),
        "results": [result.for_page() for result in results],
        "centres": packed(centres_for(subject), "<f8"),
        "palettes": [packed(mpl.colormaps[name](range(256), bytes=True)[:, :3], "u1") for name in ("viridis", "magma")],
        "cases": [
            {
                "example": case.example,
                "warnings": subject.warnings(case),
                "results": [e.for_page for e in each],
            }
            for case, each in zip(cases, emulations, strict=True)
        ],
    }
    page = _render(
        content=content,
        title=terminal.printable(title or f"Explore {', '.join(outputs)}"),
        model=facts["model"],
        samples=facts["training"]["samples"],
        surrogate_error=subject.error,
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


def _check_arguments(path: Path, examples: int) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise MultiopError(f"Cannot write a page to '{path}': its extension must be '.html'.")
    check_writable(path)
    if not isinstance(examples, Integral) or examples < 1:
        raise MultiopError(f"{argument('examples')} must be a whole number of at least 1, but is {examples!r}.")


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
