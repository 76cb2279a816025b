"""Time and memory on meshes of up to a million cells.

python benchmarks/large_meshes.py [--cells N...] [--runs N...] [--time SECONDS]

Each run is a thick, bent pipe of hexahedra with its own radii and its own numbers of cells. Its field is the steady
conduction between the inner and the outer wall of a straight pipe, plus a slope along it.
"""

import argparse

import numpy as np
import pyvista
from commands import WORK, multiop


def write_pipe(path, cells, seed):
    """Write one run with about so many cells."""
    random = np.random.default_rng(seed)
    inner, outer, length, turn = random.uniform((0.3, 0.8, 1.5, 2.0), (0.5, 1.0, 2.5, 3.0))
    counts = np.round(np.array([0.6, 1.3, 1.28]) * cells ** (1 / 3) * random.uniform(0.98, 1.02, 3)).astype(int) + 1
    ends = (inner, outer), (0, turn), (0, length)
    r, angle, z = np.meshgrid(*map(np.linspace, *zip(*ends, strict=True), counts), indexing="ij")
    coordinates = r * np.cos(angle) + 0.1 * z**2, r * np.sin(angle), z
    mesh = pyvista.StructuredGrid(*(of.astype(np.float32) for of in coordinates)).cast_to_unstructured_grid()
    mesh.point_data["T"] = (np.log(r / inner) / np.log(outer / inner) + z / 4).ravel(order="F").astype(np.float32)
    mesh.save(path, compression="lz4")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--cells", nargs="+", type=int, default=[10**5, 10**6])
parser.add_argument("--runs", nargs="+", type=int, default=[12, 50])
parser.add_argument("--time", type=float, default=60)
arguments = parser.parse_args()

for cells in arguments.cells:
    folder, model = WORK / f"pipes-{cells}", WORK / f"pipes-{cells}.safetensors"
    folder.mkdir(parents=True, exist_ok=True)
    new, *paths = (folder / f"run_{seed:02}.vtu" for seed in range(1 + max(arguments.runs)))
    for seed, path in enumerate([new, *paths]):
        if not path.exists():
            write_pipe(path, cells, seed)
    for runs in arguments.runs:
        trained = multiop("train", *paths[:runs], "--output", "T", "--time", arguments.time, "-o", model)
        training = trained.output["training"]
        print(
            f"{runs} runs of {cells:,} cells: {training['seconds']:.0f} s of the budget, {trained.seconds:.0f} s in "
            f"all, {trained.gigabytes:.2f} GB, {training['steps']} steps, validation {training['errors']['T']}",
            flush=True,
        )
    predicted = multiop("predict", model, new, "-o", WORK / "pipe.vtu")
    true, found = pyvista.read(new)["T"], pyvista.read(WORK / "pipe.vtu")["T"]
    error = np.linalg.norm(found - true) / np.linalg.norm(true)
    print(f"One prediction: {predicted.seconds:.1f} s, {predicted.gigabytes:.2f} GB, error {error:.2%}", flush=True)
