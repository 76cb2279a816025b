"""Linear ridge regression from inputs and parameters to outputs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from multiop.data.schema.description import Record, omitted_when
from multiop.data.schema.layout import Layout, total_width
from multiop.models.base import ClosedForm, Count
from multiop.models.batch import Inputs, Outputs, Params, Points, Samples
from multiop.models.closed_form.bases import Bases, BasisSizes, StoredBases
from multiop.models.closed_form.cross_validation import CrossValidation, Penalty, penalty_of_columns
from multiop.models.closed_form.dual import solve_for
from multiop.models.closed_form.reduction import needed_rank, reduced
from multiop.models.layers.pca import VALUES_PER_CHUNK

SEARCH_SAMPLES = 768
LARGEST_SYSTEM = 3072
LEAST_SAMPLES = 4096


class RidgeSettings(Record):
    """The penalty that cross-validation chose, and the inner size of the matrix's two factors."""

    penalty: Penalty
    rank: Count
    bases: BasisSizes | None = omitted_when(None)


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
        described = layout.description
        widths = map(total_width, (described.inputs, described.params, described.outputs))
        self.bases = StoredBases(settings.bases, *widths)
        features, points = sum(self.bases.feature_widths), self.bases.target_width
        # Two factors, because the full matrix of a fine grid is far larger than its rank.
        shapes = {"centre": (features,), "left": (features, settings.rank), "right": (settings.rank, points)}
        for name, shape in (shapes | {"intercept": (points,)}).items():
            self.register_buffer(name, torch.zeros(shape, dtype=self.dtype))

    @classmethod
    def solve(cls, layout: Layout, samples: Samples, must_hurry: Callable[[], bool] = lambda: False) -> Self:
        samples = reduced(samples)
        is_large = len(samples) > LEAST_SAMPLES
        # Beside a large set, the penalty of few features hardly matters.
        enough = max(SEARCH_SAMPLES // 3, 4 * (samples.u.shape[1] + samples.alpha.shape[1]))
        some = samples[: min(SEARCH_SAMPLES, enough) if is_large else SEARCH_SAMPLES]
        x = _features(some)
        x = x - x.mean(dim=0)
        penalty = CrossValidation(some).best_penalty(x @ x.T)[1]
        if is_large and must_hurry():
            return cls._fit(layout, some, penalty, is_rough=True)
        return cls._fit(layout, samples, penalty)

    def refit(self, samples: Samples) -> Self:
        return self._fit(self.layout, samples, self.settings.penalty)

    @classmethod
    def _fit(cls, layout: Layout, samples: Samples, penalty: Penalty, *, is_rough: bool = False) -> Self:
        samples = reduced(samples)
        features = samples.u.shape[1] + samples.alpha.shape[1]
        samples = samples[: LARGEST_SYSTEM if features > LARGEST_SYSTEM else max(LEAST_SAMPLES, 8 * features)]
        x = _features(samples)
        centre = x.mean(dim=0)
        x -= centre
        if features > len(x) or (samples.has_gaps and len(x) <= LEAST_SAMPLES):
            # The dual form is the smaller system, and the only one that can leave gaps out.
            left = x.T
            right, intercept, bases = solve_for(x @ x.T, samples, penalty, is_rough=is_rough)
            if features <= len(x):
                left, right = torch.eye(features, dtype=x.dtype, device=x.device), left @ right
        else:
            variances, left = torch.linalg.eigh(x.T @ x)
            unit = float(variances.sum()) / len(x) or 1.0
            damped = variances.clamp_min(0)[:, None] + unit * penalty_of_columns(penalty, samples)
            rotated = x @ left
            products, intercept = _products_and_mean(rotated, samples.filled())
            right, bases = products / damped, samples.bases or Bases()
            if bases.outputs:
                kept, bases = _needed_columns(samples.y, rotated @ right + intercept - samples.y, bases)
                right, intercept = right[:, kept], intercept[kept]
        model = cls(layout, RidgeSettings(penalty=penalty, rank=len(right), bases=bases.sizes))
        model.bases.share(bases)
        model.centre, model.left, model.right, model.intercept = centre, left.contiguous(), right, intercept
        return model

    @property
    def embeds_training_data(self) -> bool:
        """With more features than samples, the left factor is the samples themselves, or a basis spans them."""
        has_basis = self.bases.inputs is not None or self.bases.params is not None
        return has_basis or self.left.shape[0] > self.left.shape[1]

    def forward(self, u: Inputs, alpha: Params, points: Points | None = None) -> Outputs:
        features, _ = self.bases.features(u, alpha)
        return self.bases.expand((features - self.centre) @ self.left @ self.right + self.intercept)


def _features(samples: Samples) -> Tensor:
    return torch.cat([samples.u, samples.alpha], dim=1).double()


def _products_and_mean(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return xᵀ(y − mean) and the mean, without a whole copy of `y` in float64."""
    products, means = [], []
    for chunk in y.split(max(64, VALUES_PER_CHUNK // len(y)), dim=1):
        centred = chunk.to(torch.float64, copy=True)
        means.append(centred.mean(dim=0))
        products.append(x.T @ centred.sub_(means[-1]))
    return torch.cat(products, dim=1), torch.cat(means)


def _needed_columns(coefficients: Tensor, errors: Tensor, bases: Bases) -> tuple[Tensor, Bases]:
    """Return which coefficients to keep, and their bases. Errors in training are too low, so this keeps enough."""
    ranks = [len(basis.modes) for basis in bases.outputs]
    kept, outputs = [], []
    for basis, *figures in zip(bases.outputs, coefficients.split(ranks, 1), errors.split(ranks, 1), strict=True):
        rank = needed_rank(*figures) or len(basis.modes)
        kept.append(torch.arange(len(basis.modes), device=errors.device) < rank)
        outputs.append(basis.truncated(rank))
    return torch.cat(kept), replace(bases, outputs=tuple(outputs))
