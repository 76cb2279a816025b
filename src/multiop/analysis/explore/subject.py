"""What a page needs from a surrogate, whatever its kind."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from multiop.analysis.explore.controls import Case, Controls, Values
from multiop.analysis.explore.results import Result
from multiop.errors import MultiopError

DEFAULT_INTERVAL = 0.9
MOST_VALUES = 1_000_000


class Subject(Protocol):
    """A surrogate with its controls, and the quantities and outputs that the page shows."""

    controls: Controls
    results: list[Result]
    outputs: list[str]
    interval: float | None
    error: float | None
    """The surrogate's own error on the variation."""
    most_centres: int
    """How many predictions it can afford for each choice in the menus."""

    def predict(self, given: Values) -> list[Mapping[str, np.ndarray]]:
        """Give, for each result, its values under "" and the ends of any interval under `LOWER` and `UPPER`."""

    def warnings(self, case: Case) -> list[str]:
        """Say in what way a choice in the menus is unlike the training runs."""


def check_size(values: int) -> None:
    """Refuse outputs that no browser could redraw."""
    if values > MOST_VALUES:
        raise MultiopError(
            f"A page holds outputs of up to {MOST_VALUES:,} values, but these have {values:,}. Train a surrogate on a "
            "slice or a coarser grid."
        )
