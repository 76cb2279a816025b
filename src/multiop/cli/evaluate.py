from typing import Annotated, Any

import typer

import multiop
from multiop.cli.common import AsJson, DataFiles, Device, ModelFile, show, show_json, show_table
from multiop.terminal import numbers, percent

LISTED_OPERATORS = 10
EQUATION_HELP = "A built-in family or a .toml equation, in which to measure the residual of the predictions."


def evaluate(
    model: ModelFile,
    data: DataFiles,
    equation: Annotated[str | None, typer.Option(metavar="FAMILY", help=EQUATION_HELP)] = None,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Measure a surrogate's error on data."""
    result = multiop.load(model).evaluate(data, equation=equation, device=device, progress=True)
    (show_json if as_json else show_evaluation)(result)


def show_evaluation(result: dict[str, Any], most_operators: int = LISTED_OPERATORS) -> None:
    show(f"Relative L2 error on {result['samples']:,} {'held-out ' * result['holdout_only']}samples:")
    worst = f"{percent(result['worst'])} (sample {result['worst_sample']})"
    overall = [
        percent(result["relative_l2"]),
        percent(result["median"]),
        worst,
        percent(result["training_mean"]),
    ]
    show_table(["mean", "median", "worst", "training mean"], [overall])

    show("By output:")
    show_table(
        ["output", "error", "training mean", "root mean square", "largest"],
        [
            [name, percent(of["relative_l2"]), percent(of["training_mean"])]
            + [f"{of[key]:.3g} {of['units'] or ''}" for key in ("rmse", "max_error")]
            for name, of in result["outputs"].items()
        ],
    )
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
            ["operator", "samples", "error"],
            [(_operator_name(of), of["samples"], percent(of["relative_l2"])) for of in operators[:most_operators]],
        )


def _operator_name(operator: dict[str, Any]) -> str:
    values = [f"{name} = {numbers(value)}" for name, value in operator["params"].items()]
    return ", ".join(values) or f"that of sample {operator['first_sample']}"
