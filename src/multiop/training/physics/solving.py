"""Solving as many samples as a share of the budget allows."""

from dataclasses import dataclass, field

import numpy as np
import torch

from multiop.data.operator_data import OperatorData, description_of
from multiop.equations.custom.solver import SampleNotSolved
from multiop.equations.for_data import EquationForData
from multiop.terminal import Report
from multiop.training.budget import Budget

FIRST_CHUNK, GROWTH = 4, 16
MOST_PER_CHUNK, VALUES_PER_CHUNK = 512, 2_000_000
# A chunk that is under way may run this far past the end. Until enough are solved, it may run to the last share.
GRACE, LAST_SHARE = 1.3, 0.7
# After this many samples have failed, and more than were solved, the others are not tried.
MOST_FAILURES = 4


class _OutOfTime(Exception):
    """Ends a solve from within."""


@dataclass
class Solutions:
    """The rows that were solved with their outputs, and the reasons why others could not be."""

    rows: list[int] = field(default_factory=list)
    parts: list[dict[str, np.ndarray]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def outputs(self) -> dict[str, np.ndarray]:
        """Each output, for all the solved rows in their order."""
        return {name: np.concatenate([part[name] for part in self.parts]) for name in self.parts[0]}


def solve_within(
    equation: EquationForData,
    data: OperatorData,
    rows: np.ndarray,
    budget: Budget,
    until: float,
    fewest: int,
    device: torch.device,
    report: Report,
) -> Solutions:
    """Solve these rows in order, until that share of a budget in seconds is spent and the `fewest` are solved."""
    values = sum(output.size for output in description_of(data).outputs)
    largest = int(np.clip(VALUES_PER_CHUNK // values, 1, MOST_PER_CHUNK))
    found, total, size = Solutions(), len(rows), FIRST_CHUNK

    def check_time() -> None:
        if budget.share(budget.elapsed) > (GRACE * until if len(found.rows) >= fewest else LAST_SHARE):
            raise _OutOfTime

    while len(rows) and size > 0 and len(found.failures) < max(MOST_FAILURES, len(found.rows)):
        chunk, started = rows[: min(size, largest)], budget.elapsed
        try:
            found.parts.append(equation.solve(data.dataset, chunk, device, check_time))
        except SampleNotSolved as failure:
            found.failures.append(str(failure))
            rows = rows[rows != failure.number]
            # Each failure costs the work on the rest of its chunk.
            size = max(1, len(chunk) // 2)
            continue
        except _OutOfTime:
            break
        found.rows += chunk.tolist()
        rows = rows[len(chunk) :]
        size = len(chunk) * (2 if found.failures else GROWTH)
        if budget.seconds:
            seconds_left = until * budget.seconds - budget.elapsed
            affordable = int(len(chunk) * seconds_left / max(budget.elapsed - started, 1e-6))
            size = max(min(size, affordable), fewest - len(found.rows))
        report(max(len(found.rows) / total, budget.share(budget.elapsed) / until), f"{len(found.rows):,} solved")
    return found
