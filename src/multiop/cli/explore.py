"""`multiop explore`: write a page on which sliders redraw the prediction."""

from pathlib import Path
from typing import Annotated

import typer

import multiop
from multiop.cli import common
from multiop.cli.common import AsJson, ModelFile, Words
from multiop.terminal import percent

DATA_HELP = "Examples of the input functions, to pick from, or a folder of meshed designs."
QUANTITY_HELP = "A quantity to show, such as 'outlet=max(S[t=1, x>0.9])'."
INTERVAL_HELP = "The share of true values that the intervals hold. By default 0.9."


def explore(
    model: ModelFile,
    save: Annotated[Path, common.destination("The .html file to write.")],
    data: Annotated[list[Path] | None, typer.Argument(metavar="[DATA...]", help=DATA_HELP)] = None,
    quantities: Annotated[Words, common.repeatable("--quantity", "NAME=EXPRESSION", QUANTITY_HELP)] = None,
    interval: Annotated[float | None, typer.Option(metavar="SHARE", help=INTERVAL_HELP)] = None,
    examples: Annotated[int, typer.Option(metavar="N", help="The most examples to take.")] = 6,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The page's heading.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write one offline page with a slider for each parameter."""
    common.check_is_no_source(save, [model, *(data or ())])
    facts = multiop.explore(
        multiop.load(model),
        save,
        data=data or None,
        quantities=quantities or (),
        interval=interval,
        examples=examples,
        title=title,
        progress=True,
    )
    if as_json:
        common.show_json(facts)
        return
    rows = [
        (name, percent(one["page_error"]), percent(one["surrogate_error"])) for name, one in facts["results"].items()
    ]
    common.show_table(["result", "page against surrogate", "surrogate's own error"], rows)
    common.show(f"Wrote {save} ({facts['bytes'] / 1e6:.1f} MB)")
