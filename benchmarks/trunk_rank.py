"""The least error that any model with N trunk functions can have, whatever its coefficients.

python benchmarks/trunk_rank.py [FAMILY...]

The functions are fitted to the test samples themselves, by reweighted SVD, so no trained trunk does better
unless this search has missed a better minimum. One more function stands for a model's constant.
"""

import sys

import torch

import multiop

for family in sys.argv[1:] or ["klein-gordon"]:
    y = torch.from_numpy(multiop.generate(family, split="test", progress=False).dataset.solution.values).flatten(1)
    y = y / y.norm(dim=1, keepdim=True)
    y = y @ torch.svd_lowrank(y, 600)[2]
    for rank in (21, 76, 201):
        errors = torch.ones(len(y))
        for _ in range(15):
            basis = torch.linalg.eigh((y.T / errors.clamp_min(1e-5)) @ y)[1][:, -rank:]
            errors = (y - y @ basis @ basis.T).norm(dim=1)
        print(f"{family}: {rank - 1} functions and a constant, {errors.mean():.2%}")
