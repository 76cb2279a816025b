"""Intervals, warnings, calibration and export, for the surrogates that families.py or peers.py trained.

python benchmarks/trust.py [FAMILY...]
"""

import sys
import time
import warnings

import numpy as np
import onnxruntime
from commands import WORK

import multiop
from multiop.equations import FAMILIES

CALIBRATED = 200
warnings.simplefilter("ignore", multiop.MultiopWarning)
families = sys.argv[1:] or list(FAMILIES)


def coverage_and_flags(surrogate, data):
    """Return the 90% intervals' coverage, how much larger errors are where they are widest, and the share flagged."""
    found = surrogate.predict(data, interval=0.9)
    is_inside = (found.solution_lower <= data.solution) & (data.solution <= found.solution_upper)
    widths, errors = (found.solution_upper - found.solution_lower).values, abs(found.solution - data.solution).values
    by_width = np.array_split(errors.ravel()[np.argsort(widths, axis=None)], 5)
    return float(is_inside.mean()), by_width[-1].mean() / by_width[0].mean(), float(found.unfamiliar.mean())


print(
    "| family | covered | error in the widest fifth over the narrowest | flagged | OOD covered | OOD flagged | ONNX |"
)
for family in families:
    surrogate, test = multiop.load(WORK / f"{family}.safetensors"), multiop.read(WORK / f"{family}-test.nc").dataset
    cells = "{:.1%} | {:.0f} | {:.2%}".format(*coverage_and_flags(surrogate, test))
    ood = " | "
    if FAMILIES[family].has_ood:
        ood = "{0:.0%} | {2:.0%}".format(
            *coverage_and_flags(surrogate, multiop.read(WORK / f"{family}-ood.nc").dataset)
        )
    some = {name: test[name].values[:: len(test.u0) // 50] for name in ("u0", "alpha")}
    surrogate.export(WORK / "model.onnx")
    (exported,) = onnxruntime.InferenceSession(WORK / "model.onnx").run(None, some)
    predicted = surrogate.predict(some).solution.values
    print(
        f"| {family} | {cells} | {ood} | {np.linalg.norm(exported - predicted) / np.linalg.norm(predicted):.0e} |",
        flush=True,
    )

print(
    "\n| family | observed | noise | error of α: mean | worst | by entry | all within 1% | within 2 std | poor | ms |"
)
for family in families:
    surrogate, random = multiop.load(WORK / f"{family}.safetensors"), np.random.default_rng(0)
    count = CALIBRATED if family == "klein-gordon" else CALIBRATED // 8
    true = multiop.generate(family, split="test", samples=count, per_operator=1, progress=False).dataset
    for kept, noise in ((1, 0), (0.01, 0), (1, 0.02), (0.01, 0.02))[: 4 if family == "klein-gordon" else 1]:
        observed = np.where(random.random(true.solution.shape) < kept, true.solution, np.nan)
        started = time.monotonic()
        found = multiop.calibrate(
            surrogate, {"u0": true.u0, "solution": observed + random.normal(0, noise, observed.shape)}
        )
        seconds, alpha = time.monotonic() - started, true.alpha.values
        errors = np.abs(found.alpha.values - alpha)
        whole = np.linalg.norm(errors, axis=1) / np.linalg.norm(alpha, axis=1)
        entries = " | "
        if alpha.shape[1] < 8:
            entries = ", ".join(f"{e:.3%}" for e in (errors / alpha).mean(axis=0))
            entries += f" | {(errors < 0.01 * alpha).all(axis=1).mean():.0%}"
        print(
            f"| {family} | {kept:.0%} | {noise} | {whole.mean():.2%} | {whole.max():.1%} | {entries} | "
            f"{(errors < 2 * found.alpha_std.values).mean():.0%} | {float(found.alpha_poorly_determined.mean()):.0%} | "
            f"{1e3 * seconds / count:.0f} |",
            flush=True,
        )
