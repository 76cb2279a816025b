"""The error of the navier-stokes surrogate that families.py or peers.py trained, out to twice its training horizon.

python benchmarks/horizon.py
"""

import warnings

import numpy as np
from commands import WORK

import multiop
from multiop.equations.families.navier_stokes import NavierStokes

warnings.simplefilter("ignore", multiop.MultiopWarning)
true = multiop.generate(NavierStokes(snapshots=12), split="test", progress=False).dataset
errors = multiop.load(WORK / "navier-stokes.safetensors").predict(true, until=24).solution - true.solution


def relative(dims):
    return np.sqrt((errors**2).sum(dims) / (true.solution**2).sum(dims)).mean("sample").values


print(" ".join(f"t = {t:g}: {error:.2%}" for t, error in zip(true.t.values, relative(["x", "y"]), strict=True)))
print(f"Over all twelve times: {relative(['t', 'x', 'y']):.2%}")
