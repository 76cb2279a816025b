"""Quantities for the samples of some data: predicted with intervals, or compared with the true ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from multiop import terminal
from multiop.analysis.questions import figures
from multiop.analysis.questions.fields.terms import reader_of
from multiop.analysis.questions.meshes.designs import predicted_quantities, solved_quantities, usable_designs
from multiop.analysis.questions.quantities import QuantityModel, Values, compute, count_of, joined, rows_of, terms_of
from multiop.analysis.questions.results import Destination, check_destinations, labelled, warn_of_undefined
from multiop.analysis.questions.scenarios import check_has_errors, checked_share
from multiop.analysis.questions.syntax import Quantities, Quantity, as_quantities
from multiop.data.align.resample import Matched, match
from multiop.data.meshes.study import meshes_for
from multiop.data.operator_data import layout_of
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError, listing
from multiop.surrogate.fitted import Data, FittedModel
from multiop.surrogate.inference import labels
from multiop.surrogate.inference.predictor import LOWER, UPPER, Arrays
from multiop.surrogate.meshes.design import params_of
from multiop.surrogate.meshes.familiarity import warn_of_unfamiliar
from multiop.surrogate.meshes.fitted import FittedMeshModel
from multiop.surrogate.meshes.surrogate import MeshSurrogate, fitted_mesh_model
from multiop.surrogate.surrogate import Surrogate, fitted_model
from multiop.surrogate.uncertainty.ood import OODReport

UNFAMILIAR = "unfamiliar"


def predict_quantities(
    surrogate: Surrogate,
    data: Data,
    quantities: Quantities,
    *,
    interval: float | None = None,
    plot: Destination = None,
    device: str = "cpu",
    progress: bool = False,
) -> xr.Dataset:
    """Predict quantities of the outputs for each sample, without keeping any field that is not asked for.

        multiop.predict_quantities(surrogate, designs, "outlet=max(S[t=1, x>0.9])", interval=0.9)

    Args:
        surrogate: The surrogate.
        data: The inputs and parameters, in any form that `Surrogate.predict` takes.
        quantities: One `name=expression`, a list of them, or a dict from names to expressions.
        interval: A share such as 0.9. It adds `NAME_lower` and `NAME_upper`, between which that share of the true
            values lies.
        plot: A picture file in which to draw each number against the sample, with its interval.
        device: Where the model runs, such as "cpu" or "cuda".
        progress: Whether to show a progress bar.

    Returns:
        The quantities, samples first. The coordinates hold the parameters, and mark the `unfamiliar` samples.
    """
    check_destinations(None, plot)
    parsed = _checked(quantities, interval)
    if isinstance(surrogate, MeshSurrogate):
        return _predict_on_meshes(fitted_mesh_model(surrogate), data, parsed, interval, plot, progress)
    fitted = fitted_model(surrogate)
    model = _model(fitted, parsed, interval, device)
    contents = fitted.read_contents(data, with_outputs=False)
    given = match(fitted.layout, contents, with_outputs=False).given
    ood_report = OODReport(fitted.ood_detector)
    is_unfamiliar = ood_report.add(given)
    found = _predict(model, given, interval, progress)
    ood_report.reported()
    warn_of_undefined(found[""])

    params = {p.name: ((SAMPLE, *p.dims), given[p.name]) for p in fitted.layout.description.params if not p.dims}
    tags = {name: xr.Variable(*values) for name, values in params.items()} | labels.tags_of(contents)
    tags[UNFAMILIAR] = xr.Variable(SAMPLE, is_unfamiliar)
    result = labelled(SAMPLE, model.terms, found)
    labels.tagged(result, {name: tag for name, tag in tags.items() if name not in result.variables})
    if plot is not None:
        figures.draw_predictions(found, {name: given[name] for name in params}, Path(plot))
    return result


def _predict_on_meshes(
    fitted: FittedMeshModel,
    data: Any,
    quantities: list[Quantity],
    interval: float | None,
    plot: Destination,
    progress: bool,
) -> xr.Dataset:
    task = fitted.encoding.task
    meshes = meshes_for(task, data, with_outputs=False)
    predictions, rows = [], []
    with terminal.progress("Predicting", shown=progress) as report:
        for number in range(len(meshes)):
            report(number / len(meshes), f"{number:,} of {len(meshes):,} meshes")
            design = fitted.encoding.design(meshes.run(number))
            predictions.append(predicted_quantities(fitted, design, quantities, interval))
            rows.append(params_of(task, design))
    doubts = {name: one.doubt for name, one in zip(meshes.names, predictions, strict=True) if one.doubt}
    warn_of_unfamiliar(doubts, len(meshes))
    found = _joined_by_suffix([one.by_suffix for one in predictions])
    warn_of_undefined(found[""])
    params = {name: values for name, values in joined(rows).items() if values.ndim == 1}
    if plot is not None:
        figures.draw_predictions(found, params, Path(plot))
    variables = {name + suffix: (SAMPLE, values[name]) for name in found[""] for suffix, values in found.items()}
    tags = {"run": meshes.names, **params, UNFAMILIAR: [name in doubts for name in meshes.names]}
    return xr.Dataset(variables, {name: (SAMPLE, values) for name, values in tags.items() if name not in variables})


def _joined_by_suffix(parts: Sequence[dict[str, Values]]) -> dict[str, Values]:
    return {suffix: joined([part[suffix] for part in parts]) for suffix in parts[0]}


def evaluate_quantities(
    surrogate: Surrogate,
    data: Data,
    quantities: Quantities,
    *,
    interval: float | None = None,
    keep_failed: bool = False,
    plot: Destination = None,
    device: str = "cpu",
    progress: bool = False,
) -> dict[str, dict[str, Any]]:
    """Measure the error of each quantity on data with known outputs.

    Args:
        surrogate: The surrogate.
        data: The inputs, parameters and outputs. The samples are those that `Surrogate.evaluate` scores.
        quantities: One `name=expression`, a list of them, or a dict from names to expressions.
        interval: A share such as 0.9. It adds the `coverage` and the mean `width` of such intervals.
        keep_failed: Whether to score runs that seem to have failed but hold numbers.
        plot: A picture file in which to draw the predicted values against the true ones.
        device: Where the model runs, such as "cpu" or "cuda".
        progress: Whether to show a progress bar.

    Returns:
        For each quantity: `rmse`, `bias`, `max_error` and `worst_sample`, and the root mean square error as a share of
            the true values' size, `relative_l2`, and of their standard deviation, `variation_error`.
    """
    check_destinations(None, plot)
    parsed = _checked(quantities, interval)
    truths, predictions, rows = [], [], []
    if isinstance(surrogate, MeshSurrogate):
        of_meshes = fitted_mesh_model(surrogate)
        task = of_meshes.encoding.task
        for number, design in usable_designs(
            of_meshes, meshes_for(task, data, with_outputs=True), keep_failed, progress
        ):
            truths.append(solved_quantities(task, design, parsed))
            predictions.append(predicted_quantities(of_meshes, design, parsed, interval).by_suffix)
            rows.append(number)
    else:
        fitted = fitted_model(surrogate)
        model = _model(fitted, parsed, interval, device)
        scored = fitted.scored_samples(data, device, keep_failed=keep_failed)
        for _, part in scored.source.parts(scored.rows):
            truths.append(true_values(fitted.layout, parsed, part))
            predictions.append(_predict(model, part.given, interval, progress))
        rows = scored.rows.tolist()
    truth, found = joined(truths), _joined_by_suffix(predictions)
    if moved := [name for name in truth if truth[name].shape != found[""][name].shape]:
        raise MultiopError(f"{listing(moved)}: a field can be compared only at the training points. Reduce it first.")
    warn_of_undefined(found[""])
    if plot is not None:
        figures.draw_parity(truth, found, Path(plot))
    return {
        name: _errors(true, {suffix: values[name] for suffix, values in found.items()}, np.array(rows))
        for name, true in truth.items()
    }


def true_values(trained: Layout, quantities: Sequence[Quantity], matched: Matched) -> Values:
    """Evaluate quantities on the outputs that some data holds, at its own points."""
    dataset = matched.data.dataset
    layout, arrays = trained, dict(matched.given)
    if matched.query.values:
        layout, arrays = _at_own_points(trained, layout_of(matched.data)), {}
    for variable in layout.description.with_role("input", "param", "output"):
        arrays.setdefault(variable.name, dataset[variable.name].values)
    return compute(terms_of(layout, quantities), reader_of(arrays), len(matched.data))


def _at_own_points(trained: Layout, found: Layout) -> Layout:
    """Return the layout of new data, with the periods, labels and coordinates that only training stated."""
    variables = {v.name: v for layout in (trained, found) for v in layout.description.variables}
    stated = {*found.description.gridded, *variables}
    coordinates = {
        name: points
        for name, points in found.coordinates.items()
        if name in stated or points.shape != trained.coordinates.get(name, points).shape
    }
    description = trained.description.model_copy(update={"variables": tuple(variables.values())})
    return Layout(description, {**trained.coordinates, **coordinates})


def _checked(quantities: Quantities, interval: float | None) -> list[Quantity]:
    parsed = as_quantities(quantities)
    if not parsed:
        raise MultiopError("There is no quantity. Give one such as 'peak=max(S)'.")
    if interval is not None:
        checked_share("interval", interval)
        names = {quantity.name for quantity in parsed}
        if taken := names & {name + suffix for name in names for suffix in (LOWER, UPPER)}:
            raise MultiopError(f"An interval would be named {listing(taken)}, as a quantity is. Rename that quantity.")
    return parsed


def _model(fitted: FittedModel, quantities: list[Quantity], interval: float | None, device: str) -> QuantityModel:
    terms = terms_of(fitted.layout, quantities)
    if interval is not None:
        check_has_errors(fitted, interval)
    return QuantityModel(fitted, terms, device)


def _predict(model: QuantityModel, given: Arrays, interval: float | None, progress: bool) -> dict[str, Values]:
    """Return the values under the empty suffix, and the ends of any interval under theirs."""
    count, parts = count_of(given), []
    step = model.outputs.step if interval is None else max(1, model.outputs.step // 8)
    with terminal.progress("Predicting", shown=progress) as report:
        for start in range(0, count, step):
            report(start / count, f"{start:,} of {count:,} samples")
            some = rows_of(given, slice(start, start + step))
            parts.append([model.values(some), *(() if interval is None else model.bounds(some, interval))])
    return dict(zip(("", LOWER, UPPER), map(joined, zip(*parts, strict=True)), strict=False))


@np.errstate(invalid="ignore", divide="ignore")
def _errors(true: np.ndarray, found: Values, rows: np.ndarray) -> dict[str, Any]:
    is_known = np.isfinite(true) & np.isfinite(found[""])
    errors = np.where(is_known, found[""] - true, 0.0)
    known = np.where(is_known, true, 0.0)
    count = is_known.sum()
    deviations = np.where(is_known, true - known.sum(axis=0) / is_known.sum(axis=0), 0.0)
    largest = np.abs(errors).reshape(len(errors), -1).max(axis=1)
    facts = {
        "rmse": float(np.linalg.norm(errors) / np.sqrt(count)),
        "bias": float(errors.sum() / count),
        "max_error": float(largest.max()),
        "worst_sample": int(rows[largest.argmax()]),
        "relative_l2": float(np.linalg.norm(errors) / np.linalg.norm(known)),
        "variation_error": float(np.linalg.norm(errors) / np.linalg.norm(deviations)),
    }
    if LOWER in found:
        facts["coverage"] = float(((found[LOWER] <= true) & (true <= found[UPPER])).sum() / count)
        facts["width"] = float((found[UPPER] - found[LOWER])[is_known].sum() / count)
    return facts
