"""`multiop sensitivity`, `propagate` and `optimize`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import multiop
from multiop.cli import common
from multiop.cli.common import AsJson, Device, ModelFile, Seed, Words, repeatable, show, show_table
from multiop.cli.quantities import PlotFile, QuantityTexts
from multiop.errors import MultiopError
from multiop.terminal import numbers, percent

VARY_HELP = (
    "How a parameter varies: LOW:HIGH, LOW:HIGH:log, labels with commas, normal(MEAN,STD), lognormal(MEAN,STD), "
    "triangular(LOW,PEAK,HIGH) or weibull(SHAPE,SCALE). By default it is uniform over its training range."
)
RANGE_HELP = "A parameter's range: LOW:HIGH, LOW:HIGH:log, or choices with commas. By default its training range."
DRAWS_HELP = "A table of inputs or parameters that vary together, with a row for each draw."
MESHES_HELP = "If each design has its own mesh: some meshed designs, solved or not, with their runs.csv."
BOUNDS_HELP = "The probability that the bounds hold the true value."
HOLDING_HELP = "The probability with which each constraint is to hold, given the surrogate's error."
COMMAND_HELP = "After --, the solver's command, with {NAME} for a parameter and {folder} for its results."
TABLE_HELP = "A .csv, .nc, .npz or .mat file"
PICTURE_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
LISTED_DESIGNS = 12

Vary = Annotated[Words, repeatable("--vary", "NAME=VALUES", VARY_HELP)]
Settings = Annotated[Words, repeatable("--set", "NAME=VALUE", "A parameter to hold fixed.")]
Draws = Annotated[Path | None, typer.Option(metavar="FILE", help=DRAWS_HELP)]
Meshes = Annotated[Path | None, typer.Option(metavar="FOLDER", help=MESHES_HELP)]


def sensitivity(
    model: ModelFile,
    quantities: QuantityTexts = None,
    vary: Vary = None,
    settings: Settings = None,
    draws: Draws = None,
    meshes: Meshes = None,
    samples: Annotated[int | None, typer.Option(metavar="N", help="Base samples. By default 2,048.")] = None,
    save: Annotated[Path | None, common.destination(f"{TABLE_HELP} for the indices and their maps.")] = None,
    plot: PlotFile = None,
    seed: Seed = 0,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Find which parameters matter, as Sobol indices."""
    surrogate, shared = _shared_arguments(model, vary, settings, draws, save, plot)
    facts = multiop.sensitivity(
        surrogate, quantities or (), **shared, meshes=meshes, samples=samples, seed=seed, device=device
    )
    del facts["dataset"]
    common.show_facts(facts, as_json, _show_indices)
    _show_written(as_json, save, plot)


def propagate(
    model: ModelFile,
    quantities: QuantityTexts = None,
    events: Annotated[Words, repeatable("--event", "CONDITION", "A way to fail, such as 'outlet>0.25'.")] = None,
    vary: Vary = None,
    settings: Settings = None,
    draws: Draws = None,
    meshes: Meshes = None,
    samples: Annotated[int | None, typer.Option(metavar="N", help="Designs to evaluate. By default 8,192.")] = None,
    confidence: Annotated[float, typer.Option(metavar="SHARE", help=BOUNDS_HELP)] = 0.9,
    save: Annotated[Path | None, common.destination(f"{TABLE_HELP} for each design and its quantities.")] = None,
    plot: PlotFile = None,
    seed: Seed = 0,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Find what tolerances do to quantities, and how likely a failure is."""
    surrogate, shared = _shared_arguments(model, vary, settings, draws, save, plot)
    facts = multiop.propagate(
        surrogate,
        quantities or (),
        **shared,
        events=events or (),
        meshes=meshes,
        samples=samples,
        confidence=confidence,
        seed=seed,
        device=device,
    )
    del facts["dataset"]
    common.show_facts(facts, as_json, _show_distributions)
    _show_written(as_json, save, plot)


def optimize(
    model: ModelFile,
    command: Annotated[Words, typer.Argument(metavar="[-- COMMAND...]", help=COMMAND_HELP)] = None,
    quantities: QuantityTexts = None,
    minimize: Annotated[Words, repeatable("--minimize", "QUANTITY", "A name or an expression to make small.")] = None,
    maximize: Annotated[Words, repeatable("--maximize", "QUANTITY", "One to make large.")] = None,
    subject_to: Annotated[Words, repeatable("--subject-to", "CONDITION", "A limit, such as 'peak<200'.")] = None,
    vary: Annotated[Words, repeatable("--vary", "NAME=VALUES", RANGE_HELP)] = None,
    settings: Settings = None,
    draws: Annotated[Path | None, typer.Option(metavar="FILE", help="A table whose rows are the only choices.")] = None,
    meshes: Meshes = None,
    confidence: Annotated[float, typer.Option(metavar="SHARE", help=HOLDING_HELP)] = 0.95,
    runs: Annotated[int | None, typer.Option(metavar="N", help="The most designs to solve. By default 10.")] = None,
    jobs: Annotated[int | None, typer.Option(metavar="N", help="How many to propose and solve at once.")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="When to stop a run.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler for the runs.")] = None,
    save: Annotated[
        Path | None, common.destination("The folder of the runs, or without a command a table of the result.", "PATH")
    ] = None,
    plot: PlotFile = None,
    seed: Seed = 0,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Find the best design, with your solver in the loop if you give its command."""
    surrogate, shared = _shared_arguments(model, vary, settings, draws, save, plot)
    facts = multiop.optimize(
        surrogate,
        quantities or (),
        **shared,
        minimize=minimize or (),
        maximize=maximize or (),
        subject_to=subject_to or (),
        confidence=confidence,
        meshes=meshes,
        command=command,
        runs=runs,
        jobs=jobs,
        timeout=timeout,
        scheduler=scheduler,
        seed=seed,
        device=device,
    )
    common.show_facts(facts, as_json, _show_optimum)
    _show_written(as_json, None if command else save, plot)


def _shared_arguments(
    model: Path, vary: Words, settings: Words, draws: Path | None, save: Path | None, plot: Path | None
) -> tuple["multiop.Surrogate", dict[str, Any]]:
    """Load the model, and spell the options that all three commands have as their functions take them."""
    if save is not None and plot is None and save.suffix.lower() in PICTURE_FORMATS:
        save, plot = None, save
    for path in filter(None, (save, plot)):
        common.check_is_no_source(path, [model, draws])
    surrogate = multiop.load(model)
    names = [variable["name"] for variable in surrogate.describe()["variables"]]
    fixed: dict[str, str] = {}
    for text in settings or ():
        name, value = common.assignment(text, "--set", "rate=0.5", names)
        if fixed.setdefault(name, value) != value:
            raise MultiopError(f"--set gives '{name}' two values. To try several, use --vary {name}=1,2.")
    return surrogate, {"vary": vary or (), "fixed": fixed, "draws": draws, "path": save, "plot": plot, "progress": True}


def _show_written(as_json: bool, *paths: Path | None) -> None:
    if not as_json:
        show(*(f"Wrote {path}" for path in paths if path is not None))


def _show_indices(facts: dict[str, Any]) -> None:
    for name, total in facts["total"].items():
        show(f"{name} has a standard deviation of {numbers(facts['std'][name])}. The shares of its variance:")
        first, errors = facts["first"][name], facts["sampling_error"][name]
        rows = [
            (factor, f"{total[factor]:.3f} ± {errors[factor]:.3f}", f"{first[factor]:.3f}", facts["vary"][factor])
            for factor in sorted(total, key=lambda factor: -total[factor])
        ]
        show_table(["parameter", "total", "alone", "varies as"], rows)


def _show_distributions(facts: dict[str, Any]) -> None:
    show(f"{facts['samples']:,} designs, in which:")
    show_table(["parameter", "varies as"], facts["vary"].items())
    bounds = f"{percent(facts['confidence'])} bounds"
    if facts["quantities"]:
        rows = [
            [name, numbers(of["mean"]), f"{numbers(of['mean_lower'])} to {numbers(of['mean_upper'])}"]
            + [numbers(value) for value in (of["std"], *(of["percentiles"][key] for key in ("5", "50", "95")))]
            for name, of in facts["quantities"].items()
        ]
        show("The quantities:")
        show_table(["quantity", "mean", f"its {bounds}", "std", "5%", "median", "95%"], rows)
    events = facts["events"] | ({"any of these": facts} if len(facts["events"]) > 1 else {})
    if events:
        show("The failures, with bounds that include the surrogate's own error:")
        rows = [
            [text, percent(of["probability"]), f"{percent(of['lower'])} to {percent(of['upper'])}"]
            for text, of in events.items()
        ]
        show_table(["event", "probability", bounds], rows)


def _show_optimum(facts: dict[str, Any]) -> None:
    if front := facts.get("front"):
        step = -(-len(front) // LISTED_DESIGNS)
        some = front if step == 1 else [*front[:-1:step], front[-1]]
        show(f"The Pareto front has {len(front)} design(s){'' if step == 1 else '. Some of them (--json has all)'}:")
        rows = [one["design"] | one["quantities"] for one in some]
        show_table(list(rows[0]), [[numbers(value) for value in row.values()] for row in rows])
    show("A compromise between the two objectives:" if front else "The best design:")
    show_table(["parameter", "value"], [(name, _exact(value)) for name, value in facts["best"].items()])
    if facts["verified"]:
        show_table(["quantity", "solved"], [(name, _exact(value)) for name, value in facts["quantities"].items()])
        show(f"Verified: the solver ran this design, and it meets the constraints. The runs are in {facts['path']}")
        return
    rows_of_quantities = [
        (name, numbers(value), " to ".join(map(numbers, facts["intervals"][name])))
        for name, value in facts["quantities"].items()
    ]
    show_table(["quantity", "predicted", "90% interval"], rows_of_quantities)
    if facts["margins"]:
        verb = "holds" if facts["feasible"] else "does NOT hold"
        show(f"It {verb} the constraints with a confidence of {percent(facts['confidence'])}.")
    show("Not verified: no solver has run this design.")


def _exact(value: Any) -> str:
    """A design at its limit may cross it if it is rounded much."""
    return f"{value:.7g}" if isinstance(value, float) else str(value)
