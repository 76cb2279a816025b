"""Linear ridge regression from inputs and parameters to outputs."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from multiop.data.schema.description import Record
from multiop.data.schema.layout import Layout, total_width
from multiop.models.base import ClosedForm, Count
from multiop.models.batch import Inputs, Outputs, Params, Points, Samples
from multiop.models.closed_form.cross_validation import CrossValidation, Penalty, penalty_of_columns, solve_for

SEARCH_SAMPLES = 768
LARGEST_SYSTEM = 3072
LEAST_SAMPLES = 4096


class RidgeSettings(Record):
    """The penalty that cross-validation chose, and the inner size of the matrix's two factors."""

    penalty: Penalty
    rank: Count


class Ridge(ClosedForm):
    """G[α][u] = A u + B α + c, by least squares with a cross-validated penalty, in float64.

    The baseline that every other model has to beat. It is exact for one linear operator.
    """

    Settings = RidgeSettings
    is_quick = True
    centre: Tensor
    left: Tensor
    right: Tensor
    intercept: Tensor

    def __init__(self, layout: Layout, settings: RidgeSettings) -> None:
        super().__init__(layout, settings)
        features = total_width(layout.description.with_role("input", "param"))
        points = total_width(layout.description.outputs)
        # Two factors, because the full matrix of a fine grid is far larger than its rank.
        shapes = {"centre": (features,), "left": (features, settings.rank), "right": (settings.rank, points)}
        for name, shape in (shapes | {"intercept": (points,)}).items():
            self.register_buffer(name, torch.zeros(shape, dtype=self.dtype))

    @classmethod
    def solve(cls, layout: Layout, samples: Samples, must_hurry: Callable[[], bool] = lambda: False) -> Self:
        some = samples[:SEARCH_SAMPLES]
        x = _features(some)
        x = x - x.mean(dim=0)
        return cls._fit(layout, samples, CrossValidation(some).best_penalty(x @ x.T)[1])

    def refit(self, samples: Samples) -> Self:
        return self._fit(self.layout, samples, self.settings.penalty)

    @classmethod
    def _fit(cls, layout: Layout, samples: Samples, penalty: Penalty) -> Self:
        features = samples.u.shape[1] + samples.alpha.shape[1]
        samples = samples[: LARGEST_SYSTEM if features > LARGEST_SYSTEM else max(LEAST_SAMPLES, 8 * features)]
        x, y = _features(samples), samples.filled().double()
        centre = x.mean(dim=0)
        x = x - centre
        if features > len(x) or (samples.has_gaps and len(x) <= LEAST_SAMPLES):
            # The dual form is the smaller system, and the only one that can leave gaps out.
            left = x.T
            right, intercept = solve_for(x @ x.T, samples, penalty)
            if features <= len(x):
                left, right = torch.eye(features, dtype=x.dtype), left @ right
        else:
            variances, left = torch.linalg.eigh(x.T @ x)
            intercept = y.mean(dim=0)
            unit = float(variances.sum()) / len(x) or 1.0
            damped = variances.clamp_min(0)[:, None] + unit * penalty_of_columns(penalty, samples)
            right = (x @ left).T @ (y - intercept) / damped
        model = cls(layout, RidgeSettings(penalty=penalty, rank=len(right)))
        model.load_state_dict({"centre": centre, "left": left, "right": right, "intercept": intercept})
        return model

    @property
    def embeds_training_data(self) -> bool:
        """With more features than samples, the left factor is the samples themselves."""
        return self.left.shape[0] > self.left.shape[1]

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        return (torch.cat([u, alpha], dim=1) - self.centre) @ self.left @ self.right + self.intercept


def _features(samples: Samples) -> Tensor:
    return torch.cat([samples.u, samples.alpha], dim=1).double()
