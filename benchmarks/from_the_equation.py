"""The test error of learning from an equation, with ten runs or none, beside the runs alone and DeepXDE.

python benchmarks/from_the_equation.py [--task darcy] [--way equation] [--time 60] [--threads 2] [--seeds 3]
"""

import argparse
import statistics
import warnings
from pathlib import Path

import equation_tasks
import numpy as np
import torch
from commands import WORK

import multiop

ROLES = {
    "burgers": {"inputs": "u0:sample,x", "params": "nu", "outputs": "u:sample,t,x", "periodic": "x"},
    "darcy": {"inputs": "a:sample,x,y", "outputs": "u:sample,x,y"},
}
EQUATIONS = {
    "burgers": {"equation": "u_t + u*u_x = nu*u_xx"},
    "darcy": {"equation": "-(a*u_x)_x - (a*u_y)_y = 1", "boundary": {"all": "u = 0"}},
}
RESIDUALS = {
    "burgers": lambda f: f.u_t + f.u * f.u_x - f.nu * f.u_xx,
    "darcy": lambda f: f.derivative(f.a * f.u_x, "x") + f.derivative(f.a * f.u_y, "y") + 1,
}
WAYS = "runs", "equation", "equation-alone", "residual", "deepxde"


def measure(task, way, folder, seconds, seed):
    """Train one way, and return the mean relative L2 error on the test samples, with a note on the fit."""
    test, inputs = np.load(folder / "test.npz"), folder / "inputs.npz"
    if way == "deepxde":
        from physics_informed_peer import predictions

        predicted, note = predictions(task, np.load(folder / "train.npz"), np.load(inputs), test, seconds, seed)
    else:
        runs = multiop.read(folder / "train.npz", **ROLES[task])
        arguments = {
            "runs": {"data": runs},
            "equation": {"data": runs, "unsolved": inputs, "equation": EQUATIONS[task]},
            "equation-alone": {"unsolved": multiop.Unsolved(inputs, **ROLES[task]), "equation": EQUATIONS[task]},
            "residual": {"data": runs, "unsolved": inputs, "residual": RESIDUALS[task]},
        }[way]
        surrogate = multiop.fit(**arguments, time=seconds, seed=seed, progress=False)
        facts = surrogate.describe()
        training = facts["training"]
        note = f"{facts['model']}, {training['settings'].get('solved', 0)} solved, {training['steps']} steps"
        note += f", {training['seconds']} s"
        with warnings.catch_warnings(action="ignore", category=multiop.MultiopWarning):
            predicted = surrogate.predict(folder / "test.npz").u.values
    errors, sizes = (np.linalg.norm(u.reshape(len(u), -1), axis=1) for u in (predicted - test["u"], test["u"]))
    return float((errors / sizes).mean()), note


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", action="append", choices=ROLES)
    parser.add_argument("--way", action="append", choices=WAYS, help="by default all but deepxde")
    parser.add_argument("--time", type=float, default=60)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=WORK, help="where the tasks' files are, or are written")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    for task in options.task or ROLES:
        folder = equation_tasks.write(options.folder, task)
        for way in options.way or WAYS[:-1]:
            errors, notes = zip(
                *(measure(task, way, folder, options.time, n) for n in range(options.seeds)), strict=True
            )
            print(
                f"{task}, {way}: median {statistics.median(errors):.3%}, worst {max(errors):.3%} ({notes[0]})",
                flush=True,
            )
