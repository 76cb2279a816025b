"""A user's residual as an estimate of the error in the outputs, so that it needs no weight beside the runs' error.

A residual answers far more strongly to a short wave in the outputs than to a long one. That gain is measured on the
runs for each wavelength, and divided out. For a diffusion equation this is the inverse Laplacian.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiop.errors import MultiopError
from multiop.models.batch import Outputs
from multiop.surrogate.scaling import Scaling
from multiop.training.physics.fields import Fields, ResidualGrid, along

Residual = Callable[[Fields], Tensor | Sequence[Tensor]]
Given = Mapping[str, Tensor]

# The size of a perturbation, in scaled outputs.
NUDGE = 1e-4
MEASURED_MODES = 8
# An error on the boundary fades towards the interior.
BOUNDARY_WEIGHT = 0.5
# Scaled values that differ by less than this between the runs are fixed by a boundary condition.
SAME_VALUE = 1e-4


class ResidualError:
    """Estimates from the residual how far scaled outputs are from the solution. It is calibrated on some runs.

    `given` holds the runs' physical inputs and parameters, and `outputs` their scaled outputs.
    """

    def __init__(
        self, residual: Residual, grid: ResidualGrid, scaling: Scaling, given: Given, outputs: Outputs
    ) -> None:
        self.residual, self.grid, self.scaling = residual, grid, scaling
        outputs = outputs.double()
        # On a side, a boundary condition holds in place of the equation.
        self._inner = [
            slice(None) if axis.period else slice(1, None if dim == grid.time_dim else -1)
            for dim, axis in grid.axes.items()
        ]
        self._bases = [_waves(n, inner).to(outputs) for n, inner in zip(grid.shape, self._inner, strict=True)]
        self._checked_terms(given, outputs)
        self._gains = self._measure_gains(given, outputs)
        is_same = (outputs - outputs[0]).abs().amax(dim=0) < SAME_VALUE
        self._fixed = (is_same & self._is_on_a_side().to(is_same.device)).nonzero()[:, 0]
        self._fixed_values = outputs[0, self._fixed]

    def terms(self, given: Given, outputs: Outputs) -> list[Tensor]:
        """Return what the user's function does for these scaled outputs."""
        found = self.residual(self.grid.fields({**given, **self._physical(outputs)}))
        return list(found) if isinstance(found, Sequence) else [found]

    def distances(self, given: Given, outputs: Outputs) -> Tensor:
        """Estimate each sample's L2 error in the scaled outputs."""
        outputs = outputs.double()
        on_sides = [outputs[:, self._fixed] - self._fixed_values, *self._known_differences(given, outputs)]
        parts = [
            *self.as_errors(self.terms(given, outputs)),
            *(self._spread(part) for part in on_sides if part.numel()),
        ]
        return torch.cat(parts, dim=1).norm(dim=1)

    def as_errors(self, terms: Sequence[Tensor]) -> list[Tensor]:
        """Divide each term by its gain. The results are (sample, entry), and their norm is that of an error."""
        errors = []
        for term, gain in zip(terms, self._gains, strict=True):
            if self._is_on_grid(term):
                term = term[(slice(None), *self._inner)]
                for axis, (dim, basis) in enumerate(zip(self.grid.dims, self._bases, strict=True), start=1):
                    # An early residual spoils all that follows, so in time the waves are largest at the start.
                    waves = basis.flip(1) if dim == self.grid.time_dim else basis
                    term = along(waves, term.to(basis.dtype), axis)
                errors.append((term / gain).flatten(1))
            else:
                errors.append(self._spread(term.reshape(len(term), -1) / gain))
        return errors

    def _spread(self, errors: Tensor) -> Tensor:
        """Weigh errors on a side as if they reached into the whole domain."""
        return errors * (BOUNDARY_WEIGHT * math.sqrt(math.prod(self.grid.shape) / errors.shape[1]))

    def _is_on_grid(self, term: Tensor) -> bool:
        return term.shape[1:] == self.grid.shape

    def _physical(self, outputs: Outputs) -> dict[str, Tensor]:
        parts = zip(self.scaling.outputs, outputs.split(self.scaling.output_sizes(None), dim=1), strict=True)
        return {of.variable.name: of.decode(part).unflatten(1, of.variable.shape) for of, part in parts}

    def _known_differences(self, given: Given, outputs: Outputs) -> Iterator[Tensor]:
        """Yield scaled differences that must vanish: from `u0` at t = 0, and between the two ends of a period."""
        grid = self.grid
        inputs = {variable.name: variable for variable in grid.layout.description.inputs}
        for of, part in zip(self.scaling.outputs, outputs.split(self.scaling.output_sizes(None), dim=1), strict=True):
            values = grid.aligned(of.variable, part.unflatten(1, of.variable.shape))
            for place, (dim, axis) in enumerate(grid.axes.items(), start=1):
                if axis.ring == len(axis) - 1:
                    yield (values.select(place, 0) - values.select(place, -1)).reshape(len(values), -1)
                if dim == grid.time_dim and grid.layout.coordinates[dim][0] == 0 and of.variable.name in grid.starts:
                    start = inputs[grid.starts[of.variable.name]]
                    yield values.select(place, 0).reshape(len(values), -1) - of.encode(
                        grid.aligned(start, given[start.name]).flatten(1)
                    )

    def _is_on_a_side(self) -> Tensor:
        """Return for each column of the outputs whether the equation is left out there."""
        grid = self.grid
        is_outer = torch.ones(1, *grid.shape, dtype=torch.bool)
        is_outer[(slice(None), *self._inner)] = False
        return torch.cat([self._as_output(is_outer, number)[0] for number in range(len(self.scaling.outputs))])

    def _as_output(self, values: Tensor, number: int) -> Tensor:
        """Flatten (sample, *grid) in the order of an output's own dimensions, without any added start."""
        grid = self.grid
        if grid.adds_start:
            place = 1 + grid.dims.index(str(grid.time_dim))
            values = values.narrow(place, 1, values.shape[place] - 1)
        dims = self.scaling.outputs[number].variable.dims
        return values.permute(0, *(1 + grid.dims.index(dim) for dim in dims)).flatten(1)

    @torch.enable_grad()
    def _checked_terms(self, given: Given, outputs: Outputs) -> None:
        try:
            terms: list[Any] = self.terms(given, outputs.clone().requires_grad_())
        except RuntimeError as error:
            if "numpy()" not in str(error):
                raise
            raise MultiopError("The residual calls NumPy, which has no gradients. Use torch.sin and so on.") from error
        for number, term in enumerate(terms or [None]):
            subject = "The residual" if len(terms) < 2 else f"Entry {number} of the residual"
            if not isinstance(term, Tensor) or not term.is_floating_point() or term.shape[:1] != outputs.shape[:1]:
                found = f"{term.dtype} {tuple(term.shape)}" if isinstance(term, Tensor) else type(term).__name__
                raise MultiopError(
                    f"{subject} must be a real tensor with an entry for each of the {len(outputs)} samples on its "
                    f"first axis, but is {found}. Return the residual itself, and not its norm."
                )
            if not term.requires_grad:
                raise MultiopError(f"{subject} has no gradient in the outputs. Compute it from them with PyTorch.")
            if not (term[(slice(None), *self._inner)] if self._is_on_grid(term) else term).isfinite().all():
                raise MultiopError(
                    f"{subject} is not finite on the runs. Look for a division by zero, or a root or logarithm of a "
                    "negative number."
                )

    @torch.no_grad()
    def _measure_gains(self, given: Given, outputs: Outputs) -> list[Tensor]:
        """Return each term's gain: for every wave if it lies on the grid, and otherwise one number."""
        grid, at_rest = self.grid, self.terms(given, outputs)
        sizes = self.scaling.output_sizes(None)

        def responses(shape: Tensor) -> Tensor:
            """Return each term's root mean square answer to that shape in the outputs, for a shape of size 1."""
            squares = outputs.new_zeros(len(at_rest))
            for number in range(len(sizes)):
                nudged = outputs.clone()
                nudged.split(sizes, dim=1)[number].add_(NUDGE * self._as_output(shape[None], number))
                for place, (term, before) in enumerate(zip(self.terms(given, nudged), at_rest, strict=True)):
                    change = (term - before) / NUDGE
                    change = change[(slice(None), *self._inner)] if self._is_on_grid(term) else change
                    squares[place] += change.square().mean().nan_to_num(0, 0, 0)
            return (squares / shape[tuple(self._inner)].square().mean()).sqrt()

        # The gain of a wave is taken as the sum of those along each axis, as it is for a sum of derivatives.
        rank = len(grid.shape)
        longest = responses(self._wave([0] * rank))
        by_wave = longest.view(-1, *[1] * rank)
        for axis, basis in enumerate(self._bases):
            modes = np.unique(np.geomspace(1, len(basis), MEASURED_MODES).round().astype(int)) - 1
            found = torch.stack([responses(self._wave([mode * (n == axis) for n in range(rank)])) for mode in modes])
            # Central differences are blind to the shortest waves, which must not count the more for that.
            excess = (found.cummax(dim=0).values - longest).cpu().numpy()
            curves = np.stack([np.interp(np.arange(len(basis)), modes, column) for column in excess.T])
            by_wave = by_wave + outputs.new_tensor(curves).view(
                -1, *[len(basis) if n == axis else 1 for n in range(rank)]
            )
        smooth = (
            torch.stack([responses(shape.to(outputs)) for shape in self._smooth_shapes()]).square().mean(dim=0).sqrt()
        )

        gains = []
        for number, term in enumerate(at_rest):
            gain = by_wave[number] if self._is_on_grid(term) else smooth[number]
            if not gain.max() > 0:
                raise MultiopError(
                    "The residual does not change with the outputs of the runs, so it can teach nothing."
                )
            # A derivative ignores a constant, which then counts as the longest wave that it does see.
            gains.append(gain.clamp_min(gain[gain > 1e-6 * gain.max()].min()))
        return gains

    def _wave(self, modes: Sequence[int]) -> Tensor:
        """Return the product of one wave along each axis, which is zero on the sides."""
        wave = self._bases[0].new_ones(())
        for basis, mode in zip(self._bases, modes, strict=True):
            wave = wave[..., None] * basis[mode]
        whole = wave.new_zeros(self.grid.shape)
        whole[tuple(self._inner)] = wave / wave.abs().max()
        return whole

    def _smooth_shapes(self) -> Iterator[Tensor]:
        """Yield a constant, and a slope along each axis, to which any condition on a side answers."""
        shape = self.grid.shape
        yield torch.ones(shape)
        for place, axis in enumerate(self.grid.axes.values()):
            slope = torch.linspace(-1, 1, len(axis))
            slope = (math.pi * slope).sin() if axis.period else slope
            yield slope.view([-1 if n == place else 1 for n in range(len(shape))]).expand(shape)


def _waves(points: int, inner: slice) -> Tensor:
    """Return orthonormal waves as rows, longest first. They vanish at each end that `inner` leaves out."""
    count = len(range(points)[inner])
    places = torch.arange(1, count + 1, dtype=torch.float64)
    if inner.start is None:
        # A sine and a cosine of each wavelength in turn, after the constant.
        phases = 2 * math.pi * (places // 2)[:, None] * places / count
        waves = torch.where((places % 2 == 1)[:, None] | (places == count)[:, None], phases.cos(), phases.sin())
    elif inner.stop is None:
        waves = (math.pi * (2 * places[:, None] - 1) * places / (2 * count + 1)).sin()
    else:
        waves = (math.pi * places[:, None] * places / (count + 1)).sin()
    return waves / waves.norm(dim=1, keepdim=True)
