"""Time and peak memory of reading the same slice from a 0.2 GB and a 2 GB HDF5 file, and ten times that slice.

python benchmarks/reading.py
"""

import sys

import h5py
import numpy as np
from commands import WORK, measured

READ = """
import sys, time
from multiop import read
start = time.monotonic()
print(read(sys.argv[1]).dataset.nbytes, time.monotonic() - start)
"""
DESCRIPTION = """
files = "{file}"
inputs.start = {{ from = "u[:, 0, ::4]", dims = ["sample", "x"] }}
outputs.later = {{ from = "u[:, 1:, ::4]", dims = ["sample", "t", "x"] }}
samples.train = ":{selected}"
"""

WORK.mkdir(exist_ok=True)
print("| file, GB | samples selected | selected, MB | seconds | peak memory, MB |\n|---|---|---|---|---|")
for samples, selections in ((500, (100,)), (5000, (100, 1000))):
    path, block = WORK / "trajectories.h5", np.random.default_rng(0).random((20, 101, 1024), dtype=np.float32)
    with h5py.File(path, "w") as file:
        stored = file.create_dataset("u", (samples, *block.shape[1:]), "f4")
        for start in range(0, samples, len(block)):
            stored[start : start + len(block)] = block
    for selected in selections:
        (WORK / "slice.toml").write_text(DESCRIPTION.format(file=path.name, selected=selected))
        printed, _, gigabytes = measured([sys.executable, "-c", READ, str(WORK / "slice.toml")])
        size, seconds = map(float, printed.split())
        print(
            f"| {path.stat().st_size / 1e9:.1f} | {selected} | {size / 1e6:.0f}",
            f"| {seconds:.2f} | {1e3 * gigabytes:.0f} |",
        )
    path.unlink()
