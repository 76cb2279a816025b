"""Running `multiop` as a user would, with its time and peak memory."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

WORK = Path(__file__).parent / "work"


@dataclass
class Result:
    """What a command printed as JSON, with its wall time and peak memory."""

    output: dict
    seconds: float
    gigabytes: float


def measured(command: list[str]) -> tuple[str, float, float]:
    """Run a command, and return what it printed, its seconds and its peak memory in GB."""
    WORK.mkdir(exist_ok=True)
    start = time.monotonic()
    with (WORK / "stderr.txt").open("w") as log:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{(WORK / 'stderr.txt').read_text()}")
    return printed, time.monotonic() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def splits_of(family) -> tuple[str, ...]:
    """List the splits that a family can generate."""
    return ("train", "test", "ood") if family.has_ood else ("train", "test")


def multiop(*arguments: object) -> Result:
    """Run the `multiop` command with `--json`, in a process of its own."""
    printed, seconds, gigabytes = measured([sys.executable, "-m", "multiop", *map(str, arguments), "--json"])
    return Result(json.loads(printed), seconds, gigabytes)


def as_plain_npz(path):
    """Save the same arrays with no description, and return the file with the flags that a user would then pass."""
    with xr.open_dataset(path) as dataset:
        if not path.with_suffix(".npz").exists():
            np.savez(path.with_suffix(".npz"), **{name: v.values for name, v in dataset.variables.items()})
        param = ["alpha:sample,xa", "--along", "xa=x"] if "xa" in dataset.dims else ["alpha"]
        space = dataset.u0.dims[1:]
    flags = ["--input", f"u0:sample,{','.join(space)}", "--param", *param]
    flags += ["--output", f"solution:sample,t,{','.join(space)}", *(f"--periodic={dim}" for dim in space)]
    return [path.with_suffix(".npz"), *flags]
