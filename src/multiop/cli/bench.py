"""`multiop bench`: compare models on the built-in families."""

from pathlib import Path
from typing import Annotated

import typer

from multiop import signals, terminal
from multiop.cli.common import AsJson, Device, Seed, Words, destination, repeatable, show, show_json, show_table
from multiop.cli.train import PRESET_HELP
from multiop.errors import MultiopError

DEFAULT_SECONDS = 120.0
DEFAULT_FOLDER = Path("multiop-bench")
MODEL_HELP = "A model, with any options as in mno:width=96,heads=4. By default the published architectures."
PAPER_HELP = "The paper's protocol: its presets, 100,000 steps each, and 50 samples to an operator."


def bench(
    families: Annotated[Words, typer.Argument(metavar="[FAMILY...]", help="By default the paper's five.")] = None,
    folder: Annotated[Path, destination("The folder for results, pictures, models and data.", "DIR")] = DEFAULT_FOLDER,
    models: Annotated[Words, repeatable("--model", "NAME[:OPTIONS]", MODEL_HELP)] = None,
    presets: Annotated[Words, repeatable("--preset", "NAME", PRESET_HELP)] = None,
    follows_paper: Annotated[bool, typer.Option("--paper", help=PAPER_HELP)] = False,
    time: Annotated[float | None, typer.Option(metavar="SECONDS", help="For each run. By default 120.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="A budget in steps for each run.")] = None,
    samples: Annotated[int, typer.Option(metavar="N", help="Training solves of each family.")] = 51_200,
    seed: Seed = 0,
    threads: Annotated[int | None, typer.Option(metavar="N", help="By default PyTorch's choice.")] = None,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Compare models on the built-in families at one budget. Run it again to resume."""
    from multiop.analysis.bench import contenders, paper, results, running
    from multiop.models.published.presets import PAPER_STEPS, PRESETS
    from multiop.training import arguments

    if follows_paper and models:
        raise MultiopError("--paper trains the paper's presets. Choose among them with --preset, not --model.")
    time, steps = arguments.checked_budget(time, steps)
    if time is None and steps is None:
        if follows_paper:
            steps = PAPER_STEPS
        else:
            time = DEFAULT_SECONDS
    if not (models or presets):
        if follows_paper:
            presets = list(PRESETS)
        else:
            models = list(contenders.PUBLISHED)
    if samples < 3:
        raise MultiopError(f"--samples must be at least 3, but is {samples}.")
    protocol = results.Protocol(
        time=time,
        steps=steps,
        samples=samples,
        per_operator=paper.SAMPLES_PER_OPERATOR if follows_paper else 1,
        seed=arguments.checked_seed(seed),
        threads=arguments.checked_positive("threads", threads, int),
        device=device,
    )
    chosen = contenders.contenders(models or (), presets or ())
    try:
        found = running.run(folder, list(dict.fromkeys(families or paper.FAMILIES)), chosen, protocol)
    except (KeyboardInterrupt, signals.Terminated):
        terminal.say(f"Stopped. The finished runs are in {folder}, and the same command goes on from there.")
        raise
    if as_json:
        show_json({"path": str(folder), **found.model_dump()})
    else:
        show_table(results.HEADINGS, (result.cells for result in found.results))
        show(results.CAVEAT, f"Wrote results.json, table.md and a picture of each family to {folder}")
