"""What training minimises: a sum of terms, each on a random minibatch.

A further term, such as a physics residual, is a class like `DataTerm` and a line in `TERMS`. It gets predictions from
`model.predict`, so no model needs to know of it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor

from multiop.models.base import Draw, Network, TrainConfig
from multiop.models.batch import Batch


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Run with a fresh stream of random numbers, so that a resumed fit that repeats this work gets the same."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Term(Protocol):
    """One summand of the objective, for one model and one set of training samples."""

    def draw(self, draw: Draw) -> Any:
        """Choose a minibatch. All randomness comes from `draw`, whose state a checkpoint stores."""

    def loss(self, minibatch: Any) -> Tensor:
        """Return the term on that minibatch as a scalar, with its weight applied. This draws nothing."""


class DataTerm:
    """The misfit to the training outputs: the mean relative L2 error, or the mean squared error."""

    def __init__(self, model: Network, recipe: TrainConfig, samples: Batch) -> None:
        self.is_squared = recipe.loss == "mse"
        self.estimator = model.error_estimator(samples.with_rms_errors() if self.is_squared else samples, recipe)

    def draw(self, draw: Draw) -> Any:
        return self.estimator.draw(draw)

    def loss(self, minibatch: Any) -> Tensor:
        errors = self.estimator.errors(minibatch)
        return errors.square().mean() if self.is_squared else errors.mean()


TERMS: list[Callable[[Network, TrainConfig, Batch], Term | None]] = [DataTerm]
"""Each makes a term, or None where it does not apply. Every process of a distributed fit makes the same."""


class Objective:
    """The sum of the `terms` that apply to a model, a recipe and some training samples."""

    def __init__(self, model: Network, recipe: TrainConfig, samples: Batch) -> None:
        self.model = model
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        with torch.no_grad(), seeded(0):
            terms = [make_term(model, recipe, samples) for make_term in TERMS]
        self.terms = [term for term in terms if term is not None]

    def draw(self, draw: Draw) -> list[Any]:
        """Choose a minibatch for each term."""
        return [term.draw(draw) for term in self.terms]

    def loss(self, minibatches: list[Any]) -> Tensor:
        """Add up the terms, each on its minibatch."""
        first, *others = (term.loss(minibatch) for term, minibatch in zip(self.terms, minibatches, strict=True))
        return sum(others, start=first)

    def backward(self, draw: Draw) -> Tensor:
        """Add the gradient on fresh minibatches to the model's, and return the loss."""
        loss = self.loss(self.draw(draw))
        loss.backward()
        return loss.detach()
