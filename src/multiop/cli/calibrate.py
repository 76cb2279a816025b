"""`multiop calibrate`: recover parameters from observations, and print a table of them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import multiop
from multiop.cli import common
from multiop.cli.common import AsJson, Device, ModelFile, Words
from multiop.cli.meshes import with_table
from multiop.errors import MultiopError
from multiop.terminal import numbers, percent

if TYPE_CHECKING:
    import xarray as xr

RECOVER_HELP = "A parameter to recover although the file has it."
NOISE_HELP = "The standard deviation of the observations, or of one output. By default it is estimated from the misfit."


def calibrate(
    model: ModelFile,
    observations: Annotated[list[Path], typer.Argument(metavar="OBSERVATIONS...", help="Inputs and outputs.")],
    save: Annotated[Path, common.destination("The .nc, .npz, .csv or .mat file to write.")],
    recover: Annotated[Words, common.repeatable("--recover", "NAME", RECOVER_HELP)] = None,
    noise: Annotated[Words, common.repeatable("--noise", "[NAME=]STD", NOISE_HELP)] = None,
    device: Device = "cpu",
    as_json: AsJson = False,
    table: common.RunTable = None,
) -> None:
    """Recover the parameters that the observations lack."""
    from multiop.analysis.calibration.inverse_problem import MISFIT, POOR
    from multiop.data.formats import check_output, write_file

    check_output(save)
    common.check_is_no_source(save, [model, *observations])
    surrogate = multiop.load(model)
    observed = with_table(surrogate, observations, table)
    found = multiop.calibrate(
        surrogate, observed, recover=recover or (), noise=_noise(noise), device=device, progress=True
    )
    write_file(found, save)

    count = found.sizes["sample"]
    misfit = float(found[MISFIT].median())
    recovered = [str(name) for name in found.data_vars if f"{name}{POOR}" in found]
    summaries = [summary for name in recovered for summary in _summaries(found, name)]
    if as_json:
        common.show_json({"path": str(save), "samples": count, "misfit": misfit, "parameters": summaries})
        return
    common.show_table(["parameter", "recovered", "median std", "poorly determined"], map(_table_row, summaries))
    common.show(f"The median misfit of {count:,} sample(s) is {percent(misfit)}.", f"Wrote {save}")


def _summaries(found: "xr.Dataset", name: str) -> list[dict[str, Any]]:
    """Summarise a recovered parameter over the samples: entry by entry if it has a few, and otherwise as a whole."""
    import numpy as np

    from multiop.analysis.calibration.inverse_problem import DEVIATION, POOR
    from multiop.surrogate.scaling import LISTED_ENTRIES

    def by_sample(key: str) -> np.ndarray:
        return found[key].values.reshape(found.sizes["sample"], -1)

    values, is_poor = by_sample(name), by_sample(name + POOR)
    deviations = by_sample(name + DEVIATION) if name + DEVIATION in found else None
    columns: dict[str, int | slice] = {name: slice(None)}
    if 1 < values.shape[1] <= LISTED_ENTRIES:
        columns = {f"{name}[{entry}]": entry for entry in range(values.shape[1])}
    summaries = []
    for title, column in columns.items():
        # Labels have an order, but no minimum.
        in_order = np.sort(values[:, column], axis=None)
        summaries.append(
            {
                "name": title,
                "range": [in_order[0].item(), in_order[-1].item()],
                "std": None if deviations is None else float(np.median(deviations[:, column])),
                "poorly_determined": float(is_poor[:, column].mean()),
            }
        )
    return summaries


def _table_row(summary: dict[str, Any]) -> tuple[str, ...]:
    lowest, highest = map(numbers, summary["range"])
    recovered = lowest if lowest == highest else f"{lowest} to {highest}"
    deviation = "" if summary["std"] is None else f"{summary['std']:.2g}"
    return summary["name"], recovered, deviation, percent(summary["poorly_determined"])


def _noise(texts: Words) -> float | dict[str, float] | None:
    try:
        if texts and len(texts) == 1 and "=" not in texts[0]:
            return float(texts[0])
        parts = [text.rpartition("=") for text in texts or ()]
        return {name: float(value) for name, _, value in parts}
    except ValueError as error:
        raise MultiopError("--noise takes a number, or NAME=NUMBER for each output, as in --noise T=0.1.") from error
