"""Finding the axes of a variable that run over different quantities, each with its own unit and zero."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout
from multiop.models.mno.time_axis import is_named_time
from multiop.surrogate.scaling.moments import Moments

# An axis with no coordinate may be channels up to this length, if neighbours along it differ by this factor.
SHORT_AXIS, ABRUPT = 12, 8.0
# A longer one needs more evidence: sizes with no order, or this share of its entries far smaller than all the rest.
MOST_UNNAMED_CHANNELS, SMALL_SHARE, FAR_SMALLER = 64, 0.25, 100.0
# Beside a channel this many times larger, noise is taken for what a solver leaves of an exact zero.
# The factor is larger for an input, whose loss would cost more than its noise does.
ROUNDING_BESIDE = {"output": 1e10, "input": 1e14, "param": 1e14}
FEWEST_SAMPLES_TO_SEE_NOISE = 8


def channel_axes(layout: Layout, variable: Variable, moments: Moments) -> tuple[int, ...]:
    """Return the labelled and short axes, and those that the values show to be no grid. Time is never one."""
    axes = []
    for dim in layout.plain_dims(variable):
        if is_named_time(layout, dim) and dim not in layout.description.labels:
            continue
        axis = variable.dims.index(dim)
        if layout.is_channel(dim) or (_may_be_channels(layout, variable, dim) and _jumps_along(moments, axis)):
            axes.append(axis)
    return tuple(axes)


def _may_be_channels(layout: Layout, variable: Variable, dim: str) -> bool:
    length = layout.description.sizes[dim]
    is_needed_as_grid = dim in layout.shared_grid() and length == max(variable.shape)
    return length <= MOST_UNNAMED_CHANNELS and layout.lacks_positions(dim) and not is_needed_as_grid


def _jumps_along(moments: Moments, axis: int) -> bool:
    """Whether size or mean jumps between neighbours, as on no grid. Constant entries, as on a boundary, are ignored."""
    centres = moments.centres((axis,))
    spreads = moments.distances(centres, (axis,)).flatten()
    centres = centres.flatten()
    varies = spreads > 1e-13 * torch.maximum(centres.abs(), spreads.median())
    centres, spreads = centres[varies], spreads[varies]
    if len(varies) > SHORT_AXIS:
        return len(spreads) > SHORT_AXIS // 2 and _are_unrelated_sizes(spreads.log())
    larger, smaller = torch.maximum(spreads[1:], spreads[:-1]), torch.minimum(spreads[1:], spreads[:-1])
    return bool(((larger > ABRUPT * smaller) | (centres.diff().abs() > ABRUPT * larger)).any())


def _are_unrelated_sizes(logarithms: Tensor) -> bool:
    """Whether sizes jump about or form two groups. The tail of a plume falls steeply too, but smoothly."""
    if logarithms.diff(n=2).abs().median() > math.log(ABRUPT):
        return True
    gaps = logarithms.sort().values.diff()
    below = int(gaps.argmax())
    if below + 1 < SMALL_SHARE * len(logarithms):
        return False
    return bool(gaps[below] > math.log(FAR_SMALLER) and gaps[:below].median() < math.log(ABRUPT) / 2)


def is_rounding_noise(
    variable: Variable, moments: Moments, axes: tuple[int, ...], levels: Callable[[], Tensor]
) -> Tensor:
    """Return which channels are noise about zero, as the third velocity of a two-dimensional run often is.

    A channel could be small because of its unit, so its neighbouring points must be uncorrelated too. Only then
    are the `levels` of the samples needed.
    """
    sizes = moments.distances(0.0, axes)
    is_noise = (sizes > 0) & (ROUNDING_BESIDE[variable.role] * sizes < sizes.max())
    is_noise &= moments.centres(axes).abs() < sizes / 2
    for place in is_noise.nonzero().tolist():
        indices = [index if axis in axes else slice(None) for axis, index in enumerate(place)]
        channel = levels()[(slice(None), *indices)]
        is_noise[tuple(place)] = _is_uncorrelated(channel.reshape(len(channel), -1))
    return is_noise


def _is_uncorrelated(rows: Tensor) -> bool:
    if len(rows) < FEWEST_SAMPLES_TO_SEE_NOISE or rows.shape[1] < 2:
        return False
    centred = (rows - rows.nanmean(dim=0)).nan_to_num()
    unit = centred / centred.norm(dim=0)
    correlations = (unit[:, 1:] * unit[:, :-1]).sum(dim=0)
    # By chance alone, a squared correlation is about 1 over the number of samples.
    return bool(correlations.square().nanmean() < 2 / len(rows))
