"""multiop with its defaults on public studies of meshes, beside kernel ridge on all the nodes' positions.

python benchmarks/public_meshes.py FOLDER [SET...] [--time SECONDS] [--threads N]

FOLDER has holed-poisson, beam-2d and wind-plants. docs/mesh-benchmarks.md says where they come from.
"""

import argparse
import warnings
from pathlib import Path

import h5py
import numpy as np
import pyvista
import torch

import multiop


def flat(points):
    """Return points of a plane with z = 0."""
    return np.pad(points[:, :2], ((0, 0), (0, 1)))


def holed_poisson(folder):
    """The position of the hole is not given, except by the mesh."""
    arrays = {name: tensor.numpy() for name, tensor in torch.load(folder / "holed_poisson.pt").items()}
    meshes = []
    for x, y, u in zip(*(arrays[name].T for name in "xyu"), strict=True):
        meshes.append(pyvista.PolyData.from_regular_faces(flat(np.c_[x, y]), arrays["triang"]))
        meshes[-1].point_data["u"] = u
    return meshes[::3], [mesh for number, mesh in enumerate(meshes) if number % 3], {"outputs": "u"}


def beam_2d(folder):
    """The files have edges but no cells, so each run is a point cloud."""

    def split(name):
        parts = "real-node-coords", "global-features", "real-node-displacement"
        meshes = []
        for points, params, moved in zip(
            *(np.load(folder / "rawData" / name / f"{p}.npy") for p in parts), strict=True
        ):
            meshes.append(pyvista.PolyData(flat(points)))
            meshes[-1].field_data["material"], meshes[-1].point_data["displacement"] = params, moved
        return meshes

    return split("train"), split("test"), {"params": "material", "outputs": "displacement"}


def wind_plants(folder):
    """Each turbine is a point with its yaw. The wind and its turbulence are the parameters."""
    meshes = []
    with h5py.File(folder / "example_data.h5") as file:
        for group in file.values():
            mesh = pyvista.PolyData(flat(group["x/nodes"][()]))
            mesh.point_data["yaw"], mesh.field_data["wind"] = group["x/nodes"][:, 2], group["x/globals"][()]
            mesh.point_data["power"], mesh.point_data["speed"] = group["f/nodes"][()].T
            meshes.append(mesh)
    return meshes[:60], meshes[60:], {"inputs": "yaw", "params": "wind", "outputs": ["power", "speed"]}


SETS = {"holed-poisson": holed_poisson, "beam-2d": beam_2d, "wind-plants": wind_plants}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("sets", nargs="*", default=list(SETS))
parser.add_argument("--time", type=float, default=60)
parser.add_argument("--threads", type=int, default=2)
arguments = parser.parse_args()

warnings.simplefilter("ignore", multiop.MultiopWarning)
for name in arguments.sets:
    train, test, roles = SETS[name](arguments.folder / name)
    budget = {"time": arguments.time, "threads": arguments.threads}
    surrogate = multiop.fit(multiop.read(train, **roles), **budget, progress=False)
    training, tested = surrogate.describe()["training"], surrogate.evaluate(test)
    for output, errors in tested["outputs"].items():
        validated = ", ".join(f"{model} {error:.3%}" for model, error in training["errors"][output].items())
        print(
            f"{name}, {output}: {errors['relative_l2']:.3%} by {training['chosen'][output]}, {errors['coverage']:.0%} "
            f"covered, {tested['unfamiliar']['samples']} warned of, {training['seconds']} s (validation: {validated})",
            flush=True,
        )
