"""Selecting the samples of some data that an error is measured on."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from multiop.data.align.resample import Matched
from multiop.data.operator_data import layout_of, wrap_checked
from multiop.data.quality.screening import Finding, as_facts, describe_runs
from multiop.errors import MultiopError, argument, warn
from multiop.surrogate.evaluation.source import MatchedSource
from multiop.surrogate.evaluation.summary import Scored
from multiop.surrogate.evaluation.survey import Survey
from multiop.surrogate.inference.predictor import Predictor
from multiop.surrogate.scaling import Scaling
from multiop.surrogate.scaling.variable import with_gaps

if TYPE_CHECKING:
    from multiop.surrogate.fitted import FittedModel

# A run within this many widths of the training range is scored, however it compares with the others.
NEAR_RANGE = 3.0


def scored_samples(fitted: "FittedModel", predictor: Predictor, source: MatchedSource, *, keep_failed: bool) -> Scored:
    """Select all samples that did not fail, or, of the data that the model was fitted on, those that were held out."""
    survey = Survey.of(source)
    hashes, screening = survey.fingerprints, survey.screening
    held_out, seen = np.isin(hashes, fitted.held_out), np.isin(hashes, fitted.seen)
    is_scored = held_out | ~seen if held_out.any() else np.ones(len(hashes), dtype=bool)
    is_holdout = not is_scored.all()

    outputs = {output.name for output in predictor.layout.description.outputs}

    def is_kept(finding: Finding) -> bool:
        # A regime that is rare in this data may have been common in training.
        was_common = finding.is_outlier and _is_near_training_range(fitted.scaling, source, finding.sample)
        return finding.is_usable and (keep_failed or seen[finding.sample] or was_common)

    failed = [finding for finding in screening.of_kind("failed") if is_scored[finding.sample] and not is_kept(finding)]
    facts = as_facts(failed, source.origins)
    is_scored[[finding.sample for finding in failed]] = False
    if not is_scored.any():
        raise MultiopError(f"There is nothing to score, because every run has failed:{describe_runs(facts)}")
    if failed:
        way_back = ""
        if any(finding.is_usable for finding in failed):
            way_back = f". To score those that hold numbers, pass {argument('keep_failed', True)}"
        warn(f"{len(failed):,} of {len(hashes):,} runs failed, and are not scored{way_back}:{describe_runs(facts)}")

    sentinels = {} if keep_failed else {name: screening.sentinels[name] for name in outputs & set(screening.sentinels)}
    for name, numbers in sentinels.items():
        warn(f"'{name}' holds {numbers[0]:g} in many runs. It is read as a missing value, and not scored.")
    rows = np.flatnonzero(is_scored)
    source = source.changed(lambda matched: _with_gaps(matched, sentinels))
    return Scored(predictor, source, survey, rows, int(seen[rows].sum()), is_holdout, tuple(facts))


def _is_near_training_range(scaling: Scaling, source: MatchedSource, row: int) -> bool:
    sample = source.read(np.array([row])).data
    for of in scaling.outputs:
        values = sample.dataset[of.variable.name].values
        lowest, highest = np.nanmin(of.lowest.numpy()), np.nanmax(of.highest.numpy())
        margin = NEAR_RANGE * (highest - lowest)
        if ((values < lowest - margin) | (values > highest + margin)).any():
            return False
    return True


def _with_gaps(matched: Matched, sentinels: dict[str, list[float]]) -> Matched:
    if not sentinels:
        return matched
    dataset = matched.data.dataset
    gapped = {name: dataset[name].copy(data=with_gaps(dataset[name].values, sentinels[name])) for name in sentinels}
    return replace(matched, data=wrap_checked(dataset.assign(gapped), layout_of(matched.data).description))
