"""`multiop theory`: the commands `compile`, `size`, `report` and `prune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import multiop
from multiop.atomic import check_writable
from multiop.cli import common
from multiop.cli.common import AsJson, DataFiles, ModelFile, Words, show, show_facts, show_json, show_table
from multiop.errors import MultiopError, unknown, warn
from multiop.terminal import numbers

if TYPE_CHECKING:
    from multiop import Surrogate

METHODS = ("register", "narrow", "trainable")
METHOD_HELP = "register: float64 at width m+n+5. narrow: width 5. trainable: a deep-narrow surrogate for train --init."
BOX_HELP = "The range of an input, parameter or coordinate, in place of its training range."

Output = Annotated[str | None, typer.Option(metavar="NAME", help="Which output, if the surrogate has several.")]
Boxes = Annotated[Words, common.repeatable("--box", "NAME=LOW:HIGH", BOX_HELP)]
Dimension = Annotated[int, typer.Option(metavar="D", help="The dimension of that function's domain.")]

app = typer.Typer(help="Run the two papers' constructions.", no_args_is_help=True, rich_markup_mode=None)


@app.command("compile")
def compile_(
    model: ModelFile,
    save: Annotated[Path | None, common.destination("The .safetensors file to write.")] = None,
    method: Annotated[str, typer.Option(metavar="NAME", help=METHOD_HELP)] = "register",
    tol: Annotated[float | None, typer.Option(metavar="T", help="The largest error, in the output's units.")] = None,
    kappa: Annotated[int | None, typer.Option(metavar="N", help="For narrow: the digits kept of each input.")] = None,
    encoding: Annotated[str, typer.Option(metavar="packed|rotating", help="For narrow.")] = "packed",
    base: Annotated[int, typer.Option(metavar="2|10", help="For the rotating encoding.")] = 2,
    boxes: Boxes = None,
    output: Output = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Give the size, and build nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Rewire a surrogate as a plain deep, narrow network."""
    from multiop.theory.compilers import narrow, register
    from multiop.theory.ir import sources

    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method != "narrow" and (kappa, encoding, base) != (None, "packed", 2):
        raise MultiopError("--kappa, --encoding and --base belong to --method narrow.")
    if method == "trainable" and (tol is not None or boxes or output or dry_run):
        raise MultiopError("--method trainable takes only the model and -o.")
    path = None if dry_run else _checked_destination(save, model)
    surrogate = multiop.load(model)
    if method == "trainable" and path:
        return show_facts(_save_trainable(surrogate, path), as_json, show_network)
    source = sources.source_of(surrogate, _boxes(boxes), output)
    if method == "narrow":
        plan = narrow.narrow_plan(source, kappa, tol, encoding, base)
    else:
        plan = register.register_plan(source, tol=tol)
    if path is None:
        if plan.depth > plan.most_depth:
            warn(f"That depth is above the limit of {plan.most_depth:,}, so it would be refused.")
        return show_facts(plan.describe(), as_json, show_network)
    network = plan.compiled() if method == "narrow" else register.checked_register(plan, tol)
    network.save(path)
    show_facts(network.describe() | {"path": str(path)}, as_json, show_network)


def _save_trainable(surrogate: "Surrogate", path: Path) -> dict[str, Any]:
    """Save the surrogate as a deep-narrow one, and return the facts to print."""
    from multiop.surrogate.surrogate import fitted_model
    from multiop.theory import to_deep_narrow

    rewired = to_deep_narrow(surrogate)
    rewired.save(path)
    facts = rewired.describe()
    return {
        "method": "trainable",
        "width": max(len(weight) for weight in fitted_model(rewired).model.parameters()),
        "depth": facts["settings"]["depth"] + 1,
        "parameters": facts["parameters"],
        "path": str(path),
    }


def _checked_destination(save: Path | None, *sources: Path) -> Path:
    if save is None:
        raise MultiopError("There is nowhere to save the result. Pass -o FILE.safetensors.")
    check_writable(save)
    common.check_is_no_source(save, sources)
    common.check_is_no_data_file(save)
    return save


def _boxes(texts: Words) -> dict[str, tuple[float, float]]:
    boxes = {}
    for text in texts or ():
        name, bounds = common.assignment(text, "--box", "u0=-1:2")
        try:
            lower, upper = map(float, bounds.split(":"))
        except ValueError as error:
            raise MultiopError(f"--box needs two numbers, as in --box {name}=-1:2, but got '{bounds}'.") from error
        boxes[name] = lower, upper
    return boxes


def show_network(facts: dict[str, Any]) -> None:
    """Print the facts of a compiled network or of its plan, one to a line."""
    number_format = " (float64)" if facts.get("method") == "register" else ""
    spellings = {
        "inputs": lambda inputs: ", ".join(f"{name} ({count})" for name, count in inputs),
        "precision": lambda bits: f"{bits:,} bits{number_format}",
        "memory": lambda size: f"about {size / 1e6:,.0f} MB",
        "error": lambda error: f"{error:.2g}, the largest on {facts['probes']:,} inputs in the box",
        "certificate": lambda bound: f"{bound:.2g} on the whole box",
    }
    for key, value in facts.items():
        if value is not None and key not in ("box", "probes", "path", "most_depth"):
            show(f"{key:<12}{spellings.get(key, str)(value)}")
    if "path" in facts:
        show(f"Saved {facts['path']}")


@app.command()
def size(
    theorem: Annotated[str, typer.Argument(metavar="[THEOREM]", help="2.7, 3.6, 3.8, 3.13 or 3.16.")] = "3.16",
    eps: Annotated[float, typer.Option(help="The error to reach.")] = 0.1,
    output_dimension: Dimension = 1,
    input_dimension: Dimension = 1,
    parameter_dimension: Dimension = 1,
    as_json: AsJson = False,
) -> None:
    """Give the network size that a Lipschitz theorem guarantees to suffice."""
    from multiop.theory.lipschitz.sizes import THEOREMS, network_size, spelled

    found = network_size(
        theorem,
        eps,
        output_dimension=output_dimension,
        input_dimension=input_dimension,
        parameter_dimension=parameter_dimension,
    )

    def plain(value: Any) -> float | str | None:
        """Return a number for JSON, as text if it is too large for a float."""
        if value is None:
            return None
        return float(value) if value < 1e300 else spelled(value)

    networks = found["networks"]
    if as_json:
        networks = {name: {key: plain(value) for key, value in of.items()} for name, of in networks.items()}
        return show_json(found | {"log10_parameters": plain(found["log10_parameters"]), "networks": networks})
    digits = spelled(found["log10_parameters"])
    show(f"Result {theorem} approximates {THEOREMS[theorem]} to {eps:g} with 10^({digits}) parameters.")
    show_table(
        ["network", "sensors", "grid", "log10 of subnetworks", "depth", "log10 of weight bound"],
        [[name, *("" if value is None else spelled(value) for value in of.values())] for name, of in networks.items()],
    )
    show(f"The rate of its asymptotic law is {found['rate']}.")
    show("This is a worst case over all Lipschitz targets. Trained networks need far less.")


@app.command()
def report(model: ModelFile, boxes: Boxes = None, output: Output = None, as_json: AsJson = False) -> None:
    """Give each subnetwork's depth, width, sparsity and bounds: its place in the class F_NN."""
    from multiop.theory import fnn_report

    networks = fnn_report(multiop.load(model), _boxes(boxes), output=output)
    if as_json:
        return show_json(networks)
    headings = [key.replace("_", " ") for key in next(iter(networks.values()))]
    show_table(["network", *headings], [[name, *map(numbers, of.values())] for name, of in networks.items()])
    show("Each network's largest output, in scaled units, lies between the sampled and the certified bound.")


@app.command()
def prune(
    model: ModelFile,
    data: DataFiles,
    save: Annotated[Path | None, common.destination("The surrogate to write.", "MODEL")] = None,
    tol: Annotated[
        float | None, typer.Option(metavar="T", help="The relative change allowed. By default 0.001.")
    ] = None,
    rank: Annotated[int | None, typer.Option(metavar="N", help="The terms to keep, in place of --tol.")] = None,
    as_json: AsJson = False,
) -> None:
    """Keep only the trunk functions that a surrogate uses most on some inputs."""
    from multiop.theory.rewrites.pruning import pruned_surrogate

    path = _checked_destination(save, model, *data)
    smaller, facts = pruned_surrogate(multiop.load(model), data, rank, tol)
    smaller.save(path)
    if as_json:
        return show_json(facts | {"path": str(path)})
    show(
        f"Kept {facts['terms']} of {facts['terms_before']} terms. The model had {facts['parameters_before']:,} "
        f"parameters, and has {facts['parameters']:,}.",
        f"Its predictions for this data change by {facts['relative_change']:.3%} (root mean square).",
        f"Saved {path}",
    )
