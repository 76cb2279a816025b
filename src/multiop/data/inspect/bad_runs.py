"""What `multiop inspect` says of the runs in data files."""

from pathlib import Path
from typing import Any

from multiop.data.files.read import read
from multiop.data.operator_data import OperatorData, bytes_per_sample
from multiop.data.quality.screening import Screening, as_facts
from multiop.data.schema.roles import LISTS, Roles
from multiop.errors import MultiopError

MOST_BYTES = 2_000_000_000


def check_runs(
    files: list[Path], data: OperatorData | None, roles: Roles, *, is_guess: bool
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the runs that `train` would name, and sentences on anything else. Without `data`, read the files."""
    if not roles.outputs:
        return [], []
    try:
        if data is None:
            stated = {key: getattr(roles, key) for key in LISTS} if is_guess else {}
            data = read(files, **stated, stream=True)
        if len(data) * bytes_per_sample(data) > MOST_BYTES:
            return [], ["The data is too large to look for failed runs here. `train` names them."]
        screening = Screening.of_data(data)
    except MultiopError as error:
        return [], [f"The runs were not checked for failures, because these roles do not read them: {error}"]
    # Runs with equal inputs more likely show that a guess has missed a parameter.
    findings = screening.of_kind("failed", "extreme", "copy") if is_guess else screening.findings
    sentinels = [
        f"'{name}' holds {numbers[0]:g} in many runs, which seems to mark missing values."
        for name, numbers in screening.sentinels.items()
    ]
    return as_facts(findings, data), sentinels
