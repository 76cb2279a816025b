"""How far along an axis an input's influence reaches, judged by linear fits."""

import numpy as np
import torch
from torch import Tensor

from multiop.models.batch import Samples
from multiop.models.layers.grid_view import GridView
from multiop.models.layers.pca import principal_components

ROWS = 16384
MOST_FEATURES = 512
OUTPUT_COMPONENTS = 16
# A window is wide enough once the rest of the axis explains less than this share of what it leaves.
NEGLIGIBLE_SHARE = 0.01
# Effects too weak or too nonlinear for a linear fit to see reach further.
MARGIN = 3


def whole_radius(view: GridView) -> int:
    """Return the radius, in points, at which a window anywhere covers the whole axis."""
    ring = view.axes[0].ring
    return ring // 2 if ring else view.shape[0] - 1


def reach_of_influence(view: GridView, samples: Samples) -> int:
    """Return a radius, in points, beyond which the inputs no longer help to predict the outputs at the centre."""
    samples = samples[:4096]
    whole = whole_radius(view)
    ring = view.axes[0].ring
    fields = view(samples.u, samples.alpha)[0].cpu()
    rows = torch.arange(ROWS) % len(samples)
    centres = torch.randint(view.shape[0], (ROWS,))
    y = view.to_grid(samples.filled())[rows, centres].cpu().double()
    components = principal_components(y, OUTPUT_COMPONENTS)

    # Nearest first, and thinned out with distance on a long axis.
    count = max(2, MOST_FEATURES // (2 * fields.shape[-1]))
    distances = np.unique(np.geomspace(1, whole, count).round()) if whole > count else np.arange(1, whole + 1)
    offsets = torch.tensor([0, *(side * int(distance) for distance in distances for side in (-1, 1))])
    index = centres[:, None] + offsets
    index = index % ring if ring else index.clamp(0, view.shape[0] - 1)
    x = fields[rows[:, None], index].flatten(1).double()
    left = _unexplained(x - x.mean(dim=0), (y - components.mean) @ components.modes)
    # Each further feature explains a little by chance alone.
    left = left / (1 - torch.arange(1, len(left) + 1) / min(ROWS, len(samples) * view.shape[0])).clamp_min(0.1)
    by_offset = left[fields.shape[-1] - 1 :: fields.shape[-1]]
    first_enough = int((by_offset <= (1 + NEGLIGIBLE_SHARE) * by_offset.min()).int().argmax())
    return min(whole, MARGIN * abs(int(offsets[first_enough])) + 2)


def _unexplained(x: Tensor, y: Tensor) -> Tensor:
    """Return the residual energy of least squares on the first 1, 2, … columns, all from one Cholesky factor."""
    gram = x.T @ x
    gram.diagonal().add_(1e-9 * gram.diagonal().mean() + 1e-30)
    explained = torch.linalg.solve_triangular(torch.linalg.cholesky(gram), x.T @ y, upper=False)
    return (y.square().sum() - explained.square().sum(dim=1).cumsum(dim=0)).clamp_min(0)
