"""`multiop suggest`: write a table of designs to run."""

from pathlib import Path
from typing import Annotated

import typer

import multiop
from multiop.atomic import check_writable
from multiop.cli import common
from multiop.cli.common import AsJson, Seed, Words, assignment, repeatable
from multiop.errors import MultiopError

MODEL_HELP = "A surrogate, to suggest the runs that would improve it most."
VARY_HELP = "A parameter with its range, log range, labels or distribution, such as rate=0.3:0.6."
METHOD_HELP = "Without a model: latin-hypercube, sobol, halton or random."
QUANTITY_HELP = "A quantity that the runs are to make more certain, in place of the whole output."
EVENT_HELP = "Suggest runs near the limit of this condition, such as 'outlet>0.25'."


def suggest(
    count: Annotated[int, typer.Option(metavar="N", help="The number of designs.")],
    save: Annotated[Path, common.destination("The .csv file to write.")],
    model: Annotated[Path | None, typer.Argument(metavar="[MODEL]", help=MODEL_HELP)] = None,
    data: Annotated[
        list[Path] | None, typer.Argument(metavar="[DATA...]", help="The runs so far. By default, the model's own.")
    ] = None,
    vary: Annotated[Words, repeatable("--vary", "NAME=RANGE", VARY_HELP)] = None,
    settings: Annotated[Words, repeatable("--set", "NAME=VALUE", "A parameter to hold fixed.")] = None,
    quantities: Annotated[Words, repeatable("--quantity", "NAME=EXPRESSION", QUANTITY_HELP)] = None,
    events: Annotated[Words, typer.Option("--event", metavar="CONDITION", help=EVENT_HELP)] = None,
    method: Annotated[str | None, typer.Option(metavar="NAME", help=METHOD_HELP)] = None,
    seed: Seed = 0,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the designs, pair by pair.")] = None,
    as_json: AsJson = False,
) -> None:
    """Choose the designs to run: a first spread, or more for a model."""
    from multiop.analysis.experiments.designs import write_designs

    if save.suffix.lower() != ".csv":
        raise MultiopError(f"Cannot write designs to '{save}': its extension must be '.csv'.")
    if len(events or ()) > 1:
        raise MultiopError("A batch of runs serves one --event. Suggest a batch for each.")
    check_writable(save)
    common.check_is_no_source(save, [model, *(data or ())])
    designs = multiop.suggest(
        None if model is None else multiop.load(model),
        count=count,
        vary=vary or (),
        fixed=dict(assignment(text, "--set", "taper=0") for text in settings or ()),
        quantities=quantities or (),
        event=events[0] if events else None,
        data=data or None,
        method=method,
        seed=seed,
        plot=plot,
        progress=True,
    )
    write_designs(designs, save)
    if as_json:
        columns = {name: values.tolist() for name, values in designs.items()}
        common.show_json({"path": str(save), "count": count, "designs": columns})
    else:
        common.show(f"Wrote {count} design(s) of {', '.join(designs)} to {save}")
