"""Past the parameters' training range, checking a network against its own trend at the edge of that range."""

import torch
from torch import Tensor, nn

from multiop.data.schema.layout import width
from multiop.models.base import Model
from multiop.models.batch import Inputs, Outputs, Params, Points
from multiop.surrogate.scaling import Scaling

# Between the points that give the trend, as a share of the distance past the edge.
STEP = 0.2
# The parabola magnifies rounding, so this share of the prediction is always allowed.
ROUNDING = 1e-4


class Extrapolation(nn.Module):
    """A parabola continues the predictions just inside the range, and its curvature term estimates its error.

    The network stands where it is well within that of the parabola, and gives way to it where it is well outside.
    """

    edges: Tensor

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        edges = [torch.zeros(2, 0, dtype=torch.float64)]
        for variable in scaling.layout.description.params:
            of, own = scaling.of[variable.name], edges[0].new_tensor([[-torch.inf], [torch.inf]])
            if of.by_entry and not variable.categories:
                own = of.encode(torch.stack([of.lowest, of.highest])).where(of.lowest < of.highest, own)
            edges.append(own.expand(2, width(variable)))
        self.register_buffer("edges", torch.cat(edges, dim=1))

    def forward(self, model: Model, u: Inputs, alpha: Params, points: Points | None) -> Outputs:
        if not model.guard_extrapolation or not self.edges.shape[1]:
            return model(u, alpha, points)
        lowest, highest = self.edges.to(alpha)
        edge = alpha.maximum(lowest).minimum(highest)
        is_outside = (alpha != edge).any(dim=1)
        rows = is_outside.nonzero()[:, 0]
        if not (torch.compiler.is_exporting() or torch.jit.is_tracing() or len(rows)):
            return model(u, alpha, points)
        # One batch, because an exported graph cannot run a model on what may be no rows.
        alphas = torch.stack([alpha, *(edge - steps * STEP * (alpha - edge) for steps in range(3))])
        kinds, samples = torch.stack([torch.ones_like(is_outside), *[is_outside] * 3]).nonzero().unbind(1)
        if torch.compiler.is_exporting():
            torch._check(samples.shape[0] > 1)
        found = model(u[samples], alphas[kinds, samples], points)
        count, places = u.shape[0], torch.arange(rows.shape[0], device=rows.device)
        first, second, third = (found[count + number * rows.shape[0] + places] for number in range(3))
        bend = ((first - second) - (second - third)) * ((1 + STEP) / (2 * STEP**2))
        parabola = first + (first - second) / STEP + bend
        swerve = found[rows] - parabola
        allowed = (bend.square() + (ROUNDING * first).square()).sum(dim=1, keepdim=True)
        share = allowed / (allowed + swerve.square().sum(dim=1, keepdim=True) + 1e-20)
        trust = share.square() / (share.square() + (1 - share).square())
        return found[:count].index_put((rows,), parabola + trust * swerve)
