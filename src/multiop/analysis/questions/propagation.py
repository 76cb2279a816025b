"""Carrying tolerances through a surrogate: the distributions of quantities, and the probability of a failure."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from multiop import terminal
from multiop.analysis.questions import figures
from multiop.analysis.questions.distributions import Variations
from multiop.analysis.questions.meshes.response import model_of_parameters
from multiop.analysis.questions.quantities import QuantityModel, Values, check_are_numbers, count_of, joined, terms_of
from multiop.analysis.questions.results import Destination, check_destinations, warn_of_undefined
from multiop.analysis.questions.scenarios import check_has_errors, checked_share
from multiop.analysis.questions.space import RangeCheck, Space, checked_count, sobol_points
from multiop.analysis.questions.syntax import Condition, Conditions, Quantities, as_conditions, as_quantities
from multiop.data.formats import write_file
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError, argument, warn
from multiop.surrogate.fitted import Data
from multiop.surrogate.surrogate import Surrogate
from multiop.terminal import percent
from multiop.training.arguments import checked_seed

DEFAULT_SAMPLES = 8192
MOST_ROWS_TO_USE_ALL = 200_000
PERCENTILES = (1, 5, 25, 50, 75, 95, 99)
# Only so many draws are evaluated in every scenario of the surrogate's error.
DRAWS_FOR_MEANS, DRAWS_ON_EACH_SIDE = 64, 320
FEWEST_FAILURES = 10
MOST_FAILURES_OUTSIDE = 0.25


def propagate(
    surrogate: Surrogate,
    quantities: Quantities = (),
    *,
    events: Conditions = (),
    vary: Variations = (),
    fixed: Mapping[str, Any] | None = None,
    draws: Data | None = None,
    meshes: Any = None,
    samples: int | None = None,
    confidence: float = 0.9,
    seed: int = 0,
    path: Destination = None,
    plot: Destination = None,
    device: str = "cpu",
    progress: bool = False,
) -> dict[str, Any]:
    """Find how quantities are distributed when the parameters scatter, and how likely a failure is.

        multiop.propagate(
            surrogate, "outlet=max(S[t=1, x>0.9])", events="outlet>0.25", vary="rate=normal(0.48,0.025)"
        )["probability"]

    A parameter that is neither varied nor fixed is uniform over its training range.

    Args:
        surrogate: The surrogate.
        quantities: One `name=expression`, a list of them, or a dict from names to expressions.
        events: Conditions such as `"outlet>0.25"`. A design fails if any of them holds.
        vary: How parameters vary, as `"rate=normal(0.48,0.025)"`, a list of such texts, or a dict by name.
        fixed: The values of the parameters that do not vary.
        draws: A table, or a file, of inputs and parameters that vary together. Each row is equally likely.
        meshes: If each design has its own mesh, a folder of meshed designs with their `runs.csv`.
        samples: The number of designs to evaluate. The default is 8,192, or each row of `draws` once if nothing else
            varies.
        confidence: The probability that the bounds hold the true value. They include the surrogate's own error and
            that of sampling.
        seed: The seed of the samples.
        path: A `.csv`, `.nc`, `.npz` or `.mat` file to write each design and its quantities to.
        plot: A picture file in which to draw the distributions.
        device: Where the model runs, such as "cpu" or "cuda".
        progress: Whether to show a progress bar.

    Returns:
        What `multiop propagate --json` prints: the `probability` of a failure with its bounds `lower` and `upper`, the
            same for each of the `events`, and the mean, standard deviation and percentiles of the `quantities`.
            `dataset` adds the designs and their quantities as an `xarray.Dataset`.
    """
    check_destinations(path, plot)
    parsed, conditions, seed = as_quantities(quantities), as_conditions(events), checked_seed(seed)
    if not parsed and not conditions:
        raise MultiopError(f"There is nothing to propagate. Give {argument('quantity', 'peak=max(S)')}, or an event.")
    fitted, parsed, conditions = model_of_parameters(surrogate, meshes, parsed, conditions, seed, progress)
    terms = terms_of(fitted.layout, [*parsed, *(condition.margin for condition in conditions)])
    check_are_numbers(terms)
    space = Space(fitted, vary, fixed, draws)
    points = _points(space, samples, seed)
    check_has_errors(fitted, checked_share("confidence", confidence))
    # A table says no more than its rows do, however often they are drawn.
    independent = min(len(points), count_of(space.table)) if len(space.factors) > len(space.variations) else len(points)

    with terminal.progress("Sampling", shown=progress) as report:
        values, designs, is_outside = _sample(QuantityModel(fitted, terms, device), space, points, report)
        warn_of_undefined(values)
        report(0.8, "bounding the surrogate's error")
        bounder = _Bounder(space, points, values, confidence, independent)
        facts: dict[str, Any] = {"samples": len(points), "confidence": confidence, "vary": space.describe()}
        facts["outside_training"] = float(is_outside.mean())
        facts["quantities"] = {
            q.name: bounder.distribution(QuantityModel(fitted, {q.name: terms[q.name]}, device)) for q in parsed
        }

        def probability(some: Sequence[Condition]) -> dict[str, float]:
            return bounder.probability(QuantityModel(fitted, {c.text: terms[c.text] for c in some}, device), some)

        facts["events"] = {condition.text: probability([condition]) for condition in conditions}
        if conditions:
            facts |= probability(conditions) if len(conditions) > 1 else facts["events"][conditions[0].text]
            _warn_of_weak_evidence(_fails(conditions, values), is_outside)

    columns = designs | {quantity.name: values[quantity.name] for quantity in parsed}
    if conditions:
        columns.setdefault("failed", _fails(conditions, values))
    dataset = xr.Dataset({name: (SAMPLE, column) for name, column in columns.items()})
    if path is not None:
        write_file(dataset, Path(path))
    if plot is not None:
        figures.draw_distributions(facts, values, conditions, Path(plot))
    return facts | {"dataset": dataset}


def _points(space: Space, samples: int | None, seed: int) -> np.ndarray:
    if samples is None and not space.variations and (rows := count_of(space.table)) <= MOST_ROWS_TO_USE_ALL:
        return (np.arange(rows)[:, None] + 0.5) / rows
    count = checked_count("samples", DEFAULT_SAMPLES if samples is None else samples, 2)
    return sobol_points(count, len(space.factors), seed)


def _sample(
    model: QuantityModel, space: Space, points: np.ndarray, report: terminal.Report
) -> tuple[Values, Values, np.ndarray]:
    """Return the quantities, the designs, and which of those are unlike the training runs."""
    range_check = RangeCheck(model.fitted)
    values, designs, is_outside = [], [], []
    for start in range(0, len(points), model.outputs.step):
        report(0.8 * start / len(points), f"{start:,} of {len(points):,} designs")
        given = space.given(points[start : start + model.outputs.step])
        values.append(model.values(given))
        designs.append(space.columns(given))
        is_outside.append(range_check.add(given))
    range_check.warn()
    return joined(values), joined(designs), np.concatenate(is_outside)


def _fails(conditions: Sequence[Condition], margins: Values) -> np.ndarray:
    return np.any([condition.holds(margins[condition.text]) for condition in conditions], axis=0)


class _Bounder:
    """Repeats a part of the sampling in each scenario of the surrogate's error, and adds the error of sampling."""

    def __init__(self, space: Space, points: np.ndarray, values: Values, confidence: float, independent: int) -> None:
        self.space, self.points, self.values = space, points, values
        self.confidence, self.independent = confidence, independent

    def distribution(self, model: QuantityModel) -> dict[str, Any]:
        """Summarise the model's one quantity."""
        (name,) = model.terms
        values = self.values[name]
        order = np.flatnonzero(np.isfinite(values))
        if not len(order):
            raise MultiopError(f"'{name}' has no value in any design. Check its selections, roots and logarithms.")
        order = order[np.argsort(values[order])]
        mean, deviation = float(values[order].mean()), float(values[order].std())
        # One draw from each equally likely stretch of the distribution stands for that stretch.
        count = min(DRAWS_FOR_MEANS, len(order))
        rows = order[((np.arange(count) + 0.5) / count * len(order)).astype(int)]
        in_scenarios = model.in_scenarios(self.space.given(self.points[rows]), self.confidence)[name]
        low, high = model.scenarios(self.confidence).bounds(np.nan_to_num(in_scenarios - values[rows]).mean(axis=1), 0)
        of_sampling = stats.norm.ppf((1 + self.confidence) / 2) * deviation / math.sqrt(self.independent)
        percentiles = np.percentile(values[order], PERCENTILES).tolist()
        return {
            "mean": mean,
            "mean_lower": mean - math.hypot(low, of_sampling),
            "mean_upper": mean + math.hypot(high, of_sampling),
            "std": deviation,
            "percentiles": dict(zip(map(str, PERCENTILES), percentiles, strict=True)),
        }

    def probability(self, model: QuantityModel, conditions: Sequence[Condition]) -> dict[str, float]:
        """Return the probability that any of the conditions holds, whose margins the model gives."""
        fails = _fails(conditions, self.values)
        estimate = float(fails.mean())
        margins = [np.nan_to_num(self.values[condition.text], nan=0, posinf=0, neginf=0) for condition in conditions]
        nearness = np.abs(np.max([margin / (margin.std() or 1.0) for margin in margins], axis=0))
        rows, weights = _near_the_limit(fails, nearness)
        in_scenarios = model.in_scenarios(self.space.given(self.points[rows]), self.confidence)
        changes = (_fails(conditions, in_scenarios).astype(float) - fails[rows]) @ weights / len(fails)
        low, high = model.scenarios(self.confidence).bounds(changes, 0)

        # These are the bounds of Clopper and Pearson.
        tail, failed, sound = (1 - self.confidence) / 2, estimate * self.independent, (1 - estimate) * self.independent
        fewest = stats.beta.ppf(tail, failed, sound + 1) if failed else 0.0
        most = stats.beta.ppf(1 - tail, failed + 1, sound) if sound else 1.0
        return {
            "probability": estimate,
            "lower": max(0.0, estimate - math.hypot(low, estimate - fewest)),
            "upper": min(1.0, estimate + math.hypot(high, most - estimate)),
        }


def _near_the_limit(fails: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Choose draws on both sides of a limit, ever more sparsely away from it, and say how many each stands for."""
    rows, weights = [], []
    # An error changes the outcome of about as many draws as the rarer outcome has.
    scale = max(FEWEST_FAILURES, min(fails.sum(), (~fails).sum()))
    for side in (np.flatnonzero(fails), np.flatnonzero(~fails)):
        edges = np.arange(len(side) + 1)
        if len(side) > DRAWS_ON_EACH_SIDE:
            edges = np.unique(
                (np.geomspace(scale, scale + len(side), DRAWS_ON_EACH_SIDE + 1) - scale).round().astype(int)
            )
        rows.append(side[np.argsort(distances[side])][(edges[:-1] + edges[1:]) // 2])
        weights.append(np.diff(edges))
    return np.concatenate(rows), np.concatenate(weights)


def _warn_of_weak_evidence(fails: np.ndarray, is_outside: np.ndarray) -> None:
    if fails.sum() < FEWEST_FAILURES:
        warn(
            f"{fails.sum()} of the {len(fails):,} designs fail, so the upper bound says more than the probability "
            f"does. A larger {argument('samples')} narrows it."
        )
    elif (share := is_outside[fails].mean()) > MOST_FAILURES_OUTSIDE:
        warn(
            f"{percent(share)} of the failing designs lie outside the training range, where the surrogate's error is "
            "not known. Add runs there."
        )
