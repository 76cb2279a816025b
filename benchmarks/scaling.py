"""How the error of `mno` scales with its size and with the number of training operators.

python benchmarks/scaling.py [--steps N] [-o docs/scaling.png]
"""

import argparse
import json

import numpy as np
from commands import WORK
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import multiop

FAMILY, PER_OPERATOR = "klein-gordon", 50
WIDTHS = (12, 18, 27, 40, 60, 90, 135)
OPERATORS = (2, 4, 8, 16, 32, 64, 128, 512)
# Branch and trunk widths that come to about 58,000 parameters, as the width 60 does.
DIVISIONS = ((8, 89), (20, 83), (42, 73), (60, 60), (72, 42), (81, 20))

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1500)
parser.add_argument("-o", default=WORK / "scaling.png")
arguments = parser.parse_args()
WORK.mkdir(exist_ok=True)
record = WORK / f"scaling-{arguments.steps}.json"
runs = json.loads(record.read_text()) if record.exists() else {}
data = {}


def measured(width=60, trunk_width=None, operators=OPERATORS[-1]):
    """Return the size and errors of one `mno`, and train it only if the record lacks it."""
    options = {"width": width, "trunk_width": trunk_width or width, "depth": 2, "heads": 4, "terms": 32}
    options["parameter_width"] = 16
    key = json.dumps([options, operators])
    if key not in runs:
        if not data:
            data["train"] = multiop.generate(FAMILY, samples=PER_OPERATOR * OPERATORS[-1], per_operator=PER_OPERATOR)
            data["test"] = multiop.generate(FAMILY, split="test")
        # The default rate and batch would change with the number of samples.
        recipe = {"steps": arguments.steps, "learning_rate": 1e-2, "batch_size": 256}
        surrogate = multiop.fit(data["train"][: PER_OPERATOR * operators], model="mno", options=options, **recipe)
        facts, test = surrogate.describe(), surrogate.evaluate(data["test"])["relative_l2"]
        runs[key] = {"size": facts["parameters"], "validation": facts["training"]["validation_error"], "test": test}
        record.write_text(json.dumps(runs))
    print(key, runs[key], flush=True)
    return runs[key]


def power_law(axis, x, found, label, ticks):
    """Plot the test errors against `x`, with the two power laws that fit them best."""
    errors = 100 * np.array([run["test"] for run in found])
    logs = np.log([x, errors])

    def misfit(part):
        return np.polyfit(*logs[:, part], 1, full=True)[1].sum()

    # No one power fits, so there are two, which meet at the point that fits best.
    parts = min(
        ((slice(knee + 1), slice(knee, None)) for knee in range(2, len(x) - 2)), key=lambda p: sum(map(misfit, p))
    )
    axis.loglog(x, errors, "o")
    for part, colour in zip(parts, ("C1", "C2"), strict=True):
        line = np.polyfit(*logs[:, part], 1)
        axis.loglog(x[part], np.exp(np.polyval(line, logs[0, part])), color=colour, label=f"slope {line[0]:.2f}")
    axis.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axis.set_xticks([], minor=True)
    axis.set(xlabel=label, ylabel="test error, %")
    axis.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axis.yaxis.set_major_formatter("{x:g}")
    axis.yaxis.set_minor_formatter("")
    axis.legend(frameon=False)


figure = Figure(figsize=(11, 3.4), layout="constrained")
of_size, of_operators, of_division = figure.subplots(1, 3)
sized = [measured(width) for width in WIDTHS]
power_law(of_size, [run["size"] for run in sized], sized, "parameters", (20_000, 50_000, 100_000, 200_000))
power_law(
    of_operators,
    OPERATORS,
    [measured(operators=n) for n in OPERATORS],
    "training operators, of 50 samples each",
    OPERATORS,
)
divided = [measured(*widths) for widths in DIVISIONS]
labels = [f"{branch}:{trunk}" for branch, trunk in DIVISIONS]
for split, style in (("validation", "s--"), ("test", "o-")):
    of_division.plot(labels, [100 * run[split] for run in divided], style, label=split)
of_division.set(xlabel="branch width : trunk width, at one size", ylabel="error, %", ylim=0)
of_division.legend(frameon=False)
figure.savefig(arguments.o, dpi=110)
