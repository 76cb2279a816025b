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
from multiop.data.formats.chunked import join_parts, write_parts
from multiop.data.operator_data import OperatorData, layout_of
from multiop.data.schema.description import SAMPLE
from multiop.data.schema.roles import Roles
from multiop.devices import checked_device
from multiop.equations import FAMILIES, OwnEquation, family_for
from multiop.equations.family import Arrays, Family
from multiop.errors import MultiopError, argument, listing, unknown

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

    Args:
        family: A name from `multiop.equations.FAMILY_NAMES`, the path of an equation in TOML, or an `OwnEquation`.
        split: `train`, `test`, or `ood` for wider ranges of the parameters. Splits never share a random stream,
            whatever their seeds.
        samples: The number of solves. Each family has a default for each split.
        per_operator: How many consecutive samples share one draw of the parameters α. The default is 1 for `train`, and
            depends on the family otherwise.
        unscaled: Whether to leave the initial conditions as they are drawn, instead of scaling them to [0, 1]. Only
            some built-in families allow it.
        seed: Selects the random stream. The same seed draws the same samples.
        device: Where to solve, such as `cpu` or `cuda`.
        save: A file to write the samples to. A `.nc` file is written as they are solved and read back on demand, so it
            may be larger than memory.
        progress: Whether to show a progress bar.

    Returns:
        The initial conditions, parameters and solutions, ready for `fit`.
    """
    equation = family_for(family)
    solver_device = checked_device(device)
    title = "the equation" if isinstance(family, Family) else f"'{family}'"
    _check_is_supported(equation, title, split, unscaled)
    if samples is None:
        samples = equation.training_samples if split == "train" else equation.test_samples
    if per_operator is None:
        per_operator = 1 if split == "train" else equation.test_per_operator
    for name, value, least in (("samples", samples, 1), ("per_operator", per_operator, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise MultiopError(f"{argument(name)} must be a whole number of at least {least}, but is {value}.")
    if save is not None:
        check_output(Path(save))

    stream = np.random.SeedSequence(seed, spawn_key=(SPLITS.index(split),))
    parameter_random, initial_random = np.random.default_rng(stream).spawn(2)
    size = equation.samples_per_chunk * (1 if solver_device.type == "cpu" else GPU_CHUNKS)

    def chunks(report: terminal.Report) -> Iterator[xr.Dataset]:
        for params in _parameter_chunks(equation, parameter_random, samples, per_operator, size, ood=split == "ood"):
            with torch.no_grad():
                chunk = equation.solved(params, initial_random, scaled=not unscaled, device=solver_device)
            yield chunk
            done = int(params[SAMPLE][-1]) + 1
            report(done / samples, f"{done:,} of {samples:,} samples")

    def roles_of(first: xr.Dataset) -> Roles:
        return Roles.of(layout_of(OperatorData(first, **equation.roles)).description)

    with terminal.progress(f"Solving {title}", shown=progress) as report:
        if save is None or Path(save).suffix.lower() != ".nc":
            data = OperatorData(join_parts(chunks(report), samples), **equation.roles)
            if save is not None:
                data.save(save)
            return data
        write_parts(chunks(report), samples, Path(save), roles_of)
    return read(save, stream=True)


def _parameter_chunks(
    family: Family, random: np.random.Generator, samples: int, per_operator: int, size: int, *, ood: bool
) -> Iterator[Arrays]:
    """Yield each chunk's parameters, with the samples' numbers under `sample`. An operator may span chunks."""
    operators: Arrays = {}
    drawn = 0
    for start in range(0, samples, size):
        numbers = np.arange(start, min(start + size, samples))
        operator_numbers = numbers // per_operator
        missing = int(operator_numbers[-1]) + 1 - drawn
        if missing:
            new = family.draw_params(random, missing, ood=ood)
            # The last operator of the chunk before is kept, because this chunk may begin with it.
            operators = {name: np.concatenate([operators.get(name, v)[-1:], v]) for name, v in new.items()}
            drawn += missing
        rows_from_end = operator_numbers - drawn
        yield {name: values[rows_from_end] for name, values in operators.items()} | {SAMPLE: numbers}


def _check_is_supported(family: Family, title: str, split: str, unscaled: bool) -> None:
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    if split == "ood" and not family.has_ood:
        others = listing(name for name, other in FAMILIES.items() if other.has_ood)
        fix = "give a parameter an `ood` range" if isinstance(family, OwnEquation) else f"one of {others}"
        raise MultiopError(f"There is no ood split of {title}. Use {argument('split', 'test')}, or {fix}.")
    if unscaled and family.unscaled_unsupported_reason:
        others = listing(name for name, other in FAMILIES.items() if not other.unscaled_unsupported_reason)
        raise MultiopError(
            f"{argument('unscaled', True)} does not apply to the initial conditions of {title}. "
            f"{family.unscaled_unsupported_reason} Leave it out, or use one of {others}."
        )
