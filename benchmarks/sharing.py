"""What sharing a branch or a trunk does to a model's size, and to the error of an operator with few samples.

python benchmarks/sharing.py GREEN_FOLDER [--steps N]
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import multiop

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("green", type=Path, help="the folder of the four Green's function files")
parser.add_argument("--steps", type=int, default=800)
arguments = parser.parse_args()


def green():
    """Return the Green's function operators, their training samples' count, their output's role and any others."""
    files = {path.stem: loadmat(path) for path in sorted(arguments.green.glob("*.mat"))}
    return {name: (file["F"].T, file["U"].T) for name, file in files.items()}, 80, "y:sample,x", {}


def mixture():
    """Return the same as `green`, for one operator of each of three families."""
    operators = {}
    for seed, family in enumerate(("conservation", "diffusion-reaction-advection", "diffusion-reaction")):
        data = multiop.generate(family, samples=1200, per_operator=1200, seed=seed, progress=False).dataset
        operators[family] = data.u0.values, data.solution.values
    return operators, 1000, "y:sample,t,x", {"periodic": "x"}


def arrays(operators, rows):
    """Join the given rows of each operator, with its name as a label."""
    chosen = [(u[rows[name]], y[rows[name]], name) for name, (u, y) in operators.items()]
    u, y = (np.concatenate([part[side] for part in chosen]) for side in (0, 1))
    return {"u": u, "y": y, "operator": np.concatenate([[name] * len(part) for part, _, name in chosen])}


print("| data | scarce operator, samples | shared | parameters | its error | the others' error |\n" + "|---" * 6 + "|")
for source, scarce, few in ((green, "laplace", 10), (mixture, "conservation", 25)):
    operators, many, output, roles = source()
    test = arrays(operators, dict.fromkeys(operators, slice(many, None)))
    for count in (many, few):
        training = arrays(operators, dict.fromkeys(operators, slice(many)) | {scarce: slice(count)})
        data = multiop.OperatorData(training, inputs="u", params="operator", outputs=output, **roles)
        for share in ("none", "branch", "trunk", "both"):
            options = {"share": share, "depth": 2}
            surrogate = multiop.fit(
                data, model="multi-deeponet", options=options, steps=arguments.steps, progress=False
            )
            errors = {of["params"]["operator"]: of["relative_l2"] for of in surrogate.evaluate(test)["operators"]}
            of_scarce = errors.pop(scarce)
            size = surrogate.describe()["parameters"]
            cells = f"{share} | {size:,} | {of_scarce:.2%} | {np.mean([*errors.values()]):.2%}"
            print(f"| {source.__name__} | {scarce}, {count} | {cells} |", flush=True)
