"""The built-in families with default settings: generate, train and score on the test and OOD splits.

python benchmarks/families.py [FAMILY...] [--plain] [--time SECONDS] [--seed S]
"""

import argparse

from commands import WORK, as_plain_npz, multiop, splits_of

from multiop.equations import FAMILIES

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("families", nargs="*", default=list(FAMILIES))
parser.add_argument("--plain", action="store_true", help="train from a plain .npz, by flags")
parser.add_argument("--time", default=60)
parser.add_argument("--seed", default=0)
arguments = parser.parse_args()

print("| family | model | validation | test | OOD | fit, s | fit, GB | generate, s | generate, GB |")
print("|---|---|---|---|---|---|---|---|---|")
for family in arguments.families:
    files = {s: WORK / f"{family}-{s}.nc" for s in splits_of(FAMILIES[family])}
    made = {s: multiop("generate", family, "--split", s, "-o", f) for s, f in files.items() if not f.exists()}
    data = as_plain_npz(files["train"]) if arguments.plain else [files["train"]]
    model = WORK / (f"{family}-plain.safetensors" if arguments.plain else f"{family}.safetensors")
    trained = multiop("train", *data, "-o", model, "--time", arguments.time, "--seed", arguments.seed)
    errors = [multiop("evaluate", model, file).output["relative_l2"] for file in list(files.values())[1:]]
    training = trained.output["training"]
    cells = [family, trained.output["model"], *(f"{e:.3%}" for e in [training["validation_error"], *errors])]
    cells += [""] * (3 - len(files)) + [f"{training['seconds']:.1f}", f"{trained.gigabytes:.2f}"]
    cells += [f"{made['train'].seconds:.0f}", f"{made['train'].gigabytes:.2f}"] if "train" in made else ["", ""]
    print(f"| {' | '.join(cells)} |", flush=True)
