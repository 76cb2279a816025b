"""How many solves --init saves on klein-gordon's wider range, starting from the surrogate that families.py trained.

python benchmarks/fine_tuning.py [--rates]
"""

import sys
import warnings

from commands import WORK

import multiop

STEPS = 1500
warnings.simplefilter("ignore", multiop.MultiopWarning)
first, test = multiop.load(WORK / "klein-gordon.safetensors"), multiop.read(WORK / "klein-gordon-ood.nc")
wider = multiop.generate("klein-gordon", split="ood", samples=6400, per_operator=1, seed=1, progress=False)
common = {"steps": STEPS, "threads": 1, "progress": False}

if "--rates" in sys.argv:
    for rate in (3e-4, 1e-3, 3e-3):
        tuned = [multiop.fit(wider[:count], init=first, learning_rate=rate, **common) for count in (100, 400)]
        print(rate, [f"{s.describe()['training']['validation_error']:.3%}" for s in tuned], flush=True)
    sys.exit()

print(f"With no new solves: {first.evaluate(test)['relative_l2']:.2%}\n| solves | --init | from scratch |")
for count in (25, 100, 400, 1600, 6400):
    pair = multiop.fit(wider[:count], init=first, **common), multiop.fit(wider[:count], model="local-mno", **common)
    print(f"| {count} | {' | '.join(format(s.evaluate(test)['relative_l2'], '.2%') for s in pair)} |", flush=True)
