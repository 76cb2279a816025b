from typing import Annotated, Any

import typer

import multiop
from multiop.cli.common import AsJson, DataFiles, Device, ModelFile, show, show_json, show_table
from multiop.surrogate.evaluation.headline import variation_leads
from multiop.terminal import numbers, percent

LISTED_OPERATORS = 10
EQUATION_HELP = "A built-in family or a .toml equation, in which to measure the residual of the predictions."


def evaluate(
    model: ModelFile,
    data: DataFiles,
    equation: Annotated[str | None, typer.Option(metavar="FAMILY", help=EQUATION_HELP)] = None,
    keep_failed: Annotated[
        bool, typer.Option("--keep-failed", help="Score runs that seem to have failed too.")
    ] = False,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Measure a surrogate's error on data."""
    result = multiop.load(model).evaluate(
        data, equation=equation, keep_failed=keep_failed, device=device, progress=True
    )
    (show_json if as_json else show_evaluation)(result)


def show_evaluation(result: dict[str, Any], most_operators: int = LISTED_OPERATORS) -> None:
    show(f"Error on {result['samples']:,} {'held-out ' if result['holdout_only'] else ''}samples:")
    leads = variation_leads(result["relative_l2"], result["variation_error"])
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
    show_table(
        ["", "mean", "median", "worst", "training mean"], [variation, relative] if leads else [relative, variation]
    )

    show("By output:")
    measures = {"relative_l2": "relative L2", "variation_error": "of the variation"}
    keys = list(measures)[::-1] if leads else list(measures)
    show_table(
        ["output", *(measures[key] for key in keys), "root mean square", "largest"],
        [
            [name, *(percent(of[key]) for key in keys)]
            + [f"{of[key]:.3g} {of['units'] or ''}" for key in ("rmse", "max_error")]
            for name, of in result["outputs"].items()
        ],
    )
    for name, of in result["outputs"].items():
        if len(set(channels := of["variation_by_channel"])) > 1:
            show(f"The channels of '{name}' err by {', '.join(map(percent, channels))} of their variation.")
    if residual := result.get("residual"):
        show("Median relative PDE residual:")
        show_table(
            ["of the predictions", "of the data", "of their difference"], [list(map(percent, residual.values()))]
        )
    operators = sorted(result["operators"], key=lambda operator: -operator["relative_l2"])
    if len(operators) > 1:
        cut = f", the worst {most_operators} of {len(operators)} (--json has all)" * (len(operators) > most_operators)
        show(f"By operator{cut}:")
        show_table(
            ["operator", "samples", "relative L2"],
            [(_operator_name(of), of["samples"], percent(of["relative_l2"])) for of in operators[:most_operators]],
        )


def _operator_name(operator: dict[str, Any]) -> str:
    values = [f"{name} = {numbers(value)}" for name, value in operator["params"].items()]
    return ", ".join(values) or f"that of sample {operator['first_sample']}"
