"""Solving ridge regression in its dual form, with a weight for each sample."""

from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from multiop.models.batch import Samples
from multiop.models.closed_form.bases import Bases, Basis
from multiop.models.closed_form.cross_validation import Penalty
from multiop.models.closed_form.reduction import columns_of_quantities, needed_rank, on_sufficient_basis, order_of
from multiop.models.layers.pca import FEWEST_WIDE_VALUES, VALUES_PER_CHUNK

# Past this many multiplications, gaps keep the estimates that they came with.
MOST_WORK_FOR_GAPS = 2e10
# The errors on so many samples decide how many modes are kept.
JUDGED_SAMPLES = 64
# Fewer columns or samples than this leave nothing for a basis to save.
FEWEST_TO_TRUNCATE = 64


class DualSystem:
    """A kernel matrix with its penalty, factorised once. `gram` is overwritten, and only its lower half is read."""

    def __init__(self, gram: Float[Tensor, "sample sample"], penalty: float) -> None:
        unit = float(gram.diagonal().mean()) or 1.0
        gram.diagonal().add_(penalty * unit)
        while (result := torch.linalg.cholesky_ex(gram)).info:
            # Rounding can leave a tiny penalty short of making the matrix positive definite.
            gram.diagonal().add_(9 * penalty * unit)
            penalty *= 10
        self.factor = result.L
        self.pull = self._divide(torch.ones_like(gram[:, :1]))

    def _divide(self, columns: Tensor) -> Tensor:
        # `cholesky_solve` would copy the factor on every call.
        half = torch.linalg.solve_triangular(self.factor, columns, upper=False)
        return torch.linalg.solve_triangular(self.factor.T, half, upper=True)

    def solve(self, y: Tensor, known: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return weights W and an unpenalised intercept c, so that predictions are K W + c.

        Each column is fitted to the entries that are `known` alone.
        """
        if known is not None:
            y = self._with_neutral_gaps(y.double(), known)
        weights, intercept = self.factor.new_empty(y.shape), self.factor.new_empty(y.shape[1])
        step = max(256, VALUES_PER_CHUNK // len(y))
        for start in range(0, y.shape[1], step):
            columns = slice(start, start + step)
            values = y[:, columns].double()
            mean = values.mean(dim=0)
            solved = self._divide(values - mean)
            shift = solved.sum(dim=0) / self.pull.sum()
            weights[:, columns], intercept[columns] = solved - self.pull * shift, mean + shift
        return weights, intercept

    def left_out_errors(self, y: Tensor, count: int) -> Float[Tensor, "last value"]:
        """Return the error on each of the last `count` rows, of the solution that leaves that row out."""
        units = self.factor.new_zeros(len(y), count)
        units[-count:].fill_diagonal_(1)
        # These are the last rows of the matrix H of `CrossValidation.best_penalty`.
        rows = self._divide(units).T - self.pull[-count:] * (self.pull.T / self.pull.sum())
        rows = rows / rows[:, -count:].diagonal()[:, None]
        return rows @ (y - y.mean(dim=0, dtype=torch.float64))

    def _with_neutral_gaps(self, y: Tensor, known: Tensor) -> Tensor:
        """Fill each gap with the value that gives it no weight, which equals leaving it out."""
        patterns, pattern_of = (~known).unique(dim=1, return_inverse=True)
        if (len(y) * patterns.sum(dim=0).double().square()).sum() > MOST_WORK_FOR_GAPS:
            return y
        # W = RᵀR y. Least squares on R is far better conditioned than a solve with RᵀR.
        identity = torch.eye(len(y), dtype=y.dtype, device=y.device)
        root = torch.linalg.solve_triangular(self.factor, identity, upper=False)
        root = root - root.sum(dim=1, keepdim=True) * (self.pull.T / self.pull.sum())
        residuals = root @ (y - y.mean(dim=0))
        y = y.clone()
        for number, missing in enumerate(patterns.T):
            if missing.any() and not missing.all():
                rows, cols = missing.nonzero(), (pattern_of == number).nonzero()[:, 0]
                y[rows, cols] -= torch.linalg.lstsq(root[:, missing], residuals[:, cols], driver="gels").solution
        return y


class DualSolution(NamedTuple):
    """K @ weights + intercept gives the outputs, or their coefficients if `bases` has any for them."""

    weights: Tensor
    intercept: Tensor
    bases: Bases


def solve_for(gram: Tensor, samples: Samples, penalty: Penalty, *, is_rough: bool = False) -> DualSolution:
    """Solve for each quantity with its own penalty, on no more modes than its accuracy needs. `gram` is overwritten.

    A rough solution spends no time on finding a basis for outputs that come without one.
    """
    bases, y, known = samples.bases or Bases(), samples.filled(), samples.gaps_mask
    columns = columns_of_quantities(samples)
    penalties = penalty if isinstance(penalty, tuple) else (penalty,) * len(columns)
    is_large = y.numel() >= FEWEST_WIDE_VALUES and min(y.shape) >= FEWEST_TO_TRUNCATE
    may_truncate = bool(bases.outputs) or (is_large and known is None and not is_rough)

    # The quantities are taken by penalty, so that only one factorisation is held at a time.
    found: dict[int, tuple[Tensor, Tensor, Basis | None]] = {}
    for value in sorted(set(penalties)):
        system = DualSystem(gram.clone() if isinstance(penalty, tuple) else gram, value)
        for number in (number for number, own in enumerate(penalties) if own == value):
            targets, basis = y[:, columns[number]], None
            if may_truncate:
                targets, basis = _truncated(system, targets, bases.outputs[number] if bases.outputs else None)
            found[number] = *system.solve(targets, None if known is None else known[:, columns[number]]), basis
    parts = [found[number] for number in range(len(columns))]

    order = bases.order if bases.outputs else order_of(columns)
    kept = tuple(basis for _, _, basis in parts if basis is not None)
    if len(kept) == len(parts):
        weights, intercept = _side_by_side(parts)
        return DualSolution(weights, intercept, replace(bases, outputs=kept, order=order))
    weights, intercept = _side_by_side([_without_basis(*part) for part in parts])
    return DualSolution(*((weights, intercept) if order is None else (weights[:, order], intercept[order])), bases)


def _truncated(system: DualSystem, y: Tensor, basis: Basis | None) -> tuple[Tensor, Basis | None]:
    """Return the coefficients that matter with their basis, or else `y`. With a `basis`, `y` holds its coefficients."""
    if basis is not None:
        errors = system.left_out_errors(y, min(len(y), JUDGED_SAMPLES))
        rank = needed_rank(y[-len(errors) :], errors) or y.shape[1]
        return y[:, :rank], basis.truncated(rank)
    count = min(len(y) // 4, JUDGED_SAMPLES)
    return on_sufficient_basis(y, lambda values: system.left_out_errors(values, count)) or (y, None)


def _without_basis(weights: Tensor, intercept: Tensor, basis: Basis | None) -> tuple[Tensor, Tensor, None]:
    if basis is None:
        return weights, intercept, None
    modes = basis.modes.double()
    return weights @ modes, intercept @ modes + basis.mean, None


def _side_by_side(parts: list[tuple[Tensor, Tensor, Basis | None]]) -> tuple[Tensor, Tensor]:
    if len(parts) == 1:
        return parts[0][:2]
    return torch.cat([weights for weights, _, _ in parts], dim=1), torch.cat([intercept for _, intercept, _ in parts])
