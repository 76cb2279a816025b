"""Prediction intervals: a model of the error's size, scaled by conformal calibration on held-out samples."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from multiop.data.schema.description import Variable
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError, argument, in_callers_terms, warn
from multiop.models.batch import Batch, Inputs, Outputs, Params, Points
from multiop.surrogate.evaluation.relative_l2 import is_complete
from multiop.surrogate.scaling import VALUES_PER_CHUNK
from multiop.surrogate.uncertainty.ood import OODDetector

MOST_VALUES = 2_500_000
# So many samples are used even so, or down to a fifth of them if they have more values than this.
ENOUGH_SAMPLES, MOST_WIDE_VALUES = 100, 10_000_000
FITTED_VALUES = 100_000
POSITION_HARMONICS = 4
# Each weight is shrunk as if this many more samples had shown no effect.
PRIOR_SAMPLES = 4.0
# The quantiles are stored at these levels, which crowd towards 1.
LEVELS = 1 - np.concatenate([np.linspace(1, 0.05, 191), np.geomspace(0.048, 1e-5, 100), [0]])


def calibration_count(values_per_sample: int) -> int:
    """Return the most held-out samples of this size that the intervals use."""
    fewest = int(np.clip(MOST_WIDE_VALUES // values_per_sample, ENOUGH_SAMPLES // 5, ENOUGH_SAMPLES))
    return max(fewest, MOST_VALUES // values_per_sample)


@dataclass(frozen=True)
class ConformalIntervals:
    """Intervals from the model |error| ≈ exp(w·f), with features f of the sample, the point and the prediction.

    The quantiles of |error| / exp(w·f), on samples that w was not fitted to, turn that into an interval.
    """

    ood_detector: OODDetector
    on_nodes: bool
    """Whether predictions are always at the training nodes, whose errors can then be remembered."""
    tensors: dict[str, Tensor]

    @property
    def layout(self) -> Layout:
        """The layout of the training data."""
        return self.ood_detector.scaling.layout

    @classmethod
    def calibrated(cls, ood_detector: OODDetector, on_nodes: bool, samples: Batch, predicted: Tensor) -> Self:
        """Fit intervals to the errors of `predicted`, which a model gave for samples that it was not trained on."""
        count = min(len(samples), calibration_count(samples.values_per_sample))
        dense, predicted = samples.to_dense(predicted, count)
        dense, predicted = dense.to(torch.device("cpu")), predicted.cpu()
        intervals = cls(ood_detector, on_nodes, {"samples": torch.tensor(count)})
        errors, known = (predicted - dense.y).abs_().float(), dense.known()
        predicted = predicted.float()
        if dense.mask is not None or not errors.sum().isfinite():
            known = known & predicted.isfinite()
            predicted, errors = predicted.nan_to_num(0, 0, 0), errors.masked_fill_(~known, 0)
        points = intervals._points(dense.points)
        of_samples = ood_detector.features(dense.u, dense.alpha).float()
        sizes = dense.output_sizes(intervals.layout.description.outputs)
        parts = (whole.split(sizes, dim=1) for whole in (predicted, errors, known))
        for number, (values, error, mask) in enumerate(zip(*parts, strict=True)):
            intervals._calibrate(number, of_samples, points[number], values, error, mask)
        return intervals

    def _calibrate(
        self, number: int, of_samples: Tensor, points: Tensor, predicted: Tensor, errors: Tensor, known: Tensor
    ) -> None:
        """Store the weights and quantiles of the output with this number."""
        has_gaps = not is_complete(known.numpy())
        samples, entries = known.shape
        rows, cols = _fitted_cells(known, has_gaps)
        entry_counts = known.count_nonzero(dim=1) if has_gaps else torch.full((samples,), entries)
        sums = errors.sum(dim=1)
        floor = 1e-3 * sums.sum() / entry_counts.sum().clamp_min(1) + 1e-30
        self.tensors[f"{number}.box"] = _bounding_box(points)
        if self.on_nodes:
            # An error counts as a share of its sample's mean error.
            gains = 1 / (sums / entry_counts.clamp_min(1) + floor)
            totals = gains @ errors + 1
            counts = (known.count_nonzero(dim=0) if has_gaps else torch.full((entries,), samples)) + 1
            self.tensors[f"{number}.nodes"] = (totals / counts).log()
            # Each sample is left out, so that its error does not tell it where errors are large.
            others = (totals[cols] - gains[rows] * errors[rows, cols]).clamp_min(1)
            nodes = (others / (counts[cols] - known[rows, cols].int())).log()
        else:
            self.tensors[f"{number}.nodes"] = torch.zeros(1)
            nodes = torch.zeros(len(rows))

        def at_cells(whole: Tensor) -> Tensor:
            return whole.expand(samples, entries, -1)[rows, cols]

        x = torch.cat(self._features(number, of_samples, points, predicted, nodes, at_cells), dim=1).double()
        y = (errors[rows, cols] + floor).double().log()
        centre, spread = x.mean(dim=0), x.std(dim=0, correction=0).clamp_min(1e-3)
        x = torch.cat([(x - centre) / spread, torch.ones_like(x[:, :1])], dim=1)
        # The last column is the intercept, which is not penalised.
        penalty = PRIOR_SAMPLES * len(y) / len(known) * torch.diag(torch.arange(x.shape[1]) < len(centre))

        def weights(used: Tensor) -> Tensor:
            if not used.any():
                used = ~used
            return torch.linalg.solve(x[used].T @ x[used] + penalty, x[used].T @ y[used])

        # The quantiles come from cross-fitting: even samples are judged by the weights of odd ones, and vice versa.
        is_odd = rows % 2 == 1
        fitted = torch.where(is_odd, x @ weights(~is_odd), x @ weights(is_odd))
        final = weights(torch.ones_like(is_odd))
        slopes = final[:-1] / spread
        self.tensors[f"{number}.weights"] = torch.cat([slopes, (final[-1] - centre @ slopes)[None]])
        self.tensors[f"{number}.quantiles"] = (y - fitted).exp().quantile(torch.from_numpy(LEVELS))

    def _points(self, points: Points | None) -> Points:
        outputs = self.layout.description.outputs
        if self.on_nodes:
            return (torch.zeros(1, 0),) * len(outputs)
        return points or tuple(torch.from_numpy(self.layout.points(output)) for output in outputs)

    def _features(
        self,
        number: int,
        of_samples: Tensor,
        points: Tensor,
        predicted: Tensor,
        nodes: Tensor,
        select: Callable[[Tensor], Tensor] = lambda whole: whole,
    ) -> list[Tensor]:
        """Return the groups of features, each of which broadcasts to (sample, point, feature).

        `select` may pick some cells of such a tensor, and `nodes` then has those cells alone.
        """
        features = [select(of_samples[:, None]), nodes[..., None], (select(predicted[..., None]).abs() + 0.05).log()]
        if self.on_nodes:
            roughness, typical = self._roughness(self.layout.description.outputs[number], predicted)
            relative = select(roughness[..., None]) / select(typical[:, None, 1:])
            return [*features, select(typical.log()[:, None]), (relative + 0.1).log()]
        low, high = self.tensors[f"{number}.box"]
        shares = ((select(points) - low) / (high - low + 1e-30)).clamp(0, 1)
        turns = shares[..., None] * torch.arange(1, POSITION_HARMONICS + 1)
        return [*features, (math.pi * turns).cos().flatten(-2).float()]

    def _roughness(self, output: Variable, predicted: Tensor) -> tuple[Tensor, Tensor]:
        """Return the size of the second differences along the grid, spread to the neighbours.

        With it comes each sample's mean size and mean roughness, as (sample, 2).
        """
        axes = [
            axis
            for axis, (dim, n) in enumerate(zip(output.dims, output.shape, strict=True), start=1)
            if n >= 3 and dim in self.layout.plain_dims(output) and not self.layout.is_channel(dim)
        ]
        roughness = torch.zeros_like(predicted) if axes else predicted.new_zeros(len(predicted), 1)
        sizes = []
        step = math.ceil(VALUES_PER_CHUNK / predicted.shape[1])
        for some, total in zip(predicted.split(step), roughness.split(step), strict=True):
            sizes.append(some.abs().mean(dim=1))
            for axis in axes:
                bends = some.unflatten(1, output.shape).diff(n=2, dim=axis).abs_()
                first, last = bends.narrow(axis, 0, 1), bends.narrow(axis, -1, 1)
                padded = torch.cat([first, first, bends, last, last], dim=axis)
                for shift in range(3):
                    total.unflatten(1, output.shape).add_(padded.narrow(axis, shift, output.shape[axis - 1]))
        return roughness, torch.stack([torch.cat(sizes), roughness.mean(dim=1)], dim=1) + 1e-4

    def checked_level(self, level: float) -> float:
        """Return the quantile that holds `level` of a new sample's points on average (Angelopoulos et al., 2024)."""
        count = int(self.tensors["samples"])
        if isinstance(level, bool) or not isinstance(level, float | int | np.floating) or not 0 < level < 1:
            raise MultiopError(f"{argument('interval')} is a share between 0 and 1, such as 0.9, but is {level!r}.")
        if level * (count + 1) > count:
            what = in_callers_terms(command="--interval", python="an interval")
            warn(
                f"Only {count} held-out samples calibrated the intervals, which supports {what} up to "
                f"{math.floor(1000 * count / (count + 1)) / 1000:g}. These reach the largest error seen."
            )
        return min(1.0, level * (count + 1) / count)

    def half_widths(self, level: float, u: Inputs, alpha: Params, points: Points | None, predicted: Outputs) -> Outputs:
        """Return how far the interval reaches on each side of each scaled prediction, at a `checked_level`."""
        of_samples = self.ood_detector.features(u, alpha).float()
        every_output = self._points(points)
        if self.on_nodes:
            sizes = [output.size for output in self.layout.description.outputs]
        else:
            sizes = [at.shape[-2] for at in every_output]
        widths = []
        for number, values in enumerate(predicted.float().split(sizes, dim=1)):
            nodes, weights, quantiles = (self.tensors[f"{number}.{key}"] for key in ("nodes", "weights", "quantiles"))
            features = self._features(number, of_samples, every_output[number], values, nodes)
            slopes = weights[:-1].float().split([part.shape[-1] for part in features])
            logarithm = torch.zeros_like(values)
            for part, slope in zip(features, slopes, strict=True):
                logarithm = logarithm + part @ slope
            typical_error = (logarithm + weights[-1]).double().clamp_max(30).exp()
            widths.append(float(np.interp(level, LEVELS, quantiles)) * typical_error)
        return torch.cat(widths, dim=1)


def _fitted_cells(known: Tensor, has_gaps: bool) -> tuple[Tensor, Tensor]:
    """Return the rows and columns of the known entries, or of a random choice of them if they are many."""
    listed = known.flatten().nonzero()[:, 0] if has_gaps and known.any() else None
    count = known.numel() if listed is None else len(listed)
    random = torch.Generator().manual_seed(0)
    places = torch.randint(count, (FITTED_VALUES,), generator=random) if count > FITTED_VALUES else torch.arange(count)
    cells = places if listed is None else listed[places]
    return cells // known.shape[1], cells % known.shape[1]


def _bounding_box(points: Tensor) -> Tensor:
    """Return the lowest and the highest value of each coordinate, as two rows."""
    if not points.numel():
        return points.new_zeros(2, 0)
    return torch.stack(tuple(points.flatten(0, -2).aminmax(dim=0)))
