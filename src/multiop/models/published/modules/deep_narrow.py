"""The deep network of fixed, narrow width."""

import torch
from torch import nn

from multiop.models.batch import Inputs, Outputs, Params
from multiop.models.published.modules.separable import Coordinates
from multiop.models.published.modules.subnetworks import MLP

WORKING_NEURONS = 4
# This lifts the values that pass through clear of the ReLU's corner.
OFFSET = 6.0


class DeepNarrow(nn.Module):
    """A plain ReLU network of (u, x) with `depth` hidden layers of width m + n + 5. It ignores α.

    That width is universal (Theorem 2 of the arbitrary-depth paper). It starts near the identity, arranged as
    in the proof: m + n neurons pass on the inputs, one the running output, and four do the work.

    Args:
        sensors: The number m of values in u.
        coordinates: The number n of coordinates of a point.
        depth: The number of hidden layers.
    """

    def __init__(self, sensors: int, coordinates: int, *, depth: int = 8) -> None:
        super().__init__()
        self.sensors = sensors
        inputs = sensors + coordinates
        self.layers = MLP(inputs, 1, width=inputs + 1 + WORKING_NEURONS, depth=depth)
        linears = [layer for layer in self.layers if isinstance(layer, nn.Linear)]
        working = slice(inputs + 1, None)
        with torch.no_grad():
            for number, layer in enumerate(linears[:-1]):
                reads = layer.weight[working].clone()
                reads[:, sensors:inputs] = 2 * torch.randn(WORKING_NEURONS, coordinates)
                nn.init.eye_(layer.weight)
                layer.weight[working] = reads
                layer.bias[: inputs + 1] = 0.0 if number else OFFSET
                if number:
                    layer.weight[inputs, working] = torch.randn(WORKING_NEURONS) / 100
                    layer.bias[working] -= OFFSET * reads[:, : inputs + 1].sum(dim=1)
            linears[-1].weight.mul_(0.01)
            linears[-1].weight[0, inputs] = 1
            linears[-1].bias.copy_(-OFFSET * linears[-1].weight[0, : inputs + 1].sum())

    def forward(self, u: Inputs, alpha: Params, x: Coordinates) -> Outputs:
        """Return (sample, point), for `x` of (point, coordinate) or (sample, point, coordinate)."""
        rows = torch.cat([u[:, None].expand(-1, x.shape[-2], -1), x.expand(u.shape[0], -1, -1)], dim=-1)
        return self.layers(rows).squeeze(-1)
