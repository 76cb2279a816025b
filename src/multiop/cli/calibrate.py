from pathlib import Path
from typing import Annotated, Any

import typer

import multiop
from multiop.cli import common
from multiop.cli.common import AsJson, Device, ModelFile, Words
from multiop.errors import MultiopError
from multiop.terminal import numbers, percent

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
) -> None:
    """Recover the parameters that the observations lack."""
    import numpy as np

    from multiop.analysis.calibration.inverse_problem import DEVIATION, MISFIT, POOR
    from multiop.data.formats import check_output, write_file
    from multiop.surrogate.scaling import LISTED_ENTRIES

    check_output(save)
    common.check_is_no_source(save, [model, *observations])
    surrogate = multiop.load(model)
    found = multiop.calibrate(
        surrogate, observations, recover=recover or (), noise=_noise(noise), device=device, progress=True
    )
    write_file(found, save)

    count, misfit, rows = found.sizes["sample"], float(found[MISFIT].median()), list[dict[str, Any]]()
    for name in [str(name) for name in found.data_vars if f"{name}{POOR}" in found]:
        values, poor = (found[key].values.reshape(count, -1) for key in (name, name + POOR))
        deviations = found[name + DEVIATION].values.reshape(count, -1) if name + DEVIATION in found else None
        entries = range(values.shape[1]) if 1 < values.shape[1] <= LISTED_ENTRIES else [slice(None)]
        rows += [
            {
                "name": name + f"[{entry}]" * isinstance(entry, int),
                "range": [np.sort(values[:, entry], None)[end].item() for end in (0, -1)],
                "std": None if deviations is None else float(np.median(deviations[:, entry])),
                "poorly_determined": float(poor[:, entry].mean()),
            }
            for entry in entries
        ]
    if as_json:
        common.show_json({"path": str(save), "samples": count, "misfit": misfit, "parameters": rows})
        return
    common.show_table(
        ["parameter", "recovered", "median std", "poorly determined"],
        [
            (
                r["name"],
                " to ".join(dict.fromkeys(map(numbers, r["range"]))),
                "" if r["std"] is None else f"{r['std']:.2g}",
                percent(r["poorly_determined"]),
            )
            for r in rows
        ],
    )
    common.show(f"The median misfit of {count:,} sample(s) is {percent(misfit)}.", f"Wrote {save}")


def _noise(texts: Words) -> float | dict[str, float] | None:
    try:
        if texts and len(texts) == 1 and "=" not in texts[0]:
            return float(texts[0])
        return {name: float(value) for name, _, value in (text.rpartition("=") for text in texts or ())}
    except ValueError as error:
        raise MultiopError("--noise takes a number, or NAME=NUMBER for each output, as in --noise T=0.1.") from error
