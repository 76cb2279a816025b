"""The ways in which a surrogate may be wrong. A quantity is evaluated in each, and its spread gives its bounds."""

from collections.abc import Iterator
from numbers import Real

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from multiop.analysis.questions.selected_outputs import SelectedOutputs
from multiop.errors import MultiopError, argument, warn
from multiop.models.batch import Inputs, Outputs, Params
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.uncertainty.held_out import HeldOutErrors, remoteness, shiftable_columns

# Without held-out runs, all points err together by so many multiples of their interval at this level.
STAND_IN_RUNS, STAND_IN_LEVEL = 19, 0.9
NO_RUNS = (
    "This model keeps no errors of whole runs, because it is old, or its runs are very large or very few. The bounds "
    "of a quantity assume that all points err together, which is too wide for a mean and may be too narrow at a front."
)


def checked_share(keyword: str, value: float, lowest: float = 0.0) -> float:
    """Return a confidence or a coverage, which must lie below 1."""
    if isinstance(value, bool) or not isinstance(value, Real) or not (value > 0 and lowest <= value < 1):
        raise MultiopError(f"{argument(keyword)} is a share between {lowest:g} and 1, such as 0.9, but is {value!r}.")
    return float(value)


def check_has_errors(fitted: FittedModel, level: float) -> None:
    """Refuse a model whose error is not known, and warn where bounds at this two-sided level rest on an assumption."""
    if fitted.intervals is None:
        raise MultiopError(
            f"This model was rewritten after training, so its error is not known. Train it with {argument('init')}."
        )
    runs = HeldOutErrors.stored_in(fitted.intervals.tensors)
    if runs is None:
        warn(NO_RUNS)
    elif level * (len(runs.shifts) + 1) > len(runs.shifts) + 1e-9:
        warn(
            f"The errors of {len(runs.shifts)} held-out runs are too few for bounds this sure, so those are widened "
            "as if the errors were normal."
        )


class ErrorScenarios:
    """Each held-out run's error with either sign, which bound a share `level` of new runs as split conformal does."""

    def __init__(self, fitted: FittedModel, outputs: SelectedOutputs, level: float) -> None:
        assert fitted.intervals is not None
        self.fitted, self.outputs = fitted, outputs
        self.runs = HeldOutErrors.stored_in(fitted.intervals.tensors)
        count = STAND_IN_RUNS if self.runs is None else len(self.runs.shifts)
        self.count = 2 * count
        self._rank = min(level * (count + 1), count)
        # Beyond the largest error seen, Student's distribution says how much further to reach.
        reaches = stats.t.ppf([(1 + level) / 2, (1 + count / (count + 1)) / 2], count)
        signs = max(1.0, reaches[0] / reaches[1]) * torch.tensor([1.0, -1.0]).double().repeat_interleave(count)
        if self.runs is None:
            self._level_of_points = min(1.0, STAND_IN_LEVEL * (1 + 1 / int(fitted.intervals.tensors["samples"])))
            sizes = stats.norm.ppf((1 + np.arange(1, count + 1) / (count + 1)) / 2)
            self._multiples = signs * torch.from_numpy(sizes / stats.norm.ppf((1 + STAND_IN_LEVEL) / 2)).repeat(2)
            return
        remainders = self.runs.remainders[:, outputs.columns] * self.runs.units[:, outputs.owners]
        self._remainders = signs[:, None] * remainders.repeat(2, 1)
        self._shifts = signs[:, None] * self.runs.shifts.repeat(2, 1)
        self._columns = shiftable_columns(fitted.scaling)

    def groups(self, u: Inputs, alpha: Params, strengths: Tensor) -> Iterator[Outputs]:
        """Yield the scaled outputs of these samples in a few scenarios at a time, as (scenario × sample, column).

        `strengths` is the share of the error that is left in each sample.
        """
        outputs, count = self.outputs, len(alpha)
        groups = torch.arange(self.count).split(max(1, outputs.step // count))
        if self.runs is None:
            base = outputs.scaled(u, alpha)
            widths = strengths[:, None] * outputs.half_widths(self.fitted, self._level_of_points, u, alpha)
            yield from ((base + self._multiples[some, None, None] * widths).flatten(0, 1) for some in groups)
            return
        gains = (strengths * remoteness(alpha, self._columns) ** self.runs.growth)[:, None]
        unshifted = None if self._shifts.any() else outputs.scaled(u, alpha)
        for some in groups:
            if unshifted is None:
                shifted = (alpha + gains * self._shifts[some, None]).flatten(0, 1)
                base = outputs.scaled(u.repeat(len(some), 1), shifted).unflatten(0, (len(some), count))
            else:
                base = unshifted
            yield (base + gains * self._remainders[some, None]).flatten(0, 1)

    def bounds(self, values: np.ndarray, predicted: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Return the two ends of the interval from a quantity's values in every scenario, which is the first axis."""
        reach = max(0.0, self._rank - 0.5) / (self.count - 1)
        lower, median, upper = np.quantile(values, np.clip([0.5 - reach, 0.5, 0.5 + reach], 0, 1), axis=0)
        # Errors of either sign raise a maximum. They have raised the predicted one too, so the truth may lie below it.
        bias = median - predicted
        return lower - 2 * np.maximum(bias, 0), upper - 2 * np.minimum(bias, 0)
