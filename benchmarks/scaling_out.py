"""One process against two under torchrun, each with one thread, on the same machine and in the same time.

python benchmarks/scaling_out.py [--time SECONDS] [--family FAMILY] [--model MODEL] [--device DEVICE]
"""

import argparse
import json
import sys

from commands import WORK, measured, multiop

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--time", default="20")
parser.add_argument("--family", default="klein-gordon")
parser.add_argument("--model", default="local-mno")
parser.add_argument("--device", default="cpu")
arguments = parser.parse_args()

files = {split: WORK / f"{arguments.family}-{split}.nc" for split in ("train", "test")}
for split, path in files.items():
    if not path.exists():
        multiop("generate", arguments.family, "--split", split, "-o", path)
model = WORK / "scaling-out.safetensors"
train = ["train", str(files["train"]), "--model", arguments.model, "--time", arguments.time, "--threads", "1"]
train += ["--device", arguments.device, "-o", str(model), "--json"]

print("| processes | steps | samples drawn | test error |")
for processes in (1, 2):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={processes}",
        "--master-addr=127.0.0.1",
    ]
    training = json.loads(measured([*torchrun, "-m", "multiop", "--", *train])[0])["training"]
    drawn = processes * training["steps"] * training["settings"]["batch_size"]
    error = multiop("evaluate", model, files["test"]).output["relative_l2"]
    print(f"| {processes} | {training['steps']:,} | {drawn:,} | {error:.2%} |", flush=True)
