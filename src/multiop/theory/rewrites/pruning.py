"""Keeping only the trunk functions that a model uses most."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from multiop.data.align.resample import match
from multiop.errors import MultiopError, argument, whole_number
from multiop.models import name_of
from multiop.models.published.adapter import AssembledModel
from multiop.models.published.low_rank import reduced, trunk_coefficients
from multiop.models.published.modules.separable import Separable
from multiop.surrogate.scaling import Scaling
from multiop.surrogate.surrogate import Data, Surrogate, fitted_model
from multiop.theory import checks
from multiop.theory.ir.physical import published_model
from multiop.theory.rewrites.conversion import float64_copy
from multiop.theory.rewrites.orthonormal import apply_weights, check_rows, orthonormal_basis

MOST_SAMPLES = MOST_POINTS = 8192
SAMPLES_FOR_SIZE = 512
DEFAULT_TOLERANCE = 1e-3


@dataclass(frozen=True)
class TrunkSVD:
    """The SVD of a model's values over samples and points, found from its factors."""

    singular: Tensor
    for_coefficients: Tensor
    for_trunk: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, model: nn.Module, u: Tensor, alpha: Tensor, x: Tensor, weights: Any = None) -> "TrunkSVD":
        """Decompose the model's values for the samples `u` and `alpha` at the points `x`, which have `weights`."""
        if not isinstance(model, Separable):
            raise MultiopError(
                f"A {type(model).__name__} is no sum over one trunk's functions, so it has none to prune."
            )
        basis = model.trunk(x)
        to_trunk, from_trunk = orthonormal_basis(apply_weights(basis, weights))
        coefficients = trunk_coefficients(model, u, alpha, basis.shape[1]) @ from_trunk
        _, singular, right = torch.linalg.svd(apply_weights(coefficients, None), full_matrices=False)
        return cls(singular, from_trunk @ right.T, to_trunk @ right.T)

    def error(self, rank: int) -> float:
        """Return the root mean square of what keeping only `rank` functions changes."""
        return float(self.singular[rank:].norm())

    def choose_rank(self, rank: int | None, tol: float | None, size: float) -> int:
        """Return `rank` if it is given, and otherwise the least whose error is within `tol` times `size`."""
        if rank is not None:
            if tol is not None:
                raise MultiopError(f"{argument('tol')} chooses the rank, so give only one of them.")
            return min(whole_number("rank", rank, 1, 4096), len(self.singular))
        limit = size * checks.positive_number("tol", DEFAULT_TOLERANCE if tol is None else tol)
        return next(kept for kept in range(1, len(self.singular) + 1) if self.error(kept) <= limit)

    def truncate(self, model: Any, rank: int) -> nn.Module:
        """Return the model with its first `rank` singular functions, padded with zeros if it has fewer."""
        matrices = (
            nn.functional.pad(matrix[:, :rank], (0, max(0, rank - matrix.shape[1])))
            for matrix in (self.for_coefficients, self.for_trunk)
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
    """Reduce a model to fewer trunk functions. No other choice of as many changes it less on the given samples.

    Args:
        model: A module that is a sum over one trunk's functions, such as a DeepONet or an MNO.
        u: A row of inputs for each sample.
        alpha: A row of parameters for each sample, or None for a model that ignores them.
        x: Rows of coordinates, at which the change is measured.
        rank: The number of functions to keep, in place of `tol`.
        tol: The change that is allowed, as a share of the model's own root mean square. The least rank that meets it is
            used. The default is 1e-3.
        weights: The weight of each row of `x` in a quadrature. By default they are equal.

    Returns:
        A pruned float64 copy, and the root mean square of its difference from the model.
    """
    model = float64_copy(model)
    u, alpha, x = check_rows(model, u, alpha, x)
    if len(u) != len(alpha):
        raise MultiopError(f"u has {len(u)} rows, but alpha has {len(alpha)}. Each sample needs both.")
    svd = TrunkSVD.of(model, u, alpha, x, weights)
    rank = svd.choose_rank(rank, tol, svd.error(0))
    return svd.truncate(model, rank), svd.error(rank)


@torch.no_grad()
def pruned_surrogate(
    surrogate: Surrogate, data: Data, rank: int | None, tol: float | None
) -> tuple[Surrogate, dict[str, Any]]:
    """Prune all of a surrogate's outputs to one rank, and return it with the facts of `multiop theory prune --json`.

    Changes are measured on the inputs in `data`, relative to the root mean square of the predictions.
    """
    original = published_model(surrogate)
    fitted = fitted_model(surrogate)
    layout = fitted.layout
    if not isinstance(original, AssembledModel):
        raise MultiopError(f"A surrogate of the model '{name_of(original)}' cannot be stored once it is pruned.")
    if original.settings.rank is not None:
        raise MultiopError("This surrogate is pruned already. Prune the one that it came from.")
    if logarithmic := [output.name for output in layout.description.outputs if output.log]:
        raise MultiopError(f"'{logarithmic[0]}' is on a log scale, where its terms multiply. Pruning takes only sums.")
    given = match(layout, fitted.read_contents(data, with_outputs=False), with_outputs=False).given
    rows = np.random.default_rng(0).permutation(len(next(iter(given.values()))))[:MOST_SAMPLES]
    model = copy.deepcopy(original).double()
    svds, sizes = _decompose_outputs(model, fitted.scaling, {name: values[rows] for name, values in given.items()})
    rank = max(svd.choose_rank(rank, tol, size) for svd, size in zip(svds, sizes, strict=True))
    terms = max(len(svd.for_trunk) for svd in svds)
    fewest = min(terms, 2 * rank)
    if len(rows) < fewest:
        raise MultiopError(
            f"{len(rows)} samples are too few to tell which {rank} of {terms} terms matter. Give at least {fewest}."
        )

    model.operators = nn.ModuleList(
        svd.truncate(module, rank) for svd, module in zip(svds, model.operators, strict=True)
    )
    with torch.random.fork_rng(devices=[]):
        smaller = type(original)(layout, original.settings.model_copy(update={"rank": rank}))
    smaller.load_state_dict(model.state_dict())
    facts = {
        "terms_before": terms,
        "terms": rank,
        "parameters_before": original.parameter_count(),
        "parameters": smaller.parameter_count(),
        "relative_change": max(svd.error(rank) / (size or 1) for svd, size in zip(svds, sizes, strict=True)),
    }
    return Surrogate(fitted.with_model(smaller, f"it was pruned to {rank} terms")), facts


def _decompose_outputs(
    model: AssembledModel, scaling: Scaling, given: dict[str, np.ndarray]
) -> tuple[list[TrunkSVD], list[float]]:
    """Return the SVD of each output on these samples, and the root mean square of its predictions."""
    layout = model.layout
    u, alpha = scaling.given(given)
    points_by_output = model.output_points(scaling.points(given))
    svds, sizes = [], []
    for (output, module, frame), points in zip(model.parts, points_by_output, strict=True):
        output_scaling = scaling.of[output.name]
        points = points.flatten(0, -2) if layout.geometry.varies else points[~output_scaling.lowest.isnan()]
        points = points[np.random.default_rng(0).permutation(len(points))[:MOST_POINTS]]
        x = frame(points)
        # The size of a prediction counts from the physical zero, which scaling has moved.
        mean, spread = frame.levels[0].tolist()
        shift = (output_scaling.centre / output_scaling.scale).where(output_scaling.scale > 0, 0.0)
        zero = output_scaling.per_entry(shift, points=points)
        predictions = module(u[:SAMPLES_FOR_SIZE], alpha[:SAMPLES_FOR_SIZE], x) + (mean + zero) / (spread or 1)
        svds.append(TrunkSVD.of(module, u, alpha, x))
        sizes.append(float(predictions.square().mean().sqrt()))
    return svds, sizes
