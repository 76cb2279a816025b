"""`multiop generate`: solve a family of equations into a data file."""

from pathlib import Path
from typing import Annotated

import typer

import multiop
from multiop.cli.common import AsJson, Device, Seed, destination, show, show_json

FAMILY_HELP = "conservation, diffusion-reaction-advection, klein-gordon, diffusion-reaction, wave or navier-stokes."


def generate(
    family: Annotated[
        str, typer.Argument(metavar="FAMILY", help=f"{FAMILY_HELP} Or your own equation, in a .toml file.")
    ],
    save: Annotated[Path, destination("The .nc, .npz or .mat file to write.")],
    split: Annotated[str, typer.Option(metavar="train|test|ood", help="Each has its own random stream.")] = "train",
    samples: Annotated[int | None, typer.Option(help="By default the family's own, such as 51,200.")] = None,
    per_operator: Annotated[
        int | None, typer.Option(help="Samples that share each α. By default 1, or 50 in the paper's test sets.")
    ] = None,
    unscaled: Annotated[bool, typer.Option("--unscaled", help="Do not scale initial conditions to [0, 1].")] = False,
    seed: Seed = 0,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Solve a family of equations, and save the samples."""
    data = multiop.generate(
        family,
        split=split,
        samples=samples,
        per_operator=per_operator,
        unscaled=unscaled,
        seed=seed,
        device=device,
        save=save,
    )
    if as_json:
        show_json({"path": str(save), "family": family, "split": split, "samples": len(data)})
    else:
        show(f"Wrote {len(data):,} samples of {family} ({split}) to {save}")
