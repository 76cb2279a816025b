"""Principal components of inputs and outputs, half whitened."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from multiop.memory import release_freed_memory

MOST_ROWS = 8192
MOST_VALUES = 12_000_000
LARGEST_EXACT = 768
MOST_WORK_FOR_POWER_STEP = 3e9
VALUES_PER_CHUNK = 1_000_000
FEWEST_SHARED_VALUES = 1_000_000
# Directions this much weaker than the first hold only float32 rounding.
NOISE_FLOOR = 1e-6
# Rows are wide if they have this many times more columns than there are rows, and this many values in all.
WIDE_RATIO, FEWEST_WIDE_VALUES = 8, 2**17
# Wide rows are folded to this many columns. It is a prime, so that no axis of a grid folds onto itself.
SKETCH_COLUMNS = 3079
# Wide rows get fewer components where a product with them would take more multiplications than this.
MOST_WIDE_WORK, FEWEST_WIDE_COMPONENTS = 3e9, 64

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
    rows = rows[: min(MOST_ROWS, max(4 * most, MOST_VALUES // max(rows.shape[1], 1)))]
    if rows.numel() > MOST_VALUES // 2:
        release_freed_memory()
    if is_wide(rows):
        return wide_components(rows, min(most, affordable_rank(rows, MOST_WIDE_WORK)), floor=floor)[0]
    centred = rows.to(torch.float64, copy=True)
    mean = centred.mean(dim=0)
    centred -= mean
    span = None
    if centred.shape[1] > LARGEST_EXACT:
        span = _leading_span(centred, min(most + 16, *centred.shape))
        centred = centred @ span
    variances, modes = torch.linalg.eigh(centred.T @ centred / len(rows))
    deviations = variances.flip(0)[:most].clamp_min(0).sqrt()
    modes = modes.flip(1)[:, :most]
    kept = _is_signal(deviations, mean, floor)
    if span is not None:
        modes = span @ modes
    return Components(mean, _with_fixed_signs(modes[:, kept]), deviations[kept])


def _is_signal(deviations: Tensor, mean: Tensor, floor: float) -> Tensor:
    return (deviations > floor * deviations[:1]) & (deviations > min(floor, 1e-7) * mean.norm() + 1e-30)


def _with_fixed_signs(modes: Tensor) -> Tensor:
    return modes * _fixed_signs(modes)


def _fixed_signs(columns: Tensor) -> Tensor:
    """Rounding decides an eigenvector's sign, so a change of units would otherwise act as a change of seed."""
    # These weights have no symmetry that a mode could share.
    weights = torch.arange(1, len(columns) + 1, dtype=columns.dtype, device=columns.device).square().sin()
    return torch.where(weights @ columns >= 0, 1, -1)


def is_wide(rows: Rows) -> bool:
    """Whether the rows are few and long, so that their components are cheaper to find among the rows."""
    count, width = rows.shape
    return count <= LARGEST_EXACT and width >= WIDE_RATIO * count and count * width >= FEWEST_WIDE_VALUES


def affordable_rank(rows: Rows, multiplications: float) -> int:
    """Return how many components wide rows may get, if each product with them is to cost about so much."""
    return max(FEWEST_WIDE_COMPONENTS, int(multiplications / rows.numel()))


def _centred_blocks(rows: Rows, mean: Tensor) -> Iterator[tuple[slice, Tensor]]:
    for start in range(0, len(mean), SKETCH_COLUMNS):
        columns = slice(start, start + SKETCH_COLUMNS)
        yield columns, rows[:, columns] - mean[columns]


def sketch_of(rows: Rows, mean: Tensor) -> Rows:
    """Return the centred rows, folded to `SKETCH_COLUMNS` columns in a way that nearly keeps their inner products."""
    # Blocks are added up with random signs. Unlike a choice of columns, that misses no local feature.
    signs = (2 * torch.randint(2, mean.shape, generator=torch.Generator().manual_seed(0)) - 1).to(rows)
    sketch = rows.new_zeros(len(rows), min(len(mean), SKETCH_COLUMNS))
    for columns, block in _centred_blocks(rows, mean):
        sketch[:, : block.shape[1]].addcmul_(block, signs[columns])
    return sketch


def mixed_rows(mixtures: Tensor, rows: Rows, mean: Tensor) -> Tensor:
    """Return mixtures @ (rows − mean) in the rows' precision, without copying the rows."""
    mixtures, mixed = mixtures.to(rows.dtype), rows.new_empty(len(mixtures), len(mean))
    for columns, block in _centred_blocks(rows, mean):
        mixed[:, columns] = mixtures @ block
    return mixed


def _sketched_components(rows: Rows, mean: Tensor, most: int, floor: float) -> tuple[Tensor, Tensor]:
    """Return the leading left singular vectors and the singular values, nearly, from one cheap pass."""
    sketch = sketch_of(rows, mean).double()
    variances, vectors = torch.linalg.eigh(sketch @ sketch.T)
    sizes = variances.flip(0).clamp_min(0).sqrt()
    rank = min(most, int(_is_signal(sizes / len(rows) ** 0.5, mean, floor).sum()))
    return _with_fixed_signs(vectors.flip(1)[:, :rank]), sizes[:rank]


def rough_components(rows: Rows, most: int, *, floor: float = NOISE_FLOOR) -> tuple[Components, Tensor]:
    """Return components of wide rows whose modes are only nearly orthonormal, and the rows' coefficients.

    This is the method of snapshots (Sirovich, 1987): the modes are mixtures of the rows. The rows are read a block of
    columns at a time, and are never copied. The modes have their precision.
    """
    mean = rows.mean(dim=0)
    vectors, sizes = _sketched_components(rows, mean, most, floor)
    modes = mixed_rows((vectors / sizes).T, rows, mean)
    return Components(mean.double(), modes.T, sizes / len(rows) ** 0.5), vectors * sizes


def wide_components(rows: Rows, most: int, *, floor: float = NOISE_FLOOR) -> tuple[Components, Tensor, float]:
    """Make `rough_components` orthonormal and principal. The last result is the mean squared norm that they omit."""
    rough, _ = rough_components(rows, most + 8, floor=floor / 2)
    modes, mean = rough.modes.T, rough.mean
    overlaps, products = mean.new_zeros(len(modes), len(modes)), mean.new_zeros(len(rows), len(modes))
    total = mean.new_zeros(())
    for columns, block in _centred_blocks(rows, mean.to(rows.dtype)):
        part = modes[:, columns]
        overlaps += part @ part.T
        products += block @ part.T
        total += block.square_().sum()
    lengths, directions = torch.linalg.eigh(overlaps)
    is_independent = lengths > 1e-3 * lengths[-1:]
    whitening = directions[:, is_independent] / lengths[is_independent].sqrt()
    _, singular_values, rotation = torch.linalg.svd(products @ whitening, full_matrices=False)
    deviations = singular_values[:most] / len(rows) ** 0.5
    deviations = deviations[_is_signal(deviations, mean, floor)]
    correction = whitening @ rotation[: len(deviations)].T
    correction = correction * _fixed_signs(products @ correction)
    for part in modes.split(SKETCH_COLUMNS, dim=1):
        part[: len(deviations)] = correction.T.to(rows.dtype) @ part
    remainder = max(0.0, float(total / len(rows) - deviations.square().sum()))
    return Components(mean, modes[: len(deviations)].T, deviations), products @ correction, remainder


def _leading_span(centred: Tensor, rank: int) -> Tensor:
    """A randomised range finder (Halko, Martinsson and Tropp, 2011), with a power step where that is cheap."""
    largest = torch.maximum(centred.max(), -centred.min()).clamp_min(1e-300)
    rows = torch.cat([(chunk / largest).float() for chunk in centred.split(256)])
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
    scaled = [part.modes.div_(part.half_scales) for part in parts]
    modes = scaled[0] if len(parts) == 1 else torch.block_diag(*scaled)
    return Components(torch.cat([part.mean for part in parts]), modes, parts[0].deviations.new_ones(modes.shape[1]))


class _SharesLargeBuffers(nn.Module):
    """Training keeps several copies of a network, and the modes of a large mesh are as large as the data."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        for buffer in self.buffers():
            if buffer.numel() >= FEWEST_SHARED_VALUES:
                memo[id(buffer)] = buffer
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return twin


class Encoder(_SharesLargeBuffers):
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
        self.weights.copy_(components.modes / components.half_scales.to(components.modes.dtype))

    def forward(self, rows: Rows) -> Rows:
        return (rows.to(self.mean.dtype) - self.mean) @ self.weights


class Decoder(_SharesLargeBuffers):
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
        # Every chunk reads all the modes, so a chunk may be as large as they are, within reason.
        values = min(max(VALUES_PER_CHUNK, self.modes.numel()), 16 * VALUES_PER_CHUNK)
        for chunk in y.split(max(1, values // y.shape[1])):
            centred = arrange(chunk.to(self.mean.dtype)) - self.mean
            coefficients.append(centred @ self.modes)
            residuals.append(centred.sub_(coefficients[-1] @ self.modes.T).square_().sum(dim=-1))
        return torch.cat(coefficients), torch.cat(residuals)

    def squared_error(self, predicted: Rows, coefficients: Rows, residual: Tensor) -> Tensor:
        """Return ‖forward(predicted) − values‖² without touching the grid. It is never 0, where √ has no gradient."""
        return (predicted * self.scales - coefficients).square().sum(dim=-1) + (residual + 1e-20)
