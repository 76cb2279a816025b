"""The errors of whole held-out runs, from which the error of any quantity of a field can be judged.

An interval for each point cannot say how the errors at different points go together, and a quantity depends on just
that. So some runs' errors are kept whole. Each is split into a shift of the parameters and a remainder. The shift
carries an error that moves with the solution, such as a front that is a little ahead, to wherever the front is in
another design. Neither part holds a run's inputs, parameters or outputs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from multiop.data.schema.layout import width
from multiop.models.base import Model
from multiop.models.batch import Batch, Params
from multiop.surrogate.inference.predictor import batch_size
from multiop.surrogate.io.container import flattened, part_of
from multiop.surrogate.scaling import Scaling

PREFIX = "runs"
FEWEST_RUNS, MOST_RUNS = 3, 40
MOST_VALUES = 1_000_000
# Shifts are left out where finding them would pass more than this many values through the model.
MOST_WORK = 15_000_000
# The step of the finite differences, in standard deviations of a parameter.
STEP = 0.05
# A shift is damped in the directions that have less than this share of the parameters' effect.
DAMPING = 0.01
# Errors grow towards the edges of a design, with about this power of `remoteness` until the runs show another.
USUAL_GROWTH, LARGEST_GROWTH = 0.5, 1.5
LARGEST_BYTE = 127


def shiftable_columns(scaling: Scaling) -> Tensor:
    """Return the columns of the scaled parameters that hold a number which varied in training."""
    parts = [torch.zeros(0, dtype=torch.bool)]
    for param in scaling.layout.description.params:
        of = scaling.of[param.name]
        is_number = of.by_entry and not param.categories
        parts.append(of.lowest < of.highest if is_number else torch.zeros(width(param), dtype=torch.bool))
    return torch.cat(parts).nonzero()[:, 0]


def remoteness(alpha: Params, columns: Tensor) -> Tensor:
    """Return a measure of each sample's distance from the centre of the training runs, which is about 1 for them."""
    squares = alpha[:, columns].double().square().sum(dim=1) / max(1, len(columns))
    return (0.5 + squares) / 1.5


def shift_for(
    errors: Tensor, alpha: Params, columns: Tensor, predict: Callable[[Params], Tensor]
) -> tuple[Tensor, ...]:
    """Return the shift of each sample's parameters that best explains its errors, and the errors that then remain.

    This is one damped Gauss-Newton step. An error that is NaN is unknown, and remains as zero.
    """
    is_known, base = errors.isfinite(), predict(alpha)
    directions = torch.eye(alpha.shape[1], dtype=alpha.dtype)[columns]
    slopes = torch.stack([(predict(alpha + STEP * direction) - base) / STEP for direction in directions], dim=1)
    slopes, errors = slopes.nan_to_num_(0, 0, 0).mul_(is_known[:, None]), errors.where(is_known, 0).to(slopes.dtype)
    gram = (slopes @ slopes.mT).double()
    damping = DAMPING * gram.diagonal(dim1=1, dim2=2).sum(dim=1) + 1e-30
    gram += damping[:, None, None] * torch.eye(len(columns))
    steps = torch.linalg.solve(gram, (slopes @ errors[..., None]).double())[..., 0]
    return steps @ directions.double(), errors - (steps[:, None].to(slopes.dtype) @ slopes)[:, 0]


@dataclass(frozen=True)
class HeldOutErrors:
    """What a model missed of some runs that it had not seen, in scaled units and as if each had a `remoteness` of 1."""

    shifts: Tensor
    """Its shape is (run, parameter)."""
    remainders: Tensor
    """Its shape is (run, point). It holds bytes, since an error needs few digits."""
    units: Tensor
    """What one step of those bytes stands for, as (run, output)."""
    growth: Tensor
    """An error is proportional to this power of `remoteness`."""

    @classmethod
    def stored_in(cls, tensors: Mapping[str, Tensor]) -> Self | None:
        """Return what `measure_held_out_errors` added to the tensors of the intervals, if it added any."""
        found = part_of(tensors, PREFIX)
        return cls(**found) if found else None


@torch.no_grad()
def measure_held_out_errors(model: Model, scaling: Scaling, samples: Batch, predicted: Tensor) -> dict[str, Tensor]:
    """Return the tensors of `HeldOutErrors`, or none where the runs are too few, too large, or differ in points."""
    count = min(len(samples), MOST_RUNS, MOST_VALUES // samples.values_per_sample)
    if count < FEWEST_RUNS or model.layout.geometry.varies:
        return {}
    dense, predicted = samples.to_dense(predicted, count)
    dense = dense.to(torch.device("cpu"))
    errors = (dense.y - predicted.cpu()).float()
    errors = errors.where(dense.known() & errors.isfinite(), torch.nan)
    alpha, columns = dense.alpha.double(), shiftable_columns(scaling)
    device = next(iter(model.state_dict().values())).device

    def predict(alpha: Params) -> Tensor:
        sides = (side.to(device, model.dtype).split(batch_size(model, device)) for side in (dense.u, alpha))
        return torch.cat([model(*some) for some in zip(*sides, strict=True)]).cpu()

    shifts, remainders = torch.zeros_like(alpha), errors.nan_to_num()
    if len(columns) and count * (len(columns) + 1) * model.values_per_sample() <= MOST_WORK:
        # A module with dropout must give the same values twice.
        was_training = model.training
        model.eval()
        shifts, remainders = shift_for(errors, alpha, columns, predict)
        model.train(was_training)

    distances = remoteness(alpha, columns)
    growth = _growth(distances, errors.nan_to_num().norm(dim=1).double()) if len(columns) else torch.tensor(0.0)
    gains = distances[:, None] ** growth
    parts = (remainders / gains).split(scaling.output_sizes(None), dim=1)
    units = torch.stack([part.abs().amax(dim=1) / LARGEST_BYTE + 1e-30 for part in parts], dim=1)
    as_bytes = torch.cat([(part / unit[:, None]).round() for part, unit in zip(parts, units.T, strict=True)], dim=1)
    found = HeldOutErrors((shifts / gains).float(), as_bytes.to(torch.int8), units.float(), growth.float())
    return flattened({PREFIX: vars(found)})


def _growth(distances: Tensor, errors: Tensor) -> Tensor:
    """Fit the power by least squares on logarithms, drawn towards the usual one."""
    x, y = distances.log(), (errors + 1e-3 * errors.mean() + 1e-30).log()
    x = x - x.mean()
    return ((x @ y + USUAL_GROWTH) / (x @ x + 1)).clamp(0, LARGEST_GROWTH)
