"""Measuring each channel's centre, scale and variation on training samples."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from multiop.data.schema.description import Description
from multiop.surrogate.scaling.channels import FEWEST_SAMPLES_TO_SEE_NOISE, channel_axes, is_rounding_noise
from multiop.surrogate.scaling.moments import Moments
from multiop.surrogate.scaling.variable import VariableScaling

# Less than this share of a value is rounding, in float32 and in float64.
RESOLUTION = {4: 2.0**-23, 8: 1e-13}
VALUES_TO_SEE_NOISE = 16_000_000


@dataclass(frozen=True)
class ScalingRules:
    """What a fit asks of the scaling, beyond what the data's description says."""

    grid_dims: Collection[str] = ()
    """The model needs these dimensions as a grid, however short they are."""
    must_be_affine: bool = False
    """A model that `theory` can compile takes no logarithms, and undoes only one scale for each output."""
    log_entries: Mapping[str, Tensor] = field(default_factory=dict)
    """These entries of each parameter go on a log scale, although the user did not ask."""
    sentinels: Mapping[str, list[float]] = field(default_factory=dict)
    """These numbers stand for a missing value in each output."""
    as_version_1: bool = False
    """The networks in a checkpoint of format version 1 need the scaling that they were trained with."""


@dataclass
class ChannelStatistics:
    """The statistics of one variable. Each has the variable's axes, of length 1 except along its channels."""

    centre: Tensor
    spread: Tensor
    """The root mean square distance from the centre, or 0 for a constant."""
    variation: Tensor
    """The same distance from the mean field, which a model has to explain. It is the spread if no samples differ."""
    entries: int
    """How many entries share a scale: those of one channel, or of a whole vector."""

    @classmethod
    def of(cls, scaling: VariableScaling, values: np.ndarray, grid_dims: Collection[str]) -> "ChannelStatistics":
        """Find the channels of (sample, *shape) values, none of them along `grid_dims`, and measure each."""
        variable, layout = scaling.variable, scaling.layout

        def levels_of(some: np.ndarray) -> Tensor:
            return scaling.to_levels(scaling.as_tensor(some))

        moments = Moments.of(values, levels_of)
        axes = tuple(range(len(variable.dims))) if scaling.by_entry else channel_axes(layout, variable, moments)
        axes = tuple(axis for axis in axes if variable.dims[axis] not in grid_dims)
        centre = moments.centres(axes)
        spread = moments.distances(centre, axes)
        resolution = RESOLUTION[values.dtype.itemsize]
        spread = spread.where(spread > resolution * centre.abs(), _spread_of_range(scaling, axes, resolution))
        if not scaling.by_entry:
            some = values[: max(FEWEST_SAMPLES_TO_SEE_NOISE, VALUES_TO_SEE_NOISE // variable.size)]
            is_signal = ~is_rounding_noise(variable, moments, axes, lambda: levels_of(some).reshape(some.shape))
            centre, spread = centre.where(is_signal, 0.0), spread.where(is_signal, 0.0)
        variation = spread
        if variable.role == "output" and layout.geometry.has_common_nodes:
            between_samples = moments.average(moments.variances, axes).sqrt()
            varies = (between_samples > resolution * (centre.abs() + spread)) & (spread > 0)
            variation = between_samples.where(varies, spread)
        return cls(centre, spread, variation, moments.means.numel() // centre.numel())


def _spread_of_range(scaling: VariableScaling, axes: tuple[int, ...], resolution: float) -> Tensor:
    """Estimate a spread from the range, for a channel that is constant only in the samples that were measured."""
    if scaling.entries != scaling.variable.size:
        return torch.zeros(())
    lowest, highest = (scaling.to_levels(end) for end in (scaling.lowest, scaling.highest))
    widths = (highest - lowest).where(highest - lowest > 4 * resolution * highest.abs(), 0.0)
    others = [0, *(axis + 1 for axis in range(len(scaling.variable.shape)) if axis not in axes)]
    return widths.square().reshape(1, *scaling.variable.shape).mean(dim=others, keepdim=True)[0].sqrt() / 2


def channel_statistics(
    scalings: Mapping[str, VariableScaling],
    arrays: Mapping[str, np.ndarray],
    description: Description,
    rules: ScalingRules,
) -> dict[str, ChannelStatistics]:
    """Measure every variable that holds numbers. The components of a vector get the spread of the whole vector."""
    found = {
        name: ChannelStatistics.of(scaling, arrays[name], rules.grid_dims)
        for name, scaling in scalings.items()
        if not scaling.variable.categories
    }
    for names in description.vectors:
        _share_among_components([found[name] for name in names if name in found])
    return found


def _share_among_components(components: list[ChannelStatistics]) -> None:
    entries = sum(component.entries * component.centre.numel() for component in components)
    spread = sum(component.entries * float(component.spread.square().sum()) for component in components)
    variation = sum(component.entries * float(component.variation.square().sum()) for component in components)
    for component in components:
        component.spread = torch.full_like(component.centre, (spread / entries) ** 0.5)
        component.variation = torch.full_like(component.centre, (variation / entries) ** 0.5)
        component.entries = entries


def set_scales(
    scalings: Mapping[str, VariableScaling], found: Mapping[str, ChannelStatistics], rules: ScalingRules
) -> None:
    """Scale inputs and parameters to unit spread, and outputs so that every channel counts alike in the loss."""
    outputs = {name: of for name, of in found.items() if scalings[name].variable.role == "output"}
    for name, of in found.items():
        scaling = scalings[name]
        scaling.centre = of.centre
        # A constant must not be blown up to size 1, but new values still have to differ from it.
        scaling.scale = of.spread.where(of.spread > 0, of.centre.abs().where(of.centre != 0, 1.0))
    for name, of in outputs.items():
        scalings[name].variation = of.variation
        # A drag coefficient then weighs as much as a field of a million points.
        scalings[name].scale = of.variation * of.entries**0.5
        if rules.must_be_affine and of.centre.numel() > 1:
            _merge_channels(scalings[name], of)
    size = _size_of_scaled_outputs(scalings, outputs)
    for name in outputs:
        scalings[name].scale = scalings[name].scale * size


def update_variation(scaling: VariableScaling, of: ChannelStatistics) -> None:
    """Take the variation of new training data. The scales stay, unless a constant channel has begun to vary."""
    scaling.variation = of.variation
    if of.variation.shape == scaling.scale.shape:
        scaling.scale = scaling.scale.where(scaling.scale > 0, of.variation)


def _merge_channels(scaling: VariableScaling, of: ChannelStatistics) -> None:
    ones = (1,) * of.centre.ndim
    scaling.centre = of.centre.mean().reshape(ones)
    variance = scaling.scale.square().sum()
    if variance == 0:
        # Every channel is constant, but they differ from each other.
        variance = of.centre.var()
    scaling.scale = variance.sqrt().reshape(ones)
    of.spread = (of.spread.square() + (of.centre - scaling.centre).square()).sqrt()


def _size_of_scaled_outputs(scalings: Mapping[str, VariableScaling], outputs: Mapping[str, ChannelStatistics]) -> float:
    """Return the root mean square of all scaled outputs, which networks like to be 1."""
    squares = entries = 0.0
    for name, of in outputs.items():
        scaling = scalings[name]
        squares += scaling.variable.size * float((of.spread / scaling.scale).nan_to_num().square().mean())
        entries += scaling.variable.size
    return (squares / entries) ** 0.5 or 1.0
