"""`multiop plot`: draw one sample beside its predictions."""

from pathlib import Path
from typing import Annotated

import typer

import multiop
from multiop.cli import common
from multiop.cli.meshes import with_table
from multiop.errors import MultiopError


def plot(
    files: Annotated[
        list[Path], typer.Argument(metavar="MODEL... DATA...", help="One or more surrogates, then the data.")
    ],
    save: Annotated[Path, common.destination("The .png, .pdf, .svg or .jpg file to write.")],
    sample: Annotated[str, typer.Option(metavar="N|median|worst", help="Which sample to draw.")] = "median",
    as_json: common.AsJson = False,
    table: common.RunTable = None,
) -> None:
    """Draw the target, the prediction and the error for one sample."""
    from multiop.analysis.plots.plot import check_picture_path
    from multiop.data.formats.signatures import may_be_surrogate

    check_picture_path(save)
    # The data starts at the first file that is no surrogate, or else is the last file.
    count = next((i for i, path in enumerate(files) if not may_be_surrogate(path)), len(files) - 1)
    models, data = files[:count], files[count:]
    if not models:
        raise MultiopError("plot needs a model and data, as in: multiop plot model.safetensors test.nc -o plot.png")
    are_distinct = len({path.stem for path in models}) == len(models)
    surrogates = {path.stem if are_distinct else str(path): multiop.load(path) for path in models}
    multiop.plot(surrogates, with_table(next(iter(surrogates.values())), data, table), save, sample=sample)
    if as_json:
        common.show_json({"path": str(save)})
    else:
        common.show(f"Wrote {save}")
