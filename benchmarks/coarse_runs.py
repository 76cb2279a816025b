"""The error of a few fine runs of the water flood, with and without 200 coarse ones.

python benchmarks/coarse_runs.py FOLDER [--runs N] [--designs N...] [--ways NAME...] [--time SECONDS] [--threads N]

FOLDER holds the files of the study `flood`.
"""

import argparse
import statistics
import warnings
from pathlib import Path

import multiop

ROLES = {"params": ["mobility", "rate", "residual", "taper", "shape"], "outputs": "S:sample,t,x"}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("--runs", type=int, default=8, help="take so many of each design's first runs")
parser.add_argument("--designs", nargs="+", type=int, default=range(6))
parser.add_argument("--ways", nargs="+", choices=("with", "without"), default=("with", "without"))
parser.add_argument("--time", type=float, default=60)
parser.add_argument("--threads", type=int, default=2)
arguments = parser.parse_args()

warnings.simplefilter("ignore", multiop.MultiopWarning)
for way in arguments.ways:
    errors = []
    for design in arguments.designs:
        fine = multiop.read(arguments.folder / f"fine{design}.npz", **ROLES)[: arguments.runs]
        coarse = arguments.folder / "coarse.npz" if way == "with" else None
        surrogate = multiop.fit(fine, coarse=coarse, time=arguments.time, threads=arguments.threads, progress=False)
        errors.append(surrogate.evaluate(arguments.folder / "test.npz")["relative_l2"])
        facts = surrogate.describe()
        print(f"{way}, design {design}: {errors[-1]:.2%}, {facts['model']}: {facts['training']['choice']}", flush=True)
    print(
        f"{arguments.runs} fine runs {way} the coarse ones: mean {statistics.mean(errors):.2%}, worst {max(errors):.2%}"
    )
