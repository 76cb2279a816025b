"""`deep-narrow` against `deeponet` at equal size, on the antiderivative of a random function at 16 sensors.

python benchmarks/deep_narrow.py [--steps N]
"""

import argparse

import numpy as np

import multiop
from multiop.theory import to_deep_narrow

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1000)
steps = parser.parse_args().steps


def antiderivatives(count, seed):
    """Draw random sums of four sines and cosines, each with its exact antiderivative."""
    x, k = np.linspace(0, 1, 16), np.pi * np.arange(1, 5)[:, None]
    a, b = np.random.default_rng(seed).normal(size=(2, count, 4)) / np.arange(1, 5)
    arrays = {"u": a @ np.sin(k * x) + b @ np.cos(k * x), "y": a @ ((1 - np.cos(k * x)) / k) + b @ (np.sin(k * x) / k)}
    return multiop.OperatorData(arrays | {"x": x}, inputs="u:sample,x", outputs="y")


def best(name, rates, **arguments):
    """Train at each rate, and print and return the surrogate with the least validation error."""
    runs = [multiop.fit(data, steps=steps, batch_size=32, learning_rate=r, progress=False, **arguments) for r in rates]
    surrogate = min(runs, key=lambda run: run.describe()["training"]["validation_error"])
    facts, error = surrogate.describe(), surrogate.evaluate(test)["relative_l2"]
    print(
        f"| {name} | {facts['parameters']:,} | {facts['training']['settings']['learning_rate']:g} | {error:.2%} |",
        flush=True,
    )
    return surrogate


data, test = antiderivatives(5000, 0), antiderivatives(1000, 1)
plain = {"activation": "relu", "residual": False, "whiten": False, "harmonics": 0, "skip": False, "terms": 16}
print("| Model | Parameters | Rate | Test error |\n|---|---|---|---|")
best("`deep-narrow`, depth 8, near the identity", (3e-3, 1e-2, 3e-2), model="deep-narrow")
best("`deeponet`, plain ReLU, width 26", (3e-3, 1e-2, 3e-2), model="deeponet", options=plain | {"width": 26})
net = best("`net`, M = 2, N = 6", (3e-3, 1e-2, 3e-2), model="net", options={"branch_terms": 2, "terms": 6})
start = to_deep_narrow(net)
print(f"| that net, compiled | {start.describe()['parameters']:,} | | {start.evaluate(test)['relative_l2']:.2%} |")
best("`deep-narrow`, from that net", (3e-5, 1e-4, 3e-4), init=start)
