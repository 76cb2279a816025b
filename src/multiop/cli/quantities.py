"""The option `--quantity`, and what `predict` and `evaluate` do with it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import multiop
from multiop.cli.common import Words, repeatable, show, show_json, show_table
from multiop.errors import MultiopError
from multiop.terminal import numbers, percent

if TYPE_CHECKING:
    import xarray as xr

QUANTITY_HELP = "A formula of the outputs and parameters, such as 'outlet=max(S[t=1, x>0.9])'."
LISTED_SAMPLES, MOST_IN_JSON = 10, 1000

QuantityTexts = Annotated[Words, repeatable("--quantity", "NAME=FORMULA", QUANTITY_HELP)]
PlotFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A .png, .pdf or .svg file to draw the result in.")]


def check_needs_quantity(quantities: Words, **options: object) -> None:
    """Refuse options that mean something only for quantities."""
    for name, value in options.items():
        if value is not None and not quantities:
            raise MultiopError(f"Here --{name} applies to quantities. Add one, as in --quantity 'peak=max(S)'.")


def check_suits_quantities(**options: object) -> None:
    """Refuse options that move the points, which a quantity's formula selects itself."""
    for name, value in options.items():
        if value is not None:
            raise MultiopError(f"--{name} cannot go with --quantity, which selects among the training points itself.")


def write_quantities(
    surrogate: "multiop.Surrogate", source: Any, quantities: list[str], save: Path, as_json: bool, **options: Any
) -> None:
    """Predict quantities to a file, and print the first few."""
    from multiop.data.formats import write_file

    found = multiop.predict_quantities(surrogate, source, quantities, **options, progress=True)
    write_file(found, save)
    count = found.sizes["sample"]
    columns = _numbers_of(found)
    if as_json:
        facts = {"path": str(save), "samples": count, "outputs": {name: dict(v.sizes) for name, v in found.items()}}
        facts["unfamiliar_samples"] = found["unfamiliar"].values.nonzero()[0].tolist()
        show_json(facts | ({"quantities": columns} if count <= MOST_IN_JSON else {}))
        return
    if columns and count <= LISTED_SAMPLES:
        rows = [[row, *(numbers(values[row]) for values in columns.values())] for row in range(count)]
        show_table(["sample", *columns], rows)
    show(f"Wrote {', '.join(map(str, found.data_vars))} for {count:,} sample(s) to {save}")


def _numbers_of(found: "xr.Dataset") -> dict[str, list[float]]:
    return {str(name): values.values[:MOST_IN_JSON].tolist() for name, values in found.items() if values.ndim == 1}


def show_quantity_errors(errors: dict[str, dict[str, Any]]) -> None:
    """Print what `evaluate_quantities` returns."""
    headings = ["quantity", "relative L2", "of the variation", "root mean square", "bias", "largest"]
    rows = []
    for name, of in errors.items():
        row = [
            name,
            percent(of["relative_l2"]),
            percent(of["variation_error"]),
            f"{of['rmse']:.3g}",
            f"{of['bias']:.2g}",
        ]
        row.append(f"{of['max_error']:.3g} (sample {of['worst_sample']})")
        rows.append(row + ([percent(of["coverage"]), f"{of['width']:.3g}"] if "coverage" in of else []))
    show("By quantity:")
    show_table([*headings, "inside the interval", "its mean width"][: len(rows[0])], rows)
