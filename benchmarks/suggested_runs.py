"""Runs that `suggest` chooses batch by batch, against one space-filling design of as many runs, or of twice as many.

python benchmarks/suggested_runs.py [PROBLEM...] [--seeds N] [--runs N] [--model NAME] [--steps N]

The suggested runs start from a Latin hypercube of one batch. The error is that on the variation, over random designs.
"""

import argparse
import statistics
import warnings

import numpy as np

import multiop

X = np.linspace(0, 1, 64)
BATCH, TEST_DESIGNS = 10, 500


def pulse(speed, diffusivity, decay):
    """A pulse that drifts, spreads and decays. It is smooth in all parameters, so no region deserves more runs."""
    variance = 0.01 + 2 * diffusivity
    return np.exp(-decay - (X - 0.2 - speed) ** 2 / (2 * variance)) * np.sqrt(0.01 / variance)


def shock(left, right, viscosity, start):
    """Burgers' travelling front at t = 1. It is sharp for all designs, and some parameters matter more than others."""
    jump, place = left - right, start + (left + right) / 2
    return right + jump / 2 * (1 - np.tanh(jump * (X - place) / (4 * viscosity)))


def column(load, length, imperfection):
    """A slightly bent column, which buckles in one corner of the ranges and hardly moves elsewhere.

    Its amplitude a solves a³/8 + (1 − λ) a = ε, where λ is the load over Euler's.
    """
    ratio, amplitude = load * length**2, np.full_like(load, 4.0)
    for _ in range(60):
        amplitude -= (amplitude**3 / 8 + (1 - ratio) * amplitude - imperfection) / (3 * amplitude**2 / 8 + 1 - ratio)
    return amplitude * length / np.pi * np.sin(np.pi * X)


PROBLEMS = {
    "pulse": (pulse, {"speed": (0.1, 0.6), "diffusivity": (0.001, 0.02), "decay": (0, 1)}),
    "shock": (shock, {"left": (0.5, 0.9), "right": (0, 0.2), "viscosity": (0.005, 0.02), "start": (0.1, 0.3)}),
    "column": (column, {"load": (0.1, 1), "length": (0.7, 1.2), "imperfection": (0.002, 0.01)}),
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--runs", type=int, default=40, help=f"a multiple of {BATCH}")
parser.add_argument("--model", default="kernel")
parser.add_argument("--steps", type=int, default=1000, help="the budget of a network")
arguments = parser.parse_args()


def solved(solver, designs):
    """Return the designs with their solutions."""
    solutions = solver(**{name: values[:, None] for name, values in designs.items()})
    return multiop.OperatorData(designs | {"x": X, "y": solutions}, params=list(designs), outputs="y:sample,x")


def trained(solver, designs):
    """Train on all the designs. A column that buckles is an extreme run, but no failed one."""
    options = {"model": arguments.model, "steps": arguments.steps, "keep_failed": True, "progress": False}
    return multiop.fit(solved(solver, designs), **options)


def errors_of(solver, ranges, seed):
    """Return the test errors of the suggested runs, of one design as large, and of one twice as large."""
    designs = multiop.suggest(count=BATCH, vary=ranges, seed=seed)
    for _ in range(arguments.runs // BATCH - 1):
        more = multiop.suggest(trained(solver, designs), count=BATCH, vary=ranges, seed=seed)
        designs = {name: np.concatenate([values, more[name]]) for name, values in designs.items()}
    even = [multiop.suggest(count=factor * arguments.runs, vary=ranges, seed=seed) for factor in (1, 2)]
    test = solved(solver, multiop.suggest(count=TEST_DESIGNS, vary=ranges, method="random", seed=1000))
    return [trained(solver, one).evaluate(test, keep_failed=True)["variation_error"] for one in (designs, *even)]


warnings.simplefilter("ignore", multiop.MultiopWarning)
runs = arguments.runs
print(f"| problem | {runs} suggested | {runs} at once | {2 * runs} at once | better than {runs} | than {2 * runs} |")
print("|---|---|---|---|---|---|")
for name in arguments.problems:
    suggested, *others = zip(*(errors_of(*PROBLEMS[name], seed) for seed in range(arguments.seeds)), strict=True)
    cells = [f"{100 * statistics.median(errors):.3g}% ({100 * max(errors):.3g}%)" for errors in (suggested, *others)]
    cells += [f"{int(np.less(suggested, errors).sum())} of {arguments.seeds}" for errors in others]
    print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
