"""Drawing and solving a data set, a chunk at a time."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import xarray as xr

from multiop import terminal
from multiop.data.files.read import read
from multiop.data.formats import check_output
from multiop.data.formats.chunked import joined_parts, write_parts
from multiop.data.operator_data import OperatorData, layout_of
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import Roles
from multiop.devices import checked_device
from multiop.equations import FAMILIES, OwnEquation, family_for
from multiop.equations.family import Arrays, Family
from multiop.errors import MultiopError, listing, unknown

SPLITS = ("train", "test", "ood")
GPU_CHUNKS = 8


def generate(
    family: str | os.PathLike[str] | OwnEquation,
    *,
    split: str = "train",
    samples: int | None = None,
    per_operator: int | None = None,
    unscaled: bool = False,
    seed: int = 0,
    device: str = "cpu",
    save: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> OperatorData:
    """Solve a family of equations for random parameters and initial conditions.

    `family` is a built-in one's name, the path of an equation in TOML, or an `OwnEquation`. Each has its own
    default for `samples`, and for `per_operator`, the number that share an α. `unscaled` leaves the initial
    conditions outside [0, 1]. Splits never share a random stream, whatever their seeds.

    With `save`, the samples go to that file and the result reads them from it on demand. A `.nc` file is
    written as they are solved, so it may be larger than memory.
    """
    chosen, where = family_for(family), checked_device(device)
    title = "the equation" if isinstance(family, Family) else f"'{family}'"
    _check_offers(chosen, title, split, unscaled)
    if samples is None:
        samples = chosen.training_samples if split == "train" else chosen.test_samples
    if per_operator is None:
        per_operator = 1 if split == "train" else chosen.test_per_operator
    for name, value, least in (("samples", samples, 1), ("per-operator", per_operator, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise MultiopError(f"--{name} must be a whole number of at least {least}, but is {value}.")
    if save is not None:
        check_output(Path(save))

    for_alpha, for_u0 = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(SPLITS.index(split),))).spawn(2)
    size = chosen.samples_per_chunk * (1 if where.type == "cpu" else GPU_CHUNKS)

    def chunks(report: terminal.Report) -> Iterator[xr.Dataset]:
        for params in _params(chosen, for_alpha, samples, per_operator, size, ood=split == "ood"):
            with torch.no_grad():
                chunk = chosen.solved(params, for_u0, scaled=not unscaled, device=where)
            yield chunk
            done = int(params[SAMPLE][-1]) + 1
            report(done / samples, f"{done:,} of {samples:,} samples")

    def roles_of(first: xr.Dataset) -> Roles:
        return Roles.of(layout_of(OperatorData(first, **chosen.roles)).description)

    with terminal.progress(f"Solving {title}", shown=progress) as report:
        if save is None or Path(save).suffix.lower() != ".nc":
            data = OperatorData(joined_parts(chunks(report), samples), **chosen.roles)
            if save is not None:
                data.save(save)
            return data
        write_parts(chunks(report), samples, Path(save), roles_of)
    return read(save, stream=True)


def _params(
    family: Family, random: np.random.Generator, samples: int, per_operator: int, size: int, *, ood: bool
) -> Iterator[Arrays]:
    """For each chunk, with the samples' numbers under `sample`. An operator may span chunks."""
    operators: Arrays = {}
    drawn = 0
    for start in range(0, samples, size):
        numbers = np.arange(start, min(start + size, samples))
        if count := int(numbers[-1]) // per_operator + 1 - drawn:
            new = family.draw_params(random, count, ood=ood)
            operators = {name: np.concatenate([operators.get(name, v)[-1:], v]) for name, v in new.items()}
            drawn += count
        yield {name: values[numbers // per_operator - drawn] for name, values in operators.items()} | {SAMPLE: numbers}


def _check_offers(family: Family, title: str, split: str, unscaled: bool) -> None:
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    if split == "ood" and not family.has_ood:
        others = listing(name for name, other in FAMILIES.items() if other.has_ood)
        fix = "give a parameter an `ood` range" if isinstance(family, OwnEquation) else f"one of {others}"
        raise MultiopError(f"There is no ood split of {title}. Use --split test, or {fix}.")
    if unscaled and family.unscaled_obstacle:
        others = listing(name for name, other in FAMILIES.items() if not other.unscaled_obstacle)
        raise MultiopError(
            f"--unscaled does not apply to the initial conditions of {title}. {family.unscaled_obstacle} "
            f"Leave it out, or use one of {others}."
        )
