"""All that is wrong with the runs of a data set, and the messages that name them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from multiop.data.files.streamed import BYTES_PER_PART
from multiop.data.operator_data import OperatorData, layout_of, origin_of
from multiop.data.quality.duplicates import first_equal
from multiop.data.quality.outliers import outliers
from multiop.data.quality.run_statistics import RunStatistics, concatenated, statistics_of
from multiop.data.quality.sentinels import with_true_ranges
from multiop.data.schema.description import Description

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
    findings: list[Finding] = field(default_factory=list)
    sentinels: dict[str, list[float]] = field(default_factory=dict)
    """By variable, the numbers that stand for a missing value in so many runs that they are no failure."""
    same_inputs: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    """For each run, the first that has the same inputs and parameters."""

    @classmethod
    def of(cls, statistics: Mapping[str, RunStatistics], described: Description) -> Self:
        screening, count = cls(), len(next(iter(statistics.values())).lowest)
        params = {param.name for param in described.params}
        statistics = {name: with_true_ranges(of, name in params) for name, of in statistics.items()}
        screening._find_missing_values(statistics, described)
        for outlier in outliers(statistics, described, screening.rows_without(count, "failed")):
            kind: Kind = "failed" if outlier.has_failed else "extreme"
            screening.findings.append(Finding(outlier.row, kind, outlier.cause, is_outlier=True))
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
            is_marked, has_values = ~np.isnan(of.sentinel), ~np.isnan(of.lowest)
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


def as_facts(findings: list[Finding], data: OperatorData) -> list[dict[str, Any]]:
    """For `--json`: each run's number, its file and its place there, and what is wrong."""
    facts = []
    for finding in findings:
        other = "" if finding.other is None else f" {_name_of(_whereabouts(data, finding.other))}"
        facts.append(_whereabouts(data, finding.sample) | {"kind": finding.kind, "cause": finding.cause + other})
    return facts


def _whereabouts(data: OperatorData, sample: int) -> dict[str, Any]:
    origin = origin_of(data, sample)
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


def listed(facts: list[dict[str, Any]]) -> str:
    """One indented line for each of the first runs."""
    lines = [f"\n  {_name_of(fact)}: {fact['cause']}" for fact in facts[:LISTED_RUNS]]
    if len(facts) > LISTED_RUNS:
        lines.append(f"\n  and {len(facts) - LISTED_RUNS:,} more, which --json lists")
    return "".join(lines)
