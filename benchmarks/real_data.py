"""Public data sets, from their untouched files, by flags or a description alone, with the default model.

python benchmarks/real_data.py FOLDER [TASK...] [--validation-only] [--time SECONDS] [--seed S]

docs/benchmarks.md says where the files of FOLDER come from, and how the baselines were measured.
"""

import argparse
from pathlib import Path

from commands import WORK, multiop
from public_tasks import public_tasks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("tasks", nargs="*")
parser.add_argument("--validation-only", action="store_true", help="leave the test samples unseen, to choose settings")
parser.add_argument("--time", default=60)
parser.add_argument("--seed", default=0)
arguments = parser.parse_args()
TASKS = public_tasks(arguments.folder.resolve())

print("| task | model | fit, s | validation | test | training mean | best baseline | ratio |")
print("|---|---|---|---|---|---|---|---|")
for task in arguments.tasks or TASKS:
    (training_data, tests), model = TASKS[task], WORK / f"{task}.safetensors"
    trained = multiop("train", *training_data, "-o", model, "--time", arguments.time, "--seed", arguments.seed).output
    training = trained["training"]
    start = f"{trained['model']} | {training['seconds']:.1f} | {training['validation_error']:.3g}"
    if arguments.validation_only:
        print(f"| {task} | {start} | {training['baselines']} | {training['choice']} |", flush=True)
        continue
    for name, (test_data, baseline) in tests.items():
        result = multiop("evaluate", model, test_data).output
        error, mean = result["relative_l2"], result["training_mean"]
        print(f"| {name} | {start} | {error:.3g} | {mean:.3g} | {baseline:.3g} | {error / baseline:.2g} |", flush=True)
