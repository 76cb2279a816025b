"""The time of a prediction on a new bracket, from its mesh in memory, beside that of CalculiX on its deck.

python benchmarks/mesh_prediction.py FOLDER

It uses the model that `benchmarks/meshes.py FOLDER bracket` left behind.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd
from commands import WORK
from mesh_studies import read_study, runs_and_table

import multiop


def seconds_of(function, *arguments, **keywords):
    """Return the wall time of one call."""
    started = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - started


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
surrogate, study = multiop.load(WORK / "bracket.safetensors"), read_study(folder, "bracket", "test")
designs = pd.read_csv(runs_and_table(folder, "bracket", "test")[1], index_col=0)
predictions, solves = [], []
for number, name in enumerate(study.names):
    mesh = study.run(number).mesh.grid
    mesh.clear_data()
    predictions.append(seconds_of(surrogate.predict, mesh, params=designs.loc[name].to_dict()))
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(study.paths[number].with_suffix(".inp"), scratch)
        solves.append(seconds_of(subprocess.run, ["ccx", name], cwd=scratch, capture_output=True, check=True))
prediction, solve = statistics.median(predictions), statistics.median(solves)
print(f"median of {len(study)}: prediction {prediction:.3f} s, solve {solve:.2f} s, ratio {prediction / solve:.3f}")
