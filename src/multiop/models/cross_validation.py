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
# Multiplications. Past this, gaps keep the estimates that they came with.
MOST_WORK_FOR_GAPS = 2e10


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


def solve_dual(gram: Tensor, y: Tensor, penalty: float, known: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Weights W and an unpenalised intercept c, so that predictions are K W + c. `gram` is overwritten.

    Each column is fitted to the entries that are `known` alone.
    """
    unit = float(gram.diagonal().mean()) or 1.0
    gram.diagonal().add_(penalty * unit)
    while (factor := torch.linalg.cholesky_ex(gram)).info:
        # Rounding can leave a tiny penalty short of making the matrix positive definite.
        gram.diagonal().add_(9 * penalty * unit)
        penalty *= 10
    pull = torch.cholesky_solve(torch.ones_like(y[:, :1]), factor.L)
    if known is not None:
        y = _with_neutral_gaps(y, known, factor.L, pull)
    mean = y.mean(dim=0)
    weights = torch.cholesky_solve(y - mean, factor.L)
    intercept = weights.sum(dim=0) / pull.sum()
    return weights - pull * intercept, mean + intercept


def _with_neutral_gaps(y: Tensor, known: Tensor, factor: Tensor, pull: Tensor) -> Tensor:
    """Fill each gap with the value that gives it no weight, which equals leaving it out."""
    patterns, pattern_of = (~known).unique(dim=1, return_inverse=True)
    if (len(y) * patterns.sum(dim=0).double().square()).sum() > MOST_WORK_FOR_GAPS:
        return y
    # W = RᵀR y. Least squares on R is far better conditioned than a solve with RᵀR.
    root = torch.linalg.solve_triangular(factor, torch.eye(len(y), dtype=y.dtype, device=y.device), upper=False)
    root = root - root.sum(dim=1, keepdim=True) * (pull.T / pull.sum())
    y, residuals = y.clone(), root @ (y - y.mean(dim=0))
    for number, missing in enumerate(patterns.T):
        if missing.any() and not missing.all():
            rows, cols = missing.nonzero(), (pattern_of == number).nonzero()[:, 0]
            y[rows, cols] -= torch.linalg.lstsq(root[:, missing], residuals[:, cols], driver="gels").solution
    return y
