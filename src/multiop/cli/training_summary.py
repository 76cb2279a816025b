"""What `train`, `demo` and `inspect` print of how a surrogate was made."""

from collections import Counter
from typing import Any

from multiop import terminal
from multiop.cli import common
from multiop.cli.common import show, show_table
from multiop.cli.meshes import is_of_meshes, show_mesh_training
from multiop.surrogate.evaluation.headline import variation_leads
from multiop.surrogate.io.metadata import CONFIDENCE
from multiop.terminal import percent

# With this error on its variation, an output is predicted little better than by its mean.
NOT_LEARNED = 0.5
LEFT_OUT_AS = {"failed": "failed run(s)", "copy": "duplicate(s)"}


def show_training(facts: dict[str, Any]) -> None:
    """Print the model, the reason for it and its validation errors, from what `Surrogate.describe` returns."""
    if is_of_meshes(facts):
        show_mesh_training(facts)
        return
    training = facts["training"]
    summary = [f"Model: {_name_with_members(facts)}", f"{facts['parameters']:,} parameters"]
    if training["steps"]:
        summary.append(f"{training['steps']:,} steps")
    if training["seconds"] is not None:
        summary.append(f"{training['seconds']:.1f} s")
    show(", ".join(summary), f"Chosen because {training['choice']}.")
    if len(training["contenders"]) > 1:
        measure = " (errors on the variation)" if "variation_error" in training else ""
        show(f"Tried: {terminal.tried(training['contenders'])}{measure}")
    _show_preparation(facts)
    _show_errors("average" if "average_of" in facts else facts["model"], training)
    if "average_of" in facts and training.get("folds", 1) > 1:
        show("Each sample was scored with the one network that had not seen it. The whole average usually errs less.")
    if training["refitted"]:
        show("After that was measured, the model learned from the validation samples too, and was checked again.")
    if facts["embeds_training_data"]:
        show(common.EMBEDS_TRAINING_DATA)
    elif facts.get("embeds_design"):
        show("This model stores the parameters of its runs, for `suggest`. Whoever gets the file can read them.")


def _name_with_members(facts: dict[str, Any]) -> str:
    if "average_of" not in facts:
        return str(facts["model"])
    counts = Counter(member["model"] for member in facts["average_of"])
    members = [name if count == 1 else f"{count} × {name}" for name, count in counts.items()]
    return f"an average of {' and '.join(members)}"


def _show_preparation(facts: dict[str, Any]) -> None:
    left_out = Counter(run["kind"] for run in facts["training"]["named_runs"] if run["left_out"])
    if left_out:
        show(f"Left out: {' and '.join(f'{count:,} {LEFT_OUT_AS[kind]}' for kind, count in left_out.items())}.")
    logarithmic = [
        f"'{variable['name']}'" if variable["shape"] in ([], [1]) else f"entry {entry} of '{variable['name']}'"
        for variable in facts["variables"]
        for entry in variable.get("log_entries", ())
    ]
    if logarithmic:
        show(f"On a log scale, chosen by cross-validation: {', '.join(logarithmic)}.")


def _show_errors(model: str, training: dict[str, Any]) -> None:
    variation = training.get("variation_error")
    columns = {"relative L2": training["baselines"] | {model: training["validation_error"]}}
    if variation is not None:
        columns["of the variation"] = training["variation_baselines"] | {model: variation}
    headings = list(columns)
    if variation_leads(training["validation_error"], variation):
        headings.reverse()
    title = "Cross-validation error" if training.get("folds", 1) > 1 else "Validation error"
    show(f"{title} ({training['validation_samples']:,} of {training['samples']:,} samples):")
    show_table(
        ["model", *headings],
        [
            ["training mean" if name == "mean" else name, *(percent(columns[key].get(name)) for key in headings)]
            for name in dict.fromkeys([model, *training["baselines"]])
        ],
    )
    if error_range := training.get("variation_error_range"):
        lowest, highest = map(percent, error_range)
        show(f"With {CONFIDENCE:.0%} confidence, the error on the variation is between {lowest} and {highest}.")
    _show_errors_by_output(training.get("variation_by_output", {}), variation)


def _show_errors_by_output(by_output: dict[str, float | None], variation: float | None) -> None:
    if any(error != variation for error in by_output.values()):
        each = ", ".join(f"'{name}' {percent(error)}" for name, error in by_output.items())
        show(f"Each output's error on its variation, in its worst channel: {each}.")
    for name, error in by_output.items():
        if error is None or error > NOT_LEARNED:
            show(
                f"'{name}' is not learned: the model does little better than the training mean on it, or on a channel."
            )
