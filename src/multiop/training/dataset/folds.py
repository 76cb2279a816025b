"""Splitting a small set in several ways, so that more samples than the validation samples can judge a model."""

from typing import NamedTuple

import torch
from torch import Tensor

from multiop.models.batch import Samples

FOLDS = 5
# Up to this many times as many training as validation samples, slightly larger folds hold out every sample.
MOST_PARTS_TO_COVER = 6


class Fold(NamedTuple):
    """The rows of a set that are held out, and all the others."""

    held: Tensor
    others: Tensor


def folds_of(samples: Samples, training_count: int) -> list[Fold]:
    """Split training samples that are followed by the validation samples, which the first fold holds out.

    The other folds hold out about as many training samples each, in whole groups, and no sample twice.
    """
    rows = torch.arange(len(samples), device=samples.device)
    is_training = rows < training_count
    groups = rows[is_training]
    if samples.groups is not None:
        groups = samples.groups[is_training].unique(return_inverse=True)[1]
    parts = round(training_count / (len(samples) - training_count))
    if parts <= MOST_PARTS_TO_COVER:
        parts = FOLDS - 1

    folds = [Fold(rows[~is_training], rows[is_training])]
    for part in range(FOLDS - 1):
        is_held = torch.zeros_like(is_training)
        is_held[is_training] = groups % parts == part
        if is_held.any() and (~is_held).sum() > 1:
            folds.append(Fold(rows[is_held], rows[~is_held]))
    return folds
