"""multiop, neuraloperator's FNO and DeepXDE's MIONet on the same data, threads and wall time.

pip install --constraint constraints.txt --editable '.[peers]'
python benchmarks/peers.py [FAMILY...] [--short SECONDS] [--long SECONDS]
python benchmarks/peers.py [FAMILY...] [--short SECONDS] --quick CONTENDER...

All six families take over six hours, with nothing else running. With --quick there is no search, and each of the named
contenders that takes a family runs once, for the short time.

Each run is kept in work/peers.json as it ends, and is not repeated: delete that file after changing the code.
"""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from coarse_solvers import frontier
from commands import WORK, measured, multiop, splits_of

from multiop import read
from multiop.equations import FAMILIES

# The best known settings. The search halves and doubles the rate, and then the width.
ON_A_LINE = {
    "fno": {"modes": 32, "width": 48, "rate": 1e-2, "batch": 16},
    "mionet": {"width": 128, "rate": 5e-3, "batch": 256},
}
ON_A_SQUARE = {
    "fno": {"modes": 16, "width": 24, "rate": 1e-2, "batch": 4},
    "fno-stepping": {"modes": 16, "width": 16, "rate": 1e-2, "batch": 4},
}
SEEDS = 0, 1, 2
SEARCH_SHARE = 1 / 5
# A peer that ends the search this far behind the other gets one run and no more. FNO's two forms never count as that.
FAR_BEHIND = 1.5
# A wider network gains with time, so a long search starts from the widest that was within this factor of the best.
WIDER_WITHIN = 1.5
HEADER = (
    "| family | contender | seconds | seeds | test | OOD | GB | ms a prediction | ms a solve as accurate | settings |"
)

os.environ |= {"WANDB_MODE": "disabled", "DDE_BACKEND": "pytorch"}
RESULTS = WORK / "peers.json"
results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def once(key, work):
    """Return the stored result for `key`, and do the work only if there is none."""
    if key not in results:
        results[key] = work()
        RESULTS.write_text(json.dumps(results, indent=1))
    return results[key]


def in_own_process(**job):
    """Run one job of peer_run.py, so that its peak memory is measured apart from the others'."""
    key = json.dumps(job)

    def work():
        printed, _, gigabytes = measured([sys.executable, str(Path(__file__).with_name("peer_run.py")), key])
        return json.loads(printed.splitlines()[-1]) | {"gigabytes": gigabytes}

    return once(key, work)


def run(family, contender, seconds, settings, seed=0):
    """Train and score one contender."""
    job = {"family": family, "contender": contender, "seconds": seconds, "settings": settings}
    return in_own_process(task="score", seed=seed, **job) | job


def report(runs, ladder=None, name=None):
    """Print one row of medians over the runs, beside the cheapest solver in `ladder` that is as accurate."""
    first, keys = runs[0], ("test", "ood", "milliseconds", "gigabytes")
    median = {key: statistics.median(found[key] for found in runs) for key in keys if key in first}
    solver = min((step for step in ladder or () if step[0] <= median["test"]), key=lambda step: step[1], default=None)
    cells = [first["family"], name or first["contender"], f"{first['seconds']:g}", str(len(runs))]
    cells += [f"{median['test']:.3%}", f"{median['ood']:.2%}" if "ood" in median else "", f"{median['gigabytes']:.1f}"]
    cells += [f"{median['milliseconds']:.3g}", f"{solver[1]:.3g}, {solver[2]}" if solver else "none" if ladder else ""]
    print(f"| {' | '.join(cells)} | {first.get('model', first['settings'])} |", flush=True)


def known_settings(family):
    """Return the settings that each peer of a family starts from."""
    return ON_A_LINE if len(FAMILIES[family].periods) == 1 else ON_A_SQUARE


def search_long(family, peer, seconds, start):
    """Give a peer four long runs, and return the one with the least validation error.

    A long run may want a lower rate and a wider network than a short one shows, so every trial has the whole time. The
    rate is halved, and then halved again if that gained or else doubled. The last trial doubles the best one's width.
    """

    def best_of(trials):
        return min(trials, key=lambda trial: trial["validation"])

    def at_rate(factor):
        return run(family, peer, seconds, start | {"rate": factor * start["rate"]})

    at_start, slower = at_rate(1), at_rate(1 / 2)
    best = best_of([at_start, slower, at_rate(1 / 4 if slower["validation"] < at_start["validation"] else 2)])
    return best_of([best, run(family, peer, seconds, best["settings"] | {"width": 2 * start["width"]})])


def compare_quickly(family, seconds, contenders):
    """Run each contender that takes the family once, with its known settings."""
    for contender, settings in ({"multiop": {}} | known_settings(family)).items():
        if contender in contenders:
            report([run(family, contender, seconds, settings)])


def compare(family, short, long):
    """Run multiop on a family, then search each peer's settings and run it with the best."""
    is_line = len(FAMILIES[family].periods) == 1
    if long is None:
        long = 600 if is_line else 300
    seeds, known = SEEDS if is_line else SEEDS[:1], known_settings(family)
    ladder = once(f"{family} solvers", lambda: frontier(family, read(WORK / f"{family}-test.nc").dataset))

    report([run(family, "multiop", SEARCH_SHARE * short, {})], ladder)
    report([run(family, "multiop", short, {}, seed) for seed in seeds], ladder)
    if is_line:
        report([run(family, "multiop", short, {"prefer": "speed"})], ladder, "multiop --prefer speed")
    if long:
        report([run(family, "multiop", long, {})], ladder)

    # In two dimensions a step is expensive, and FNO starts on a plateau that a short search would not get past.
    seconds = SEARCH_SHARE * short * (1 if is_line else 3)
    searches = {
        peer: in_own_process(task="search", family=family, contender=peer, seconds=seconds, settings=settings)
        for peer, settings in known.items()
    }
    lead = min(search["best"]["validation"] for search in searches.values())
    for peer, search in searches.items():
        report([search["best"] | {"gigabytes": search["gigabytes"]}], ladder)
        found = run(family, peer, short, search["best"]["settings"])
        if is_line and search["best"]["validation"] > FAR_BEHIND * lead:
            report([found], ladder)
            continue
        # So short a search favours small networks, so the known settings get the whole time too.
        rivals = found, run(family, peer, short, known[peer])
        best = min(rivals, key=lambda rival: rival["validation"])
        report([run(family, peer, short, best["settings"], seed) for seed in seeds], ladder)
        if long and peer != "mionet":
            near = [rival["settings"] for rival in rivals if rival["validation"] <= WIDER_WITHIN * best["validation"]]
            widest = max(near, key=lambda settings: settings["width"])
            report([search_long(family, peer, long, widest)], ladder)


def main():
    """Compare on the families that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--short", type=float, default=60)
    parser.add_argument("--long", type=float, help="by default 600, or 300 in two dimensions; 0 skips it")
    parser.add_argument("--quick", nargs="+", choices=["multiop", *(ON_A_LINE | ON_A_SQUARE)])
    arguments = parser.parse_args()

    print(HEADER)
    for family in arguments.families:
        for split in ("train", "test") if arguments.quick else splits_of(FAMILIES[family]):
            if not (path := WORK / f"{family}-{split}.nc").exists():
                multiop("generate", family, "--split", split, "-o", path)
        if arguments.quick:
            compare_quickly(family, arguments.short, arguments.quick)
        else:
            compare(family, arguments.short, arguments.long)


if __name__ == "__main__":
    main()
