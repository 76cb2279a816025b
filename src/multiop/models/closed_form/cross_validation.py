"""Choosing a ridge penalty from one eigendecomposition, with no refitting."""

import functools

import torch
from jaxtyping import Float
from pydantic import PositiveFloat
from torch import Tensor

from multiop.models.batch import Samples
from multiop.models.layers.pca import principal_components

PENALTIES = tuple(10.0**exponent for exponent in range(-14, 2))
"""They are relative to the mean of the kernel matrix's diagonal."""
SCORED_COMPONENTS = 48
FEWEST_SCORED_COMPONENTS = 24
MOST_PENALTIES = 12
FOLDS = 5
# Past this many multiplications, gaps keep the estimates that they came with.
MOST_WORK_FOR_GAPS = 2e10

Penalty = PositiveFloat | tuple[PositiveFloat, ...]
"""One for all outputs, or one for each of `Samples.quantities`, so that a noisy one does not blur the others."""


class CrossValidation:
    """Scores kernel matrices by the mean relative error of leaving out each sample, or each fold of whole groups."""

    def __init__(self, samples: Samples) -> None:
        y = samples.filled().double()
        quantities = samples.quantities
        parts = [y]
        if quantities is not None and quantities.max() < MOST_PENALTIES:
            parts = [y[:, quantities == number] for number in quantities.unique()]
        parts = [_compress(part, max(FEWEST_SCORED_COMPONENTS, SCORED_COMPONENTS // len(parts))) for part in parts]
        self.targets = torch.cat(parts, dim=1)
        self.widths = [part.shape[1] for part in parts]
        self.norms = samples.norms.double()
        self.folds = None
        if samples.groups is not None and len(samples.groups.unique()) > 1:
            fold = samples.groups.unique(return_inverse=True)[1] % FOLDS
            self.folds = [(fold == number).nonzero()[:, 0] for number in fold.unique()]

    def best_penalty(self, gram: Float[Tensor, "sample sample"]) -> tuple[float, Penalty]:
        """Return the least error of a kernel matrix, and the relative penalty that gives it."""
        variances, vectors = torch.linalg.eigh(gram)
        variances = variances.clamp_min(0)
        unit = float(gram.diagonal().mean()) or 1.0
        squares = vectors.square()
        # The targets and the vector of ones, in the basis of the eigenvectors.
        rotated = vectors.T @ self.targets
        ones = vectors.sum(dim=0)

        @functools.cache
        def errors(penalty: float) -> list[float]:
            # With an unpenalised intercept, H = G − G11ᵀG / 1ᵀG1 for G = (K + λ)⁻¹, and the residuals of a
            # block B that is left out are H_BB⁻¹ (Hy)_B.
            inverse = 1 / (variances + penalty * unit)
            pull = vectors @ (inverse * ones)  # G1
            total = ones @ (inverse * ones)  # 1ᵀG1
            residuals = vectors @ (inverse[:, None] * rotated) - pull[:, None] * ((inverse * ones) @ rotated) / total
            if self.folds is None:
                residuals = residuals / (squares @ inverse - pull**2 / total)[:, None]
            for fold in self.folds or ():
                block = (vectors[fold] * inverse) @ vectors[fold].T - pull[fold, None] * pull[fold] / total
                residuals[fold] = torch.linalg.solve_ex(block, residuals[fold]).result
            sizes = torch.stack([part.norm(dim=1) for part in residuals.split(self.widths, dim=1)])
            return (sizes / self.norms).mean(dim=1).nan_to_num(torch.inf).tolist()

        def best_for(part: int) -> tuple[float, float]:
            coarse = min(PENALTIES[::-1], key=lambda penalty: errors(penalty)[part])
            return min((errors(penalty)[part], penalty) for penalty in (coarse / 3, coarse, coarse * 3))

        least, penalties = zip(*map(best_for, range(len(self.widths))), strict=True)
        return sum(least), penalties if len(set(penalties)) > 1 else penalties[0]


def _compress(y: Tensor, components: int) -> Tensor:
    """Centre the outputs, and keep their leading components and a random sketch that has the size of the rest."""
    centred = y - y.mean(dim=0)
    if y.shape[1] <= components:
        return centred
    leading = principal_components(y, components // 2).modes
    rest = centred - centred @ leading @ leading.T
    sketch = torch.randn(y.shape[1], components // 2, dtype=y.dtype).to(y.device)
    return torch.cat([centred @ leading, rest @ sketch / sketch.shape[1] ** 0.5], dim=1)


def penalty_of_columns(penalty: Penalty, samples: Samples) -> Float[Tensor, " point"]:
    """Return the penalty that applies to each column of the outputs."""
    penalties = torch.tensor(penalty, dtype=torch.float64, device=samples.y.device)
    return penalties[samples.quantities] if isinstance(penalty, tuple) else penalties.expand(samples.y.shape[1])


def solve_for(gram: Tensor, samples: Samples, penalty: Penalty) -> tuple[Tensor, Tensor]:
    """Run `solve_dual` for the outputs of the samples, with each column's penalty. `gram` may be overwritten."""
    y = samples.filled().double()
    known = samples.gaps_mask
    if not isinstance(penalty, tuple):
        return solve_dual(gram, y, penalty, known)
    weights, intercept = torch.empty_like(y), torch.empty_like(y[0])
    for value in set(penalty):
        columns = penalty_of_columns(penalty, samples) == value
        known_here = None if known is None else known[:, columns]
        weights[:, columns], intercept[columns] = solve_dual(gram.clone(), y[:, columns], value, known_here)
    return weights, intercept


def solve_dual(gram: Tensor, y: Tensor, penalty: float, known: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return weights W and an unpenalised intercept c, so that predictions are K W + c. `gram` is overwritten.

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
    residuals = root @ (y - y.mean(dim=0))
    y = y.clone()
    for number, missing in enumerate(patterns.T):
        if missing.any() and not missing.all():
            rows, cols = missing.nonzero(), (pattern_of == number).nonzero()[:, 0]
            y[rows, cols] -= torch.linalg.lstsq(root[:, missing], residuals[:, cols], driver="gels").solution
    return y
