"""Principal components of inputs and outputs, half whitened."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

MOST_ROWS = 8192
MOST_VALUES = 12_000_000
LARGEST_EXACT = 768
MOST_WORK_FOR_POWER_STEP = 3e9
VALUES_PER_CHUNK = 1_000_000
# Directions this much weaker than the first hold only float32 rounding.
NOISE_FLOOR = 1e-6

Rows = Float[Tensor, "*row _feature"]


@dataclass(frozen=True)
class Components:
    """The mean of some rows, and their principal directions with the standard deviation along each, largest first."""

    mean: Float[Tensor, " feature"]
    modes: Float[Tensor, "feature component"]
    deviations: Float[Tensor, " component"]

    def __len__(self) -> int:
        return len(self.deviations)

    @property
    def half_scales(self) -> Tensor:
        """The scales (λᵢλ₁)^¼, by which weak components gain weight without drowning the strong in their noise."""
        return (self.deviations * self.deviations[:1]).sqrt()


def principal_components(rows: Rows, most: int, *, floor: float = NOISE_FLOOR) -> Components:
    """Find up to `most` components, of deviation above `floor` times the first's. Constant rows give none."""
    rows = rows[: min(MOST_ROWS, max(4 * most, MOST_VALUES // max(rows.shape[1], 1)))].double()
    mean = rows.mean(dim=0)
    centred = rows - mean
    span = None
    if centred.shape[1] > LARGEST_EXACT:
        span = _leading_span(centred, min(most + 16, *centred.shape))
        centred = centred @ span
    variances, modes = torch.linalg.eigh(centred.T @ centred / len(rows))
    deviations = variances.flip(0)[:most].clamp_min(0).sqrt()
    modes = modes.flip(1)[:, :most]
    kept = (deviations > floor * deviations[:1]) & (deviations > 1e-7 * mean.norm() + 1e-30)
    if span is not None:
        modes = span @ modes
    return Components(mean, _with_fixed_signs(modes[:, kept]), deviations[kept])


def _with_fixed_signs(modes: Tensor) -> Tensor:
    """Rounding decides an eigenvector's sign, so a change of units would otherwise act as a change of seed."""
    # These weights have no symmetry that a mode could share.
    weights = torch.arange(1, len(modes) + 1, dtype=modes.dtype, device=modes.device).square().sin()
    return modes.where(weights @ modes >= 0, -modes)


def _leading_span(centred: Tensor, rank: int) -> Tensor:
    """A randomised range finder (Halko, Martinsson and Tropp, 2011), with a power step where that is cheap."""
    rows = (centred / centred.abs().max().clamp_min(1e-300)).float()
    span = torch.randn(rows.shape[1], rank).to(rows.device)
    for _ in range(2 if rows.numel() * rank <= MOST_WORK_FOR_POWER_STEP else 1):
        span = torch.linalg.qr(rows.T @ torch.linalg.qr(rows @ span).Q).Q
    # Orthonormal to float64, as the errors that are computed on coefficients assume.
    span = span.double()
    return torch.linalg.solve_triangular(torch.linalg.cholesky(span.T @ span).T, span, upper=True, left=False)


def side_by_side(rows: Rows, widths: Sequence[int], most: int) -> Components:
    """Find the components of each variable separately, already scaled, so that no variable hides another."""
    parts = [principal_components(part, most) for part in rows.split(list(widths), dim=-1)]
    if not parts:
        return principal_components(rows, most)
    modes = torch.block_diag(*(part.modes / part.half_scales for part in parts))
    return Components(torch.cat([part.mean for part in parts]), modes, modes.new_ones(modes.shape[1]))


class Encoder(nn.Module):
    """Maps values to their half-whitened principal components."""

    mean: Tensor
    weights: Tensor

    def __init__(self, features: int, components: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("weights", torch.zeros(features, components))

    def init_from(self, components: Components) -> None:
        """Fill the buffers, which are zero until then or until a state is loaded."""
        self.mean.copy_(components.mean)
        self.weights.copy_(components.modes / components.half_scales)

    def forward(self, rows: Rows) -> Rows:
        return (rows.to(self.mean.dtype) - self.mean) @ self.weights


class Decoder(nn.Module):
    """Maps half-whitened coefficients of orthonormal modes to values."""

    mean: Tensor
    modes: Tensor
    scales: Tensor

    def __init__(self, components: int, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("modes", torch.zeros(features, components))
        self.register_buffer("scales", torch.ones(components))

    def init_from(self, components: Components) -> None:
        """Fill the buffers, which hold no modes until then or until a state is loaded."""
        self.mean.copy_(components.mean)
        self.modes.copy_(components.modes)
        self.scales.copy_(components.half_scales)

    def forward(self, coefficients: Rows) -> Rows:
        return functional.linear(coefficients * self.scales, self.modes, self.mean)

    def targets(self, y: Tensor, arrange: Callable[[Tensor], Rows] = lambda y: y) -> tuple[Rows, Tensor]:
        """Return the exact coefficients of `arrange(y)`, and the squared residual that no coefficients remove."""
        coefficients, residuals = [], []
        for chunk in y.split(max(1, VALUES_PER_CHUNK // y.shape[1])):
            centred = arrange(chunk.to(self.mean.dtype)) - self.mean
            coefficients.append(centred @ self.modes)
            residuals.append((centred - coefficients[-1] @ self.modes.T).square().sum(dim=-1))
        return torch.cat(coefficients), torch.cat(residuals)

    def squared_error(self, predicted: Rows, coefficients: Rows, residual: Tensor) -> Tensor:
        """Return ‖forward(predicted) − values‖² without touching the grid. It is never 0, where √ has no gradient."""
        return (predicted * self.scales - coefficients).square().sum(dim=-1) + (residual + 1e-20)
