"""The smallest bracket that bears its load, with CalculiX in the loop: `optimize` beside Bayesian optimisation by SMT.

python benchmarks/bracket_loop.py BRACKET.py [--methods NAME...] [--seeds N...] [--runs N]

BRACKET.py is the script of the study `bracket`. Both methods start from the same space-filling designs.
"""

import argparse
import runpy
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
from commands import WORK
from scipy import optimize, stats

import multiop
from multiop.analysis.questions.meshes.designs import solved_quantities
from multiop.analysis.questions.syntax import as_quantities
from multiop.training.meshes.pilot import encoding_for

FIXED, LIMIT, TARGET = {"length": 80, "load_angle": 20}, 200, 27_300
QUANTITIES = ["peak=max(von_mises(STRESS))", "material=volume(STRESS)"]
FIRST_RUNS = 14
SOLVER = """import pathlib, runpy, sys
study = runpy.run_path(sys.argv[1])
study["start_gmsh"]()
study["solve"](pathlib.Path(sys.argv[2]) / "bracket", **dict(zip(study["RANGES"], map(float, sys.argv[3:]))))
"""


def measured(folder, runs=slice(None)):
    """Return the peak stress and the volume of a folder's runs, as (run, 2)."""
    data = multiop.read(folder, outputs="STRESS")[runs]
    encoding, quantities = encoding_for(data), as_quantities(QUANTITIES)
    found = [solved_quantities(data.task, encoding.design(data.run(n)), quantities) for n in range(len(data))]
    return np.array([[run["peak"].item(), run["material"].item()] for run in found])


def by_multiop(folder, designs, seed):
    """The questions are answered from the solver's own fields, so the surrogate needs little training."""
    data = multiop.read(folder, params=list(ranges), outputs="STRESS")
    surrogate = multiop.fit(data, model="mesh-mno", steps=20, progress=False)
    problem = {"minimize": "material", "subject_to": f"peak<{LIMIT}", "vary": ranges}
    runs = arguments.runs - FIRST_RUNS
    found = multiop.optimize(surrogate, QUANTITIES, **problem, command=command, runs=runs, path=folder, seed=seed)
    later = [[run["quantities"]["peak"], run["quantities"]["material"]] for run in found["history"]]
    return np.vstack([measured(folder, slice(FIRST_RUNS)), np.reshape(later, (-1, 2))])


def by_smt(folder, designs, seed):
    """SMT's EGO takes no constraint. So its kriging of both logarithms gives the usual constrained improvement."""
    from smt.surrogate_models import KRG

    lowest, highest = np.array(list(ranges.values())).T
    points = (np.column_stack([designs[name] for name in ranges]) - lowest) / (highest - lowest)
    results = measured(folder)
    while len(results) < arguments.runs and not reaches(results).any():
        peak, volume = (
            KRG(corr="matern52", eval_noise=noisy, print_global=False, n_start=2) for noisy in (True, False)
        )
        for model, values in zip((peak, volume), np.log(results.T), strict=True):
            model.set_training_values(points, values)
            model.train()
        best = np.log(results[results[:, 0] < LIMIT, 1].min(initial=results[:, 1].max()))

        def loss(columns, peak=peak, volume=volume, best=best):
            (of_peak, peak_error), (of_volume, error) = (
                (model.predict_values(columns.T)[:, 0], model.predict_variances(columns.T)[:, 0].clip(1e-16) ** 0.5)
                for model in (peak, volume)
            )
            gain = (best - of_volume) / error
            improvement = error * (gain * stats.norm.cdf(gain) + stats.norm.pdf(gain))
            return -improvement * stats.norm.cdf((np.log(LIMIT) - of_peak) / peak_error)

        settings = {"maxiter": 40, "vectorized": True, "updating": "deferred", "polish": False, "tol": 0}
        point = optimize.differential_evolution(loss, [(0, 1)] * len(ranges), rng=seed + len(points), **settings).x
        design = dict(zip(ranges, (lowest + point * (highest - lowest))[:, None], strict=True))
        if not all(multiop.run_designs(design, folder, command).succeeded):
            break
        points, results = np.vstack([points, point]), np.vstack([results, measured(folder, slice(-1, None))])
    return results


def reaches(results):
    """Tell which runs are feasible and small enough."""
    return (results[:, 0] < LIMIT) & (results[:, 1] <= TARGET)


METHODS = {"multiop": by_multiop, "smt": by_smt}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("study", type=Path)
parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
parser.add_argument("--runs", type=int, default=40)
arguments = parser.parse_args()

warnings.simplefilter("ignore")
all_ranges = runpy.run_path(str(arguments.study))["RANGES"]
ranges = {name: ends for name, ends in all_ranges.items() if name not in FIXED}
WORK.mkdir(exist_ok=True)
(script := WORK / "solve_bracket.py").write_text(SOLVER)
words = [str(FIXED.get(name, f"{{{name}}}")) for name in all_ranges]
command = [sys.executable, str(script), str(arguments.study.resolve()), "{folder}", *words]
for seed in arguments.seeds:
    designs = multiop.suggest(count=FIRST_RUNS, vary=ranges, seed=seed)
    multiop.run_designs(designs, first := WORK / f"bracket-first-{seed}", command)
    for method in arguments.methods:
        shutil.rmtree(folder := WORK / f"bracket-{method}-{seed}", ignore_errors=True)
        results = METHODS[method](shutil.copytree(first, folder), designs, seed)
        needed = reaches(results).argmax() + 1 if reaches(results).any() else "never"
        best = results[results[:, 0] < LIMIT, 1].min(initial=np.inf)
        later = " ".join(f"{volume:.0f}/{peak:.0f}" for peak, volume in results[FIRST_RUNS:])
        print(f"{method}, seed {seed}: {best:.0f} in {len(results)} runs, the target at {needed}. {later}", flush=True)
