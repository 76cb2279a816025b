"""PhysicsNeMo's Transolver and neuraloperator's GINO on the studies that have a mesh for each design.

python benchmarks/mesh_peers.py FOLDER [STUDY...] [--peers NAME...] [--time SECONDS...] [--threads N]

Each point has its position, the parameters, and its distance and normal for each group of the boundary. Finding those
is not timed. Every setting of a peer's search gets a third of the first time, and the best on validation runs is kept.
"""

import argparse
import itertools
import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from commands import WORK
from mesh_studies import STUDIES, read_study

from multiop.surrogate.meshes.design import as_learned
from multiop.training.meshes.pilot import encoding_for

VALIDATION_RUNS, WARM_UP_STEPS = 10, 30
# GINO's grid has so many points along the longest side, by the number of axes, and this many on the boundary feed it.
LATENT_POINTS, GINO_INPUT_POINTS = {2: 32, 3: 16}, 512


@dataclass
class Design:
    """One run. The positions are shares of the study's size, and the outputs are (point, component) each."""

    positions: torch.Tensor
    features: torch.Tensor
    wall_distances: torch.Tensor
    outputs: list[torch.Tensor]


def designs_of(folder, study):
    """Return the training and the test designs, with standardised features."""
    cache = WORK / f"{study}-for-peers.pt"
    if not cache.exists():
        splits = [read_study(folder, study, split) for split in ("train", "test")]
        encoding = encoding_for(splits[0])
        torch.save([[_arrays(encoding, data.run(n)) for n in range(len(data))] for data in splits], cache)
    train, test = ([Design(*arrays) for arrays in split] for split in torch.load(cache))
    spread, mean = torch.std_mean(torch.cat([design.features[::8] for design in train]), dim=0)
    for design in train + test:
        design.features = (design.features - mean) / spread.where(spread > 1e-4, torch.inf)
    return train, test


def _arrays(encoding, run):
    design, outputs = encoding.design(run), encoding.task.with_role("output")
    places = design.places(outputs[0])[0]
    positions = design.geometry.in_study_units(places)
    walls = np.min([boundary.distances(positions) for boundary in design.geometry.boundaries], axis=0)
    params = torch.tensor(design.params).float().expand(len(places), -1)
    features = torch.cat([design.geometry.features(places)[0], params], dim=1)
    values = [torch.tensor(as_learned(output, run)).float() for output in outputs]
    return torch.tensor(positions).float(), features, torch.tensor(walls).float(), values


class Transolver(torch.nn.Module):
    """It attends over the points that it is asked for."""

    SEARCH = tuple(
        {"rate": rate, "points": 512, "width": width, "layers": layers}
        for rate, (width, layers) in itertools.product((2e-3, 6e-3, 1.5e-2), ((48, 2), (64, 4)))
    )

    def __init__(self, designs, channels, width, layers):
        from physicsnemo.models.transolver import Transolver

        super().__init__()
        sizes = {"functional_dim": designs[0].features.shape[1], "embedding_dim": designs[0].positions.shape[1]}
        self.model = Transolver(
            **sizes,
            out_dim=channels,
            n_layers=layers,
            n_hidden=width,
            n_head=4,
            mlp_ratio=2,
            slice_num=16,
            use_te=False,
        )

    def forward(self, design, points):
        return self.model(design.features[None, points], design.positions[None, points])[0]


def _reduce_segments(values, splits, reduction, use_scatter):
    """Without torch-scatter, which lacks builds for new PyTorch, neuraloperator does this in a slow loop."""
    counts = splits.reshape(-1, splits.shape[-1])[0].diff()
    sums = values.new_zeros(*values.shape[:-2], len(counts), values.shape[-1])
    sums = sums.index_add(-2, torch.repeat_interleave(counts), values)
    return sums / counts.clamp_min(1)[:, None] if reduction == "mean" else sums


class Gino(torch.nn.Module):
    """It reads the points nearest the boundary, and has the features of the nearest point at each node of its grid."""

    SEARCH = tuple(
        {"rate": rate, "points": 256, "width": width, "modes": modes}
        for rate, (width, modes) in itertools.product((2e-3, 8e-3, 2e-2), ((16, 8), (32, 12)))
    )

    def __init__(self, designs, channels, width, modes):
        from neuralop.layers import integral_transform
        from neuralop.models import GINO

        super().__init__()
        integral_transform.segment_csr = _reduce_segments
        everywhere = torch.cat([design.positions for design in designs])
        lowest, highest = everywhere.amin(dim=0), everywhere.amax(dim=0)
        axes, features = len(lowest), designs[0].features.shape[1]
        spacing = float((highest - lowest).max()) / (LATENT_POINTS[axes] - 1)
        lines = [torch.arange(low, high + 0.99 * spacing, spacing) for low, high in zip(lowest, highest, strict=True)]
        self.grid = torch.stack(torch.meshgrid(*lines, indexing="ij"), dim=-1)
        self.model = GINO(
            features, channels, latent_feature_channels=features + 1, gno_coord_dim=axes,
            in_gno_radius=1.2 * spacing, out_gno_radius=1.5 * spacing, gno_weighting_function="half_cos",
            fno_in_channels=features, fno_n_modes=tuple(min(modes, len(line)) for line in lines),
            fno_hidden_channels=width, gno_embed_channels=8, in_gno_channel_mlp_hidden_layers=[32],
            out_gno_channel_mlp_hidden_layers=[64, 64], gno_use_open3d=False, gno_use_torch_scatter=False,
        )  # fmt: skip
        self._inputs = {}

    def prepare(self, design):
        """Find what the design gives the grid, which is not timed."""
        gaps, nearest = torch.cdist(self.grid.flatten(0, -2), design.positions).min(dim=1)
        on_grid = torch.cat([design.features[nearest], 10 * gaps[:, None]], dim=1).unflatten(0, self.grid.shape[:-1])
        noise = 1e-3 * torch.rand(len(design.positions))
        self._inputs[id(design)] = on_grid, (design.wall_distances + noise).argsort()[:GINO_INPUT_POINTS]

    def forward(self, design, points):
        on_grid, read = self._inputs[id(design)]
        places = design.positions[None, read], self.grid[None], design.positions[None, points]
        return self.model(*places, x=design.features[None, read], latent_features=on_grid[None])[0]


PEERS = {"transolver": Transolver, "gino": Gino}


def errors_after(seconds, peer, train, scored, rate, points, **sizes):
    """Train by AdamW on the relative L2 error, with a linear decay. Return each output's error, and the steps."""
    torch.manual_seed(0)
    values = [torch.cat([design.outputs[n][::8] for design in train]) for n in range(len(train[0].outputs))]
    model = peer(train, sum(of.shape[1] for of in values), **sizes)
    levels = [(of.mean(dim=0), of.var(dim=0).mean().sqrt()) for of in values]
    for design in (*train, *scored) if hasattr(model, "prepare") else ():
        model.prepare(design)

    def errors(design, chosen):
        parts = model(design, chosen).split([of.shape[1] for of in values], dim=1)
        triples = zip(parts, levels, (true[chosen] for true in design.outputs), strict=True)
        return torch.stack([(mean + scale * part - true).norm() / true.norm() for part, (mean, scale), true in triples])

    optimiser, steps, started = torch.optim.AdamW(model.parameters(), weight_decay=1e-4), 0, time.monotonic()
    while (spent := (time.monotonic() - started) / seconds) < 1:
        steps += 1
        optimiser.param_groups[0]["lr"] = rate * min(1, steps / WARM_UP_STEPS) * (1 - spent)
        design = train[torch.randint(len(train), ())]
        errors(design, torch.randperm(len(design.positions))[:points]).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    with torch.no_grad():
        return torch.stack([errors(design, slice(None)) for design in scored]).mean(dim=0).nan_to_num(1e9), steps


def best_settings(study, name, train, seconds):
    """Search once, and keep the result in work/."""
    path = WORK / f"{study}-{name}.json"
    if not path.exists():
        parts = train[:-VALIDATION_RUNS], train[-VALIDATION_RUNS:]
        found = [(errors_after(seconds, PEERS[name], *parts, **one)[0].log().mean(), one) for one in PEERS[name].SEARCH]
        print(f"{study}, {name}, validation: {[(f'{error.exp():.2%}', one) for error, one in found]}", flush=True)
        path.write_text(json.dumps(min(found, key=lambda pair: pair[0])[1]))
    return json.loads(path.read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--time", nargs="+", type=float, default=[60, 600])
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    WORK.mkdir(exist_ok=True)
    for study in arguments.studies:
        train, test = designs_of(arguments.folder, study)
        for name, seconds in itertools.product(arguments.peers, arguments.time):
            settings = best_settings(study, name, train, arguments.time[0] / 3)
            errors, steps = errors_after(seconds, PEERS[name], train, test, **settings)
            cells = ", ".join(f"{output} {error:.2%}" for output, error in zip(STUDIES[study][1], errors, strict=True))
            print(f"{study}, {name}, {seconds:g} s, {steps} steps: {cells} {settings}", flush=True)
