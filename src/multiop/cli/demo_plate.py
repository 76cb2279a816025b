"""`multiop demo plate`: the whole job on plates with holes, each with its own mesh."""

from pathlib import Path

import multiop
from multiop import signals, terminal
from multiop.atomic import check_writable, save_or_rescue
from multiop.cli.common import command_line, show, show_json
from multiop.cli.meshes import show_mesh_evaluation, show_mesh_training

TRAINING_RUNS, TEST_RUNS = 150, 20


def demo_plate(folder: Path, seconds: float, as_json: bool) -> None:
    """Solve, train, evaluate and plot in an existing folder."""
    from multiop.equations.plate import write_plate_runs

    model_file, picture = folder / "plate.safetensors", folder / "plate.png"
    for path in (model_file, picture):
        check_writable(path)
    with terminal.progress(f"1/3 Solving {TRAINING_RUNS + TEST_RUNS} plates, each with its own holes", shown=True):
        training = write_plate_runs(folder / "runs", 0, TRAINING_RUNS)
        test = write_plate_runs(folder / "new", TRAINING_RUNS, TEST_RUNS)
    terminal.say(f"2/3 Training one model for all shapes, for {seconds:g} s")
    with signals.finishing(at_once=False) as stop_request:
        surrogate = multiop.fit(multiop.read(training, outputs=["displacement", "von_mises"]), time=seconds)
        save_or_rescue(surrogate.save, model_file)
    if stop_request.received:
        terminal.say(f"Saved {model_file}")
    stop_request.stop_if_received()
    terminal.say("3/3 Testing on plates that it has not seen")
    result = surrogate.evaluate(test)
    ranked = sorted(result["runs"], key=lambda run: run["relative_l2"])
    multiop.plot(surrogate, test, picture, sample=ranked[len(ranked) // 2]["sample"])

    commands = [
        command_line("predict", model_file, folder / "new", "--interval", 0.9, "-o", folder / "predicted/{}.vtu"),
        command_line("report", model_file, folder / "new", "-o", folder / "plate.html"),
    ]
    if as_json:
        show_json({"model": str(model_file), "picture": str(picture), "evaluation": result, "next": commands})
        return
    show_mesh_training(surrogate.describe())
    show("")
    show_mesh_evaluation(result)
    show("", f"The model is {model_file}, and a picture of it is {picture}. Try next:")
    show(*(f"  {command}" for command in commands))
