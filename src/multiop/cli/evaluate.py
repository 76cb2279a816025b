"""`multiop evaluate`: print a surrogate's errors on data."""

from typing import Annotated, Any

import typer

import multiop
from multiop.cli import common
from multiop.cli.common import AsJson, DataFiles, Device, ModelFile, show, show_facts, show_table
from multiop.cli.meshes import is_of_meshes, show_mesh_evaluation, with_table
from multiop.cli.quantities import PlotFile, QuantityTexts, check_needs_quantity, show_quantity_errors
from multiop.surrogate.evaluation.headline import variation_leads
from multiop.terminal import numbers, percent

LISTED_OPERATORS = 10
EQUATION_HELP = "A built-in family or a .toml equation, in which to measure the residual of the predictions."
INTERVAL_HELP = "Check the quantities' intervals that are to hold this share of the true values, such as 0.9."


def evaluate(
    model: ModelFile,
    data: DataFiles,
    equation: Annotated[str | None, typer.Option(metavar="FAMILY", help=EQUATION_HELP)] = None,
    keep_failed: Annotated[
        bool, typer.Option("--keep-failed", help="Score runs that seem to have failed too.")
    ] = False,
    device: Device = "cpu",
    as_json: AsJson = False,
    table: common.RunTable = None,
    quantities: QuantityTexts = None,
    interval: Annotated[float | None, typer.Option(metavar="SHARE", help=INTERVAL_HELP)] = None,
    plot: PlotFile = None,
) -> None:
    """Measure a surrogate's error on data."""
    check_needs_quantity(quantities, interval=interval, plot=plot)
    surrogate = multiop.load(model)
    source = with_table(surrogate, data, table)
    options: dict[str, Any] = {"keep_failed": keep_failed, "device": device, "progress": True}
    result = surrogate.evaluate(source, equation=equation, **options)
    if quantities:
        result["quantities"] = multiop.evaluate_quantities(
            surrogate, source, quantities, interval=interval, plot=plot, **options
        )
    show_facts(result, as_json, show_mesh_evaluation if is_of_meshes(surrogate.describe()) else show_evaluation)


def show_evaluation(result: dict[str, Any], most_operators: int = LISTED_OPERATORS) -> None:
    """Print what `Surrogate.evaluate` returns: the errors overall, by output, and for the worst operators."""
    show(f"Error on {result['samples']:,} {'held-out ' if result['holdout_only'] else ''}samples:")
    variation_first = variation_leads(result["relative_l2"], result["variation_error"])
    _show_overall_errors(result, variation_first)
    _show_errors_by_output(result["outputs"], variation_first)
    if "quantities" in result:
        show_quantity_errors(result["quantities"])
    if residual := result.get("residual"):
        show("Median relative PDE residual:")
        headings = ["of the predictions", "of the data", "of their difference"]
        show_table(headings, [[percent(value) for value in residual.values()]])
    if len(result["operators"]) > 1:
        _show_worst_operators(result["operators"], most_operators)


def _show_overall_errors(result: dict[str, Any], variation_first: bool) -> None:
    relative = [
        "relative L2",
        percent(result["relative_l2"]),
        percent(result["median"]),
        f"{percent(result['worst'])} (sample {result['worst_sample']})",
        percent(result["training_mean"]),
    ]
    variation = [
        "of the variation",
        percent(result["variation_error"]),
        percent(result["variation_median"]),
        f"{percent(result['variation_worst'])} (sample {result['variation_worst_sample']})",
        percent(result["variation_training_mean"]),
    ]
    rows = [variation, relative] if variation_first else [relative, variation]
    show_table(["", "mean", "median", "worst", "training mean"], rows)


def _show_errors_by_output(outputs: dict[str, dict[str, Any]], variation_first: bool) -> None:
    headings = {"relative_l2": "relative L2", "variation_error": "of the variation"}
    measures = list(reversed(headings)) if variation_first else list(headings)
    rows = []
    for name, errors in outputs.items():
        relative = [percent(errors[measure]) for measure in measures]
        absolute = [f"{errors[measure]:.3g} {errors['units'] or ''}" for measure in ("rmse", "max_error")]
        rows.append([name, *relative, *absolute])
    show("By output:")
    show_table(["output", *(headings[measure] for measure in measures), "root mean square", "largest"], rows)
    for name, errors in outputs.items():
        channels = errors["variation_by_channel"]
        if len(set(channels)) > 1:
            show(f"The channels of '{name}' err by {', '.join(map(percent, channels))} of their variation.")


def _show_worst_operators(operators: list[dict[str, Any]], most: int) -> None:
    if len(operators) > most:
        show(f"By operator, the worst {most} of {len(operators)} (--json has all):")
    else:
        show("By operator:")
    worst = sorted(operators, key=lambda operator: -operator["relative_l2"])[:most]
    rows = [(_operator_name(operator), operator["samples"], percent(operator["relative_l2"])) for operator in worst]
    show_table(["operator", "samples", "relative L2"], rows)


def _operator_name(operator: dict[str, Any]) -> str:
    values = [f"{name} = {numbers(value)}" for name, value in operator["params"].items()]
    return ", ".join(values) or f"that of sample {operator['first_sample']}"
