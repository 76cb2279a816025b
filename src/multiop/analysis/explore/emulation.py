"""Sampling a surrogate at more and more slider positions, until interpolation between them is close enough."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import qmc

from multiop.analysis.explore.controls import Case, Controls, Values
from multiop.analysis.explore.interpolant import Interpolant
from multiop.analysis.explore.results import Result
from multiop.surrogate.inference.predictor import LOWER, UPPER

# The page aims at this share of the surrogate's own error, but at no less than float32 can show.
SHARE_OF_ERROR, FINEST_TOLERANCE, DEFAULT_ERROR = 0.2, 1e-6, 0.01
FEWEST_CENTRES, MOST_CENTRES = 32, 2048
CHECKED_DESIGNS = 64
# The width of an interval is itself an estimate, and needs less care.
WIDTH_TOLERANCE, MOST_WIDTH_CENTRES, MOST_WIDTH_MODES = 0.1, 512, 32
MOST_SAMPLED_VALUES = 40_000_000
PAGE_BYTES = 24_000_000

Predict = Callable[[Values], Sequence[Mapping[str, np.ndarray]]]
"""Gives, for each result, its values under "" and the ends of any interval under `LOWER` and `UPPER`."""


def spread_points(width: int, count: int, seed: int) -> np.ndarray:
    """Return (point, width) numbers between 0 and 1, of which every first 2ⁿ are evenly spread."""
    return qmc.Sobol(width, rng=seed).random(count) if width else np.zeros((count, 0))


def centres_for(controls: Controls) -> np.ndarray:
    """Return the slider positions to interpolate between. Without sliders, one position is all there is."""
    return spread_points(len(controls.sliders), MOST_CENTRES if controls.sliders else 1, seed=0)


@dataclass(frozen=True)
class Emulation:
    """The interpolants of one result in one case."""

    for_page: dict[str, Any]
    error: float
    """The mean difference from the surrogate within the training ranges, at designs that no choice was made on."""


def emulate(
    predict: Predict, results: list[Result], controls: Controls, case: Case, share_of_page: float
) -> list[Emulation]:
    """Fit the interpolants of every result, within this case's share of the page's size."""

    def sample(positions: np.ndarray) -> list[dict[str, np.ndarray]]:
        answers = predict(controls.given(case, positions))
        return [_with_widths(result, answer) for result, answer in zip(results, answers, strict=True)]

    centres = centres_for(controls)
    checked, tested = (
        controls.inside_training_range(spread_points(len(controls.sliders), CHECKED_DESIGNS, seed)) for seed in (1, 2)
    )
    at_checked = sample(checked)
    size = sum(len(result.variation) for result in results)
    most_centres = min(len(centres), max(FEWEST_CENTRES, MOST_SAMPLED_VALUES // size))
    count = min(FEWEST_CENTRES, most_centres)
    at_centres = sample(centres[:count])

    best: dict[tuple[int, str], tuple[float, Interpolant]] = {}
    unsettled = [(number, part) for number, parts in enumerate(at_checked) for part in parts]
    while True:
        for number, part in list(unsettled):
            wanted = at_checked[number][part]
            tolerance = _tolerance(results[number], part, wanted)
            most_modes = max(4, int(share_of_page * PAGE_BYTES / (4 * size + 8 * count * len(results))))
            if part != "value":
                most_modes = min(MOST_WIDTH_MODES, most_modes // 4)
            values = at_centres[number][part]
            fitted = Interpolant.fitted(centres[:count], values, (checked, wanted), tolerance, most_modes)
            error = fitted.error(checked, wanted)
            if (number, part) not in best or error < best[number, part][0]:
                best[number, part] = error, fitted
            if error <= tolerance or (part != "value" and count >= MOST_WIDTH_CENTRES):
                unsettled.remove((number, part))
        if not unsettled or 2 * count > most_centres:
            break
        more = sample(centres[count : 2 * count])
        for number, part in unsettled:
            at_centres[number][part] = np.concatenate([at_centres[number][part], more[number][part]])
        count *= 2

    emulations = []
    for number, (result, answers) in enumerate(zip(results, sample(tested), strict=True)):
        parts = {part: best[number, part][1].for_page(result.variation) for part in answers}
        limits = _limits(at_centres[number]["value"][:FEWEST_CENTRES] * result.variation)
        emulations.append(Emulation(parts | limits, best[number, "value"][1].error(tested, answers["value"])))
    return emulations


def _with_widths(result: Result, answer: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the scaled values, and how far any interval reaches below and above them."""
    value = result.scaled(answer[""])
    if LOWER not in answer:
        return {"value": value}
    below, above = value - result.scaled(answer[LOWER]), result.scaled(answer[UPPER]) - value
    return {"value": value, "below": below, "above": above}


def _tolerance(result: Result, part: str, values: np.ndarray) -> float:
    if part != "value":
        return max(FINEST_TOLERANCE, WIDTH_TOLERANCE * float(np.sqrt(np.mean(np.nan_to_num(values) ** 2))))
    error = DEFAULT_ERROR if result.surrogate_error is None else result.surrogate_error
    return max(FINEST_TOLERANCE, SHARE_OF_ERROR * error)


def _limits(values: np.ndarray) -> dict[str, float]:
    """Find the bounds that a surrogate clips its predictions to, by the values that pile up at them."""
    limits = {}
    for name, extreme in (("floor", np.fmin.reduce(values, axis=None)), ("ceiling", np.fmax.reduce(values, axis=None))):
        counts = (values == extreme).sum(axis=0)
        # A point that is held at one value in every design, as on a boundary, says nothing of the others.
        if ((counts > 2) & (counts < len(values))).any():
            limits[name] = float(extreme)
    return limits
