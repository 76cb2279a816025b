"""A first guess at a latent state: what the past says of the future, beyond what the present outputs say."""

import torch
from torch import Tensor

from multiop.models.causal.sequences import Sequences, delayed

WINDOW = 12
MOST_DRIVES = 8


def least_squares(features: Tensor, targets: Tensor, ridge: float | Tensor = 1e-8) -> Tensor:
    """Return the coefficients of a ridge regression, as (feature, target)."""
    gram = features.T @ features / len(features)
    penalties = ridge * gram.diagonal().clamp(min=1e-12)
    return torch.linalg.solve(gram + penalties.diag(), features.T @ targets / len(features))


def latent_states(sequences: Sequences, rank: int, latent: int, drives: int) -> Tensor:
    """Return states of (history, step, rank + latent): the outputs, and latent entries of unit variance.

    This is subspace identification. The future outputs are regressed on the past and on the future inputs, and the
    latent entries are the principal components of the past's share.
    """
    outputs = sequences.filled_outputs()[..., :rank]
    if not latent:
        return outputs
    window = max(1, min(WINDOW, sequences.steps // 4))
    inputs, constants = sequences.forcing[..., : min(drives, MOST_DRIVES)], sequences.forcing[..., drives:]
    past = torch.cat([delayed(values, lag) for lag in range(window) for values in (outputs, inputs)], dim=2)
    future, later_inputs = (
        torch.cat([delayed(values, -lead - 1) for lead in range(window)], dim=2) for values in (outputs, inputs)
    )
    steps = torch.arange(sequences.steps)
    rows = delayed(sequences.is_active, -window) & (steps >= window - 1) & (steps < sequences.steps - window)
    if rows.sum() < 2 * past.shape[2]:
        rows = sequences.is_active

    regressors = torch.cat([past, later_inputs, constants], dim=2)
    foreseen = past @ least_squares(regressors[rows], future[rows], 1e-6)[: past.shape[2]]
    present = torch.cat([outputs, constants], dim=2)
    foreseen = foreseen - present @ least_squares(present[rows], foreseen[rows])
    directions = torch.linalg.eigh(foreseen[rows].T @ foreseen[rows]).eigenvectors.flip(1)[:, :latent]
    components = foreseen @ directions
    components = components / components[rows].square().mean(dim=0).sqrt().clamp(min=1e-6)
    components = torch.nn.functional.pad(components.clamp(-6, 6), (0, latent - directions.shape[1]))
    return torch.cat([outputs, components], dim=2)
