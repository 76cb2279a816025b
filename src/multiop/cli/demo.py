"""`multiop demo`: the whole job on a built-in family, from solving to a picture."""

from pathlib import Path
from typing import Annotated

import typer

import multiop
from multiop import signals, terminal
from multiop.cli.common import AsJson, command_line, destination, show, show_json
from multiop.cli.demo_plate import demo_plate
from multiop.cli.evaluate import show_evaluation
from multiop.cli.generate import FAMILY_HELP
from multiop.cli.training_summary import show_training
from multiop.errors import MultiopError, unknown

TRAINING_SAMPLES, TEST_SAMPLES = 12_800, 500
PLATE = "plate"
DEFAULT_FOLDER = Path("multiop-demo")
FILES = ("train.nc", "test.nc", "model.safetensors", "prediction.png")


def demo(
    family: Annotated[
        str, typer.Argument(metavar="[FAMILY]", help=f"{FAMILY_HELP} Or plate, for meshes.")
    ] = "klein-gordon",
    folder: Annotated[Path, destination("The folder for the data, the model and a picture.", "DIR")] = DEFAULT_FOLDER,
    time: Annotated[float, typer.Option(metavar="SECONDS", help="For training.")] = 40.0,
    as_json: AsJson = False,
) -> None:
    """Generate, train, evaluate and plot, in about a minute."""
    from multiop.atomic import check_writable, save_or_rescue
    from multiop.equations import FAMILY_NAMES

    if family not in (*FAMILY_NAMES, PLATE):
        raise unknown("family", family, (*FAMILY_NAMES, PLATE))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MultiopError(f"Cannot make the folder '{folder}': {error.strerror}. Choose another with -o.") from error
    if family == PLATE:
        demo_plate(folder, time, as_json)
        return
    paths = [folder / name for name in FILES]
    train_file, test_file, model_file, picture = paths
    for path in paths:
        check_writable(path)

    terminal.say(f"1/3 Solving {family} {TRAINING_SAMPLES:,} times, each with its own parameters and initial condition")
    training = multiop.generate(family, samples=TRAINING_SAMPLES)
    test = multiop.generate(family, split="test", samples=TEST_SAMPLES)
    training.save(train_file)
    test.save(test_file)
    terminal.say(f"2/3 Training one model for the whole family, for {time:g} s")
    with signals.finishing(at_once=False) as stop_request:
        surrogate = multiop.fit(training, time=time)
        save_or_rescue(surrogate.save, model_file)
    if stop_request.received:
        terminal.say(f"Saved {model_file}")
    stop_request.stop_if_received()
    terminal.say("3/3 Testing on parameters and initial conditions that it has not seen")
    result = surrogate.evaluate(test)
    multiop.plot(surrogate, test, picture)

    alpha = test.dataset["alpha"].values[0]
    # A parameter that is a function has too many values to type, so the command sets it to a constant.
    typed = alpha if len(alpha) < 8 else [alpha.mean()]
    values = ",".join(f"{value:.2g}" for value in typed)
    commands = [
        command_line("inspect", model_file),
        command_line("plot", model_file, test_file, "--sample", "worst", "-o", folder / "worst.png"),
        command_line("predict", model_file, test_file, "--set", f"alpha={values}", "-o", folder / "prediction.nc"),
        command_line("train", train_file, "--model", "pod-mno", "--time", "20", "-o", folder / "pod.safetensors"),
        command_line("evaluate", folder / "pod.safetensors", test_file),
    ]
    if as_json:
        show_json({"model": str(model_file), "picture": str(picture), "evaluation": result, "next": commands})
        return
    show_training(surrogate.describe())
    show("")
    show_evaluation(result, most_operators=3)
    show(
        "",
        f"The model is {model_file}, and a picture of it is {picture}. Try next:",
        *(f"  {command}" for command in commands),
    )
