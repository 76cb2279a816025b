"""All that is wrong with the runs of a data set, and the messages that name them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from multiop.data.contents import SampleOrigin
from multiop.data.operator_data import OperatorData, layout_of, origin_of
from multiop.data.quality.duplicates import first_equal
from multiop.data.quality.outliers import outliers
from multiop.data.quality.run_statistics import RunStatistics, concatenate_statistics, statistics_in_blocks
from multiop.data.quality.sentinels import with_true_ranges
from multiop.data.schema.description import Description
from multiop.errors import in_callers_terms

# A sentinel in more than this share of the runs marks missing points, not failed runs.
SHARE_OF_A_MASK = 0.25
LISTED_RUNS = 10

Kind = Literal["failed", "extreme", "copy", "conflict"]


@dataclass(frozen=True)
class Finding:
    """What is wrong with one run."""

    sample: int
    kind: Kind
    cause: str
    is_usable: bool = True
    """False for a run that cannot be kept, because it has no numbers to learn from."""
    is_outlier: bool = False
    """Whether the verdict rests on a comparison with the other runs."""
    other: int | None = None
    """The run that this one repeats, whose name ends the `cause`."""


@dataclass
class Screening:
    """The runs of a data set that failed, are extreme, or repeat or contradict another."""

    findings: list[Finding] = field(default_factory=list)
    sentinels: dict[str, list[float]] = field(default_factory=dict)
    """By variable, the numbers that stand for a missing value in so many runs that they are no failure."""
    same_inputs: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    """For each run, the first that has the same inputs and parameters."""

    @classmethod
    def of(cls, statistics: Mapping[str, RunStatistics], described: Description) -> Self:
        """Screen all runs from their statistics: first for missing values, then for outliers, then for copies."""
        screening = cls()
        count = len(next(iter(statistics.values())).lowest)
        params = {param.name for param in described.params}
        statistics = {name: with_true_ranges(stats, name in params) for name, stats in statistics.items()}
        screening._find_missing_values(statistics, described)
        for outlier in outliers(statistics, described, screening.rows_without(count, "failed")):
            kind: Kind = "failed" if outlier.has_failed else "extreme"
            screening.findings.append(Finding(outlier.row, kind, outlier.cause, is_outlier=True))
        screening._find_duplicates(statistics, described, count)
        screening.findings.sort(key=lambda finding: finding.sample)
        return screening

    @classmethod
    def of_data(cls, data: OperatorData) -> Self:
        """Screen data in one pass, which holds a block of samples at a time."""
        layout = layout_of(data)
        return cls.of(concatenate_statistics(statistics_in_blocks(data, layout, len(data))), layout.description)

    def of_kind(self, *kinds: Kind) -> list[Finding]:
        """Return the findings of any of these kinds, in the order of their runs."""
        return [finding for finding in self.findings if finding.kind in kinds]

    def rows_without(self, count: int, *kinds: Kind) -> np.ndarray:
        """Return the numbers of the runs, among `count`, that have no finding of these kinds."""
        return np.setdiff1d(np.arange(count), [finding.sample for finding in self.of_kind(*kinds)])

    def _find_missing_values(self, statistics: Mapping[str, RunStatistics], described: Description) -> None:
        failed: dict[int, Finding] = {}
        for variable in described.with_role("output", "input", "param"):
            name = variable.name
            stats = statistics[name]
            has_sentinel = ~np.isnan(stats.sentinel)
            is_empty = np.isnan(stats.lowest).all(axis=1)
            is_infinite = np.asarray(stats.is_infinite.any(axis=1))
            has_some_sentinels = has_sentinel.any(axis=1) & ~is_empty
            is_mask = has_some_sentinels.mean() > SHARE_OF_A_MASK
            if is_mask:
                self.sentinels[name] = np.unique(stats.sentinel[has_sentinel]).tolist()
            for row in np.flatnonzero(is_empty | is_infinite | (has_some_sentinels & ~is_mask)).tolist():
                if is_infinite[row]:
                    finding = Finding(row, "failed", f"'{name}' is infinite", is_usable=False)
                elif has_sentinel[row].any():
                    number = stats.sentinel[row, has_sentinel[row].argmax()]
                    finding = Finding(row, "failed", f"'{name}' holds {number:g}, which marks a missing value")
                else:
                    finding = Finding(row, "failed", f"'{name}' is missing (NaN) throughout", is_usable=False)
                if row not in failed or not finding.is_usable:
                    failed[row] = finding
        self.findings += failed.values()

    def _find_duplicates(self, statistics: Mapping[str, RunStatistics], described: Description, count: int) -> None:
        self.same_inputs = np.arange(count)
        rows = self.rows_without(count, "failed")
        outputs = {output.name for output in described.outputs}
        given = [stats for name, stats in statistics.items() if name not in outputs]
        if len(rows) < 2 or not given:
            return
        originals = rows[first_equal(list(statistics.values()), rows, as_written=True)]
        self.same_inputs[rows] = rows[first_equal(given, rows)]
        self.same_inputs[rows] = self.same_inputs[originals]
        for place in np.flatnonzero(self.same_inputs[rows] != rows):
            row, original = int(rows[place]), int(originals[place])
            if original != row:
                self.findings.append(Finding(row, "copy", "it repeats", other=original))
            else:
                cause = "only its outputs differ from those of"
                self.findings.append(Finding(row, "conflict", cause, other=int(self.same_inputs[row])))


def as_facts(findings: list[Finding], data: OperatorData | Sequence[SampleOrigin]) -> list[dict[str, Any]]:
    """Describe findings as JSON-ready dicts: each run's number, its file and its place there, and what is wrong.

    The origins of all samples may stand for the data.
    """
    facts = []
    for finding in findings:
        other = "" if finding.other is None else f" {_name_of(_whereabouts(data, finding.other))}"
        facts.append(_whereabouts(data, finding.sample) | {"kind": finding.kind, "cause": finding.cause + other})
    return facts


def _whereabouts(data: OperatorData | Sequence[SampleOrigin], sample: int) -> dict[str, Any]:
    origin = SampleOrigin()
    if isinstance(data, OperatorData):
        origin = origin_of(data, sample)
    elif data:
        origin = data[sample]
    file = origin.file and origin.file.replace("'", "")
    return {"sample": sample, "file": file, "place_in_file": origin.place, "name": origin.name}


def _name_of(run: dict[str, Any]) -> str:
    if not run["file"]:
        return f"sample {run['sample']}"
    if run["name"]:
        return f"sample {run['sample']} ({run['name']} in '{run['file']}')"
    if run["place_in_file"] in (None, run["sample"]):
        return f"sample {run['sample']} ('{run['file']}')"
    return f"sample {run['sample']} (sample {run['place_in_file']} of '{run['file']}')"


def describe_runs(facts: list[dict[str, Any]]) -> str:
    """Describe the first runs of `as_facts` for a message, each on a new indented line."""
    lines = [f"\n  {_name_of(fact)}: {fact['cause']}" for fact in facts[:LISTED_RUNS]]
    if len(facts) > LISTED_RUNS:
        where = in_callers_terms(command=", which --json lists", python="")
        lines.append(f"\n  and {len(facts) - LISTED_RUNS:,} more{where}")
    return "".join(lines)
