"""Peak memory of generate, train and predict as the data grows, each under a cap on its memory. Linux only.

python benchmarks/streaming.py [--cap GB]
"""

import argparse
import resource

from commands import WORK, multiop

SAMPLES = 51_200

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cap", type=float, default=2.0, help="of each command's data segment, in GB")
cap = int(1e9 * parser.parse_args().cap)
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))

data, model, answers = (WORK / f"streamed{ending}" for ending in (".nc", ".safetensors", "-answers.nc"))
print("| samples | file, GB | generate, GB | train, GB | predict, GB | validation error | seconds |")
for times in (1, 3, 10):
    runs = [
        multiop("generate", "diffusion-reaction-advection", "--samples", times * SAMPLES, "-o", data),
        multiop("train", data, "--model", "pod-mno", "--steps", 2000, "--memory", 0.25, "-o", model),
        multiop("predict", model, data, "-o", answers),
    ]
    peaks = " | ".join(f"{run.gigabytes:.2f}" for run in runs)
    print(
        f"| {times * SAMPLES:,} | {data.stat().st_size / 1e9:.2f} | {peaks} | "
        f"{runs[1].output['training']['validation_error']:.2%} | {', '.join(f'{run.seconds:.0f}' for run in runs)} |",
        flush=True,
    )
    data.unlink()
    answers.unlink()
