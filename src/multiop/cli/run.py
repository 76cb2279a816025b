"""`multiop run`: start the user's solver once for each design."""

from pathlib import Path
from typing import Annotated

import typer

import multiop
from multiop.cli import common
from multiop.cli.common import AsJson

COMMAND_HELP = "The solver, after --. {NAME} stands for a design's value, and {folder} for the run's own folder."
JOBS_HELP = "How many runs go on at once. By default 1, or as many as a cluster takes."
SCHEDULER_HELP = "A Dask scheduler, whose workers then start the solver. This needs the extra `cluster`."
NOTHING_SOLVED = 1


def run(
    designs: Annotated[Path, typer.Argument(metavar="DESIGNS", help="A table with a row for each run.")],
    save: Annotated[Path, common.destination("The folder of runs, to create or to add to.", "FOLDER")],
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...", help=COMMAND_HELP)] = None,
    jobs: Annotated[int | None, typer.Option(metavar="N", help=JOBS_HELP)] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop a run that takes longer.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help=SCHEDULER_HELP)] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the designs, and which failed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run your solver on each design. The same command carries on."""
    runs = multiop.run_designs(
        designs, save, command or [], jobs=jobs, timeout=timeout, scheduler=scheduler, plot=plot, progress=True
    )
    facts = runs.describe()
    if as_json:
        common.show_json(facts)
    else:
        earlier = facts["designs"] - facts["started"]
        before = f" {earlier} had finished before." if earlier else ""
        common.show(f"{facts['done']} of {facts['designs']} runs are done, in {save}.{before}")
        if facts["done"]:
            common.show(f"To see what they hold: {common.command_line('inspect', save)}")
    if not facts["done"]:
        raise typer.Exit(NOTHING_SOLVED)
