"""Where a training step's time goes, and its share of this machine's rate of matrix multiplication.

python benchmarks/step_share.py
"""

import contextlib
import math
import time

import torch
from torch.utils.flop_counter import FlopCounterMode

import multiop
from multiop.training.loop import Run

STEPS, SIDE = 90, 1024


def product_operations(_sum_shape, left_shape, right_shape, **_):
    return 2 * math.prod(left_shape) * right_shape[-1]


# PyTorch's counter leaves these out.
IN_PLACE_PRODUCTS = dict.fromkeys([torch.ops.aten.addmm_, torch.ops.aten.baddbmm_], product_operations)


def seconds(work, repeats):
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - started) / repeats


def measure(run, *_):
    """Stands in for the training loop, and leaves it at once."""
    optimising, step = [], run._optimiser.step
    run._optimiser.step = lambda rate: optimising.append(seconds(lambda: step(rate), 1))
    seconds(lambda: run._step(0.0), 30)
    with FlopCounterMode(display=False, custom_mapping=IN_PLACE_PRODUCTS) as counter:
        run._step(0.0)
    for threads in (1, 2):
        torch.set_num_threads(threads)
        matrix = torch.randn(SIDE, SIDE)
        rate = 2 * SIDE**3 / min(seconds(lambda matrix=matrix: matrix @ matrix, 3) for _ in range(5))
        whole = seconds(lambda: run._step(0.0), STEPS)
        shares = sum(optimising[-STEPS:]) / STEPS / whole, counter.get_total_flops() / whole / rate
        print(f"| {model} | {threads} | {1e3 * whole:.0f} | {shares[0]:.0%} | {rate / 1e9:.0f} | {shares[1]:.0%} |")
    raise SystemExit


Run.advance = measure
print("| model | threads | ms a step | the optimiser's share | matrix rate, GFLOP/s | the step's share of it |")
for family, model, samples in (
    ("klein-gordon", "local-mno", 2048),
    ("wave", "spectral-mno", 2048),
    ("navier-stokes", "stepping-mno", 64),
):
    with contextlib.suppress(SystemExit):
        multiop.fit(multiop.generate(family, samples=samples, progress=False), model=model, steps=1, progress=False)
