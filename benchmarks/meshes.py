"""multiop with its defaults on studies that have a mesh for each design.

python benchmarks/meshes.py FOLDER [STUDY...] [--runs N...] [--time SECONDS] [--seeds N]

FOLDER has STUDY-train and STUDY-test for each of plate, flow and bracket. docs/mesh-benchmarks.md describes them.
"""

import argparse
import statistics
from pathlib import Path

from commands import WORK, multiop
from mesh_studies import STUDIES, runs_and_table

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("studies", nargs="*", default=list(STUDIES))
parser.add_argument("--runs", nargs="+", type=int, default=[200], help="train on so many of the first runs")
parser.add_argument("--time", type=float, default=60)
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--seeds", type=int, default=3)
arguments = parser.parse_args()


def runs_of(study, split, count=None):
    """Return the first runs, and the flag for their table if they have one."""
    runs, table = runs_and_table(arguments.folder, study, split)
    return [*runs[:count], *(["--table", table] if table else [])]


def train_and_test(study, count, seed):
    """Return what `train` and `evaluate` gave."""
    model = WORK / f"{study}.safetensors"
    outputs = [f"--output={name}" for name in STUDIES[study][1]]
    budget = ["--time", arguments.time, "--seed", seed, "--threads", arguments.threads]
    trained = multiop("train", *runs_of(study, "train", count), *outputs, *budget, "-o", model)
    return trained, multiop("evaluate", model, *runs_of(study, "test")).output


print("| study | runs | output | chosen | median error | worst | by volume | covered | nearest run | warned | s | GB |")
print("|---|---|---|---|---|---|---|---|---|---|---|---|")
for study in arguments.studies:
    for count in arguments.runs:
        results = [train_and_test(study, count, seed) for seed in range(arguments.seeds)]
        trainings = [trained.output["training"] for trained, _ in results]
        for name in STUDIES[study][1]:
            errors, weighted, covered = (
                [tested["outputs"][name][key] for _, tested in results]
                for key in ("relative_l2", "weighted_relative_l2", "coverage")
            )
            cells = [study, trainings[0]["samples"], name, ", ".join({one["chosen"][name] for one in trainings})]
            cells += [f"{error:.2%}" for error in (statistics.median(errors), max(errors), statistics.median(weighted))]
            cells += [f"{min(covered):.0%} to {max(covered):.0%}", f"{trainings[0]['errors'][name]['nearest run']:.0%}"]
            cells.append(
                f"{max(tested['unfamiliar']['samples'] for _, tested in results)} of {results[0][1]['samples']}"
            )
            cells.append(f"{max(one['seconds'] for one in trainings):.0f} ({max(t.seconds for t, _ in results):.0f})")
            cells.append(f"{max(trained.gigabytes for trained, _ in results):.1f}")
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
