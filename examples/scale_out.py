"""Generate, train and predict through files, with two processes that each hold 4 MB of samples at a time."""

import subprocess
import sys

import torch

import multiop

device = "cuda" if torch.cuda.is_available() else "cpu"
multiop.generate("diffusion-reaction-advection", samples=2048, save="train.nc", device=device)

torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
train = ["train", "train.nc", "--model", "pod-mno", "--steps", "300", "--memory", "0.004", "--device", device]
subprocess.run([*torchrun, "-m", "multiop", "--", *train, "-o", "model.safetensors"], check=True)

surrogate = multiop.load("model.safetensors")
print(surrogate.predict_to("predictions.nc", "train.nc", device=device)["outputs"])
training = surrogate.describe()["training"]
assert training["validation_error"] < training["baselines"]["ridge"]
