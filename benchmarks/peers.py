"""multiop, neuraloperator's FNO and DeepXDE's MIONet on the same data, threads and wall time.

pip install --constraint constraints.txt --editable '.[peers]'
python benchmarks/peers.py [FAMILY...] [--short SECONDS] [--long SECONDS]

All six families take about four hours, with nothing else running. Each run is kept in work/peers.json as it ends, and
is not repeated: delete that file after changing the code.
"""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from coarse_solvers import frontier
from commands import WORK, measured, multiop

from multiop import read
from multiop.equations import FAMILIES

# The first of each is the best known setting. The search halves and doubles its rate and its width.
ON_A_LINE = {
    "fno": {"modes": 32, "width": 48, "rate": 1e-2, "batch": 16},
    "mionet": {"width": 128, "rate": 5e-3, "batch": 256},
}
ON_A_SQUARE = {
    "fno": {"modes": 16, "width": 24, "rate": 1e-2, "batch": 4},
    "fno-stepping": {"modes": 16, "width": 16, "rate": 1e-2, "batch": 4},
}
SEEDS = 0, 1, 2
SEARCH_SHARE = 1 / 3
# A wider network gains with time, so a long run takes the widest that the search left within this of the best.
WIDER_WITHIN = 1.5

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("families", nargs="*", default=list(FAMILIES))
parser.add_argument("--short", type=float, default=60)
parser.add_argument("--long", type=float, help="by default 600, or 300 in two dimensions; 0 skips it")
arguments = parser.parse_args()
os.environ |= {"WANDB_MODE": "disabled", "DDE_BACKEND": "pytorch"}
RESULTS = WORK / "peers.json"
results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def once(key, work):
    if key not in results:
        results[key] = work()
        RESULTS.write_text(json.dumps(results, indent=1))
    return results[key]


def run(family, contender, seconds, settings, seed=0, scored=True):
    job = {"family": family, "contender": contender, "seconds": seconds, "seed": seed, "settings": settings}
    key = json.dumps(job | {"scored": scored})

    def work():
        printed, _, gigabytes = measured([sys.executable, str(Path(__file__).with_name("peer_run.py")), key])
        return json.loads(printed.splitlines()[-1]) | {"gigabytes": gigabytes}

    return once(key, work)


def searched(family, peer, known):
    """The settings for the short and the long run, by validation error."""

    def error(settings):
        return run(family, peer, SEARCH_SHARE * arguments.short, settings, scored=False)["validation"]

    rate = min((known | {"rate": known["rate"] * factor} for factor in (1, 0.5, 2)), key=error)
    widths = [rate | {"width": int(known["width"] * factor)} for factor in (2, 1, 0.5)]
    best = min(widths, key=error)
    return best, next(settings for settings in widths if error(settings) <= WIDER_WITHIN * error(best))


def row(family, name, seconds, settings, runs, ladder):
    median = {
        key: statistics.median(found[key] for found in runs)
        for key in ("test", "ood", "milliseconds", "gigabytes")
        if key in runs[0]
    }
    solver = min((step for step in ladder if step[0] <= median["test"]), key=lambda step: step[1], default=None)
    cells = [family, name, f"{seconds:g}", f"{median['test']:.3%}", f"{median['ood']:.2%}" if "ood" in median else ""]
    cells += [
        f"{median['gigabytes']:.1f}",
        f"{median['milliseconds']:.3g}",
        f"{solver[1]:.3g}, {solver[2]}" if solver else "none",
    ]
    print(f"| {' | '.join(cells)} | {runs[0].get('model', settings)} |", flush=True)


print("| family | contender | seconds | test | OOD | peak GB | ms a prediction | ms a solve as accurate | settings |")
for family in arguments.families:
    for split in ("train", "test", "ood")[: 2 + FAMILIES[family].has_ood]:
        if not (path := WORK / f"{family}-{split}.nc").exists():
            multiop("generate", family, "--split", split, "-o", path)
    is_line = len(FAMILIES[family].periods) == 1
    ladder = once(f"{family} solvers", lambda family=family: frontier(family, read(WORK / f"{family}-test.nc").dataset))
    chosen = {"multiop": ({}, {})}
    chosen |= {peer: searched(family, peer, known) for peer, known in (ON_A_LINE if is_line else ON_A_SQUARE).items()}
    for name, (settings, _) in chosen.items():
        runs = [run(family, name, arguments.short, settings, seed) for seed in SEEDS[: 3 if is_line else 1]]
        row(family, name, arguments.short, settings, runs, ladder)
    if is_line:
        runs = [run(family, "multiop", arguments.short, {"prefer": "speed"})]
        row(family, "multiop --prefer speed", arguments.short, {}, runs, ladder)
    if long := (600 if is_line else 300) if arguments.long is None else arguments.long:
        for name, (_, settings) in chosen.items():
            if name != "mionet":
                row(family, name, long, settings, [run(family, name, long, settings)], ladder)
