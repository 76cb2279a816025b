"""The next runs for a surrogate: where its error is expected to be large, or where that blurs an event's limit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from multiop import terminal
from multiop.analysis.experiments.columns import DesignColumns, Table
from multiop.analysis.experiments.error_model import ErrorModel
from multiop.analysis.experiments.space_filling import designs_at, unit_design
from multiop.analysis.questions.distributions import Variation
from multiop.analysis.questions.quantities import QuantityModel, check_are_numbers, rows_of, terms_of
from multiop.analysis.questions.syntax import Condition, Quantity
from multiop.errors import MultiopError, argument, warn
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.inference.predictor import batch_size

CANDIDATES, CANDIDATES_PER_DESIGN, JUDGES = 1024, 4, 1024
# So many times more designs are drawn for an event, of which those nearest its limit are kept.
EVENT_OVERSAMPLING = 8
# At least this share of them count as near the limit, however sure the surrogate seems.
LEAST_SHARE_NEAR = 0.05
MOST_RESULT_VALUES = 4096
SAME_DESIGN = 1e-5


def next_batch(
    space: DesignColumns,
    runs: Table,
    variations: Sequence[Variation],
    constants: Mapping[str, Any],
    quantities: Sequence[Quantity],
    event: Condition | None,
    count: int,
    seed: int,
    report: terminal.Report,
) -> Table:
    """Return the values of the varied parameters in the designs to run next, the most useful first."""
    wanted = max(CANDIDATES, CANDIDATES_PER_DESIGN * count)
    drawn = (wanted + JUDGES) * (1 if event is None else EVENT_OVERSAMPLING)
    # Each round draws other candidates, even with one seed.
    random = np.random.default_rng([seed, len(next(iter(runs.values())))])
    pool = designs_at(variations, unit_design("sobol", drawn, len(variations), random))
    whole = pool | {name: np.full(drawn, value) for name, value in constants.items()}
    of_runs, of_pool = space.points(runs, whole)

    targets = quantities if event is None else [event.margin]
    if targets:
        terms = terms_of(space.fitted.layout, [*quantities, event.margin] if event else quantities)
        terms = {quantity.name: terms[quantity.name] for quantity in targets}
        check_are_numbers(terms)
        of_targets = QuantityModel(space.fitted, terms)
        results = _finite(of_targets.values(space.given(runs)))
        if event is None:
            results = results / np.where(results.std(axis=0) > 0, results.std(axis=0), 1)
    else:
        results = _scaled_outputs(space.fitted, space.given(runs))
    errors = ErrorModel.fitted(of_runs, results)

    order, importance = np.arange(drawn), np.ones(drawn)
    if event is not None:
        margins = of_targets.values(space.given(whole))[event.margin.name]
        importance = _nearness_to_limit(event, margins, errors.expected_errors(of_pool))
        order = np.argsort(-importance, kind="stable")
    judges = order[:JUDGES]
    candidates = _new_designs(order if event else order[::-1], of_pool, of_runs)[:wanted]
    if len(candidates) < count:
        raise MultiopError(
            f"Only {len(candidates)} designs within these choices have not been run. Lower {argument('count')}, or "
            "vary more."
        )
    chosen = []
    for best in errors.best_first(of_pool[candidates], of_pool[judges], importance[judges]):
        chosen.append(candidates[best])
        report(len(chosen) / count, f"{len(chosen)} of {count} designs")
        if len(chosen) == count:
            break
    return rows_of(pool, np.array(chosen))


def _finite(values: Mapping[str, np.ndarray]) -> np.ndarray:
    for name, column in values.items():
        if not np.isfinite(column).all():
            raise MultiopError(f"'{name}' is not a number for some of the runs. Check its expression.")
    return np.column_stack(list(values.values()))


@torch.no_grad()
def _scaled_outputs(fitted: FittedModel, given: Table) -> np.ndarray:
    """Return the predictions for the runs as (run, value), in which each output weighs alike."""
    u, alpha = (side.to(fitted.model.dtype) for side in fitted.scaling.given(given))
    sizes = fitted.scaling.output_sizes(None)
    random = np.random.default_rng(0)
    kept = [torch.from_numpy(random.permutation(size)[: MOST_RESULT_VALUES // len(sizes) + 1]) for size in sizes]
    masks = [~of.lowest.isnan()[some] for of, some in zip(fitted.scaling.outputs, kept, strict=True)]
    step = batch_size(fitted.model, torch.device("cpu"))
    rows = []
    for sides in zip(u.split(step), alpha.split(step), strict=True):
        parts = zip(fitted.model(*sides).split(sizes, dim=1), kept, masks, strict=True)
        rows.append(torch.cat([part[:, some] * mask / len(some) ** 0.5 for part, some, mask in parts], dim=1))
    return torch.cat(rows).double().nan_to_num(0, 0, 0).numpy()


def _nearness_to_limit(event: Condition, margins: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Weigh each design by how plausibly its true margin is zero."""
    if not (margins > 0).any() or not (margins <= 0).any():
        extent = "everywhere" if (margins > 0).any() else "nowhere"
        warn(f"The surrogate finds '{event.text}' {extent} within these ranges. The designs come as near as it gets.")
    scores = np.nan_to_num(np.abs(margins) / (errors + 1e-300), nan=1e100).clip(max=1e100)
    return np.exp(-((scores / max(1.0, np.quantile(scores, LEAST_SHARE_NEAR))) ** 2) / 2)


def _new_designs(order: np.ndarray, pool: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Drop the repeats, and the designs that have been run, as happens where all parameters are labels."""
    firsts = order[np.sort(np.unique(pool[order], axis=0, return_index=True)[1])]
    return firsts[KDTree(runs).query(pool[firsts])[0] > SAME_DESIGN]
