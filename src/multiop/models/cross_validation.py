"""Choosing a ridge penalty from one eigendecomposition, with no refitting."""

import torch
from jaxtyping import Float
from torch import Tensor

from multiop.models.bases import principal_components
from multiop.models.samples import Samples

PENALTIES = tuple(10.0**exponent for exponent in range(-14, 2))
"""Relative to the mean of the kernel matrix's diagonal."""
SCORED_COMPONENTS = 48
FOLDS = 5


class CrossValidation:
    """The mean relative error of leaving each sample out, or each fold of whole groups."""

    def __init__(self, samples: Samples) -> None:
        y = samples.filled().double()
        self.targets, self.norms = y - y.mean(dim=0), samples.norms.double()
        if y.shape[1] > SCORED_COMPONENTS:
            # The leading components exactly, and a random sketch that keeps the size of the rest.
            leading = principal_components(y, SCORED_COMPONENTS // 2).modes
            rest = self.targets - self.targets @ leading @ leading.T
            sketch = torch.randn(y.shape[1], SCORED_COMPONENTS // 2, dtype=y.dtype).to(y.device)
            self.targets = torch.cat([self.targets @ leading, rest @ sketch / sketch.shape[1] ** 0.5], dim=1)
        self.folds = None
        if samples.groups is not None and len(samples.groups.unique()) > 1:
            fold = samples.groups.unique(return_inverse=True)[1] % FOLDS
            self.folds = [(fold == number).nonzero()[:, 0] for number in fold.unique()]

    def best_penalty(self, gram: Float[Tensor, "sample sample"]) -> tuple[float, float]:
        """The least error of a kernel matrix, and the relative penalty that gives it."""
        variances, vectors = torch.linalg.eigh(gram)
        variances, unit = variances.clamp_min(0), float(gram.diagonal().mean()) or 1.0
        rotated, squares, ones = vectors.T @ self.targets, vectors.square(), vectors.sum(dim=0)

        def error(penalty: float) -> float:
            # With an unpenalised intercept, H = G − G11ᵀG / 1ᵀG1 for G = (K + λ)⁻¹, and the residuals of a
            # block B that is left out are H_BB⁻¹ (Hy)_B.
            inverse = 1 / (variances + penalty * unit)
            total, pull = ones @ (inverse * ones), vectors @ (inverse * ones)
            residuals = vectors @ (inverse[:, None] * rotated) - pull[:, None] * ((inverse * ones) @ rotated) / total
            if self.folds is None:
                residuals = residuals / (squares @ inverse - pull**2 / total)[:, None]
            for fold in self.folds or ():
                block = (vectors[fold] * inverse) @ vectors[fold].T - pull[fold, None] * pull[fold] / total
                residuals[fold] = torch.linalg.solve_ex(block, residuals[fold]).result
            return float((residuals.norm(dim=1) / self.norms).mean().nan_to_num(torch.inf))

        coarse = min(PENALTIES[::-1], key=error)
        return min((error(penalty), penalty) for penalty in (coarse / 3, coarse, coarse * 3))


def solve_dual(gram: Tensor, y: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Weights W and an unpenalised intercept c, so that predictions are K W + c. `gram` is overwritten."""
    unit = float(gram.diagonal().mean()) or 1.0
    gram.diagonal().add_(penalty * unit)
    while (factor := torch.linalg.cholesky_ex(gram)).info:
        # Rounding can leave a tiny penalty short of making the matrix positive definite.
        gram.diagonal().add_(9 * penalty * unit)
        penalty *= 10
    mean = y.mean(dim=0)
    solved = torch.cholesky_solve(torch.cat([y - mean, torch.ones_like(y[:, :1])], dim=1), factor.L)
    weights, pull = solved[:, :-1], solved[:, -1:]
    intercept = weights.sum(dim=0) / pull.sum()
    return weights - pull * intercept, mean + intercept
