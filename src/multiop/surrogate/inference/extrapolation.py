"""Checking a network, past the parameters' training range, against its trend at the edge of that range."""

import torch
from torch import Tensor, nn

from multiop.data.schema.layout import width
from multiop.models.base import Model
from multiop.models.batch import Inputs, Outputs, Params, Points
from multiop.surrogate.scaling import Scaling, VariableScaling

# The spacing of the points that give the trend, as a share of the distance past the edge.
STEP = 0.2
# The parabola magnifies rounding, so this share of the prediction is always allowed.
ROUNDING = 1e-4


class Extrapolation(nn.Module):
    """Blends a network's prediction outside the training range with a quadratic extrapolation from inside it.

    The parabola's curvature term estimates its error. The network's prediction is kept where it is well within that
    error of the parabola, and is replaced by the parabola where it is well outside.
    """

    edges: Tensor

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        ranges = [_scaled_range(scaling.of[param.name]) for param in scaling.layout.description.params]
        self.register_buffer("edges", torch.cat([torch.zeros(2, 0, dtype=torch.float64), *ranges], dim=1))

    def forward(self, model: Model, u: Inputs, alpha: Params, points: Points | None) -> Outputs:
        """Return the model's scaled outputs, which are changed only for samples outside the training range."""
        if not model.guard_extrapolation or not self.edges.shape[1]:
            return model(u, alpha, points)
        lowest, highest = self.edges.to(alpha)
        edge = alpha.maximum(lowest).minimum(highest)
        is_outside = (alpha != edge).any(dim=1)
        rows = is_outside.nonzero()[:, 0]
        is_recording = torch.compiler.is_exporting() or torch.jit.is_tracing()
        if not is_recording and len(rows) == 0:
            return model(u, alpha, points)
        # Every sample is run as it is, and those outside also at the edge and at two points inside it.
        # They form one batch, because an exported graph cannot run a model on what may be no rows.
        alphas = torch.stack([alpha, *(edge - steps * STEP * (alpha - edge) for steps in range(3))])
        is_needed = torch.stack([torch.ones_like(is_outside), is_outside, is_outside, is_outside])
        kinds, samples = is_needed.nonzero().unbind(1)
        if torch.compiler.is_exporting():
            torch._check(samples.shape[0] > 1)
        found = model(u[samples], alphas[kinds, samples], points)
        count = u.shape[0]
        places = torch.arange(rows.shape[0], device=rows.device)
        first, second, third = (found[count + number * rows.shape[0] + places] for number in range(3))
        curvature = ((first - second) - (second - third)) * ((1 + STEP) / (2 * STEP**2))
        parabola = first + (first - second) / STEP + curvature
        departure = found[rows] - parabola
        allowed = (curvature.square() + (ROUNDING * first).square()).sum(dim=1, keepdim=True)
        share = allowed / (allowed + departure.square().sum(dim=1, keepdim=True) + 1e-20)
        trust = share.square() / (share.square() + (1 - share).square())
        return found[:count].index_put((rows,), parabola + trust * departure)


def _scaled_range(scaling: VariableScaling) -> Tensor:
    """Return the two ends of each entry's range. A function, a label and a constant are given no ends."""
    ends = torch.tensor([[-torch.inf], [torch.inf]], dtype=torch.float64)
    if scaling.by_entry and not scaling.variable.categories:
        varies = scaling.lowest < scaling.highest
        ends = scaling.encode(torch.stack([scaling.lowest, scaling.highest])).where(varies, ends)
    return ends.expand(2, width(scaling.variable))
