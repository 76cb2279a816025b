"""Keeping only the trunk functions that a model uses most."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from multiop.data.align.resample import match
from multiop.errors import MultiopError
from multiop.models import name_of
from multiop.models.published.adapter import AssembledModel
from multiop.models.published.low_rank import reduced, trunk_coefficients
from multiop.models.published.modules.separable import Separable
from multiop.surrogate.surrogate import Data, Surrogate
from multiop.theory import checks
from multiop.theory.ir.physical import published_model
from multiop.theory.rewrites.conversion import float64_copy
from multiop.theory.rewrites.orthonormal import checked_rows, orthonormal_basis, weighted

MOST_SAMPLES = MOST_POINTS = 8192
DEFAULT_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Spectrum:
    """The SVD of a model's values over samples and points, found from its factors."""

    singular: Tensor
    for_coefficients: Tensor
    for_trunk: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, model: nn.Module, u: Tensor, alpha: Tensor, x: Tensor, weights: Any = None) -> "Spectrum":
        if not isinstance(model, Separable):
            raise MultiopError(
                f"A {type(model).__name__} is no sum over one trunk's functions, so it has none to prune."
            )
        basis = model.trunk(x)
        to_trunk, from_trunk = orthonormal_basis(weighted(basis, weights))
        coefficients = trunk_coefficients(model, u, alpha, basis.shape[1]) @ from_trunk
        _, singular, right = torch.linalg.svd(weighted(coefficients, None), full_matrices=False)
        return cls(singular, from_trunk @ right.T, to_trunk @ right.T)

    def error(self, rank: int) -> float:
        return float(self.singular[rank:].norm())

    def rank(self, rank: int | None, tol: float | None, size: float) -> int:
        if rank is not None:
            if tol is not None:
                raise MultiopError("--tol chooses the rank, so give only one of them.")
            return min(checks.whole("rank", rank, 1, 4096), len(self.singular))
        limit = size * checks.positive("tol", DEFAULT_TOLERANCE if tol is None else tol)
        return next(kept for kept in range(1, len(self.singular) + 1) if self.error(kept) <= limit)

    def pruned(self, model: Any, rank: int) -> nn.Module:
        matrices = (
            nn.functional.pad(m[:, :rank], (0, max(0, rank - m.shape[1])))
            for m in (self.for_coefficients, self.for_trunk)
        )
        return reduced(model, *matrices)


def prune(
    model: nn.Module,
    u: Any,
    alpha: Any,
    x: Any,
    *,
    rank: int | None = None,
    tol: float | None = None,
    weights: Any = None,
) -> tuple[nn.Module, float]:
    """A float64 copy with `rank` trunk functions, and the root mean square of what that changes.

    No other choice of that many changes less on the samples (the rows of `u` with those of `alpha`) at the
    points `x`, whose quadrature has `weights`. `tol`, by default 1e-3, chooses the least rank whose change is
    within that share of the model's own root mean square.
    """
    model = float64_copy(model)
    u, alpha, x = checked_rows(model, u, alpha, x)
    if len(u) != len(alpha):
        raise MultiopError(f"u has {len(u)} rows, but alpha has {len(alpha)}. Each sample needs both.")
    spectrum = Spectrum.of(model, u, alpha, x, weights)
    rank = spectrum.rank(rank, tol, spectrum.error(0))
    return spectrum.pruned(model, rank), spectrum.error(rank)


@torch.no_grad()
def pruned_surrogate(
    surrogate: Surrogate, data: Data, rank: int | None, tol: float | None
) -> tuple[Surrogate, dict[str, Any]]:
    """With one rank for all outputs. Changes are relative to the root mean square of the predictions."""
    original, layout, scaling = published_model(surrogate), surrogate._layout, surrogate._scaling
    if not isinstance(original, AssembledModel):
        raise MultiopError(f"A surrogate of the model '{name_of(original)}' cannot be stored once it is pruned.")
    if original.settings.rank is not None:
        raise MultiopError("This surrogate is pruned already. Prune the one that it came from.")
    if logarithmic := [output.name for output in layout.description.outputs if output.log]:
        raise MultiopError(f"'{logarithmic[0]}' is on a log scale, where its terms multiply. Pruning takes only sums.")
    given = match(layout, surrogate._contents(data, with_outputs=False), with_outputs=False).given
    rows = np.random.default_rng(0).permutation(len(next(iter(given.values()))))[:MOST_SAMPLES]
    given = {name: values[rows] for name, values in given.items()}
    (u, alpha), model, spectra = scaling.given(given), copy.deepcopy(original).double(), []
    for (output, module, frame), points in zip(model.parts, model._points(scaling.points(given)), strict=True):
        points = points.flatten(0, -2) if layout.geometry.varies else points[~scaling.of[output.name].lowest.isnan()]
        points = points[np.random.default_rng(0).permutation(len(points))[:MOST_POINTS]]
        x, of, (mean, spread) = frame(points), scaling.of[output.name], frame.levels[0].tolist()
        # The size of a prediction counts from the physical zero, which scaling has moved.
        zero = of.per_entry((of.centre / of.scale).where(of.scale > 0, 0.0), points=points)
        size = (module(u[:512], alpha[:512], x) + (mean + zero) / (spread or 1)).square().mean().sqrt()
        spectra.append((Spectrum.of(module, u, alpha, x), float(size)))
    rank = max(spectrum.rank(rank, tol, size) for spectrum, size in spectra)
    terms = max(len(spectrum.for_trunk) for spectrum, _ in spectra)
    if len(u) < (fewest := min(terms, 2 * rank)):
        raise MultiopError(
            f"{len(u)} samples are too few to tell which {rank} of {terms} terms matter. Give at least {fewest}."
        )

    model.operators = nn.ModuleList(
        s.pruned(module, rank) for (s, _), module in zip(spectra, model.operators, strict=True)
    )
    with torch.random.fork_rng(devices=[]):
        smaller = type(original)(layout, original.settings.model_copy(update={"rank": rank}))
    smaller.load_state_dict(model.state_dict())
    facts = {
        "terms_before": terms,
        "terms": rank,
        "parameters_before": original.parameter_count(),
        "parameters": smaller.parameter_count(),
        "relative_change": max(spectrum.error(rank) / (size or 1) for spectrum, size in spectra),
    }
    return surrogate._rewritten(smaller, f"it was pruned to {rank} terms"), facts
