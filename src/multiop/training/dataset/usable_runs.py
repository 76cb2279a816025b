"""Which runs a fit learns from, with a warning that names each of the others."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from multiop.data.operator_data import OperatorData
from multiop.data.quality.screening import Finding, Screening, as_facts, describe_runs
from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError, argument, warn
from multiop.training.dataset import split
from multiop.training.dataset.scan import DataScan

MOST_RECORDED = 1000


@dataclass(frozen=True)
class UsableRuns:
    """The rows that are left after failed runs and duplicates are taken out, and what else the screening found."""

    rows: np.ndarray
    same_inputs: np.ndarray | None = None
    """For each sample, the first with its inputs and parameters, where such samples must stay together."""
    sentinels: dict[str, list[float]] = field(default_factory=dict)
    """By output, the numbers to read as gaps."""
    facts: tuple[dict[str, Any], ...] = ()
    """What the surrogate records of the runs that were named."""
    is_screened: bool = False
    """False for a fit that goes on from a checkpoint of format version 1, whose split has to stay as it was."""
    copies: tuple[int, ...] = ()
    """The rows that are left out because they repeat another."""

    @classmethod
    def of(cls, data: OperatorData, layout: Layout, scan: DataScan, *, keep_failed: bool) -> Self:
        """Screen the runs, and warn of each kind of finding. `keep_failed` keeps failed runs that hold numbers."""
        described = layout.description
        count = len(data)
        screening = Screening.of(scan.run_statistics(layout), described)
        failed = screening.of_kind("failed")
        left_out = [finding for finding in failed if not (keep_failed and finding.is_usable)]
        kept = [finding for finding in failed if keep_failed and finding.is_usable]
        if left_out and count - len(left_out) < split.FEWEST_SAMPLES:
            raise MultiopError(
                f"Training needs at least {split.FEWEST_SAMPLES} samples, but {len(left_out):,} of the {count:,} have "
                f"failed. Repair or repeat them:{describe_runs(as_facts(left_out, data))}"
            )

        # Where labels are all that tells runs apart, repeats are the only way to validate.
        has_numbers = any(not variable.categories for variable in described.with_role("input", "param"))
        distinct = len(np.unique(np.delete(screening.same_inputs, [finding.sample for finding in failed])))
        copies = screening.of_kind("copy") if has_numbers and distinct >= split.FEWEST_SAMPLES else []
        conflicts = screening.of_kind("conflict") if has_numbers and distinct >= split.FEWEST_GROUPS else []
        extremes = screening.of_kind("extreme")

        def warn_of(findings: list[Finding], what: str) -> None:
            if findings:
                warn(f"{len(findings):,} of {count:,} runs {what}:{describe_runs(as_facts(findings, data))}")

        failure = "failed, and are left out"
        if any(finding.is_usable for finding in left_out):
            failure += f". To train on those that hold numbers, pass {argument('keep_failed', True)}"
        warn_of(left_out, failure)
        warn_of(kept, "seem to have failed, and are kept as asked")
        warn_of(extremes, "are extreme, and are kept because they may be sound. Check them")
        warn_of(copies, "are duplicates, and are left out so that validation sees no copy of a training run")
        warn_of(conflicts, "repeat another run's inputs. Unless that is noise, a parameter is missing")
        named = sorted([*failed, *extremes, *copies, *conflicts], key=lambda finding: finding.sample)
        dropped = {finding.sample for finding in (*left_out, *copies)}
        facts = as_facts(named[:MOST_RECORDED], data)
        return cls(
            rows=np.setdiff1d(np.arange(count), list(dropped)),
            same_inputs=screening.same_inputs if conflicts else None,
            sentinels=_sentinels_as_gaps(screening, layout, keep_failed),
            facts=tuple(fact | {"left_out": fact["sample"] in dropped} for fact in facts),
            is_screened=True,
            copies=tuple(finding.sample for finding in copies),
        )


def _sentinels_as_gaps(screening: Screening, layout: Layout, keep_failed: bool) -> dict[str, list[float]]:
    gaps = {}
    outputs = {output.name for output in layout.description.outputs}
    for name, numbers in screening.sentinels.items():
        found = f"'{name}' holds {' and '.join(f'{number:g}' for number in numbers)} in many runs"
        if name in outputs and not keep_failed:
            gaps[name] = numbers
            keep = argument("keep_failed", True)
            warn(f"{found}, which is read as a missing value. To read it as a number, pass {keep}.")
        else:
            warn(f"{found}, which is read as a number. If it marks missing values, replace it with NaN.")
    return gaps


def with_labels_of(layout: Layout, data: OperatorData, scan: DataScan, rows: np.ndarray) -> Layout:
    """Return the layout without the labels that none of these rows has, which the surrogate must refuse."""
    statistics = scan.run_statistics(layout)
    variables = []
    for variable in layout.description.variables:
        if variable.categories:
            # One sample of each label is read, since the statistics tell labels apart but do not hold their text.
            firsts = rows[np.unique(statistics[variable.name].lowest[rows, 0], return_index=True)[1]]
            present = set(data[np.sort(firsts)].dataset[variable.name].values.ravel().tolist())
            categories = tuple(label for label in variable.categories if label in present)
            variable = variable.model_copy(update={"categories": categories})
        variables.append(variable)
    return Layout(layout.description.model_copy(update={"variables": tuple(variables)}), layout.coordinates)
