"""Estimating how far waves have travelled on a periodic grid, from pairs of spectra."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Complex, Float
from torch import Tensor
from torch.nn import functional

from multiop.data.schema.axis import Axis

SAMPLES = 96
FITTED_MODES = 48
CANDIDATES_PER_TURN = 192
# Each turn travelled costs this much correlation, so that the shortest equal path wins.
COST_PER_TURN = 0.1
REQUIRED_GAIN = 0.02

Form = Callable[[Tensor], Tensor]
STANDING: list[tuple[Form, int]] = [(lambda phase: phase.cos() + 0j, 1), (lambda phase: phase.sin() + 0j, 1)]
ONE_WAY: list[tuple[Form, int]] = [(lambda phase: (-1j * phase).exp(), sign) for sign in (1, -1)]


def wave_geometry(axes: Sequence[Axis]) -> tuple[Float[Tensor, "direction mode"], Float[Tensor, " mode"]]:
    """Return each axis's k and |k| for the modes of a real FFT, and how many of the full FFT's each stands for."""
    longest = max(axis.period or 1.0 for axis in axes)
    numbers = [torch.fft.fftfreq(len(axis)) * len(axis) for axis in axes[:-1]]
    numbers.append(torch.arange(len(axes[-1]) // 2 + 1.0))
    whole = torch.stack(torch.meshgrid(*numbers, indexing="ij")).flatten(1)
    k = whole * torch.tensor([longest / (axis.period or 1.0) for axis in axes])[:, None]
    # On one axis, k is |k| itself.
    geometry = torch.cat([k, k.norm(dim=0, keepdim=True)]) if len(axes) > 1 else k
    return geometry, torch.where((whole[-1] == 0) | (2 * whole[-1] == len(axes[-1])), 1.0, 2.0)


def estimate_travel(
    u: Complex[Tensor, "sample input mode"],
    y: Complex[Tensor, "sample output mode"],
    geometry: Float[Tensor, "direction mode"],
) -> tuple[Float[Tensor, "first_samples output direction"], Complex[Tensor, "2 output input"]]:
    """Find the first samples' travel s, and the gains A and B, that best explain ŷ(k) ≈ (A cos ks + B sin ks) û(k).

    Averaging samples of different speeds would wash the phase out, so each sample is followed on its own.
    Output channels are usually times in order: a path through them that never turns back settles how many
    whole turns a wave has made.
    """
    u, y = (u - u.mean(dim=0))[:SAMPLES], (y - y.mean(dim=0))[:SAMPLES]
    power = u.abs().square().sum(dim=(0, 1)) * (geometry[-1] > 0)
    strongest = power.topk(min(FITTED_MODES, len(power) - 1)).indices
    u, y, k = u[..., strongest], y[..., strongest], geometry[:, strongest]

    travel = torch.zeros(*y.shape[:2], len(k))
    moved = u[:, None, int(u.abs().square().sum(dim=(0, 2)).argmax())].expand_as(y)
    best = _correlation(moved, y, torch.ones(1, k.shape[1], dtype=y.dtype)).mean()
    for direction, wavenumbers in enumerate(k):
        before = moved
        for form, sign in _wave_forms(direction, len(k)):
            turn = sign * torch.arange(CANDIDATES_PER_TURN) * 2 * torch.pi / CANDIDATES_PER_TURN
            score, path = _forward_path(_correlation(before, y, form(turn[:, None] * wavenumbers)))
            if score > best + REQUIRED_GAIN:
                best = score
                travel[..., direction] = path * turn[1]
                moved = before * form(travel[..., direction, None] * wavenumbers)
    return travel, _gains(travel @ k, u, y)


def _wave_forms(direction: int, directions: int) -> list[tuple[Form, int]]:
    """Waves run one way along an axis, and stand in the last direction, |k|. On one axis the two coincide."""
    if directions == 1:
        return STANDING + ONE_WAY
    return STANDING if direction == directions - 1 else ONE_WAY


def _correlation(u: Tensor, y: Tensor, factors: Complex[Tensor, "candidate mode"]) -> Tensor:
    energies = (u.abs().square() @ factors.abs().square().T) * y.abs().square().sum(dim=-1, keepdim=True)
    return ((u * y.conj()) @ factors.T).real / (energies.sqrt() + 1e-20)


def _forward_path(scores: Float[Tensor, "sample output candidate"]) -> tuple[Tensor, Tensor]:
    """Return the mean score of each sample's best path, and the paths. A step is under a quarter turn."""
    turn, longest = CANDIDATES_PER_TURN, CANDIDATES_PER_TURN // 4
    cost = COST_PER_TURN / turn * torch.arange(turn)
    total = scores[:, 0] - cost
    steps = []
    for score in scores.unbind(1)[1:]:
        earlier = functional.pad(total[:, None], (longest, 0), mode="circular")[:, 0].unfold(1, longest + 1, 1)
        # A long step costs more than two short ones, which keeps the path from jumping to a mirror image.
        total, step = (earlier.flip(-1) - cost[: longest + 1] - (torch.arange(longest + 1) / longest) ** 2).max(-1)
        total = total + score
        steps.append(step)
    best, position = total.max(dim=1)
    lengths = []
    for step in reversed(steps):
        lengths.append(step.gather(1, position[:, None])[:, 0])
        position = (position - lengths[-1]) % turn
    return best.mean() / scores.shape[1], torch.stack([position, *reversed(lengths)], dim=1).cumsum(dim=1)


def _gains(phases: Float[Tensor, "sample output mode"], u: Tensor, y: Tensor) -> Tensor:
    """Fit A and B by least squares, with a penalty that leaves B at zero where nothing has moved."""
    features = torch.einsum("fsok,sik->oskfi", torch.stack([phases.cos(), phases.sin()]).to(u.dtype), u)
    features = features.flatten(3).flatten(1, 2)
    gram = features.mH @ features
    penalty = 1e-3 * gram.abs().amax() + 1e-20
    solved = torch.linalg.solve(
        gram + penalty * torch.eye(gram.shape[1]), features.mH @ y.transpose(0, 1).flatten(1)[..., None]
    )
    return solved.unflatten(1, (2, -1))[..., 0].transpose(0, 1)
