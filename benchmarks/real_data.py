"""Public data sets, from their untouched files, by flags or a description alone, with the default model.

python benchmarks/real_data.py FOLDER [TASK...] [--validation-only] [--time SECONDS] [--seed S]

docs/benchmarks.md says where the files of FOLDER come from, and how the baselines were measured.
"""

import argparse
from pathlib import Path

from commands import WORK, multiop

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("tasks", nargs="*")
parser.add_argument("--validation-only", action="store_true", help="leave the test samples unseen, to choose settings")
parser.add_argument("--time", default=60)
parser.add_argument("--seed", default=0)
arguments = parser.parse_args()
data = arguments.folder.resolve()


def described(name):
    """Copy a description to the work folder, with the data's folder in place of DATA, and return its path."""
    text = (Path(__file__).parent / "descriptions" / f"{name}.toml").read_text(encoding="utf-8")
    WORK.mkdir(exist_ok=True)
    (WORK / f"{name}.toml").write_text(text.replace("DATA/", f"{data.as_posix()}/"), encoding="utf-8")
    return WORK / f"{name}.toml"


def by_description(name, baseline, **more_tests):
    """Make a task that trains and tests by one description."""
    return [described(name)], {name: (described(name), baseline), **more_tests}


darcy, burgers = data / "neuralop/darcy", data / "neuralop/burgers"
antiderivative = data / "antiderivative/antiderivative_aligned"
# What to train on, then each test's data and the best baseline's error on it.
TASKS = {
    "darcy": (
        [f"{darcy}_train_16.pt", "--input", "x", "--output", "y"],
        {"darcy": (f"{darcy}_test_16.pt", 0.0901), "darcy at 32": (f"{darcy}_test_32.pt", 0.115)},
    ),
    "burgers": (
        [f"{burgers}_train_16.pt", "--input", "x:sample,s", "--output", "y:sample,t,s", "--periodic", "s"],
        {"burgers": (f"{burgers}_test_16.pt", 0.00160)},
    ),
    "green": by_description("green", 2.4e-8),
    "poisson": by_description("poisson", 4.9e-8, rough=(data / "poisson-mesh/poisson_test_ls_0.2_5082.npz", 0.00191)),
    "cavity": by_description("cavity", 0.00213),
    "antiderivative": ([f"{antiderivative}_train.npz"], {"antiderivative": (f"{antiderivative}_test.npz", 0.00354)}),
    "elastic": by_description("elastic", 3.7e-8),
    "transonic-pressure": by_description("transonic-pressure", 0.00173),
    "transonic-shear": by_description("transonic-shear", 0.00886),
    "noise": by_description("noise", 0.0119),
    "sst": by_description("sst", 0.00214),
}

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
