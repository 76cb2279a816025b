"""`auto` beside a morph that was made for one shape: a plate with one elliptical hole, meshed anew for each run.

python benchmarks/tailored_morph.py PLATE.py [--runs N] [--time SECONDS] [--threads N]

PLATE.py is the script of the study `plate`. The tailored morph knows the hole's centre and axes, and joins its rim to
the plate's edge by straight lines. multiop gets only the meshes.
"""

import argparse
import itertools
import runpy
import warnings
from pathlib import Path

import gmsh
import numpy as np
import pyvista
from commands import WORK
from scipy.interpolate import CloughTocher2DInterpolator, NearestNDInterpolator
from scipy.spatial.distance import cdist

import multiop
from multiop.analysis.experiments.error_model import matern

OUTPUTS, TEST_RUNS = ["displacement", "von_mises"], 30
LOWEST, HIGHEST = np.array([0.35, 0.35, 0.07, 0.07]), np.array([0.65, 0.65, 0.16, 0.16])


def hole_of(seed):
    """Return the hole's centre and half axes, each as a share of its range."""
    return np.random.default_rng(seed).random(4)


def rim(hole, angles):
    """Return points of the hole's edge."""
    x, y, wide, high = LOWEST + hole * (HIGHEST - LOWEST)
    return np.c_[x + wide * np.cos(angles), y + high * np.sin(angles)]


def reference_on(hole):
    """Lay the reference's points on a design. They are closest together at the hole."""
    angles = np.linspace(0, 2 * np.pi, 144, endpoint=False)
    rays = np.c_[np.cos(angles), np.sin(angles)]
    edge, inner = 0.5 + 0.5 * rays / np.abs(rays).max(axis=1, keepdims=True), rim(hole, angles)
    return (inner + np.linspace(0, 1, 48)[:, None, None] ** 2 * (edge - inner)).reshape(-1, 2)


def carried(points, values, targets):
    """Interpolate by cubics, and take the nearest value where rounding puts a target outside."""
    found = CloughTocher2DInterpolator(points, values)(targets)
    return np.where(np.isnan(found), NearestNDInterpolator(points, values)(targets), found)


def kernel_ridge(holes, fields):
    """Return the prediction of Matérn kernel ridge, with the length and penalty of the least left-out error."""
    mean, fits = fields.mean(axis=0), []
    for length, penalty in itertools.product(2.0 ** np.arange(-1, 7), 10.0 ** np.arange(-12, 0)):
        inverse = np.linalg.inv(matern(cdist(holes, holes) / length) + penalty * np.eye(len(holes)))
        weights = inverse @ (fields - mean)
        fits.append((np.linalg.norm(weights / inverse.diagonal()[:, None], axis=1).mean(), length, weights))
    _, length, weights = min(fits, key=lambda fit: fit[0])
    return lambda hole: mean + matern(cdist([hole], holes) / length)[0] @ weights


def tailored_error(name, train, test):
    """`train` and `test` hold each run's hole and mesh."""
    fields = np.array([carried(mesh.points[:, :2], mesh[name], reference_on(hole)) for hole, mesh in train])
    predict = kernel_ridge(np.array([hole for hole, _ in train]), fields.reshape(len(train), -1))
    errors = []
    for hole, mesh in test:
        found = carried(reference_on(hole), predict(hole).reshape(fields.shape[1:]), mesh.points[:, :2])
        errors.append(np.linalg.norm(found - mesh[name]) / np.linalg.norm(mesh[name]))
    return np.mean(errors)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("study", type=Path)
parser.add_argument("--runs", type=int, default=60)
parser.add_argument("--time", type=float, default=60)
parser.add_argument("--threads", type=int, default=2)
arguments = parser.parse_args()

solve, folder = runpy.run_path(str(arguments.study))["solve"], WORK / "one-hole"
folder.mkdir(parents=True, exist_ok=True)
gmsh.initialize()
gmsh.option.setNumber("General.Verbosity", 1)
runs = []
for seed in range(TEST_RUNS + arguments.runs):
    if not (path := folder / f"run_{seed:04}.vtu").exists():
        outline = rim(hole_of(seed), np.linspace(0, 2 * np.pi, 48, endpoint=False))
        solve.__globals__["outlines"] = lambda random, outline=outline: [outline]
        solve(path, seed)
    runs.append((hole_of(seed), pyvista.read(path)))
test, train = runs[:TEST_RUNS], runs[TEST_RUNS:]

warnings.simplefilter("ignore", multiop.MultiopWarning)
data = multiop.read([mesh for _, mesh in train], outputs=OUTPUTS)
surrogate = multiop.fit(data, time=arguments.time, threads=arguments.threads, progress=False)
tested, training = surrogate.evaluate([mesh for _, mesh in test])["outputs"], surrogate.describe()["training"]
for name in OUTPUTS:
    print(
        f"{name}: auto {tested[name]['relative_l2']:.3%} by {training['chosen'][name]}, "
        f"{tested[name]['coverage']:.0%} covered, tailored {tailored_error(name, train, test):.3%} "
        f"(validation: {training['errors'][name]})"
    )
