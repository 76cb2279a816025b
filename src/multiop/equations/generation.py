"""Drawing and solving a data set."""

import math

import numpy as np
import torch
import xarray as xr

from multiop import terminal
from multiop.data.contents import check_fits
from multiop.data.description import SAMPLE
from multiop.data.operator_data import OperatorData
from multiop.equations import FAMILIES
from multiop.equations.equation import PERIOD, SENSORS, TIMES, Equation
from multiop.equations.random_functions import FINE_POINTS, InitialConditions
from multiop.errors import MultiopError, listing, unknown

SPLITS = ("train", "test", "ood")
TRAINING_SAMPLES = 51_200
TEST_OPERATORS, TEST_PER_OPERATOR = 80, 50
SAMPLES_PER_CHUNK = 1024


def generate(
    family: str,
    *,
    split: str = "train",
    samples: int | None = None,
    per_operator: int | None = None,
    unscaled: bool = False,
    seed: int = 0,
    progress: bool = True,
) -> OperatorData:
    """Solve a family of equations for random parameters and initial conditions.

    The `train` split defaults to 51,200 samples, each with its own α; `test` and `ood` to 80 values of α with
    50 samples each. `per_operator` sets how many samples share an α. `unscaled` leaves the initial
    conditions outside [0, 1]. Splits never share a random stream, whatever their seeds.
    """
    if samples is None:
        samples = TRAINING_SAMPLES if split == "train" else TEST_OPERATORS * TEST_PER_OPERATOR
    if per_operator is None:
        per_operator = 1 if split == "train" else TEST_PER_OPERATOR
    equation = _checked_equation(family, split, unscaled)
    for name, value, least in (("samples", samples, 1), ("per-operator", per_operator, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise MultiopError(f"--{name} must be a whole number of at least {least}, but is {value}.")
    check_fits(f"A set of {samples:,} samples", 4 * samples * len(TIMES) * len(SENSORS))

    for_alpha, for_u0 = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(SPLITS.index(split),))).spawn(2)
    operators = equation.draw_alpha(for_alpha, math.ceil(samples / per_operator), ood=split == "ood")
    alpha = operators.astype(np.float32)[np.arange(samples) // per_operator]
    with terminal.progress(f"Solving {family}", shown=progress) as report:
        u0, solution = _solve(equation, InitialConditions.draw(for_u0, samples), alpha, not unscaled, report)

    dim = equation.alpha_dim
    coords = {"t": TIMES, "x": SENSORS} | ({} if equation.alpha_sensors is None else {dim: equation.alpha_sensors})
    arrays = {
        "u0": ((SAMPLE, "x"), u0),
        "alpha": ((SAMPLE, dim), alpha),
        "solution": ((SAMPLE, "t", "x"), solution),
    }
    return OperatorData(
        xr.Dataset(arrays, coords),
        inputs=["u0"],
        params=["alpha"],
        outputs=["solution"],
        periodic={"x": PERIOD},
        along={dim: equation.alpha_along} if equation.alpha_along else None,
    )


def _checked_equation(family: str, split: str, unscaled: bool) -> Equation:
    if family not in FAMILIES:
        raise unknown("family", family, FAMILIES)
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    equation = FAMILIES[family]
    if split == "ood" and not equation.has_ood:
        others = listing(name for name, other in FAMILIES.items() if other.has_ood)
        raise MultiopError(f"'{family}' has no ood split. Use --split test, or one of {others}.")
    if unscaled and equation.needs_unit_range:
        others = listing(name for name, other in FAMILIES.items() if not other.needs_unit_range)
        raise MultiopError(
            f"The reaction term of '{family}' is undefined or blows up for negative u, so it needs scaled "
            f"initial conditions. Leave out --unscaled, or use one of {others}."
        )
    return equation


def _solve(
    equation: Equation, initial: InitialConditions, alpha: np.ndarray, scaled: bool, report: terminal.Report
) -> tuple[np.ndarray, np.ndarray]:
    u0 = torch.empty(len(alpha), len(SENSORS), dtype=torch.float32)
    solution = torch.empty(len(alpha), len(TIMES), len(SENSORS), dtype=torch.float32)
    for start in range(0, len(alpha), SAMPLES_PER_CHUNK):
        rows = slice(start, start + SAMPLES_PER_CHUNK)
        fine = initial.on_fine_grid(rows, scaled=scaled).float()
        u0[rows] = fine[:, :: FINE_POINTS // len(SENSORS)]
        amplitudes = fine.abs().amax(dim=1).ceil().clamp_min(1)
        for amplitude in amplitudes.unique():
            chosen = amplitudes == amplitude
            resolution = equation.resolution(int(amplitude))
            solution[rows][chosen] = equation.solve(fine[chosen], torch.from_numpy(alpha[rows])[chosen], resolution)
        done = min(start + SAMPLES_PER_CHUNK, len(alpha))
        report(done / len(alpha), f"{done:,} of {len(alpha):,} samples")
    return u0.numpy(), solution.numpy()
