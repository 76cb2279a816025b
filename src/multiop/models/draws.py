"""Which samples make up a batch."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from multiop.models.base import Draw, TrainConfig
from multiop.models.batch import Samples


def row_draw(samples: Samples, recipe: TrainConfig) -> Callable[[Draw], Tensor]:
    """Rows at random, or from a few random operators where the recipe asks and operators repeat."""
    operators = recipe.operators_per_batch
    if operators is not None and samples.alpha.shape[1]:
        _, numbers, counts = torch.unique(samples.alpha, dim=0, return_inverse=True, return_counts=True)
        share = math.ceil(recipe.batch_size / operators)
        if len(counts) > operators and counts.median() > 1:
            by_operator, starts = numbers.argsort(stable=True), counts.cumsum(dim=0) - counts
            slots = torch.arange(share, device=counts.device)

            def of_few_operators(draw: Draw) -> Tensor:
                # Samples are in random order, so a run of them from a random start is a fair draw without replacement.
                chosen = draw(len(counts), operators)[:, None]
                places = (draw(len(samples), operators)[:, None] + slots) % counts[chosen]
                return by_operator[starts[chosen] + places].flatten()[: recipe.batch_size]

            return of_few_operators
    return lambda draw: draw(len(samples), recipe.batch_size)
