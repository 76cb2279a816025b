"""The one path from physical inputs to physical outputs, which `predict`, `to_torch` and `export` all take."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from multiop.data.schema.description import Variable
from multiop.models.base import Model
from multiop.models.batch import Inputs, Outputs, Params, Points
from multiop.surrogate.inference.extrapolation import Extrapolation
from multiop.surrogate.inference.points import OutputPoints
from multiop.surrogate.scaling import Scaling, VariableScaling
from multiop.surrogate.scaling.whole import Values

Interpolate = Callable[[Variable, Tensor], Tensor]
"""Takes an output's levels from its training nodes, as (sample, *output.shape), to other points."""


class PhysicalModel(nn.Module):
    """A model between its scaling of inputs and its scaling of outputs. It shares their tensors.

    A prediction has three steps: `scaling.encode_given`, `scaled_outputs` and `physical_outputs`.
    """

    def __init__(self, model: Model, scaling: Scaling) -> None:
        super().__init__()
        self.model = model
        self.scaling = scaling
        self.extrapolation = Extrapolation(scaling)
        self.layout = model.layout
        # These are settled here because an exported graph cannot branch on values.
        self.dtype = torch.float64 if scaling.needs_float64 else model.dtype
        self._masked = {of.variable.name for of in scaling.outputs if of.known is not None or of.lowest.isnan().any()}

    def needs_points(self, *, has_query: bool) -> bool:
        """Whether the model is evaluated at given points, rather than at its training nodes."""
        return self.model.mesh_free and (has_query or self.layout.geometry.varies)

    def scaled_outputs(self, u: Inputs, alpha: Params, positions: Points | None) -> Outputs:
        """Run the model on scaled values that are on its device, with the check of extrapolation."""
        return self.extrapolation(self.model, u.to(self.model.dtype), alpha.to(self.model.dtype), positions)

    def physical_outputs(
        self,
        scaled: Outputs,
        given: Values,
        points: Sequence[OutputPoints] | None,
        interpolate: Interpolate | None,
        dtype: torch.dtype,
    ) -> dict[str, Tensor]:
        """Split what the model gave into the outputs, in physical units, with NaN where they have no value.

        The model was evaluated at `points` if there are any. If not, it was evaluated at its nodes, from which
        `interpolate` may take the outputs elsewhere. They are computed in `dtype`, or float64 where that matters.
        """
        sizes = self.scaling.output_sizes(positions_of(points))
        outputs = {}
        for number, (of, part) in enumerate(zip(self.scaling.outputs, scaled.split(sizes, dim=1), strict=True)):
            precision = dtype if of.log_scale is None else torch.float64
            if points:
                levels = _levels_at_points(of, part, points[number], precision)
            else:
                levels = self._levels_at_nodes(of, part, given, precision)
                if interpolate is not None:
                    levels = interpolate(of.variable, levels.double())
            outputs[of.variable.name] = _values_from_levels(of, levels)
        return outputs

    def _levels_at_nodes(self, of: VariableScaling, scaled: Tensor, given: Values, dtype: torch.dtype) -> Tensor:
        levels = of.levels(scaled, dtype=dtype)
        if of.variable.name in self._masked:
            levels.masked_fill_(self.scaling.absent(of.variable.name, given), torch.nan)
        return levels.reshape(levels.shape[0], *of.variable.shape)


def positions_of(points: Sequence[OutputPoints] | None) -> Points | None:
    """Return the points in the form that models take."""
    return None if points is None else tuple(at.positions for at in points)


def _levels_at_points(of: VariableScaling, scaled: Tensor, at: OutputPoints, dtype: torch.dtype) -> Tensor:
    levels = of.levels(scaled, at.positions, dtype)
    if at.is_padding is not None:
        levels.masked_fill_(at.is_padding, torch.nan)
    return levels.reshape(levels.shape[0], *at.shape)


def _values_from_levels(of: VariableScaling, levels: Tensor) -> Tensor:
    may_be_spoilt = torch.is_grad_enabled() or torch.compiler.is_exporting()
    if of.log_scale is None or not may_be_spoilt:
        return of.from_levels(levels)
    # A NaN would spoil the gradients of other entries, and ONNX's maximum may turn it into a number.
    return of.from_levels(levels.nan_to_num()).where(~levels.isnan(), torch.nan)
