"""Choosing a ridge penalty from one eigendecomposition, with no refitting."""

import functools

import torch
from jaxtyping import Float
from pydantic import PositiveFloat
from torch import Tensor

from multiop.models.batch import Samples
from multiop.models.closed_form.reduction import columns_of_quantities
from multiop.models.layers.pca import SKETCH_COLUMNS, principal_components, sketch_of

PENALTIES = tuple(10.0**exponent for exponent in range(-14, 2))
"""They are relative to the mean of the kernel matrix's diagonal."""
SCORED_COMPONENTS = 48
FEWEST_SCORED_COMPONENTS = 24
FOLDS = 5
# With two samples every penalty scores alike, since each is predicted by the other. This one interpolates them.
UNTESTED_PENALTY = 1e-10

Penalty = PositiveFloat | tuple[PositiveFloat, ...]
"""One for all outputs, or one for each of `Samples.quantities`, so that a noisy one does not blur the others."""


class CrossValidation:
    """Scores kernel matrices by the mean relative error of leaving out each sample, or each fold of whole groups."""

    def __init__(self, samples: Samples) -> None:
        y = samples.filled()
        parts = [y[:, columns] for columns in columns_of_quantities(samples)]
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

        if len(gram) <= 2:
            return sum(errors(1.0)), UNTESTED_PENALTY
        least, penalties = zip(*map(best_for, range(len(self.widths))), strict=True)
        return sum(least), penalties if len(set(penalties)) > 1 else penalties[0]


def _compress(y: Tensor, components: int) -> Tensor:
    """Centre the outputs, and keep their leading components and a random sketch that has the size of the rest."""
    if y.shape[1] > SKETCH_COLUMNS:
        y = sketch_of(y, y.mean(dim=0))
    centred = y - y.mean(dim=0, dtype=torch.float64)
    if y.shape[1] <= components:
        return centred
    leading = principal_components(y, components // 2).modes.double()
    sketch = torch.randn(y.shape[1], components // 2, dtype=torch.float64).to(y.device)
    sketch_of_rest = (sketch - leading @ (leading.T @ sketch)) / sketch.shape[1] ** 0.5
    return centred @ torch.cat([leading, sketch_of_rest], dim=1)


def penalty_of_columns(penalty: Penalty, samples: Samples) -> Float[Tensor, " point"]:
    """Return the penalty that applies to each column of the outputs."""
    penalties = torch.tensor(penalty, dtype=torch.float64, device=samples.y.device)
    return penalties[samples.quantities] if isinstance(penalty, tuple) else penalties.expand(samples.y.shape[1])
