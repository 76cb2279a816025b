"""How the error of `mno` scales with its size and with the number of training operators.

python benchmarks/scaling.py [--steps N] [-o docs/scaling.png]
"""

import argparse
import json

import numpy as np
from commands import WORK
from matplotlib.figure import Figure

import multiop

FAMILY, PER_OPERATOR = "klein-gordon", 50
WIDTHS = (12, 18, 27, 40, 60, 90)
OPERATORS = (8, 16, 32, 64, 128, 512)
# Branch and trunk widths that come to about 58,000 parameters, as the width 60 does.
DIVISIONS = ((20, 83), (42, 73), (60, 60), (72, 42), (81, 20))

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1500)
parser.add_argument("-o", default=WORK / "scaling.png")
arguments = parser.parse_args()
WORK.mkdir(exist_ok=True)
record = WORK / f"scaling-{arguments.steps}.json"
runs = json.loads(record.read_text()) if record.exists() else {}
data = {}


def measured(width=60, trunk_width=None, operators=OPERATORS[-1]):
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


def power_law(axis, x, found, label):
    errors = 100 * np.array([run["test"] for run in found])
    slope, intercept = np.polyfit(np.log(x), np.log(errors), 1)
    axis.loglog(x, errors, "o")
    axis.loglog(x, np.exp(intercept) * np.array(x, float) ** slope, color="0.5", label=f"slope {slope:.2f}")
    axis.set(xlabel=label, ylabel="test error, %")
    axis.yaxis.set_major_formatter("{x:g}")
    axis.yaxis.set_minor_formatter("{x:g}")
    axis.legend(frameon=False)


figure = Figure(figsize=(11, 3.4), layout="constrained")
of_size, of_operators, of_division = figure.subplots(1, 3)
sized = [measured(width) for width in WIDTHS]
power_law(of_size, [run["size"] for run in sized], sized, "parameters")
power_law(of_operators, OPERATORS, [measured(operators=n) for n in OPERATORS], "training operators, of 50 samples each")
divided = [measured(*widths) for widths in DIVISIONS]
labels = [f"{branch} : {trunk}" for branch, trunk in DIVISIONS]
for split, style in (("validation", "s--"), ("test", "o-")):
    of_division.plot(labels, [100 * run[split] for run in divided], style, label=split)
of_division.set(xlabel="branch width : trunk width, at one size", ylabel="error, %", ylim=0)
of_division.legend(frameon=False)
figure.savefig(arguments.o, dpi=110)
