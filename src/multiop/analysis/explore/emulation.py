"""Sampling a surrogate at more and more slider positions, until interpolation between them is close enough."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import qmc

from multiop.analysis.explore.controls import Case
from multiop.analysis.explore.interpolant import Interpolant
from multiop.analysis.explore.network import MOST_NETWORK_VALUES, PointNetwork
from multiop.analysis.explore.results import Result
from multiop.analysis.explore.subject import Subject
from multiop.analysis.questions.quantities import joined
from multiop.surrogate.inference.predictor import LOWER, UPPER

# The page aims at this share of the surrogate's own error, but at no less than float32 can show.
SHARE_OF_ERROR, FINEST_TOLERANCE, DEFAULT_ERROR = 0.2, 1e-6, 0.01
FEWEST_CENTRES = 32
# A network is tried where this many centres leave over this share of the surrogate's error, and more than it can reach.
CENTRES_FOR_NETWORK, TOO_LARGE_A_SHARE, FINEST_FOR_NETWORK = 1024, 0.5, 0.01
NETWORK_STEPS, FEWEST_NETWORK_STEPS = 2500, 500
CHECKED_DESIGNS = 64
# The width of an interval is itself an estimate, and needs less care.
WIDTH_TOLERANCE, MOST_WIDTH_CENTRES, MOST_WIDTH_MODES = 0.1, 512, 32
MOST_SAMPLED_VALUES = 40_000_000
PAGE_BYTES = 24_000_000


def spread_points(width: int, count: int, seed: int) -> np.ndarray:
    """Return (point, width) numbers between 0 and 1, of which every first 2ⁿ are evenly spread."""
    return qmc.Sobol(width, rng=seed).random(count) if width else np.zeros((count, 0))


def centres_for(subject: Subject) -> np.ndarray:
    """Return the slider positions to interpolate between. Without sliders, one position is all there is."""
    sliders = len(subject.controls.sliders)
    return spread_points(sliders, subject.most_centres if sliders else 1, seed=0)


@dataclass(frozen=True)
class Emulation:
    """The interpolants of one result in one case."""

    for_page: dict[str, Any]
    error: float
    """The mean difference from the surrogate within the training ranges, at designs that no choice was made on."""


def emulate(subject: Subject, case: Case, share_of_page: float) -> list[Emulation]:
    """Fit the interpolants of every result, within this case's share of the page's size."""
    controls, results = subject.controls, subject.results

    def sample(positions: np.ndarray) -> list[dict[str, np.ndarray]]:
        answers = subject.predict(controls.given(case, positions))
        return [_with_widths(result, answer) for result, answer in zip(results, answers, strict=True)]

    centres = centres_for(subject)
    checked, tested = (
        controls.inside_training_range(spread_points(len(controls.sliders), CHECKED_DESIGNS, seed)) for seed in (1, 2)
    )
    at_checked = sample(checked)
    size = sum(len(result.variation) for result in results)
    most_centres = min(len(centres), max(FEWEST_CENTRES, MOST_SAMPLED_VALUES // size))
    count = min(FEWEST_CENTRES, most_centres)
    at_centres = sample(centres[:count])

    best: dict[tuple[int, str], tuple[float, Interpolant]] = {}
    networks: dict[int, PointNetwork] = {}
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
        is_last = 2 * count > most_centres
        if count == CENTRES_FOR_NETWORK or (is_last and count < CENTRES_FOR_NETWORK):
            for number in [number for number, part in unsettled if part == "value"]:
                result, error = results[number], best[number, "value"][0]
                if _needs_network(result, error):
                    steps = max(FEWEST_NETWORK_STEPS, round(share_of_page * NETWORK_STEPS))
                    trained = PointNetwork(centres[:count], result.places(), at_centres[number], steps)
                    if trained.error(checked, at_checked[number]["value"]) < error:
                        networks[number] = trained
            unsettled = [(number, part) for number, part in unsettled if number not in networks]
        if not unsettled or is_last:
            break
        more = sample(centres[count : 2 * count])
        for number in {number for number, _ in unsettled}:
            at_centres[number] = joined([at_centres[number], more[number]])
        count *= 2

    emulations = []
    for number, (result, answers) in enumerate(zip(results, sample(tested), strict=True)):
        if number in networks:
            parts = {"network": networks[number].for_page(result.variation)}
        else:
            parts = {part: best[number, part][1].for_page(result.variation) for part in answers}
        limits = _limits(at_centres[number]["value"][:FEWEST_CENTRES] * result.variation)
        stand_in = networks.get(number) or best[number, "value"][1]
        emulations.append(Emulation(parts | limits, stand_in.error(tested, answers["value"])))
    return emulations


def _needs_network(result: Result, error: float) -> bool:
    too_large = max(FINEST_FOR_NETWORK, TOO_LARGE_A_SHARE * (result.surrogate_error or DEFAULT_ERROR))
    return error > too_large and len(result.variation) <= MOST_NETWORK_VALUES and not result.facts.get("is_hidden")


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
