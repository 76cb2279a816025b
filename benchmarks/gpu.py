"""Generating, training and predicting on a GPU, beside the same machine's CPU on two threads.

python benchmarks/gpu.py [SECONDS]
"""

import sys
import time

import torch

import multiop

SECONDS = float(sys.argv[1]) if sys.argv[1:] else 20
torch.set_num_threads(2)


def timed(work, *arguments, **keywords):
    started = time.monotonic()
    return work(*arguments, **keywords), time.monotonic() - started


print(torch.cuda.get_device_name())
print("| family | device | ms a solve | steps | batch | test error | ms a prediction |")
for family, model, few in (("klein-gordon", "local-mno", 2048), ("navier-stokes", "stepping-mno", 64)):
    test = multiop.generate(family, split="test", device="cuda", progress=False)
    data, seconds = timed(multiop.generate, family, device="cuda", progress=False)
    solves = {"cuda": seconds / len(data), "cpu": timed(multiop.generate, family, samples=few, progress=False)[1] / few}
    for device, solve in solves.items():
        multiop.fit(data[:64], model=model, steps=5, device=device, progress=False)
        surrogate = multiop.fit(data, model=model, time=SECONDS, device=device, progress=False)
        training, error = surrogate.describe()["training"], surrogate.evaluate(test, device=device)["relative_l2"]
        cost = timed(surrogate.predict, test, device=device)[1] / len(test)
        cells = f"{1e3 * solve:.2g} | {training['steps']:,} | {training['settings']['batch_size']:,} | {error:.2%}"
        print(f"| {family} | {device} | {cells} | {1e3 * cost:.2g} |", flush=True)
