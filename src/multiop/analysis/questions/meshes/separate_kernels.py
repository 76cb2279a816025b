"""A kernel of its own for each number of a response surface.

A volume is smooth and exact, whereas a peak stress is noisy and follows other parameters. With some twenty runs, one
kernel for both errs about twice as much.
"""

from dataclasses import replace

import numpy as np
import torch

from multiop.data.operator_data import OperatorData
from multiop.data.schema.layout import Layout
from multiop.models.base import Model
from multiop.models.batch import Inputs, Outputs, Params, Points, Samples
from multiop.models.meshes.kernel_ridge import FIRST_GAIN, fit_kernel_ridge, gram
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.uncertainty.held_out import measure_held_out_errors


class SeparateKernels(Model):
    """One kernel ridge regression on the parameters for each output. It is never stored."""

    dtype = torch.float64
    anchors: torch.Tensor

    def __init__(self, layout: Layout, samples: Samples) -> None:
        super().__init__(layout, None)
        self.register_buffer("anchors", samples.alpha.double())
        anchors, columns = self.anchors.numpy(), samples.y.double().numpy().T
        start = np.full(anchors.shape[1], FIRST_GAIN / np.sqrt(anchors.shape[1]))
        self.ridges = [fit_kernel_ridge(anchors, column[:, None], [start], lambda: False) for column in columns]

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        given, anchors = alpha.cpu().numpy(), self.anchors.cpu().numpy()
        columns = [gram(given, anchors, ridge.gains, ridge.is_gaussian) @ ridge.weights for ridge in self.ridges]
        return torch.from_numpy(np.hstack(columns)).to(alpha.device)


def with_separate_kernels(fitted: FittedModel, data: OperatorData) -> FittedModel:
    """Replace a surrogate's model, and the errors of whole runs that bound its quantities. The latest come first."""
    assert fitted.intervals is not None
    samples = fitted.scaling.samples(data, np.arange(len(data)))[torch.arange(len(data)).flip(0)]
    model = SeparateKernels(fitted.layout, samples)
    left_out = samples.y - torch.from_numpy(np.hstack([ridge.residuals for ridge in model.ridges])).to(samples.y)
    fitted.intervals.tensors.update(measure_held_out_errors(model, fitted.scaling, samples, left_out))
    return replace(fitted, model=model)
