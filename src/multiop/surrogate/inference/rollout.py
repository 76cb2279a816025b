"""Running a stepping model beyond its last training time."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch

from multiop.data.schema.axis import Axis
from multiop.data.schema.layout import Layout, columns
from multiop.errors import MultiopError, argument, warn
from multiop.models import name_of
from multiop.models.base import Model
from multiop.models.batch import Outputs
from multiop.surrogate.scaling import Scaling

MOST_TIMES = 100_000
# A value this many times the training range's width beyond it has blown up.
BLOW_UP = 10


def extend_in_time(model: Model, scaling: Scaling, until: float) -> tuple[Model, Scaling]:
    """Return a model with the same weights, and its scaling, whose times go on to the first at or after `until`."""
    layout, dim = model.layout, model.time_dim
    if dim is None:
        raise MultiopError(
            f"{argument('until')} needs a model that steps in time, but this is a {name_of(model)}, which gives its "
            f"training times alone. Train with {argument('causal', 'DIM')}, or for a state on a grid with "
            f"{argument('model', 'stepping-mno')}."
        )
    order = _rising_order(layout, dim)
    axis = Axis(layout.coordinates[dim][order])
    steps = (until - axis.points[0]) / axis.spacing if isinstance(until, float | int | np.number) else math.nan
    if not 0 < steps < MOST_TIMES:
        raise MultiopError(
            f"{argument('until')} is {until!r}, but must be a time after the first, {axis.points[0]:g}, and within "
            f"{MOST_TIMES:,} steps of {axis.spacing:g}."
        )
    count = max(2, math.ceil(steps - 1e-3) + 1)
    if count > len(axis):
        warn(
            f"'{dim}' goes {count - len(axis):,} step(s) past the last training time, {axis.points[-1]:g}. Errors "
            "grow with every step, and no validation has seen them."
        )
    kept = np.arange(count).clip(max=len(axis) - 1)
    times = (axis.points[kept] + axis.spacing * (np.arange(count) - kept))[order].copy()
    variables = [
        v.model_copy(update={"shape": tuple(count if d == dim else n for d, n in zip(v.dims, v.shape, strict=True))})
        for v in layout.description.variables
    ]
    longer = Layout(layout.description.model_copy(update={"variables": variables}), {**layout.coordinates, dim: times})
    with torch.random.fork_rng(devices=[]):
        stepper = type(model)(longer, model.settings)
    stepper.load_state_dict(model.state_dict())
    return stepper.eval(), _extend_scaling(scaling, longer, dim)


def _rising_order(layout: Layout, dim: str) -> slice:
    """Return the slice that takes the stored order of the times to that from the earliest, and back."""
    is_falling = layout.axis(dim).spacing < 0
    return slice(None, None, -1 if is_falling else 1)


def _extend_scaling(scaling: Scaling, longer: Layout, dim: str) -> Scaling:
    """Give each later time the statistics of the last time at which that point was not masked."""
    state = scaling.state_dict()
    count = longer.description.sizes[dim]
    order = _rising_order(longer, dim)
    for number, of in enumerate(scaling.of.values()):
        if dim not in of.variable.dims:
            continue
        axis = of.variable.dims.index(dim) - len(of.variable.dims)
        for key in ("lowest", "highest", "mean", "known"):
            values = getattr(of, key)
            if values is None:
                continue
            times = list(values.unflatten(-1, of.variable.shape).unbind(axis)[order])
            last = functools.reduce(lambda earlier, later: later.where(~later.isnan(), earlier), times)
            times = times[:count] + [last] * max(0, count - len(times))
            state[f"variables.{number}.{key}"] = torch.stack(times[order], dim=axis).flatten(values.ndim - 1)
    return Scaling.restored(longer, state)


def later_time(model: Model, times: np.ndarray | None) -> float | None:
    """Return the last of the times, if the model has to step on to reach it."""
    if model.time_dim is None or times is None or not times.size:
        return None
    last = float(times.max())
    axis = model.layout.axis(model.time_dim)
    return last if last > axis.points.max() + 1e-3 * abs(axis.spacing) else None


@dataclass
class BlowUpCheck:
    """Raises an error when a rollout goes far beyond the training range. It is called on each scaled batch."""

    scaling: Scaling
    dim: str
    seen: int = 0

    def __call__(self, scaled: Outputs) -> None:
        layout = self.scaling.layout
        for output, at in zip(layout.description.outputs, columns(layout.description.outputs).values(), strict=True):
            of = self.scaling.of[output.name]
            # In scaled values, so that a channel in small units is watched as closely as the others.
            ends = of.encode(torch.stack([of.lowest, of.highest])).numpy()
            least, greatest = np.nanmin(ends), np.nanmax(ends)
            reach = BLOW_UP * (greatest - least or 1.0)
            is_in_reach = (scaled[:, at] > least - reach) & (scaled[:, at] < greatest + reach)
            is_wild = ~is_in_reach & ~of.lowest.isnan()
            if is_wild.any():
                low, high = of.range().values()
                row = int(is_wild.any(dim=1).int().argmax())
                steps = is_wild[row].reshape(output.shape).nonzero()[:, output.dims.index(self.dim)].numpy()
                raise MultiopError(
                    f"The rollout of sample {self.seen + row} blows up at {self.dim} = "
                    f"{layout.coordinates[self.dim][steps].min():g}: '{output.name}' goes far beyond its training "
                    f"range of {low:.4g} to {high:.4g}. Stop earlier with {argument('until')}, or check that "
                    "sample's inputs."
                )
        self.seen += len(scaled)
