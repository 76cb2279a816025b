"""Drawing the samples of a minibatch from a few operators, as the paper's training does."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from multiop.models.base import Draw, TrainConfig, uniform_rows
from multiop.models.batch import Samples


def row_draw(samples: Samples, recipe: TrainConfig) -> Callable[[Draw], Tensor]:
    """Return a draw of rows from a few random operators if the recipe asks and operators repeat, or else of any."""
    operators = recipe.operators_per_batch
    if operators is None or not samples.alpha.shape[1]:
        return uniform_rows(samples, recipe)
    _, operator_of_row, counts = torch.unique(samples.alpha, dim=0, return_inverse=True, return_counts=True)
    if len(counts) <= operators or counts.median() <= 1:
        return uniform_rows(samples, recipe)
    rows_by_operator = operator_of_row.argsort(stable=True)
    starts = counts.cumsum(dim=0) - counts
    slots = torch.arange(math.ceil(recipe.batch_size / operators), device=counts.device)

    def of_few_operators(draw: Draw) -> Tensor:
        # Samples are in random order, so a run of them from a random start is a fair draw without replacement.
        chosen = draw(len(counts), operators)[:, None]
        places = (draw(len(samples), operators)[:, None] + slots) % counts[chosen]
        return rows_by_operator[starts[chosen] + places].flatten()[: recipe.batch_size]

    return of_few_operators
