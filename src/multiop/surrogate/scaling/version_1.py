"""The scaling and the loss that the networks in a checkpoint of format version 1 were trained with."""

import numpy as np
from torch import Tensor

from multiop.surrogate.scaling.variable import VariableScaling

SMALLEST_NORM = 0.01


def set_scale(scaling: VariableScaling, values: np.ndarray) -> None:
    """Set one centre and scale for a whole function. An output is not centred, unless it is on a log scale."""
    levels = scaling.to_levels(scaling.as_tensor(values))
    levels = levels if scaling.by_entry else levels.reshape(-1, 1)
    is_centred = scaling.variable.role != "output" or scaling.variable.log
    centre = levels.nanmean(dim=0).nan_to_num() if is_centred else levels.new_zeros(1)
    spread = (levels - centre).square().nanmean(dim=0).sqrt()
    scale = spread.where(spread > 1e-12 * centre.abs(), centre.abs().where(centre != 0, 1.0))
    shape = scaling.variable.shape if scaling.by_entry else (1,) * len(scaling.variable.dims)
    scaling.centre, scaling.scale = centre.reshape(shape), scale.reshape(shape)


def squared_sizes(scaling: VariableScaling, scaled: Tensor) -> Tensor:
    """Return the squared distance from zero of each sample of a scaled output."""
    if not scaling.variable.log:
        return scaled.square().nansum(dim=1)
    # An error in a logarithm is already relative, so every known entry counts as one unit of level.
    sizes = scaled.isfinite().double() / scaling.scale.reshape(1)
    return sizes.square().nansum(dim=1)


def floor_norms(norms: Tensor) -> Tensor:
    """Raise the norms that are tiny beside a typical one, since the loss divides by them."""
    typical = float(norms.median()) or float(norms.mean()) or 1.0
    return norms.float().clamp_min(SMALLEST_NORM * typical)
