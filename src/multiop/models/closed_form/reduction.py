"""Replacing wide columns by coefficients, and cutting an output's basis to the accuracy that a model has."""

from collections.abc import Callable
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from multiop.models.batch import Samples
from multiop.models.closed_form.bases import Bases, Basis
from multiop.models.layers.pca import (
    NOISE_FLOOR,
    Components,
    affordable_rank,
    is_wide,
    mixed_rows,
    principal_components,
    rough_components,
    sketch_of,
    wide_components,
)

# Past this many quantities, all share one penalty and one basis.
MOST_QUANTITIES = 12
# A Gram matrix in float64 resolves directions down to this share of the strongest.
FLOAT64_FLOOR = 1e-7
# Up to this many output values, gaps are left out exactly. Past it they are filled, so that a basis applies.
MOST_VALUES_WITH_GAPS = 4_000_000
# Truncation may raise each sample's error by this factor on average.
TOLERATED_FACTOR = 1.01
# A product with the modes of wide samples takes at most about this many multiplications.
MOST_WORK = 1.5e10
FEW_MODES, MOST_MODES = 64, 512
ROWS_PER_MODE = 4


def columns_of_quantities(samples: Samples) -> list[Tensor | slice]:
    """Return the output columns of each quantity that gets a penalty and a basis of its own."""
    quantities = samples.quantities
    if quantities is None or quantities.max() >= MOST_QUANTITIES:
        return [slice(None)]
    return [(quantities == number).nonzero()[:, 0] for number in quantities.unique()]


def order_of(columns: list[Tensor | slice]) -> Tensor | None:
    """Return `Bases.order` for quantities with these columns."""
    listed = [part for part in columns if isinstance(part, Tensor)]
    if len(listed) < 2:
        return None
    sources = torch.cat(listed)
    places = torch.arange(len(sources), dtype=torch.int32, device=sources.device)
    return torch.empty_like(places).index_put_((sources,), places)


def reduced(samples: Samples) -> Samples:
    """Return the samples with coefficients in place of each side that has far more columns than there are samples.

    A closed form is solved on the result as on the samples, and any rows of it are cheap to take. It is found only
    once for samples that came from `with_reduction`, and for their subsets.
    """
    if samples.reduction is not None:
        return samples.reduction
    if samples.bases is not None:
        return samples
    (inputs, u), (params, alpha) = (
        _decomposed(side, is_orthonormal=True) if is_wide(side) else (None, side) for side in (samples.u, samples.alpha)
    )
    result = replace(samples, u=u, alpha=alpha, points=None, bases=Bases(inputs, params))
    if not is_wide(samples.y) or (samples.y.numel() <= MOST_VALUES_WITH_GAPS and samples.has_gaps):
        return result
    columns, y = columns_of_quantities(samples), samples.filled()
    outputs, parts = zip(*(_decomposed(y[:, part], is_orthonormal=False) for part in columns), strict=True)
    quantities = torch.cat([torch.full((part.shape[1],), number) for number, part in enumerate(parts)])
    return replace(
        result,
        y=torch.cat(parts, dim=1),
        mask=None,
        quantities=quantities.to(y.device) if len(parts) > 1 else None,
        bases=Bases(inputs, params, outputs, order_of(columns)),
    )


def with_reduction(samples: Samples) -> Samples:
    """Return the same samples, which now remember what `reduced` gives if any side is wide."""
    if not any(map(is_wide, (samples.u, samples.alpha, samples.y))):
        return samples
    return samples.remembering(reduced(samples))


def _decomposed(rows: Tensor, *, is_orthonormal: bool) -> tuple[Basis, Tensor]:
    """Return a basis that leaves out only rounding, unless that is too much work, and the rows' coefficients.

    New inputs are projected on their basis, which must therefore be orthonormal. Outputs are only expanded.
    """
    most, floor = affordable_rank(rows, MOST_WORK), FLOAT64_FLOOR if rows.dtype == torch.float64 else NOISE_FLOOR
    if is_orthonormal:
        components, coefficients, remainder = wide_components(rows, most, floor=floor)
    else:
        (components, coefficients), remainder = rough_components(rows, most, floor=floor), 0.0
    if not len(components):
        coefficients = coefficients.new_zeros(len(rows), 1)
    return replace(_as_basis(components, rows.dtype), remainder=remainder), coefficients


def _as_basis(components: Components, dtype: torch.dtype) -> Basis:
    """Constant values get one mode of zeros, so that every quantity keeps a column."""
    modes = components.modes.T if len(components) else torch.zeros_like(components.mean)[None]
    return Basis(components.mean, modes.to(dtype).contiguous())


def needed_rank(
    coefficients: Float[Tensor, "sample mode"],
    errors: Float[Tensor, "sample mode"],
    squares_beyond: Tensor | float = 0.0,
    squared_errors_beyond: Tensor | float = 0.0,
) -> int | None:
    """Return the fewest modes that keep a model's errors on some samples, or None if all of them do not.

    A mode that is dropped adds its coefficient to the error in place of the model's error on it. So a mode goes if it
    is weak, and also if the model cannot predict it. The last two arguments cover what lies outside all the modes.
    """
    kept = errors.square().cumsum(dim=1)
    squares = coefficients.square()
    # These are summed from the weakest mode up, since a difference of totals would drown them.
    dropped = torch.cat([squares[:, 1:].flip(1).cumsum(dim=1).flip(1), torch.zeros_like(squares[:, :1])], dim=1)
    before = kept[:, -1] + squared_errors_beyond + 1e-300
    after = kept.T + dropped.T + squares_beyond + 1e-300
    is_enough = (after / before).clamp_min(1).sqrt().mean(dim=1) <= TOLERATED_FACTOR
    return int(is_enough.int().argmax()) + 1 if is_enough.any() else None


def on_sufficient_basis(
    y: Float[Tensor, "sample value"], errors_of: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Basis] | None:
    """Return the coefficients of `y` in a basis that keeps a model's errors, if a small one does, and that basis.

    `errors_of` gives the errors on the last rows, of the model fitted to any values in place of `y`.
    """
    mean = y.mean(dim=0)
    sketch = sketch_of(y, mean)
    errors = errors_of(sketch)
    most = min(MOST_MODES, max(1, min(y.shape) // 2))
    # A small basis costs little to try.
    small = _sufficient_modes(sketch, errors, FEW_MODES) if most >= 4 * FEW_MODES else None
    modes = _sufficient_modes(sketch, errors, most) if small is None else small
    if modes is None:
        return None
    # The sketch has given the coefficients. The modes at full width are what explains `y` best with those.
    coefficients = (sketch @ modes).double()
    coefficients -= coefficients.mean(dim=0)
    return coefficients, Basis(mean.double(), mixed_rows(torch.linalg.pinv(coefficients), y, mean))


def _sufficient_modes(y: Tensor, errors: Tensor, most: int) -> Float[Tensor, "value mode"] | None:
    """Find modes of the first rows, and judge them on the last, which are new to them as later samples will be."""
    components = principal_components(y[: -len(errors)][: ROWS_PER_MODE * most], most)
    if not len(components):
        return None
    modes = components.modes.double()

    def within_and_beyond(values: Tensor) -> tuple[Tensor, Tensor]:
        coefficients = values @ modes
        return coefficients, (values - coefficients @ modes.T).square().sum(dim=1)

    last = y[-len(errors) :].double()
    coefficients, squares_beyond = within_and_beyond(last)
    errors, squared_errors_beyond = within_and_beyond(errors)
    # Modes in the precision of `y` would add this much.
    squares_beyond += (torch.finfo(y.dtype).eps * last.norm(dim=1)).square()
    rank = needed_rank(coefficients, errors, squares_beyond, squared_errors_beyond)
    return None if rank is None else modes[:, :rank].to(y.dtype)
