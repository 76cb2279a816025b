"""The parameters of the runs that a surrogate learned from, which tell `suggest` where there are none yet."""

from collections.abc import Sequence

import torch
from torch import Tensor

from multiop.data.schema.layout import Layout, total_width
from multiop.models.batch import Samples

MOST_RUNS, MOST_COLUMNS = 2048, 64


def design_of(layout: Layout, parts: Sequence[Samples], count: int, earlier: Tensor | None) -> Tensor | None:
    """Return the scaled (run, column) parameters of a study of `count` runs, after those of an `earlier` one.

    Only a small study without input functions is one whose next runs can be suggested. Any other keeps nothing.
    """
    description = layout.description
    if description.inputs or total_width(description.params) > MOST_COLUMNS or count > MOST_RUNS:
        return None
    alphas = [part.alpha.cpu() for part in parts] + ([] if earlier is None else [earlier])
    return torch.cat([alpha.double() for alpha in alphas]).unique(dim=0)[:MOST_RUNS]
