"""What `train`, `demo` and `inspect` print of how a surrogate was made."""

from typing import Any

from multiop import terminal
from multiop.cli import common
from multiop.cli.common import show, show_table
from multiop.terminal import percent


def show_training(facts: dict[str, Any]) -> None:
    name, training = facts["model"], facts["training"]
    spent = [f"{training['steps']:,} steps"] * bool(training["steps"])
    spent += [f"{training['seconds']:.1f} s"] if training["seconds"] is not None else []
    show(", ".join([f"Model: {name}", f"{facts['parameters']:,} parameters", *spent]))
    show(f"Chosen because {training['choice']}.")
    if len(training["contenders"]) > 1:
        show(f"Tried: {terminal.tried(training['contenders'])}")
    show(f"Validation error (relative L2, {training['validation_samples']:,} of {training['samples']:,} samples):")
    baselines = {"training mean" if key == "mean" else key: error for key, error in training["baselines"].items()}
    errors = {name: training["validation_error"]} | {key: error for key, error in baselines.items() if key != name}
    show_table(["model", "error"], [(key, percent(error)) for key, error in errors.items()])
    if training["refitted"]:
        show("After that was measured, the model learned from the validation samples too.")
    if facts["embeds_training_data"]:
        show(common.EMBEDS_TRAINING_DATA)
