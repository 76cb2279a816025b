"""multiop with its defaults and neuraloperator's FNO on a 32³ grid, with the same data, threads and wall time.

pip install --constraint constraints.txt --editable '.[peers]'
python benchmarks/three_dimensions.py [--time SECONDS] [--search SECONDS]

allen_cahn.py makes the data. FNO gives all times at once, or learns one step. Each form gets the search of peers.py,
and the one with the least validation error then gets the whole time. This takes about five minutes. As in peers.py,
the runs are kept in work/peers.json and are not repeated.
"""

import argparse

import allen_cahn
from commands import WORK
from peers import HEADER, in_own_process, report, run

FAMILY = "allen-cahn"
SAMPLES = {"train": 400, "test": 48}
# The search starts here. One sample has eight times the points of a 64² grid, so it fills a batch.
IN_A_CUBE = {"modes": 16, "width": 12, "rate": 1e-2, "batch": 1}
FORMS = "fno", "fno-stepping"

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--time", type=float, default=60)
parser.add_argument("--search", type=float, default=10, help="the seconds for each of the search's ten trials")
arguments = parser.parse_args()

WORK.mkdir(exist_ok=True)
for seed, (split, count) in enumerate(SAMPLES.items()):
    if not (path := WORK / f"{FAMILY}-{split}.nc").exists():
        allen_cahn.generate(count, seed).save(path)

print(HEADER)
ours = run(FAMILY, "multiop", arguments.time, {})
report([ours])

finalists = []
for form in FORMS:
    search = in_own_process(task="search", family=FAMILY, contender=form, seconds=arguments.search, settings=IN_A_CUBE)
    finalists.append(search["best"] | {"gigabytes": search["gigabytes"]})
    report(finalists[-1:])
best = min(finalists, key=lambda finalist: finalist["validation"])
theirs = run(FAMILY, best["contender"], arguments.time, best["settings"])
report([theirs])

baselines = ", ".join(f"{name} {error:.1%}" for name, error in ours["baselines"].items() if error is not None)
print(f"\nFNO's test error is {theirs['test'] / ours['test']:.2g} times multiop's.")
print(f"multiop took {ours['seconds taken']:.0f} s. The validation errors of its baselines are: {baselines}.")
