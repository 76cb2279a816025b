"""Making a surrogate agree with the solver at the designs that have been solved, without training it again.

This is space mapping. At each solved design, the parameters are shifted until the predicted fields match the solver's,
and what then remains of each quantity's error is added. A Gaussian process carries both to other designs.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from multiop.analysis.questions.quantities import QuantityModel, Values
from multiop.models.batch import Inputs, Params
from multiop.surrogate.inference.predictor import Arrays
from multiop.surrogate.uncertainty.held_out import shift_for, shiftable_columns

# Lengths are in standard deviations of the training parameters. A uniform range is about 3.5 long.
CORRELATION_LENGTH = 2.0
LONGEST_SHIFT = 1.0
# This share of the error's variance is taken for noise, such as that of meshing.
NOISE = 1e-3
ITERATIONS = 4


def _correlation(a: Params, b: Params) -> Tensor:
    """Return Matérn's kernel of order 3/2, which does not overshoot between close designs that disagree."""
    distances = math.sqrt(3) / CORRELATION_LENGTH * torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")
    return (1 + distances) * (-distances).exp()


def _inverse(anchors: Params) -> Tensor:
    return torch.linalg.inv(_correlation(anchors, anchors) + NOISE * torch.eye(len(anchors)))


@dataclass(frozen=True)
class SolverCorrection:
    """The `Correction` that solved designs give."""

    anchors: Params
    """The scaled parameters of the solved designs."""
    shift_weights: Tensor
    offset_weights: Mapping[str, Tensor]
    explored: Params
    """The anchors, and the designs that are about to be solved."""
    inverse_of_explored: Tensor

    @classmethod
    def empty(cls, width: int) -> Self:
        """Make the correction that changes nothing, for scaled parameters of this width."""
        none = torch.zeros(0, width, dtype=torch.float64)
        return cls(none, none, {}, none, torch.zeros(0, 0, dtype=torch.float64))

    @classmethod
    def fitted_to(cls, model: QuantityModel, given: Arrays, truth: Values, fields: Arrays | None, device: str) -> Self:
        """Fit to the true quantities of some designs, and to their `fields` if those are at the training points."""
        u, alpha = model.fitted.scaling.given(given)
        inverse = _inverse(alpha)
        shifts = torch.zeros_like(alpha) if fields is None else _shifts(model, u, alpha, fields)
        shifted = cls(alpha, inverse @ shifts, {}, alpha, inverse)
        predicted = QuantityModel(model.fitted, model.terms, device, shifted).values(given)
        errors = {name: np.nan_to_num(truth[name] - values, posinf=0, neginf=0) for name, values in predicted.items()}
        return replace(shifted, offset_weights={name: inverse @ torch.from_numpy(e) for name, e in errors.items()})

    def expecting(self, alpha: Params) -> Self:
        """Count these designs as explored, so that the next ones of a batch are proposed elsewhere."""
        explored = torch.cat([self.explored, alpha])
        return replace(self, explored=explored, inverse_of_explored=_inverse(explored))

    def shifts(self, alpha: Params) -> Params:
        return _correlation(alpha, self.anchors) @ self.shift_weights

    def offsets(self, name: str, alpha: Params) -> np.ndarray:
        if name not in self.offset_weights:
            return np.zeros(len(alpha))
        return (_correlation(alpha, self.anchors) @ self.offset_weights[name]).numpy()

    def remaining(self, alpha: Params) -> Tensor:
        correlations = _correlation(alpha, self.explored)
        return (1 - ((correlations @ self.inverse_of_explored) * correlations).sum(dim=1)).clamp_min(0).sqrt()


def _shifts(model: QuantityModel, u: Inputs, alpha: Params, fields: Arrays) -> Params:
    scaling, outputs = model.fitted.scaling, model.outputs
    columns, shifts = shiftable_columns(scaling), torch.zeros_like(alpha)
    if not len(columns) or not len(outputs.columns):
        return shifts
    scaled = [of.encode(of.as_tensor(fields[of.variable.name])) for of in scaling.outputs]
    truth = torch.cat(scaled, dim=1)[:, outputs.columns]

    def predict(alpha: Params) -> Tensor:
        return torch.cat(
            [outputs.scaled(*some) for some in zip(u.split(outputs.step), alpha.split(outputs.step), strict=True)]
        )

    errors = truth - predict(alpha)
    for _ in range(ITERATIONS):
        trial = shifts + shift_for(errors, alpha + shifts, columns, predict)[0]
        trial *= (LONGEST_SHIFT / trial.norm(dim=1, keepdim=True).clamp_min(1e-30)).clamp_max(1)
        trial_errors = truth - predict(alpha + trial)
        is_better = trial_errors.square().nansum(dim=1, keepdim=True) < errors.square().nansum(dim=1, keepdim=True)
        shifts, errors = trial.where(is_better, shifts), trial_errors.where(is_better, errors)
    return shifts
