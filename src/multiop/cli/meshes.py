"""What the commands do and print for a surrogate of meshes."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from multiop.cli import common
from multiop.cli.common import assignment, show, show_table
from multiop.cli.quantities import show_quantity_errors
from multiop.errors import MultiopError
from multiop.terminal import numbers, percent

if TYPE_CHECKING:
    from multiop import Surrogate
    from multiop.surrogate.meshes.surrogate import MeshSurrogate

LISTED_FILES = 3


def is_of_meshes(facts: dict[str, Any]) -> bool:
    """Tell from what `describe` returns whether a surrogate has a mesh for each design."""
    return "meshes" in facts


def with_table(surrogate: "Surrogate", data: list[Path], table: Path | None, *, with_outputs: bool = True) -> Any:
    """Return the data with each run's row of `--table`, in a form that the surrogate takes."""
    if table is None:
        return data
    from multiop.data.files.read_as_trained import read_for
    from multiop.data.meshes.study import meshes_for
    from multiop.surrogate.meshes.surrogate import MeshSurrogate, fitted_mesh_model
    from multiop.surrogate.surrogate import fitted_model

    if isinstance(surrogate, MeshSurrogate):
        return meshes_for(fitted_mesh_model(surrogate).encoding.task, data, table=table, with_outputs=with_outputs)
    fitted = fitted_model(surrogate)
    return read_for(fitted.layout, fitted.read_spec, data, with_outputs=with_outputs, table=table).whole()[0]


def params_from(settings: list[str], surrogate: "MeshSurrogate") -> dict[str, Any]:
    """Read each `--set NAME=VALUE`, which gives a parameter one value for all meshes."""
    variables = {variable["name"]: variable for variable in surrogate.describe()["variables"]}
    params: dict[str, Any] = {}
    for text in settings:
        name, value = assignment(text, "--set", "speed=0.6", variables)
        try:
            is_label = name not in variables or variables[name]["categories"]
            params[name] = value if is_label else [float(word) for word in value.strip("[]()").split(",")]
        except ValueError as error:
            raise MultiopError(f"--set {text} needs numbers. To vary it from mesh to mesh, pass --table.") from error
    return params


def show_prediction(facts: dict[str, Any]) -> None:
    """Print what `MeshSurrogate.predict_to` returns."""
    if by_run := facts["numbers"]:
        names = list(next(iter(by_run.values())))
        show_table(["run", *names], [[run, *map(numbers, values.values())] for run, values in by_run.items()])
    files = facts["files"]
    more = f" and {len(files) - LISTED_FILES:,} more" if len(files) > LISTED_FILES else ""
    show(f"Wrote {', '.join(files[:LISTED_FILES])}{more}")


def show_mesh_training(facts: dict[str, Any]) -> None:
    """Print the model of each output, and its validation error beside the others'."""
    training = facts["training"]
    summary = [f"Model: {', '.join(dict.fromkeys(training['chosen'].values()))}"]
    if training["steps"]:
        summary.append(f"{training['steps']:,} steps")
    if training["seconds"] is not None:
        summary.append(f"{training['seconds']:.1f} s")
    show(", ".join(summary))
    if axes := training["mirrored_axes"]:
        show(f"The study is symmetric in {' and '.join(axes)}, so the runs' mirror images were learned too.")
    if names := facts["speckled_outputs"]:
        show(
            f"The solver's values of {' and '.join(names)} depend on the cells round each node, which was learned too."
        )
    if left_out := sum(run["left_out"] for run in training["named_runs"]):
        show(f"Left out: {left_out:,} run(s).")
    show(
        f"Relative L2 error on runs that were left out ({training['validation_samples']:,} of {training['samples']:,}):"
    )
    models = list(dict.fromkeys(model for errors in training["errors"].values() for model in errors))
    show_table(
        ["output", "chosen", *("training mean" if model == "mean" else model for model in models)],
        [
            [name, training["chosen"][name], *(percent(errors[model]) if model in errors else "" for model in models)]
            for name, errors in training["errors"].items()
        ],
    )
    if facts["embeds_training_data"]:
        show(common.EMBEDS_TRAINING_DATA)


def show_mesh_surrogate(facts: dict[str, Any]) -> None:
    """Print all that `MeshSurrogate.describe` returns."""
    show_mesh_training(facts)
    for run in facts["training"]["named_runs"]:
        show(f"  {run['name']}: {run['cause']}")
    show("Variables:")
    rows = [(v["role"], v["name"], v["location"], v["components"], v["units"] or "") for v in facts["variables"]]
    show_table(["role", "name", "on", "components", "units"], rows)
    show("The designs of training:")
    show_table(["", "from", "to"], [(name, *map(numbers, ends)) for name, ends in facts["meshes"]["ranges"].items()])
    if boundaries := facts["meshes"]["boundaries"]:
        show(f"Named boundaries: {', '.join(boundaries)}")


def show_mesh_evaluation(result: dict[str, Any]) -> None:
    """Print what `MeshSurrogate.evaluate` returns."""
    show(f"Mean error on {result['samples']:,} {'held-out ' if result['holdout_only'] else ''}runs:")
    rows = []
    for name, errors in result["outputs"].items():
        relative = [percent(errors[key]) for key in ("relative_l2", "weighted_relative_l2", "variation_error")]
        absolute = [f"{errors[key]:.3g} {errors['units'] or ''}" for key in ("rmse", "max_error")]
        rows.append([name, *relative, *absolute, percent(errors["coverage"])])
    headings = ["relative L2", "by volume", "of the variation", "root mean square", "largest", "in the 90% interval"]
    show_table(["output", *headings], rows)
    if "quantities" in result:
        show_quantity_errors(result["quantities"])
    median, worst = percent(result["median"]), percent(result["worst"])
    show(f"The median run errs by {median}, and the worst, {result['worst_run']}, by {worst}.")
