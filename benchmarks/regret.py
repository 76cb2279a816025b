"""The regret of `auto`: its test error over that of the best named model, with the same budget.

python benchmarks/regret.py [TASK...] [--public FOLDER] [--flood FOLDER] [--time SECONDS...] [--seeds N]

Every model that `auto` tried or solved is named once, with the shortest budget. Those that come near the best are
then named with every budget. `--named` lists the models instead. Finished runs are kept in work/regret.jsonl, and are
not repeated: delete it after a change.
"""

import argparse
import json
import statistics
import subprocess
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path

import unseen_families
from commands import WORK, as_plain_npz, multiop
from public_tasks import public_tasks

from multiop import load
from multiop.equations import FAMILIES

RESULTS = WORK / "regret.jsonl"
# A model that errs this many times as much as the best in the shortest budget is not named again.
FAR_BEHIND = 2.0
FLOOD_FLAGS = "--param mobility --param rate --param residual --param taper --param shape --output S:sample,t,x"

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("tasks", nargs="*", default=[*FAMILIES, *unseen_families.FAMILIES])
parser.add_argument("--public", type=Path, help="the folder of the public sets, whose tasks may then be listed")
parser.add_argument("--flood", type=Path, help="a folder with fine0.npz … fine5.npz and test.npz, for flood0 … flood5")
parser.add_argument("--time", nargs="+", type=float, default=[12, 60])
parser.add_argument("--seeds", type=int, default=3, help="of `auto`, where a network wins")
parser.add_argument("--named-seeds", type=int, default=3, help="of a named network, whose median counts")
parser.add_argument("--named", nargs="*")
parser.add_argument("--busy", action="store_true", help="run `auto` beside a process that keeps one core busy")
arguments = parser.parse_args()


def files_of(task):
    """Return the arguments that `train` needs for a task, and its test data."""
    if task in FAMILIES:
        files = {split: WORK / f"{task}-{split}.nc" for split in ("train", "test")}
        for split, file in files.items():
            if not file.exists():
                multiop("generate", task, "--split", split, "-o", file)
        return as_plain_npz(files["train"]), as_plain_npz(files["test"])[0]
    if task in unseen_families.FAMILIES:
        return unseen_families.unseen_task(task)
    if task.startswith("flood"):
        design = arguments.flood / f"fine{task.removeprefix('flood')}.npz"
        return [design, *FLOOD_FLAGS.split()], arguments.flood / "test.npz"
    training, tests = public_tasks(arguments.public.resolve())[task]
    return training, tests[task][0]


@contextmanager
def busy_core(is_busy):
    """Keep one core busy meanwhile, as another program would."""
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"]) if is_busy else None
    try:
        yield
    finally:
        if process:
            process.kill()


def result_of(task, files, model, seconds, seed):
    """Train and test, unless that was done before."""
    key = {"task": task, "asked": model, "time": seconds, "seed": seed, "busy": arguments.busy and model == "auto"}
    earlier = map(json.loads, RESULTS.read_text().splitlines()) if RESULTS.exists() else []
    if found := next((result for result in earlier if result.items() >= key.items()), None):
        return found
    (training_data, test_data), path = files, WORK / f"regret-{task}.safetensors"
    with busy_core(key["busy"]):
        trained = multiop("train", *training_data, "--model", model, "--time", seconds, "--seed", seed, "-o", path)
    training = trained.output["training"]
    with warnings.catch_warnings(action="ignore"):
        error = load(path).evaluate(test_data)["relative_l2"]
    result = key | {
        "model": trained.output["model"],
        "members": len(trained.output.get("average_of", [1])),
        "error": error,
        "validation_error": training["validation_error"],
        "divergences": training["divergences"],
        "seconds": training["seconds"],
        "steps": training["steps"],
        "gigabytes": trained.gigabytes,
        "megabytes_saved": path.stat().st_size / 1e6,
        "tried": [*dict.fromkeys(one["model"] for one in training["contenders"]), *list(training["baselines"])[1:]],
    }
    with RESULTS.open("a") as results:
        results.write(json.dumps(result) + "\n")
    return result


def over_seeds(task, files, model, seconds, seeds):
    """Return the results of several seeds, or of one if a closed form is the result."""
    first = result_of(task, files, model, seconds, 0)
    return [first, *(result_of(task, files, model, seconds, seed) for seed in range(1, seeds if first["steps"] else 1))]


def models_to_name(task, files):
    """Return the models that come near the best in the shortest budget."""
    if arguments.named is not None:
        return arguments.named
    shortest = min(arguments.time)
    first = result_of(task, files, "auto", shortest, 0)
    tried = dict.fromkeys([first["model"], *first["tried"]])
    errors = {model: result_of(task, files, model, shortest, 0)["error"] for model in tried}
    return [model for model, error in errors.items() if error <= FAR_BEHIND * min(errors.values())]


print("| task | budget, s | chosen | median error | worst | best named | its error | worst regret | longest, s | GB |")
print("|---|---|---|---|---|---|---|---|---|---|")
for task in arguments.tasks:
    files = files_of(task)
    named = models_to_name(task, files)
    for seconds in arguments.time:
        runs = over_seeds(task, files, "auto", seconds, arguments.seeds)
        errors = [run["error"] for run in runs]
        chosen = ", ".join(dict.fromkeys(run["model"] + (" (average)" if run["members"] > 1 else "") for run in runs))
        cells = [task, f"{seconds:g}", chosen, f"{statistics.median(errors):.3g}", f"{max(errors):.3g}"]
        rivals = {
            model: statistics.median(
                run["error"] for run in over_seeds(task, files, model, seconds, arguments.named_seeds)
            )
            for model in named
        }
        best = min(rivals, key=rivals.get, default=None)
        cells += [best, f"{rivals[best]:.3g}", f"{max(errors) / rivals[best]:.2f}"] if best else ["", "", ""]
        cells += [f"{max(run['seconds'] for run in runs):.1f}", f"{max(run['gigabytes'] for run in runs):.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
