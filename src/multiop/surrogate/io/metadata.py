"""The JSON half of a surrogate file."""

from typing import Any

from multiop.data.schema.description import Description, Record, omitted_when
from multiop.data.schema.read_spec import ReadSpec

CONFIDENCE = 0.95


class CandidateRecord(Record):
    """A model that `auto` tried, with its validation error when it was last compared."""

    model: str
    reason: str
    error: float | None


class Training(Record):
    """How a surrogate was made. `validation_error` and `baselines` are relative L2 errors.

    All other errors are on the outputs' variation, except in format version 1, where they are relative L2 errors too.
    """

    samples: int
    validation_samples: int
    folds: int = omitted_when(1)
    """With several folds, the errors are cross-validated, and `validation_samples` counts the samples of all."""
    validation_error: float | None
    baselines: dict[str, float | None]
    variation_error: float | None = omitted_when(None)
    variation_error_range: tuple[float, float] | None = omitted_when(None)
    """The mean error on further samples lies in this range with `CONFIDENCE`."""
    variation_baselines: dict[str, float | None] = omitted_when({})
    variation_by_output: dict[str, float | None] = omitted_when({})
    named_runs: tuple[dict[str, Any], ...] = ()
    """These runs failed, stood out or repeated another."""
    choice: str
    contenders: tuple[CandidateRecord, ...] = ()
    refitted: bool = False
    """Whether the model went on to learn from the validation samples, after their error was taken."""
    curve: tuple[tuple[int, float], ...] = ()
    steps: int
    seconds: float | None
    """This is None for a budget in steps, so that a repeated run writes the same bytes."""
    interrupted: bool = False
    divergences: int = 0
    settings: dict[str, Any]
    versions: dict[str, str]


class Metadata(Record):
    """What a surrogate file holds besides tensors: enough to rebuild the model and to read new files for it."""

    model: str
    settings: dict[str, Any]
    description: Description
    recipe: ReadSpec
    training: Training
