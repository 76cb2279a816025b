"""Leaving out the runs of a study that failed, are in other units, or repeat another."""

import warnings
from collections import Counter
from typing import Any

import numpy as np

from multiop.data.meshes.study import MeshData
from multiop.data.operator_data import OperatorData
from multiop.data.quality.screening import Screening
from multiop.errors import MultiopError, argument, warn
from multiop.surrogate.meshes.familiarity import named_runs
from multiop.training.meshes.sampling import Sample, SampledRun

FEWEST_RUNS = 4
# A design this many times larger or smaller than the median is in other units: an inch is 25.4 mm.
OTHER_UNITS = 9.0
# What so large a share of the runs have in common, the others are expected to have too.
NEARLY_ALL = 0.75

Findings = dict[int, tuple[str, str]]
"""The kind of trouble and its cause, by a run's number."""


def usable_runs(data: MeshData, sample: Sample, *, keep_failed: bool) -> tuple[list[SampledRun], list[dict[str, Any]]]:
    """Warn of each kind of bad run. Return the runs to train on, and what the surrogate records of the others."""
    findings: Findings = {number: ("failed", cause) for number, cause in sample.unusable.items()}
    findings |= _copies(sample.runs)
    findings |= _in_other_units([run for run in sample.runs if run.number not in findings])
    findings |= _without_a_result([run for run in sample.runs if run.number not in findings])
    findings |= _standing_out([run for run in sample.runs if run.number not in findings])
    findings |= _ended_early([run for run in sample.runs if run.number not in findings])

    facts: list[dict[str, Any]] = []
    for number, (kind, cause) in sorted(findings.items()):
        is_kept = kind == "extreme" or (kind == "failed" and keep_failed and number not in sample.unusable)
        facts.append(
            {"sample": number, "name": data.names[number], "kind": kind, "cause": cause, "left_out": not is_kept}
        )
    left_out = {fact["sample"] for fact in facts if fact["left_out"]}
    runs = [run for run in sample.runs if run.number not in left_out]
    if len(runs) < FEWEST_RUNS:
        causes = named_runs([(fact["name"], fact["cause"]) for fact in facts if fact["left_out"]])
        raise MultiopError(
            f"Training needs at least {FEWEST_RUNS} runs, but {len(runs)} of the {len(data):,} can be used.{causes}"
        )
    can_be_kept = any(fact["kind"] == "failed" and fact["sample"] not in sample.unusable for fact in facts)
    advice = f". To train on those that hold numbers, pass {argument('keep_failed', True)}" if can_be_kept else ""
    for kind, is_left_out, what in (
        ("failed", True, f"failed, and are left out{advice}"),
        ("failed", False, "seem to have failed, and are kept as asked"),
        ("extreme", False, "are extreme, and are kept because they may be sound. Check them"),
        ("copy", True, "are duplicates, and are left out so that validation sees no copy of a training run"),
    ):
        named = [
            (fact["name"], fact["cause"]) for fact in facts if (fact["kind"], fact["left_out"]) == (kind, is_left_out)
        ]
        if named:
            warn(f"{len(named):,} of {len(data):,} runs {what}:{named_runs(named)}")
    return runs, facts


def _copies(runs: list[SampledRun]) -> Findings:
    first: dict[str, SampledRun] = {}
    originals = [first.setdefault(run.fingerprint, run) for run in runs]
    pairs = zip(runs, originals, strict=True)
    return {run.number: ("copy", f"it repeats '{original.name}'") for run, original in pairs if original is not run}


def _in_other_units(runs: list[SampledRun]) -> Findings:
    sizes = np.array([(highest - lowest).max() for lowest, highest in (run.box for run in runs)])
    typical = np.median(sizes) if runs else 0
    return {
        run.number: ("failed", f"its mesh is {size:.3g} across and most are {typical:.3g}, so its units seem to differ")
        for run, size in zip(runs, sizes, strict=True)
        if not typical / OTHER_UNITS <= size <= typical * OTHER_UNITS
    }


def _without_a_result(runs: list[SampledRun]) -> Findings:
    uniform = [run for run in runs if run.spans and not any(run.spans.values())]
    if len(uniform) > (1 - NEARLY_ALL) * len(runs):
        return {}
    return {run.number: ("failed", "each of its output fields is the same everywhere") for run in uniform}


def _ended_early(runs: list[SampledRun]) -> Findings:
    """Such a run is kept, since a steady solver ends early when it has converged."""
    ends = {run.number: run.last_time for run in runs if run.last_time is not None}
    usual, count = Counter(ends.values()).most_common(1)[0] if ends else (0.0, 0)
    if count < NEARLY_ALL * len(runs):
        return {}
    early = {number: end for number, end in ends.items() if end < usual}
    return {number: ("extreme", f"it ends at the time {end:g}, and most at {usual:g}") for number, end in early.items()}


def _standing_out(runs: list[SampledRun]) -> Findings:
    """Screen each output's span as any other data set, with the designs' traits as its parameters."""
    if len(runs) < FEWEST_RUNS:
        return {}
    outputs = {f"span of {name}": np.array([run.spans[name] for run in runs]) for name in runs[0].spans}
    outputs |= {name: np.stack([run.numbers[name] for run in runs]) for name in runs[0].numbers}
    # The users' names may hold characters that `OperatorData` reads as a list of dimensions.
    names = {f"output_{number}": name for number, name in enumerate(outputs)}
    traits = np.array([[trait.value for trait in run.traits.values()] for run in runs])
    arrays = {key: outputs[name] for key, name in names.items()} | {"traits": traits}
    with warnings.catch_warnings(action="ignore"):
        screening = Screening.of_data(OperatorData(arrays, params="traits", outputs=list(names)))
    findings: Findings = {}
    for finding in screening.of_kind("failed", "extreme"):
        key, _, rest = finding.cause.removeprefix("'").partition("'")
        cause = f"the {names[key]}{rest}" if key in names else finding.cause
        findings[runs[finding.sample].number] = finding.kind, cause
    return findings
