"""Sobol indices: the share of a quantity's variance that each parameter causes."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from multiop import terminal
from multiop.analysis.questions import figures
from multiop.analysis.questions.distributions import Variations
from multiop.analysis.questions.meshes.response import model_of_parameters
from multiop.analysis.questions.quantities import QuantityModel, terms_of
from multiop.analysis.questions.results import Destination, check_destinations, labelled
from multiop.analysis.questions.space import RangeCheck, Space, checked_count, sobol_points
from multiop.analysis.questions.syntax import Quantities, Quantity, as_quantities
from multiop.data.formats import write_file
from multiop.data.schema.description import SAMPLE
from multiop.equations.custom.expression import ExpressionNode
from multiop.errors import warn
from multiop.surrogate.fitted import Data
from multiop.surrogate.surrogate import Surrogate
from multiop.training.arguments import checked_seed

SAMPLES_FOR_NUMBERS, SAMPLES_FOR_FIELDS = 2048, 512
FEWEST_BLOCKS = 8
MOST_SAMPLES_PER_BLOCK, MOST_VALUES_PER_BLOCK = 256, 1_000_000
# A map has no index where the variance is below this share of its largest, since only noise varies there.
NEGLIGIBLE_VARIANCE = 1e-4
# A quantity is constant if it varies by less than this share of its size.
ROUNDING = 1e-7
PARAMETER = "parameter"


def sensitivity(
    surrogate: Surrogate,
    quantities: Quantities = (),
    *,
    vary: Variations = (),
    fixed: Mapping[str, Any] | None = None,
    draws: Data | None = None,
    meshes: Any = None,
    samples: int | None = None,
    seed: int = 0,
    path: Destination = None,
    plot: Destination = None,
    device: str = "cpu",
    progress: bool = False,
) -> dict[str, Any]:
    """Find which parameters matter, as Sobol indices of quantities and as maps over fields.

        multiop.sensitivity(surrogate, "outlet=max(S[t=1, x>0.9])")["total"]["outlet"]["rate"]

    A parameter that is neither varied nor fixed is uniform over its training range.

    Args:
        surrogate: The surrogate.
        quantities: One `name=expression`, a list of them, or a dict from names to expressions. One that is a field,
            such as `S[t=1]`, gets maps. By default they are the outputs.
        vary: How parameters vary, as `"rate=normal(0.48,0.025)"`, a list of such texts, or a dict by name.
        fixed: The values of the parameters that do not vary.
        draws: A table, or a file, of inputs and parameters that vary together. They count as one factor.
        meshes: If each design has its own mesh, a folder of meshed designs with their `runs.csv`.
        samples: The number of base samples. The model runs that many times for each factor, and twice more. The
            default is 2,048, or 512 for fields alone.
        seed: The seed of the samples.
        path: A `.csv`, `.nc`, `.npz` or `.mat` file to write the indices and maps to.
        plot: A picture file in which to draw them.
        device: Where the model runs, such as "cpu" or "cuda".
        progress: Whether to show a progress bar.

    Returns:
        What `multiop sensitivity --json` prints: the `total` and `first`-order indices by quantity and parameter, and
            the `sampling_error` of the former. `dataset` adds them as an `xarray.Dataset`, with the maps.
    """
    check_destinations(path, plot)
    seed = checked_seed(seed)
    fitted, parsed, _ = model_of_parameters(surrogate, meshes, as_quantities(quantities), [], seed, progress)
    parsed = parsed or [
        Quantity(output.name, output.name, ExpressionNode("symbol", name=output.name))
        for output in fitted.layout.description.outputs
    ]
    terms = terms_of(fitted.layout, parsed)
    space, model = Space(fitted, vary, fixed, draws), QuantityModel(fitted, terms, device)
    if samples is None:
        samples = SAMPLES_FOR_NUMBERS if any(term.is_number for term in terms.values()) else SAMPLES_FOR_FIELDS
    samples = checked_count("samples", samples, 2 * FEWEST_BLOCKS)
    sums = _sample(model, space, samples, seed, progress)

    facts: dict[str, Any] = {"samples": samples, "evaluations": samples * (len(space.factors) + 2)}
    facts |= {"vary": space.describe(), "total": {}, "first": {}, "sampling_error": {}, "std": {}}
    for name, of in sums.items():
        if not of.variance.any():
            warn(f"'{name}' does not vary, or has no value in some designs, so it has no indices.")
        for key, indices in zip(("total", "first", "sampling_error"), of.overall(), strict=True):
            facts[key][name] = dict(zip(space.factors, indices.tolist(), strict=True))
        facts["std"][name] = float(np.sqrt(of.variance.mean()))
    total = {name: of.map_of(of.total) for name, of in sums.items()}
    first = {name: of.map_of(of.first) for name, of in sums.items()}
    dataset = labelled(PARAMETER, terms, {"_total": total, "_first": first}).assign_coords({PARAMETER: space.factors})
    if path is not None:
        # A table has a row for each sample, and here a parameter stands in its place.
        is_table = Path(path).suffix.lower() == ".csv"
        write_file(dataset.swap_dims({PARAMETER: SAMPLE}) if is_table else dataset, Path(path))
    if plot is not None:
        figures.draw_sensitivity(facts, terms, total, Path(plot))
    return facts | {"dataset": dataset}


class SobolSums:
    """Running sums for the estimators of Jansen (total) and Saltelli (first order), at each point of one quantity."""

    def __init__(self) -> None:
        self.count = 0
        self.centre = self.sum = self.squares = self.total = self.first = np.zeros(())
        self._total_by_block: list[np.ndarray] = []

    def add(self, a: np.ndarray, b: np.ndarray, mixed: list[np.ndarray]) -> None:
        """Add a block of two independent sets of samples, and for each factor the first set with it from the second."""
        if not self.count:
            # Sums about a rough mean lose no digits to a large offset.
            self.centre = (a.mean(axis=0) + b.mean(axis=0)) / 2
        both = np.concatenate([a, b]) - self.centre
        total = np.stack([np.square(one - a).sum(axis=0) / 2 for one in mixed])
        self.count += len(a)
        self.sum, self.squares = self.sum + both.sum(axis=0), self.squares + np.square(both).sum(axis=0)
        self.total = self.total + total
        self.first = self.first + np.stack([((b - self.centre) * (one - a)).sum(axis=0) for one in mixed])
        self._total_by_block.append(_over_points(total) / len(a))

    @property
    def variance(self) -> np.ndarray:
        """The variance at each point, which is 0 where there is no value or it differs only by rounding."""
        variance = self.squares / (2 * self.count) - np.square(self.sum / (2 * self.count))
        return np.where(variance > np.square(ROUNDING * self.centre), variance, 0.0)

    @np.errstate(invalid="ignore", divide="ignore")
    def map_of(self, sums: np.ndarray) -> np.ndarray:
        """Return the indices as (factor, *axes)."""
        variance = self.variance
        return np.where(variance > NEGLIGIBLE_VARIANCE * variance.max(), sums / self.count / variance, np.nan).clip(
            0, 1
        )

    def overall(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the total and first indices with the points weighted by their variance, and the totals' error."""
        variance = float(self.variance.sum()) or math.nan
        total, first = (_over_points(sums) / self.count / variance for sums in (self.total, self.first))
        error = np.std(self._total_by_block, axis=0, ddof=1) / math.sqrt(len(self._total_by_block)) / variance
        return total.clip(0, 1), first.clip(0, total.clip(0, 1)), error


def _over_points(by_factor: np.ndarray) -> np.ndarray:
    return np.nansum(by_factor.reshape(len(by_factor), -1), axis=1)


def _sample(model: QuantityModel, space: Space, samples: int, seed: int, progress: bool) -> dict[str, SobolSums]:
    factors = len(space.factors)
    points = sobol_points(samples, 2 * factors, seed)
    width = sum(math.prod(map(len, term.axes)) for term in model.terms.values())
    width += sum(variable.size for variable in space.variables.values())
    most = min(MOST_SAMPLES_PER_BLOCK, samples // FEWEST_BLOCKS, MOST_VALUES_PER_BLOCK // width)
    step = 2 ** int(math.log2(max(1, most)))
    sums = {name: SobolSums() for name in model.terms}
    range_check = RangeCheck(model.fitted)
    with terminal.progress("Sampling", shown=progress) as report:
        for start in range(0, samples, step):
            report(start / samples, f"{start:,} of {samples:,} samples")
            # Neighbouring coordinates of a Sobol sequence are the most even, so each factor takes such a pair.
            a, b = points[start : start + step, ::2], points[start : start + step, 1::2]
            range_check.add(space.given(a))
            sets = [a, b, *(np.where(is_swapped, b, a) for is_swapped in np.eye(factors, dtype=bool))]
            for name, values in model.values(space.given(np.concatenate(sets))).items():
                of_a, of_b, *mixed = np.split(values, len(sets))
                sums[name].add(of_a, of_b, mixed)
    range_check.warn()
    return sums
