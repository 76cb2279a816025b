"""The error that every choice is made by: mean relative L2 on the validation samples, in physical units."""

import math

import numpy as np
import torch
from torch import Tensor

from multiop.models.model import Model
from multiop.models.samples import Samples
from multiop.surrogate.evaluation import relative
from multiop.surrogate.prediction import batch_size
from multiop.surrogate.scaling import Scaling

# Training is watched on at most this many output values, so that watching costs little.
WATCHED_VALUES = 300_000
FEWEST_WATCHED = 16


class Validation:
    def __init__(self, samples: Samples, scaling: Scaling) -> None:
        self.samples, self.scaling = samples, scaling
        self.watched = min(len(samples), max(FEWEST_WATCHED, WATCHED_VALUES // samples.y.shape[1]))

    def quick(self, model: Model) -> float:
        return self._error(model, self.samples[: self.watched])

    def full(self, model: Model) -> float:
        return self._error(model, self.samples)

    def of_training_mean(self) -> float:
        outputs = self.scaling.layout.description.outputs
        mean = torch.cat([self.scaling.of[output.name].mean.expand(output.size) for output in outputs])
        return float(relative(*self._squares(mean, self.samples)).mean())

    @torch.no_grad()
    def _error(self, model: Model, samples: Samples) -> float:
        squares, step = [], batch_size(model)
        for start in range(0, len(samples), step):
            batch = samples[start : start + step]
            scaled = model(batch.u.to(model.dtype), batch.alpha.to(model.dtype), batch.points)
            squares.append(self._squares(self.scaling.physical(scaled.cpu()), batch))
        error = float(relative(*np.concatenate(squares, axis=1)).mean())
        return error if math.isfinite(error) else math.inf

    def _squares(self, predicted: Tensor, samples: Samples) -> np.ndarray:
        true = self.scaling.physical(samples.y.cpu())
        both = torch.stack([predicted - true, true])
        return (both if samples.mask is None else both.where(samples.mask.cpu(), 0)).square().sum(dim=2).numpy()
