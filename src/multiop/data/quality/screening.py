"""All that is wrong with the runs of a data set, and the messages that name them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from multiop.data.description import Description
from multiop.data.operator_data import OperatorData, layout_of, origin_of
from multiop.data.quality.duplicates import first_equal
from multiop.data.quality.outliers import outliers
from multiop.data.quality.run_statistics import RunStatistics, concatenated, statistics_of
from multiop.data.quality.sentinels import holds_sentinel
from multiop.data.streamed_data import BYTES_PER_PART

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


@dataclass
class Screening:
    findings: list[Finding] = field(default_factory=list)
    sentinels: dict[str, list[float]] = field(default_factory=dict)
    """By variable, the numbers that stand for a missing value in so many runs that they are no failure."""
    same_inputs: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    """For each run, the first that has the same inputs and parameters."""

    @classmethod
    def of(cls, statistics: Mapping[str, RunStatistics], described: Description) -> Self:
        screening, count = cls(), len(next(iter(statistics.values())).lowest)
        screening._find_missing_values(statistics, described)
        for outlier in outliers(statistics, described, screening.rows_without(count, "failed")):
            screening.findings.append(
                Finding(outlier.row, "failed" if outlier.has_failed else "extreme", outlier.cause)
            )
        screening._find_duplicates(statistics, described, count)
        screening.findings.sort(key=lambda finding: finding.sample)
        return screening

    @classmethod
    def of_data(cls, data: OperatorData) -> Self:
        """In one pass, which holds a block of samples at a time."""
        layout, step = layout_of(data), max(1, BYTES_PER_PART // data._bytes_per_sample)
        blocks = [statistics_of(data[start : start + step], layout, len(data)) for start in range(0, len(data), step)]
        return cls.of(concatenated(blocks), layout.description)

    def of_kind(self, *kinds: Kind) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind in kinds]

    def rows_without(self, count: int, *kinds: Kind) -> np.ndarray:
        return np.setdiff1d(np.arange(count), [finding.sample for finding in self.of_kind(*kinds)])

    def _find_missing_values(self, statistics: Mapping[str, RunStatistics], described: Description) -> None:
        failed: dict[int, Finding] = {}
        for variable in described.with_role("output", "input", "param"):
            of, name = statistics[variable.name], variable.name
            is_marked = holds_sentinel(of, variable.role == "param")
            has_values = ~np.isnan(of.lowest) | (~np.isnan(of.sentinel) & ~is_marked)
            is_empty, is_infinite = has_values.sum(axis=1) == 0, of.is_infinite.sum(axis=1) > 0
            is_partly_marked = is_marked.any(axis=1) & ~is_empty
            is_mask = is_partly_marked.mean() > SHARE_OF_A_MASK
            if is_mask:
                self.sentinels[name] = np.unique(of.sentinel[is_marked]).tolist()
            for row in np.flatnonzero(is_empty | is_infinite | (is_partly_marked & ~is_mask)).tolist():
                if is_infinite[row]:
                    finding = Finding(row, "failed", f"'{name}' is infinite", is_usable=False)
                elif is_marked[row].any():
                    number = of.sentinel[row, is_marked[row].argmax()]
                    finding = Finding(row, "failed", f"'{name}' holds {number:g}, which marks a missing value")
                else:
                    finding = Finding(row, "failed", f"'{name}' is missing (NaN) throughout", is_usable=False)
                if row not in failed or not finding.is_usable:
                    failed[row] = finding
        self.findings += failed.values()

    def _find_duplicates(self, statistics: Mapping[str, RunStatistics], described: Description, count: int) -> None:
        self.same_inputs, rows = np.arange(count), self.rows_without(count, "failed")
        outputs = {output.name for output in described.outputs}
        given = [of for name, of in statistics.items() if name not in outputs]
        if len(rows) < 2 or not given:
            return
        self.same_inputs[rows] = rows[first_equal(given, rows)]
        if (self.same_inputs == np.arange(count)).all():
            return
        originals = rows[first_equal(list(statistics.values()), rows)]
        for row, original in zip(rows.tolist(), originals.tolist(), strict=True):
            if original != row:
                self.findings.append(Finding(row, "copy", f"it repeats sample {original}"))
            elif (first := self.same_inputs[row]) != row:
                cause = f"it has the inputs and parameters of sample {first}, but other outputs"
                self.findings.append(Finding(row, "conflict", cause))


def as_facts(findings: list[Finding], data: OperatorData) -> list[dict[str, Any]]:
    """For `--json`: each run's number, its file and its place there, and what is wrong."""
    facts = []
    for finding in findings:
        file, place = origin_of(data, finding.sample) or (None, None)
        where = {"sample": finding.sample, "file": file and file.replace("'", ""), "place_in_file": place}
        facts.append(where | {"kind": finding.kind, "cause": finding.cause})
    return facts


def listed(facts: list[dict[str, Any]]) -> str:
    """One indented line for each of the first runs."""
    lines = []
    for fact in facts[:LISTED_RUNS]:
        name = f"sample {fact['sample']}"
        if fact["file"] and fact["place_in_file"] in (None, fact["sample"]):
            name += f" ('{fact['file']}')"
        elif fact["file"]:
            name += f" (sample {fact['place_in_file']} of '{fact['file']}')"
        lines.append(f"\n  {name}: {fact['cause']}")
    if len(facts) > LISTED_RUNS:
        lines.append(f"\n  and {len(facts) - LISTED_RUNS:,} more, which --json lists")
    return "".join(lines)
