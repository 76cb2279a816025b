"""The engineer's questions on a water flood with a moving shock, against the solver's own answers.

python benchmarks/flood_questions.py STUDY.py FOLDER [--parts PART...] [--designs N...] [--steps N] [--models PATTERN]

STUDY.py is the script of the flood, and FOLDER holds the files that it wrote. A surrogate is trained on each design of
30 runs, and kept in work/. `--models` names others instead, with {} for the design's number.
"""

import argparse
import json
import runpy
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
from commands import WORK
from commands import multiop as command
from scipy import stats

import multiop

OUTLET, SWEPT = "outlet=max(S[t=1, x>0.9])", "swept=mean(S[t=1])"
INTEGRAL = "water=integral(S[t=1])"
FIXED = {"mobility": 2.5, "residual": 0.2}
PROBLEM = {"maximize": "swept", "subject_to": "outlet<0.25", "fixed": FIXED}
SAMPLES_FOR_TRUE_INDICES = 4096
SOLVER = """import runpy, sys
import numpy as np
study = runpy.run_path(sys.argv[1])
S = study["solve"](np.array([sys.argv[3:]], dtype=float))[0]
np.savez(sys.argv[2] + "/result.npz", t=study["TIMES"], x=study["X"], S=S)
"""


def true_quantities(designs):
    """Return the solver's mean and outlet saturation at the last time. The core's length is 1."""
    parts = np.array_split(designs, -(-len(designs) // 256))
    last = np.concatenate([study["solve"](part)[:, -1] for part in parts])
    return np.stack([last.mean(axis=1), last[:, study["X"] > 0.9].max(axis=1)])


def true_indices():
    """Return the total indices over the study's ranges, from the solver and SciPy's estimator."""
    path = WORK / "flood-indices.json"
    if not path.exists():
        ranges = [stats.uniform(low, high - low) for low, high in study["RANGES"].values()]
        found = stats.sobol_indices(
            func=lambda p: true_quantities(p.T), n=SAMPLES_FOR_TRUE_INDICES, dists=ranges, rng=0
        )
        path.write_text(json.dumps(found.total_order.tolist()))
    return np.array(json.loads(path.read_text()))


def model_of(design):
    if arguments.models:
        return Path(arguments.models.format(design))
    path = WORK / f"flood{design}-{arguments.steps or 'default'}.safetensors"
    if not path.exists():
        data = multiop.read(arguments.folder / f"fine{design}.npz", params=study["NAMES"], outputs="S:sample,t,x")
        multiop.fit(data, steps=arguments.steps, progress=False).save(path)
    return path


def model(path):
    facts = multiop.load(path).describe()
    members, training = len(facts.get("average_of", [1])), facts["training"]
    return (
        f"{members} × {facts['model']}, {training['steps']} steps, validation error {training['validation_error']:.2%}"
    )


def intervals(path):
    found = multiop.evaluate_quantities(
        multiop.load(path), [arguments.folder / "test.npz"], [OUTLET, SWEPT], interval=0.9
    )
    return "; ".join(
        f"{name}: rmse {of['rmse']:.4f}, 90% intervals hold {of['coverage']:.1%}, width {of['width']:.4f}"
        for name, of in found.items()
    )


def probability(path):
    vary = [f"{n}=normal({m},{s})" for n, m, s in zip(study["NAMES"], study["NOMINAL"], study["SIGMA"], strict=True)]
    found = multiop.propagate(multiop.load(path), OUTLET, events=f"outlet>{study['LIMIT']}", vary=vary)
    with np.load(arguments.folder / "tolerance.npz") as runs:
        true = (runs["S"][:, -1, study["X"] > 0.9].max(axis=1) > study["LIMIT"]).mean()
    return f"{found['probability']:.3f} in {found['lower']:.3f} to {found['upper']:.3f}, true {true:.3f}"


def indices(path):
    """The surrogate's parameters range over its training runs, as they do by default."""
    found = multiop.sensitivity(multiop.load(path), [INTEGRAL, OUTLET])["total"]
    errors = np.abs([[of[name] for name in study["NAMES"]] for of in found.values()] - true_indices()).max(axis=1)
    return f"largest error {errors[0]:.3f} for the integral, {errors[1]:.3f} for the maximum"


def truth_of(found):
    swept, outlet = true_quantities(np.array([[found["best"][name] for name in study["NAMES"]]]))[:, 0]
    return f"true mean {swept:.4f}, true outlet {outlet:.3f}, verified {found['verified']}"


def optimum(path):
    return truth_of(multiop.optimize(multiop.load(path), [OUTLET, SWEPT], **PROBLEM))


def loop(path):
    folder, script = WORK / f"{path.stem}-runs", WORK / "solve_flood.py"
    shutil.rmtree(folder, ignore_errors=True)
    script.write_text(SOLVER)
    solver = [sys.executable, script, arguments.study, "{folder}", *(f"{{{name}}}" for name in study["NAMES"])]
    found = multiop.optimize(multiop.load(path), [OUTLET, SWEPT], **PROBLEM, command=solver, runs=10, path=folder)
    means = " ".join(f"{run['quantities']['swept']:.4f}{'' if run['feasible'] else '*'}" for run in found["history"])
    return f"{truth_of(found)}, after {found['runs']} runs (* is infeasible): {means}"


def speed(path):
    results = {count: command("propagate", path, "--quantity", OUTLET, "--samples", count) for count in (1000, 100_000)}
    return "; ".join(f"{count:,} in {one.seconds:.1f} s and {one.gigabytes:.2f} GB" for count, one in results.items())


PARTS = {part.__name__: part for part in (model, intervals, probability, indices, optimum, loop, speed)}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("study", type=Path)
parser.add_argument("folder", type=Path)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--designs", nargs="+", type=int, default=range(6))
parser.add_argument("--steps", type=int, help="a budget in steps, in place of the default minute")
parser.add_argument("--models", metavar="PATTERN")
arguments = parser.parse_args()

study = runpy.run_path(str(arguments.study))
warnings.simplefilter("ignore", multiop.MultiopWarning)
WORK.mkdir(exist_ok=True)
for part in arguments.parts:
    for design in arguments.designs:
        print(f"{part}, design {design}: {PARTS[part](model_of(design))}", flush=True)
