"""The loss of a random batch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from multiop.models.base import Draw, Network, TrainConfig
from multiop.models.batch import Samples


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """With random numbers of its own, so that a resumed fit that repeats this work gets the same."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Objective:
    def __init__(self, model: Network, recipe: TrainConfig, samples: Samples) -> None:
        self.model, self.is_squared = model, recipe.loss == "mse"
        if self.is_squared:
            samples = replace(samples, norms=torch.full_like(samples.norms, math.sqrt(samples.y.shape[1])))
        with torch.no_grad(), seeded(0):
            self.errors = model.batch_errors(samples, recipe)

    def backward(self, draw: Draw) -> Tensor:
        errors = self.errors(draw)
        loss = (errors.square() if self.is_squared else errors).mean()
        loss.backward()
        return loss.detach()
