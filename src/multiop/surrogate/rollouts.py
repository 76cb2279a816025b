"""A stepping model beyond its last training time."""

import math

import numpy as np
import torch
import xarray as xr

from multiop.data.description import SAMPLE
from multiop.data.layout import Layout
from multiop.errors import MultiopError, warn
from multiop.models import name_of
from multiop.models.model import Model
from multiop.surrogate.scaling import Scaling

MOST_TIMES = 100_000
# A value this many times the training range's width beyond it has blown up.
BLOW_UP = 10


def reaching(model: Model, scaling: Scaling, until: float) -> tuple[Model, Scaling]:
    """With the same weights, and times that go on evenly to the first at or after `until`."""
    layout, dim = model.layout, model.time_dim
    if dim is None:
        raise MultiopError(
            f"--until needs a model that steps in time, but this is a {name_of(model)}, which gives its training "
            "times alone. Train with --model stepping-mno."
        )
    axis = layout.axis(dim)
    steps = (until - axis.points[0]) / axis.spacing if isinstance(until, float | int | np.number) else math.nan
    if not 0 < steps < MOST_TIMES:
        raise MultiopError(
            f"--until is {until!r}, but must be a time after the first, {axis.points[0]:g}, and within "
            f"{MOST_TIMES:,} steps of {axis.spacing:g}."
        )
    count = max(2, math.ceil(steps - 1e-3) + 1)
    if count > len(axis):
        warn(
            f"'{dim}' goes {count - len(axis):,} step(s) past the last training time, {axis.points[-1]:g}. Errors "
            "grow with every step, and no validation has seen them."
        )
    kept = np.arange(count).clip(max=len(axis) - 1)
    times = axis.points[kept] + axis.spacing * (np.arange(count) - kept)
    variables = [
        v.model_copy(update={"shape": tuple(count if d == dim else n for d, n in zip(v.dims, v.shape, strict=True))})
        for v in layout.description.variables
    ]
    longer = Layout(layout.description.model_copy(update={"variables": variables}), {**layout.coordinates, dim: times})
    with torch.random.fork_rng(devices=[]):
        stepper = type(model)(longer, model.settings)
    stepper.load_state_dict(model.state_dict())

    state = scaling.state_dict()
    for number, of in enumerate(scaling.of.values()):
        for key in [key for key in ("lowest", "highest", "mean", "known") if dim in of.variable.dims]:
            if (values := getattr(of, key)) is not None:
                grid, later = (
                    values.unflatten(-1, of.variable.shape),
                    len(of.variable.dims) - of.variable.dims.index(dim),
                )
                state[f"variables.{number}.{key}"] = grid.index_select(-later, torch.from_numpy(kept)).flatten(
                    values.ndim - 1
                )
    stretched = Scaling(longer)
    stretched.load_state_dict(state)
    return stepper.eval(), stretched


def check_bounded(prediction: xr.Dataset, scaling: Scaling, dim: str, first_sample: int) -> None:
    for output in scaling.layout.description.outputs:
        values, (low, high) = prediction[output.name], scaling.of[output.name].range().values()
        reach = BLOW_UP * (high - low or abs(high) or 1.0)
        is_wild = (
            (values < low - reach)
            | (values > high + reach)
            | values.isnull().all([d for d in values.dims if d not in (SAMPLE, dim)])
        )
        if is_wild.any():
            rows = np.flatnonzero(is_wild.any([d for d in values.dims if d != SAMPLE]))
            when = f" at {dim} = {float(values[dim].where(is_wild[rows[0]]).min()):g}" if dim in values.coords else ""
            raise MultiopError(
                f"The rollout of sample {first_sample + rows[0]} blows up{when}: '{output.name}' goes far beyond its "
                f"training range of {low:.4g} to {high:.4g}. Stop earlier with --until, or check that sample's inputs."
            )
