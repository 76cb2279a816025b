"""The error that every choice is made by: mean relative L2 on the validation samples, in physical units."""

import math

import numpy as np
import torch
from torch import Tensor

from multiop.models.model import Model
from multiop.models.samples import Outputs, Samples
from multiop.surrogate.evaluation import relative
from multiop.surrogate.prediction import batch_size
from multiop.surrogate.scaling import VALUES_PER_CHUNK, Scaling

# Training is watched on at most this many output values, so that watching costs little.
WATCHED_VALUES = 300_000
FEWEST_WATCHED = 16


@torch.no_grad()
def predicted(model: Model, samples: Samples) -> Outputs:
    """Scaled, and on the CPU."""
    step = batch_size(model, samples.y.device)
    batches = (samples[start : start + step] for start in range(0, len(samples), step))
    return torch.cat([model(b.u.to(model.dtype), b.alpha.to(model.dtype), b.points).cpu() for b in batches])


class Validation:
    def __init__(self, samples: Samples, scaling: Scaling) -> None:
        self.samples, self.scaling, self._on_cpu = samples, scaling, samples.to(torch.device("cpu"))
        self.watched = min(len(samples), max(FEWEST_WATCHED, WATCHED_VALUES // samples.y.shape[1]))

    def predictions(self, model: Model) -> Outputs:
        return predicted(model, self.samples)

    def quick(self, model: Model) -> float:
        return self.error(predicted(model, self.samples[: self.watched]))

    def of_training_mean(self) -> float:
        outputs = self.scaling.layout.description.outputs
        means = [self.scaling.of[output.name] for output in outputs]
        scaled = torch.cat([of.encode(of.mean).expand(of.variable.size) for of in means])
        return self.error(scaled.expand(len(self.samples), -1))

    def error(self, predictions: Outputs) -> float:
        """Of the first samples."""
        step = math.ceil(VALUES_PER_CHUNK / predictions.shape[1])
        chunks = enumerate(predictions.split(step))
        squares = [self._squares(chunk, self._on_cpu[n * step : n * step + len(chunk)]) for n, chunk in chunks]
        error = float(relative(*np.concatenate(squares, axis=1)).mean())
        return error if math.isfinite(error) else math.inf

    def _squares(self, predictions: Tensor, samples: Samples) -> np.ndarray:
        true = self.scaling.physical(samples.y)
        both = torch.stack([self.scaling.physical(predictions) - true, true])
        return (both if samples.mask is None else both.where(samples.mask, 0)).square().sum(dim=2).numpy()
