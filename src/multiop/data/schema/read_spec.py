"""How variables are made from what files hold. A surrogate remembers it, to read the next files alike."""

from typing import Any

from pydantic import Field

from multiop.data.schema.description import Record, omitted_when
from multiop.data.schema.roles import Roles

Value = float | str | list[float]


class VariableSource(Record):
    """Where a variable comes from, if not from the array of the same name."""

    array: str | None = Field(default=None, alias="from")
    """Another array, or a slice of one such as `u[:, 1:]`."""
    attribute: str | None = None
    filename: str | None = None
    """A pattern in the file's name, with `{}` where the value stands."""
    by_file: dict[str, Value] | None = None
    units: str | None = None


class ReadSpec(Record):
    """The roles of the variables, where each comes from, and how a file is divided into samples."""

    roles: Roles = Roles()
    sources: dict[str, VariableSource] = {}
    sample_dims: tuple[str, ...] = ()
    """Dimensions whose every combination is a sample."""
    pairs: str | None = None
    """A time dimension along which each step is a sample, with inputs at its start and outputs at its end."""
    sample_id: str | None = None
    """The column of a long table that says which sample each row belongs to."""
    one_sample_per_file: bool = False
    causal: str | None = omitted_when(None)
    """The time axis of histories, along which they may differ in length."""
    pair_step: float | None = omitted_when(None)
    """The usual step along `pairs` in the training files."""

    def with_changes(self, **changes: Any) -> "ReadSpec":
        """Return a copy with these fields replaced."""
        return self.model_copy(update=changes)
